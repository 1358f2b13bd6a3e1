"""The velocity model against speeds that were measured on the firmwares' simulator builds."""

import pytest

from drci_ros.simulation.vehicle import FACTORY_DYNAMICS, PX4_POSITION_MODE_DYNAMICS, VelocityModel

ARDUPILOT, PX4 = FACTORY_DYNAMICS["ardupilot"], FACTORY_DYNAMICS["px4"]


@pytest.mark.parametrize(
    ("dynamics", "initial_speed", "setpoint", "expected_speeds", "tolerance"),
    [
        (ARDUPILOT, 0, 2, [0.23, 1.16, 1.90], 0.1),
        (ARDUPILOT, 3, 0, [2.78, 1.84, 0.31], 0.1),
        (ARDUPILOT, 2, -2, [1.76, 0.79, -1.27], 0.2),
        (PX4, 3.07, 0, [1.87, 0.84, -0.02], 0.3),
        (PX4, 2, -2, [0.60, -0.78, -1.70], 0.3),
        # The simulator's default drag, which makes the aircraft creep after a zero setpoint.
        (PX4._replace(drag_coefficient=0.8), 2.62, 0, [1.58, 0.99, 0.65], 0.3),
        (PX4_POSITION_MODE_DYNAMICS, 2.95, 0, [2.67, 1.62, 0.46], 0.3),
    ],
)
def test_step_response(dynamics, initial_speed, setpoint, expected_speeds, tolerance):
    """`expected_speeds` are at 0.4, 0.8 and 1.6 s after the step."""
    model, speeds = VelocityModel(dynamics), []
    model.advance_time(initial_speed, 40)
    for interval_seconds in (0.4, 0.4, 0.8):
        model.advance_time(setpoint, interval_seconds)
        speeds.append(model.velocity.real)
    assert speeds == pytest.approx(expected_speeds, abs=tolerance)
