import math
from unittest.mock import patch

import pytest

from drci_ros.control import latency
from drci_ros.control.state_history import AttitudeHistory
from drci_ros.core.rotations import convert_euler_to_quaternion
from drci_ros.core.time import ClockReading

LATENCY_SECONDS = 0.2


def estimate_latencies(amplitude_radians):
    """The camera pans sinusoidally in front of a stationary target."""
    attitudes = AttitudeHistory(is_inverted=False)
    estimator, estimates = latency.LatencyEstimator(attitudes), []
    for index in range(150):
        stamp = 100 + index / 50
        pan, capture_pan = (
            amplitude_radians * math.sin(5 * time) for time in (stamp, stamp - LATENCY_SECONDS)
        )
        rotation = convert_euler_to_quaternion(pan)
        attitudes.add_gimbal_attitude(stamp, rotation, ClockReading(stamp, stamp))
        direction = math.cos(capture_pan), -math.sin(capture_pan), 0
        estimates.append(estimator.update_estimate(stamp, direction, 0, 0.1))
    return [estimate for estimate in estimates if estimate is not None]


@pytest.mark.parametrize("amplitude_radians", [0, 0.003, 0.006, 0.009, 0.012, 0.02, 0.3])
def test_skipping_a_slow_rotation_changes_no_estimate(amplitude_radians):
    estimates = estimate_latencies(amplitude_radians)
    with patch.object(latency, "MIN_ROTATION_RADIANS", 0):
        assert estimate_latencies(amplitude_radians) == estimates
    if amplitude_radians >= 0.02:
        assert estimates[-1] == pytest.approx(LATENCY_SECONDS)
