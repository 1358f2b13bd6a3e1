"""Subscribes to a camera's images or video packets, on whichever of its topics has them."""

import time
from collections.abc import Callable
from typing import Any

from rclpy.node import Node

from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.frame import Frame
from drci_ros.nodes.common.bus import get_bus
from drci_ros.nodes.common.settings import TrackerNodeSettings
from drci_ros.nodes.common.topic_input import TopicInput
from drci_ros.ros import topics
from drci_ros.ros.images import get_image_stamp
from drci_ros.ros.samples import Sample, SampleHeader
from drci_ros.ros.topics import IMAGE_TYPE, get_camera_info_topic

GRAPH_POLL_PERIOD_SECONDS = 0.25
DUPLICATE_WINDOW_NANOSECONDS = NANOSECONDS_PER_SECOND


class ImageSubscriber:
    """Passes a camera's messages to `callback`: the latest still image, or every video packet.

    It uses the first topic in `topic_names` that delivers.

    Args:
        callback: Receives an undecoded message of any of the IMAGE_MESSAGE_TYPES.
        frame_callback: Receives the frames of a camera node in this process, which replace DDS.
        prefer_video: While `video_topic` has a publisher, subscribe to nothing else. If that
            publisher is in this process's group, subscribe to nothing.

    Attributes:
        topic: The primary topic.
        video_topic: `TOPIC/video`, where the camera node publishes a stream's own packets.
        active_topic: The topic that delivered the last message.
        has_backlog: During `callback`, whether a newer packet follows at once.
    """

    def __init__(
        self,
        node: Node,
        settings: TrackerNodeSettings,
        callback: Callable[[Any], None],
        frame_callback: Callable[[Frame, SampleHeader], None] | None = None,
        *,
        prefer_video: bool = False,
    ) -> None:
        self._node = node
        self._settings = settings
        self._callback = callback
        self._frame_callback = frame_callback
        self._prefer_video = prefer_video
        self.topic: str = node.resolve_topic_name(topics.IMAGE.name)
        remapped_info_topic = _get_remapped_name(node, topics.CAMERA_INFO.name)
        self.camera_info_topic = remapped_info_topic or get_camera_info_topic(self.topic)
        self.active_topic = self.topic
        self.has_backlog = False
        self._inputs = {"": self._create_input(self.topic, IMAGE_TYPE)}
        for transport, message_type in topics.TRANSPORT_TYPES.items():
            name = _get_remapped_name(node, f"{topics.IMAGE.name}/{transport}")
            self._inputs[transport] = self._create_input(
                name or f"{self.topic}/{transport}", message_type
            )
        self._inputs["video"].is_video = True
        self.video_topic = self._inputs["video"].name
        self._last_stamp = 0
        self._last_arrival_time = time.monotonic()
        if frame_callback:
            get_bus().add_subscriber(self.topic, node.get_name(), self._on_local_frame)
        self.update_subscriptions()

    @property
    def topic_names(self) -> list[str]:
        """The primary topic, then its transport sub-topics, in order of preference."""
        return [topic_input.name for topic_input in self._inputs.values()]

    @property
    def has_timed_out(self) -> bool:
        return time.monotonic() - self._last_arrival_time > self._settings.image_timeout

    def update_settings(self, settings: TrackerNodeSettings) -> None:
        self._settings = settings
        for topic_input in self._inputs.values():
            topic_input.settings = settings

    def update_subscriptions(self) -> None:
        """Matches the subscriptions to the ROS graph. Call it every GRAPH_POLL_PERIOD_SECONDS."""
        selected_inputs = [] if self._has_group_publisher() else self._select_inputs()
        for topic_input in self._inputs.values():
            if topic_input in selected_inputs:
                topic_input.update_subscriptions()
            else:
                topic_input.unsubscribe()

    def record_arrival(self) -> None:
        """Restarts the timeout. Call it for each packet that arrives from the group, not by DDS."""
        self._last_arrival_time = time.monotonic()

    def _has_group_publisher(self) -> bool:
        count_publishers = get_bus().count_publishers
        return bool(
            (self._frame_callback and count_publishers(self.topic))
            or (self._prefer_video and count_publishers(self.video_topic))
        )

    def _create_input(self, name: str, default_type: str) -> TopicInput:
        return TopicInput(self._node, name, default_type, self._settings, self._on_messages)

    def _select_inputs(self) -> list[TopicInput]:
        """A camera encodes a topic only while it has a subscriber, so this selects few topics."""
        if self._prefer_video and self._inputs["video"].poll_publishers():
            return [self._inputs["video"]]
        selected_inputs, has_preferred_publisher = [], False
        for transport, topic_input in self._inputs.items():
            has_publisher = topic_input.poll_publishers()
            if transport in ("", "compressed"):
                # A subscription that precedes its publisher receives the first image.
                is_selected = has_publisher or not self._prefer_video
            else:
                is_selected = has_publisher and (self.has_timed_out or not has_preferred_publisher)
            if is_selected or topic_input.is_active:
                selected_inputs.append(topic_input)
            if topic_input.is_active:
                break
            has_preferred_publisher |= has_publisher
        return selected_inputs

    def _is_preempted(self, topic_input: TopicInput) -> bool:
        inputs = list(self._inputs.values())
        return any(other.is_active for other in inputs[: inputs.index(topic_input)])

    def _on_local_frame(self, sample: Sample[Frame]) -> None:
        assert self._frame_callback
        self.record_arrival()
        self._frame_callback(sample.value, sample.header)

    def _on_messages(self, topic_input: TopicInput, messages: list[Any], is_first: bool) -> None:
        if self._is_preempted(topic_input):
            return
        self.record_arrival()
        for index, message in enumerate(messages, 1):
            stamp = get_image_stamp(message)
            # Another subscription may already have delivered a new subscription's first image.
            is_duplicate = (
                is_first
                and not topic_input.is_video
                and stamp != 0
                and 0 <= self._last_stamp - stamp < DUPLICATE_WINDOW_NANOSECONDS
            )
            if not is_duplicate:
                self.active_topic, self._last_stamp = topic_input.name, stamp
                self.has_backlog = index < len(messages)
                self._callback(message)


def _get_remapped_name(node: Node, name: str) -> str | None:
    """Returns the topic to which `name` is remapped, or None if it is not remapped."""
    topic: str = node.resolve_topic_name(name)
    return None if topic == node.resolve_topic_name(name, only_expand=True) else topic
