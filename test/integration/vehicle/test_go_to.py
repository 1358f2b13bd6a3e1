"""A go-to that the pilot sends on another link, while velocity commands keep arriving."""

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.follow import build_moving_harness
from support.harnesses.mavlink import AUTOPILOT, MavlinkHarness

from drci_ros.vehicle.autopilot_interface import GO_TO

FORWARD, ZERO = (1, 0, 0, 0), (0, 0, 0, 0)
DESTINATION = (-10, 15, -12)
REPORT_ID = mav.MAVLINK_MSG_ID_POSITION_TARGET_GLOBAL_INT


@pytest.fixture
def harness():
    harness = MavlinkHarness("ardupilot").enter_velocity_mode().run_for(1.05, velocity=FORWARD)
    yield harness
    harness.autopilot.assert_only_allowed_messages()


def deliver_setpoint_in_transit(harness):
    setpoint = harness.autopilot.get_received("SET_POSITION_TARGET_LOCAL_NED")[-1].message
    harness.aircraft.receive_setpoint(setpoint, harness.now)
    assert harness.aircraft.go_to is None


def count_resent_destinations(harness):
    return len(harness.autopilot.get_received("SET_POSITION_TARGET_GLOBAL_INT"))


@pytest.mark.parametrize("velocity", [FORWARD, ZERO, None])
def test_go_to_survives_further_commands_and_the_final_zero_setpoints(harness, velocity):
    harness.run_for(0.3, velocity=velocity).aircraft.send_go_to(*DESTINATION)
    assert harness.run_for(0.5, velocity=velocity).states[-1].inhibit_reason == GO_TO
    harness.run_for(15, velocity=velocity)
    assert harness.aircraft.position == pytest.approx(DESTINATION, abs=0.3)
    assert not count_resent_destinations(harness)
    assert REPORT_ID not in harness.autopilot.intervals


def test_go_to_is_announced_and_blocks_a_sender_until_it_pauses(harness):
    harness.aircraft.send_go_to(*DESTINATION)
    assert harness.run_for(3, velocity=FORWARD).aircraft.go_to
    assert harness.autopilot.texts[-1] == "Follow stopped: yielded to a go-to"
    assert not harness.run_for(1.1).run_for(3, velocity=FORWARD).aircraft.go_to
    assert harness.states[-1].inhibit_reason is None


def test_go_to_that_a_setpoint_in_transit_erased_is_sent_back_once(harness):
    harness.aircraft.send_go_to(*DESTINATION)
    deliver_setpoint_in_transit(harness.run_for(0.02))
    assert harness.run_for(0.2).aircraft.go_to[:3] == pytest.approx(DESTINATION, abs=0.02)
    deliver_setpoint_in_transit(harness)
    assert count_resent_destinations(harness.run_for(3)) == 1


def test_destination_is_not_sent_back_after_a_mode_change(harness):
    harness.aircraft.send_go_to(*DESTINATION)
    harness.run_for(0.02).aircraft.switch_mode("LOITER")
    # ArduPilot sends a heartbeat at each mode change.
    harness.deliver_message(harness.aircraft.build_heartbeat(), AUTOPILOT)
    assert not count_resent_destinations(harness.run_for(2))


def test_destination_of_return_mode_is_not_sent_back(harness):
    harness.aircraft.switch_mode("RTL")
    assert not count_resent_destinations(harness.run_for(2, velocity=FORWARD))
    assert harness.states[-1].inhibit_reason is None


def test_destination_from_before_the_setpoints_is_not_sent_back(harness):
    harness.run_for(3).aircraft.send_go_to(*DESTINATION)
    old_report = harness.aircraft.build_telemetry(REPORT_ID, 0)
    harness.run_for(0.1, velocity=FORWARD).deliver_message(old_report, AUTOPILOT)
    assert harness.run_for(0.5, velocity=FORWARD).states[-1].inhibit_reason is None
    harness.deliver_message(old_report, AUTOPILOT)
    assert not count_resent_destinations(harness.run_for(2))


@pytest.mark.parametrize("is_erased", [False, True])
def test_go_to_during_a_process_stall_is_detected_but_not_sent_back(harness, is_erased):
    harness.now += 1
    harness.aircraft.send_go_to(*DESTINATION)
    report = harness.aircraft.build_telemetry(REPORT_ID, 0)
    harness.deliver_message(report, AUTOPILOT, queue_delay=1)
    if is_erased:
        deliver_setpoint_in_transit(harness)
    assert harness.states[-1].inhibit_reason == GO_TO
    assert (harness.run_for(2).aircraft.go_to is None) == is_erased
    assert not count_resent_destinations(harness)


def test_position_and_velocity_targets_of_another_sender_end_the_setpoints(harness):
    for _ in range(10):
        harness.aircraft.send_go_to(*DESTINATION, True)
        harness.run_for(0.1, velocity=FORWARD)
    assert harness.states[-1].inhibit_reason == GO_TO


def test_shutdown_restores_the_default_rate_of_the_destination_reports(harness):
    assert REPORT_ID in harness.autopilot.intervals
    harness.interface.disable_requests()
    assert REPORT_ID not in harness.run_for(0.3, velocity=ZERO).autopilot.intervals


def test_px4_leaves_offboard_for_a_go_to():
    harness = MavlinkHarness("px4").enter_velocity_mode().run_for(1, velocity=FORWARD)
    harness.aircraft.send_go_to(*DESTINATION)
    assert harness.run_for(2, velocity=FORWARD).aircraft.go_to
    assert harness.states[-1].mode == "AUTO.LOITER"


def test_follow_node_ends_without_zero_setpoints_and_stays_off():
    follow = build_moving_harness("ardupilot", "GUIDED")
    follow.update_vehicle_state(inhibit_reason=GO_TO)
    follow.run_for(0.3)
    assert (follow.events[-1], follow.commands[-1]) == ("Follow ended: yielded to a go-to", None)
    follow.update_vehicle_state(inhibit_reason=None)
    follow.run_for(1)
    assert follow.follow_state == "off"
