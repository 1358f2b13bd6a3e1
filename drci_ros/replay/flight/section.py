"""Builds the values that the report displays about a recorded flight."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from drci_ros.evaluation.report.plots import (
    ABSENT_BAND_COLOUR,
    LOST_BAND_COLOUR,
    PALETTE,
    SKIPPED_BAND_COLOUR,
    Plot,
)
from drci_ros.inference.model_file import MODEL_HASH_KEY, compute_model_hash
from drci_ros.replay.flight.events import EventKind, FlightEvent, Interval
from drci_ros.replay.flight.flight import MAX_STATE_COUNT, RecordedFlight
from drci_ros.replay.flight.ground_track import plot_ground_track
from drci_ros.replay.flight.telemetry import (
    FOLLOW_CHANNEL,
    MODE_CHANNEL,
    VEHICLE_CHANNEL,
    ParameterSnapshot,
)
from drci_ros.replay.flight.timeline import StateRow, Timeline, TimeSeriesPanel, build_timeline
from drci_ros.ros.topics import MODEL_STATUS_NAME

MAX_EVENT_COUNT = 500
MAX_SNAPSHOT_COUNT = 10

DEFAULT_STATE_COLOUR = PALETTE[0]
STATE_COLOURS = {
    **dict.fromkeys(("tracking", "following", "OFFBOARD", "GUIDED"), PALETTE[2]),
    **dict.fromkeys(("idle", "off", "disarmed", "not recorded"), ABSENT_BAND_COLOUR),
    **dict.fromkeys(("lost", "parked", "silent"), LOST_BAND_COLOUR),
    **dict.fromkeys(("holding", "no images", "frozen"), SKIPPED_BAND_COLOUR),
}


class PanelSpec(NamedTuple):
    """`captions` are by series name. `limit_names` are the names of series too."""

    title: str
    min_y_range: Interval
    captions: dict[str, str]
    limit_names: tuple[str, ...] = ()


PANEL_SPECS = (
    PanelSpec("Tracker's score", (0, 1), {"score": "while found"}),
    PanelSpec("Command, m/s", (-0.5, 0.5), {"forward": "forward", "left": "left", "up": "up"}),
    PanelSpec(
        "Command, °/s",
        (-5, 5),
        {"yaw rate": "yaw left", "pan rate": "pan left", "tilt rate": "tilt down"},
    ),
    PanelSpec("Gimbal pan, °", (-5, 5), {"gimbal yaw": "left"}, ("min_pan", "max_pan")),
    PanelSpec("Gimbal tilt, °", (-5, 5), {"gimbal pitch": "down"}, ("min_tilt", "max_tilt")),
    PanelSpec("Vehicle, °", (-5, 5), {"vehicle roll": "roll right", "vehicle pitch": "nose down"}),
    PanelSpec("Heading, °", (-5, 5), {"vehicle yaw": "left of east"}),
    PanelSpec("Height, m", (0, 1), {"height": "above home"}),
)


class FlightSection(NamedTuple):
    """The values that templates/flight.html displays, in addition to results.json.

    Attributes:
        accuracy_metres: The median accuracy of the target's positions, or None without any.
        last_fix: The time in seconds, the longitude, the latitude and the accuracy, or empty.
        models: The time in seconds, the name and the hash of each model that the tracker ran.
        replay_model_hash: The hash of the replay's model, or empty if the replay ran no tracker.
    """

    overview: Timeline
    details: Timeline
    ground_track: Plot | None
    accuracy_metres: float | None
    is_target_recomputed: bool
    last_fix: list[float]
    events: list[FlightEvent]
    damaged_message_count: int
    parameter_snapshots: dict[str, list[ParameterSnapshot]]
    models: list[tuple[float, str, str]]
    replay_model_hash: str


def build_flight_section(flight: RecordedFlight, replay_model: str | None) -> FlightSection:
    """`replay_model` is the name or path of the replay's model, if it ran a tracker."""
    telemetry, positions = flight.telemetry, flight.target_positions
    events = _select_events(flight.events)
    snapshots = {
        node_name: history[-MAX_SNAPSHOT_COUNT:]
        for node_name, history in sorted(telemetry.parameter_snapshots.items())
    }
    models = [
        (elapsed_seconds, values.get(MODEL_STATUS_NAME, ""), values.get(MODEL_HASH_KEY, ""))
        for elapsed_seconds, values in snapshots.pop(MODEL_STATUS_NAME, [])
    ]
    return FlightSection(
        overview=_build_overview(flight, events),
        details=_build_details(flight, events),
        ground_track=plot_ground_track(flight),
        accuracy_metres=float(np.median(positions[:, 3])) if len(positions) else None,
        is_target_recomputed=telemetry.target_track.is_recomputed,
        last_fix=flight.target_fixes[-1:].ravel().tolist(),
        events=events,
        damaged_message_count=telemetry.damaged_message_count,
        parameter_snapshots=snapshots,
        models=models,
        replay_model_hash=compute_model_hash(replay_model) if replay_model else "",
    )


