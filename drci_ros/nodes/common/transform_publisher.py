"""Publishes TF while it has a listener, except for the frames that other nodes own."""

import time
from collections import deque
from contextlib import ExitStack
from typing import Any

from rclpy.node import Node

from drci_ros.control.estimates import VectorEstimate
from drci_ros.control.gimbal import GIMBAL_PERIOD_SECONDS
from drci_ros.core.rotations import Vector3
from drci_ros.nodes.common.channels import ChannelSubscription
from drci_ros.nodes.common.clock import read_clocks
from drci_ros.nodes.common.control_timer import ControlTimer
from drci_ros.nodes.common.controller_io import LineOfSightInputs
from drci_ros.nodes.common.endpoints import (
    create_polled_subscription,
    create_publisher,
    take_messages,
)
from drci_ros.nodes.common.event_loop import get_event_loop
from drci_ros.ros import topics
from drci_ros.ros.frame_sampler import FrameSampler
from drci_ros.ros.frame_tree import FrameTree
from drci_ros.ros.samples import Sample
from drci_ros.ros.transforms import Pose, Transform, parse_transforms, serialise_transforms

# Before the first transform, so that an owner that publishes at 1 Hz is noticed.
OWNER_DISCOVERY_SECONDS = 1.2
# The difference between the claim delays of two locators. It exceeds that of their start times.
CLAIM_DELAY_STEP_SECONDS = 1.0
STATIC_REPEAT_DELAY_SECONDS = 0.5
# On a busy computer, the listeners take seconds to discover the new publisher.
STATIC_REPEAT_LIFETIME_SECONDS = 10.0


class TransformPublisher:
    """Always advertises `tf`. It subscribes and computes only while another node subscribes.

    Args:
        is_global: Whether to use `/tf`, instead of `tf` in the vehicle's namespace.
    """

    def __init__(self, node: Node, inputs: LineOfSightInputs, is_global: bool) -> None:
        self._node = node
        self._inputs = inputs
        # All vehicles have the same frame names, and the locators of one vehicle share its tree.
        attitude_topic_name = node.resolve_topic_name(topics.VEHICLE_ATTITUDE.name)
        namespace = "" if is_global else attitude_topic_name.rpartition("/")[0]
        self._topic, self._static_topic = (
            topic.with_name(namespace + topic.name) for topic in (topics.TF, topics.TF_STATIC)
        )
        self._publisher = create_publisher(node, self._topic)
        self._stack: ExitStack | None = None
        self._sent_messages: deque[bytes] = deque(maxlen=topics.TF.subscriber_qos.depth)
        self._target_batches: list[list[Transform]] = []
        self._reported_frame_ids: set[str] = set()

    def update_demand(self) -> None:
        """Call it periodically."""
        name = self._publisher.topic_name
        # Locators subscribe only to learn the owners, and must not keep each other running.
        has_listener = self._publisher.get_subscription_count() and not all(
            map(self._is_locator, self._node.get_subscriptions_info_by_topic(name))
        )
        if has_listener:
            self._stack = self._stack or self._start_publishing()
            self._tree.claim_delay_seconds = CLAIM_DELAY_STEP_SECONDS * self._get_rank()
        elif self._stack:
            self._stack.close()
            self._stack = None

    def _is_locator(self, endpoint: Any) -> bool:
        return bool(endpoint.node_name.startswith(("drci_locator", self._node.get_name())))

    def _get_rank(self) -> int:
        """Returns the number of locators on the topic whose names sort before this node's."""
        own_key = self._node.get_namespace(), self._node.get_name()
        return sum(
            self._is_locator(endpoint) and (endpoint.node_namespace, endpoint.node_name) < own_key
            for endpoint in self._node.get_publishers_info_by_topic(self._publisher.topic_name)
        )

    def _start_publishing(self) -> ExitStack:
        node, stack = self._node, ExitStack()
        self._sampler, self._tree = FrameSampler(self._inputs.estimator), FrameTree()
        self._start_time = time.monotonic()
        self._sent_messages.clear()
        self._subscription, self._static_subscription = (
            create_polled_subscription(node, topic) for topic in (self._topic, self._static_topic)
        )
        stack.callback(node.destroy_subscription, self._subscription)
        stack.callback(node.destroy_subscription, self._static_subscription)
        for topic, callback in (
            (topics.VEHICLE_POSITION, self._on_vehicle_position),
            (topics.TARGET_POSITION, self._on_target_position),
        ):
            stack.callback(ChannelSubscription(node, topic, callback).destroy)
        self._inputs.detections_callbacks.append(self._on_detections)
        stack.callback(self._inputs.detections_callbacks.remove, self._on_detections)
        stack.callback(ControlTimer(GIMBAL_PERIOD_SECONDS, self._publish_transforms).cancel)
        return stack

    def _on_detections(self, sample: Sample[Any]) -> None:
        self._sampler.camera_frame_id = sample.header.frame_id

    def _on_vehicle_position(self, sample: Sample[Vector3]) -> None:
        now = read_clocks(self._node)
        self._sampler.positions.add_sample(sample.stamp_seconds, sample.value, now)

    def _on_target_position(self, sample: Sample[VectorEstimate]) -> None:
        frame_id = topics.get_target_frame_id(self._node.get_namespace())
        pose = Pose(sample.value.mean)
        self._target_batches.append([Transform(*sample.header, frame_id, pose)])

    def _publish_transforms(self) -> None:
        now = time.monotonic()
        self._receive_transforms(now)
        batches = [*self._sampler.sample_transforms(now), *self._target_batches]
        self._target_batches.clear()
        if now - self._start_time < OWNER_DISCOVERY_SECONDS:
            return
        selected = [item for batch in batches for item in self._tree.select_transforms(batch, now)]
        if selected:
            self._sent_messages.append(serialise_transforms(selected))
            self._publisher.publish(self._sent_messages[-1])
        for frame_id in {
            item.child for batch in batches for item in batch
        } - self._reported_frame_ids:
            if self._tree.is_external(frame_id):
                self._reported_frame_ids.add(frame_id)
                self._node.get_logger().info(
                    f"another node publishes the frame {frame_id}, so this node does not. "
                    "If that node is on another vehicle, give each vehicle its own namespace"
                )

    def _receive_transforms(self, now: float) -> None:
        for message, _ in take_messages(self._subscription, is_raw=True):
            # Humble's rclpy does not identify a message's publisher.
            if message in self._sent_messages:
                self._sent_messages.remove(message)
            else:
                for transform in parse_transforms(message):
                    self._tree.add_external_transform(transform, False, now)
        contested_transforms = [
            transform
            for message, _ in take_messages(self._static_subscription, is_raw=True)
            for transform in parse_transforms(message)
            if self._tree.add_external_transform(transform, True, now)
        ]
        if contested_transforms:
            get_event_loop().call_later(
                STATIC_REPEAT_DELAY_SECONDS, self._repeat_static_transforms, contested_transforms
            )

    def _repeat_static_transforms(self, transforms: list[Transform]) -> None:
        """Restores a new owner's static transforms in the listeners that received them first.

        In those listeners, tf2 has replaced them with this node's last message.
        """
        publisher = create_publisher(self._node, self._static_topic)
        publisher.publish(serialise_transforms(transforms))
        get_event_loop().call_later(
            STATIC_REPEAT_LIFETIME_SECONDS, self._node.destroy_publisher, publisher
        )
