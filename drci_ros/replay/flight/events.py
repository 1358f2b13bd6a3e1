"""The events of a recorded flight, as the report and results.json list them."""

from collections.abc import Iterable
from enum import Enum
from typing import Any, NamedTuple

from drci_ros.core.log_throttle import get_message_category

# A node's status repeats an event for up to this long after it, and can be logged just before it.
REPETITION_WINDOW_SECONDS = (-0.5, 4.0)

Interval = tuple[float, float]


class EventKind(Enum):
    """results.json stores the values."""

    SELECTED = "selected"
    SELECTION_REFUSED = "selection_refused"
    TRACK_IN_PROGRESS = "track_in_progress"
    STOPPED = "stopped"
    RESTARTED = "restarted"
    LOST = "lost"
    FOUND = "found"
    NO_IMAGES = "no_images"
    FOLLOW_READY = "follow_ready"
    FOLLOW_STARTED = "follow_started"
    FOLLOW_HELD = "follow_held"
    FOLLOW_RESUMED = "follow_resumed"
    FOLLOW_REFUSED = "follow_refused"
    FOLLOW_ENDED = "follow_ended"
    FOLLOW_MESSAGE = "follow_message"
    INSIDE_STAND_OFF = "inside_stand_off"
    GIMBAL_LIMIT = "gimbal_limit"
    VEHICLE_STATE = "vehicle_state"
    PARAMETER_CHANGED = "parameter_changed"
    FAULT = "fault"
    SILENT = "silent"
    RECORDING_GAP = "recording_gap"


# By the text before the colon of a message on drci_follow/events.
FOLLOW_EVENT_KINDS = {
    "Follow ready": EventKind.FOLLOW_READY,
    "Follow started": EventKind.FOLLOW_STARTED,
    "Follow holding": EventKind.FOLLOW_HELD,
    "Follow resumed": EventKind.FOLLOW_RESUMED,
    "Follow refused": EventKind.FOLLOW_REFUSED,
    "Follow ended": EventKind.FOLLOW_ENDED,
}


class FlightEvent(NamedTuple):
    """`source` is a node's name without `drci_`, or `vehicle`. `track` counts from 1."""

    elapsed_seconds: float
    kind: EventKind
    source: str
    text: str
    is_warning: bool = False
    reason: str | None = None
    duration_seconds: float | None = None
    track: int | None = None

    @property
    def is_node_status(self) -> bool:
        return self.kind is EventKind.FAULT

    def to_json(self) -> dict[str, Any]:
        duration = self.duration_seconds
        return {
            "at": round(self.elapsed_seconds, 3),
            "kind": self.kind.value,
            "source": self.source,
            "text": self.text,
            "warning": self.is_warning,
            "reason": self.reason,
            "seconds": None if duration is None else round(duration, 3),
            "track": self.track,
        }


def parse_follow_event(elapsed_seconds: float, text: str, *, is_warning: bool) -> FlightEvent:
    prefix, _, reason = text.partition(": ")
    kind = FOLLOW_EVENT_KINDS.get(prefix, EventKind.FOLLOW_MESSAGE)
    return FlightEvent(elapsed_seconds, kind, "follow", text, is_warning, reason or None)


def merge_events(events: Iterable[FlightEvent]) -> list[FlightEvent]:
    """Sorts by time, and omits each fault that only repeats another event's reason."""
    lead_seconds, lag_seconds = REPETITION_WINDOW_SECONDS
    merged: list[FlightEvent] = []
    recent_reasons: dict[str, float] = {}
    for event in sorted(
        events, key=lambda event: event.elapsed_seconds - lead_seconds * event.is_node_status
    ):
        recent_reasons = {
            reason: seconds
            for reason, seconds in recent_reasons.items()
            if event.elapsed_seconds - seconds < lag_seconds
        }
        if not event.is_node_status:
            if event.reason and (category := get_message_category(event.reason)):
                recent_reasons[category] = event.elapsed_seconds
        elif get_message_category(event.text).endswith(tuple(recent_reasons)):
            continue
        merged.append(event)
    return sorted(merged, key=lambda event: event.elapsed_seconds)


def compute_overlap(interval: Interval, others: Iterable[Interval]) -> float:
    """Returns the total duration of `others` within `interval`."""
    return sum(max(min(end, interval[1]) - max(start, interval[0]), 0) for start, end in others)
