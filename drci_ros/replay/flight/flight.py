"""A recorded flight's phases, events, distances and totals, within the playback range."""

from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from typing import Any

import numpy as np

from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import PlaybackRange
from drci_ros.bags.target_track import estimate_target_track
from drci_ros.bags.topics import count_topic_messages
from drci_ros.control.follow_state_machine import FollowState
from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.core.errors import BagError
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.replay.flight.events import (
    EventKind,
    FlightEvent,
    Interval,
    compute_overlap,
    merge_events,
)
from drci_ros.replay.flight.statuses import RECORDER_SOURCE
from drci_ros.replay.flight.target_track import MAX_GAP_SECONDS, build_geojson
from drci_ros.replay.flight.telemetry import (
    FOLLOW_CHANNEL,
    FOLLOW_SOURCE,
    VEHICLE_SOURCE,
    FlightTelemetry,
    read_telemetry,
)
from drci_ros.replay.flight.tracking import (
    TrackerPhase,
    derive_tracking_events,
    find_tracker_phases,
)
from drci_ros.ros.topics import TRACKER_BEARING, TRACKER_DETECTIONS

MAX_STATE_COUNT = 12
ENGAGED_STATES = (FollowState.FOLLOWING.value, FollowState.HOLDING.value)
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


class RecordedFlight:
    """Times are in seconds after the bag's first image. Series are rows of (seconds, value).

    Attributes:
        events: In order of time.
        target_positions: See `TargetTrack.positions`.
        distances: The series of horizontal distances to the target, in metres.
        stand_offs: The series of changes of `stand_off`. The first also applies before its time.
    """

    def __init__(self, bag: BagReader, telemetry: FlightTelemetry) -> None:
        self.bag = bag
        self.telemetry = telemetry
        self.time_range = telemetry.start_seconds, telemetry.end_seconds
        self._phases = find_tracker_phases(telemetry)
        self.target_positions = self.clip_rows(telemetry.target_track.positions)
        self.target_fixes = self.clip_rows(telemetry.target_track.fixes)
        self.distances = self._compute_distances()
        self.stand_offs = self._read_stand_offs()
        self._engaged_distances = self._select_engaged_rows(self.distances)
        events = [
            *self._describe_deleted_files(),
            *telemetry.events,
            *derive_tracking_events(self._phases, telemetry),
            *self._find_stand_off_violations(),
        ]
        self.events = list(filter(self._is_in_range, merge_events(events)))

    def clip_rows(self, rows: FloatArray) -> FloatArray:
        """Selects the rows whose first column is in the playback range."""
        start, end = self.time_range
        clipped_rows: FloatArray = rows[(start <= rows[:, 0]) & (rows[:, 0] <= end)]
        return clipped_rows

    def add_video_gaps(self, gaps: list[Interval]) -> None:
        """Adds an event for each gap in the bag's images during which the tracker had images."""
        intervals = self.get_tracker_intervals()
        processed = [
            interval
            for phase in (TrackerPhase.TRACKING, TrackerPhase.LOST, TrackerPhase.IDLE)
            for interval in intervals[phase.value]
        ]
        for start, end in gaps:
            if compute_overlap((start, end), processed) > (end - start) / 2:
                text = "The recorder missed part of the video"
                event = FlightEvent(start, EventKind.RECORDING_GAP, RECORDER_SOURCE, text, True)
                self.events.append(event._replace(duration_seconds=end - start))
        self.events.sort(key=lambda event: event.elapsed_seconds)

    def get_tracker_intervals(self) -> dict[str, list[Interval]]:
        intervals: dict[str, list[Interval]] = {phase.value: [] for phase in TrackerPhase}
        for start, end, phase, _ in self._phases:
            intervals[phase.value].append((start, end))
        return intervals

    def get_state_intervals(self, channel: str) -> dict[str, list[Interval]]:
        """Each state lasts until the next change, except while it is unknown."""
        statuses, changes = self.telemetry.statuses, self.telemetry.state_changes[channel]
        if not changes:
            return {}
        source = FOLLOW_SOURCE if channel == FOLLOW_CHANNEL else VEHICLE_SOURCE
        outages = sorted([*statuses.silent_intervals[source], *statuses.recording_gaps])
        intervals: dict[str, list[Interval]] = defaultdict(list)
        last_seconds = self.telemetry.last_seconds
        end_times = [*(seconds for seconds, _ in changes[1:]), last_seconds]
        for (start, state), end in zip(changes, end_times, strict=True):
            has_row = state in intervals or len(intervals) < MAX_STATE_COUNT
            state_intervals = intervals[state if has_row else "others"]
            for outage_start, outage_end in outages:
                if outage_start < end and start < outage_end:
                    state_intervals.append((start, max(start, outage_start)))
                    start = outage_end
            if start <= end and (start < last_seconds or not outages):
                state_intervals.append((start, end))
        intervals[TrackerPhase.SILENT.value] += statuses.silent_intervals[source]
        intervals[TrackerPhase.NOT_RECORDED.value] += statuses.recording_gaps
        return intervals

    def get_track_numbers(self, times: FloatArray) -> IntegerArray:
        """An estimate can be logged just after its track has ended, so idle phases are skipped."""
        phases = [phase for phase in self._phases if phase.track]
        indices = np.searchsorted([phase.start for phase in phases[1:]], times, side="right")
        tracks: IntegerArray = np.take([phase.track for phase in phases] or [0], indices)
        return tracks

    def format_time(self, seconds: float) -> str:
        """Returns an RFC 3339 time in UTC, by the recorder's clock."""
        offset = timedelta(seconds=self.telemetry.first_log_time / NANOSECONDS_PER_SECOND + seconds)
        return (UNIX_EPOCH + offset).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def build_geojson(self) -> dict[str, Any]:
        tracks = self.get_track_numbers(self.target_fixes[:, 0]).tolist()
        return build_geojson(self.target_fixes, tracks, self.format_time)

    def build_results(self) -> dict[str, Any]:
        """Returns the entries `flight` and `events` of results.json."""
        start, end = self.time_range
        tracker, follow = self.get_tracker_intervals(), self.get_state_intervals(FOLLOW_CHANNEL)
        phases = [
            item for item in self._phases if item.track and item.start <= end and item.end >= start
        ]
        counts = Counter(event.kind for event in self.events)
        losses = [item.duration_seconds or 0 for item in self.events if item.kind is EventKind.LOST]
        distances, prefix = self._engaged_distances[:, 1], self.bag.deleted_prefix

        def sum_durations(intervals: list[Interval]) -> float:
            return round(compute_overlap(self.time_range, intervals), 3)

        summary = {
            "start_time": self.format_time(start),
            "seconds": round(end - start, 3),
            "deleted_seconds": prefix.duration_seconds
            if prefix
            else (None if self.bag.deletion_warning else 0.0),
            "tracks": len({phase.track for phase in phases}),
            "target_seconds": sum_durations([(phase.start, phase.end) for phase in phases]),
            "found_seconds": sum_durations(tracker[TrackerPhase.TRACKING.value]),
            "losses": len(losses),
            "longest_loss_seconds": round(max(losses, default=0.0), 3),
            "stops": counts[EventKind.STOPPED],
            "following_seconds": sum_durations(follow.get(FollowState.FOLLOWING.value, [])),
            "holding_seconds": sum_durations(follow.get(FollowState.HOLDING.value, [])),
            "min_distance_metres": round(float(distances.min()), 2) if len(distances) else None,
            "stand_off_metres": self._find_summary_stand_off(),
        }
        return {"flight": summary, "events": [event.to_json() for event in self.events]}

    def _is_in_range(self, event: FlightEvent) -> bool:
        """An event that is still in progress at the start of the range counts."""
        start, end = self.time_range
        return start - (event.duration_seconds or 0) <= event.elapsed_seconds <= end

    def _describe_deleted_files(self) -> list[FlightEvent]:
        if not (warning := self.bag.deletion_warning):
            return []
        text = warning[0].upper() + warning[1:]
        return [
            FlightEvent(self.time_range[0], EventKind.RECORDING_GAP, RECORDER_SOURCE, text, True)
        ]

    def _compute_distances(self) -> FloatArray:
        east, north = self.telemetry.get_series("east"), self.telemetry.get_series("north")
        if len(self.target_positions) and len(east):
            times, target_east, target_north, _ = self.target_positions.T
            distances = np.hypot(
                target_east - np.interp(times, *east.T), target_north - np.interp(times, *north.T)
            )
            rows = np.column_stack([times, distances])
        else:
            rows = self.clip_rows(self.telemetry.get_series("follow distance"))
        finite_rows: FloatArray = rows[np.isfinite(rows[:, 1])]
        return finite_rows

    def _read_stand_offs(self) -> FloatArray:
        rows = []
        for seconds, values in self.telemetry.parameter_snapshots.get("drci_follow", []):
            with suppress(KeyError, ValueError):
                rows.append((seconds, float(values["stand_off"])))
        stand_offs = np.reshape(rows, (-1, 2))
        finite_rows: FloatArray = stand_offs[np.isfinite(stand_offs[:, 1])]
        return finite_rows

    def _select_engaged_rows(self, rows: FloatArray) -> FloatArray:
        """Selects the rows at which follow-me was following or holding."""
        intervals = self.get_state_intervals(FOLLOW_CHANNEL)
        is_engaged = np.zeros(len(rows), bool)
        for state in ENGAGED_STATES:
            for interval in intervals.get(state, []):
                is_engaged[slice(*np.searchsorted(rows[:, 0], interval))] = True
        engaged_rows: FloatArray = rows[is_engaged]
        return engaged_rows

    def _get_stand_offs_at(self, times: FloatArray) -> FloatArray:
        """Valid only if `stand_offs` has a row."""
        indices = np.searchsorted(self.stand_offs[1:, 0], times, "right")
        stand_offs: FloatArray = self.stand_offs[indices, 1]
        return stand_offs

    def _find_summary_stand_off(self) -> float | None:
        """Returns the value at the least distance, or without a distance that at the end."""
        if not len(self.stand_offs):
            return None
        rows = self._engaged_distances
        seconds = rows[rows[:, 1].argmin(), 0] if len(rows) else self.time_range[1]
        return float(self._get_stand_offs_at(np.array([seconds]))[0])

    def _find_stand_off_violations(self) -> list[FlightEvent]:
        if not len(self.stand_offs):
            return []
        rows = self._engaged_distances
        limits = self._get_stand_offs_at(rows[:, 0])
        rows = np.column_stack([rows, limits])[rows[:, 1] < limits]
        parts = np.split(rows, np.flatnonzero(np.diff(rows[:, 0]) > 2 * MAX_GAP_SECONDS) + 1)
        return [
            FlightEvent(
                float(part[0, 0]),
                EventKind.INSIDE_STAND_OFF,
                FOLLOW_SOURCE,
                f"The target came within {part[:, 1].min():.1f} m, inside the stand-off of "
                f"{part[0, 2]:g} m",
                is_warning=True,
                duration_seconds=float(np.ptp(part[:, 0])),
            )
            for part in parts
            if len(part)
        ]


