"""Receives boxes or clicks, including those that a new sender published before discovery."""

import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy
from rclpy.subscription import Subscription

from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.nodes.common.endpoints import (
    create_polled_subscription,
    create_subscription,
    take_messages,
)
from drci_ros.nodes.common.simulation_guard import get_simulation_guard
from drci_ros.ros.topics import TopicSpec

RETAINED_SUBSCRIPTION_SECONDS = 3.0
# A restarted tracker must not act on the selections that a sender retains from long ago.
MAX_RETAINED_AGE_NANOSECONDS = 5 * NANOSECONDS_PER_SECOND


class SelectionSubscriber:
    """A volatile subscription, and a brief transient-local one for each new sender of that type.

    DDS gives a subscription the messages from before discovery only if both sides are
    transient-local. Such a subscription does not match volatile senders, and makes them log a
    warning, so it is not permanent.

    Args:
        callback: Receives each message once, and the wall-clock time in nanoseconds at which it
            was sent if it was retained, or None.
    """

    def __init__(
        self, node: Node, topic: TopicSpec, callback: Callable[[Any, int | None], None]
    ) -> None:
        self._node = node
        self._topic = topic
        self._callback = callback
        self._topic_name: str = create_subscription(node, topic, self._on_message).topic_name
        self._on_retained = get_simulation_guard().guard_input(
            node, lambda entry: callback(*entry), None
        )
        # Messages are compared as text, because NaN is not equal to itself.
        self._delivered_texts: deque[str] = deque(maxlen=4 * topic.subscriber_qos.depth)
        self._retained_messages: list[tuple[Any, int]] = []
        self._publisher_count = 0
        self._known_senders: set[bytes] = set()
        self._subscription: Subscription | None = None
        self._expiry_time = 0.0

    def poll_senders(self) -> None:
        """Call it every GRAPH_POLL_PERIOD_SECONDS."""
        # These have waited for one period, in which the volatile subscription had priority.
        for message, send_time in self._retained_messages:
            if (text := repr(message)) not in self._delivered_texts:
                self._delivered_texts.append(text)
                self._on_retained((message, send_time))
        self._retained_messages = self._take_retained_messages()
        publisher_count = self._node.handle.get_count_publishers(self._topic_name)
        if publisher_count != self._publisher_count:
            self._publisher_count = publisher_count
            self._subscribe_to_new_senders()
        if self._subscription is not None and time.monotonic() > self._expiry_time:
            self._node.destroy_subscription(self._subscription)
            self._subscription = None

    def _on_message(self, message: Any) -> None:
        self._delivered_texts.append(repr(message))
        self._callback(message, None)

    def _subscribe_to_new_senders(self) -> None:
        senders = {
            bytes(info.endpoint_gid)
            for info in self._node.get_publishers_info_by_topic(self._topic_name)
            if info.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
        }
        if senders - self._known_senders:
            self._expiry_time = time.monotonic() + RETAINED_SUBSCRIPTION_SECONDS
            self._subscription = self._subscription or create_polled_subscription(
                self._node, self._topic, replace(self._topic.subscriber_qos, is_latched=True)
            )
        self._known_senders = senders

    def _take_retained_messages(self) -> list[tuple[Any, int]]:
        if self._subscription is None:
            return []
        return [
            (message, info["source_timestamp"])
            for message, info in take_messages(self._subscription)
            if abs(time.time_ns() - info["source_timestamp"]) < MAX_RETAINED_AGE_NANOSECONDS
        ]
