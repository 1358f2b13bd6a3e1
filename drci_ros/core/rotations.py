"""3D rotations from a body frame to its parent frame. Angles are in radians.

The control loops use floats and tuples, because a NumPy call costs more than the arithmetic.
"""

import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, TypeVar

import numpy as np

from drci_ros.core.arrays import FloatArray

Vector3 = tuple[float, float, float]
FloatOrArray = TypeVar("FloatOrArray", float, FloatArray)

MIN_QUATERNION_NORM = 0.9
MAX_QUATERNION_NORM = 1.1


class Quaternion(NamedTuple):
    """A unit quaternion. The default is the identity."""

    w: float = 1.0
    x: float = 0.0
    y: float = 0.0
    z: float = 0.0


def wrap_angle(angle: float) -> float:
    """Returns the equivalent angle in [-pi, pi]."""
    return math.remainder(angle, math.tau)


def rotate_in_plane(
    x: FloatOrArray, y: FloatOrArray, angle: FloatOrArray | float, trigonometry: ModuleType = math
) -> tuple[FloatOrArray, FloatOrArray]:
    """Rotates (x, y) from the x axis towards the y axis. Arrays need `trigonometry=numpy`."""
    cosine, sine = trigonometry.cos(angle), trigonometry.sin(angle)
    return cosine * x - sine * y, sine * x + cosine * y


def convert_optical_to_body(vector: Sequence[float]) -> Vector3:
    """Converts the optical frame's (right, down, forward) to REP 103's (forward, left, up)."""
    right, down, forward = vector
    return forward, -right, -down


OPTICAL_TO_BODY = np.transpose([convert_optical_to_body(axis) for axis in np.eye(3).tolist()])


def normalise_quaternion(w: float, x: float, y: float, z: float) -> Quaternion | None:
    """Returns None if the norm is not close to 1."""
    norm = math.hypot(w, x, y, z)
    if not MIN_QUATERNION_NORM < norm < MAX_QUATERNION_NORM:
        return None
    return Quaternion(w / norm, x / norm, y / norm, z / norm)


def convert_euler_to_quaternion(
    yaw: float = 0.0, pitch: float = 0.0, roll: float = 0.0
) -> Quaternion:
    """Converts right-handed intrinsic z-y-x Euler angles."""
    cp, sp = math.cos(pitch / 2), math.sin(pitch / 2)
    cr, sr = math.cos(roll / 2), math.sin(roll / 2)
    return apply_yaw((cp * cr, cp * sr, sp * cr, -sp * sr), yaw)


def apply_yaw(rotation: Sequence[float], yaw: float) -> Quaternion:
    """Follows `rotation`, which is (w, x, y, z), by `yaw` about the parent frame's z axis."""
    w, x, y, z = rotation
    c, s = math.cos(yaw / 2), math.sin(yaw / 2)
    return Quaternion(c * w - s * z, c * x - s * y, c * y + s * x, c * z + s * w)


def multiply_quaternions(outer: Quaternion, inner: Quaternion) -> Quaternion:
    """Returns the rotation whose parent frame is that of `outer`, and body that of `inner`."""
    (w0, x0, y0, z0), (w1, x1, y1, z1) = outer, inner
    return Quaternion(
        w0 * w1 - x0 * x1 - y0 * y1 - z0 * z1,
        w0 * x1 + x0 * w1 + y0 * z1 - z0 * y1,
        w0 * y1 - x0 * z1 + y0 * w1 + z0 * x1,
        w0 * z1 + x0 * y1 - y0 * x1 + z0 * w1,
    )


def compute_body_axes(rotation: Quaternion) -> tuple[Vector3, Vector3, Vector3]:
    """Returns the forward, left and up axes in the parent frame: the matrix's columns."""
    w, x, y, z = rotation
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)),
        (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)),
        (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)),
    )


def convert_axes_to_quaternion(axes: Sequence[Vector3]) -> Quaternion:
    """The inverse of `compute_body_axes`."""
    (xx, yx, zx), (xy, yy, zy), (xz, yz, zz) = axes
    # Each row is a multiple of the result. The longest has the least rounding error.
    rows = (
        (1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
        (zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
        (xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
        (yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
    )
    norm, row = max((math.hypot(*row), row) for row in rows)
    return Quaternion(*(value / norm for value in row))


def convert_quaternion_to_euler(rotation: Quaternion) -> Vector3:
    """Returns (yaw, pitch, roll): the inverse of `convert_euler_to_quaternion`."""
    (forward_x, forward_y, forward_z), (_, _, left_z), (_, _, up_z) = compute_body_axes(rotation)
    pitch = math.atan2(-forward_z, math.hypot(left_z, up_z))
    return math.atan2(forward_y, forward_x), pitch, math.atan2(left_z, up_z)


def convert_quaternion_to_matrix(rotation: Quaternion) -> FloatArray:
    return np.array(compute_body_axes(rotation)).T


def convert_euler_to_matrix(yaw: float = 0.0, pitch: float = 0.0, roll: float = 0.0) -> FloatArray:
    return convert_quaternion_to_matrix(convert_euler_to_quaternion(yaw, pitch, roll))
