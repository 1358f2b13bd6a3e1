"""Plain values that stand for the streaming topics' messages, which are slow to build in Python."""

import time
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from drci_ros.control.vehicle_state import BodyVelocity
from drci_ros.core.boxes import Box
from drci_ros.core.rotations import Vector3
from drci_ros.core.time import NANOSECONDS_PER_SECOND

ValueT = TypeVar("ValueT")


class SampleHeader(NamedTuple):
    """A std_msgs/Header whose `stamp` is in nanoseconds."""

    stamp: int
    frame_id: str = ""


@dataclass(slots=True)
class Sample(Generic[ValueT]):
    """One message. `nodes.common.codecs` defines the type of `value` for each message type.

    Attributes:
        published_at: When it was published, or received from DDS, in monotonic nanoseconds.
    """

    header: SampleHeader
    value: ValueT
    published_at: int = field(default_factory=time.monotonic_ns)

    @property
    def stamp_seconds(self) -> float:
        return self.header.stamp / NANOSECONDS_PER_SECOND


class Detection(NamedTuple):
    box: Box
    score: float
    track_id: str
    label: str


class Twist(NamedTuple):
    """Linear and angular velocities, each as x, y, z."""

    linear: Vector3 = (0.0, 0.0, 0.0)
    angular: Vector3 = (0.0, 0.0, 0.0)

    def to_body_velocity(self) -> BodyVelocity:
        return BodyVelocity(*self.linear, self.angular[2])
