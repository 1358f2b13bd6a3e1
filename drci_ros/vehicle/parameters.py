"""Read-only access to the autopilot's parameters."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from drci_ros.vehicle.dialect import ComponentIdentity, MavlinkMessage, mav
from drci_ros.vehicle.received_message import ReceivedMessage


class ParameterSource(NamedTuple):
    """A function that requests parameters by name, and its retry policy."""

    request_parameters: Callable[[list[str]], None]
    max_attempt_count: int
    retry_interval_seconds: float


class ParameterRequest:
    """Retries a limited number of times: neither a lost reply nor an unknown name gives an error.

    Attributes:
        pending_names: The parameters that have not been received.
    """

    def __init__(self, source: ParameterSource, names: Iterable[str]) -> None:
        self.pending_names = list(dict.fromkeys(names))
        self._source = source
        self._attempt_count = 0
        self._requested_at = -math.inf

    def receive_value(self, name: str, value: float) -> None:
        if name in self.pending_names and math.isfinite(value):
            self.pending_names.remove(name)

    def retry_request(self, now: float) -> bool:
        """Sends the request if it is due. Returns False once it has completed or timed out."""
        if self.pending_names and now - self._requested_at >= self._source.retry_interval_seconds:
            if self._attempt_count == self._source.max_attempt_count:
                return False
            self._attempt_count += 1
            self._requested_at = now
            self._source.request_parameters(list(self.pending_names))
        return bool(self.pending_names)


def build_parameter_request(autopilot: ComponentIdentity, name: str) -> MavlinkMessage:
    return mav.MAVLink_param_request_read_message(*autopilot, name.encode(), -1)


def decode_parameter_name(reply: ReceivedMessage) -> str:
    """Returns the name in a PARAM_VALUE message."""
    return str(reply.param_id.partition(b"\0")[0], "ascii", "replace")


def decode_parameter_value(reply: ReceivedMessage, is_bytewise: bool) -> float:
    """Returns the value in a PARAM_VALUE message.

    Args:
        is_bytewise: Whether the float field holds an integer's bytes, as on PX4. ArduPilot casts.
    """
    if not (is_bytewise and reply.param_type == mav.MAV_PARAM_TYPE_INT32):
        return float(reply.param_value)
    return int.from_bytes(reply.payload[:4], "little", signed=True)
