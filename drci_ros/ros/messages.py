"""Reads the fields of ROS messages, whether rclpy or a bag made them."""

from typing import Any

from drci_ros.core.boxes import Box, Point
from drci_ros.core.candidates import DetectorCandidate
from drci_ros.core.errors import CameraModelError
from drci_ros.core.rotations import Quaternion, normalise_quaternion
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.camera_model import CameraModel

DEFAULT_LABEL = "target"


def convert_stamp_to_nanoseconds(stamp: Any) -> int:
    return int(stamp.sec * NANOSECONDS_PER_SECOND + stamp.nanosec)


def get_stamp_seconds(message: Any) -> float:
    """The stamp of a message's header."""
    return convert_stamp_to_nanoseconds(message.header.stamp) / NANOSECONDS_PER_SECOND


def parse_rotation(quaternion: Any) -> Quaternion | None:
    """None unless it is a unit quaternion."""
    return normalise_quaternion(quaternion.w, quaternion.x, quaternion.y, quaternion.z)


def parse_camera_model(info: Any) -> CameraModel | None:
    """Takes the tracker's `optics`. Returns None if they are uncalibrated."""
    try:
        return CameraModel.from_camera_info(info, (info.width, info.height))
    except CameraModelError:
        return None


def parse_detection_box(detection: Any) -> Box:
    bounds = detection.bbox
    # ROS 1's vision_msgs nests one level less, here and in its hypotheses.
    centre = getattr(bounds.center, "position", bounds.center)
    return Box.from_centre(centre.x, centre.y, bounds.size_x, bounds.size_y)


def parse_click_point(click: Any) -> Point:
    """Takes a PointStamped, and ignores its z."""
    return Point(click.point.x, click.point.y)


def parse_detection_label(detection: Any) -> str:
    """The class of the best hypothesis, if there is any."""
    hypothesis = _get_best_hypothesis(detection)
    # ROS 1's vision_msgs has a numeric `id` instead.
    return str(getattr(hypothesis, "class_id", getattr(hypothesis, "id", "")))


def parse_detection_score(detection: Any) -> float:
    """The score of the best hypothesis, or 1 without any."""
    return float(getattr(_get_best_hypothesis(detection), "score", 1))


def parse_candidates(message: Any) -> list[DetectorCandidate]:
    """Takes a Detection2DArray. The values are not validated."""
    return [
        DetectorCandidate(
            parse_detection_box(item), parse_detection_score(item), parse_detection_label(item)
        )
        for item in message.detections
    ]


def parse_key_values(status: Any) -> dict[str, str]:
    """Takes a DiagnosticStatus."""
    return {pair.key: pair.value for pair in status.values}


def _get_best_hypothesis(detection: Any) -> Any:
    hypotheses = (getattr(result, "hypothesis", result) for result in detection.results)
    return max(hypotheses, key=lambda item: item.score, default=None)
