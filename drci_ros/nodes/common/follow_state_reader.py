"""Reads on demand whether following is enabled, for the nodes other than the follow node."""

from rclpy.node import Node

from drci_ros.control.follow_state_machine import DISABLED_STATES
from drci_ros.nodes.common.endpoints import create_polled_subscription, take_messages
from drci_ros.ros import topics


class FollowStateReader:
    """It causes no wake-up, and cannot lag behind a message that is waiting for the executor."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._subscription = create_polled_subscription(node, topics.FOLLOW_STATE)
        self._state = ""

    def is_enabled(self) -> bool:
        """Also True if a follow node exists, but its state has not arrived yet."""
        for message, _ in take_messages(self._subscription):
            self._state = message.data
        is_disabled = any(self._state == state.value for state in DISABLED_STATES)
        return not is_disabled and self._node.count_publishers(self._subscription.topic_name) > 0
