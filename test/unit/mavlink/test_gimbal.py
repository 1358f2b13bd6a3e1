import math
from itertools import pairwise

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import (
    AUTOPILOT,
    COMPANION,
    MavlinkHarness,
    build_command,
    build_heartbeat,
    build_manager_status,
)
from support.mocks.autopilot import CONFIGURE_COMMAND, GROUND_STATION
from support.mocks.gimbal import NO_OWNER

from drci_ros.core.boxes import Box

RATES = (0.5, 0.25)
ZERO_RATES = (0.0, 0.0)
TARGET_BOX = Box(10, 10, 20, 20)
MAVROS = (1, 191)


@pytest.fixture(params=["px4", "ardupilot"])
def harness(request):
    harness = MavlinkHarness(request.param)
    harness.companion.tracker_snapshot.clear_target()
    return harness.run_for(0.5)


@pytest.fixture
def autopilot(harness):
    return harness.autopilot


def get_commands_since(harness, start_time):
    return [command for command in harness.autopilot.gimbal.setpoints if command.time >= start_time]


def test_rates_become_angle_setpoints_after_one_control_request(harness, autopilot):
    start_time = harness.now
    assert not autopilot.control_requests
    harness.run_for(2, RATES).run_for(1)
    ((_, request),) = autopilot.control_requests
    assert (request.param1, request.param2, request.param3, request.param4) == (*COMPANION, -1, -1)
    time, first = autopilot.get_received("GIMBAL_MANAGER_SET_ATTITUDE")[0]
    assert (time, first.flags) == (start_time, 12)
    assert request.param7 == first.gimbal_device_id == autopilot.gimbal.device_id
    assert (autopilot.gimbal.yaw, autopilot.gimbal.pitch) == pytest.approx((-1, -0.5), abs=0.01)
    assert autopilot.gimbal.owner == NO_OWNER
    autopilot.assert_only_allowed_messages()


def test_zero_rates_neither_acquire_nor_keep_control(harness, autopilot):
    harness.run_for(1, ZERO_RATES)
    assert not autopilot.get_commands(CONFIGURE_COMMAND)
    end_time = harness.run_for(0.2, RATES).run_for(0.2, ZERO_RATES).now
    assert not get_commands_since(harness.run_for(2, ZERO_RATES), end_time)
    assert autopilot.gimbal.owner == NO_OWNER


def test_control_is_kept_through_pauses_in_the_rates_while_there_is_a_track(harness, autopilot):
    harness.add_result(TARGET_BOX)
    for _ in range(4):
        harness.run_for(0.2, RATES).run_for(0.5, ZERO_RATES).run_for(1)
    assert (len(autopilot.control_requests), len(autopilot.control_releases)) == (1, 0)
    assert harness.run_for(2).gimbal.owner == NO_OWNER


@pytest.mark.parametrize(
    ("yaw_rate", "pitch_rate", "age_seconds", "expected_warning"),
    [
        (math.nan, 0.1, 0, "not finite"),
        (0.1, -math.inf, 0, "not finite"),
        (0.1, 0.1, 0.25, "0.25 s old"),
        (0.1, 0.1, -9, "ahead of the clock"),
    ],
)
def test_invalid_rates_stop_at_once(harness, yaw_rate, pitch_rate, age_seconds, expected_warning):
    harness.run_for(0.2, RATES)
    last_setpoint = harness.gimbal.setpoints[-1]
    harness.companion.gimbal.submit_rates(yaw_rate, pitch_rate, age_seconds, harness.now)
    assert harness.run_for(0.15).gimbal.setpoints[-1][1:] == last_setpoint[1:]
    assert harness.companion.gimbal.state == "idle"
    assert expected_warning in harness.warnings[-1]


def test_revoked_control_is_requested_at_1_hz_until_another_owner_appears(harness, autopilot):
    for _ in range(35):
        harness.run_for(0.02, RATES)
        autopilot.gimbal.owner = NO_OWNER
        harness.run_for(0.08, RATES)
    intervals = [second.time - first.time for first, second in pairwise(autopilot.control_requests)]
    assert intervals == pytest.approx([1, 1, 1], abs=0.03)

    autopilot.gimbal.owner, takeover_time = GROUND_STATION, harness.now
    commands = get_commands_since(harness.run_for(3, RATES), takeover_time)
    assert commands[-1].time < takeover_time + 0.2
    assert (len(autopilot.control_requests), autopilot.gimbal.owner) == (4, GROUND_STATION)
    assert "255/190 controls the gimbal" in harness.warnings[-1]


def test_control_stays_yielded_until_a_new_target(harness, autopilot):
    harness.add_result(TARGET_BOX, "1").run_for(0.5, RATES)
    autopilot.gimbal.owner = GROUND_STATION
    harness.run_for(0.5, RATES)
    autopilot.gimbal.owner, release_time = NO_OWNER, harness.now
    harness.add_result(None).run_for(1).add_result(TARGET_BOX, "1").run_for(2, RATES)
    assert not get_commands_since(harness, release_time)
    harness.add_result(TARGET_BOX, "2").run_for(0.1, RATES)
    assert (autopilot.gimbal.owner, autopilot.gimbal.is_moving) == (COMPANION, True)


