"""The tracker node's `~/debug_image` and `~/debug_image/compressed`."""

import cv2
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage

from drci_ros.console.jpeg import JPEG_QUALITY
from drci_ros.nodes.common.endpoints import create_publisher
from drci_ros.nodes.common.messages import build_header, build_image_message, convert_to_byte_array
from drci_ros.pipeline.pipeline import TrackingReport
from drci_ros.ros import topics
from drci_ros.tracking.drawing import draw_result

# As compressed_image_transport writes it.
COMPRESSED_FORMAT = "bgr8; jpeg compressed bgr8"


class DebugImagePublisher:
    """Draws each image once, and only for the topics that have a subscriber."""

    def __init__(self, node: Node) -> None:
        self._raw_publisher = create_publisher(node, topics.TRACKER_DEBUG_IMAGE.to_private())
        self._compressed_publisher = create_publisher(
            node, topics.TRACKER_COMPRESSED_DEBUG_IMAGE.to_private()
        )

    def publish_report(self, report: TrackingReport, max_width: int) -> None:
        is_raw_needed = self._raw_publisher.get_subscription_count()
        is_compressed_needed = self._compressed_publisher.get_subscription_count()
        if not (is_raw_needed or is_compressed_needed):
            return
        image = draw_result(
            report.stamped_frame.frame, report.result, default_caption="idle", max_width=max_width
        )
        header = build_header(*report.stamped_frame.header)
        if is_raw_needed:
            self._raw_publisher.publish(build_image_message(header, image))
        if is_compressed_needed:
            _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
            data = convert_to_byte_array(jpeg)
            self._compressed_publisher.publish(
                CompressedImage(header=header, format=COMPRESSED_FORMAT, data=data)
            )
