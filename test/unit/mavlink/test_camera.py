import math

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import COMPANION, MavlinkHarness, build_command

from drci_ros.core.boxes import Box, Point
from drci_ros.mavlink.settings import MavlinkSettings
from drci_ros.pipeline.frame_history import STAMP_TOLERANCE_NANOSECONDS
from drci_ros.pipeline.settings import HistorySettings

ACCEPTED, TEMPORARILY_REJECTED, DENIED, UNSUPPORTED, FAILED = range(5)
TRACK_POINT = mav.MAV_CMD_CAMERA_TRACK_POINT
TRACK_RECTANGLE = mav.MAV_CMD_CAMERA_TRACK_RECTANGLE
STOP_TRACKING = mav.MAV_CMD_CAMERA_STOP_TRACKING
SET_INTERVAL = mav.MAV_CMD_SET_MESSAGE_INTERVAL
REQUEST_MESSAGE = mav.MAV_CMD_REQUEST_MESSAGE
ARM = mav.MAV_CMD_COMPONENT_ARM_DISARM
INFORMATION_ID = mav.MAVLINK_MSG_ID_CAMERA_INFORMATION
STATUS_ID = mav.MAVLINK_MSG_ID_CAMERA_TRACKING_IMAGE_STATUS
ACTIVE_AND_COASTING = 9
# The same rectangle, as normalised corners and in pixels.
CORNERS = (0.25, 0.5, 0.5, 0.75)
TARGET_BOX = Box(160, 240, 160, 120)


@pytest.fixture
def harness():
    return MavlinkHarness().run_for(0.1).add_result()


def collect_statuses(harness, duration_seconds, box):
    """Returns the tracking statuses that are sent while the tracker reports `box`."""
    start_time = harness.now
    for _ in range(round(duration_seconds / 0.1)):
        harness.add_result(box).run_for(0.1)
    received = harness.autopilot.get_received("CAMERA_TRACKING_IMAGE_STATUS")
    return [message for time, message in received if time > start_time]


def get_corners(status):
    return status.rec_top_x, status.rec_top_y, status.rec_bottom_x, status.rec_bottom_y


def test_every_form_of_information_request_gets_a_reply_each_time(harness):
    requests = [
        build_command(REQUEST_MESSAGE, INFORMATION_ID),
        build_command(mav.MAV_CMD_REQUEST_CAMERA_INFORMATION, 1),
        build_command(REQUEST_MESSAGE, INFORMATION_ID, to=(1, 0)),
    ]
    for request in requests * 2:
        ack, information = harness.deliver_message(request)
        assert (ack.command, ack.result) == (request.command, ACCEPTED)
        assert information.resolution_h == 640
        assert bytes(information.vendor_name).rstrip(b"\0") == b"drci_ros"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (build_command(TRACK_RECTANGLE, *CORNERS), TARGET_BOX),
        (build_command(TRACK_RECTANGLE, 0.6, 0.6, 0.4, 0.4), Box(256, 192, 128, 96)),
        (build_command(TRACK_RECTANGLE, 0.75, -0.5, 1.5, 0.25, 105), Box(480, 0, 160, 120)),
        (build_command(TRACK_POINT, 0.25, 0.75, math.nan, math.nan), Point(160, 360)),
        (
            mav.MAVLink_command_int_message(
                *COMPANION, 0, TRACK_RECTANGLE, 0, 0, *CORNERS, 2**31 - 1, 0, 0
            ),
            TARGET_BOX,
        ),
    ],
)
def test_selection_is_forwarded_in_pixels(harness, command, expected):
    assert harness.execute_command(command) == ACCEPTED
    ((selection, _),) = harness.selections
    assert type(selection) is type(expected)
    assert selection == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("newest_stamp", "expected_stamp"), [(50 * 10**9, 49_700_000_000), (0, 0), (10**8, 1)]
)
def test_selection_stamp_is_newest_stamp_minus_downlink_delay(newest_stamp, expected_stamp):
    harness = MavlinkHarness(downlink_delay=0.3).add_result(stamp=newest_stamp)
    harness.deliver_message(build_command(TRACK_RECTANGLE, *CORNERS))
    assert harness.selections == [(TARGET_BOX, expected_stamp)]


def test_default_downlink_delay_is_typical_and_is_accepted_with_any_history(harness):
    harness.deliver_message(build_command(TRACK_RECTANGLE, *CORNERS))
    ((_, stamp),) = harness.selections
    assert 0.2e9 <= 50 * 10**9 - stamp <= STAMP_TOLERANCE_NANOSECONDS
    assert MavlinkSettings().downlink_delay < HistorySettings().history_seconds


@pytest.mark.parametrize(
    "command_id", [mav.MAV_CMD_IMAGE_START_CAPTURE, mav.MAV_CMD_VIDEO_START_CAPTURE]
)
def test_capture_command_is_rejected_with_a_warning_for_the_operator(harness, command_id):
    warning, ack = harness.deliver_message(build_command(command_id))
    assert (warning.severity, ack.result) == (mav.MAV_SEVERITY_WARNING, UNSUPPORTED)
    assert warning.text.startswith("Not saved")