def test_selection_takes_control_from_another_owner_only_once(harness, autopilot):
    autopilot.gimbal.owner = GROUND_STATION
    harness.run_for(0.55).add_result(TARGET_BOX).run_for(0.02, RATES)
    # This status was in transit when the request was accepted.
    harness.deliver_message(
        build_manager_status(GROUND_STATION, autopilot.gimbal.device_id), AUTOPILOT
    )
    assert harness.run_for(0.3, RATES).companion.gimbal.state == "steering"
    autopilot.gimbal.owner = GROUND_STATION
    assert harness.run_for(3, RATES).companion.gimbal.state == "yielded"
    assert len(autopilot.control_requests) == 1


@pytest.mark.parametrize(("is_request_lost", "duration_seconds"), [(False, 0.7), (True, 3.2)])
def test_unsuccessful_takeover_times_out(harness, autopilot, is_request_lost, duration_seconds):
    autopilot.gimbal.owner, autopilot.is_receive_disabled = GROUND_STATION, is_request_lost
    harness.run_for(0.55).add_result(TARGET_BOX).run_for(0.02, RATES)
    autopilot.gimbal.owner = GROUND_STATION
    assert harness.run_for(duration_seconds, RATES).companion.gimbal.state == "yielded"


def test_operator_takeover_after_a_selection_has_priority(harness, autopilot):
    harness.add_result(TARGET_BOX)
    autopilot.gimbal.owner = GROUND_STATION
    harness.run_for(0.3).run_for(1, RATES)
    assert not autopilot.control_requests


def test_selection_takes_control_if_the_node_started_while_the_target_was_lost():
    harness = MavlinkHarness()
    harness.autopilot.gimbal.owner = GROUND_STATION
    harness.run_for(0.5).add_result(None)
    harness.deliver_message(build_command(mav.MAV_CMD_CAMERA_TRACK_POINT, 0.5, 0.5))
    assert (
        harness.add_result(TARGET_BOX, "8").run_for(0.1, RATES).autopilot.gimbal.owner == COMPANION
    )


def test_first_track_after_a_tracker_restart_is_a_new_target(harness, autopilot):
    harness.add_result(TARGET_BOX, "1").run_for(0.3, RATES)
    autopilot.gimbal.owner = GROUND_STATION
    harness.run_for(0.3, RATES).companion.tracker_snapshot.clear_target()
    harness.add_result(TARGET_BOX, "1").run_for(0.1, RATES)
    assert autopilot.gimbal.owner == COMPANION


def test_reacquired_target_does_not_take_control_from_another_owner(harness, autopilot):
    harness.add_result(TARGET_BOX).run_for(0.3, RATES).run_for(1)
    autopilot.gimbal.owner = GROUND_STATION
    reacquisition_time = harness.run_for(0.3).now
    harness.add_result(TARGET_BOX).run_for(1, RATES)
    assert not get_commands_since(harness, reacquisition_time)


def test_node_started_during_a_track_does_not_take_control_from_another_owner():
    harness = MavlinkHarness("ardupilot")
    harness.autopilot.gimbal.owner = GROUND_STATION
    harness.deliver_message(build_heartbeat(autopilot=mav.MAV_AUTOPILOT_ARDUPILOTMEGA), AUTOPILOT)
    harness.add_result(TARGET_BOX, "7").run_for(2, RATES)
    assert not harness.autopilot.gimbal.setpoints + harness.autopilot.control_requests


def test_yielding_to_mavros_on_px4_preserves_its_owner_ids():
    harness = MavlinkHarness("px4").run_for(0.5).run_for(0.3, RATES)
    harness.autopilot.gimbal.owner = MAVROS
    assert harness.run_for(1, RATES).run_for(1).autopilot.gimbal.owner == MAVROS


def test_rejected_control_request_ends_the_setpoints():
    harness = MavlinkHarness("ardupilot").run_for(0.5)
    harness.gimbal.execute_command = lambda _: mav.MAV_RESULT_FAILED
    harness.run_for(3, RATES)
    assert len(harness.autopilot.control_requests) == 1
    assert len(harness.gimbal.setpoints) == 1
    assert "MAV_RESULT_FAILED" in harness.warnings[-1]


def test_owner_of_another_gimbal_is_ignored():
    harness = MavlinkHarness("ardupilot").run_for(0.5).run_for(0.2, RATES)
    harness.deliver_message(build_manager_status(GROUND_STATION, 2), AUTOPILOT)
    harness.deliver_message(build_manager_status(GROUND_STATION, 1), (2, 1))
    assert harness.run_for(0.2, RATES).companion.gimbal.state == "steering"


def test_autopilot_timeout_stops_the_gimbal_and_control_resumes_afterwards(harness, autopilot):
    harness.run_for(0.5, RATES)
    autopilot.is_transmit_disabled, failure_time = True, harness.now
    assert get_commands_since(harness.run_for(4, RATES), failure_time)[-1].time < failure_time + 2
    assert not harness.gimbal.is_moving
    autopilot.is_transmit_disabled = False
    assert harness.run_for(0.5, RATES).gimbal.is_moving


def test_release_is_repeated_after_a_link_loss(harness, autopilot):
    harness.run_for(0.5, RATES)
    autopilot.is_transmit_disabled = autopilot.is_receive_disabled = True
    assert harness.run_for(3).gimbal.owner == COMPANION
    autopilot.is_transmit_disabled = autopilot.is_receive_disabled = False
    assert harness.run_for(0.6).gimbal.owner == NO_OWNER


def test_release_retries_are_limited_if_the_manager_ignores_them(harness, autopilot):
    for _ in range(100):
        status = build_manager_status(COMPANION, autopilot.gimbal.device_id)
        harness.run_for(0.1).deliver_message(status, AUTOPILOT)
    assert (len(autopilot.control_releases), autopilot.gimbal.setpoints) == (3, [])
