"""Tables whose rows name their frames: MOTChallenge, VisDrone-MOT and `drci track`'s CSV."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.core.errors import LabelError
from drci_ros.datasets.clips import LabelledObject, Tracks
from drci_ros.datasets.label_checks import (
    FrameExtent,
    check_unambiguous_order,
    count_frames,
    find_first_missing_frame,
    list_file_numbers,
    reject_lines,
    select_boxes_in_frames,
)
from drci_ros.datasets.labels import BoxTable, is_valid_box, read_box_table
from drci_ros.images.video import ImageDirectory

# A box in fractions may extend a little beyond the image.
MAX_FRACTION = 1.5
# The id of a box that belongs to no track, as CVAT and detectors write it.
NO_ID = -1


def read_visdrone_tracks(frames: FrameExtent, label_path: Path) -> Tracks:
    """Raises DrciError."""
    table = read_box_table(label_path, is_visdrone=True)
    if table.frame_numbers is None:
        raise LabelError(f"{label_path}, line {table.line_numbers[0]}: expected frame,id,x,y,w,h")
    return group_numbered_rows(frames, table)._replace(format_name="VisDrone-MOT")


def scale_fractions(table: BoxTable, frames: FrameExtent) -> None:
    """Converts `table.boxes` to pixels if they are fractions of the image. Raises LabelError."""
    if np.nanmax(table.boxes) > MAX_FRACTION or np.nanmin(table.boxes[:, 2:]) >= 1:
        return
    if table.layout.column_count == 4:
        raise LabelError(
            f"{table.path}: the boxes are fractions of the image, which start with either a "
            "corner or the centre; add the header left,top,w,h or cx,cy,w,h, or write pixels"
        )
    table.boxes[:] *= frames.size * 2


def group_numbered_rows(frames: FrameExtent, table: BoxTable) -> Tracks:
    """Returns a target for each id of a table that has frame numbers. Raises LabelError."""
    has_box = is_valid_box(table.boxes)
    frame_indices = match_frames(frames, table)
    ids = np.zeros(len(has_box)) if table.ids is None else table.ids
    has_id = has_box & (ids != NO_ID)
    _check_integers(table.path, "id", ids[has_id], table.line_numbers[has_id])
    targets = group_rows_by_id(
        LabelledObject(frame_indices, table.boxes.astype(np.float32), table.line_numbers),
        np.flatnonzero(has_box),
        ids,
        table.path,
    )
    file_numbers = np.array(list_file_numbers(frames))
    is_matched_by_name = bool(table.file_names) or (
        int(frame_indices.max()) < len(file_numbers)
        and bool(
            (file_numbers[frame_indices] == table.frame_numbers).all()
            # A CVAT task may start at any frame.
            or (_is_counted_by_cvat(frames, table.path) and (np.diff(file_numbers) == 1).all())
        )
    )
    targets = select_boxes_in_frames(
        frames, table.path, targets, table.skipped_counts, is_matched_by_name=is_matched_by_name
    )
    if table.ids is not None:
        return Tracks(targets, "MOT", table.skipped_counts)
    name = "CSV of drci track" if "found" in table.layout.indices else "Boxes with frame numbers"
    return Tracks([replace(target, name="") for target in targets], name, table.skipped_counts)


def group_rows_by_id(
    all_rows: LabelledObject, rows: IntegerArray, ids: FloatArray, label_path: Path
) -> list[LabelledObject]:
    """Returns a target for each of `ids` among the indices `rows`. Raises LabelError.

    Each row with NO_ID is a target by itself.
    """
    single_rows, rows = rows[ids[rows] == NO_ID], rows[ids[rows] != NO_ID]
    rows = rows[np.lexsort((all_rows.frame_indices[rows], ids[rows]))]
    is_same_id = np.diff(ids[rows]) == 0
    duplicate_rows = rows[1:][is_same_id & (np.diff(all_rows.frame_indices[rows]) == 0)]
    cause = "this id already has a box in this frame"
    reject_lines(label_path, all_rows.line_numbers[duplicate_rows], cause)
    return [
        replace(all_rows.select_rows(group), name=str(int(ids[group[0]])))
        for group in np.split(rows, np.flatnonzero(~is_same_id) + 1)
        if len(group)
    ] + list(map(all_rows.select_rows, single_rows[:, None]))


def concatenate_targets(targets: Sequence[LabelledObject], label_path: Path) -> LabelledObject:
    """Returns the rows of all `targets`, unsorted. Raises LabelError if there are none."""
    if not any(len(target.boxes) for target in targets):
        raise LabelError(f"{label_path} has no usable box")
    return LabelledObject(
        np.concatenate([target.frame_indices for target in targets]),
        np.concatenate([target.boxes for target in targets]),
        np.concatenate([target.line_numbers for target in targets]),
    )


def merge_targets(targets: Sequence[LabelledObject], label_path: Path) -> LabelledObject:
    """Returns `targets` as one object. Raises LabelError for no box, or two in one frame."""
    merged = concatenate_targets(targets, label_path)
    first_rows = np.unique(merged.frame_indices, return_index=True)[1]
    cause = "a second box in one frame; label one target"
    reject_lines(label_path, np.delete(merged.line_numbers, first_rows), cause)
    return merged.select_rows(first_rows)


def match_frames(frames: FrameExtent, table: BoxTable) -> IntegerArray:
    """Returns each row's frame index. Raises LabelError if the numbering is ambiguous."""
    assert table.frame_numbers is not None
    _check_integers(table.path, "frame", table.frame_numbers, table.line_numbers)
    numbers = table.frame_numbers.astype(np.int32)
    if table.file_names:
        return _match_file_names(frames, table, numbers)
    # A row for every frame needs no convention.
    is_complete = table.ids is None and len(np.unique(numbers)) == len(numbers)
    if is_complete and count_frames(frames, len(numbers)) == len(numbers):
        is_consecutive = np.ptp(numbers) + 1 == len(numbers)
        if is_consecutive or isinstance(frames, ImageDirectory):
            return np.argsort(np.argsort(numbers)).astype(np.int32)
    if "found" in table.layout.indices:
        return numbers
    return _match_numbers(frames, table, numbers)


