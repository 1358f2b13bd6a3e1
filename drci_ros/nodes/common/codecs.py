"""Converts samples to rclpy messages, and back. This defines each message type's sample value."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import (
    PointStamped,
    PoseWithCovarianceStamped,
    TwistStamped,
    TwistWithCovarianceStamped,
    Vector3Stamped,
)
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, Joy, NavSatFix, NavSatStatus
from std_msgs.msg import Header
from vision_msgs.msg import Detection2D, Detection2DArray

from drci_ros.control.estimates import GeodeticFix, VectorEstimate
from drci_ros.control.vehicle_state import VehicleState
from drci_ros.core.rotations import Vector3
from drci_ros.nodes.common import messages
from drci_ros.ros import topics
from drci_ros.ros.geolocation import (
    LINEAR_COVARIANCE_INDICES,
    parse_fix,
    parse_position_estimate,
    parse_velocity_estimate,
)
from drci_ros.ros.messages import (
    convert_stamp_to_nanoseconds,
    parse_detection_box,
    parse_detection_label,
    parse_detection_score,
    parse_rotation,
)
from drci_ros.ros.samples import Detection, Sample, SampleHeader, Twist

if TYPE_CHECKING:
    from drci_ros.images.frame import Frame
    from drci_ros.images.packets import VideoPacket

# Of the orientation and the angular velocity, which are not estimated.
UNKNOWN_VARIANCE = 1e6


class Codec(NamedTuple):
    """`parse_value` is None for a type that no channel receives from DDS."""

    build_message: Callable[[Header, Any], Any]
    parse_value: Callable[[Any], Any] | None = None


def build_message(message_type: str, sample: Sample[Any]) -> Any:
    return _CODECS[message_type].build_message(messages.build_header(*sample.header), sample.value)


def parse_message(message_type: str, message: Any) -> Sample[Any]:
    parse_value = _CODECS[message_type].parse_value
    assert parse_value is not None
    stamp = convert_stamp_to_nanoseconds(message.header.stamp)
    return Sample(SampleHeader(stamp, message.header.frame_id), parse_value(message))


def _build_image(header: Header, frame: "Frame") -> Image:
    return messages.build_image_message(header, frame.to_bgr())


def _build_video_packet(header: Header, packet: "VideoPacket") -> CompressedImage:
    message = CompressedImage(header=header, format=packet.codec)
    message.data.frombytes(packet.data)
    return message


def _build_camera_info(header: Header, info: CameraInfo) -> CameraInfo:
    message = copy.copy(info)
    message.header = header
    return message


def _build_detection(header: Header, detection: Detection) -> Detection2D:
    return messages.build_detection_message(header, *detection)


def _build_detections(header: Header, detection: Detection | None) -> Detection2DArray:
    detections = [_build_detection(header, detection)] if detection else []
    return Detection2DArray(header=header, detections=detections)


def _parse_detections(message: Detection2DArray) -> Detection | None:
    if not message.detections:
        return None
    first = message.detections[0]
    box, score = parse_detection_box(first), parse_detection_score(first)
    return Detection(box, score, first.id, parse_detection_label(first))


def _set_vector(field: Any, values: Sequence[float]) -> None:
    field.x, field.y, field.z = map(float, values)


def _get_vector(field: Any) -> Vector3:
    return field.x, field.y, field.z


def _build_vector(header: Header, vector: Vector3) -> Vector3Stamped:
    message = Vector3Stamped(header=header)
    _set_vector(message.vector, vector)
    return message


def _build_point(header: Header, point: Vector3) -> PointStamped:
    message = PointStamped(header=header)
    _set_vector(message.point, point)
    return message


def _build_twist(header: Header, twist: Twist) -> TwistStamped:
    message = TwistStamped(header=header)
    _set_vector(message.twist.linear, twist.linear)
    _set_vector(message.twist.angular, twist.angular)
    return message


def _parse_twist(message: TwistStamped) -> Twist:
    return Twist(_get_vector(message.twist.linear), _get_vector(message.twist.angular))


def _set_covariance(field: Any, estimate: VectorEstimate) -> None:
    field[21::7] = UNKNOWN_VARIANCE
    field[list(LINEAR_COVARIANCE_INDICES)] = estimate.covariance


def _build_position_estimate(header: Header, estimate: VectorEstimate) -> PoseWithCovarianceStamped:
    message = PoseWithCovarianceStamped(header=header)
    _set_vector(message.pose.pose.position, estimate.mean)
    _set_covariance(message.pose.covariance, estimate)
    return message


def _build_velocity_estimate(
    header: Header, estimate: VectorEstimate
) -> TwistWithCovarianceStamped:
    message = TwistWithCovarianceStamped(header=header)
    _set_vector(message.twist.twist.linear, estimate.mean)
    _set_covariance(message.twist.covariance, estimate)
    return message


def _build_fix(header: Header, fix: GeodeticFix | None) -> NavSatFix:
    message = NavSatFix(header=header)
    message.status.service = NavSatStatus.SERVICE_GPS
    message.status.status = NavSatStatus.STATUS_FIX if fix else NavSatStatus.STATUS_NO_FIX
    if fix:
        message.latitude, message.longitude, message.altitude = map(float, fix[:3])
        message.position_covariance[:] = fix.covariance
        message.position_covariance_type = NavSatFix.COVARIANCE_TYPE_APPROXIMATED
    return message


def _build_vehicle_state(header: Header, state: VehicleState) -> DiagnosticArray:
    values = messages.build_key_values(state.to_key_values())
    status = DiagnosticStatus(name="vehicle", message=state.mode, values=values)
    return DiagnosticArray(header=header, status=[status])


def _parse_vehicle_state(message: DiagnosticArray) -> VehicleState:
    values = {pair.key: pair.value for status in message.status for pair in status.values}
    return VehicleState.from_key_values(values)


def _build_rc_channels(header: Header, axes: Sequence[float]) -> Joy:
    return Joy(header=header, axes=list(map(float, axes)))


_CODECS = {
    topics.CAMERA_INFO_TYPE: Codec(_build_camera_info, lambda message: message),
    topics.COMPRESSED_IMAGE_TYPE: Codec(_build_video_packet),
    topics.DETECTION_TYPE: Codec(_build_detection),
    topics.DETECTION_ARRAY_TYPE: Codec(_build_detections, _parse_detections),
    topics.DIAGNOSTIC_ARRAY_TYPE: Codec(_build_vehicle_state, _parse_vehicle_state),
    topics.IMAGE_TYPE: Codec(_build_image),
    topics.JOY_TYPE: Codec(_build_rc_channels, lambda message: tuple(message.axes)),
    # The value is None if the message has no fix.
    topics.NAV_SAT_FIX_TYPE: Codec(_build_fix, parse_fix),
    topics.POSE_ESTIMATE_TYPE: Codec(_build_position_estimate, parse_position_estimate),
    topics.POINT_TYPE: Codec(_build_point, lambda message: _get_vector(message.point)),
    # The value is None if the message has no unit quaternion.
    topics.QUATERNION_TYPE: Codec(
        messages.build_attitude_message, lambda message: parse_rotation(message.quaternion)
    ),
    topics.TWIST_ESTIMATE_TYPE: Codec(_build_velocity_estimate, parse_velocity_estimate),
    topics.TWIST_TYPE: Codec(_build_twist, _parse_twist),
    topics.VECTOR_TYPE: Codec(_build_vector, lambda message: _get_vector(message.vector)),
}
