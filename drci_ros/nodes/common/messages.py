"""Builds rclpy messages from the package's types. `ros.messages` does the reverse."""

import array
from collections.abc import Mapping

import numpy as np
from builtin_interfaces.msg import Time
from diagnostic_msgs.msg import KeyValue
from geometry_msgs.msg import PointStamped, QuaternionStamped
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2D, ObjectHypothesisWithPose

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box, Point
from drci_ros.core.rotations import Quaternion
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.camera_model import CameraModel


def convert_to_byte_array(data: ImageArray) -> "array.array[int]":
    """Converts pixels for a message's `data`. rclpy copies any other type byte by byte."""
    byte_array = array.array("B")
    byte_array.frombytes(data.reshape(-1).data)
    return byte_array


def build_header(stamp: int, frame_id: str = "") -> Header:
    """`stamp` is in nanoseconds."""
    seconds, nanoseconds = divmod(stamp, NANOSECONDS_PER_SECOND)
    return Header(stamp=Time(sec=seconds, nanosec=nanoseconds), frame_id=frame_id)


def build_image_message(header: Header, bgr_image: ImageArray) -> Image:
    height, width, _ = bgr_image.shape
    data = convert_to_byte_array(bgr_image)
    return Image(
        header=header, height=height, width=width, encoding="bgr8", step=3 * width, data=data
    )


def build_point_message(header: Header, point: Point) -> PointStamped:
    message = PointStamped(header=header)
    message.point.x, message.point.y = map(float, point)
    return message


def build_detection_message(
    header: Header, box: Box, score: float = 1.0, track_id: str = "", label: str = ""
) -> Detection2D:
    # A numeric type other than Python's float aborts the process or is serialised incorrectly.
    detection = Detection2D(header=header, id=track_id, results=[ObjectHypothesisWithPose()])
    bbox, hypothesis = detection.bbox, detection.results[0].hypothesis
    bbox.center.position.x, bbox.center.position.y = map(float, box.centre)
    bbox.size_x, bbox.size_y = float(box.w), float(box.h)
    hypothesis.class_id, hypothesis.score = label, float(score)
    return detection


def build_attitude_message(header: Header, rotation: Quaternion) -> QuaternionStamped:
    message = QuaternionStamped(header=header)
    quaternion = message.quaternion
    quaternion.w, quaternion.x, quaternion.y, quaternion.z = rotation
    return message


def build_camera_info_message(
    header: Header, image_size: tuple[int, int], camera_model: CameraModel | None
) -> CameraInfo:
    """If `camera_model` is None, the intrinsics are all zero, which means uncalibrated."""
    info = CameraInfo(header=header, width=image_size[0], height=image_size[1])
    if camera_model:
        matrix = camera_model.calibration_matrix
        info.k, info.r = matrix.ravel(), np.eye(3).ravel()
        info.p = np.pad(matrix, ((0, 0), (0, 1))).ravel()
        info.distortion_model, info.d = camera_model.distortion_model, camera_model.distortion
    return info


def build_key_values(values: Mapping[str, str]) -> list[KeyValue]:
    return [KeyValue(key=key, value=value) for key, value in values.items()]
