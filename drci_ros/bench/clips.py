"""`drci bench CLIPS`: prints accuracy, speed, recovery and calibration on labelled video."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import click
from tqdm import tqdm

from drci_ros.bench.detectors import report_detectors
from drci_ros.bench.false_finds import report_camera_faults, report_long_absences
from drci_ros.bench.library_timing import time_resolutions
from drci_ros.bench.tables import DRCI_TRACKER_NAME
from drci_ros.core.errors import LabelError
from drci_ros.core.files import write_text
from drci_ros.datasets.benchmarks import find_benchmark
from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.evaluation.baseline_trackers import create_baseline_trackers
from drci_ros.evaluation.benchmark_summary import TrackerSummary, compare_trackers
from drci_ros.evaluation.click_accuracy import measure_click_accuracy
from drci_ros.evaluation.reliability import FrameOutcomes, compute_reliability, concatenate_outcomes
from drci_ros.evaluation.robustness import (
    MIN_CLIP_FRAME_COUNT,
    GapType,
    compute_recovery_metrics,
    run_splice_trials,
)
from drci_ros.evaluation.runs import ArrayTracker
from drci_ros.inference.settings import ModelOptions
from drci_ros.tracking.tracker import Tracker


def run_clip_benchmark(
    clips_directory: Path,
    options: ModelOptions,
    baseline_directory: Path | None,
    *,
    start_count: int,
    splice_round_count: int,
    plot_path: Path | None,
    include_clicks: bool,
    include_absences: bool,
    include_faults: bool,
    include_detectors: bool,
) -> None:
    """Prints one table per measurement. `plot_path` requires matplotlib. Raises DrciError."""
    sequences = find_benchmark(clips_directory).sequences
    trackers: dict[str, ArrayTracker] = {DRCI_TRACKER_NAME: Tracker(**asdict(options))}
    trackers |= create_baseline_trackers(baseline_directory)
    outcomes = {"unmodified": _report_accuracy(trackers, sequences, start_count)}
    _report_resolutions(trackers[DRCI_TRACKER_NAME], sequences)
    if splice_round_count:
        outcomes["spliced"] = _report_recovery(trackers, sequences, splice_round_count)
        outcomes["both"] = concatenate_outcomes(outcomes.values())
    _report_calibration(outcomes, plot_path)
    if include_absences:
        report_long_absences(trackers[DRCI_TRACKER_NAME], sequences)
    if include_faults:
        report_camera_faults(trackers[DRCI_TRACKER_NAME], sequences)
    if include_detectors:
        report_detectors(Tracker(**asdict(options)), sequences, start_count)
    if include_clicks:
        _report_click_accuracy(options, sequences, start_count)


def _report_accuracy(
    trackers: dict[str, ArrayTracker], sequences: list[LabelledSequence], start_count: int
) -> FrameOutcomes:
    """Returns the outcomes of this package's tracker."""
    summaries = compare_trackers(trackers, _show_progress(sequences, "trackers"), start_count)
    reference = summaries[DRCI_TRACKER_NAME]
    click.echo(
        f"{'tracker':12}{'precision':>10}{'AUC':>7}{'ms':>7}{'time / drci':>13}{'% off target':>14}"
        f"{'% recall':>10}"
    )
    for name, summary in summaries.items():
        metrics, milliseconds = summary.metrics, summary.update_milliseconds or math.nan
        time_ratio = milliseconds / (reference.update_milliseconds or math.nan)
        click.echo(
            f"{name:12}{metrics['precision']:10.1f}{metrics['auc']:7.1f}"
            f"{milliseconds:7.2f}{time_ratio:13.2f}{metrics['off_target']:14.1f}"
            f"{summary.recall_percent:10.1f}"
        )
    _report_frame_rates(summaries)
    return reference.outcomes


