"""Settings that change while the controllers run in closed loop, in simulated time."""

import math

import numpy as np
import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.follow import build_moving_harness
from support.harnesses.follow_loop import FollowSimulation, build_path
from support.harnesses.gimbal_loop import (
    build_controller,
    build_crossing_path,
    compute_ground_position,
    run_gimbal_loop,
)
from support.harnesses.mavlink import MavlinkHarness, build_command

from drci_ros.control.follow import FOLLOW_PERIOD_SECONDS
from drci_ros.control.gimbal import GIMBAL_PERIOD_SECONDS
from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.control.heading import HeadingController
from drci_ros.control.settings import FollowSettings, GimbalSettings, LineOfSightSettings
from drci_ros.mavlink.settings import MavlinkSettings

FOLLOW_CHANGE_SECONDS = 7


def call_during_path(path, call_seconds, callback):
    """Returns `path`, which also calls `callback` once when the simulation reaches the time."""
    pending_callbacks = [callback]

    def get_position(time):
        if time >= call_seconds and pending_callbacks:
            pending_callbacks.pop()()
        return path(time)

    return get_position


def run_gimbal_with_change(initial, changes, path, change_seconds, duration_seconds):
    controller = build_controller(**initial)
    settings = GimbalSettings(**initial | changes)
    path = call_during_path(path, change_seconds, lambda: controller.update_settings(settings))
    return run_gimbal_loop(controller, path, duration_seconds)


def compute_max_acceleration(rates):
    return abs(np.diff(rates, axis=0)).max() / GIMBAL_PERIOD_SECONDS


def test_raised_gain_takes_effect_within_a_second_and_keeps_the_acceleration_limit():
    initial = {"gimbal_gain": 1.0, "gimbal_feed_forward": 0.0}
    log = run_gimbal_with_change(initial, {"gimbal_gain": 8.0}, build_crossing_path(12), 3, 5)
    assert np.interp(3, log.times, log.errors) > 10
    assert log.get_max_error_after(4) < 4
    assert compute_max_acceleration(log.rates) <= 400 + 1e-6


def test_lowered_gimbal_rate_is_reached_by_the_acceleration_limit():
    log = run_gimbal_with_change({}, {"max_gimbal_rate": 5.0}, build_crossing_path(30), 2, 2.5)
    assert log.rates[-30][0] > 30
    assert log.rates[-15][0] == pytest.approx(5)
    assert compute_max_acceleration(log.rates) <= 400 + 1e-6


def test_lowered_gimbal_acceleration_does_not_overshoot_a_pan_limit():
    changes = {"max_gimbal_acceleration": 10.0}
    log = run_gimbal_with_change({"max_pan": 60.0}, changes, build_crossing_path(30), 1.3, 2.2)
    assert max(pan for pan, _ in log.angles) < 61
    assert compute_max_acceleration(log.rates[-30:]) <= 10 + 1e-6


def test_tightened_tilt_limit_moves_the_gimbal_inside_it():
    log = run_gimbal_with_change(
        {}, {"min_tilt": -28.0}, lambda _: compute_ground_position(0), 1, 3
    )
    assert log.angles[-1][1] == pytest.approx(28, abs=0.5)


@pytest.mark.parametrize("camera_delay", [0.0, 0.3])
def test_changed_camera_delay_does_not_interrupt_steering(camera_delay):
    controller, delays = build_controller(), []

    def change_delay():
        controller.line_of_sight.update_settings(LineOfSightSettings(camera_delay))
        delays.append(controller.line_of_sight.delay_seconds)

    log = run_gimbal_loop(controller, call_during_path(build_crossing_path(20), 3, change_delay), 6)
    assert delays == [camera_delay]
    assert np.ptp(np.array(log.rates)[-160:-140, 0]) < 8
    # The value is wrong by up to 0.2 s, until a measurement replaces it.
    assert log.get_max_error_after(3) < 10
    assert log.get_max_error_after(5.5) < 2


