"""Checks that labels match the size and the frame count of their frame source."""

import math
import re
from collections import Counter
from pathlib import Path
from typing import Protocol

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.core.errors import LabelError
from drci_ros.datasets.clips import LabelledObject, is_in_image
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.images.video import ImageDirectory
from drci_ros.images.video_file import VideoFile

# Public data sets keep boxes for a target that has left the image, but not for most of a clip.
MAX_OUTSIDE_FRACTION = 0.5
OUTSIDE_REASON = "outside the image"


class FrameExtent(Protocol):
    """What labels are matched against: a frame source, or the images of a bag."""

    path: Path
    frame_count: int
    frame_rate: float

    @property
    def size(self) -> tuple[int, int]: ...


def select_boxes_in_frames(
    frames: FrameExtent,
    label_path: Path,
    targets: list[LabelledObject],
    skipped_counts: Counter[str],
    *,
    is_matched_by_name: bool = False,
) -> list[LabelledObject]:
    """Checks `targets` against `frames`, and drops the boxes outside them. Raises LabelError."""
    if not (targets := [target for target in targets if len(target.boxes)]):
        return []
    frame_indices, boxes, line_numbers = (
        np.concatenate([getattr(target, name) for target in targets])
        for name in ("frame_indices", "boxes", "line_numbers")
    )
    # A gap in the file numbers shifts only labels that are matched by position.
    if not is_matched_by_name:
        check_frames_exist(frames, label_path, frame_indices, line_numbers)
    is_inside = check_boxes_in_image(frames, label_path, boxes, line_numbers)
    skipped_counts[OUTSIDE_REASON] += int((~is_inside).sum())
    masks = np.split(is_inside, np.cumsum([len(target.boxes) for target in targets])[:-1])
    return [target.select_rows(mask) for target, mask in zip(targets, masks, strict=True)]


def check_label_size(frames: FrameExtent, label_path: Path, size: tuple[float, float]) -> None:
    """Raises LabelError if the labels were made for images of `size`, and `frames` differ."""
    if size != frames.size:
        raise LabelError(
            f"{label_path} is for {size[0]:g}x{size[1]:g} frames, but those of {frames.path} are "
            f"{frames.size[0]}x{frames.size[1]}"
        )


def check_unambiguous_order(frames: ImageDirectory, label_path: Path) -> None:
    """Raises LabelError if CVAT's default order, as text, differs from the order by number."""
    names = frames.file_names
    if names != sorted(names):
        raise LabelError(
            f"{label_path} does not state whether CVAT sorted the images of {frames.path} as text "
            "or by number; export as `CVAT for images`, or rename them to 000001.jpg and so on, "
            "in the task's order"
        )


def reject_lines(label_path: Path, line_numbers: IntegerArray, cause: str) -> None:
    """Raises LabelError for the first of `line_numbers`, if there are any."""
    if len(line_numbers):
        raise LabelError(f"{label_path}, line {line_numbers.min()}: {cause}")


def check_boxes_in_image(
    frame_source: FrameExtent, label_path: Path, boxes: FloatArray, line_numbers: IntegerArray
) -> IntegerArray:
    """Returns a mask of the `boxes` that intersect the image.

    Raises LabelError if most do not, which indicates labels for another resolution.
    """
    width, height = frame_source.size
    is_inside = is_in_image(boxes, (width, height))
    if (~is_inside).sum() > MAX_OUTSIDE_FRACTION * len(boxes):
        raise LabelError(
            f"{label_path}, line {line_numbers[~is_inside][0]}: this box, like most, lies outside "
            f"the {width}x{height} frames of {frame_source.path}"
        )
    return is_inside


def check_frames_exist(
    frame_source: FrameExtent,
    label_path: Path,
    frame_indices: IntegerArray,
    line_numbers: IntegerArray,
) -> None:
    """Raises LabelError if a frame index is past the end, or past a gap in the file numbers."""
    missing_index = find_first_missing_frame(frame_source)
    if missing_index is None:
        usable_count = count_frames(frame_source, int(frame_indices.max()) + 1)
        cause = f"which has {usable_count} frames"
    else:
        usable_count, cause = missing_index, "whose file numbers skip it"
    invalid_rows = np.flatnonzero(frame_indices >= usable_count)
    if len(invalid_rows):
        row = invalid_rows[frame_indices[invalid_rows].argmin()]
        raise LabelError(
            f"{label_path}, line {line_numbers[row]}: frame {usable_count + 1} is missing from "
            f"{frame_source.path}, {cause}"
        )


def find_shown_frames(frame_source: FrameExtent, label_path: Path, indices: list[int]) -> range:
    """Returns the range of an export that lists every frame of its task. Raises LabelError."""
    check_frames_exist(frame_source, label_path, np.array([max(indices)]), np.ones(1, np.int32))
    return range(min(indices), max(indices) + 1, math.gcd(*np.diff(indices).tolist()) or 1)


def count_frames(frame_source: FrameExtent, expected_count: int) -> int:
    """Indexes a video if its header's count, which is an estimate, is not `expected_count`."""
    if not isinstance(frame_source, VideoFile) or frame_source.frame_count == expected_count:
        return frame_source.frame_count
    return SeekableSource(frame_source).frame_count


def find_first_missing_frame(frame_source: FrameExtent) -> int | None:
    """Returns the index of the first gap in consecutively numbered image files, or None."""
    file_numbers = list_file_numbers(frame_source)
    steps = np.diff(file_numbers)
    if not len(steps) or np.median(steps) >= 2:
        return None
    # Numbering starts at 0 or 1, or much later in a subsequence.
    if file_numbers[0] == 2:
        return 0
    gap_indices = np.flatnonzero(steps > 1)
    return int(gap_indices[0]) + 1 if len(gap_indices) else None


def list_file_numbers(frame_source: FrameExtent) -> list[int]:
    """Returns the number that ends each image's name, or nothing unless all have one."""
    if not isinstance(frame_source, ImageDirectory):
        return []
    matches = [re.search(r"(\d{1,18})\.\w+$", name) for name in frame_source.file_names]
    return [int(match[1]) for match in matches if match] if all(matches) else []
