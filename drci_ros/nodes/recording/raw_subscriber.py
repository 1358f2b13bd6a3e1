"""Receives a topic's messages in serialised form, from DDS or from the process group."""

import math
import time
from collections.abc import Callable
from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, ReliabilityPolicy
from rclpy.subscription import Subscription

from drci_ros.bags.storage.base import BagTopic
from drci_ros.nodes.common.bus import get_bus
from drci_ros.nodes.common.channels import is_group_topic
from drci_ros.nodes.common.endpoints import (
    PolledCallbackGroup,
    build_qos_profile,
    import_message_class,
    take_messages,
)
from drci_ros.nodes.recording.sample_serialisation import serialise_sample
from drci_ros.ros.samples import Sample
from drci_ros.ros.topics import QosSpec

SUBSCRIPTION_DEPTH = 100
QOS_REFRESH_SECONDS = 10.0

MessageCallback = Callable[[bytes, int | None], None]
"""Takes a serialised message, and its publication time in monotonic nanoseconds if it is known."""


class PublisherList:
    """Caches a topic's publishers, because listing them costs far more than counting them.

    Args:
        refresh_seconds: How long it can miss a publisher that replaced another between two polls.
    """

    def __init__(self, node: Node, topic_name: str, refresh_seconds: float) -> None:
        self._refresh_seconds = refresh_seconds
        self._node = node
        self._topic_name = topic_name
        self._publishers: list[Any] = []
        self._refresh_time = -math.inf

    def poll_publishers(self) -> list[Any]:
        """Returns a TopicEndpointInfo for each publisher."""
        count, now = self._node.count_publishers(self._topic_name), time.monotonic()
        if count != len(self._publishers) or (count and now >= self._refresh_time):
            self._publishers = self._node.get_publishers_info_by_topic(self._topic_name)
            self._refresh_time = now + self._refresh_seconds
        return self._publishers


class RawSubscriber:
    """Passes a topic's serialised messages to `callback`, and adapts to its publishers' QoS.

    Like ChannelSubscription, it uses DDS unless every publisher is in the group. By default it
    subscribes best-effort, which never blocks a publisher, and messages wait for `drain_messages`.

    Args:
        is_reliable: Deliver each message at once, and subscribe reliably if every publisher is
            reliable.
        wait_for_other_subscriber: Subscribe only after another node has. Otherwise a camera that
            waits for a subscriber would send its initial box before the tracker has started.

    Attributes:
        needs_draining: Whether messages can be waiting for `drain_messages`.
    """

    def __init__(
        self,
        node: Node,
        topic: BagTopic,
        callback: MessageCallback,
        *,
        is_reliable: bool = False,
        wait_for_other_subscriber: bool = False,
    ) -> None:
        self.topic = topic
        self.needs_draining = False
        self._node = node
        self._message_class = import_message_class(topic.message_type)
        self._callback = callback
        self._is_reliable = is_reliable
        self._wait_for_other_subscriber = wait_for_other_subscriber
        self._callback_group = ReentrantCallbackGroup() if is_reliable else PolledCallbackGroup()
        self._publisher_list = PublisherList(node, topic.name, QOS_REFRESH_SECONDS)
        self._subscription: Subscription | None = None
        self._qos: QosSpec | None = None
        self._is_dds_delivering = False
        if not is_reliable:
            get_bus().add_subscriber(topic.name, node.get_name(), self._on_sample)

    def drain_messages(self) -> None:
        """Passes every queued message to the callback."""
        if self._subscription is not None:
            for message, _ in take_messages(self._subscription, is_raw=True):
                self._on_message(message)

    def update_subscription(self) -> None:
        """Matches the subscription to the ROS graph. Call it periodically."""
        node, topic_name = self._node, self.topic.name
        if is_group_topic(node, topic_name):
            self._unsubscribe()
            self.needs_draining = self._is_dds_delivering = False
            return
        profiles = [info.qos_profile for info in self._publisher_list.poll_publishers()]
        if self.needs_draining:
            self.drain_messages()
        self.needs_draining = bool(profiles) and not self._is_reliable
        if self._subscription is None:
            if self._wait_for_other_subscriber and not node.count_subscribers(topic_name):
                return
        elif not profiles:
            return
        is_latched = {item.durability for item in profiles} == {DurabilityPolicy.TRANSIENT_LOCAL}
        is_reliable = (self._is_reliable or is_latched) and all(
            profile.reliability == ReliabilityPolicy.RELIABLE for profile in profiles
        )
        qos = QosSpec(SUBSCRIPTION_DEPTH, is_reliable, is_latched)
        if qos != self._qos:
            self._unsubscribe()
            self._qos = qos
            self._subscription = node.create_subscription(
                self._message_class,
                topic_name,
                self._on_message,
                build_qos_profile(qos),
                callback_group=self._callback_group,
                raw=True,
            )

    def _unsubscribe(self) -> None:
        if self._subscription is not None:
            self.drain_messages()
            self._node.destroy_subscription(self._subscription)
            self._subscription = self._qos = None

    def _on_message(self, data: bytes) -> None:
        self._is_dds_delivering = True
        self._callback(data, None)

    def _on_sample(self, sample: Sample[Any]) -> None:
        if not self._is_dds_delivering:
            self._callback(serialise_sample(self.topic.message_type, sample), sample.published_at)
