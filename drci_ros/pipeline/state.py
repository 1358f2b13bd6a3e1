"""The tracker's state, which the flight process reads without importing the tracker."""

from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from drci_ros.tracking.result import Result


class TrackingState(Enum):
    IDLE = "idle"
    TRACKING = "tracking"
    LOST = "lost"

    @classmethod
    def from_result(cls, result: "Result | None") -> "TrackingState":
        if result is None:
            return cls.IDLE
        return cls.TRACKING if result.found else cls.LOST


class StatusReason(Enum):
    """Why the tracker is in its state. The first member that applies is reported."""

    NO_IMAGES = "no_images"
    SELECTION_PENDING = "selection_pending"
    NO_TARGET = "no_target"
    STOPPED = "stopped"
    FROZEN_FEED = "frozen_feed"
    TARGET_LOST = "target_lost"
    TARGET_FOUND = "target_found"


class TrackerStatus(NamedTuple):
    """`track_id` is 0 while there is no target."""

    state: TrackingState
    reason: StatusReason
    track_id: int

    def to_key_values(self) -> dict[str, str]:
        return {
            "state": self.state.value,
            "reason": self.reason.value,
            "track_id": format_track_id(self.track_id),
        }


def format_track_id(track_id: int) -> str:
    """Returns the `id` of the track's detections, or an empty string if `track_id` is 0."""
    return str(track_id) if track_id else ""
