"""Serialises samples as CDR. The frequent types bypass rclpy, whose messages are slow to build."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rclpy.serialization import serialize_message

from drci_ros.bags import serialisation
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.nodes.common.codecs import build_message
from drci_ros.ros import topics
from drci_ros.ros.samples import Sample, SampleHeader
from drci_ros.ros.transforms import LITTLE_ENDIAN_CDR_PREFIX

# The types that consist of a header and float64 fields -> the fields of a sample's value.
FLOAT_FIELD_GETTERS: dict[str, Callable[[Any], Sequence[float]]] = {
    topics.POINT_TYPE: tuple,
    topics.VECTOR_TYPE: tuple,
    topics.QUATERNION_TYPE: lambda value: (value.x, value.y, value.z, value.w),
    topics.TWIST_TYPE: lambda value: (*value.linear, *value.angular),
}


def serialise_sample(message_type: str, sample: Sample[Any]) -> bytes:
    value = sample.value
    if get_fields := FLOAT_FIELD_GETTERS.get(message_type):
        return _pack_float_fields(sample.header, get_fields(value))
    if message_type == topics.COMPRESSED_IMAGE_TYPE:
        header = serialisation.build_header(*sample.header)
        fields = [value.codec, np.frombuffer(value.data, np.uint8)]
    elif message_type == topics.DETECTION_ARRAY_TYPE:
        header = serialisation.build_header(*sample.header)
        fields = [[serialisation.build_detection(header, *value)] if value else []]
    else:
        return bytes(serialize_message(build_message(message_type, sample)))
    message = serialisation.build_message(message_type, header, *fields)
    return bytes(serialisation.serialise_message(message))


def _pack_float_fields(header: SampleHeader, values: Sequence[float]) -> bytes:
    frame_id = header.frame_id.encode()
    size_bytes = len(frame_id) + 1
    # The string follows 12 bytes, and is padded with zeros to the alignment of a float64.
    padded_size_bytes = size_bytes + -(12 + size_bytes) % 8
    return LITTLE_ENDIAN_CDR_PREFIX + struct.pack(
        f"<iII{padded_size_bytes}s{len(values)}d",
        *divmod(header.stamp, NANOSECONDS_PER_SECOND),
        size_bytes,
        frame_id,
        *values,
    )