def run_follow_with_change(**changes):
    settings = FollowSettings().apply_changes(changes, is_following=True)
    path = call_during_path(
        build_path((1, 0, 0), (60, 2, 0)),
        FOLLOW_CHANGE_SECONDS,
        lambda: simulation.supervisor.update_settings(settings),
    )
    simulation = FollowSimulation(path, distance=16, height=12)
    simulation.run_for(FOLLOW_CHANGE_SECONDS + 6)
    forward_speeds = simulation.commands[simulation.times > FOLLOW_CHANGE_SECONDS - 0.1, 0]
    assert forward_speeds[0] > 1.5
    return simulation, forward_speeds


def test_lowered_max_speed_is_reached_by_the_acceleration_limit():
    simulation, speeds = run_follow_with_change(max_speed=1)
    assert abs(np.diff(speeds)).max() <= 2.05 * FOLLOW_PERIOD_SECONDS
    assert speeds[40:].max() <= 1
    assert simulation.events == ["Follow started"]


def test_raised_stand_off_increases_the_distance_without_a_step():
    simulation, speeds = run_follow_with_change(stand_off=18)
    assert abs(np.diff(speeds)).max() <= 2.05 * FOLLOW_PERIOD_SECONDS
    assert simulation.distances[-1] > 24
    assert simulation.events == ["Follow started"]


@pytest.mark.parametrize(
    ("changes", "reason"), [({"min_height": 15}, "too low"), ({"leash": 5}, "end of the leash")]
)
def test_limit_that_the_aircraft_already_violates_ends_following(changes, reason):
    simulation, _ = run_follow_with_change(**changes)
    assert simulation.events[-1] == f"Follow ended: {reason}"


def test_lowered_longest_loss_applies_to_a_hold_in_progress():
    harness = build_moving_harness()
    harness.track_id = None
    harness.run_for(1)
    assert harness.follow_state == "holding"
    harness.supervisor.update_settings(FollowSettings(longest_loss=0.5))
    harness.run_for()
    assert harness.follow_state == "parked"


def test_yaw_rate_brakes_to_a_lowered_limit_with_the_previous_acceleration():
    controller = HeadingController(0, 1.0)

    def run_cycles(count):
        return [controller.compute_yaw_rate(2, GimbalLimits(), 0.025) for _ in range(count)]

    assert run_cycles(40)[-1] == 1
    controller.max_yaw_rate = 0.02
    rates = run_cycles(21)
    assert (rates[0], rates[-1]) == pytest.approx((0.95, 0.02))


def test_lowered_speed_limit_of_the_link_has_no_step_and_applies_within_a_second():
    harness = MavlinkHarness().enter_velocity_mode().run_for(0.5, velocity=(3, 0, 0, 0))
    harness.companion.update_settings(MavlinkSettings(speed_limit=1), harness.now)
    start_index = len(harness.autopilot.setpoints) - 1
    harness.run_for(1, velocity=(3, 0, 0, 0))
    speeds = [setpoint.velocity[0] for setpoint in harness.autopilot.setpoints[start_index:]]
    assert (speeds[0], speeds[-1]) == pytest.approx((3, 1))
    assert abs(np.diff(speeds)).max() < 0.2
    harness.run_for(0.02, velocity=(0, 0, 0, 0))
    assert not any(harness.autopilot.setpoints[-1].velocity)


def test_lowered_gimbal_rate_limit_of_the_link_slows_the_gimbal():
    harness = MavlinkHarness().run_for(1).add_result().run_for(1, rates=(0.5, 0))
    harness.companion.update_settings(MavlinkSettings(gimbal_rate_limit=10), harness.now)
    initial_yaw = harness.run_for(1.5, rates=(0.5, 0)).gimbal.yaw
    final_yaw = harness.run_for(1, rates=(0.5, 0)).gimbal.yaw
    assert math.degrees(initial_yaw - final_yaw) == pytest.approx(10, abs=1)


def test_changed_downlink_delay_applies_to_the_next_selection():
    harness = MavlinkHarness().run_for(1).add_result(stamp=50 * 10**9)
    harness.companion.update_settings(MavlinkSettings(downlink_delay=1), harness.now)
    harness.execute_command(build_command(mav.MAV_CMD_CAMERA_TRACK_POINT, 0.5, 0.5))
    assert harness.selections[-1][1] == 49 * 10**9
