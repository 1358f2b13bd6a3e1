"""Tracking metrics: precision, success (AUC), long-term F-score and the off-target rate.

Precision and success follow the got10k toolkit's one-pass evaluation, and the long-term metrics
follow VOT-LT. Boxes are rows of (x, y, w, h); the ground truth is NaN where the target is absent.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.evaluation.runs import TrackingRun

PIXEL_ERROR_THRESHOLDS = np.arange(51.0)
NORMALISED_ERROR_THRESHOLDS = np.arange(51) / 100
IOU_THRESHOLDS = np.linspace(0, 1, 21)
SCORE_THRESHOLDS = np.linspace(0, 1, 101)
# Precision is reported at this threshold: 20 pixels, or 0.2 of the target's size.
REPORTED_THRESHOLD_INDEX = 20
# A box with a lower IoU is off the target.
ON_TARGET_IOU = 0.1

# Keyed by the names in results.json.
METRIC_TITLES = {
    "precision": "Precision",
    "normalised_precision": "Normalised precision",
    "auc": "AUC",
    "long_term_precision": "Long-term precision",
    "long_term_recall": "Long-term recall",
    "f_score": "F-score",
    "best_f_score": "Best F-score",
    "off_target": "Found but off target",
}


class Accuracy(NamedTuple):
    """Precision at 20 pixels and the area under the success curve, both in percent."""

    precision: float
    auc: float


class AccuracyCurves(NamedTuple):
    """The fraction of frames that pass each threshold. results.json stores these field names."""

    precision: FloatArray
    normalised_precision: FloatArray
    success: FloatArray

    def compute_percentages(self) -> dict[str, FloatArray]:
        """Reduces each curve to its reported value."""
        return {
            "precision": 100 * self.precision[..., REPORTED_THRESHOLD_INDEX],
            "normalised_precision": 100 * self.normalised_precision[..., REPORTED_THRESHOLD_INDEX],
            "auc": 100 * self.success.mean(axis=-1),
        }


class RunMetrics(NamedTuple):
    """Every metric of a run, as fractions that can be averaged over starts and sequences.

    Each field may have an extra leading axis of bootstrap resamples.

    Attributes:
        long_term: Long-term precision and recall of the boxes reported found.
        long_term_by_threshold: The same in two rows, with a column for each of SCORE_THRESHOLDS.
        found_fractions: The fractions of all frames that were found, and found but off target.
    """

    precision: FloatArray
    normalised_precision: FloatArray
    success: FloatArray
    long_term: FloatArray
    long_term_by_threshold: FloatArray
    found_fractions: FloatArray

    @property
    def curves(self) -> AccuracyCurves:
        return AccuracyCurves(self.precision, self.normalised_precision, self.success)

    def compute_percentages(self) -> dict[str, FloatArray]:
        """Returns each metric of METRIC_TITLES."""
        precision, recall = self.long_term[..., 0], self.long_term[..., 1]
        f_scores = _compute_f_score(
            self.long_term_by_threshold[..., 0, :], self.long_term_by_threshold[..., 1, :]
        )
        found, off_target = self.found_fractions[..., 0], self.found_fractions[..., 1]
        return self.curves.compute_percentages() | {
            "long_term_precision": 100 * precision,
            "long_term_recall": 100 * recall,
            "f_score": 100 * _compute_f_score(precision, recall),
            "best_f_score": 100 * f_scores.max(axis=-1),
            "off_target": 100 * _divide_or_zero(off_target, found),
        }

    def to_metric_dict(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.compute_percentages().items()}

    def to_curve_dict(self) -> dict[str, list[float]]:
        return {name: curve.tolist() for name, curve in self.curves._asdict().items()}


def compute_ious(boxes: FloatArray, ground_truth: FloatArray) -> FloatArray:
    """Returns the intersection over union of each pair of rows, or 0 where either is NaN."""
    top_left = np.maximum(boxes[:, :2], ground_truth[:, :2])
    bottom_right = np.minimum(
        boxes[:, :2] + boxes[:, 2:], ground_truth[:, :2] + ground_truth[:, 2:]
    )
    intersection = (bottom_right - top_left).clip(min=0).prod(axis=1)
    union = boxes[:, 2:].prod(axis=1) + ground_truth[:, 2:].prod(axis=1) - intersection
    ious: FloatArray = np.nan_to_num(intersection / (union + np.finfo(float).eps)).clip(0, 1)
    return ious


def is_target_visible(ground_truth: FloatArray) -> FloatArray:
    """Returns a mask of the rows that contain a box."""
    return np.asarray(np.isfinite(ground_truth).all(axis=1))


def compute_curves(boxes: FloatArray, ground_truth: FloatArray) -> AccuracyCurves:
    """Scores the frames where the target is visible. A NaN box fails every threshold."""
    is_visible = is_target_visible(ground_truth)
    boxes, ground_truth = boxes[is_visible], ground_truth[is_visible]
    offsets = _compute_centres(boxes) - _compute_centres(ground_truth)
    pixel_errors = np.linalg.norm(offsets, axis=1)
    normalised_errors = np.linalg.norm(offsets / ground_truth[:, 2:], axis=1)
    return AccuracyCurves(
        (pixel_errors[:, None] <= PIXEL_ERROR_THRESHOLDS).mean(axis=0),
        (normalised_errors[:, None] <= NORMALISED_ERROR_THRESHOLDS).mean(axis=0),
        (compute_ious(boxes, ground_truth)[:, None] > IOU_THRESHOLDS).mean(axis=0),
    )


def compute_accuracy(boxes: FloatArray, ground_truth: FloatArray) -> Accuracy:
    percentages = compute_curves(boxes, ground_truth).compute_percentages()
    return Accuracy(float(percentages["precision"]), float(percentages["auc"]))


def compute_recall(run: TrackingRun, ground_truth: FloatArray) -> float:
    """Returns the fraction of the frames with a visible target that are found and on the target."""
    is_correct = run.found & (compute_ious(run.boxes, ground_truth) > ON_TARGET_IOU)
    return float(is_correct[is_target_visible(ground_truth)].mean())


def average_accuracies(accuracies: list[Accuracy]) -> Accuracy:
    return Accuracy(*np.mean(accuracies, axis=0).tolist())


def compute_run_metrics(run: TrackingRun, ground_truth: FloatArray) -> RunMetrics:
    """Scores one run. `ground_truth` must contain at least one box."""
    ious = compute_ious(run.boxes, ground_truth)
    visible_count = int(is_target_visible(ground_truth).sum())
    # Without a score, a found box passes every threshold and a lost one passes none.
    scores = np.where(np.isnan(run.scores), np.where(run.found, 1, -1), run.scores)
    long_term_by_threshold = [
        _compute_precision_and_recall(ious, scores >= threshold, visible_count)
        for threshold in SCORE_THRESHOLDS
    ]
    return RunMetrics(
        *compute_curves(run.boxes, ground_truth),
        np.array(_compute_precision_and_recall(ious, run.found, visible_count)),
        np.transpose(long_term_by_threshold),
        np.array([run.found.mean(), (run.found & (ious < ON_TARGET_IOU)).mean()]),
    )


def average_run_metrics(
    metrics: Sequence[RunMetrics], weights: FloatArray | None = None
) -> RunMetrics:
    """Averages each field. `weights` has one row per resample, and adds that leading axis."""
    if weights is None:
        weights = np.full(len(metrics), 1 / len(metrics))
    return RunMetrics(
        *(np.tensordot(weights, np.array(field), 1) for field in zip(*metrics, strict=True))
    )


def _compute_centres(boxes: FloatArray) -> FloatArray:
    # The toolkit's half-pixel offset cancels, but affects the rounding of an error of exactly 20.
    centres: FloatArray = boxes[:, :2] + (boxes[:, 2:] - 1) / 2
    return centres


def _compute_precision_and_recall(
    ious: FloatArray, is_found: IntegerArray, visible_count: int
) -> tuple[float, float]:
    """Divides the found frames' summed IoU by their count, and by `visible_count`."""
    iou_sum, found_count = float(ious[is_found].sum()), int(is_found.sum())
    return iou_sum / found_count if found_count else 1.0, iou_sum / visible_count


def _compute_f_score(precision: FloatArray, recall: FloatArray) -> FloatArray:
    return _divide_or_zero(2 * precision * recall, precision + recall)


def _divide_or_zero(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    """Divides non-negative values, with 0 / 0 giving 0."""
    quotient: FloatArray = numerator / np.maximum(denominator, 1e-300)
    return quotient
