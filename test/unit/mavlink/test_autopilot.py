import math

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import (
    AUTOPILOT,
    COMPANION,
    MavlinkHarness,
    build_command,
    build_gimbal_attitude,
    build_heartbeat,
    build_manager_status,
)
from support.mocks.autopilot import (
    GROUND_STATION,
    SET_INTERVAL_COMMAND,
    build_quaternion,
    get_sender,
)
from support.mocks.gimbal import NO_OWNER

from drci_ros.core.rotations import Quaternion, compute_body_axes
from drci_ros.mavlink.attitudes import AttitudeQueue

RIGHT_ANGLE = math.pi / 2
SQRT_HALF = math.sqrt(0.5)


@pytest.fixture
def harness():
    """Connected to an autopilot that sends only the messages that the test delivers."""
    harness = MavlinkHarness().run_for(0.5)
    harness.autopilot.is_transmit_disabled = True
    harness.companion.attitudes.vehicle.pop_attitudes()
    harness.companion.attitudes.gimbal.pop_attitudes()
    return harness


def build_vehicle_attitude(roll=0.0, pitch=0.0, yaw=0.0):
    return mav.MAVLink_attitude_message(0, roll, pitch, yaw, 0, 0, 0)


def receive_camera_rotation(harness, message, sender=AUTOPILOT, queue_delay=0.0):
    harness.deliver_message(message, sender, queue_delay)
    attitudes = harness.companion.attitudes.gimbal.pop_attitudes()
    return attitudes[-1].rotation if attitudes else None


@pytest.mark.parametrize(
    ("angles", "forward", "left"),
    [
        ((0, 0, 0), (0, 1, 0), (-1, 0, 0)),
        ((0, 0, RIGHT_ANGLE), (1, 0, 0), (0, 1, 0)),
        ((0, RIGHT_ANGLE / 2, RIGHT_ANGLE), (SQRT_HALF, 0, SQRT_HALF), (0, 1, 0)),
        ((RIGHT_ANGLE, 0, 0), (0, 1, 0), (0, 0, 1)),
    ],
)
def test_vehicle_attitude_is_converted_to_east_north_up(harness, angles, forward, left):
    harness.deliver_message(build_vehicle_attitude(*angles), AUTOPILOT)
    ((rotation, _),) = harness.companion.attitudes.vehicle.pop_attitudes()
    axes = compute_body_axes(rotation)
    assert [*axes[0], *axes[1]] == pytest.approx([*forward, *left], abs=1e-6)
    assert harness.companion.attitudes.vehicle.pop_attitudes() == []


@pytest.mark.parametrize(
    ("flags", "delta_yaw", "frame_yaw"),
    [
        (0, math.nan, 0),
        (32, 1.0, 0),
        (32 | 16, math.nan, 0),
        (16, 0.4, 1.0),
        (64, math.nan, 1.0),
        (64, 0, 1.0),
        (64, 0.4, 0.4),
    ],
)
def test_gimbal_attitude_is_converted_from_each_yaw_frame(harness, flags, delta_yaw, frame_yaw):
    harness.deliver_message(build_vehicle_attitude(0.3, -0.2, 1.0), AUTOPILOT)
    right_and_down = build_quaternion(0, -RIGHT_ANGLE / 2, RIGHT_ANGLE + frame_yaw)
    message = build_gimbal_attitude(right_and_down, flags, delta_yaw)
    forward, left, _ = compute_body_axes(receive_camera_rotation(harness, message))
    assert forward == pytest.approx((0, -SQRT_HALF, -SQRT_HALF), abs=1e-6)
    assert left == pytest.approx((1, 0, 0), abs=1e-6)


def test_only_the_last_of_attitudes_that_arrive_together_is_kept():
    queue = AttitudeQueue()
    for age_seconds in (0.019, 0.018, 0.008, 0.007):
        queue.add_attitude(Quaternion(), age_seconds)
    assert [attitude.age_seconds for attitude in queue.pop_attitudes()] == [0.018, 0.007]


