"""Detects that a topic's messages now come from a restarted node."""

import math
import time

from rclpy.node import Node

# No process starts faster. The ROS graph is queried only after such a gap in the messages.
MIN_RESTART_SECONDS = 0.2


class RestartDetector:
    """`topic_name` is a resolved name."""

    def __init__(self, node: Node, topic_name: str) -> None:
        self._node = node
        self._topic_name = topic_name
        self._publisher_ids: set[bytes] = set()
        self._last_message_time = -math.inf

    def detect_restart(self) -> bool:
        """Call it for each message. Returns whether a publisher has appeared during a gap."""
        previous_time, self._last_message_time = self._last_message_time, time.monotonic()
        previous_ids = self._publisher_ids
        if previous_ids and self._last_message_time - previous_time < MIN_RESTART_SECONDS:
            return False
        publishers = self._node.get_publishers_info_by_topic(self._topic_name)
        self._publisher_ids = {bytes(publisher.endpoint_gid) for publisher in publishers}
        return bool(previous_ids and self._publisher_ids - previous_ids)
