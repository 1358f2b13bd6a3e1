"""The layout-independent form of evaluation data: one target, labelled in every frame."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.core.errors import LabelError
from drci_ros.datasets.clips import Clip
from drci_ros.datasets.directories import (
    DirectoryEntries,
    find_frame_source,
    list_entries,
    open_labelled_frame_source,
)
from drci_ros.datasets.label_checks import check_boxes_in_image, count_frames
from drci_ros.datasets.labels import is_valid_box
from drci_ros.datasets.multi_target import group_numbered_rows, merge_targets
from drci_ros.datasets.single_target import find_first_frame_index, read_ground_truth
from drci_ros.images.frame import Frame
from drci_ros.images.video import FrameSource, ImageFile

# The benchmark name of a user's own sequences.
CUSTOM_BENCHMARK_NAME = "clips"


@dataclass(frozen=True)
class LabelledSequence:
    """A frame source and its ground truth. Pixels are read on demand.

    Attributes:
        ground_truth: A row of x, y, w, h for each frame, NaN where the target is absent.
        can_initialise: A mask of the boxes that have at least 1x1 pixels inside the image.
        first_frame_index: The index in `frame_source` of the first row's frame.
        frame_step: The distance in `frame_source` between the frames of consecutive rows.
        is_ground_truth_withheld: Whether only the first box is public, which prevents scoring.
    """

    name: str
    frame_source: FrameSource = field(repr=False)
    ground_truth: FloatArray = field(repr=False)
    can_initialise: IntegerArray = field(repr=False)
    frame_rate: float
    first_frame_index: int = 0
    is_ground_truth_withheld: bool = False
    attributes: tuple[str, ...] = ()
    frame_step: int = 1

    def read_frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        """For a video, `indices` must be ascending. Raises ImageError."""
        first_index, step = self.first_frame_index, self.frame_step
        return self.frame_source.read_frames(first_index + step * index for index in indices)


class SequenceListing(NamedTuple):
    """The location of a sequence that has not been read yet.

    Attributes:
        frames_path: Its frame source, or None if that is in the directory of `label_path`.
        first_frame_index: Set if the frame source contains more than this sequence.
        frame_rate: In Hz. Set if the frame source does not provide it.
        frame_count: Set if the sequence ends before the frame source does.
        clip: Set if the labels are already read. It has one target.
        may_be_withheld: Whether a label file with one row means a test split.
    """

    benchmark: str
    name: str
    label_path: Path
    frames_path: Path | None = None
    first_frame_index: int | None = None
    frame_rate: float | None = None
    frame_count: int | None = None
    may_be_withheld: bool = False
    clip: Clip | None = None


def read_sequence(listing: SequenceListing) -> LabelledSequence:
    """Reads the labels and checks them against the frames. Raises DrciError."""
    name, label_path = listing.name, listing.label_path
    if listing.clip:
        return _convert_clip(name, listing.clip)
    sibling_entries: DirectoryEntries = {}
    if listing.frames_path:
        frame_source = open_labelled_frame_source(label_path, listing.frames_path)
    else:
        sibling_entries = list_entries(label_path.parent)
        frame_source = find_frame_source(label_path, label_path.parent, sibling_entries)
    frame_rate = listing.frame_rate or frame_source.frame_rate

    is_public_dataset = listing.benchmark != CUSTOM_BENCHMARK_NAME
    rows = read_ground_truth(
        frame_source, label_path, sibling_entries, is_public_dataset=is_public_dataset
    )
    if rows.frame_numbers is not None:
        tracks = group_numbered_rows(frame_source, rows)
        return _convert_clip(name, tracks.create_clip(frame_source, label_path))
    boxes, row_count = rows.boxes, len(rows.boxes)
    is_visible = is_valid_box(boxes)
    check_boxes_in_image(frame_source, label_path, boxes[is_visible], rows.line_numbers[is_visible])
    can_initialise = _find_initial_boxes(boxes, frame_source, label_path)

    if listing.may_be_withheld and row_count == 1:
        boxes = np.vstack([boxes, np.full((frame_source.frame_count - 1, 4), np.nan)])
        return LabelledSequence(
            name,
            frame_source,
            boxes,
            is_valid_box(boxes),
            frame_rate,
            is_ground_truth_withheld=True,
        )
    first_index = find_first_frame_index(frame_source, label_path, rows, listing.first_frame_index)
    expected_count = listing.frame_count or frame_source.frame_count - first_index
    is_count_expected = row_count in (expected_count, frame_source.frame_count)
    if listing.first_frame_index is not None and not is_count_expected:
        message = "%s has %d rows for %d frames; only the labelled frames are scored"
        logging.getLogger(__name__).warning(message, label_path, row_count, expected_count)
    return LabelledSequence(name, frame_source, boxes, can_initialise, frame_rate, first_index)


def _convert_clip(name: str, clip: Clip) -> LabelledSequence:
    source = clip.frame_source
    assert not isinstance(source, ImageFile)
    target = merge_targets(clip.targets, clip.label_path)
    frames = clip.labelled_frames or range(count_frames(source, int(target.frame_indices[-1]) + 1))
    boxes = np.full((frames[-1] + 1, 4), np.nan)
    # Without the error of float32, the scores equal those of the same boxes in groundtruth.txt.
    boxes[target.frame_indices] = target.boxes.astype(float).round(3)
    boxes = boxes[frames.start :: frames.step]
    can_initialise = _find_initial_boxes(boxes, source, clip.label_path)
    frame_rate = source.frame_rate / frames.step
    return LabelledSequence(
        name, source, boxes, can_initialise, frame_rate, frames.start, frame_step=frames.step
    )


def is_initialisable(boxes: FloatArray, size: tuple[int, int]) -> IntegerArray:
    """Returns a mask of the `boxes` that have at least 1x1 pixels inside an image of `size`."""
    top_left, bottom_right = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
    clipped_sizes = np.minimum(bottom_right, size) - np.maximum(top_left, 0)
    return np.asarray((clipped_sizes >= 1).all(axis=1))


def _find_initial_boxes(boxes: FloatArray, source: FrameSource, label_path: Path) -> IntegerArray:
    can_initialise = is_initialisable(boxes, source.size)
    if not can_initialise.any():
        raise LabelError(f"{label_path} has no box with at least 1 pixel inside its frame")
    return can_initialise
