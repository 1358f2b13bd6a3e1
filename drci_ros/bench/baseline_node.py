"""A minimal node around OpenCV's TrackerNano, which `drci bench` times as a baseline."""

import sys
from pathlib import Path

from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image
from vision_msgs.msg import Detection2D

from drci_ros.bench.conversion import convert_message_to_bgr
from drci_ros.core.boxes import Box
from drci_ros.evaluation.baseline_trackers import OpenCvTracker
from drci_ros.nodes.common.endpoints import create_publisher, create_subscription
from drci_ros.nodes.common.messages import build_detection_message
from drci_ros.nodes.common.process import run_node
from drci_ros.nodes.common.transport import get_transport_environment
from drci_ros.ros import topics
from drci_ros.ros.messages import parse_detection_box


class BaselineNode(Node):  # type: ignore[misc]
    """Uses the tracker node's name, transport and allocator, so that only the tracking differs."""

    def __init__(self) -> None:
        super().__init__("drci_tracker")
        model_directory = Path(self.declare_parameter("models", "").value)
        self._tracker = OpenCvTracker("TrackerNano", model_directory)
        self._initial_box: Box | None = None
        self._is_initialised = False
        self._detection_publisher = create_publisher(self, topics.TRACKER_DETECTION.to_private())
        create_subscription(self, topics.TRACKER_INIT_BOX.to_private(), self._on_box)
        for topic in (topics.IMAGE, topics.COMPRESSED_IMAGE):
            create_subscription(self, topic, self._on_image, topics.QosSpec(depth=1))

    def _on_box(self, message: Detection2D) -> None:
        self._initial_box = parse_detection_box(message)
        self._is_initialised = False

    def _on_image(self, message: Image | CompressedImage) -> None:
        if self._initial_box is None:
            return
        image = convert_message_to_bgr(message)
        if self._is_initialised:
            result = self._tracker.update(image)
        else:
            result = self._tracker.init(image, self._initial_box)
            self._is_initialised = True
        detection = build_detection_message(message.header, result.box, result.score)
        self._detection_publisher.publish(detection)


if __name__ == "__main__":
    sys.exit(run_node(BaselineNode, get_transport_environment("fastdds_tracker.xml")))
