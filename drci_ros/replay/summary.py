"""Computes the contents of results.json: durations, losses, failure intervals, scores, warnings."""

from typing import Any

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import LabelError
from drci_ros.core.faults import Fault, FaultKey
from drci_ros.evaluation.failure_intervals import (
    LOST,
    NO_ANSWER,
    NO_IMAGES,
    FailureInterval,
    find_failure_intervals,
    find_labelled_failures,
    find_suspected_failures,
    get_severity_key,
)
from drci_ros.evaluation.metrics import compute_run_metrics, is_target_visible
from drci_ros.replay.frame_results import DROPPED_STATE, REJECTED_STATE, RESULT_TIMEOUT_SECONDS
from drci_ros.replay.frame_table import FrameTable

# A gap in the images must exceed this many median periods, as well as RESULT_TIMEOUT_SECONDS.
MIN_GAP_PERIOD_COUNT = 3
MAX_DISTINCT_WARNING_COUNT = 50


def collect_failure_intervals(table: FrameTable) -> list[FailureInterval]:
    """Returns the intervals, most severe first. Unlabelled frames are checked by heuristics."""
    has_result = table.has_target & ~table.is_stale
    is_gap = (table.duration_seconds > _compute_gap_threshold_seconds(table)) | table.has_clock_step
    intervals = [
        *find_labelled_failures(table.run, table.ground_truth, has_result & table.is_labelled),
        *find_suspected_failures(table.run, table.track_ids, has_result & ~table.is_labelled),
        *find_failure_intervals(NO_ANSWER, table.is_stale),
        *(FailureInterval(NO_IMAGES, index, index) for index in np.flatnonzero(is_gap).tolist()),
    ]
    return sorted(intervals, key=get_severity_key)


def summarise_frames(table: FrameTable, intervals: list[FailureInterval]) -> dict[str, Any]:
    """Returns the entries that need no ground truth. The key "moments" lists `intervals`."""
    durations, found = table.duration_seconds, table.run.found
    # The target is neither found nor lost during a gap in the images.
    result_durations = durations.clip(max=_compute_gap_threshold_seconds(table))
    losses = find_failure_intervals(LOST, table.is_lost, max_gap_frames=0)

    def compute_duration_seconds(interval: FailureInterval, periods: FloatArray) -> float:
        return round(float(periods[interval.first_index : interval.last_index + 1].sum()), 3)

    return {
        "frames": len(found),
        "found_frames": int((found & ~table.is_skipped).sum()),
        "dropped_frames": int(table.is_in_state(DROPPED_STATE).sum()),
        "rejected_frames": int(table.is_in_state(REJECTED_STATE).sum()),
        "skipped_frames": int(table.is_undecodable.sum()),
        "tracks": len(np.unique(table.track_ids[table.has_target])),
        "seconds": round(float(durations.sum()), 3),
        "target_seconds": round(float(durations[table.has_target].sum()), 3),
        "found_seconds": round(float(result_durations[found].sum()), 3),
        "losses": len(losses),
        "longest_loss_seconds": max(
            (compute_duration_seconds(loss, result_durations) for loss in losses), default=0.0
        ),
        "moments": [
            {
                "kind": interval.category,
                "frame": int(table.frame_indices[interval.first_index]),
                "at": round(float(table.elapsed_seconds[interval.first_index]), 3),
                "seconds": compute_duration_seconds(interval, durations),
            }
            for interval in intervals
        ],
    }


def score_frames(table: FrameTable, ground_truth_source: str) -> dict[str, Any]:
    """Computes the metrics on the labelled frames after a target's selection. Raises LabelError."""
    is_scored = table.has_target & table.is_labelled
    if not is_target_visible(table.ground_truth[is_scored]).any():
        raise LabelError(
            f"{ground_truth_source} has no box for any image that was tracked; "
            "do their stamps match?"
        )
    metrics = compute_run_metrics(table.run.select_frames(is_scored), table.ground_truth[is_scored])
    return {
        "truth": ground_truth_source,
        "scored_frames": int(is_scored.sum()),
        "unlabelled_frames": int((table.has_target & ~table.is_labelled).sum()),
        **metrics.to_metric_dict(),
        "curves": metrics.to_curve_dict(),
    }


def compute_gap_threshold_seconds(median_period_seconds: float) -> float:
    return max(RESULT_TIMEOUT_SECONDS, MIN_GAP_PERIOD_COUNT * median_period_seconds)


def _compute_gap_threshold_seconds(table: FrameTable) -> float:
    return compute_gap_threshold_seconds(float(np.median(table.duration_seconds)))


class WarningSummary:
    """Groups the pipeline's warnings by `Fault.key`, with each one's first occurrence and count.

    Attributes:
        elapsed_seconds: The current time in the bag, which the caller updates.
    """

    def __init__(self) -> None:
        self.elapsed_seconds = 0.0
        self._first_messages: dict[FaultKey, str] = {}
        self._counts: dict[FaultKey, int] = {}

    def add_warning(self, fault: Fault) -> None:
        key = fault.key
        if key in self._counts or len(self._counts) < MAX_DISTINCT_WARNING_COUNT:
            self._first_messages.setdefault(key, f"at {self.elapsed_seconds:.2f} s, {fault}")
            self._counts[key] = self._counts.get(key, 0) + 1

    def format_warnings(self) -> list[str]:
        return [
            message + (f" ({self._counts[key]:,} times)" if self._counts[key] > 1 else "")
            for key, message in self._first_messages.items()
        ]
