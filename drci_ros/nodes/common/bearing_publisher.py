"""The tracker node's bearings, and the camera model from which it computes them."""

from collections.abc import Callable

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo

from drci_ros.core.errors import CameraModelError
from drci_ros.core.faults import Fault
from drci_ros.core.rotations import Vector3
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.camera_model import CameraModel
from drci_ros.nodes.common.channels import ChannelPublisher, ChannelSubscription
from drci_ros.nodes.common.endpoints import create_publisher
from drci_ros.nodes.common.image_subscriber import (
    ImageSubscriber,
)
from drci_ros.nodes.common.messages import (
    build_camera_info_message,
    build_header,
)
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.subscriber_barrier import has_other_subscriber
from drci_ros.pipeline.bearings import BearingCalculator, CameraModelProvider
from drci_ros.pipeline.field_of_view import FieldOfView
from drci_ros.pipeline.frame_history import StampedFrame
from drci_ros.pipeline.pipeline import TrackingReport
from drci_ros.pipeline.settings import LensSettings
from drci_ros.ros import topics
from drci_ros.ros.samples import Sample

BEARING_TOPIC = topics.TRACKER_BEARING.to_private()
OPTICS_TOPIC = topics.TRACKER_OPTICS.to_private()

# While the zoom is known, an unchanged `~/optics` is republished at this interval.
OPTICS_REPUBLISH_NANOSECONDS = NANOSECONDS_PER_SECOND // 2
# A camera's first images may arrive before its camera_info, so these failures give no warning.
MAX_SILENT_FAILURE_COUNT = 3


class BearingPublisher:
    """Subscribes to the lens's topics, and publishes `~/bearing` and `~/optics`."""

    def __init__(self, node: Node, images: ImageSubscriber, warn: Callable[[Fault], None]) -> None:
        self._node = node
        self._warn = warn
        self.camera_models = CameraModelProvider(
            declare_settings(node, LensSettings), topics.is_rectified(images.topic)
        )
        self._calculator = BearingCalculator()
        self._camera_info_topic = images.camera_info_topic
        self._published_optics_key: object = None
        self._consecutive_failure_count = 0
        camera_info_topic = topics.CAMERA_INFO.with_name(self._camera_info_topic)
        ChannelSubscription(node, camera_info_topic, self._on_camera_info)
        ChannelSubscription(node, topics.CAMERA_FIELD_OF_VIEW, self._on_field_of_view)
        self._bearing_publisher = ChannelPublisher(node, BEARING_TOPIC)
        self._optics_publisher = create_publisher(node, OPTICS_TOPIC)

    def publish_bearing(self, report: TrackingReport) -> None:
        """Publishes the bearing if the target is found, and the camera model if that is due."""
        stamped_frame = report.stamped_frame
        self._calculator.update_target(report)
        camera_model, follows_zoom = None, False
        try:
            camera_model, follows_zoom = self.camera_models.get_camera_model(
                stamped_frame.stamp, stamped_frame.size
            )
            if (bearing := self._calculator.compute_bearing(camera_model)) is not None:
                self._bearing_publisher.publish(stamped_frame.header, bearing)
            self._consecutive_failure_count = 0
        except CameraModelError as error:
            self._record_failure(error)
        self._publish_optics(stamped_frame, camera_model, follows_zoom)

    def _on_camera_info(self, sample: Sample[CameraInfo]) -> None:
        self.camera_models.add_camera_info(sample.value, sample.header.stamp)

    def _on_field_of_view(self, sample: Sample[Vector3]) -> None:
        self.camera_models.reports.add_report(FieldOfView(*sample.value[:2]), sample.header.stamp)

    def _record_failure(self, error: CameraModelError) -> None:
        """Warns only if the failure persists, and another node subscribes to the bearing."""
        self._consecutive_failure_count += 1
        if (
            self._calculator.has_target
            and self._consecutive_failure_count > MAX_SILENT_FAILURE_COUNT
            and self._bearing_publisher.get_subscription_count()
            and has_other_subscriber(self._node, BEARING_TOPIC.name)
        ):
            detail = f"no bearings, so nothing will move: {error} (topic {self._camera_info_topic})"
            self._warn(Fault(error.code, detail))

    def _publish_optics(
        self, stamped_frame: StampedFrame, camera_model: CameraModel | None, follows_zoom: bool
    ) -> None:
        interval_index = follows_zoom and stamped_frame.stamp // OPTICS_REPUBLISH_NANOSECONDS
        optics_key = stamped_frame.size, camera_model, interval_index
        if optics_key != self._published_optics_key:
            self._published_optics_key = optics_key
            header = build_header(
                stamped_frame.stamp if follows_zoom else 0, stamped_frame.header.frame_id
            )
            message = build_camera_info_message(header, stamped_frame.size, camera_model)
            self._optics_publisher.publish(message)
