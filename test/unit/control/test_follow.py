"""FollowSupervisor and its state machine, in open loop."""

import math

import numpy as np
import pytest
from support.harnesses.follow import SENSOR_INPUTS, FollowHarness, build_moving_harness

from drci_ros.control.follow import FOLLOW_PERIOD_SECONDS
from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.control.settings import FollowSettings
from drci_ros.control.vehicle_state import BodyVelocity
from drci_ros.core.errors import SettingError
from drci_ros.core.faults import Fault, FaultCode

ZERO = BodyVelocity()


def set_attributes(**values):
    return lambda harness: vars(harness).update(values)


def set_vehicle_state(**values):
    return lambda harness: harness.update_vehicle_state(**values)


def test_no_command_is_sent_until_enabled():
    harness = FollowHarness()
    harness.run_for(2)
    assert set(harness.commands) == {None}


@pytest.mark.parametrize(
    ("autopilot", "manual_mode", "velocity_mode", "ready_command"),
    [("px4", "POSCTL", "OFFBOARD", ZERO), ("ardupilot", "LOITER", "GUIDED", None)],
)
def test_following_starts_in_velocity_mode_and_ends_when_the_pilot_leaves_it(
    autopilot, manual_mode, velocity_mode, ready_command
):
    harness = FollowHarness()
    harness.update_vehicle_state(autopilot=autopilot, mode=manual_mode)
    harness.run_for(0.5)
    assert harness.enable_following() is None
    assert (harness.run_for(2), harness.follow_state) == (ready_command, "ready")
    harness.update_vehicle_state(mode=velocity_mode)
    harness.run_for()
    harness.target = np.array([14.0, 0])
    assert harness.run_for(1).forward > 0.5
    harness.update_vehicle_state(mode=manual_mode)
    assert harness.run_for() is None
    harness.update_vehicle_state(mode=velocity_mode)
    assert harness.run_for(1) is None
    assert harness.events == [
        f"Follow ready: switch to {velocity_mode}",
        "Follow started",
        f"Follow ended: mode is {manual_mode}",
    ]


def test_ready_state_times_out():
    harness = FollowHarness()
    harness.update_vehicle_state(mode="POSCTL")
    harness.run_for(0.5)
    harness.enable_following()
    assert harness.run_for(31) is None
    assert harness.events[-1] == "Follow ended: the mode was not switched"


@pytest.mark.parametrize(
    ("apply_change", "reason"),
    [
        (set_vehicle_state(airborne=False), "not airborne"),
        (set_vehicle_state(armed=False), "not airborne"),
        (set_vehicle_state(autopilot="plane"), "not a PX4 or ArduPilot copter"),
        (set_attributes(stopped_inputs={"state"}), "no vehicle state"),
        (set_attributes(stopped_inputs={"gimbal"}), "no gimbal attitude"),
        (set_attributes(track_id=None), "no target in view"),
        (set_attributes(is_camera_info_live=False), "zoom unknown; see fixed_lens"),
        (set_attributes(pitch=0.1), "target at the image edge"),
        (set_attributes(target=np.array([7.0, 0]), pitch=0.7), "target too near; need 11 m"),
        (set_attributes(target=np.array([60.0, 0]), pitch=0.1), "view too flat to range"),
        (set_attributes(position=np.array([0, 0, 4.5]), pitch=0.3), "too low"),
    ],
)
def test_rejected_enable_reports_a_reason_that_fits_in_statustext(apply_change, reason):
    harness = FollowHarness()
    apply_change(harness)
    harness.run_for(0.5)
    assert harness.enable_following().detail == reason
    assert harness.events == [f"Follow refused: {reason}"]
    assert len(harness.events[0]) <= 50
    assert harness.run_for(1) is None


@pytest.mark.parametrize("input_name", SENSOR_INPUTS)
def test_stale_input_holds_within_300_ms_and_resumes_after_a_short_gap(input_name):
    harness = build_moving_harness()
    harness.stopped_inputs.add(input_name)
    assert harness.run_for(0.275) == ZERO
    assert harness.events[-1].startswith("Follow holding: ")
    harness.stopped_inputs.clear()
    assert 0 < harness.run_for(0.1).forward < 0.25


@pytest.mark.parametrize(
    ("autopilot", "mode", "final_command"),
    [("px4", "OFFBOARD", ZERO), ("ardupilot", "GUIDED", None)],
)
def test_hold_timeout_ends_following_and_only_px4_keeps_zero_setpoints(
    autopilot, mode, final_command
):
    harness = build_moving_harness(autopilot, mode)
    harness.track_id = None
    assert harness.run_for() == ZERO
    assert harness.run_for(3.5) == ZERO
    harness.track_id = "1"
    assert harness.run_for(2) == final_command
    assert harness.events[-1] == "Follow ended: no target in view"
    assert harness.enable_following() is None
    assert harness.run_for(0.1) is not None
    assert harness.follow_state == "following"


