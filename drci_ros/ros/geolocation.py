"""Reads the estimates in ROS messages, whether rclpy or a bag made them."""

import math
from typing import Any

from drci_ros.control.estimates import (
    DEFAULT_GPS_COVARIANCE,
    Covariance,
    GeodeticFix,
    VectorEstimate,
)

# The indices of a Covariance's elements in the 6x6 matrix of a pose or a twist.
LINEAR_COVARIANCE_INDICES = (0, 1, 2, 6, 7, 8, 12, 13, 14)


def parse_position_estimate(message: Any) -> VectorEstimate:
    """Takes a PoseWithCovarianceStamped."""
    return _parse_estimate(message.pose.pose.position, message.pose.covariance)


def parse_velocity_estimate(message: Any) -> VectorEstimate:
    """Takes a TwistWithCovarianceStamped."""
    return _parse_estimate(message.twist.twist.linear, message.twist.covariance)


def parse_fix(message: Any) -> GeodeticFix | None:
    """Takes a NavSatFix. Returns None if it has no fix, or its coordinates are invalid."""
    latitude, longitude = float(message.latitude), float(message.longitude)
    if message.status.status < 0 or not (abs(latitude) <= 90 and abs(longitude) <= 360):
        return None
    covariance: Covariance = tuple(map(float, message.position_covariance))
    is_known = message.position_covariance_type and all(map(math.isfinite, covariance))
    if not (is_known and min(covariance[::4]) >= 0):
        covariance = DEFAULT_GPS_COVARIANCE
    return GeodeticFix(latitude, longitude, float(message.altitude), covariance)


def _parse_estimate(vector: Any, covariance: Any) -> VectorEstimate:
    elements = tuple(float(covariance[index]) for index in LINEAR_COVARIANCE_INDICES)
    return VectorEstimate((vector.x, vector.y, vector.z), elements)
