"""Publishers and subscriptions for streaming topics, which use DDS only outside the group.

Events and latched topics are too rare to gain from this. They use `endpoints`.
"""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.subscription import Subscription

from drci_ros.nodes.common.bus import SampleCallback, get_bus
from drci_ros.nodes.common.codecs import build_message, parse_message
from drci_ros.nodes.common.endpoints import create_publisher, create_subscription
from drci_ros.ros.samples import Sample, SampleHeader
from drci_ros.ros.topics import QosSpec, TopicSpec


class ChannelPublisher:
    """Always advertises its topic, but builds a message only while DDS has a subscriber."""

    def __init__(self, node: Node, topic: TopicSpec) -> None:
        self.dds_publisher = create_publisher(node, topic)
        self.topic_name: str = self.dds_publisher.topic_name
        # The handle skips the reference counting of `Publisher`, which only `destroy` ends.
        self._count_dds_subscribers: Callable[[], int] = (
            self.dds_publisher.handle.get_subscription_count
        )
        self._node = node
        self._message_type = topic.message_type
        self._bus = get_bus()
        self._bus.add_publisher(self.topic_name)

    def get_subscription_count(self) -> int:
        group_count = len(self._bus.get_subscriber_nodes(self.topic_name))
        return group_count + self._count_dds_subscribers()

    def publish(self, header: SampleHeader, value: object) -> None:
        sample = Sample(header, value)
        # First, because a subscriber in this process may take milliseconds, as the tracker does.
        if self._count_dds_subscribers():
            self.dds_publisher.publish(build_message(self._message_type, sample))
        self._bus.publish_sample(self.topic_name, sample)

    def destroy(self) -> None:
        self._bus.remove_publisher(self.topic_name)
        self._node.destroy_publisher(self.dds_publisher)


class ChannelSubscription:
    """Passes each message of a topic to `callback` as a Sample.

    It subscribes to DDS unless every publisher is in the group. DDS then carries the group's
    messages too, so from its first message on, their samples are ignored.
    """

    def __init__(
        self, node: Node, topic: TopicSpec, callback: SampleCallback, qos: QosSpec | None = None
    ) -> None:
        self.topic_name: str = node.resolve_topic_name(topic.name)
        self._node = node
        self._topic = topic
        self._callback = callback
        self._qos = qos
        self._dds_subscription: Subscription | None = None
        self._is_dds_delivering = self._is_destroyed = False
        get_bus().add_subscriber(self.topic_name, node.get_name(), self._on_sample)
        get_bus().source_callbacks.append(self._update_source)
        self._update_source()

    def destroy(self) -> None:
        get_bus().remove_subscriber(self.topic_name, self._node.get_name(), self._on_sample)
        get_bus().source_callbacks.remove(self._update_source)
        self._is_destroyed = True
        self._update_source()

    def _update_source(self) -> None:
        if self._is_destroyed or is_group_topic(self._node, self.topic_name):
            if self._dds_subscription is not None:
                self._node.destroy_subscription(self._dds_subscription)
                self._dds_subscription, self._is_dds_delivering = None, False
        elif self._dds_subscription is None:
            self._dds_subscription = create_subscription(
                self._node, self._topic, self._on_message, self._qos
            )

    def _on_sample(self, sample: Sample[Any]) -> None:
        if not self._is_dds_delivering:
            self._callback(sample)

    def _on_message(self, message: Any) -> None:
        # The executor may have taken the message just before the subscription was destroyed.
        if self._dds_subscription is not None:
            self._is_dds_delivering = True
            self._callback(parse_message(self._topic.message_type, message))


def is_group_topic(node: Node, topic_name: str) -> bool:
    """Whether the resolved `topic_name` has a publisher in the group, and none outside it."""
    group_count = get_bus().count_publishers(topic_name)
    return group_count > 0 and node.count_publishers(topic_name) <= group_count
