"""What the operator sees in each version of QGroundControl."""

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import COMPANION, MavlinkHarness, build_heartbeat
from support.mocks.autopilot import pack_message, unpack_messages
from support.mocks.qgroundcontrol import USER_VIDEO_URL, MockQGroundControl

from drci_ros.core.boxes import Box

VERSIONS = [(5, 0, 0), (5, 0, 6), (5, 0, 8), (5, 1, 5), (5, 2, 0)]
CORNERS = (0.25, 0.5, 0.5, 0.75)
TARGET_BOX = Box(160, 240, 160, 120)
STREAM_URL = "rtsp://127.0.0.1:8554/main.264"
REAL_CAMERA = (1, 100)


def connect_station(version, **settings):
    return MockQGroundControl(MavlinkHarness(**settings).add_result(), version).run_for(1.2)


def report_box(station, box):
    station.harness.add_result(box)
    return station.run_for(0.6)


def start_tracking(station):
    station.press_tracking_button()
    station.harness.add_result()
    station.drag_rectangle(*CORNERS)
    return report_box(station, TARGET_BOX)


@pytest.mark.parametrize("version", VERSIONS)
def test_operator_selects_a_target_sees_its_box_and_stops_tracking(version):
    station = start_tracking(connect_station(version))
    assert [selection for selection, _ in station.harness.selections] == [TARGET_BOX]
    assert station.box == CORNERS
    station.press_tracking_button()
    if version < (5, 0, 7):
        assert station.harness.stop_count == 0
        station.reset_camera()
    assert (station.harness.stop_count, station.errors) == (1, [])


@pytest.mark.parametrize("version", VERSIONS)
def test_lost_target_has_no_box_and_is_shown_again_when_it_is_found(version):
    station = start_tracking(connect_station(version))
    assert report_box(station, None).run_for(3).box is None
    assert station.harness.stop_count == 0
    assert report_box(station, TARGET_BOX).box == CORNERS


@pytest.mark.parametrize("version", VERSIONS)
def test_recording_is_shown_only_if_it_happens(version):
    station, has_local_capture = connect_station(version), version >= (5, 1)
    station.press_record_button()
    station.press_photo_button()
    station.run_for(1)
    assert station.shows_recording == station.is_recording_locally == has_local_capture
    assert (station.screenshot_count, station.errors) == (has_local_capture, [])


def test_version_5_0_records_a_whole_flight_if_the_camera_is_announced_when_armed():
    station = connect_station((5, 0, 8), announce_camera="armed")
    harness = station.harness
    assert (station.cameras, bool(harness.autopilot.get_received("PING"))) == ({}, True)
    station.press_record_button()
    harness.aircraft.take_off()
    assert start_tracking(station.run_for(2.5)).box == CORNERS
    harness.aircraft.armed = False
    # The tracking button stays until the operator has stopped tracking.
    station.run_for(8).press_tracking_button()
    harness.companion.tracker_snapshot.clear_target()
    assert station.run_for(6).shows_recording
    station.press_record_button()
    assert (station.is_recording_locally, station.video_url) == (False, USER_VIDEO_URL)


@pytest.mark.parametrize("version", VERSIONS)
def test_video_setting_is_kept_by_default(version):
    assert connect_station(version).run_for(3).video_url == USER_VIDEO_URL


def test_stream_is_announced_with_the_first_image_and_updated_with_its_size():
    harness = MavlinkHarness(video_stream_url=STREAM_URL)
    station = MockQGroundControl(harness, (5, 0, 8)).run_for(10)
    assert (station.video_url, station.aspect_ratio) == (USER_VIDEO_URL, None)
    report_box(station, None)
    assert (station.video_url, station.aspect_ratio) == (STREAM_URL, 4 / 3)
    harness.companion.tracker_snapshot.image_size = (1280, 720)
    assert station.run_for(1).aspect_ratio == 16 / 9
    assert len(harness.autopilot.get_received("VIDEO_STREAM_STATUS")) == 1


@pytest.mark.parametrize("is_real_camera_first", [False, True])
def test_operator_can_choose_between_the_tracker_and_a_real_camera(is_real_camera_first):
    station = MockQGroundControl(MavlinkHarness().add_result(), (5, 0, 8))
    station.run_for(0 if is_real_camera_first else 1.2)
    flags = mav.CAMERA_CAP_FLAGS_CAPTURE_VIDEO | mav.CAMERA_CAP_FLAGS_HAS_BASIC_ZOOM
    for message in (
        build_heartbeat(mav.MAV_TYPE_CAMERA, mav.MAV_AUTOPILOT_INVALID),
        mav.MAVLink_camera_information_message(0, *[bytes(32)] * 2, *[0] * 7, flags, 0, b""),
    ):
        station.harness.deliver_message(message, REAL_CAMERA)
        station.receive_message(*unpack_messages(pack_message(message, REAL_CAMERA)))
    station.run_for(1.2).choose_camera(REAL_CAMERA)
    assert station.camera.has_flag("HAS_BASIC_ZOOM")
    station.choose_camera(COMPANION)
    assert start_tracking(station).box == CORNERS
    assert station.harness.warnings == []
