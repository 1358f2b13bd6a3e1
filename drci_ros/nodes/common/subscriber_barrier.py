"""Delays a publisher until it has subscribers, so that its first image and box are not lost."""

import time
from collections.abc import Callable

from rclpy.node import Node
from rclpy.publisher import Publisher

from drci_ros.nodes.common.bus import get_bus
from drci_ros.nodes.common.channels import ChannelPublisher

# The two sides complete discovery at different times, and a message sent in between is lost.
DISCOVERY_SETTLING_SECONDS = 0.3
# The tracker and the recorder always subscribe. The last name is ROS's placeholder for any node
# whose name has not been discovered yet.
IGNORED_SUBSCRIBER_NODES = ("drci_tracker", "drci_recorder", "_NODE_NAME_UNKNOWN_")


class SubscriberBarrier:
    """Opens once every publisher has a subscriber and `extra_condition` holds."""

    def __init__(
        self,
        publishers: list[Publisher | ChannelPublisher],
        extra_condition: Callable[[], bool] = lambda: True,
    ) -> None:
        self._publishers = publishers
        self._extra_condition = extra_condition
        self._last_unmatched_time = time.monotonic()
        self._is_ready = False

    def is_ready(self) -> bool:
        """Polls the conditions, which must hold for DISCOVERY_SETTLING_SECONDS. Stays true."""
        if not self._is_ready:
            is_matched = all(publisher.get_subscription_count() for publisher in self._publishers)
            if not (is_matched and self._extra_condition()):
                self._last_unmatched_time = time.monotonic()
            matched_seconds = time.monotonic() - self._last_unmatched_time
            self._is_ready = matched_seconds > DISCOVERY_SETTLING_SECONDS
        return self._is_ready


def has_other_subscriber(node: Node, topic_name: str) -> bool:
    """Whether a node other than the tracker and the recorder subscribes to `topic_name`."""
    resolved_name = node.resolve_topic_name(topic_name)
    node_names = get_bus().get_subscriber_nodes(resolved_name)
    node_names += [info.node_name for info in node.get_subscriptions_info_by_topic(resolved_name)]
    return any(name not in IGNORED_SUBSCRIBER_NODES for name in node_names)
