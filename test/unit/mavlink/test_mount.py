"""Each mount's frames, limits and setpoints."""

import math

import numpy as np
import pytest
from support.harnesses.gimbal_loop import MIRROR_MATRIX
from support.harnesses.mavlink import (
    AUTOPILOT,
    MavlinkHarness,
    build_gimbal_attitude,
    create_mount_harness,
)
from support.mocks.gimbal import MOUNTS, build_quaternion

from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.core.boxes import Box
from drci_ros.core.rotations import convert_quaternion_to_euler, convert_quaternion_to_matrix

WIDE_TILT_RANGE = {"MNT_RANGE_PITCH": 180.0}
VEHICLE_ATTITUDE = (0.2, -0.25, 1.0)


def pop_camera_rotations(harness):
    return [attitude.rotation for attitude in harness.companion.attitudes.gimbal.pop_attitudes()]


def get_limits_in_degrees(harness):
    return np.degrees(harness.companion.gimbal.mount_reader.mount.limits)


def assert_attitude_is_true(harness):
    rotation = convert_quaternion_to_matrix(pop_camera_rotations(harness)[-1])
    expected = MIRROR_MATRIX @ harness.gimbal.camera_rotation @ MIRROR_MATRIX
    assert rotation == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("mount", MOUNTS)
@pytest.mark.parametrize(("pitch", "yaw"), [(-0.6, 0), (-1.2, 2)])
def test_published_attitude_is_the_cameras_while_the_vehicle_tilts(mount, pitch, yaw):
    harness = create_mount_harness(mount, WIDE_TILT_RANGE)
    harness.autopilot.attitude = VEHICLE_ATTITUDE
    harness.gimbal.point_at(pitch, yaw)
    assert_attitude_is_true(harness.run_for(0.6))


def test_servo_attitude_is_true_while_the_tilt_joint_is_at_90_degrees():
    harness = create_mount_harness("ardupilot-servo")
    harness.autopilot.attitude = (0.2, 0.3, 0)
    harness.gimbal.point_at(-1.2, 0.3)
    harness.run_for(0.1).gimbal.point_at(-1.5, 0.3)
    assert harness.run_for(0.1).gimbal.pitch == -math.pi / 2
    assert_attitude_is_true(harness)


@pytest.mark.parametrize("mount", MOUNTS)
def test_camera_stays_level_and_turns_at_the_commanded_rates_while_the_vehicle_tilts(mount):
    harness = create_mount_harness(mount, WIDE_TILT_RANGE)
    harness.gimbal.point_at(-0.3, 2)
    harness.run_for(0.5).add_result(Box(10, 10, 20, 20)).run_for(0.1, (0.3, 0.1))
    harness.autopilot.attitude = (0.1, -0.15, 1.0)
    harness.run_for(1.9, (0.3, 0.1))
    assert harness.gimbal.camera_attitude == pytest.approx((0, -0.5, 1.4), abs=0.04)


@pytest.mark.parametrize("mount", sorted(set(MOUNTS) - {"ardupilot-siyi"}))
def test_gimbal_is_at_rest_within_1_second_of_the_last_message(mount):
    harness = create_mount_harness(mount).run_for(0.5, (2, 0.2))
    harness.autopilot.is_receive_disabled, kill_time = True, harness.now
    assert harness.run_for(1.2).gimbal.moved_at < kill_time + 1


@pytest.mark.parametrize("mount", MOUNTS)
def test_neither_start_nor_stop_causes_a_jump(mount):
    harness = create_mount_harness(mount)
    harness.gimbal.point_at(-0.5, 1)
    yaws = [harness.run_for(0.5).gimbal.yaw]
    for rates in [(-1.5, 0)] * 30 + [(0, 0)] * 50:
        yaws.append(harness.run_for(0.02, rates).gimbal.yaw)
    assert -0.002 < np.diff(yaws).min() < np.diff(yaws).max() < 1.5 * 0.041
    assert yaws[-1] == pytest.approx(1.9, abs=0.07)


def test_setpoint_does_not_wind_up_while_the_gimbal_is_jammed():
    harness = create_mount_harness("px4-mavlink")
    harness.gimbal.jam_at(0)
    harness.run_for(3, (2, 0)).run_for(0.5, (0, 0))
    assert max(abs(setpoint.yaw) for setpoint in harness.gimbal.setpoints) < math.radians(25.1)
    harness.gimbal.is_jammed = False
    assert abs(harness.run_for(1).gimbal.yaw) < math.radians(2.1)


