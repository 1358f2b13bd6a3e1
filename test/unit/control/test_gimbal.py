"""GimbalController's fault handling, in open loop."""

import math

import numpy as np
import pytest
from support.harnesses.gimbal_loop import build_controller

from drci_ros.control.gimbal import GIMBAL_PERIOD_SECONDS, GimbalRates
from drci_ros.control.settings import GimbalSettings
from drci_ros.core.errors import SettingError
from drci_ros.core.rotations import Quaternion
from drci_ros.core.time import ClockReading

RIGHT_AND_BELOW = tuple(value / math.hypot(0.3, 0.2, 1.0) for value in (0.3, 0.2, 1.0))
ZERO = GimbalRates()


def build_time(monotonic_seconds):
    return ClockReading(1000 + monotonic_seconds, monotonic_seconds)


def build_moving_controller(has_attitude=True):
    """Returns a controller with non-zero rates, whose last bearing arrived at 1 s."""
    controller = build_controller()
    for now in map(build_time, np.linspace(0, 1, 51)):
        if has_attitude:
            controller.attitudes.add_gimbal_attitude(now.ros_seconds, Quaternion(), now)
        controller.line_of_sight.add_bearing(now.ros_seconds, RIGHT_AND_BELOW, now)
        rates = controller.compute_command(now)
    assert rates.yaw < -0.2 < 0.1 < rates.pitch
    return controller


@pytest.mark.parametrize("has_attitude", [True, False])
def test_bearing_timeout_sends_repeated_zero_rates_within_300_ms_and_then_nothing(has_attitude):
    controller = build_moving_controller(has_attitude)
    times = (build_time(1 + GIMBAL_PERIOD_SECONDS * index) for index in range(1, 60))
    commands = [controller.compute_command(now) for now in times]
    cycles_until_zero = commands.index(ZERO) + 1
    assert cycles_until_zero * GIMBAL_PERIOD_SECONDS <= 0.25
    assert commands.count(ZERO) > 10
    assert set(commands[cycles_until_zero:]) == {ZERO, None}
    assert commands[-1] is None


def test_watchdog_times_out_while_the_ros_clock_is_paused():
    assert build_moving_controller().compute_command(ClockReading(1001, 1.3)) == ZERO


def test_target_loss_stops_at_once_and_an_out_of_order_bearing_is_ignored():
    controller, now = build_moving_controller(), build_time(1.04)
    controller.line_of_sight.add_tracking_result(1001.04, None, now)
    controller.line_of_sight.add_bearing(1001.02, RIGHT_AND_BELOW, now)
    assert controller.compute_command(now) == ZERO


def test_process_stall_sends_zero_rates_and_ignores_queued_bearings():
    controller, now = build_moving_controller(), build_time(5)
    controller.line_of_sight.add_bearing(1001.1, RIGHT_AND_BELOW, now)
    assert controller.compute_command(now) == ZERO
    assert "stamped 3.9 s ago" in controller.fault.detail


def test_gimbal_attitude_timeout_sends_zero_rates():
    controller, now = build_moving_controller(), build_time(1.35)
    controller.line_of_sight.add_bearing(1001.35, RIGHT_AND_BELOW, now)
    assert controller.compute_command(now) == ZERO
    assert controller.fault.detail == "gimbal_attitude has stopped"


def test_detections_without_bearings_report_the_missing_camera_model():
    controller = build_controller()
    for frame_index in range(5):
        now = build_time(frame_index / 30)
        controller.line_of_sight.add_tracking_result(now.ros_seconds, "1", now)
    assert controller.compute_command(build_time(0.2)) is None
    assert "camera_info or field_of_view" in controller.fault.detail


def test_control_continues_after_the_ros_clock_jumps_backwards():
    controller, now = build_moving_controller(), ClockReading(5.0, 1.02)
    controller.attitudes.add_gimbal_attitude(now.ros_seconds, Quaternion(), now)
    controller.line_of_sight.add_bearing(now.ros_seconds, RIGHT_AND_BELOW, now)
    assert controller.compute_command(now).yaw < 0


def test_min_tilt_above_max_tilt_is_rejected():
    with pytest.raises(SettingError, match="min_tilt is above max_tilt"):
        GimbalSettings(min_tilt=10.0, max_tilt=0.0)


def test_slow_attitudes_are_reported_as_slow():
    controller = build_moving_controller()
    controller.attitudes.add_gimbal_attitude(1001.3, Quaternion(), build_time(1.3))
    controller.line_of_sight.add_bearing(1001.6, RIGHT_AND_BELOW, build_time(1.6))
    assert controller.compute_command(build_time(1.6)) == ZERO
    assert "too slow" in controller.fault.detail
