"""Finds the intervals of a run in which tracking failed, or may have failed."""

from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.evaluation.metrics import ON_TARGET_IOU, compute_ious, is_target_visible
from drci_ros.evaluation.runs import TrackingRun

# The failure categories. results.json stores these texts.
OFF_TARGET = "found, but off the target"
NO_ANSWER = "no answer"
LOST = "lost"
LOW_IOU = "found, but a poor fit"
JUMP = "the box jumped"
LOW_SCORE = "low score"
NO_IMAGES = "a gap in the images"
# Most severe first. A wrong box that is reported found steers the aircraft.
CATEGORIES_BY_SEVERITY = (OFF_TARGET, NO_ANSWER, LOST, LOW_IOU, JUMP, LOW_SCORE, NO_IMAGES)

# Failures separated by no more frames than this are merged into one interval.
MAX_GAP_FRAMES = 5
LOW_IOU_THRESHOLD = 0.3
LOW_SCORE_THRESHOLD = 0.85
# Limits on the change between consecutive found boxes, above which it is a jump.
MAX_MOVE_BOX_SIZES = 2.0
MAX_SIZE_RATIO = 1.5


class FailureInterval(NamedTuple):
    """A range of rows of a run. Both indices are inclusive."""

    category: str
    first_index: int
    last_index: int

    @property
    def frame_count(self) -> int:
        return self.last_index - self.first_index + 1


def find_labelled_failures(
    run: TrackingRun, ground_truth: FloatArray, frame_mask: IntegerArray | bool = True
) -> list[FailureInterval]:
    """Finds where `run` disagrees with `ground_truth`, among the frames in `frame_mask`."""
    ious = compute_ious(run.boxes, ground_truth)
    failure_masks = {
        OFF_TARGET: run.found & (ious < ON_TARGET_IOU),
        LOST: ~run.found & is_target_visible(ground_truth),
        LOW_IOU: run.found & (ious >= ON_TARGET_IOU) & (ious < LOW_IOU_THRESHOLD),
    }
    return _collect_intervals(failure_masks, frame_mask)


def find_suspected_failures(
    run: TrackingRun, track_ids: IntegerArray, frame_mask: IntegerArray
) -> list[FailureInterval]:
    """Finds losses, jumps and low scores among the frames in `frame_mask`, without ground truth.

    A change of box between different `track_ids` is not a jump.
    """
    found_indices = np.flatnonzero(run.found)
    boxes = run.boxes[found_indices]
    sizes = np.sqrt(boxes[:, 2] * boxes[:, 3])
    distances = np.linalg.norm(np.diff(boxes[:, :2] + boxes[:, 2:] / 2, axis=0), axis=1)
    has_moved = distances > MAX_MOVE_BOX_SIZES * sizes[:-1]
    has_resized = abs(np.diff(np.log(sizes))) > np.log(MAX_SIZE_RATIO)
    is_same_track = np.diff(track_ids[found_indices]) == 0
    is_jump = np.zeros(len(track_ids), bool)
    is_jump[found_indices[1:]] = (has_moved | has_resized) & is_same_track
    failure_masks = {
        LOST: ~run.found,
        JUMP: is_jump,
        LOW_SCORE: run.found & (run.scores < LOW_SCORE_THRESHOLD),
    }
    return _collect_intervals(failure_masks, frame_mask)


def find_failure_intervals(
    category: str, failure_mask: IntegerArray, max_gap_frames: int = MAX_GAP_FRAMES
) -> list[FailureInterval]:
    """Groups the true rows of `failure_mask`, merging across gaps of up to `max_gap_frames`."""
    indices = np.flatnonzero(failure_mask)
    groups = np.split(indices, np.flatnonzero(np.diff(indices) > max_gap_frames + 1) + 1)
    return [
        FailureInterval(category, int(group[0]), int(group[-1])) for group in groups if len(group)
    ]


def get_severity_key(interval: FailureInterval) -> tuple[int, int, int]:
    """Returns a sort key: most severe category first, then longest, then earliest."""
    severity_rank = CATEGORIES_BY_SEVERITY.index(interval.category)
    return severity_rank, -interval.frame_count, interval.first_index


def _collect_intervals(
    failure_masks: dict[str, IntegerArray], frame_mask: IntegerArray | bool
) -> list[FailureInterval]:
    return [
        interval
        for category, failure_mask in failure_masks.items()
        for interval in find_failure_intervals(category, failure_mask & frame_mask)
    ]
