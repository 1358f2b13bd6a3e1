import math

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import MavlinkHarness

from drci_ros.control.vehicle_state import BodyVelocity
from drci_ros.core.faults import FaultCode

VELOCITY = (2.0, 1.0, 0.5, 0.25)
ZERO = (0, 0, 0, 0)


@pytest.fixture(params=["px4", "ardupilot"])
def harness(request):
    harness = MavlinkHarness(request.param).enter_velocity_mode()
    yield harness
    harness.autopilot.assert_only_allowed_messages()


def get_setpoints_after(harness, start_time):
    return [setpoint for setpoint in harness.autopilot.setpoints if setpoint.time > start_time]


def get_limit_faults(harness):
    return [fault for fault in harness.faults if fault.code is FaultCode.VELOCITY_LIMITED]


def test_px4_gets_20_setpoints_a_second_and_ardupilot_10_or_5_if_unchanged(harness):
    is_px4 = harness.aircraft.firmware_name == "px4"
    start_time = harness.now
    for index in range(50):
        harness.run_for(0.02, velocity=(index * 0.06, 0, 0, 0))
    assert len(get_setpoints_after(harness, start_time)) == pytest.approx(
        20 if is_px4 else 10, abs=1
    )
    start_time = harness.run_for(0.2, velocity=VELOCITY).now
    count = len(get_setpoints_after(harness.run_for(2, velocity=VELOCITY), start_time))
    assert count == pytest.approx(40 if is_px4 else 10, abs=1)


def test_velocity_is_sent_in_mavlink_body_axes(harness):
    harness.aircraft.heading = math.pi / 2
    harness.run_for(4, velocity=(2, 1, 0.5, 0))
    # The heading is east, so left is north.
    assert harness.aircraft.velocity == pytest.approx((1, 2, -0.5), abs=0.15)
    north, east, down = harness.aircraft.position
    assert harness.positions[-1] == pytest.approx((east, north, -down), abs=0.21)
    harness.run_for(0.1, velocity=VELOCITY)
    assert harness.autopilot.setpoints[-1].velocity == (2, -1, -0.5, -0.25)


def test_command_timeout_sends_zero_setpoints_for_a_second_and_then_nothing(harness):
    command_time = harness.run_for(0.5, velocity=VELOCITY).now - 0.02
    setpoints = get_setpoints_after(harness.run_for(3), command_time)
    zero_delays = [time - command_time for time, velocity in setpoints if not any(velocity)]
    assert zero_delays[0] == pytest.approx(0.205, abs=0.006)
    assert zero_delays[-1] == pytest.approx(1.1, abs=0.11)
    assert not any(any(velocity) for time, velocity in setpoints if time > command_time + 0.2)
    assert harness.autopilot.texts.count("Follow stopped: no more commands") == 1
    expected_mode = {"px4": "POSCTL", "ardupilot": "GUIDED"}[harness.aircraft.firmware_name]
    assert harness.aircraft.mode == expected_mode


def test_zero_command_is_sent_at_once_and_its_timeout_is_not_announced(harness):
    harness.run_for(0.5, velocity=VELOCITY)
    harness.interface.gate.submit_command(BodyVelocity(), 0, harness.now)
    assert harness.autopilot.setpoints[-1] == (harness.now, ZERO)
    assert not [text for text in harness.run_for(2).autopilot.texts if "stopped" in text]


@pytest.mark.parametrize(
    ("velocity", "age_seconds", "expected_warning"),
    [
        ((math.nan, 0, 0, 0), 0, "not finite"),
        ((0, 0, 0, math.inf), 0, "not finite"),
        (VELOCITY, 0.3, "0.30 s old"),
        (VELOCITY, -5, "ahead of the clock"),
    ],
)
def test_invalid_command_stops_at_once(harness, velocity, age_seconds, expected_warning):
    harness.run_for(0.5, velocity=VELOCITY)
    harness.interface.gate.submit_command(BodyVelocity(*velocity), age_seconds, harness.now)
    assert harness.autopilot.setpoints[-1] == (harness.now, ZERO)
    assert any(expected_warning in warning for warning in harness.warnings)
    reason = "commands arrive late" if age_seconds > 0 else "bad command"
    assert f"Follow stopped: {reason}" in harness.run_for(0.2).autopilot.texts


def test_command_above_the_limits_keeps_its_direction_and_logs_warnings(harness):
    harness.run_for(0.2, velocity=(5, 0, 1, math.radians(120)))
    assert not get_limit_faults(harness)
    harness.run_for(0.2, velocity=(30, 40, -9, 9))
    assert harness.autopilot.setpoints[-1].velocity == pytest.approx((3, -4, 1, -math.radians(120)))
    assert len({fault.detail for fault in get_limit_faults(harness)}) == 3
    assert len({fault.key for fault in get_limit_faults(harness)}) == 3


def test_no_setpoint_is_sent_after_a_pilot_takeover_is_detected(harness):
    harness.run_for(0.5, velocity=VELOCITY).aircraft.switch_mode(harness.aircraft.manual_mode)
    while harness.states[-1].is_in_velocity_mode:
        harness.run_for(0.02, velocity=VELOCITY)
    detection_time = harness.now
    harness.run_for(0.1, velocity=ZERO).run_for(2, velocity=VELOCITY)
    assert not get_setpoints_after(harness, detection_time)


def test_only_px4_receives_zero_setpoints_in_manual_mode_and_only_while_commanded():
    px4 = MavlinkHarness("px4").attach_follow_node().run_for(1)
    ardupilot = MavlinkHarness("ardupilot").attach_follow_node().run_for(1)
    assert not ardupilot.run_for(2, velocity=ZERO).autopilot.setpoints
    assert not px4.run_for(0.8, velocity=ZERO).aircraft.switch_mode("OFFBOARD")
    assert not get_setpoints_after(px4.run_for(2), px4.now - 1.8)
    assert px4.run_for(1.2, velocity=ZERO).aircraft.switch_mode("OFFBOARD")


def test_landing_stops_the_vehicle_although_commands_continue(harness):
    landing_time = harness.run_for(0.5, velocity=VELOCITY).now
    harness.aircraft.landed_state = mav.MAV_LANDED_STATE_LANDING
    setpoints = get_setpoints_after(harness.run_for(3, velocity=VELOCITY), landing_time + 0.21)
    assert {setpoint.velocity for setpoint in setpoints} == {ZERO}
    assert setpoints[-1].time - landing_time < 1.25
    assert "Follow stopped: not airborne" in harness.autopilot.texts


def test_zero_setpoints_are_sent_after_a_long_process_stall(harness):
    harness.run_for(0.5, velocity=VELOCITY).now += 5
    resume_time = harness.now
    harness.autopilot.is_transmit_disabled = True
    setpoints = get_setpoints_after(harness.run_for(2), resume_time)
    assert {setpoint.velocity for setpoint in setpoints} == {ZERO}
    assert setpoints[-1].time - resume_time == pytest.approx(0.9, abs=0.11)