def read_flight(
    bag: BagReader, playback_range: PlaybackRange, first_log_time: int | None = None
) -> RecordedFlight | None:
    """Takes the arguments of `read_telemetry`, and returns None if it does. Raises BagError."""
    if (telemetry := read_telemetry(bag, playback_range, first_log_time)) is None:
        return None
    bearing_topic = telemetry.detections.topic.replace(
        TRACKER_DETECTIONS.name, TRACKER_BEARING.name
    )
    has_locator = "drci_locator" in telemetry.parameter_snapshots
    if (
        not (has_locator or len(telemetry.target_track.positions))
        and len(telemetry.get_series("height"))
        and count_topic_messages(bag, bearing_topic)
    ):
        _recompute_target_track(bag, telemetry)
    return RecordedFlight(bag, telemetry)


def _recompute_target_track(bag: BagReader, telemetry: FlightTelemetry) -> None:
    """For a flight without drci_locator. With invalid parameters, the track stays empty."""
    track = telemetry.target_track
    track.is_recomputed = True
    with suppress(BagError):
        for point in estimate_target_track(bag):
            if (seconds := telemetry.get_elapsed_seconds(point.log_time)) > telemetry.end_seconds:
                break
            track.add_position(seconds, point.estimate.position)
            if point.estimate.fix:
                track.add_fix(seconds, point.estimate.fix)
