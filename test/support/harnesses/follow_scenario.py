"""A follow-me flight that must pass through both the MAVLink node and the MAVROS node."""

import time

import pytest
from support.harnesses.follow_flight import FOLLOW_SWITCH_CHANNEL

TIMEOUT_PARAMETERS = {"px4": "COM_OF_LOSS_T", "ardupilot": "GUID_TIMEOUT"}


def check_complete_flight(driver, fake_tracker, link_node_name):
    """`link_node_name` is the node under test: drci_mavlink or drci_mavros."""
    _check_before_takeoff(driver, link_node_name)
    _check_engagement(driver)
    _check_motion(driver, fake_tracker)
    _check_pilot_override(driver)
    _check_rc_switch(driver)
    _check_target_loss(driver, fake_tracker)


def _check_before_takeoff(driver, link_node_name):
    harness, name = driver.harness, TIMEOUT_PARAMETERS[driver.aircraft.firmware_name]
    driver.aircraft.parameters[name], warning = 3.0, f"set {name} to 1 or less"
    driver.wait_for_status_text(warning)
    harness.wait_until(
        lambda: (status := harness.get_status(link_node_name)) and warning in status.message
    )
    assert warning in harness.log
    driver.retry_until(
        lambda: (response := driver.request_enable()) and warning in response.message
    )
    driver.aircraft.parameters[name] = 1.0
    driver.retry_until(
        lambda: (response := driver.request_enable()) and response.message == "not airborne"
    )
    driver.wait_for_status_text("Follow refused: not airborne")
    driver.aircraft.take_off()
    driver.wait_until_not_inhibited()
    assert (driver.state, driver.autopilot.setpoints) == ("off", [])


def _check_engagement(driver):
    aircraft, is_px4 = driver.aircraft, driver.aircraft.firmware_name == "px4"
    assert not (is_px4 and aircraft.switch_mode("OFFBOARD")), (
        "PX4 must reject OFFBOARD until setpoints stream"
    )
    driver.retry_until(lambda: (response := driver.request_enable()) and response.success)
    driver.wait_for_status_text(f"Follow ready: switch to {aircraft.velocity_mode}")
    driver.harness.spin_for(0.5)
    assert {setpoint.velocity for setpoint in driver.autopilot.setpoints} == (
        {(0, 0, 0, 0)} if is_px4 else set()
    )
    driver.start_following()
    driver.wait_for_status_text("Follow started")


def _check_motion(driver, fake_tracker):
    aircraft = driver.aircraft
    fake_tracker.velocity = (0.8, 0.8, 0)
    driver.harness.wait_until(lambda: driver.start_following() or min(aircraft.position[:2]) > 0.7)
    fake_tracker.velocity = (0, 0, 0)
    assert aircraft.position[2] == pytest.approx(-8, abs=0.2)
    assert aircraft.heading < 1.57, "the aircraft must yaw left, towards the target"


def _check_pilot_override(driver):
    aircraft = driver.aircraft
    driver.start_following()
    aircraft.switch_mode(aircraft.manual_mode)
    driver.wait_for_status_text(f"Follow ended: mode is {aircraft.manual_mode}")
    end_time = time.monotonic()
    driver.harness.spin_for(0.7)
    assert aircraft.switch_mode(aircraft.velocity_mode) == (aircraft.firmware_name == "ardupilot")
    driver.harness.spin_for(0.5)
    assert (driver.state, driver.get_setpoints_since(end_time)) == ("off", [])
    aircraft.switch_mode(aircraft.manual_mode)


def _check_rc_switch(driver):
    aircraft = driver.aircraft

    def set_switch(pwm_microseconds, duration_seconds):
        aircraft.pwm_microseconds[FOLLOW_SWITCH_CHANNEL - 1] = pwm_microseconds
        driver.harness.spin_for(duration_seconds)

    aircraft.has_rc_signal = False
    set_switch(2000, 1)
    aircraft.has_rc_signal = True
    set_switch(2000, 1)
    assert driver.state == "off", "a failsafe value or an initially-on switch must not enable"
    driver.retry_until(
        lambda: set_switch(1000, 2.2) or set_switch(2000, 1.3) or driver.state == "ready"
    )
    driver.wait_for_status_text("Follow ready")
    driver.expect_zero_setpoints("switch off", lambda: set_switch(1000, 0))
    driver.wait_for_status_text("Follow ended: switched off")


def _check_target_loss(driver, fake_tracker):
    driver.expect_zero_setpoints(
        "target lost", lambda: setattr(fake_tracker, "is_target_visible", False)
    )
    fake_tracker.is_target_visible = True
    driver.wait_for_status_text("Follow holding")
    driver.wait_for_status_text("Follow resumed")
    fake_tracker.is_target_visible = False
    driver.wait_for_status_text("Follow ended: no target in view")
    fake_tracker.is_target_visible, end_time = True, time.monotonic()
    driver.harness.spin_for(0.6)
    assert not any(any(setpoint.velocity) for setpoint in driver.get_setpoints_since(end_time))
    driver.expect_zero_setpoints("new id", lambda: setattr(fake_tracker, "track_id", "2"))
    driver.wait_for_status_text("Follow ended: new target")
    if driver.aircraft.firmware_name == "px4":
        assert (driver.aircraft.mode, driver.has_setpoint_stream_ended()) == ("OFFBOARD", False), (
            "zero setpoints must continue while parked"
        )
    else:
        driver.harness.wait_until(driver.has_setpoint_stream_ended)
