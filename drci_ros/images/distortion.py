"""Inverts OpenCV's lens distortion models for one point in normalised image coordinates.

OpenCV's own solvers are not used: cv2.undistortPoints stops after 5 iterations, with errors of
degrees on a wide lens, and the fisheye solver is limited to 90 degrees from the optical axis.
"""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from drci_ros.core.errors import CameraModelError
from drci_ros.core.faults import FaultCode
from drci_ros.core.rotations import Vector3, rotate_in_plane

FISHEYE_MODEL = "equidistant"
FISHEYE_COEFFICIENT_COUNT = 4
MAX_COEFFICIENT_COUNT = 14
# In lower case, without separators. OpenCV's pinhole models are prefixes of one coefficient list.
PINHOLE_MODEL_NAMES = (
    "plumbbob",
    "rationalpolynomial",
    "radtan",
    "radialtangential",
    "brownconrady",
)
FISHEYE_MODEL_NAMES = (FISHEYE_MODEL, "equi", "fisheye", "kannalabrandt", "kannalabrandt4")
# The lengths that OpenCV accepts, and ROS's name for each.
PINHOLE_MODELS_BY_LENGTH = {5: "plumb_bob"} | dict.fromkeys((8, 12, 14), "rational_polynomial")
MAX_NEWTON_ITERATIONS = 12
# In normalised image coordinates.
NEWTON_TOLERANCE = 1e-7
# Enough for bisection alone to reach the tolerance.
MAX_FISHEYE_ITERATIONS = 50
FISHEYE_TOLERANCE_RADIANS = 1e-12


def normalise_distortion(name: str, coefficients: Sequence[float]) -> tuple[str, tuple[float, ...]]:
    """Returns ROS's name for the model, and the shortest standard list of equal `coefficients`.

    Raises CameraModelError if the model is unknown or has fewer terms, unless those are all zero.
    """
    key = re.sub(r"[\W_]", "", name.lower())
    used_count = max((index for index, value in enumerate(coefficients, 1) if value), default=0)
    is_fisheye = key in FISHEYE_MODEL_NAMES
    if used_count and not is_fisheye and key not in PINHOLE_MODEL_NAMES:
        raise CameraModelError(
            f"unsupported distortion_model {name!r}; expected one of plumb_bob, "
            f"rational_polynomial, {FISHEYE_MODEL}",
            code=FaultCode.DISTORTION_MODEL_UNSUPPORTED,
        )
    models = {FISHEYE_COEFFICIENT_COUNT: FISHEYE_MODEL} if is_fisheye else PINHOLE_MODELS_BY_LENGTH
    for length, model in models.items():
        if used_count <= length:
            return model, (*map(float, coefficients[:used_count]), *[0.0] * (length - used_count))
    raise CameraModelError(
        f"distortion_model {name!r} has at most {max(models)} coefficients, but coefficient "
        f"{used_count} is not zero",
        code=FaultCode.DISTORTION_MODEL_UNSUPPORTED,
    )