def _report_frame_rates(summaries: dict[str, TrackerSummary]) -> None:
    """Prints the speed for each frame rate, and its ratio to the fastest baseline tracker's."""
    click.echo(f"\n{'rate':12}{'ms':>7}{'fastest peer / drci':>21}")
    for frame_rate, milliseconds in summaries[DRCI_TRACKER_NAME].milliseconds_by_rate.items():
        baseline_times = [
            summary.milliseconds_by_rate[frame_rate]
            for name, summary in summaries.items()
            if name != DRCI_TRACKER_NAME
        ]
        time_ratio = min(baseline_times, default=math.nan) / milliseconds
        click.echo(f"{f'{frame_rate} Hz':12}{milliseconds:7.2f}{time_ratio:21.2f}")


def _report_resolutions(tracker: ArrayTracker, sequences: list[LabelledSequence]) -> None:
    times = time_resolutions(tracker, _show_progress(sequences, "sizes"))
    click.echo(f"\n{'resolution':12}{'ms':>7}{'time / 480p':>13}")
    for name, milliseconds in times.items():
        time_ratio = milliseconds / (times["480p"] or math.nan)
        click.echo(f"{name:12}{milliseconds:7.2f}{time_ratio:13.2f}")


def _report_recovery(
    trackers: dict[str, ArrayTracker], sequences: list[LabelledSequence], round_count: int
) -> FrameOutcomes:
    """Returns the outcomes of this package's tracker."""
    click.echo(
        f"\n{'tracker':12}{'gap':12}{'% lost':>8}{'% regained':>12}{'lost / found time':>19}"
    )
    outcomes = {}
    for name, tracker in trackers.items():
        rounds = (run_splice_trials(tracker, sequences, seed) for seed in range(round_count))
        trials = list(
            tqdm(chain.from_iterable(rounds), desc=name, unit="splice", disable=None, leave=False)
        )
        if not trials:
            raise LabelError(
                f"--splices requires a clip with at least {MIN_CLIP_FRAME_COUNT} labelled frames"
            )
        groups = {
            gap_type.value: [trial for trial in trials if trial.gap_type is gap_type]
            for gap_type in GapType
        }
        for label, group in (groups | {"all": trials}).items():
            if group:
                metrics = compute_recovery_metrics(group)
                click.echo(
                    f"{name:12}{label:12}{metrics.lost_percent:8.1f}"
                    f"{metrics.reacquired_percent:12.1f}{metrics.lost_time_ratio:19.2f}"
                )
        outcomes[name] = concatenate_outcomes(trial.outcomes for trial in trials)
    return outcomes[DRCI_TRACKER_NAME]


def _report_calibration(outcomes: dict[str, FrameOutcomes], plot_path: Path | None) -> None:
    """Plots the last entry of `outcomes`, which includes the most frames."""
    click.echo(f"\n{'frames':12}{'calibration error':>18}{'Brier / constant':>18}")
    for name, (scores, _, on_target) in outcomes.items():
        reliability = compute_reliability(scores, on_target)
        click.echo(f"{name:12}{reliability.calibration_error:18.3f}{reliability.brier_ratio:18.2f}")
    if plot_path:
        # Imported here, because matplotlib is slow to import and a colcon install may lack it.
        from drci_ros.evaluation.report.plots import render_reliability_svg

        write_text(plot_path, render_reliability_svg(reliability))


def _report_click_accuracy(
    options: ModelOptions, sequences: list[LabelledSequence], start_count: int
) -> None:
    accuracy = measure_click_accuracy(
        lambda: Tracker(**asdict(options)), _show_progress(sequences, "clicks"), start_count
    )
    aucs = {"box": accuracy.box_auc, "click": accuracy.click_auc}
    aucs |= {f"square {side}": auc for side, auc in accuracy.square_aucs.items()}
    click.echo(f"\n{'start':12}{'AUC':>7}{'% of box':>10}")
    for name, auc in aucs.items():
        click.echo(f"{name:12}{auc:7.1f}{100 * auc / accuracy.box_auc:10.1f}")


def _show_progress(sequences: list[LabelledSequence], label: str) -> Iterable[LabelledSequence]:
    return tqdm(sequences, desc=label, unit="clip", disable=None)
