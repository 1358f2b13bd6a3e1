"""GimbalController in closed loop with the MAVLink node's logic and the mock mounts."""

import math

import numpy as np
import pytest
from support.harnesses.gimbal_loop import (
    DEPRESSION_RADIANS,
    IdealTracker,
    MavlinkGimbal,
    build_controller,
    build_crossing_path,
    compute_ground_position,
    run_gimbal_loop,
)

from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.core.faults import FaultCode
from drci_ros.simulation.gimbal import SimulatedGimbal

FULL_TURN_LIMITS = GimbalLimits(-math.pi, math.pi)
INITIAL_PAN = math.radians(165)


def compute_position_past_the_tail(time):
    return compute_ground_position(INITIAL_PAN + 0.2 * time)


def run_near_pan_limit(controller, path, duration_seconds, limits=FULL_TURN_LIMITS, **options):
    """Returns the log, and the pan angles in degrees."""
    controller.set_mount_limits(limits)
    angle_limits = (limits.min_pan, -1), (limits.max_pan, 2)
    gimbal = SimulatedGimbal(np.array([INITIAL_PAN, DEPRESSION_RADIANS]), angle_limits=angle_limits)
    log = run_gimbal_loop(controller, path, duration_seconds, gimbal=gimbal, **options)
    return log, np.array(log.angles)[:, 0]


@pytest.mark.parametrize(
    "mount", ["ardupilot-servo", "ardupilot-siyi", "px4-servo", "px4-servo-sticks"]
)
def test_target_stays_centred_while_the_vehicle_tilts(mount):
    gimbal = MavlinkGimbal(
        mount,
        {"MNT_RANGE_PITCH": 180.0},
        pan=2,
        tilt=lambda time: (0.2 * math.sin(2 * time), 0.25 * math.sin(1.3 * time)),
    )
    log = run_gimbal_loop(
        build_controller(), lambda _: compute_ground_position(2), 3, gimbal=gimbal
    )
    assert log.get_max_error_after(1) < 2


@pytest.mark.parametrize("time_constant_seconds", [0.06, 0.35])
def test_setpoints_track_as_well_as_rates(time_constant_seconds):
    rate_gimbal = SimulatedGimbal(np.array([0, DEPRESSION_RADIANS]), time_constant_seconds)
    angle_gimbal = MavlinkGimbal("px4-mavlink")
    angle_gimbal.mock.time_constant_seconds = time_constant_seconds
    rate_log, angle_log = (
        run_gimbal_loop(build_controller(), build_crossing_path(20), 3, gimbal=gimbal)
        for gimbal in (rate_gimbal, angle_gimbal)
    )
    assert max(angle_log.errors) <= max(rate_log.errors)
    # Only the MAVLink gimbal's attitudes have a latency.
    assert angle_log.get_max_error_after(1.5) < rate_log.get_max_error_after(1.5) + 0.4


@pytest.mark.parametrize("mount", ["ardupilot-servo", "px4-pwm"])
def test_target_is_found_again_after_an_unwind(mount):
    gimbal, controller = MavlinkGimbal(mount, pan=INITIAL_PAN), build_controller()
    controller.set_mount_limits(gimbal.limits)
    log = run_gimbal_loop(controller, compute_position_past_the_tail, 7.5, gimbal=gimbal)
    assert log.get_max_error_after(7) < 1


def test_unwind_keeps_up_with_a_vehicle_that_yaws():
    log, _ = run_near_pan_limit(
        build_controller(),
        lambda _: compute_ground_position(INITIAL_PAN),
        15,
        heading=lambda time: -0.7 * time,
    )
    assert log.get_max_error_after(14.5) < 1


def test_target_that_crosses_the_limit_repeatedly_causes_one_unwind():
    _, pans = run_near_pan_limit(
        build_controller(),
        lambda time: compute_ground_position(math.pi - 0.26 * math.cos(time)),
        14,
    )
    assert np.count_nonzero(np.diff(np.sign(pans))) == 1


def test_gimbal_holds_and_gives_the_reason_if_its_range_is_too_small():
    controller = build_controller()
    _, pans = run_near_pan_limit(
        controller, compute_position_past_the_tail, 2.5, GimbalLimits(-2, 3)
    )
    assert pans[-1] == pytest.approx(math.degrees(3), abs=0.5)
    assert controller.limit_fault.detail == "holding at the pan limit of 172 degrees"


@pytest.mark.parametrize("event", ["stop", "selection", "frame timeout", "search timeout"])
def test_unwind_ends(event):
    controller, tracker = build_controller(), IdealTracker()

    def lose_target_during_the_unwind(camera, position, heading, time):
        if time < 2.5:
            return tracker(camera, position, heading, time)
        if event == "stop":
            controller.end_track()
        elif event == "selection":
            controller.line_of_sight.track_id = "2"
        elif event == "frame timeout":
            controller.frame_watchdog.timeout_seconds = -1
        return None

    _, pans = run_near_pan_limit(
        controller, compute_position_past_the_tail, 9, tracker=lose_target_during_the_unwind
    )
    assert controller.fault.code is FaultCode.NO_TARGET
    assert pans[-1] < -100 if event == "search timeout" else 60 < pans[-1] < 150


@pytest.mark.parametrize(
    ("initial_degrees", "final_degrees"), [(118, -165), (-89, -165), (179, -172), (100, -179.9)]
)
def test_pan_step_by_the_operator_is_not_taken_for_passing_the_tail(initial_degrees, final_degrees):
    gimbal = MavlinkGimbal("px4-pwm", pan=math.radians(initial_degrees))
    controller, tracker = build_controller(), IdealTracker()
    controller.set_mount_limits(gimbal.limits)

    def select_after_the_step(camera, position, heading, time):
        if 0.2 < time < 0.3:
            gimbal.mock.point_at(-DEPRESSION_RADIANS, -math.radians(final_degrees))
        return tracker(camera, position, heading, time) if time > 0.6 else None

    position = compute_ground_position(math.radians(-160))
    log = run_gimbal_loop(
        controller, lambda _: position, 2.5, gimbal=gimbal, tracker=select_after_the_step
    )
    assert log.get_max_error_after(2) < 1


def test_servo_mount_holds_at_its_stop_while_the_vehicle_tilts():
    gimbal = MavlinkGimbal(
        "ardupilot-servo", pan=3.1, tilt=lambda time: (0.3, 0.3 * math.sin(3 * time))
    )
    controller = build_controller()
    controller.set_mount_limits(gimbal.limits)
    log = run_gimbal_loop(controller, lambda _: compute_ground_position(3.14), 3, gimbal=gimbal)
    assert np.array(log.angles)[:, 0].min() > 165