def undistort_point(image_x: float, image_y: float, coefficients: Sequence[float]) -> Vector3:
    """Returns the ray (x, y, 1), by Newton's method. Raises CameraModelError."""
    padding = (0.0,) * (MAX_COEFFICIENT_COUNT - len(coefficients))
    k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3, s4, tilt_x, tilt_y = *coefficients, *padding
    if tilt_x or tilt_y:
        image_x, image_y = _remove_sensor_tilt(image_x, image_y, tilt_x, tilt_y)
    x, y = image_x, image_y
    for _ in range(MAX_NEWTON_ITERATIONS):
        r2 = x * x + y * y
        if not (denominator := 1 + r2 * (k4 + r2 * (k5 + r2 * k6))):
            break
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / denominator
        error_x = image_x - (x * radial + 2 * x * (p1 * y + p2 * x) + r2 * (p2 + s1 + s2 * r2))
        error_y = image_y - (y * radial + 2 * y * (p1 * y + p2 * x) + r2 * (p1 + s3 + s4 * r2))

        # The derivatives with respect to r2, and from them the Jacobian.
        radial_slope = (
            k1 + r2 * (2 * k2 + 3 * r2 * k3) - radial * (k4 + r2 * (2 * k5 + 3 * r2 * k6))
        ) / denominator
        slope_x = x * radial_slope + p2 + s1 + 2 * s2 * r2
        slope_y = y * radial_slope + p1 + s3 + 2 * s4 * r2
        xx, xy = radial + 2 * (p1 * y + 2 * p2 * x + x * slope_x), 2 * (p1 * x + y * slope_x)
        yx, yy = 2 * (p2 * y + x * slope_y), radial + 2 * (p2 * x + 2 * p1 * y + y * slope_y)
        determinant = xx * yy - xy * yx
        if not determinant > 0 or xx + yy < 0:
            break
        if math.hypot(error_x, error_y) < NEWTON_TOLERANCE:
            return x, y, 1.0
        x += (yy * error_x - xy * error_y) / determinant
        y += (xx * error_y - yx * error_x) / determinant
    raise _create_distortion_error()


def undistort_fisheye_point(x: float, y: float, coefficients: tuple[float, ...]) -> Vector3:
    """Returns the unit ray with the smallest incidence angle. Raises CameraModelError."""
    radius = math.hypot(x, y)
    lower = 0.0
    for upper in _find_monotonic_interval_ends(coefficients):
        if _distort_angle(upper, coefficients)[0] >= radius:
            break
        lower = upper
    else:
        raise _create_distortion_error()
    # Newton's method, with bisection for a step that leaves the bracket.
    angle = min(max(radius, lower), upper)
    for _ in range(MAX_FISHEYE_ITERATIONS):
        distorted, slope = _distort_angle(angle, coefficients)
        lower, upper = (angle, upper) if distorted < radius else (lower, angle)
        step = (radius - distorted) / slope if slope > 0 else math.inf
        angle = angle + step if lower <= angle + step <= upper else (lower + upper) / 2
        if abs(step) < FISHEYE_TOLERANCE_RADIANS:
            break
    scale = math.sin(angle) / (radius or 1)
    return x * scale, y * scale, math.cos(angle)


def _remove_sensor_tilt(x: float, y: float, tilt_x: float, tilt_y: float) -> tuple[float, float]:
    z = math.cos(tilt_y) * math.cos(tilt_x)
    z, x = rotate_in_plane(z, x - math.sin(tilt_y) * math.cos(tilt_x), tilt_y)
    y, z = rotate_in_plane(y + math.sin(tilt_x), z, tilt_x)
    if not z > 0:
        raise _create_distortion_error()
    return x / z, y / z


def _distort_angle(angle: float, coefficients: tuple[float, ...]) -> tuple[float, float]:
    """Returns the fisheye image radius at the incidence `angle`, and its derivative."""
    k1, k2, k3, k4 = coefficients
    a2 = angle * angle
    radius = angle * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4))))
    return radius, 1 + a2 * (3 * k1 + a2 * (5 * k2 + a2 * (7 * k3 + a2 * 9 * k4)))


@lru_cache(maxsize=4)
def _find_monotonic_interval_ends(coefficients: tuple[float, ...]) -> list[float]:
    """Returns the angles below pi where the fisheye radius has an extremum, and then pi."""
    # Rounding prevents a near-zero coefficient from overflowing the root finder.
    slope_coefficients = np.round([1, *coefficients], 12) * (1, 3, 5, 7, 9)
    squared_angles = np.roots(slope_coefficients[::-1])
    angles = [math.sqrt(root.real) for root in squared_angles if not root.imag and root.real > 0]
    return [*sorted(angle for angle in angles if angle < math.pi), math.pi]


def _create_distortion_error() -> CameraModelError:
    return CameraModelError(
        "camera_info's distortion is not invertible at the target's pixel",
        code=FaultCode.DISTORTION_NOT_INVERTIBLE,
    )
