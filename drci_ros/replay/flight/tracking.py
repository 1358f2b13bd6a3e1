"""Divides a flight into the tracker's phases, and derives the tracking events from them.

The tracker publishes one result for each image, so the results are more exact than its state,
which does not distinguish a lost target from a camera that has stopped.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np

from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.pipeline.selection_result import SelectionSource
from drci_ros.pipeline.state import StatusReason
from drci_ros.replay.flight.events import EventKind, FlightEvent, compute_overlap
from drci_ros.replay.flight.statuses import STATUS_TIMEOUT_SECONDS
from drci_ros.replay.flight.telemetry import TRACKER_SOURCE, FlightTelemetry
from drci_ros.replay.summary import compute_gap_threshold_seconds

# How far apart the log times of the tracker's messages about one change can be.
MATCH_TOLERANCE_SECONDS = 1.0
SELECTION_TEXTS = {
    SelectionSource.CONSOLE.value: "Target selected in the console",
    SelectionSource.AUTOMATIC.value: "Target selected automatically",
}


class TrackerPhase(Enum):
    TRACKING = "tracking"
    LOST = "lost"
    NO_IMAGES = "no images"
    FROZEN = "frozen"
    SILENT = "silent"
    NOT_RECORDED = "not recorded"
    IDLE = "idle"


class PhaseInterval(NamedTuple):
    """Times are in seconds. `track` counts the flight's tracks from 1, and is 0 while idle."""

    start: float
    end: float
    phase: TrackerPhase
    track: int


def find_tracker_phases(telemetry: FlightTelemetry) -> list[PhaseInterval]:
    """Returns consecutive intervals, from the tracker's first result."""
    log_times, recorded_ids = telemetry.detections.get_columns()
    if not len(log_times):
        return []
    times = (log_times - telemetry.first_log_time) / NANOSECONDS_PER_SECOND
    period = float(np.median(np.diff(times))) if len(times) > 1 else 0.0
    gap_seconds = compute_gap_threshold_seconds(period)
    builder, previous_seconds = _PhaseBuilder(telemetry), float(times[0])
    for log_time, seconds, recorded_id in zip(
        log_times.tolist(), times.tolist(), recorded_ids.tolist(), strict=True
    ):
        if seconds - previous_seconds > gap_seconds:
            builder.add_gap(previous_seconds + period, seconds)
        builder.add_result(log_time, seconds, recorded_id)
        previous_seconds = seconds
    end_seconds = previous_seconds + period
    # At shutdown, the recorder outlives the camera.
    if telemetry.last_seconds - previous_seconds > max(gap_seconds, STATUS_TIMEOUT_SECONDS):
        builder.add_gap(end_seconds, telemetry.last_seconds)
        end_seconds = telemetry.last_seconds
    return builder.finish(end_seconds)


class _PhaseBuilder:
    def __init__(self, telemetry: FlightTelemetry) -> None:
        self._telemetry = telemetry
        self._stop_times = [
            telemetry.get_elapsed_seconds(log_time)
            for log_time in telemetry.tracker_states.find_stop_times()
        ]
        self._intervals: list[PhaseInterval] = []
        self._phase: TrackerPhase | None = None
        self._track = self._track_count = self._track_start_time = 0
        # 0 until the current track is first found. A restarted tracker reuses its ids.
        self._recorded_id = 0
        self._last_result_seconds = math.inf

    def add_result(self, log_time: int, seconds: float, recorded_id: int) -> None:
        self._classify_result(log_time, seconds, recorded_id)
        self._last_result_seconds = seconds

    def _classify_result(self, log_time: int, seconds: float, recorded_id: int) -> None:
        if recorded_id:
            if not self._track or self._recorded_id not in (0, recorded_id):
                self._start_track(log_time)
            self._recorded_id = recorded_id
            self._set_phase(seconds, TrackerPhase.TRACKING)
            return
        states = self._telemetry.tracker_states
        if states.is_idle(log_time, self._track_start_time if self._track else 0) or not (
            self._track or states.is_lost(log_time)
        ):
            stop_seconds = self._find_stop(self._last_result_seconds, seconds)
            self._set_phase(seconds if stop_seconds is None else stop_seconds, TrackerPhase.IDLE)
            return
        if not self._track:
            self._start_track(log_time)
        is_frozen = self._telemetry.get_tracker_reason(seconds) == StatusReason.FROZEN_FEED.value
        self._set_phase(seconds, TrackerPhase.FROZEN if is_frozen else TrackerPhase.LOST)

    def add_gap(self, start: float, end: float) -> None:
        """Adds an interval without results."""
        statuses, phase = self._telemetry.statuses, TrackerPhase.NO_IMAGES
        if compute_overlap((start, end), statuses.recording_gaps) > (end - start) / 2:
            phase = TrackerPhase.NOT_RECORDED
        elif compute_overlap((start, end), statuses.silent_intervals[TRACKER_SOURCE]):
            phase = TrackerPhase.SILENT
        self._set_phase(start, phase)
        stop_seconds = self._find_stop(self._last_result_seconds, end)
        if self._track and stop_seconds is not None:
            self._set_phase(max(stop_seconds, start), TrackerPhase.IDLE)
        self._last_result_seconds = end

    def finish(self, end_seconds: float) -> list[PhaseInterval]:
        ends = [*(interval.start for interval in self._intervals[1:]), end_seconds]
        return [item._replace(end=end) for item, end in zip(self._intervals, ends, strict=True)]

    def _find_stop(self, start: float, end: float) -> float | None:
        index = bisect_left(self._stop_times, start)
        return next((time for time in self._stop_times[index : index + 1] if time <= end), None)

    def _start_track(self, log_time: int) -> None:
        self._track_start_time = log_time
        self._track_count += 1
        self._track, self._recorded_id, self._phase = self._track_count, 0, None

    def _set_phase(self, seconds: float, phase: TrackerPhase) -> None:
        if phase is not self._phase:
            self._phase = phase
            if phase is TrackerPhase.IDLE:
                self._track = 0
            self._intervals.append(PhaseInterval(seconds, math.inf, phase, self._track))


