"""Rigid transforms, and their tf2_msgs/TFMessage in CDR, which rclpy is slow to convert."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from drci_ros.core.rotations import (
    Quaternion,
    Vector3,
    compute_body_axes,
    multiply_quaternions,
)
from drci_ros.core.time import NANOSECONDS_PER_SECOND

LITTLE_ENDIAN_CDR_PREFIX = b"\0\1\0\0"


class Pose(NamedTuple):
    """A child frame's origin and rotation in its parent frame. The default is the identity."""

    position: Vector3 = (0.0, 0.0, 0.0)
    rotation: Quaternion = Quaternion()

    def compose(self, inner: "Pose") -> "Pose":
        """Returns the pose of the child of `inner`, whose parent is this pose's child."""
        x, y, z = inner.position
        axes = compute_body_axes(self.rotation)
        x, y, z = (
            origin + x * forward + y * left + z * up
            for origin, forward, left, up in zip(self.position, *axes, strict=True)
        )
        return Pose((x, y, z), multiply_quaternions(self.rotation, inner.rotation))

    def invert(self) -> "Pose":
        (x, y, z), (w, i, j, k) = self
        return Pose(rotation=Quaternion(w, -i, -j, -k)).compose(Pose((-x, -y, -z)))


class Transform(NamedTuple):
    """`stamp` is in nanoseconds."""

    stamp: int
    parent: str
    child: str
    pose: Pose


def serialise_transforms(transforms: Sequence[Transform]) -> bytes:
    data = bytearray(struct.pack("<I", len(transforms)))
    for stamp, parent, child, (position, (w, x, y, z)) in transforms:
        data += struct.pack("<iI", *divmod(stamp, NANOSECONDS_PER_SECOND))
        for frame_id in (parent, child):
            text = frame_id.encode() + b"\0"
            data += bytes(-len(data) % 4) + struct.pack("<I", len(text)) + text
        data += bytes(-len(data) % 8) + struct.pack("<7d", *position, x, y, z, w)
    return LITTLE_ENDIAN_CDR_PREFIX + data


def parse_transforms(message: bytes) -> list[Transform]:
    """Removes a frame id's leading slash, as tf2 does. Returns nothing for a truncated message."""
    order = "<" if message.startswith(LITTLE_ENDIAN_CDR_PREFIX[:2]) else ">"
    data, offset = message[len(LITTLE_ENDIAN_CDR_PREFIX) :], 4
    transforms = []
    try:
        for _ in range(struct.unpack_from(f"{order}I", data)[0]):
            seconds, nanoseconds = struct.unpack_from(f"{order}iI", data, offset)
            offset += 8
            frame_ids = []
            for alignment in (4, 8):
                end = offset + 4 + struct.unpack_from(f"{order}I", data, offset)[0]
                text = data[offset + 4 : end - 1].decode(errors="replace")
                frame_ids.append(text.removeprefix("/"))
                offset = end + -end % alignment
            x, y, z, i, j, k, w = struct.unpack_from(f"{order}7d", data, offset)
            offset += 56
            stamp = seconds * NANOSECONDS_PER_SECOND + nanoseconds
            pose = Pose((x, y, z), Quaternion(w, i, j, k))
            transforms.append(Transform(stamp, frame_ids[0], frame_ids[1], pose))
    except struct.error:
        return []
    return transforms
