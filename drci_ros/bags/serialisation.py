"""Serialises, deserialises and builds ROS messages with rosbags' type system."""

from functools import cache
from typing import Any

import cv2
import numpy as np
import zstandard
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from drci_ros.bags.storage.base import MAX_RECORD_BYTES, BagRecord, check_record_size
from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box
from drci_ros.core.errors import BagError
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.ros.topics import (
    COMPRESSED_IMAGE_TYPE,
    COMPRESSED_VIDEO_TYPE,
    DETECTION_TYPE,
    FFMPEG_PACKET_TYPE,
)

# vision_msgs version 4. Humble's SQLite bags do not store message definitions.
VISION_MSGS_DEFINITIONS = {
    "Point2D": "float64 x\nfloat64 y",
    "Pose2D": "Point2D position\nfloat64 theta",
    "BoundingBox2D": "Pose2D center\nfloat64 size_x\nfloat64 size_y",
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": (
        "ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose"
    ),
    "Detection2D": (
        "std_msgs/Header header\nObjectHypothesisWithPose[] results\nBoundingBox2D bbox\nstring id"
    ),
    "Detection2DArray": "std_msgs/Header header\nDetection2D[] detections",
}
VIDEO_MESSAGE_DEFINITIONS = {
    FFMPEG_PACKET_TYPE: (
        "std_msgs/Header header\nint32 width\nint32 height\nstring encoding\nuint64 pts\n"
        "uint8 flags\nbool is_bigendian\nuint8[] data"
    ),
    COMPRESSED_VIDEO_TYPE: (
        "builtin_interfaces/Time timestamp\nstring frame_id\nuint8[] data\nstring format"
    ),
}
ROS2_ONLY_FIELD_NAMES = {
    DETECTION_TYPE: {"id"},
    "vision_msgs/msg/ObjectHypothesis": {"class_id"},
    "vision_msgs/msg/ObjectHypothesisWithPose": {"hypothesis"},
    FFMPEG_PACKET_TYPE: {"width", "height", "pts", "flags", "is_bigendian"},
}


@cache
def get_ros2_typestore() -> Typestore:
    typestore = get_typestore(Stores.ROS2_HUMBLE)
    for name, definition in VISION_MSGS_DEFINITIONS.items():
        typestore.register(get_types_from_msg(definition, f"vision_msgs/msg/{name}"))
    for message_type, definition in VIDEO_MESSAGE_DEFINITIONS.items():
        typestore.register(get_types_from_msg(definition, message_type))
    return typestore


def deserialise_record(record: BagRecord) -> Any:
    """Returns the message in a ROS 1, CDR or zstd-compressed CDR record. Raises BagError."""
    topic, data = record.topic, record.data
    try:
        if topic.ros1_definition:
            typestore = _get_ros1_typestore(topic.message_type, topic.ros1_definition)
            return typestore.deserialize_ros1(memoryview(data), topic.message_type)
        if data[: len(zstandard.FRAME_HEADER)] == zstandard.FRAME_HEADER:
            check_record_size(zstandard.frame_content_size(data))
            data = zstandard.decompress(data, MAX_RECORD_BYTES)
        return get_ros2_typestore().deserialize_cdr(memoryview(data), topic.message_type)
    except BagError:
        raise
    except Exception as error:  # The generated deserialisers raise any exception on corrupt data.
        raise BagError(
            f"a message on {topic.name} is damaged, or is another version of {topic.message_type}"
        ) from error


def serialise_message(message: Any) -> memoryview:
    return get_ros2_typestore().serialize_cdr(message, message.__msgtype__)


def build_message(message_type: str, *fields: Any) -> Any:
    """`fields` are in the order of the message definition."""
    return get_ros2_typestore().types[message_type](*fields)


def build_header(stamp_nanoseconds: int, frame_id: str) -> Any:
    seconds, nanoseconds = divmod(stamp_nanoseconds, NANOSECONDS_PER_SECOND)
    stamp = build_message("builtin_interfaces/msg/Time", seconds, nanoseconds)
    return build_message("std_msgs/msg/Header", stamp, frame_id)


def build_jpeg_image(header: Any, bgr_image: ImageArray, quality: int) -> Any:
    data = cv2.imencode(".jpg", bgr_image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].reshape(-1)
    return build_message(COMPRESSED_IMAGE_TYPE, header, "bgr8; jpeg compressed bgr8", data)


def build_detection(
    header: Any, box: Box, score: float = 1.0, track_id: str = "", label: str = ""
) -> Any:
    position = build_message("vision_msgs/msg/Point2D", *box.centre)
    centre = build_message("vision_msgs/msg/Pose2D", position, 0.0)
    bounding_box = build_message("vision_msgs/msg/BoundingBox2D", centre, box.w, box.h)
    hypothesis = build_message("vision_msgs/msg/ObjectHypothesis", label, score)
    result = build_message(
        "vision_msgs/msg/ObjectHypothesisWithPose", hypothesis, _get_identity_pose()
    )
    return build_message(DETECTION_TYPE, header, [result], bounding_box, track_id)


@cache
def _get_identity_pose() -> Any:
    position = build_message("geometry_msgs/msg/Point", 0.0, 0.0, 0.0)
    orientation = build_message("geometry_msgs/msg/Quaternion", 0.0, 0.0, 0.0, 1.0)
    pose = build_message("geometry_msgs/msg/Pose", position, orientation)
    return build_message("geometry_msgs/msg/PoseWithCovariance", pose, np.zeros(36))


@cache
def _get_ros1_typestore(message_type: str, definition: str) -> Typestore:
    """Raises BagError if `definition` lacks a field that the equivalent ROS 2 type has."""
    ros1_typestore, ros2_typestore = get_typestore(Stores.EMPTY), get_ros2_typestore()
    ros1_typestore.register(get_types_from_msg(definition, message_type))
    for name in ros1_typestore.fielddefs.keys() & ros2_typestore.fielddefs.keys():
        required_fields = _get_field_names(ros2_typestore, name) - ROS2_ONLY_FIELD_NAMES.get(
            name, set()
        )
        if required_fields - _get_field_names(ros1_typestore, name):
            raise BagError(f"the bag's definition of {name} lacks a field")
    return ros1_typestore


def _get_field_names(typestore: Typestore, message_type: str) -> set[str]:
    return {name for name, _ in typestore.fielddefs[message_type][1]}
