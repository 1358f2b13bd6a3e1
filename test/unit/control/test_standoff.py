"""The stand-off margin's formula, against the simulated dynamics."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.control.standoff import StandoffModel, compute_braking_distance, compute_braking_time
from drci_ros.simulation.vehicle import AIRBORNE_STATE, FACTORY_DYNAMICS, VelocityModel

SPEEDS = st.floats(-5, 5)


@pytest.mark.parametrize("firmware_name", FACTORY_DYNAMICS)
@pytest.mark.parametrize("speed", [1, 2, 3, 5])
def test_braking_estimate_covers_the_simulated_stop(firmware_name, speed):
    model = VelocityModel(FACTORY_DYNAMICS[firmware_name])
    model.advance_time(speed, 30)
    distance = model.advance_time(0, compute_braking_time(speed, AIRBORNE_STATE)).real
    assert model.velocity.real < 0.25
    assert distance < compute_braking_distance(speed, AIRBORNE_STATE) + 0.2


@given(requested_speed=SPEEDS, measured_speed=SPEEDS, available_margin=st.floats(-5, 30))
def test_limited_speed_is_the_highest_that_fits(requested_speed, measured_speed, available_margin):
    model = StandoffModel(AIRBORNE_STATE, 0.2, measured_speed, abs(measured_speed))
    speed = model.limit_closing_speed(requested_speed, available_margin, -5)
    assert -5 <= speed <= requested_speed
    assert speed == -5 or model.compute_margin(speed) <= available_margin
    assert speed == requested_speed or model.compute_margin(speed + 0.02) > available_margin


@pytest.mark.parametrize(
    "changes",
    [
        {"latency_seconds": 0.4},
        {"measured_closing_speed": 2.0},
        {"ground_speed": 4.0},
        {"vehicle_state": replace(AIRBORNE_STATE, command_timeout=3.0)},
        {"vehicle_state": replace(AIRBORNE_STATE, braking_deceleration=1.0)},
        {"vehicle_state": replace(AIRBORNE_STATE, braking_jerk=2.0)},
    ],
)
def test_margin_grows_with_each_adverse_input(changes):
    model = StandoffModel(AIRBORNE_STATE, 0.2, 1.0, 1.0)
    assert model._replace(**changes).compute_margin(1) > model.compute_margin(1) + 0.5