def test_reacquisition_beyond_max_jump_ends_following_without_motion():
    harness = build_moving_harness()
    harness.track_id = None
    harness.run_for(1)
    harness.track_id, harness.target = "1", np.array([15.0, 7.0])
    harness.run_for(1)
    assert set(harness.commands[-80:]) == {ZERO}
    assert harness.events[-2:] == [
        "Follow holding: no target in view",
        "Follow ended: target found too far away",
    ]


@pytest.mark.parametrize(("is_lens_fixed", "max_seconds"), [(True, 0.05), (False, 1.6)])
@pytest.mark.parametrize("duration_seconds", [0.05, 2])
def test_switch_to_a_larger_object_at_the_same_position_ends_following(
    is_lens_fixed, max_seconds, duration_seconds
):
    harness = build_moving_harness(fixed_lens=is_lens_fixed)
    harness.commands, harness.target_height = [], 4.5
    harness.run_for(min(duration_seconds, max_seconds))
    harness.target_height = 1.8
    harness.run_for(max_seconds - duration_seconds)
    assert harness.events[-1] == "Follow ended: target found too far away"
    assert max(command.forward for command in harness.commands) < 1e-6


@pytest.mark.parametrize("box_scale", [0.6, 0.8, 1.25, 1.6])
def test_resized_box_does_not_lengthen_the_standoff_range(box_scale):
    """A detector's correction changes the size after the target's height was calibrated."""
    harness = build_moving_harness()
    harness.box_scale = box_scale
    harness.run_for(1)
    estimate = harness.supervisor.controller.range_estimate
    assert estimate.min_distance < 14.5
    assert (estimate.fault is None) == (0.75 < box_scale < 1.3)
    assert estimate.fault or estimate.distance == pytest.approx(14.5, rel=0.05)


def test_zoom_with_a_late_report_does_not_end_following():
    harness = build_moving_harness()
    harness.pitch, harness.zoom = math.atan2(6.1, 14.5), 2.5
    harness.run_for(1)
    harness.reported_zoom = harness.zoom
    assert harness.run_for(3).forward > 1
    assert harness.follow_state == "following"


def test_standoff_range_is_not_overestimated_while_a_zoom_report_lags():
    harness = build_moving_harness()
    harness.pitch, harness.zoom, harness.reported_zoom = 0.27, 1.15, 1.15
    harness.run_for(1.5)
    harness.zoom, harness.reported_zoom = 1.0, 1.08
    harness.run_for()
    controller = harness.supervisor.controller
    assert controller.range_estimate.fault is None
    assert controller.range_estimate.min_distance < 14.5 < controller.range_estimate.distance


@pytest.mark.parametrize(
    ("apply_change", "reason"),
    [
        (set_attributes(track_id="2"), "new target"),
        (lambda harness: setattr(harness, "time", harness.time + 0.6), "follow node stalled"),
        (lambda harness: setattr(harness, "epoch", harness.epoch - 10), "the clock jumped"),
        (lambda harness: setattr(harness, "epoch", harness.epoch + 10), "the clock jumped"),
        (set_attributes(position=np.array([0, 0, 3.9])), "too low"),
        (set_vehicle_state(airborne=False), "not airborne"),
    ],
)
def test_abort_reason_ends_following_in_one_cycle(apply_change, reason):
    harness = build_moving_harness()
    apply_change(harness)
    assert harness.run_for() == ZERO
    assert harness.events[-1] == f"Follow ended: {reason}"


def test_vehicle_state_timeout_ends_setpoints_to_trigger_the_autopilot_failsafe():
    harness = build_moving_harness()
    harness.stopped_inputs.add("state")
    assert harness.run_for(2.3) == ZERO
    assert harness.run_for(1.1) is None


def test_long_stall_is_not_reported_as_a_missing_vehicle_state():
    harness = build_moving_harness()
    harness.time += 3
    harness.stopped_inputs = {"state", *SENSOR_INPUTS}
    assert harness.run_for() == ZERO
    assert harness.events[-1] == "Follow ended: follow node stalled"


@pytest.mark.parametrize("input_name", SENSOR_INPUTS)
def test_input_timeout_after_a_late_cycle_is_reported_as_overload(input_name):
    harness = build_moving_harness()
    harness.time += 0.2
    harness.stopped_inputs.add(input_name)
    assert harness.run_for(0.1) == ZERO
    assert harness.events[-1] == "Follow holding: computer overloaded"
    harness.run_for(3.5)
    assert harness.events[-1].startswith(("Follow ended: no ", "Follow ended: detections"))


@pytest.mark.parametrize(
    ("command_timeout", "closing_speed", "expected_reason"),
    [(1, 0, "None"), (3, 0, "target too near; need 15 m"), (1, 2.5, "target too near; need 14 m")],
)
def test_enable_distance_depends_on_the_timeout_and_the_measured_speed(
    command_timeout, closing_speed, expected_reason
):
    harness = FollowHarness()
    harness.update_vehicle_state(command_timeout=command_timeout)
    for _ in range(20):
        harness.position = np.add(harness.position, (closing_speed * FOLLOW_PERIOD_SECONDS, 0, 0))
        harness.run_for()
    assert str(harness.enable_following()) == expected_reason