@pytest.mark.parametrize("mount", ["ardupilot-pwm", "ardupilot-mavlink", "px4-servo"])
@pytest.mark.parametrize("yaw_rate", [1.5, -1.5])
def test_stop_after_a_telemetry_loss_does_not_reverse_the_gimbal(mount, yaw_rate):
    harness = create_mount_harness(mount).add_result(Box(10, 10, 20, 20))
    harness.run_for(0.1, (yaw_rate, 0)).autopilot.is_transmit_disabled = True
    last_yaw = harness.run_for(0.3, (yaw_rate, 0)).gimbal.setpoints[-1].yaw
    assert harness.run_for(2, (0, 0)).gimbal.yaw == pytest.approx(last_yaw, abs=1e-3)


@pytest.mark.parametrize("mount", ["ardupilot-servo", "ardupilot-pwm", "px4-pwm"])
@pytest.mark.parametrize("side", [1, -1])
def test_gimbal_at_its_stop_behind_the_vehicle_stays_on_that_side(mount, side):
    harness = create_mount_harness(mount)
    harness.gimbal.point_at(-0.5, side * float(np.float32(math.pi)))
    harness.run_for(0.3).run_for(0.5, (-side, 0))
    assert all(side * setpoint.yaw > 3.1 for setpoint in harness.gimbal.setpoints)


@pytest.mark.parametrize(
    ("mount", "parameters", "expected"),
    [
        ("ardupilot-pwm", {"MNT1_YAW_MIN": -100}, (-179.5, 100, -89.8, 20)),
        ("px4-pwm", {}, (-179.5, 179.5, -45, 45)),
        (
            "px4-pwm",
            {"MNT_RANGE_YAW": 200.0, "MNT_OFF_YAW": 10.0, "MNT_OFF_PITCH": -5.0},
            (-90, 100, -40, 45),
        ),
        ("px4-mavlink", {}, (-math.inf, math.inf, -90, 45)),
    ],
)
def test_limits_are_read_from_the_autopilot(mount, parameters, expected):
    assert get_limits_in_degrees(create_mount_harness(mount, parameters)) == pytest.approx(expected)


def test_invalid_ranges_are_no_limits_and_disjoint_ranges_give_the_mounts_nearest():
    angles = {"min_pan": math.nan, "max_pan": 1, "min_tilt": 1, "max_tilt": -1}
    assert GimbalLimits.from_named_angles(angles) == GimbalLimits()
    assert GimbalLimits(-1, 1, -1, 0).intersect(GimbalLimits(2, 3)) == (1, 1, -1, 0)


def test_no_attitude_is_published_until_the_mount_type_is_known():
    harness = MavlinkHarness("ardupilot", mount="ardupilot-servo")
    harness.autopilot.parameter_replies_to_drop = math.inf
    harness.run_for(7, (0.1, 0))
    assert not pop_camera_rotations(harness) + harness.gimbal.setpoints
    assert "no reply for MNT1_TYPE" in " ".join(harness.autopilot.texts)
    harness.autopilot.parameter_replies_to_drop = 0
    assert pop_camera_rotations(harness.run_for(1.2))


@pytest.mark.parametrize(
    ("mount", "parameters", "expected_text", "has_attitude"),
    [
        ("ardupilot-pwm", {"MNT1_TYPE": 5}, "MNT1_TYPE 5; set it to 4", False),
        ("px4-servo", {"MNT_MODE_OUT": 1}, "MNT_DO_STAB 1; set it to 0 or 2", False),
        ("px4-pwm", {"MNT_MODE_IN": 1}, "MNT_MODE_IN 1; set it to 0 or 4", True),
    ],
)
def test_unsupported_setting_is_named_once(mount, parameters, expected_text, has_attitude):
    harness = create_mount_harness(mount, parameters).run_for(2, (0.1, 0))
    assert " ".join(harness.autopilot.texts).count(expected_text) == 1
    assert bool(pop_camera_rotations(harness)) == has_attitude
    assert bool(harness.gimbal.setpoints) != has_attitude


def test_changed_stabilisation_is_read_at_the_next_selection():
    harness = create_mount_harness("px4-pwm")
    harness.aircraft.parameters["MNT_DO_STAB"], harness.autopilot.attitude = 1, VEHICLE_ATTITUDE
    assert_attitude_is_true(harness.add_result(Box(10, 10, 20, 20)).run_for(0.3))


def test_inverted_siyi_report_is_mirrored():
    harness = create_mount_harness("ardupilot-siyi")
    harness.deliver_message(build_gimbal_attitude(build_quaternion(0, 0.5 - math.pi, 1)), AUTOPILOT)
    angles = convert_quaternion_to_euler(pop_camera_rotations(harness)[-1])
    assert angles == pytest.approx((1, 0.5, 0), abs=1e-5)
