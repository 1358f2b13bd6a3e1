"""Renders the report of `drci eval`.

The first tracker is the primary one: the page shows its scores and its failures.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from drci_ros.evaluation.benchmark_summary import SequenceRun
from drci_ros.evaluation.failure_intervals import (
    FailureInterval,
    find_labelled_failures,
    get_severity_key,
)
from drci_ros.evaluation.metrics import compute_ious, is_target_visible
from drci_ros.evaluation.report.plots import (
    ABSENT_BAND_COLOUR,
    LOST_BAND_COLOUR,
    Plot,
    assign_colours,
    open_timeline,
    plot_accuracy_against_speed,
    plot_accuracy_curves,
)
from drci_ros.evaluation.report.rendering import render_template
from drci_ros.evaluation.report.svg import TEXT_COLOUR
from drci_ros.evaluation.report.thumbnails import render_thumbnail
from drci_ros.evaluation.runs import START_NAMES

MAX_THUMBNAILS_PER_SEQUENCE = 3
MAX_THUMBNAIL_COUNT = 150


class _Failure(NamedTuple):
    sequence_run: SequenceRun
    interval: FailureInterval

    @property
    def frame_index(self) -> int:
        """The index in the sequence of the interval's first frame."""
        return self.sequence_run.frame_order[self.interval.first_index]


class _SequenceSection(NamedTuple):
    """`thumbnails` pairs each failure with a data URL."""

    timelines: list[Plot]
    thumbnails: list[tuple[_Failure, str]]


def render_benchmark_page(results: Mapping[str, Any], sequence_runs: list[SequenceRun]) -> str:
    """`results` is the output of `summarise_benchmark` for `sequence_runs`."""
    trackers = results["trackers"]
    colours, primary_name = assign_colours(trackers), next(iter(trackers))
    names_by_auc = sorted(
        results["frames"], key=lambda name: trackers[primary_name]["sequences"][name]["auc"]
    )
    sections = {name: _SequenceSection([], []) for name in names_by_auc}
    for sequence_run in sequence_runs:
        sections[sequence_run.sequence.name].timelines.append(_plot_timeline(sequence_run, colours))
    for name, failures in _select_failures(sequence_runs, primary_name).items():
        sections[name].thumbnails.extend(_render_thumbnails(failures, primary_name))
    plots = plot_accuracy_curves({name: entry["curves"] for name, entry in trackers.items()})
    if speed_plot := plot_accuracy_against_speed(trackers):
        plots.append(speed_plot)
    return render_template(
        __package__,
        "benchmark.html",
        results=results,
        primary_name=primary_name,
        colours=colours,
        plots=plots,
        sections=sections,
        start_names=START_NAMES,
    )


def _plot_timeline(sequence_run: SequenceRun, colours: Mapping[str, str]) -> Plot:
    frame_numbers = np.array(sequence_run.frame_order) + 1
    ground_truth = sequence_run.ground_truth
    is_visible = is_target_visible(ground_truth)
    primary_name, primary_run = next(iter(sequence_run.runs.items()))
    title = START_NAMES[sequence_run.start_number - 1]
    with open_timeline(title, "Frame", frame_numbers) as builder:
        builder.add_bands("target absent", ABSENT_BAND_COLOUR, frame_numbers, ~is_visible)
        is_lost = ~primary_run.found
        builder.add_bands(f"{primary_name} lost", LOST_BAND_COLOUR, frame_numbers, is_lost)
        # In reverse, so that the primary tracker is drawn on top.
        for name, run in reversed(sequence_run.runs.items()):
            ious = np.where(is_visible, compute_ious(run.boxes, ground_truth), np.nan)
            style = "line" if name == primary_name else "thin"
            builder.add_line(f"{name} IoU", colours[name], frame_numbers, ious, style)
        scores = primary_run.scores
        builder.add_line(f"{primary_name} score", TEXT_COLOUR, frame_numbers, scores, "dashed")
        return builder.render_plot()


def _select_failures(
    sequence_runs: list[SequenceRun], tracker_name: str
) -> dict[str, list[_Failure]]:
    """Returns the most severe failures by sequence name, each list in frame order."""
    failures = [
        _Failure(item, interval)
        for item in sequence_runs
        for interval in find_labelled_failures(item.runs[tracker_name], item.ground_truth)
    ]
    selected: dict[str, dict[int, _Failure]] = defaultdict(dict)
    selected_count = 0
    for failure in sorted(failures, key=lambda failure: get_severity_key(failure.interval)):
        if selected_count == MAX_THUMBNAIL_COUNT:
            break
        by_frame = selected[failure.sequence_run.sequence.name]
        if len(by_frame) < MAX_THUMBNAILS_PER_SEQUENCE and failure.frame_index not in by_frame:
            by_frame[failure.frame_index] = failure
            selected_count += 1
    return {
        name: [by_frame[index] for index in sorted(by_frame)] for name, by_frame in selected.items()
    }


def _render_thumbnails(failures: list[_Failure], tracker_name: str) -> list[tuple[_Failure, str]]:
    """`failures` must belong to one sequence, and be in frame order."""
    sequence = failures[0].sequence_run.sequence
    frames = sequence.read_frames(failure.frame_index for failure in failures)
    thumbnails = []
    for failure, frame in zip(failures, frames, strict=True):
        run, row = failure.sequence_run.runs[tracker_name], failure.interval.first_index
        ground_truth = sequence.ground_truth[failure.frame_index]
        data_url = render_thumbnail(frame, run.boxes[row], run.found[row], ground_truth)
        thumbnails.append((failure, data_url))
    return thumbnails
