import numpy as np
import pytest
from got10k.experiments import ExperimentUAV123
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.evaluation.confidence_intervals import (
    bootstrap_metrics,
    compute_intervals,
    compute_paired_intervals,
)
from drci_ros.evaluation.failure_intervals import (
    JUMP,
    LOST,
    LOW_SCORE,
    FailureInterval,
    find_suspected_failures,
)
from drci_ros.evaluation.metrics import compute_accuracy, compute_curves, compute_run_metrics
from drci_ros.evaluation.reliability import compute_reliability
from drci_ros.evaluation.runs import TrackingRun

ABSENT = [np.nan] * 4
BOX = [0, 0, 60, 60]
# Integers fall exactly on the thresholds, where conventions differ.
COORDINATES = st.integers(1, 60).map(float) | st.floats(1, 60)
BOXES = st.lists(COORDINATES, min_size=4, max_size=4)
OPTIONAL_BOXES = BOXES | st.just(ABSENT)


def build_run(boxes, scores, found):
    return TrackingRun(
        np.array(boxes, float), np.array(scores, float), np.array(found, bool), np.zeros(len(boxes))
    )


@given(BOXES, st.lists(st.tuples(OPTIONAL_BOXES, OPTIONAL_BOXES), max_size=30))
def test_precision_and_success_match_got10k_toolkit(first_box, pairs):
    boxes, ground_truth = np.array([(first_box, first_box), *pairs]).transpose(1, 0, 2)
    toolkit = ExperimentUAV123.__new__(ExperimentUAV123)
    toolkit.nbins_iou, toolkit.nbins_ce = 21, 51
    success, precision = toolkit._calc_curves(*toolkit._calc_metrics(boxes, ground_truth))
    curves = compute_curves(boxes, ground_truth)
    np.testing.assert_array_equal(curves.precision, precision)
    np.testing.assert_array_equal(curves.success, success)
    expected = 100 * precision[20], 100 * success.mean()
    assert compute_accuracy(boxes, ground_truth) == pytest.approx(expected)


def test_run_metrics_match_worked_example():
    ground_truth = np.array([BOX, BOX, BOX, BOX, ABSENT])
    # IoUs of 1, 2/3, 0.5 and 0 pass 20, 14, 10 and 0 of the 21 thresholds.
    boxes = [BOX, [12, 0, 60, 60], [20, 0, 60, 60], [70, 0, 60, 60], BOX]
    run = build_run(boxes, [1, 0.9, 0.3, 0.1, 0.2], [1, 1, 0, 0, 1])
    iou_sum = 1 + 2 / 3
    assert compute_run_metrics(run, ground_truth).to_metric_dict() == pytest.approx(
        {
            "precision": 75,
            "normalised_precision": 50,
            "auc": 100 * 44 / 84,
            "long_term_precision": 100 * iou_sum / 3,
            "long_term_recall": 100 * iou_sum / 4,
            "f_score": 100 * 2 * iou_sum / 7,
            "best_f_score": 100 * 2 * (iou_sum + 0.5) / 7,
            "off_target": 100 / 3,
        }
    )


def test_confidence_intervals_match_binomial_and_narrow_when_paired():
    def build_sequence_metrics(success_count):
        offsets = [0] * success_count + [99] * (100 - success_count)
        runs = (build_run([[x, 0, 60, 60]], [1], [1]) for x in offsets)
        return [compute_run_metrics(run, np.array([BOX])) for run in runs]

    better, worse = (bootstrap_metrics(build_sequence_metrics(count)) for count in (55, 50))
    assert compute_intervals(worse)["precision"] == pytest.approx([40, 60], abs=1)
    assert compute_paired_intervals(better, worse)["precision"] == pytest.approx([1, 10], abs=1)
    assert compute_intervals(bootstrap_metrics(build_sequence_metrics(1)[:1])) == {}


def test_jump_is_reported_within_a_track_but_not_between_tracks():
    distant_box = [300, 0, 60, 60]
    run = build_run([BOX, BOX, BOX, distant_box, BOX], [1, 0.3, 0.1, 0.9, 1], [1, 1, 0, 1, 1])
    assert find_suspected_failures(run, np.array([1, 1, 1, 1, 2]), np.ones(5, bool)) == [
        FailureInterval(LOST, 2, 2),
        FailureInterval(JUMP, 3, 3),
        FailureInterval(LOW_SCORE, 1, 1),
    ]


@pytest.mark.parametrize(("score", "expected"), [(0.75, (0, 1)), (1.0, (0.25, 4 / 3))])
def test_reliability_of_constant_score(score, expected):
    on_target = np.array([True, True, True, False] * 2)
    reliability = compute_reliability(np.full(8, score), on_target)
    assert (reliability.calibration_error, reliability.brier_ratio) == pytest.approx(expected)
