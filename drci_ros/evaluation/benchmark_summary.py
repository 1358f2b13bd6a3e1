"""Averages each tracker's metrics over starts and then over sequences, and compares trackers."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.datasets.benchmarks import Benchmark
from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.evaluation.confidence_intervals import (
    bootstrap_metrics,
    compute_intervals,
    compute_paired_intervals,
)
from drci_ros.evaluation.metrics import (
    METRIC_TITLES,
    RunMetrics,
    average_run_metrics,
    compute_recall,
    compute_run_metrics,
)
from drci_ros.evaluation.reliability import (
    FrameOutcomes,
    compute_frame_outcomes,
    concatenate_outcomes,
)
from drci_ros.evaluation.result_directory import ResultDirectory
from drci_ros.evaluation.results import escape_csv_formula, open_csv_writer
from drci_ros.evaluation.runs import (
    START_NAMES,
    ArrayTracker,
    TrackingRun,
    compute_frame_orders,
    open_image_reader,
    track_sequence,
)


class SequenceRun(NamedTuple):
    """One start on one sequence. `runs` is keyed by tracker name, with rows in `frame_order`."""

    sequence: LabelledSequence
    start_number: int
    frame_order: range
    runs: dict[str, TrackingRun]

    @property
    def ground_truth(self) -> FloatArray:
        ground_truth: FloatArray = self.sequence.ground_truth[self.frame_order]
        return ground_truth


class TrackerSummary(NamedTuple):
    """One tracker's results on all sequences.

    Attributes:
        metrics: Percentages, keyed as in METRIC_TITLES. Each sequence has the same weight.
        update_milliseconds: The mean time of `update`, or None if no frame was timed.
        outcomes: The frames of all runs, for measuring the calibration of the score.
        recall_percent: Of the frames that show the target, those found and on the target.
        milliseconds_by_rate: The mean time of `update`, keyed by the rounded frame rate in Hz.
    """

    metrics: dict[str, float]
    update_milliseconds: float | None
    outcomes: FrameOutcomes
    recall_percent: float
    milliseconds_by_rate: dict[int, float]


def compare_trackers(
    trackers: Mapping[str, ArrayTracker],
    sequences: Iterable[LabelledSequence],
    start_count: int = len(START_NAMES),
) -> dict[str, TrackerSummary]:
    """Runs and scores `trackers` as `drci eval` does, but in memory. Raises DrciError."""
    sequence_runs = []
    for sequence in sequences:
        frame_orders = compute_frame_orders(sequence.can_initialise, start_count)
        with open_image_reader(sequence, frame_orders.values(), None) as read_images:
            for start_number, frame_order in frame_orders.items():
                runs = track_sequence(trackers, sequence, frame_order, read_images)
                sequence_runs.append(_build_sequence_run(sequence, start_number, frame_order, runs))
    return {name: _summarise_tracker(name, sequence_runs) for name in trackers}


def read_sequence_runs(
    sequences: list[LabelledSequence], tracker_directories: Mapping[str, Path], start_count: int
) -> list[SequenceRun]:
    """Reads the stored runs of each tracker in `tracker_directories`. Raises DrciError."""
    directories = {
        (name, start_number): ResultDirectory(path, start_number)
        for name, path in tracker_directories.items()
        for start_number in range(1, start_count + 1)
    }
    sequence_runs = []
    for sequence in sequences:
        frame_orders = compute_frame_orders(sequence.can_initialise, start_count)
        for start_number, frame_order in frame_orders.items():
            runs = {
                name: directories[name, start_number].read_run(sequence)
                for name in tracker_directories
            }
            sequence_runs.append(_build_sequence_run(sequence, start_number, frame_order, runs))
    return sequence_runs


def summarise_benchmark(
    benchmark: Benchmark, sequence_runs: list[SequenceRun], start_count: int
) -> dict[str, Any]:
    """Returns the contents of results.json."""
    runs_by_sequence = _group_by_sequence(sequence_runs)
    sequences_by_attribute = _group_by_attribute(benchmark.sequences)
    entries: dict[str, Any] = {}
    samples = {}
    for tracker_name in sequence_runs[0].runs:
        metrics = _score_sequences(tracker_name, runs_by_sequence)
        overall = average_run_metrics([*metrics.values()])
        samples[tracker_name] = bootstrap_metrics([*metrics.values()])
        entries[tracker_name] = {
            **overall.to_metric_dict(),
            "milliseconds": _compute_update_milliseconds(tracker_name, sequence_runs),
            "intervals": compute_intervals(samples[tracker_name]),
            "curves": overall.to_curve_dict(),
            "sequences": {
                name: metrics[name].to_metric_dict()
                | {"milliseconds": _compute_update_milliseconds(tracker_name, runs)}
                for name, runs in runs_by_sequence.items()
            },
            "attributes": {
                attribute: average_run_metrics([metrics[name] for name in names]).to_metric_dict()
                for attribute, names in sequences_by_attribute.items()
            },
        }
    pairs = [
        {
            "first": first,
            "second": second,
            # The first tracker's metrics minus the second's.
            "lead": {name: entries[first][name] - entries[second][name] for name in METRIC_TITLES},
            "intervals": compute_paired_intervals(samples[first], samples[second]),
        }
        for first, second in combinations(entries, 2)
    ]
    return {
        "benchmark": benchmark.name,
        "starts": list(START_NAMES[:start_count]),
        "frames": {sequence.name: len(sequence.ground_truth) for sequence in benchmark.sequences},
        "attributes": sequences_by_attribute,
        "trackers": entries,
        "pairs": pairs,
    }


def write_sequence_csv(path: Path, results: Mapping[str, Any]) -> None:
    """Writes one row per sequence and tracker, from the output of `summarise_benchmark`."""
    metric_columns = (*METRIC_TITLES, "milliseconds")
    with open_csv_writer(path, ("sequence", "tracker", "frames", *metric_columns)) as write_row:
        for sequence_name, frame_count in results["frames"].items():
            for tracker_name, entry in results["trackers"].items():
                names = map(escape_csv_formula, (sequence_name, tracker_name))
                values = (entry["sequences"][sequence_name][column] for column in metric_columns)
                cells = ("" if value is None else f"{value:.2f}" for value in values)
                write_row([*names, frame_count, *cells])


def _build_sequence_run(
    sequence: LabelledSequence, start_number: int, frame_order: range, runs: dict[str, TrackingRun]
) -> SequenceRun:
    ordered_runs = {name: run.select_frames(frame_order) for name, run in runs.items()}
    # The toolkits score the first frame with the initial box, whatever the tracker reported.
    for run in ordered_runs.values():
        run.boxes[0], run.found[0] = sequence.ground_truth[frame_order[0]], True
    return SequenceRun(sequence, start_number, frame_order, ordered_runs)


def _summarise_tracker(tracker_name: str, sequence_runs: list[SequenceRun]) -> TrackerSummary:
    runs_by_sequence = _group_by_sequence(sequence_runs)
    metrics = _score_sequences(tracker_name, runs_by_sequence)
    recalls = [
        np.mean([compute_recall(item.runs[tracker_name], item.ground_truth) for item in starts])
        for starts in runs_by_sequence.values()
    ]
    runs_by_rate = defaultdict(list)
    for item in sequence_runs:
        runs_by_rate[round(item.sequence.frame_rate)].append(item)
    return TrackerSummary(
        average_run_metrics([*metrics.values()]).to_metric_dict(),
        _compute_update_milliseconds(tracker_name, sequence_runs),
        concatenate_outcomes(
            compute_frame_outcomes(item.runs[tracker_name], item.ground_truth)
            for item in sequence_runs
        ),
        100 * float(np.mean(recalls)),
        {
            rate: _compute_update_milliseconds(tracker_name, runs_by_rate[rate]) or math.nan
            for rate in sorted(runs_by_rate)
        },
    )


def _group_by_sequence(sequence_runs: list[SequenceRun]) -> dict[str, list[SequenceRun]]:
    groups = defaultdict(list)
    for sequence_run in sequence_runs:
        groups[sequence_run.sequence.name].append(sequence_run)
    return groups


def _group_by_attribute(sequences: list[LabelledSequence]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for sequence in sequences:
        for attribute in sequence.attributes:
            groups[attribute].append(sequence.name)
    return dict(sorted(groups.items()))


def _score_sequences(
    tracker_name: str, runs_by_sequence: Mapping[str, list[SequenceRun]]
) -> dict[str, RunMetrics]:
    """Returns each sequence's metrics, averaged over its starts."""
    return {
        name: average_run_metrics(
            [compute_run_metrics(item.runs[tracker_name], item.ground_truth) for item in starts]
        )
        for name, starts in runs_by_sequence.items()
    }


def _compute_update_milliseconds(
    tracker_name: str, sequence_runs: list[SequenceRun]
) -> float | None:
    """Returns the mean time of `update`, or None if no time was recorded."""
    times = np.concatenate([item.runs[tracker_name].elapsed_seconds[1:] for item in sequence_runs])
    valid_times = times[np.isfinite(times) & (times > 0)]
    return 1000 * float(valid_times.mean()) if len(valid_times) else None
