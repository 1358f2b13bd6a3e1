"""The locator node, with the MAVLink node and the mock autopilot, and with the recorder."""

import math
from contextlib import closing

import numpy as np
import pytest
from geographiclib.geodesic import Geodesic
from geometry_msgs.msg import PoseWithCovarianceStamped, TwistWithCovarianceStamped
from pymavlink.dialects.v20 import common as mav
from sensor_msgs.msg import NavSatFix
from support.harnesses.follow_flight import FIXED_CAMERA_PARAMETERS, FakeTracker
from support.harnesses.mavlink import build_command
from support.harnesses.waiting import TIMEOUT_SECONDS
from support.mocks.aircraft import GEOID_HEIGHT_METRES, HOME_ALTITUDE_METRES
from support.mocks.autopilot import MockAutopilot

from drci_ros.bags.reader import BagReader
from drci_ros.bags.target_track import estimate_target_track
from drci_ros.nodes.launch.processes import describe_processes
from drci_ros.ros.messages import convert_stamp_to_nanoseconds

GEO_STATUS_ID = mav.MAVLINK_MSG_ID_CAMERA_TRACKING_GEO_STATUS
GROUND_LEVEL_METRES = 3.0


def compute_distance(first_coordinates, second_coordinates):
    return Geodesic.WGS84.Inverse(*first_coordinates, *second_coordinates)["s12"]


def start_processes(harness, **arguments):
    """Starts the gimbal launch for a fixed camera, without the tracker's process."""
    arguments |= FIXED_CAMERA_PARAMETERS | {"namespace": harness.namespace}
    texts = {name: str(value) for name, value in arguments.items()}
    return [
        harness.spawn_other_process(process.build_command())
        for process in describe_processes("gimbal", texts)
        if process.name != "perception"
    ]


def get_locator_summary(harness):
    return (status := harness.get_status("drci_locator")) and status.message


def test_flight_process_locates_the_target_only_on_request(harness):
    with MockAutopilot("ardupilot") as autopilot:
        aircraft = autopilot.aircraft
        # The antimeridian is between the aircraft and the target.
        aircraft.home_coordinates, aircraft.has_rangefinder = (-16.8, 179.9999), True
        aircraft.get_surface_level = lambda north, east: GROUND_LEVEL_METRES
        aircraft.take_off(13)
        fake_tracker = FakeTracker(harness, aircraft)
        fake_tracker.position[2] = GROUND_LEVEL_METRES
        geodesic = Geodesic.WGS84.Direct(*aircraft.home_coordinates, 90, 17)
        expected_coordinates = geodesic["lat2"], geodesic["lon2"]
        expected_altitude = HOME_ALTITUDE_METRES + GROUND_LEVEL_METRES
        start_processes(harness, url=autopilot.url)
        harness.wait_until(lambda: get_locator_summary(harness) == "no subscriber")
        harness.wait_until(lambda: autopilot.get_commands(mav.MAV_CMD_SET_MESSAGE_INTERVAL))
        assert mav.MAVLINK_MSG_ID_LOCAL_POSITION_NED not in autopilot.intervals

        subscription = harness.subscribe_to_topic(NavSatFix, "target_fix")
        fixes = harness.received["target_fix"]
        harness.wait_until(
            lambda: (
                fixes
                # The altitude is NaN until the autopilot has reported the geoid's height.
                and not math.isnan(fixes[-1].altitude)
                and compute_distance(
                    (fixes[-1].latitude, fixes[-1].longitude), expected_coordinates
                )
                < 0.5
            )
        )
        assert fixes[-1].altitude == pytest.approx(expected_altitude + GEOID_HEIGHT_METRES, abs=0.1)
        harness.node.destroy_subscription(subscription)
        harness.wait_until(lambda: mav.MAVLINK_MSG_ID_LOCAL_POSITION_NED not in autopilot.intervals)
        assert not autopilot.get_received("CAMERA_TRACKING_GEO_STATUS")

        autopilot.send_message(build_command(mav.MAV_CMD_SET_MESSAGE_INTERVAL, GEO_STATUS_ID, 0))
        status = harness.wait_until(
            lambda: [
                message
                for _, message in autopilot.get_received("CAMERA_TRACKING_GEO_STATUS")
                if compute_distance((message.lat / 1e7, message.lon / 1e7), expected_coordinates)
                < 0.5
            ]
        )[-1]
        assert status.alt == pytest.approx(expected_altitude, abs=0.1)
        assert status.dist == pytest.approx(math.hypot(17, 10), abs=0.5)
        fake_tracker.is_target_visible = False
        harness.wait_until(lambda: get_locator_summary(harness) == "no target in view")
        autopilot.assert_only_allowed_messages()


def test_recorded_flight_gives_the_same_estimates_as_the_node(harness):
    bag_directory = harness.output_directory / "bags"
    harness.subscribe_to_topic(PoseWithCovarianceStamped, "target_position")
    harness.subscribe_to_topic(TwistWithCovarianceStamped, "target_velocity")
    harness.subscribe_to_topic(NavSatFix, "target_fix")
    with MockAutopilot("px4") as autopilot:
        autopilot.aircraft.take_off(10)
        FakeTracker(harness, autopilot.aircraft).velocity = (0.05, 0.05, 0)
        arguments = {"record": True, "record_folder": bag_directory, "record_free_megabytes": 0}
        processes = start_processes(harness, url=autopilot.url, **arguments)
        # The recorder requests the locator's parameters after a second.
        harness.wait_until(
            lambda: any(
                b"mount_tilt" in path.read_bytes() for path in bag_directory.rglob("*.mcap")
            )
        )
        harness.received["target_fix"].clear()
        harness.wait_until(lambda: len(harness.received["target_fix"]) > 15)
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait(TIMEOUT_SECONDS)
    assert harness.received["target_velocity"][-1].header.frame_id == "enu"

    with closing(BagReader(list(bag_directory.iterdir()))) as bag:
        points = list(estimate_target_track(bag))
    assert any(point.estimate.fix for point in points)
    stamps = np.array([point.stamp for point in points])
    distances = [
        math.dist(
            (message.pose.pose.position.x, message.pose.pose.position.y),
            points[abs(stamps - stamp).argmin()].estimate.position.mean[:2],
        )
        for message in harness.received["target_position"]
        if stamps[0] <= (stamp := convert_stamp_to_nanoseconds(message.header.stamp)) <= stamps[-1]
    ]
    assert np.median(distances) < 0.3
