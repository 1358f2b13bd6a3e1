"""Which messages count as the zoom, and how they are requested."""

import math

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import COMPANION, MavlinkHarness
from support.mocks.zoom_camera import ZOOM_RANGE_SETTINGS, MockZoomCamera, compute_field_of_view

from drci_ros.core.errors import SettingError
from drci_ros.core.faults import FaultCode
from drci_ros.mavlink.settings import MavlinkSettings


def create_harness(*cameras, firmware_name="ardupilot", **settings):
    harness = MavlinkHarness(firmware_name, **settings)
    harness.autopilot.cameras += cameras
    harness.run_for(1.5).companion.zoom.pop_reports()
    return harness


def receive_degrees(harness):
    """Returns the horizontal angles that are reported in the next second."""
    reports = harness.run_for(1).companion.zoom.pop_reports()
    return [math.degrees(report.horizontal) for report in reports]


def list_zoom_requests(harness):
    commands = [entry.message for entry in harness.autopilot.get_received("COMMAND_LONG")]
    return [command for command in commands if command.param1 in (260, 271)]


def build_status(horizontal_degrees):
    return mav.MAVLink_camera_fov_status_message(*[0] * 7, [1, 0, 0, 0], horizontal_degrees, 0)


@pytest.mark.parametrize(
    ("firmware_name", "options", "settings", "min_rate_hz"),
    [
        ("px4", {}, {}, 10),
        ("px4", {"supports_intervals": False}, {}, 3),
        ("px4", {}, ZOOM_RANGE_SETTINGS, 10),
        ("ardupilot", {"component": 1}, ZOOM_RANGE_SETTINGS, 10),
        ("ardupilot", {"component": 25}, {"zoom_component": 25}, 10),
    ],
)
def test_field_of_view_is_requested_and_reported(firmware_name, options, settings, min_rate_hz):
    camera = MockZoomCamera(lambda now: 4, **options)
    harness = create_harness(camera, firmware_name=firmware_name, **settings)
    degrees = receive_degrees(harness)
    assert len(degrees) >= min_rate_hz
    assert degrees == pytest.approx([compute_field_of_view(4)] * len(degrees))
    harness.autopilot.assert_only_allowed_messages()


@pytest.mark.parametrize(
    ("component", "settings"), [(1, {}), (100, {"fixed_lens": True}), (100, {"zoom_component": -1})]
)
def test_nothing_is_requested_or_reported_without_a_zoom_camera(component, settings):
    harness = create_harness(MockZoomCamera(component=component), **settings)
    harness.deliver_message(build_status(60), (1, component))
    assert not receive_degrees(harness)
    assert not list_zoom_requests(harness)


def test_unknown_angles_and_other_senders_are_ignored():
    harness = create_harness()
    for degrees in (math.nan, 0, -10, 180, math.inf):
        harness.deliver_message(build_status(degrees), (1, 100))
    for sender in (COMPANION, (1, 1), (2, 100)):
        harness.deliver_message(build_status(60), sender)
    assert not receive_degrees(harness)
    assert len(list_zoom_requests(harness.run_for(5))) < 8


def test_report_has_the_time_at_which_its_image_is_stamped():
    harness = create_harness(camera_delay=0.3, zoom_delay=0.1)
    harness.deliver_message(build_status(60), (1, 100))
    (report,) = harness.companion.zoom.pop_reports()
    assert report.image_time == pytest.approx(harness.now + 0.2)


def test_two_cameras_need_zoom_component():
    def build_cameras():
        return MockZoomCamera(), MockZoomCamera(lambda now: 2, component=101)

    harness = create_harness(*build_cameras())
    assert not receive_degrees(harness)
    assert FaultCode.MULTIPLE_CAMERAS in [fault.code for fault in harness.faults]
    degrees = receive_degrees(create_harness(*build_cameras(), zoom_component=101))
    assert degrees == pytest.approx([compute_field_of_view(2)] * 10)


def test_two_zoom_levels_from_the_autopilot_are_ignored():
    cameras = MockZoomCamera(lambda now: 2, 1), MockZoomCamera(lambda now: 3, 1)
    harness = create_harness(*cameras, **ZOOM_RANGE_SETTINGS)
    assert not receive_degrees(harness)
    assert FaultCode.MULTIPLE_CAMERAS in [fault.code for fault in harness.faults]


def test_zoom_level_counts_only_after_it_has_been_above_zero():
    camera = MockZoomCamera(component=1)
    harness = create_harness(camera, **ZOOM_RANGE_SETTINGS)
    for magnification, is_reported in [(1, False), (math.nan, False), (2, True), (1, True)]:
        camera.get_magnification = lambda now, value=magnification: value
        assert bool(receive_degrees(harness)) == is_reported


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_field_of_view": 60.0}, "expected 0 < min_field_of_view"),
        ({"max_field_of_view": 6.0, "min_field_of_view": 60.0}, "expected 0 < min_field_of_view"),
        ({"zoom_component": 1}, "does not follow the zoom"),
        ({"zoom_component": 105}, "this node's component_id"),
    ],
)
def test_inconsistent_settings_are_rejected(settings, message):
    with pytest.raises(SettingError, match=message):
        MavlinkSettings(**settings)