def derive_tracking_events(
    phases: list[PhaseInterval], telemetry: FlightTelemetry
) -> list[FlightEvent]:
    """A gap in the results does not end a loss, and does not count towards its duration."""
    events: list[FlightEvent] = []
    loss_index: int | None = None
    previous = None
    for current in phases:
        previous_track = previous.track if previous else 0
        is_found = current.phase is TrackerPhase.TRACKING
        if loss_index is not None and (is_found or current.track != previous_track):
            if current.track == previous_track:
                events.append(_build_event(current, EventKind.FOUND, "Target found again"))
            loss_index = None
        if current.track != previous_track:
            events += _describe_track_change(previous, current, telemetry)
        if current.phase is TrackerPhase.LOST and loss_index is None:
            loss_index = len(events)
            events.append(_build_event(current, EventKind.LOST, "Target lost", is_warning=True))
        elif current.phase in (TrackerPhase.NO_IMAGES, TrackerPhase.FROZEN):
            events.append(_describe_camera_outage(current))
        if loss_index is not None and current.phase is TrackerPhase.LOST:
            duration = (events[loss_index].duration_seconds or 0) + current.end - current.start
            events[loss_index] = events[loss_index]._replace(duration_seconds=duration)
        previous = current
    return events


def _describe_track_change(
    previous: PhaseInterval | None, current: PhaseInterval, telemetry: FlightTelemetry
) -> Iterator[FlightEvent]:
    if current.track:
        sources = [
            source
            for seconds, source in telemetry.selection_sources
            if abs(seconds - current.start) < MATCH_TOLERANCE_SECONDS
        ]
        if previous or sources or telemetry.tracker_states.is_idle(0):
            source = sources[-1] if sources else None
            text = SELECTION_TEXTS.get(source or "", "Target selected")
            yield _build_event(current, EventKind.SELECTED, text)._replace(reason=source)
        else:
            text = "The recording starts during a track"
            yield _build_event(current, EventKind.TRACK_IN_PROGRESS, text)
    elif previous:
        reason = telemetry.get_tracker_reason(current.start + MATCH_TOLERANCE_SECONDS)
        if previous.phase is TrackerPhase.SILENT or reason == StatusReason.NO_TARGET.value:
            text = "The tracker restarted, which ended the track"
            event = _build_event(current, EventKind.RESTARTED, text, is_warning=True)
        else:
            event = _build_event(current, EventKind.STOPPED, "Tracking stopped on request")
        yield event._replace(track=previous.track)


def _describe_camera_outage(interval: PhaseInterval) -> FlightEvent:
    reason, text = (
        (StatusReason.FROZEN_FEED, "The video was frozen")
        if interval.phase is TrackerPhase.FROZEN
        else (StatusReason.NO_IMAGES, "No images reached the tracker")
    )
    event = _build_event(interval, EventKind.NO_IMAGES, text, is_warning=True)
    return event._replace(reason=reason.value, duration_seconds=interval.end - interval.start)


def _build_event(
    interval: PhaseInterval, kind: EventKind, text: str, *, is_warning: bool = False
) -> FlightEvent:
    track = interval.track or None
    return FlightEvent(interval.start, kind, TRACKER_SOURCE, text, is_warning, track=track)
