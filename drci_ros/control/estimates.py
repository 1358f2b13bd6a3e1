"""Positions and velocities with their covariances. All axes are east, north and up."""

import math
from typing import NamedTuple

from drci_ros.core.rotations import Vector3

Covariance = tuple[float, ...]
"""A 3x3 matrix in row-major order."""

# The 95% quantile of the chi-squared distribution with two degrees of freedom.
CHI_SQUARED_95 = -2 * math.log(0.05)


class VectorEstimate(NamedTuple):
    """A position in metres, or a velocity in m/s."""

    mean: Vector3
    covariance: Covariance


class GeodeticFix(NamedTuple):
    """A position on WGS 84, in degrees.

    Attributes:
        altitude: Metres above the ellipsoid, not above mean sea level; NaN if it is unknown.
    """

    latitude: float
    longitude: float
    altitude: float
    covariance: Covariance


class TargetEstimate(NamedTuple):
    """The point on the ground below the target's centre, at the capture time of one image.

    Attributes:
        position: In the frame of `vehicle_position`. Its covariance excludes the GPS error.
        fix: None without a GPS fix. Its covariance includes the vehicle's GPS error.
    """

    position: VectorEstimate
    velocity: VectorEstimate
    fix: GeodeticFix | None


class ErrorEllipse(NamedTuple):
    """The horizontal region that contains the true value with a probability of 95%.

    Attributes:
        orientation: Of the major axis, in radians counterclockwise from east.
    """

    semi_major_axis: float
    semi_minor_axis: float
    orientation: float

    @classmethod
    def from_covariance(cls, covariance: Covariance) -> "ErrorEllipse":
        east_variance, cross_term, north_variance = covariance[0], covariance[1], covariance[4]
        mean, difference = (
            (east_variance + north_variance) / 2,
            (east_variance - north_variance) / 2,
        )
        spread = math.hypot(difference, cross_term)
        return cls(
            math.sqrt(CHI_SQUARED_95 * (mean + spread)),
            math.sqrt(CHI_SQUARED_95 * max(mean - spread, 0)),
            math.atan2(cross_term, difference) / 2,
        )


def build_diagonal_covariance(horizontal_error: float, vertical_error: float) -> Covariance:
    """The arguments are standard deviations along one axis."""
    variance = horizontal_error**2
    return variance, 0.0, 0.0, 0.0, variance, 0.0, 0.0, 0.0, vertical_error**2


# For a GPS receiver that does not report its accuracy.
DEFAULT_GPS_COVARIANCE = build_diagonal_covariance(2.5, 5.0)
