"""Renders the report of `drci replay`."""

import os
from collections.abc import Mapping, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np

from drci_ros.bags.camera import RecordedCamera
from drci_ros.core.arrays import FloatArray
from drci_ros.core.files import resolve_path
from drci_ros.evaluation.failure_intervals import FailureInterval
from drci_ros.evaluation.metrics import compute_ious, is_target_visible
from drci_ros.evaluation.report.plots import (
    ABSENT_BAND_COLOUR,
    LOST_BAND_COLOUR,
    PALETTE,
    SKIPPED_BAND_COLOUR,
    TIMELINE_HEIGHT_PIXELS,
    Plot,
    open_timeline,
    plot_accuracy_curves,
)
from drci_ros.evaluation.report.rendering import render_template
from drci_ros.evaluation.report.svg import TEXT_COLOUR
from drci_ros.evaluation.report.thumbnails import render_thumbnail
from drci_ros.replay.flight.flight import RecordedFlight
from drci_ros.replay.flight.section import build_flight_section
from drci_ros.replay.flight.summary import describe_flight, format_duration
from drci_ros.replay.flight.target_track import GEOJSON_FILENAME
from drci_ros.replay.flight.thumbnails import choose_flight_thumbnails
from drci_ros.replay.frame_results import REJECTED_STATE
from drci_ros.replay.frame_table import FrameTable
from drci_ros.replay.ground_truth import ABSENT_BOX

MAX_THUMBNAILS_PER_CATEGORY = 8
MAX_TABLE_ROW_COUNT = 500


class VideoLink(NamedTuple):
    """`url` is relative to the report, so that both can be moved together."""

    url: str
    elapsed_seconds: FloatArray
    video_seconds: FloatArray

    @classmethod
    def from_paths(cls, video_path: Path, output_directory: Path, table: FrameTable) -> "VideoLink":
        relative_path = os.path.relpath(resolve_path(video_path), resolve_path(output_directory))
        # The video starts at its first readable image.
        durations = table.duration_seconds * np.maximum.accumulate(
            ~table.is_in_state(REJECTED_STATE)
        )
        return cls(
            quote(os.fsencode(relative_path)), table.elapsed_seconds, durations.cumsum() - durations
        )

    def format_url(self, elapsed_seconds: float) -> str:
        """Returns a URL that starts the video at this time of the bag."""
        video_seconds = np.interp(elapsed_seconds, self.elapsed_seconds, self.video_seconds)
        return f"{self.url}#t={video_seconds:.2f}"


class _ThumbnailRequest(NamedTuple):
    row: int
    box: FloatArray
    is_found: bool
    ground_truth: FloatArray


def render_replay_page(
    results: Mapping[str, Any],
    table: FrameTable,
    intervals: list[FailureInterval],
    camera: RecordedCamera,
    flight: RecordedFlight | None,
    video: VideoLink | None,
) -> str:
    """`intervals` are sorted by severity, and correspond to `results["moments"]`."""
    rows_by_index = {
        index: interval.first_index
        for _, group in groupby(enumerate(intervals), lambda item: item[1].category)
        for index, interval in islice(group, MAX_THUMBNAILS_PER_CATEGORY)
    }
    flight_thumbnails = choose_flight_thumbnails(flight, table) if flight else []
    run, absent_box = table.run, np.array(ABSENT_BOX)
    requests = [
        *(
            _ThumbnailRequest(row, run.boxes[row], run.found[row], table.ground_truth[row])
            for row in rows_by_index.values()
        ),
        *(
            _ThumbnailRequest(item.row, np.array(item.box or ABSENT_BOX), True, absent_box)
            for item in flight_thumbnails
        ),
    ]
    urls = _render_thumbnails(requests, table, camera)
    moments = [results["moments"][index] for index in rows_by_index]
    return render_template(
        __package__,
        "replay.html",
        results=results,
        timeline=_plot_timeline(table),
        plots=plot_accuracy_curves({"": results["curves"]}) if "curves" in results else [],
        thumbnails=_pair_with_urls(moments, urls),
        flight_thumbnails=_pair_with_urls(flight_thumbnails, urls[len(moments) :]),
        max_row_count=MAX_TABLE_ROW_COUNT,
        video=video,
        **(_build_flight_context(results, flight) if flight else {"section": None}),
    )


def render_flight_only_page(results: Mapping[str, Any], flight: RecordedFlight) -> str:
    """Renders the report of a recorded flight that has no video."""
    return render_template(
        __package__,
        "flight_only.html",
        results=results,
        flight_thumbnails=[],
        video=None,
        **_build_flight_context(results, flight),
    )


def _build_flight_context(results: Mapping[str, Any], flight: RecordedFlight) -> dict[str, Any]:
    return {
        "name": Path(os.path.abspath(flight.bag.name)).name,
        "section": build_flight_section(flight, results.get("model")),
        "summary": describe_flight(results),
        "bag_warnings": flight.bag.warnings,
        "geojson_filename": GEOJSON_FILENAME,
        "format_duration": format_duration,
    }


def _render_thumbnails(
    requests: list[_ThumbnailRequest], table: FrameTable, camera: RecordedCamera
) -> list[str]:
    """Returns a data URL for each request, or an empty string if its image is unreadable."""
    urls = [""] * len(requests)
    rows_by_log_time = {int(table.log_times[request.row]): request.row for request in requests}
    for row, frame in camera.read_frames_at(rows_by_log_time):
        for index, request in enumerate(requests):
            if request.row == row:
                urls[index] = render_thumbnail(
                    frame, request.box, request.is_found, request.ground_truth
                )
    return urls


def _pair_with_urls(items: Sequence[object], urls: list[str]) -> list[tuple[object, str]]:
    return [(item, url) for item, url in zip(items, urls, strict=False) if url]


def _plot_timeline(table: FrameTable) -> Plot:
    x_label, xs = "Seconds from the bag's first image", table.elapsed_seconds
    if table.has_clock_step.any():
        x_label, xs = "Frame (the recorder's clock is discontinuous)", table.frame_indices
    is_visible = is_target_visible(table.ground_truth)
    ious = compute_ious(table.run.boxes, table.ground_truth)
    ious = np.where(is_visible & table.has_target, ious, np.nan)
    scores = np.where(table.is_stale, np.nan, table.run.scores)
    with open_timeline("", x_label, xs, 2 * TIMELINE_HEIGHT_PIXELS) as builder:
        builder.add_bands("dropped or rejected", SKIPPED_BAND_COLOUR, xs, table.is_skipped)
        builder.add_bands("target absent", ABSENT_BAND_COLOUR, xs, table.is_labelled & ~is_visible)
        builder.add_bands("lost", LOST_BAND_COLOUR, xs, table.is_lost)
        builder.add_line("IoU", PALETTE[0], xs, ious)
        builder.add_line("score", TEXT_COLOUR, xs, scores, "dashed")
        return builder.render_plot()
