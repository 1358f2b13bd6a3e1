import pytest

from drci_ros.datasets.benchmarks import find_benchmark
from drci_ros.evaluation.benchmark_summary import compare_trackers
from drci_ros.evaluation.reliability import compute_reliability, concatenate_outcomes
from drci_ros.evaluation.robustness import compute_recovery_metrics, run_splice_trials

# Rounding differs between processors and changes a few sequences. The limits include a margin.


@pytest.mark.timeout(600)
def test_accuracy_on_drone_video(tracker, real_clips_directory):
    sequences = find_benchmark(real_clips_directory).sequences
    metrics = compare_trackers({"drci": tracker}, sequences)["drci"].metrics
    print(metrics)
    assert len(sequences) == 25
    assert metrics["precision"] >= 91.5
    assert metrics["auc"] >= 69.3
    assert metrics["off_target"] < 3


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_loss_and_reacquisition_on_spliced_drone_video(tracker, real_clips_directory):
    trials = list(run_splice_trials(tracker, find_benchmark(real_clips_directory).sequences))
    lost_percent, reacquired_percent, _ = compute_recovery_metrics(trials)
    outcomes = concatenate_outcomes(trial.outcomes for trial in trials)
    reliability = compute_reliability(outcomes.scores, outcomes.on_target)
    print(lost_percent, reacquired_percent, reliability.calibration_error, reliability.brier_ratio)
    assert lost_percent >= 95
    assert reacquired_percent >= 70
    assert reliability.calibration_error < 0.05
    assert reliability.brier_ratio <= 0.5
