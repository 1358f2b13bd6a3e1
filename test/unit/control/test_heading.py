"""Follow-me's yaw control, with an aircraft that applies the yaw rate at once."""

import math

import numpy as np
import pytest

from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.control.heading import HeadingController
from drci_ros.core.rotations import wrap_angle


@pytest.mark.parametrize(
    ("pan_range", "initial_pan", "current_pan", "expected_pan"),
    [
        ((-math.inf, math.inf), 170, 200, 170),
        ((-180, 180), 60, 20, 60),
        ((-180, 180), 170, 170, 135),
        ((-180, 180), -170, -190, -135),
        ((-180, 180), 130, -130, 130),
        ((-30, 30), 25, 25, 0),
        ((0, 270), 200, 260, 200),
        ((0, 0), 10, 10, 0),
    ],
)
def test_pan_settles_without_passing_a_limit(pan_range, initial_pan, current_pan, expected_pan):
    """All angles are in degrees, and are not wrapped."""
    controller = HeadingController(math.radians(initial_pan), math.radians(45))
    limits = GimbalLimits(*np.radians(pan_range))
    for pan in np.radians(np.linspace(initial_pan, current_pan, 10)):
        controller.compute_yaw_rate(wrap_angle(pan), limits, 0)
    for _ in range(500):
        pan -= 0.025 * controller.compute_yaw_rate(wrap_angle(pan), limits, 0.025)
    assert math.degrees(pan) == pytest.approx(expected_pan, abs=1)
