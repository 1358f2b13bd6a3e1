"""Receives the locator's three topics as one estimate."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rclpy.node import Node

from drci_ros.control.estimates import TargetEstimate
from drci_ros.core.rotations import Vector3
from drci_ros.nodes.common.channels import ChannelSubscription
from drci_ros.ros import topics
from drci_ros.ros.samples import Sample

ESTIMATE_TOPICS = topics.TARGET_POSITION, topics.TARGET_VELOCITY, topics.TARGET_FIX


class TargetSubscriber:
    """Calls `callback` with each estimate that has a fix, and with the vehicle's last position.

    The locator runs only while it has a subscriber, so `destroy` this as soon as possible.
    """

    def __init__(self, node: Node, callback: Callable[[TargetEstimate, Vector3], None]) -> None:
        self._callback = callback
        self._samples: dict[int, Sample[Any]] = {}
        self._vehicle_position: Vector3 | None = None
        self._subscriptions = [
            ChannelSubscription(node, topic, partial(self._on_estimate_part, index))
            for index, topic in enumerate(ESTIMATE_TOPICS)
        ]
        self._subscriptions.append(
            ChannelSubscription(node, topics.VEHICLE_POSITION, self._on_vehicle_position)
        )

    def destroy(self) -> None:
        for subscription in self._subscriptions:
            subscription.destroy()

    def _on_vehicle_position(self, sample: Sample[Vector3]) -> None:
        self._vehicle_position = sample.value

    def _on_estimate_part(self, index: int, sample: Sample[Any]) -> None:
        """Through DDS, the parts can arrive in any order."""
        samples = self._samples
        samples[index] = sample
        is_complete = len(samples) == len(ESTIMATE_TOPICS) and all(
            other.header.stamp == sample.header.stamp for other in samples.values()
        )
        if is_complete and self._vehicle_position:
            self._samples = {}
            estimate = TargetEstimate(*(samples[key].value for key in sorted(samples)))
            self._callback(estimate, self._vehicle_position)
