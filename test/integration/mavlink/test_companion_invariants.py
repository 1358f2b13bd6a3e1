"""Invariants of the camera and gimbal protocols under random input."""

import math
from itertools import pairwise

from hypothesis import example, given
from hypothesis import strategies as st
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import AUTOPILOT, COMPANION, MavlinkHarness, build_command
from support.mocks.autopilot import GROUND_STATION
from support.mocks.gimbal import NO_OWNER

from drci_ros.core.boxes import Box

COMMAND_IDS = st.sampled_from(
    [
        mav.MAV_CMD_SET_MESSAGE_INTERVAL,
        mav.MAV_CMD_REQUEST_MESSAGE,
        mav.MAV_CMD_REQUEST_CAMERA_INFORMATION,
        mav.MAV_CMD_CAMERA_TRACK_POINT,
        mav.MAV_CMD_CAMERA_TRACK_RECTANGLE,
        mav.MAV_CMD_CAMERA_STOP_TRACKING,
        1,
    ]
)
MESSAGE_IDS = st.sampled_from(
    [0, mav.MAVLINK_MSG_ID_CAMERA_INFORMATION, mav.MAVLINK_MSG_ID_CAMERA_TRACKING_IMAGE_STATUS]
)
PARAMETERS = st.tuples(*[st.floats(width=32) | st.floats(0, 1, width=32) | MESSAGE_IDS] * 7)
GIMBAL_EVENTS = st.one_of(
    st.tuples(st.just("rates"), st.floats(), st.floats(), st.floats(-0.1, 0.3)),
    st.tuples(st.just("rates"), st.floats(-20, 20), st.floats(-20, 20), st.just(0)),
    st.tuples(st.just("wait"), st.floats(0, 0.3)),
    st.tuples(st.just("owner"), st.sampled_from([NO_OWNER, GROUND_STATION, COMPANION, AUTOPILOT])),
    st.tuples(st.just("target"), st.sampled_from("12")),
)


@given(st.lists(st.tuples(COMMAND_IDS, PARAMETERS)))
def test_any_command_gets_one_acknowledgement_and_selects_only_within_the_image(commands):
    harness = MavlinkHarness()
    for command_id, parameters in commands:
        harness.add_result(Box(*parameters[:4])).run_for(0.02)
        harness.execute_command(build_command(command_id, *parameters))
        harness.execute_command(build_command(command_id, *parameters[:3], 0))
    for selection, _ in harness.selections:
        x, y, w, h = (*selection, 0, 0)[:4]
        assert 0 <= x <= x + w <= 640.001
        assert 0 <= y <= y + h <= 480.001
    for _, status in harness.autopilot.get_received("CAMERA_TRACKING_IMAGE_STATUS"):
        corners = status.rec_top_x, status.rec_top_y, status.rec_bottom_x, status.rec_bottom_y
        assert not status.tracking_status or all(0 <= corner <= 1 for corner in corners)


@given(st.lists(GIMBAL_EVENTS, max_size=25), st.floats(1, 720))
@example([("wait", 0.2), ("rates", 1, 0, 0), ("rates", 0, 1, 0)], 12)
def test_any_gimbal_rates_stay_within_the_limit_and_end_in_a_stop(events, rate_limit):
    harness = MavlinkHarness("ardupilot", gimbal_rate_limit=rate_limit).run_for(0.3)
    autopilot = harness.autopilot
    for event_type, *values in [("rates", 99, -99, 0), *events]:
        if event_type == "rates":
            harness.companion.gimbal.submit_rates(*values, harness.now)
        elif event_type == "wait":
            harness.run_for(*values)
        elif event_type == "owner":
            (autopilot.gimbal.owner,) = values
        else:
            harness.add_result(Box(10, 10, 20, 20), *values)
    end_time = harness.now
    harness.run_for(0.6)
    assert autopilot.gimbal.moved_at < end_time + 0.25
    for first, second in pairwise(autopilot.gimbal.setpoints):
        max_step = math.radians(rate_limit) * max(second.time - first.time, 0.02)
        assert abs(second.yaw - first.yaw) <= max_step + 1e-4