def _match_numbers(frames: FrameExtent, table: BoxTable, numbers: IntegerArray) -> IntegerArray:
    """Decides whether `numbers` are positions, or the numbers in the images' names."""
    first_number, last_number = int(numbers.min()), int(numbers.max())
    by_position = numbers - min(first_number, 1)
    if isinstance(frames, ImageDirectory) and _is_counted_by_cvat(frames, table.path):
        if frames.path.name == "img1":
            check_unambiguous_order(frames, table.path)
        return by_position
    file_numbers = np.array(list_file_numbers(frames), np.int64)
    is_named = len(file_numbers) and (np.diff(file_numbers) > 0).all()
    if is_named and np.isin(numbers, file_numbers).all():
        by_name = np.searchsorted(file_numbers, numbers).astype(np.int32)
        position_count = find_first_missing_frame(frames)
        fits_by_position = by_position.max() < (
            frames.frame_count if position_count is None else position_count
        )
        if (
            first_number == file_numbers[0]
            or not fits_by_position
            or (by_name == by_position).all()
        ):
            return by_name
        # MOT counts from 1, also for images that are numbered from 0.
        if file_numbers[0] != 0 or file_numbers[-1] != len(file_numbers) - 1:
            raise LabelError(
                f"{table.path}: frame {first_number} could be the image with that number, or image "
                f"{first_number} in the order of {frames.path}; add a row of NaN for the first "
                f"image, as frame {file_numbers[0]} or as frame 1"
            )
    if table.ids is None and first_number > 1 and count_frames(frames, last_number) > last_number:
        raise LabelError(
            f"{table.path}: the frame numbers start at {first_number}, so they could count from 0 "
            "or from 1; add a row of NaN for the first frame"
        )
    return by_position


def _is_counted_by_cvat(frames: FrameExtent, label_path: Path) -> bool:
    """CVAT's MOT export has labels.txt, and counts images unless their names are only a number."""
    return (
        isinstance(frames, ImageDirectory)
        and label_path.with_name("labels.txt").exists()
        and not Path(frames.file_names[0]).stem.isdecimal()
    )


def _match_file_names(frames: FrameExtent, table: BoxTable, numbers: IntegerArray) -> IntegerArray:
    image_names = frames.file_names if isinstance(frames, ImageDirectory) else []
    indices_by_name = {
        key.lower(): index
        for index, name in enumerate(image_names)
        for key in (Path(name).stem, name)
    }
    names = [PureWindowsPath(name).name.lower() for name in table.file_names]
    indices = np.array([indices_by_name.get(name, -1) for name in names], np.int32)[numbers]
    reject_lines(table.path, table.line_numbers[indices < 0], f"{frames.path} has no such image")
    return indices


def _check_integers(path: Path, name: str, values: FloatArray, line_numbers: IntegerArray) -> None:
    is_valid = (values == values.round()) & (values >= 0) & (values < 2**31 - 1)
    cause = f"the {name} must be an integer from 0 to {2**31 - 2}"
    reject_lines(path, line_numbers[~is_valid], cause)