def test_attitudes_that_are_invalid_stale_or_from_another_sender_are_dropped(harness):
    level = build_quaternion()
    assert receive_camera_rotation(harness, build_gimbal_attitude([math.nan] * 4)) is None
    assert receive_camera_rotation(harness, build_gimbal_attitude([0] * 4)) is None
    assert receive_camera_rotation(harness, build_gimbal_attitude(level), queue_delay=0.2) is None
    assert receive_camera_rotation(harness, build_gimbal_attitude(level), sender=(2, 1)) is None
    harness.deliver_message(build_vehicle_attitude(), AUTOPILOT)
    assert receive_camera_rotation(harness.run_for(0.6), build_gimbal_attitude(level, 64)) is None
    assert "heading is unknown" in harness.warnings[-1]
    harness.companion.attitudes.vehicle.pop_attitudes()
    harness.deliver_message(build_vehicle_attitude(yaw=math.inf), AUTOPILOT)
    harness.deliver_message(build_vehicle_attitude(), (1, 154))
    assert harness.companion.attitudes.vehicle.pop_attitudes() == []


@pytest.mark.parametrize(
    ("gimbal_id", "managed_ids", "expected_source"),
    [(0, (2, 1), (1, 1)), (2, (1, 2), (1, 2)), (0, (171,), (171, 0)), (154, (), (154, 0))],
)
def test_only_the_selected_gimbal_is_published(gimbal_id, managed_ids, expected_source):
    harness = MavlinkHarness(gimbal_id=gimbal_id)
    harness.deliver_message(build_heartbeat(autopilot=mav.MAV_AUTOPILOT_GENERIC), AUTOPILOT)
    for device_id in managed_ids:
        harness.deliver_message(build_manager_status(NO_OWNER, device_id), AUTOPILOT)
    for component, device_id in [(1, 2), (1, 1), (154, 0), (171, 0)]:
        message = build_gimbal_attitude(build_quaternion(), device_id=device_id)
        harness.now += 0.2
        harness.deliver_message(message, (1, component))
        rotation = receive_camera_rotation(harness, message, (1, component))
        assert (rotation is not None) == ((component, device_id) == expected_source)


def test_system_id_is_that_of_the_first_autopilot_heartbeat():
    harness = MavlinkHarness()
    for vehicle_type, autopilot_type, sender in [
        (mav.MAV_TYPE_GCS, mav.MAV_AUTOPILOT_GENERIC, (255, 1)),
        (mav.MAV_TYPE_ONBOARD_CONTROLLER, mav.MAV_AUTOPILOT_INVALID, (9, 191)),
        (mav.MAV_TYPE_ADSB, mav.MAV_AUTOPILOT_INVALID, (8, 1)),
    ]:
        harness.deliver_message(build_heartbeat(vehicle_type, autopilot_type), sender)
    request = build_command(mav.MAV_CMD_REQUEST_CAMERA_INFORMATION)
    assert harness.execute_command(request) == mav.MAV_RESULT_ACCEPTED
    assert not harness.autopilot.get_commands(SET_INTERVAL_COMMAND)

    heartbeat = harness.deliver_message(build_heartbeat(), (7, 1))[0]
    assert (get_sender(heartbeat), heartbeat.type, heartbeat.autopilot) == ((7, 105), 30, 8)
    harness.now += 60
    harness.deliver_message(build_heartbeat(), (2, 1))
    assert harness.companion.monitor.companion == (7, 105)
    assert not harness.companion.monitor.is_connected(harness.now)
    assert "second vehicle, system 2" in harness.warnings[-1]


def test_heartbeats_are_sent_at_1_hz_with_the_configured_ids():
    harness = MavlinkHarness(system=1, system_id=4, component_id=102).run_for(3.5)
    assert [get_sender(message) for _, message in harness.autopilot.received] == [(4, 102)] * 4


def test_component_id_conflict_logs_a_warning(harness):
    heartbeat = build_heartbeat(mav.MAV_TYPE_CAMERA, mav.MAV_AUTOPILOT_INVALID)
    harness.deliver_message(heartbeat, GROUND_STATION)
    assert not harness.warnings
    harness.deliver_message(heartbeat, COMPANION)
    assert "change component_id" in harness.warnings[-1]
