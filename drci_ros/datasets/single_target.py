"""Layouts with a row for each frame: the single-object benchmarks, and groundtruth.txt."""

import re
from pathlib import Path

import numpy as np

from drci_ros.core.errors import LabelError
from drci_ros.datasets.clips import LabelledObject, Tracks
from drci_ros.datasets.directories import DirectoryEntries
from drci_ros.datasets.label_checks import (
    OUTSIDE_REASON,
    FrameExtent,
    check_boxes_in_image,
    check_frames_exist,
    count_frames,
)
from drci_ros.datasets.labels import BoxTable, is_valid_box, read_box_table, read_flags
from drci_ros.datasets.multi_target import group_numbered_rows, scale_fractions

LABEL_FILE_PATTERN = re.compile(r"groundtruth(_rect(\.\d+)?)?\.(txt|csv)")
# Flag file beside the labels -> the value that means that the target is not visible.
ABSENCE_FLAG_VALUES = {
    "absence.label": 1,
    "cover.label": 0,
    "full_occlusion.txt": 1,
    "out_of_view.txt": 1,
}
# OTB labels only part of these sequences, starting at this frame index.
OTB_FIRST_FRAME_INDICES = {"David": 299, "Diving": 0, "Football1": 0, "Freeman3": 0, "Freeman4": 0}


def find_single_target_labels(entries: DirectoryEntries) -> list[Path]:
    entries = {
        name: path
        for name, path in entries.items()
        if not (name.endswith(".csv") and f"{name[:-4]}.txt" in entries)
    }
    # OTB numbers the label files of a sequence with two targets, and one of Human4's is empty.
    return [
        path
        for name, path in entries.items()
        if (match := LABEL_FILE_PATTERN.fullmatch(name)) and (path.stat().st_size or not match[2])
    ]


def read_ground_truth(
    frames: FrameExtent,
    label_path: Path,
    sibling_entries: DirectoryEntries,
    *,
    is_public_dataset: bool = False,
) -> BoxTable:
    """Returns boxes in pixels, NaN where the target is absent or occluded. Raises DrciError."""
    flag_file_names = ABSENCE_FLAG_VALUES.keys() & sibling_entries.keys()
    # The large public data sets have a few malformed boxes, which their users cannot fix.
    table = read_box_table(label_path, strict=not (is_public_dataset or flag_file_names))
    scale_fractions(table, frames)
    for name in sorted(flag_file_names):
        is_flagged = (
            read_flags(sibling_entries[name], len(table.boxes)) == ABSENCE_FLAG_VALUES[name]
        )
        table.skipped_counts[f"flagged in {name}"] = int(
            is_valid_box(table.boxes[is_flagged]).sum()
        )
        table.boxes[is_flagged] = np.nan
    return table


def find_first_frame_index(
    frame_source: FrameExtent, label_path: Path, rows: BoxTable, known_index: int | None = None
) -> int:
    """Returns the first row's frame index. Raises LabelError if rows and frames do not match.

    Args:
        known_index: That index, for labels that are known to cover only part of `frame_source`.
    """
    if known_index is None and label_path.name.lower() == "groundtruth_rect.txt":
        known_index = OTB_FIRST_FRAME_INDICES.get(label_path.parent.name)
    row_count = len(rows.line_numbers)
    frame_count = count_frames(frame_source, row_count)
    if frame_count == row_count:
        return 0
    if frame_count > row_count and known_index is None:
        hint = (
            "if this is a test split, specify only the training split"
            if row_count == 1
            else "write a row for each frame, with NaN where the target is absent"
        )
        raise LabelError(
            f"{label_path}, line {rows.line_numbers[-1]}: the labels end after {row_count} rows, "
            f"but {frame_source.path} has {frame_count} frames; {hint}"
        )
    first_index = known_index if known_index and frame_count > row_count else 0
    frame_indices = first_index + np.arange(row_count)
    check_frames_exist(frame_source, label_path, frame_indices, rows.line_numbers)
    return first_index


def read_table_tracks(
    frames: FrameExtent, label_path: Path, sibling_entries: DirectoryEntries
) -> Tracks:
    """Reads a table with a row for each frame, or with frame numbers. Raises DrciError."""
    is_trackingnet = label_path.parent.name.lower() == "anno"
    table = read_ground_truth(frames, label_path, sibling_entries, is_public_dataset=is_trackingnet)
    if table.frame_numbers is not None:
        return group_numbered_rows(frames, table)
    first_index = find_first_frame_index(frames, label_path, table)
    frame_indices = first_index + np.arange(len(table.boxes), dtype=np.int32)
    target = LabelledObject(frame_indices, table.boxes.astype(np.float32), table.line_numbers)
    target = target.select_rows(is_valid_box(table.boxes))
    is_inside = check_boxes_in_image(frames, label_path, target.boxes, target.line_numbers)
    table.skipped_counts[OUTSIDE_REASON] = int((~is_inside).sum())
    return Tracks([target.select_rows(is_inside)], "A box for each frame", table.skipped_counts)
