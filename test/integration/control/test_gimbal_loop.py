"""GimbalController in closed loop with an ideal tracker, and under random event sequences."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.harnesses.gimbal_loop import (
    DEPRESSION_RADIANS,
    DRONE_POSITION,
    IdealTracker,
    build_controller,
    build_crossing_path,
    compute_ground_position,
    run_gimbal_loop,
)

from drci_ros.control.gimbal import GimbalRates
from drci_ros.core.rotations import convert_euler_to_matrix, convert_euler_to_quaternion
from drci_ros.core.time import ClockReading
from drci_ros.simulation.gimbal import SimulatedGimbal

CROSSING_PATH = build_crossing_path(20)


def build_stationary_path(azimuth_degrees):
    return lambda _: compute_ground_position(math.radians(azimuth_degrees))


def compute_step_position(time):
    return compute_ground_position(math.radians(10 * (time > 1)))


def compute_oscillating_position(time):
    return compute_ground_position(0.3 * math.sin(1.5 * time) + 0.05 * math.sin(7 * time))


def compute_out_and_back_position(time):
    return compute_ground_position(math.radians(np.interp(time, [0, 2, 4, 6], [0, 40, 40, 0])))


def get_pan_angles(log):
    return np.array(log.angles)[:, 0]


def test_frozen_video_during_a_turn_stops_the_gimbal():
    tracker, bearings = IdealTracker(), []

    def repeat_bearing_after_2_seconds(camera, position, heading, time):
        bearings.append(tracker(camera, position, heading, time) if time < 2 else bearings[-1])
        return bearings[-1]

    controller = build_controller()
    log = run_gimbal_loop(controller, CROSSING_PATH, 4, tracker=repeat_bearing_after_2_seconds)
    pan_angles = get_pan_angles(log)
    assert pan_angles[-1] - pan_angles[60] < 7
    assert "frozen" in controller.fault.detail


def test_step_response_overshoots_by_less_than_10_percent():
    log = run_gimbal_loop(build_controller(), compute_step_position, 4)
    assert 9.8 < get_pan_angles(log).max() < 11


@pytest.mark.parametrize("frame_rate", [30, 10])
@pytest.mark.parametrize("delay", [0.0, 0.25, 0.35])
def test_misconfigured_camera_delay_is_measured(delay, frame_rate):
    controller, path = build_controller(), build_stationary_path(15)
    log = run_gimbal_loop(controller, path, 6, delay=delay, frame_rate=frame_rate)
    assert controller.line_of_sight.measured_delay_seconds == pytest.approx(delay, abs=0.021)
    assert log.get_max_error_after(5) < 0.5


@pytest.mark.parametrize("burst_length", [2, 3])
def test_loop_is_stable_when_frames_arrive_in_bursts(burst_length):
    log = run_gimbal_loop(build_controller(), CROSSING_PATH, 6, burst_length=burst_length)
    assert log.get_max_error_after(3) < 1.5


def test_oscillating_target_does_not_change_the_delay_estimate():
    controller = build_controller()
    run_gimbal_loop(controller, compute_oscillating_position, 10)
    assert controller.line_of_sight.delay_seconds == 0.1


@pytest.mark.parametrize(
    ("attitude_rate", "delay", "max_error"), [(5, 0.1, 1.0), (0, 0.1, 0.3), (0, 0.25, 0.3)]
)
def test_loop_converges_with_slow_or_missing_attitude(attitude_rate, delay, max_error):
    path = build_stationary_path(20)
    log = run_gimbal_loop(build_controller(), path, 7, attitude_rate=attitude_rate, delay=delay)
    assert log.get_max_error_after(6) < max_error


@pytest.mark.parametrize(("inverted", "reports_roll"), [(True, False), (False, True), (True, True)])
def test_loop_converges_with_an_inverted_mount(inverted, reports_roll):
    controller = build_controller(inverted=inverted)
    log = run_gimbal_loop(
        controller, CROSSING_PATH, 4, image_roll=math.pi, reports_roll=reports_roll
    )
    assert log.get_max_error_after(1.5) < 1


def test_vehicle_yaw_rate_is_compensated():
    path = build_stationary_path(0)
    log = run_gimbal_loop(
        build_controller(), path, 12, heading=lambda time: math.radians(40) * time
    )
    assert log.get_max_error_after(2) < 0.5


def test_gimbal_brakes_before_a_configured_limit_and_recovers():
    controller = build_controller(min_pan=-20, max_pan=20)
    log = run_gimbal_loop(controller, compute_out_and_back_position, 7.5)
    assert 19 < get_pan_angles(log).max() < 21
    assert np.abs(log.rates[150:190]).max() < 3
    assert log.get_max_error_after(7) < 1


def test_unconfigured_limit_causes_no_windup():
    angle_limits = (-1, -1), (math.radians(20), 2)
    gimbal = SimulatedGimbal(np.array([0, DEPRESSION_RADIANS]), angle_limits=angle_limits)
    log = run_gimbal_loop(build_controller(), compute_out_and_back_position, 7.5, gimbal=gimbal)
    assert log.get_max_error_after(5.6) < 4


def test_target_at_nadir_does_not_spin_the_gimbal():
    gimbal = SimulatedGimbal(np.array([0, math.radians(80)]))
    log = run_gimbal_loop(build_controller(), lambda _: np.array([0.05, 0.05]), 6, gimbal=gimbal)
    assert log.get_max_error_after(2) < 0.5
    assert abs(log.angles[-1][0]) < 5


def test_gimbal_pans_away_from_its_limit_when_the_target_passes_underneath():
    gimbal = SimulatedGimbal(np.array([math.radians(100), math.atan2(DRONE_POSITION[2], 10)]))
    forward, left = convert_euler_to_matrix(math.radians(100))[:2, :2].T
    log = run_gimbal_loop(
        build_controller(min_pan=-120, max_pan=120),
        lambda time: (10 - 3 * time) * forward + 0.2 * left,
        9,
        gimbal=gimbal,
    )
    assert log.angles[-1][0] == pytest.approx(-80, abs=3)


ANY_FLOAT = st.floats() | st.floats(-1, 1)
EULER_ANGLES = st.tuples(*[st.floats(-4, 4)] * 3)
EVENTS = st.one_of(
    st.tuples(st.just("bearing"), st.tuples(ANY_FLOAT, ANY_FLOAT, ANY_FLOAT)),
    st.tuples(st.just("direction"), EULER_ANGLES),
    st.tuples(st.just("direction"), EULER_ANGLES),
    st.tuples(st.sampled_from(["gimbal", "vehicle"]), EULER_ANGLES),
    st.tuples(st.just("track"), st.sampled_from([None, "1", "2"])),
    st.tuples(st.just("clock"), st.floats(-100, 100)),
)
INTERVALS = st.sampled_from([0, 1e-9, 0.02, 0.02, 0.03, 0.1, 0.4])
STAMP_AGES = st.sampled_from([0, 0, 0, 0.05, 0.3, 2, -2])


@given(st.lists(st.tuples(INTERVALS, STAMP_AGES, EVENTS), min_size=30, max_size=120), st.booleans())
def test_rate_and_acceleration_limits_apply_for_any_input(timed_events, has_pan_limit):
    controller = build_controller(
        max_gimbal_rate=30, max_gimbal_acceleration=100, max_pan=90 if has_pan_limit else 180
    )
    time, epoch, previous_rates, bearing_received_at = 0.0, 1000.0, GimbalRates(), -math.inf
    controller.compute_command(ClockReading(epoch, time))
    for interval, stamp_age, (event_type, value) in timed_events:
        time += interval
        epoch += value if event_type == "clock" else 0
        now = ClockReading(epoch + time, time)
        stamp = now.ros_seconds - stamp_age
        if event_type in ("bearing", "direction"):
            is_raw = event_type == "bearing"
            bearing = value if is_raw else tuple(convert_euler_to_matrix(*value)[:, 0].tolist())
            controller.line_of_sight.add_bearing(stamp, bearing, now)
            bearing_received_at = time
        elif event_type == "track":
            controller.line_of_sight.add_tracking_result(stamp, value, now)
        elif event_type != "clock":
            add_attitude = getattr(controller.attitudes, f"add_{event_type}_attitude")
            add_attitude(stamp, convert_euler_to_quaternion(*value), now)
        rates = controller.compute_command(now) or GimbalRates()
        assert np.abs(rates).max() <= math.radians(30)
        if any(rates):
            max_change = math.radians(100) * interval + 1e-9
            assert np.abs(np.subtract(rates, previous_rates)).max() <= max_change
            assert time - bearing_received_at < 0.25
            assert (event_type, value) != ("track", None)
        previous_rates = rates