@pytest.mark.parametrize(
    "code",
    [FaultCode.PARAMETER_UNSAFE, FaultCode.TELEMETRY_TOO_SLOW, FaultCode.PILOT_COMMAND_RECEIVED],
)
def test_inhibit_reason_of_the_vehicle_ends_and_refuses_following(code):
    harness, reason = build_moving_harness(), Fault(code, "reason")
    harness.update_vehicle_state(inhibit_reason=reason)
    assert not any(harness.run_for() or ZERO)
    assert harness.enable_following() == reason
    assert harness.events[-2:] == ["Follow ended: reason", "Follow refused: reason"]


@pytest.mark.parametrize(
    ("target_distance", "min_tilt", "stopped_inputs", "expected_seconds"),
    [
        (7.0, -0.35, set(), 2),
        (10.0, -0.35, set(), 0),
        (7.0, -0.35, {"position"}, 0.2),
        (7.0, -0.35, {"camera"}, 0.2),
        # This gimbal could point at the target, so the pilot has probably turned it away.
        (7.0, -1.5, set(), 0),
    ],
)
def test_only_a_loss_at_the_image_edge_continues_a_retreat_and_only_briefly(
    target_distance, min_tilt, stopped_inputs, expected_seconds
):
    harness = build_moving_harness(max_jump=10.0)
    harness.supervisor.set_gimbal_limits(GimbalLimits(min_tilt=min_tilt))
    harness.target, harness.pitch = np.array([target_distance, 0]), 0.35
    assert harness.run_for(1).forward < -1
    harness.track_id, harness.stopped_inputs, harness.commands = None, stopped_inputs, []
    assert harness.run_for(2.5) == ZERO
    speeds = [command.forward for command in harness.commands if command != ZERO]
    assert all(speed < -1 for speed in speeds)
    assert len(speeds) * FOLLOW_PERIOD_SECONDS == pytest.approx(expected_seconds, abs=0.05)


def test_frozen_video_during_motion_holds():
    harness = build_moving_harness()
    harness.is_video_frozen = True
    for _ in range(8):
        harness.position = np.add(harness.position, (2 * FOLLOW_PERIOD_SECONDS, 0, 0))
        command = harness.run_for()
    assert (command, harness.events[-1]) == (ZERO, "Follow holding: video is frozen")


def test_arrival_order_of_bearing_and_box_is_not_detected_as_frozen_video():
    harness, displacement = build_moving_harness(), np.array([0.3, 0, 0])
    for frame_index in range(20):
        harness.is_bearing_first = frame_index % 2
        harness.position = harness.position + displacement
        harness.target = harness.target + displacement[:2]
        harness.run_for()
    assert harness.events == ["Follow started"]


@pytest.mark.parametrize("is_lens_fixed", [False, True])
def test_camera_info_timeout_stops_the_advance_unless_the_lens_is_fixed(is_lens_fixed):
    harness = build_moving_harness(fixed_lens=is_lens_fixed)
    harness.is_camera_info_live = False
    assert (harness.run_for().forward > 1e-6) == is_lens_fixed


def test_command_signs_match_rep_103_in_the_body_frame():
    harness = FollowHarness()
    harness.heading, harness.target = math.pi / 2, np.array([0.0, 12.0])
    harness.run_for(0.5)
    harness.enable_following()
    harness.run_for()
    harness.target, harness.position = np.array([-3.0, 14.0]), np.array([0, 0, 6.5])
    assert min(harness.run_for(2)) > 0.1  # Forward, left, up, and yaw to the left.


@pytest.mark.parametrize(
    ("switch_values", "expected_state"),
    [
        ([1], "off"),
        ([-1, 1], "following"),
        ([0, 1], "following"),
        ([-1, 0], "off"),
        ([-1, None, 1], "off"),
        ([-1, math.nan, 1], "off"),
        ([-1, 1, -1], "parked"),
        ([-1, 1, None, -1], "parked"),
        ([-1, 1, 0.4, 1], "following"),
    ],
)
def test_only_a_rising_edge_of_the_rc_switch_enables(switch_values, expected_state):
    harness = FollowHarness(follow_channel=2)
    for index, value in enumerate(switch_values):
        harness.rc_axes = [] if value is None else [0, value]
        harness.run_for(0.3 if index else 2.6)
    assert harness.follow_state == expected_state


def test_restart_during_an_rc_dropout_does_not_enable():
    harness = FollowHarness(follow_channel=2)
    for value in (-1, 1):
        harness.rc_axes = [0, value]
        harness.run_for(1.2)
    assert harness.follow_state == "off"


def test_follow_height_below_min_height_is_rejected():
    with pytest.raises(SettingError, match="follow_height"):
        FollowSettings(follow_height=3.0)
