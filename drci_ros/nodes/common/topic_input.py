"""One image topic, with a subscription that adapts to the publisher's type, QoS and content."""

import math
import time
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node
from rclpy.qos import ReliabilityPolicy
from rclpy.subscription import Subscription

from drci_ros.core.errors import ImageError
from drci_ros.nodes.common.endpoints import create_subscription, import_message_class, take_messages
from drci_ros.nodes.common.settings import TrackerNodeSettings
from drci_ros.ros import topics
from drci_ros.ros.images import get_image_stamp, parse_video_codec
from drci_ros.ros.topics import QosSpec, TopicSpec

VIDEO_QUEUE_DEPTH = topics.VIDEO.subscriber_qos.depth
VIDEO_ONLY_TYPES = (topics.FFMPEG_PACKET_TYPE, topics.COMPRESSED_VIDEO_TYPE)


class _SubscriptionKey(NamedTuple):
    message_type: str
    qos: QosSpec


class TopicInput:
    """Delivers the latest still image, or all queued video packets in order.

    A best-effort subscription matches every publisher, but loses a whole image if one fragment is
    lost. The subscription therefore becomes reliable if the publisher is. Its queue becomes deep
    when a message turns out to be video. The old subscription is kept until the new one delivers,
    so that no message is lost in between.

    Args:
        callback: Receives this object, the messages, and whether they are a subscription's first.

    Attributes:
        is_video: Whether the last message was a video packet.
    """

    def __init__(
        self,
        node: Node,
        name: str,
        default_type: str,
        settings: TrackerNodeSettings,
        callback: Callable[["TopicInput", list[Any], bool], None],
    ) -> None:
        self.name = name
        self.is_video = False
        self._node = node
        self.settings = settings
        self._callback = callback
        self._message_type = default_type
        self._are_publishers_reliable = False
        self._subscribed_type: str | None = None
        self._publisher_count = 0
        self._has_delivered_since_poll = False
        self._subscriptions: dict[_SubscriptionKey, Subscription] = {}
        self._desired_key = self._select_key()
        self._delivering_keys: set[_SubscriptionKey] = set()
        self._last_arrival_time = -math.inf
        # The stamp and checksum of a recent packet -> the subscription that delivered it.
        self._recent_packets: dict[tuple[int, int], _SubscriptionKey] = {}

    @property
    def is_active(self) -> bool:
        return time.monotonic() - self._last_arrival_time < self.settings.image_timeout

    def poll_publishers(self) -> bool:
        """Reads the ROS graph. Returns whether a publisher has a type that can be received."""
        count = self._node.count_publishers(self.name)
        # The full query is slow. It is needless while the same number of publishers delivers.
        if count and count == self._publisher_count and self._has_delivered_since_poll:
            self._has_delivered_since_poll = False
            return True
        self._publisher_count, self._has_delivered_since_poll = count, False
        publishers = self._node.get_publishers_info_by_topic(self.name) if count else []
        policies = {info.qos_profile.reliability for info in publishers}
        self._are_publishers_reliable = policies == {ReliabilityPolicy.RELIABLE}
        published_types = {info.topic_type for info in publishers}
        usable_types = [
            name
            for name in topics.IMAGE_MESSAGE_TYPES
            if name in published_types and is_message_type_installed(name)
        ]
        if usable_types and self._message_type not in usable_types:
            self._message_type = usable_types[0]
        return bool(usable_types)

    def update_subscriptions(self) -> None:
        """Applies the result of `poll_publishers`. A change of type takes two or more calls."""
        self._desired_key = self._select_key()
        key = self._desired_key
        is_type_change = any(old.message_type != key.message_type for old in self._subscriptions)
        for old_key in list(filter(self._is_superseded, self._subscriptions)):
            self._destroy_subscription(old_key)
        # The executor's thread holds a destroyed subscription, and so its type, until it wakes.
        if is_type_change or key in self._subscriptions:
            return
        topic = TopicSpec(self.name, key.message_type, key.qos, key.qos)
        callback = partial(self._on_message, key)
        try:
            self._subscriptions[key] = create_subscription(self._node, topic, callback)
        except rclpy_implementation.RCLError:
            if self._subscribed_type in (None, key.message_type):
                raise
        else:
            self._subscribed_type = key.message_type

    def unsubscribe(self) -> None:
        for key in list(self._subscriptions):
            self._destroy_subscription(key)
        self._last_arrival_time = -math.inf

    def _destroy_subscription(self, key: _SubscriptionKey) -> None:
        self._node.destroy_subscription(self._subscriptions.pop(key))
        self._delivering_keys.discard(key)

    def _select_key(self) -> _SubscriptionKey:
        is_reliable = {"auto": self._are_publishers_reliable, "reliable": True}.get(
            self.settings.image_reliability, False
        )
        is_video = self.is_video or self._message_type in VIDEO_ONLY_TYPES
        depth = VIDEO_QUEUE_DEPTH if is_video else topics.IMAGE.subscriber_qos.depth
        return _SubscriptionKey(self._message_type, QosSpec(depth, is_reliable))

    def _is_superseded(self, key: _SubscriptionKey) -> bool:
        successor = self._desired_key
        # A node cannot subscribe to one topic with two types, so those never overlap.
        return successor != key and (
            successor in self._delivering_keys or successor.message_type != key.message_type
        )

    def _on_message(self, key: _SubscriptionKey, message: Any) -> None:
        if key not in self._subscriptions or self._is_superseded(key):
            return
        if not self.is_active:
            self._recent_packets.clear()
        self._last_arrival_time, self._has_delivered_since_poll = time.monotonic(), True
        is_first = key not in self._delivering_keys
        was_video, self.is_video = self.is_video, _is_video_packet(message)
        messages = self._collect_packets(key, message) if self.is_video else [message]
        self._delivering_keys.add(key)
        if self.is_video and not was_video:
            # Without delay, because packets keep arriving while the decoder starts.
            self.update_subscriptions()
        self._callback(self, messages, is_first)

    def _collect_packets(self, key: _SubscriptionKey, message: Any) -> list[Any]:
        """Returns `message` and all queued packets, each once, also during a handover."""
        queues = {
            other_key: [packet for packet, _ in take_messages(subscription)]
            for other_key, subscription in self._subscriptions.items()
            if not self._is_superseded(other_key)
        }
        queues[key].insert(0, message)
        end_stamp = math.inf
        if new_queue := queues.pop(self._desired_key, []):
            self._delivering_keys.add(self._desired_key)
            end_stamp = get_image_stamp(new_queue[0])
        packets = [
            (old_key, packet)
            for old_key, queue in queues.items()
            for packet in queue
            if get_image_stamp(packet) < end_stamp
        ]
        packets += [(self._desired_key, packet) for packet in new_queue]
        return [packet for source, packet in packets if self._register_packet(source, packet)]

    def _register_packet(self, key: _SubscriptionKey, message: Any) -> bool:
        """Returns False if another subscription has delivered the same packet."""
        identity = get_image_stamp(message), zlib.crc32(message.data)
        previous_key = self._recent_packets.pop(identity, key)
        self._recent_packets[identity] = key
        if len(self._recent_packets) > 2 * VIDEO_QUEUE_DEPTH:
            del self._recent_packets[next(iter(self._recent_packets))]
        return previous_key == key


def _is_video_packet(message: Any) -> bool:
    try:
        return parse_video_codec(message) is not None
    except ImageError:  # The receiver reports the unsupported codec.
        return False


@cache
def is_message_type_installed(message_type: str) -> bool:
    try:
        import_message_class(message_type)
    except (ImportError, AttributeError):
        return False
    return True
