"""The MAVLink 2 common dialect, and the types that are used with it."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from pymavlink.dialects.v20 import common

from drci_ros.core.faults import Fault

mav: Any = common

MavlinkMessage: TypeAlias = Any
"""An instance of a pymavlink message class. The nodes receive ReceivedMessage instead."""
SendCallback = Callable[[MavlinkMessage], None]
WarnCallback = Callable[[Fault], None]


class ComponentIdentity(NamedTuple):
    """A MAVLink system id and component id."""

    system: int
    component: int

    def __str__(self) -> str:
        return f"{self.system}/{self.component}"


def get_sender(message: MavlinkMessage) -> ComponentIdentity:
    return ComponentIdentity(message.get_srcSystem(), message.get_srcComponent())
