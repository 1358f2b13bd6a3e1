"""Publishes and receives GimbalLimits on a latched topic."""

from collections.abc import Callable

from rclpy.node import Node
from sensor_msgs.msg import JointState

from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.nodes.common.clock import read_stamp
from drci_ros.nodes.common.endpoints import create_publisher, create_subscription
from drci_ros.nodes.common.messages import build_header
from drci_ros.ros.topics import LEVEL_FRAME_ID, TopicSpec


class GimbalLimitsPublisher:
    def __init__(self, node: Node, topic: TopicSpec) -> None:
        self._node = node
        self._publisher = create_publisher(node, topic)
        self._limits: GimbalLimits | None = None

    def publish_limits(self, limits: GimbalLimits) -> None:
        """Publishes nothing if `limits` is unchanged."""
        if limits != self._limits:
            self._limits = limits
            header = build_header(read_stamp(self._node), LEVEL_FRAME_ID)
            self._publisher.publish(
                JointState(header=header, name=limits._fields, position=list(map(float, limits)))
            )


def subscribe_to_gimbal_limits(
    node: Node, topic: TopicSpec, callback: Callable[[GimbalLimits], None]
) -> None:
    def on_message(message: JointState) -> None:
        angles = dict(zip(message.name, message.position, strict=False))
        callback(GimbalLimits.from_named_angles(angles))

    create_subscription(node, topic, on_message)