@pytest.mark.parametrize(
    ("command", "expected_result"),
    [
        (build_command(TRACK_RECTANGLE, 0.2, 0.2, 0.2, 0.2), DENIED),
        (build_command(TRACK_RECTANGLE, 0.2, 0.2, math.nan, 0.4), DENIED),
        (build_command(TRACK_RECTANGLE, 0.2, 0.2, 0.4, math.inf), DENIED),
        (build_command(TRACK_RECTANGLE, 100, 100, 200, 200), DENIED),
        (build_command(TRACK_RECTANGLE, *CORNERS, 100), DENIED),
        (build_command(TRACK_POINT, 1.1, 0.5), DENIED),
        (build_command(STOP_TRACKING, 2), DENIED),
        (build_command(REQUEST_MESSAGE, mav.MAVLINK_MSG_ID_STORAGE_INFORMATION), DENIED),
        (build_command(mav.MAV_CMD_RESET_CAMERA_SETTINGS, 0), DENIED),
        (build_command(mav.MAV_CMD_RESET_CAMERA_SETTINGS, 1, 100), DENIED),
        (build_command(SET_INTERVAL, STATUS_ID, math.nan), DENIED),
        (build_command(mav.MAV_CMD_REQUEST_STORAGE_INFORMATION), UNSUPPORTED),
        (build_command(ARM, 1), UNSUPPORTED),
    ],
)
def test_invalid_command_is_acknowledged_and_has_no_effect(harness, command, expected_result):
    assert harness.execute_command(command) == expected_result
    assert (harness.selections, harness.stop_count) == ([], 0)


@pytest.mark.parametrize("target", [(1, 100), (2, 105), (1, 1), (1, 0), (0, 0)])
def test_commands_to_other_components_are_ignored(harness, target):
    for command_id in (TRACK_RECTANGLE, STOP_TRACKING, ARM):
        assert harness.deliver_message(build_command(command_id, *CORNERS, to=target)) == []
    replies = harness.deliver_message(build_command(REQUEST_MESSAGE, INFORMATION_ID, to=target))
    assert bool(replies) == (0 in target)
    assert (harness.selections, harness.stop_count) == ([], 0)


def test_selection_is_temporarily_rejected_without_images_or_a_tracker():
    harness, command = MavlinkHarness(), build_command(TRACK_RECTANGLE, *CORNERS)
    assert harness.execute_command(command) == TEMPORARILY_REJECTED
    assert harness.add_result().run_for(2.1).execute_command(command) == TEMPORARILY_REJECTED
    assert "no images" in harness.warnings[-1]
    harness.add_result().is_tracker_running = False
    assert harness.execute_command(command) == TEMPORARILY_REJECTED
    assert harness.execute_command(build_command(STOP_TRACKING)) == TEMPORARILY_REJECTED
    harness.is_tracker_running = True
    assert harness.execute_command(command) == ACCEPTED
    assert len(harness.selections) == 1


def test_retransmitted_selection_does_not_restart_the_track(harness):
    def send_click(confirmation=0):
        """Returns the number of selections that have reached the tracker."""
        click = build_command(TRACK_POINT, 0.5, 0.5, *[math.nan] * 5, confirmation=confirmation)
        assert harness.add_result().execute_command(click) == ACCEPTED
        return len(harness.selections)

    assert send_click() == send_click() == 1
    harness.run_for(3)
    assert send_click(confirmation=1) == 1
    harness.deliver_message(build_command(STOP_TRACKING))
    assert send_click(confirmation=2) == 1
    assert send_click() == 2
    harness.run_for(5.1)
    assert send_click() == 3


def test_after_a_stall_a_selection_and_its_retry_fail_but_a_stop_is_accepted(harness):
    selection = build_command(TRACK_RECTANGLE, *CORNERS)
    retry = build_command(TRACK_RECTANGLE, *CORNERS, confirmation=1)
    assert harness.execute_command(selection, queue_delay=2) == FAILED
    assert harness.execute_command(retry) == FAILED
    assert harness.execute_command(build_command(STOP_TRACKING), queue_delay=2) == ACCEPTED
    assert (harness.selections, harness.stop_count) == ([], 1)


def test_box_is_streamed_without_a_request_and_cleared_when_the_target_is_lost(harness):
    assert collect_statuses(harness, 1, None) == []
    statuses = collect_statuses(harness, 2, TARGET_BOX)
    assert len(statuses) == 10
    assert {
        (status.tracking_status, status.tracking_mode, get_corners(status)) for status in statuses
    } == {(1, 2, CORNERS)}
    statuses = collect_statuses(harness, 5, None)
    assert [status.tracking_status for status in statuses] == [ACTIVE_AND_COASTING] * 5
    harness.companion.tracker_snapshot.clear_target()
    assert [status.tracking_status for status in collect_statuses(harness, 5, None)] == [0] * 5


def test_box_is_clipped_to_the_image_and_times_out(harness):
    status = collect_statuses(harness, 0.1, Box(-64, 360, 224, 240))[0]
    assert get_corners(status) == (0, 0.75, 0.25, 1)
    replies = harness.run_for(1).deliver_message(build_command(REQUEST_MESSAGE, STATUS_ID))
    assert replies[1].tracking_status == ACTIVE_AND_COASTING


def test_requested_interval_applies_and_a_selection_resumes_a_disabled_stream(harness):
    assert harness.execute_command(build_command(SET_INTERVAL, STATUS_ID, 500_000)) == ACCEPTED
    assert len(collect_statuses(harness, 2.2, TARGET_BOX)) == 4
    harness.deliver_message(build_command(SET_INTERVAL, STATUS_ID, -1))
    assert collect_statuses(harness, 1, TARGET_BOX) == []
    harness.deliver_message(build_command(TRACK_RECTANGLE, *CORNERS))
    assert len(collect_statuses(harness, 0.9, TARGET_BOX)) == 4
