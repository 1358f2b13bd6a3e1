"""The camera node's images, camera_info and initial box."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo

from drci_ros.core.boxes import parse_box
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.images.calibration import read_calibration
from drci_ros.images.frame import Frame
from drci_ros.nodes.common.channels import ChannelPublisher
from drci_ros.nodes.common.endpoints import create_publisher, flush_publisher
from drci_ros.nodes.common.messages import (
    build_detection_message,
    build_header,
)
from drci_ros.nodes.common.settings import CameraSettings
from drci_ros.nodes.common.subscriber_barrier import SubscriberBarrier, has_other_subscriber
from drci_ros.ros import topics
from drci_ros.ros.samples import SampleHeader


class CameraPublisher:
    """Publishes each image with its camera_info, and the initial box with the first image."""

    def __init__(
        self,
        node: Node,
        settings: CameraSettings,
        warn: Callable[[Fault], object],
        *,
        is_live: bool,
    ) -> None:
        self._frame_id = settings.frame_id
        self._warn = warn
        self._pending_box = parse_box(settings.box) if settings.box else None
        calibration_path = settings.calibration
        self._calibration = read_calibration(Path(calibration_path)) if calibration_path else None
        self._camera_info = CameraInfo()
        self._image_publisher = ChannelPublisher(node, topics.IMAGE)
        self._box_publisher = create_publisher(node, topics.TRACKER_INIT_BOX)
        self._info_publisher = None
        # An uncalibrated CameraInfo would shadow the real one from a zoom camera's driver.
        if self._calibration or not is_live:
            self._info_publisher = ChannelPublisher(node, topics.CAMERA_INFO)

        required_publishers = [self._image_publisher]
        if self._pending_box is not None:
            required_publishers.append(self._box_publisher)
        waits_for_info = settings.wait_for_info and self._info_publisher is not None
        self.barrier = SubscriberBarrier(
            required_publishers,
            lambda: not waits_for_info or has_other_subscriber(node, topics.CAMERA_INFO.name),
        )
        node.get_logger().info(f"waiting for a subscriber to {self._image_publisher.topic_name}")

    def publish_image(self, frame: Frame, stamp: int) -> None:
        header = SampleHeader(stamp, self._frame_id)
        if self._pending_box is not None:
            message = build_detection_message(build_header(*header), self._pending_box)
            self._box_publisher.publish(message)
            self._pending_box = None
        if self._info_publisher and (info := self._get_camera_info(frame.size)):
            self._info_publisher.publish(header, info)
        self._image_publisher.publish(header, frame)

    def close(self) -> None:
        """Delivers the last images, and leaves the topics to any other camera."""
        flush_publisher(self._image_publisher.dds_publisher)
        for publisher in filter(None, (self._image_publisher, self._info_publisher)):
            publisher.destroy()

    def _get_camera_info(self, size: tuple[int, int]) -> CameraInfo | None:
        """Returns None if the calibration is for another image size."""
        if self._calibration and (cause := self._calibration.explain_size_mismatch(size)):
            self._warn(Fault(FaultCode.CALIBRATION_SIZE_MISMATCH, f"no camera_info: {cause}"))
            return None
        if (self._camera_info.width, self._camera_info.height) != size:
            fields = asdict(self._calibration) if self._calibration else {}
            self._camera_info = CameraInfo(**fields | {"width": size[0], "height": size[1]})
        return self._camera_info
