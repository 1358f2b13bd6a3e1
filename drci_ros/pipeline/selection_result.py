"""A box or click, and its outcome."""

from enum import Enum
from typing import NamedTuple

from drci_ros.core.boxes import Point, TargetSelection
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.pipeline.state import format_track_id

ACCEPTED_REASON = "started"
# These strings are public, unlike the names of the fault codes.
REFUSAL_REASONS = {
    FaultCode.BOX_EMPTY: "box_empty",
    FaultCode.BOX_OUTSIDE_IMAGE: "outside_image",
    FaultCode.BOX_TOO_SMALL: "box_too_small",
    FaultCode.COORDINATES_MALFORMED: "invalid_coordinates",
    FaultCode.COORDINATES_NOT_FINITE: "invalid_coordinates",
    FaultCode.MODEL_LOAD_FAILED: "model_load_failed",
    FaultCode.POINT_OUTSIDE_IMAGE: "outside_image",
    FaultCode.SELECTION_REPLACED: "replaced",
    FaultCode.SELECTION_STAMP_IN_FUTURE: "stamp_in_future",
    FaultCode.SELECTION_STAMP_NOT_IN_HISTORY: "stamp_not_in_history",
    FaultCode.TRACKING_STOPPED: "stopped",
}
DEFAULT_REFUSAL_REASON = "invalid_selection"


class SelectionSource(Enum):
    TOPIC = "topic"
    CONSOLE = "console"
    AUTOMATIC = "auto"


class SelectionRequest(NamedTuple):
    """A box or click, as its sender gave it.

    Attributes:
        stamp: Of the frame that it was selected in, in nanoseconds; 0 for the newest frame.
    """

    selection: TargetSelection
    stamp: int = 0
    label: str = ""
    request_id: str = ""
    source: SelectionSource = SelectionSource.TOPIC

    @property
    def input_type(self) -> str:
        return "click" if isinstance(self.selection, Point) else "box"


class SelectionResult(NamedTuple):
    """Every request has exactly one.

    Attributes:
        track_id: The track that the request started; 0 if it was refused.
        fault: Why the request was refused; None if it was accepted.
    """

    request: SelectionRequest
    track_id: int = 0
    fault: Fault | None = None

    @property
    def request_id(self) -> str:
        return self.request.request_id

    @property
    def is_accepted(self) -> bool:
        return self.fault is None

    @property
    def reason(self) -> str:
        if self.fault is None:
            return ACCEPTED_REASON
        return REFUSAL_REASONS.get(self.fault.code, DEFAULT_REFUSAL_REASON)

    @property
    def detail(self) -> str:
        """A sentence for the operator."""
        return self.fault.detail if self.fault else f"started track {self.track_id}"

    def to_key_values(self) -> dict[str, str]:
        """Repeats the request, so that a recording has the selections from every source."""
        selection, stamp, label, request_id, source = self.request
        return {
            "accepted": str(self.is_accepted).lower(),
            "reason": self.reason,
            "track_id": format_track_id(self.track_id),
            "request_id": request_id,
            "source": source.value,
            "point" if isinstance(selection, Point) else "box": ",".join(map(str, selection)),
            "label": label,
            "image_stamp": str(stamp),
        }
