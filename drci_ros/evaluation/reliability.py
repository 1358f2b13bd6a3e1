"""Measures the calibration of the score: whether it is the probability of being on the target."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.evaluation.metrics import ON_TARGET_IOU, compute_ious
from drci_ros.evaluation.runs import TrackingRun

SCORE_BIN_COUNT = 10


class FrameOutcomes(NamedTuple):
    """The tracker's score and found flag in each frame, and whether its box was on the target."""

    scores: FloatArray
    found: IntegerArray
    on_target: IntegerArray


class Reliability(NamedTuple):
    """A reliability diagram over score bins of equal width. Empty bins are omitted.

    Attributes:
        mean_scores: The mean score of each bin.
        on_target_fractions: The fraction of each bin's frames that were on the target.
        frame_counts: The number of frames in each bin.
        brier_ratio: The Brier score, divided by that of always predicting the base rate.
            NaN if all frames were on the target, or none was.
    """

    mean_scores: FloatArray
    on_target_fractions: FloatArray
    frame_counts: IntegerArray
    brier_ratio: float

    @property
    def calibration_error(self) -> float:
        """The expected calibration error (ECE)."""
        errors = np.abs(self.mean_scores - self.on_target_fractions)
        return float(np.average(errors, weights=self.frame_counts))


def compute_frame_outcomes(run: TrackingRun, ground_truth: FloatArray) -> FrameOutcomes:
    """Omits the first frame, whose box initialised the tracker."""
    on_target = compute_ious(run.boxes, ground_truth) > ON_TARGET_IOU
    return FrameOutcomes(run.scores[1:], run.found[1:], on_target[1:])


def concatenate_outcomes(outcomes: Iterable[FrameOutcomes]) -> FrameOutcomes:
    return FrameOutcomes(*map(np.concatenate, zip(*outcomes, strict=True)))


def compute_reliability(scores: FloatArray, on_target: IntegerArray) -> Reliability:
    bin_indices = np.minimum((scores * SCORE_BIN_COUNT).astype(int), SCORE_BIN_COUNT - 1)
    frame_counts = np.bincount(bin_indices)
    is_occupied = frame_counts > 0
    mean_scores, on_target_fractions = (
        np.bincount(bin_indices, values)[is_occupied] / frame_counts[is_occupied]
        for values in (scores, on_target)
    )
    brier_ratio = np.mean((scores - on_target) ** 2) / (on_target.var() or np.nan)
    return Reliability(
        mean_scores, on_target_fractions, frame_counts[is_occupied], float(brier_ratio)
    )