def _select_events(events: list[FlightEvent]) -> list[FlightEvent]:
    """Prefers the rarer kinds, so that a flood of losses or faults cannot displace a stop.

    Of each kind, it keeps the first and the last events.
    """
    total_counts = Counter(event.kind for event in events)
    counts = Counter[EventKind]()
    ranks = []
    for event in events:
        counts[event.kind] += 1
        ranks.append(min(counts[event.kind] - 1, total_counts[event.kind] - counts[event.kind]))
    return [events[index] for index in sorted(np.argsort(ranks, kind="stable")[:MAX_EVENT_COUNT])]


def _build_overview(flight: RecordedFlight, events: list[FlightEvent]) -> Timeline:
    state_groups = {
        "Tracker": _build_state_rows(flight.get_tracker_intervals()),
        FOLLOW_CHANNEL: _build_state_rows(flight.get_state_intervals(FOLLOW_CHANNEL)),
    }
    distance_panel = TimeSeriesPanel(
        "Distance to the target, m",
        (0, float(flight.stand_offs[:, 1].max(initial=1))),
        {"horizontal": flight.distances},
        [flight.stand_offs],
        "stand-off",
    )
    return build_timeline(flight.time_range, state_groups, [distance_panel], events)


def _build_details(flight: RecordedFlight, events: list[FlightEvent]) -> Timeline:
    state_groups = {
        channel: _build_state_rows(flight.get_state_intervals(channel))
        for channel in (MODE_CHANNEL, VEHICLE_CHANNEL)
    }
    state_groups["Warnings"] = _build_warning_rows(flight.events)
    get_series = flight.telemetry.get_series
    panels = [
        TimeSeriesPanel(
            spec.title,
            spec.min_y_range,
            {caption: get_series(name) for name, caption in spec.captions.items()},
            list(map(get_series, spec.limit_names)),
        )
        for spec in PANEL_SPECS
    ]
    return build_timeline(flight.time_range, state_groups, panels, events)


def _build_state_rows(intervals_by_state: Mapping[str, list[Interval]]) -> list[StateRow]:
    return [
        StateRow(state, STATE_COLOURS.get(state, DEFAULT_STATE_COLOUR), intervals)
        for state, intervals in intervals_by_state.items()
    ]


def _build_warning_rows(events: list[FlightEvent]) -> list[StateRow]:
    """Marks every warning by source, including those that the event table omits."""
    intervals: dict[str, list[Interval]] = defaultdict(list)
    for event in events:
        if event.is_warning:
            start = event.elapsed_seconds
            intervals[event.source].append((start, start + (event.duration_seconds or 0)))
    sources = sorted(intervals)[:MAX_STATE_COUNT]
    return [StateRow(source, LOST_BAND_COLOUR, intervals[source]) for source in sources]
