"""Publishes vehicle and gimbal telemetry, from MAVLink, MAVROS or the simulator."""

from collections.abc import Iterable

from rclpy.node import Node

from drci_ros.control.estimates import GeodeticFix, VectorEstimate
from drci_ros.control.vehicle_state import VehicleState
from drci_ros.core.rotations import Quaternion
from drci_ros.nodes.common.channels import ChannelPublisher
from drci_ros.nodes.common.clock import read_stamp
from drci_ros.ros import topics
from drci_ros.ros.samples import SampleHeader


class VehiclePublisher:
    """Each `stamp` is in nanoseconds, and defaults to the current ROS time.

    Args:
        with_gimbal: False leaves `gimbal_attitude` to another node.
        with_telemetry: False leaves the positions, state and RC topics to another node. Topics
            that are left out are not advertised, and their methods must not be called.
    """

    def __init__(
        self, node: Node, *, with_gimbal: bool = True, with_telemetry: bool = True
    ) -> None:
        self._node = node
        self._vehicle_attitude_publisher = ChannelPublisher(node, topics.VEHICLE_ATTITUDE)
        if with_gimbal:
            self._gimbal_attitude_publisher = ChannelPublisher(node, topics.GIMBAL_ATTITUDE)
        if with_telemetry:
            self._position_publisher = ChannelPublisher(node, topics.VEHICLE_POSITION)
            self._state_publisher = ChannelPublisher(node, topics.VEHICLE_STATE)
            self._rc_publisher = ChannelPublisher(node, topics.VEHICLE_RC)
            self._fix_publisher = ChannelPublisher(node, topics.VEHICLE_FIX)
            self._ground_publisher = ChannelPublisher(node, topics.VEHICLE_GROUND)

    def is_fix_needed(self) -> bool:
        return self._fix_publisher.get_subscription_count() > 0

    def is_ground_needed(self) -> bool:
        return self._ground_publisher.get_subscription_count() > 0

    def publish_gimbal_attitude(self, rotation: Quaternion, stamp: int | None = None) -> None:
        header = self._build_header(stamp, topics.LEVEL_FRAME_ID)
        self._gimbal_attitude_publisher.publish(header, rotation)

    def publish_vehicle_attitude(self, rotation: Quaternion, stamp: int | None = None) -> None:
        self._vehicle_attitude_publisher.publish(
            self._build_header(stamp, topics.LOCAL_FRAME_ID), rotation
        )

    def publish_position(self, position: Iterable[float], stamp: int | None = None) -> None:
        """`position` is metres east and north of a fixed origin, and above the home position."""
        self._position_publisher.publish(
            self._build_header(stamp, topics.LOCAL_FRAME_ID), tuple(position)
        )

    def publish_fix(self, fix: GeodeticFix | None, stamp: int | None = None) -> None:
        self._fix_publisher.publish(self._build_header(stamp, topics.BODY_FRAME_ID), fix)

    def publish_ground(self, ground: VectorEstimate) -> None:
        self._ground_publisher.publish(self._build_header(None, topics.LOCAL_FRAME_ID), ground)

    def publish_state(self, state: VehicleState, stamp: int | None = None) -> None:
        self._state_publisher.publish(self._build_header(stamp), state)

    def publish_rc_channels(self, axes: Iterable[float], stamp: int | None = None) -> None:
        """`axes` are the RC channels from -1 to 1, or empty while the RC link is lost."""
        self._rc_publisher.publish(self._build_header(stamp), tuple(axes))

    def _build_header(self, stamp: int | None, frame_id: str = "") -> SampleHeader:
        return SampleHeader(read_stamp(self._node) if stamp is None else stamp, frame_id)
