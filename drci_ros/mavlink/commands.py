"""The MAVLink command protocol: parsing, acknowledging and building commands."""

import math
from typing import NamedTuple

from drci_ros.vehicle.dialect import ComponentIdentity, MavlinkMessage, mav
from drci_ros.vehicle.received_message import ReceivedMessage

COMMAND_TYPES = ("COMMAND_LONG", "COMMAND_INT")
PARAMETER_COUNT = 7
# Marks an unused integer field of COMMAND_INT.
INT32_MAX = 2**31 - 1


class MavlinkCommand(NamedTuple):
    """A received COMMAND_LONG or COMMAND_INT. `command_id` is a MAV_CMD."""

    sender: ComponentIdentity
    target: ComponentIdentity
    command_id: int
    parameters: tuple[float, ...]
    is_marked_as_retry: bool

    @classmethod
    def from_message(cls, message: ReceivedMessage) -> "MavlinkCommand":
        parameters: tuple[float, ...]
        parameters = (message.param1, message.param2, message.param3, message.param4)
        if message.type_name == "COMMAND_LONG":
            parameters += (message.param5, message.param6, message.param7)
            is_retry = bool(message.confirmation)
        else:
            x, y = (math.nan if value == INT32_MAX else value for value in (message.x, message.y))
            parameters += (x, y, message.z)
            is_retry = False
        target = ComponentIdentity(message.target_system, message.target_component)
        return cls(message.sender, target, message.command, parameters, is_retry)

    def is_duplicate_of(self, other: "MavlinkCommand") -> bool:
        # The parameters are compared as text because unused ones are NaN, and NaN != NaN.
        return (
            self.sender == other.sender
            and self.command_id == other.command_id
            and str(self.parameters) == str(other.parameters)
        )

    def build_acknowledgement(self, result: int) -> MavlinkMessage:
        return mav.MAVLink_command_ack_message(self.command_id, result, 0, 0, *self.sender)


def build_command_message(
    target: ComponentIdentity, command_id: int, *parameters: float
) -> MavlinkMessage:
    """Returns a COMMAND_LONG. Omitted `parameters` are zero."""
    padding = [0] * (PARAMETER_COUNT - len(parameters))
    return mav.MAVLink_command_long_message(*target, command_id, 0, *parameters, *padding)
