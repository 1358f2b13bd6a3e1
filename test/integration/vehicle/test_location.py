"""The vehicle's fix and the ground's level, from the mock firmwares."""

import math

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import AUTOPILOT, MavlinkHarness
from support.mocks.aircraft import GEOID_HEIGHT_METRES, GPS_ERROR_METRES, HOME_ALTITUDE_METRES

parametrize_firmwares = pytest.mark.parametrize("firmware_name", ["px4", "ardupilot"])
DOWNWARD = mav.MAV_SENSOR_ROTATION_PITCH_270


def create_harness(firmware_name, **attributes):
    harness = MavlinkHarness(firmware_name)
    harness.aircraft.take_off(20)
    harness.aircraft.home_coordinates = (-33.5, 151.25)
    vars(harness.aircraft).update(attributes)
    harness.has_location_subscriber = True
    return harness.run_for(1.2)


@parametrize_firmwares
def test_streams_run_only_while_there_is_a_subscriber(firmware_name):
    harness = MavlinkHarness(firmware_name).run_for(1.2)
    idle_intervals = dict(harness.autopilot.intervals)
    harness.has_location_subscriber = True
    assert harness.run_for(1).fixes
    assert harness.positions
    harness.has_location_subscriber = False
    assert harness.run_for(0.3).autopilot.intervals == idle_intervals
    assert mav.MAVLINK_MSG_ID_GPS_RAW_INT not in idle_intervals


@parametrize_firmwares
def test_fix_has_the_ellipsoid_height_and_ends_with_the_gps_fix(firmware_name):
    harness = create_harness(firmware_name)
    fix = harness.fixes[-1]
    assert fix[:3] == pytest.approx(
        (-33.5, 151.25, HOME_ALTITUDE_METRES + 20 + GEOID_HEIGHT_METRES)
    )
    assert fix.covariance[0] == GPS_ERROR_METRES**2
    harness.aircraft.gps_fix_type = mav.GPS_FIX_TYPE_2D_FIX
    assert harness.run_for(0.8).fixes[-1] is None


def test_altitude_is_unknown_without_the_geoid_height():
    harness = create_harness("ardupilot")
    del harness.autopilot.intervals[mav.MAVLINK_MSG_ID_GPS_RAW_INT]
    report = mav.MAVLink_gps_raw_int_message(0, 3, 1, 1, 520_000, 70, 110, 0, 0, 12)
    harness.deliver_message(report, AUTOPILOT)
    fix = harness.run_for(0.3).fixes[-1]
    assert math.isnan(fix.altitude)
    assert fix.covariance[0] > 1


@parametrize_firmwares
def test_no_ground_is_published_without_a_valid_source(firmware_name):
    assert create_harness(firmware_name).grounds == []
    out_of_range = {"has_rangefinder": True, "get_surface_level": lambda north, east: -30}
    assert create_harness(firmware_name, **out_of_range).grounds == []


@pytest.mark.parametrize(
    ("distance", "orientation", "quality"),
    [
        (1000, mav.MAV_SENSOR_ROTATION_NONE, 0),
        (1000, DOWNWARD, 1),
        (0, DOWNWARD, 0),
        (4000, DOWNWARD, 0),
    ],
)
def test_invalid_or_horizontal_range_is_ignored(distance, orientation, quality):
    harness = create_harness("ardupilot")
    fields = 0, 20, 4000, distance, 0, 0, orientation, 0
    harness.deliver_message(
        mav.MAVLink_distance_sensor_message(*fields, signal_quality=quality), AUTOPILOT
    )
    assert harness.grounds == []


def test_range_is_corrected_for_the_tilt():
    harness = create_harness("ardupilot")
    harness.autopilot.attitude = (0.3, -0.4, 0)
    distance = round(1500 / math.cos(0.3) / math.cos(0.4))
    message = mav.MAVLink_distance_sensor_message(0, 20, 4000, distance, 0, 0, DOWNWARD, 0)
    harness.run_for(0.2).deliver_message(message, AUTOPILOT)
    assert harness.grounds[-1].mean[2] == pytest.approx(5, abs=0.02)


def test_terrain_database_is_used_only_without_a_rangefinder():
    harness = create_harness("ardupilot", has_rangefinder=True, terrain_level=3.0)
    harness.grounds.clear()
    assert {ground.mean[2] for ground in harness.run_for(2).grounds} == {0}
    harness.aircraft.has_rangefinder = False
    assert harness.run_for(3).grounds[-1].mean[2] == pytest.approx(3)
