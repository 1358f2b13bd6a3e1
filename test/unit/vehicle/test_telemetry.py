import math
from dataclasses import astuple

import pytest
from pymavlink import mavutil
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import AUTOPILOT, MavlinkHarness, build_heartbeat

from drci_ros.control.follow_state_machine import RcSwitch
from drci_ros.control.vehicle_state import ARDUPILOT, VehicleState
from drci_ros.core.faults import FaultCode
from drci_ros.core.time import ClockReading
from drci_ros.vehicle.telemetry import ARDUPILOT_MODE_NAMES, get_mode_name

SWITCH_INDEX = 7


@pytest.fixture(params=["px4", "ardupilot"])
def harness(request):
    return MavlinkHarness(request.param).attach_follow_node().run_for(1.5)


def detect_switch_edges(harness):
    switch = RcSwitch(SWITCH_INDEX + 1, lambda *_: None)
    # The switch has been off for 3 s.
    for seconds in range(3):
        switch.detect_edge([-1] * (SWITCH_INDEX + 1), ClockReading(0, seconds))
    results = (switch.detect_edge(axes, ClockReading(0, 3)) for axes in harness.rc_axes)
    return [edge for edge in results if edge is not None]


def test_ardupilot_modes_have_their_published_names():
    expected = {
        0: "STABILIZE",
        1: "ACRO",
        2: "ALT_HOLD",
        3: "AUTO",
        4: "GUIDED",
        5: "LOITER",
        6: "RTL",
        7: "CIRCLE",
        9: "LAND",
        16: "POSHOLD",
        17: "BRAKE",
        20: "GUIDED_NOGPS",
        21: "SMART_RTL",
        23: "FOLLOW",
        27: "AUTO_RTL",
        999: "CMODE(999)",
    }
    assert {number: get_mode_name(ARDUPILOT, number) for number in expected} == expected


def test_mavros_setting_disables_the_autopilot_interface_but_not_attitudes():
    harness = MavlinkHarness(mavros=True).run_for(3)
    assert (harness.interface, harness.states) == (None, [])
    assert harness.companion.attitudes.vehicle.pop_attitudes()


def test_state_is_published_on_each_heartbeat_and_each_change(harness):
    aircraft, initial_count = harness.aircraft, len(harness.states)
    name = aircraft.firmware_name
    assert astuple(harness.states[-1])[:4] == (name, aircraft.manual_mode, False, False)
    assert len(harness.run_for(2).states) - initial_count == {"px4": 2, "ardupilot": 10}[name]
    aircraft.take_off()
    aircraft.switch_mode(aircraft.return_mode)
    assert harness.run_for(0.21).states[-1].airborne
    assert astuple(harness.run_for(1).states[-1])[:4] == (name, aircraft.return_mode, True, True)
    for aircraft.landed_state in (0, 1, 3, 4):
        assert not harness.run_for(0.21).states[-1].airborne


def test_stale_landed_state_is_not_airborne(harness):
    harness.aircraft.take_off()
    harness.run_for(1).autopilot.is_transmit_disabled = True
    assert harness.run_for(1.2).states[-1].airborne
    harness.run_for(0.4).deliver_message(harness.aircraft.build_heartbeat(), AUTOPILOT)
    assert not harness.states[-1].airborne
    assert harness.states[-1].find_fault().code is FaultCode.TELEMETRY_TIMEOUT
    harness.deliver_message(mav.MAVLink_local_position_ned_message(*[0] * 7), AUTOPILOT)
    assert harness.states[-1].find_fault().code is FaultCode.LANDED_STATE_UNKNOWN


@pytest.mark.parametrize(
    "vehicle_type",
    [mav.MAV_TYPE_FIXED_WING, mav.MAV_TYPE_GROUND_ROVER, mav.MAV_TYPE_VTOL_QUADROTOR],
)
def test_only_multicopters_receive_setpoints(vehicle_type):
    harness = MavlinkHarness("ardupilot")
    harness.aircraft.type = vehicle_type
    harness.enter_velocity_mode().run_for(0.5, velocity=(1, 0, 0, 0))
    assert harness.states[-1] == VehicleState("other", "CMODE(4)", True, True)
    assert not harness.autopilot.setpoints


def test_only_fresh_finite_telemetry_from_the_autopilot_is_published(harness):
    harness.aircraft.position = (1, 2, -3)
    assert harness.run_for(0.5).positions[-1] == (2, 1, 3)
    harness.autopilot.is_transmit_disabled = True
    expected_count = len(harness.run_for(0.02).positions)
    position = mav.MAVLink_local_position_ned_message(0, 1, 2, 3, 0, 0, 0)
    nan_position = mav.MAVLink_local_position_ned_message(0, math.nan, 2, 3, 0, 0, 0)
    harness.deliver_message(nan_position, AUTOPILOT)
    for message in (position, build_heartbeat()):
        harness.deliver_message(message, AUTOPILOT, queue_delay=0.2)
        harness.deliver_message(message, (1, 191))
        harness.deliver_message(message, (2, 1))
    assert len(harness.positions) == expected_count
    assert harness.states[-1].mode == harness.aircraft.manual_mode
    harness.run_for(1.6).deliver_message(position, AUTOPILOT)
    assert len(harness.positions) == expected_count


def test_rc_channels_are_normalised_and_end_at_the_first_unused_channel(harness):
    harness.aircraft.pwm_microseconds = [900, 1250, 1500, 2100, 0, 2000]
    assert harness.run_for(1).rc_axes[-1] == [-1, -0.5, 0, 1]


def test_rc_switch_turns_on_within_a_second_and_off_at_once(harness):
    harness.aircraft.pwm_microseconds[SWITCH_INDEX] = 2000
    assert detect_switch_edges(harness.run_for(0.95)) == [True]
    harness.aircraft.pwm_microseconds[SWITCH_INDEX] = 1000
    assert detect_switch_edges(harness.run_for(0.11)) == [True, False]


@pytest.mark.parametrize("offset_seconds", [0, 0.05, 0.1, 0.15])
def test_receiver_failsafe_value_does_not_turn_the_rc_switch_on(harness, offset_seconds):
    harness.run_for(offset_seconds).aircraft.pwm_microseconds[SWITCH_INDEX] = 2000
    harness.run_for(0.5).aircraft.has_rc_signal = False
    assert harness.run_for(2).rc_axes[-1] == []
    harness.aircraft.has_rc_signal = True
    assert harness.run_for(2).rc_axes[-1][SWITCH_INDEX] == 1
    assert detect_switch_edges(harness) == []


def test_ardupilot_mode_names_match_pymavlink():
    for number in ARDUPILOT_MODE_NAMES.keys() & mavutil.mode_mapping_acm.keys():
        assert ARDUPILOT_MODE_NAMES[number] == mavutil.mode_mapping_acm[number]
