"""The inputs and the output that the gimbal, follow and locator nodes have in common."""

import time
from collections.abc import Callable, Hashable
from contextlib import ExitStack

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo

from drci_ros.control.estimates import VectorEstimate
from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.ranging import TargetLocator
from drci_ros.control.settings import LineOfSightSettings, MountSettings
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.rotations import Quaternion, Vector3
from drci_ros.core.time import ClockReading
from drci_ros.nodes.common.channels import ChannelPublisher, ChannelSubscription
from drci_ros.nodes.common.clock import read_clocks, read_stamp
from drci_ros.nodes.common.endpoints import create_subscription
from drci_ros.ros import topics
from drci_ros.ros.messages import get_stamp_seconds, parse_camera_model
from drci_ros.ros.samples import Detection, Sample, SampleHeader, Twist
from drci_ros.ros.topics import TopicSpec

SHUTDOWN_COMMAND_COUNT = 5
SHUTDOWN_COMMAND_INTERVAL_SECONDS = 0.02
LINE_OF_SIGHT_TOPICS = (
    topics.TRACKER_BEARING,
    topics.TRACKER_DETECTIONS,
    topics.GIMBAL_ATTITUDE,
    topics.VEHICLE_ATTITUDE,
)


class TwistPublisher:
    """Publishes a controller's commands, and stops the motion at shutdown."""

    def __init__(self, node: Node, topic: TopicSpec, frame_id: str) -> None:
        self._node = node
        self._frame_id = frame_id
        self._is_active = False
        self._publisher = ChannelPublisher(node, topic)

    def publish_command(self, twist: Twist | None) -> None:
        """Publishes nothing if `twist` is None."""
        self._is_active = twist is not None
        if twist is not None:
            self._publisher.publish(SampleHeader(read_stamp(self._node), self._frame_id), twist)

    def stop_motion(self) -> None:
        """Publishes a zero command if the controller was active.

        If DDS has a subscriber, it repeats the command in case one is lost, and blocks meanwhile.
        """
        if self._is_active:
            self.publish_command(Twist())
            if self._publisher.dds_publisher.get_subscription_count():
                for _ in range(SHUTDOWN_COMMAND_COUNT):
                    time.sleep(SHUTDOWN_COMMAND_INTERVAL_SECONDS)
                    self.publish_command(Twist())


class LineOfSightInputs:
    """Passes bearings, detections and attitudes to `estimator`, and then calls the callbacks."""

    def __init__(
        self, node: Node, estimator: LineOfSightEstimator, warn: Callable[[Fault], None]
    ) -> None:
        self.estimator = estimator
        self.detections_callbacks: list[Callable[[Sample[Detection | None]], None]] = []
        self.bearing_callbacks: list[Callable[[], None]] = []
        self._node = node
        self._warn = warn
        attitudes = estimator.attitudes
        ChannelSubscription(node, topics.TRACKER_BEARING, self._on_bearing)
        ChannelSubscription(node, topics.TRACKER_DETECTIONS, self._on_detections)
        self._subscribe_to_attitude(topics.GIMBAL_ATTITUDE, attitudes.add_gimbal_attitude)
        self._subscribe_to_attitude(topics.VEHICLE_ATTITUDE, attitudes.add_vehicle_attitude)

    def _on_bearing(self, sample: Sample[Vector3]) -> None:
        self.estimator.add_bearing(sample.stamp_seconds, sample.value, read_clocks(self._node))
        for callback in self.bearing_callbacks:
            callback()

    def _on_detections(self, sample: Sample[Detection | None]) -> None:
        track_id = sample.value.track_id if sample.value else None
        self.estimator.add_tracking_result(sample.stamp_seconds, track_id, read_clocks(self._node))
        for callback in self.detections_callbacks:
            callback(sample)

    def _subscribe_to_attitude(
        self, topic: TopicSpec, add_attitude: Callable[[float, Quaternion, ClockReading], None]
    ) -> None:
        def on_attitude(sample: Sample[Quaternion | None]) -> None:
            if sample.value is None:
                detail = f"ignored a {topic.name} that is not a unit quaternion"
                self._warn(Fault(FaultCode.QUATERNION_NOT_NORMALISED, detail, topic.name))
            else:
                add_attitude(sample.stamp_seconds, sample.value, read_clocks(self._node))

        ChannelSubscription(self._node, topic, on_attitude)


_shared_inputs: dict[Hashable, LineOfSightInputs] = {}


def get_line_of_sight_inputs(
    node: Node,
    settings: LineOfSightSettings,
    mount: MountSettings | None,
    warn: Callable[[Fault], None],
) -> LineOfSightInputs:
    """Nodes of one process with the same topics and settings share the result.

    They then also share the measured latency, and each sample is processed once.
    """
    key = (
        settings,
        mount.fixed_mount_pitch if mount else None,
        node.get_parameter("use_sim_time").value,
        *(node.resolve_topic_name(topic.name) for topic in LINE_OF_SIGHT_TOPICS),
    )
    if key not in _shared_inputs:
        estimator = LineOfSightEstimator.from_settings(settings, mount)
        _shared_inputs[key] = LineOfSightInputs(node, estimator, warn)
    return _shared_inputs[key]


def subscribe_to_range_inputs(node: Node, locator: TargetLocator) -> ExitStack:
    """Passes the optics and the ground's level to `locator`, until the result is closed."""

    def on_optics(info: CameraInfo) -> None:
        locator.set_camera_model(
            get_stamp_seconds(info), parse_camera_model(info), read_clocks(node)
        )

    def on_ground(sample: Sample[VectorEstimate]) -> None:
        locator.add_ground(sample.stamp_seconds, sample.value, read_clocks(node))

    stack = ExitStack()
    optics_subscription = create_subscription(node, topics.TRACKER_OPTICS, on_optics)
    stack.callback(node.destroy_subscription, optics_subscription)
    stack.callback(ChannelSubscription(node, topics.VEHICLE_GROUND, on_ground).destroy)
    return stack
