"""The MAVROS node, over DDS, between the real follow node and MockMavros."""

import signal
import time
from contextlib import closing

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped, TwistStamped
from mavros_msgs.msg import State
from pymavlink.dialects.v20 import common as mav
from sensor_msgs.msg import NavSatFix
from support.harnesses.follow_flight import (
    FIXED_CAMERA_PARAMETERS,
    FOLLOW_SWITCH_CHANNEL,
    FakeTracker,
    FollowTestDriver,
)
from support.harnesses.follow_scenario import check_complete_flight
from support.harnesses.waiting import TIMEOUT_SECONDS
from support.mocks.autopilot import MockAutopilot, get_sender
from support.mocks.mavros import MockMavros


def wait_for_mavros_status(harness, expected_text):
    harness.wait_until(
        lambda: (status := harness.get_status("drci_mavros")) and expected_text in status.message
    )


def get_inhibit_reason(harness):
    values = {pair.key: pair.value for pair in harness.get_status("drci_mavros").values}
    return values["inhibit_reason"]


@pytest.mark.timeout(300)
def test_follow_engages_moves_and_stops_for_each_reason(harness):
    with MockAutopilot("px4", system=7) as autopilot, closing(MockMavros(harness, autopilot)):
        driver = FollowTestDriver(harness, autopilot)
        fake_tracker = FakeTracker(harness, autopilot.aircraft)
        harness.spawn_node("mavros")
        harness.spawn_node(
            "follow",
            **FIXED_CAMERA_PARAMETERS,
            follow_channel=FOLLOW_SWITCH_CHANNEL,
            longest_loss=2,
        )
        check_complete_flight(driver, fake_tracker, "drci_mavros")
        autopilot.assert_only_allowed_messages()


def test_only_the_mavros_node_sends_setpoints_when_mavros_is_set(harness):
    with MockAutopilot("ardupilot") as autopilot, closing(MockMavros(harness, autopilot, "uas")):
        aircraft, driver = autopilot.aircraft, FollowTestDriver(harness, autopilot)
        aircraft.type, aircraft.mode = mav.MAV_TYPE_DODECAROTOR, "GUIDED"
        aircraft.take_off()
        command = TwistStamped()
        linear = command.twist.linear
        linear.x, linear.y, linear.z, command.twist.angular.z = 2.0, 1.0, 0.5, 0.25
        command_publisher = harness.node.create_publisher(TwistStamped, "drci_follow/cmd_vel", 1)
        timer = harness.node.create_timer(0.05, lambda: command_publisher.publish(command))
        mavros_process = harness.spawn_node("mavros", mavros_namespace="uas")
        harness.spawn_node("mavlink", url=autopilot.url, mavros=True)
        harness.wait_until(
            lambda: any(aircraft.commanded_velocity) and harness.get_status("drci_mavlink")
        )
        harness.spin_for(0.5)
        setpoints = autopilot.get_received("SET_POSITION_TARGET_LOCAL_NED")
        assert {get_sender(setpoint.message) for setpoint in setpoints} == {(1, 191)}
        assert {
            setpoint.velocity for setpoint in autopilot.setpoints if any(setpoint.velocity)
        } == {(2, -1, -0.5, -0.25)}
        for topic in ("vehicle_state", "vehicle_position", "vehicle_rc", "gimbal_attitude"):
            assert harness.node.count_publishers(topic) == 1, topic

        driver.wait_for_status_text("Follow check: no warnings")
        harness.wait_until(lambda: any(aircraft.commanded_velocity))
        timer.cancel()
        driver.assert_zero_setpoints("commands stop", time.monotonic())
        driver.wait_for_status_text("Follow stopped: no more commands")
        timer.reset()

        # The go-to is repeated, because a setpoint can erase it before the mock reports it.
        harness.wait_until(lambda: any(aircraft.commanded_velocity))
        driver.retry_until(
            lambda: "go-to" in autopilot.texts[-1] or aircraft.send_go_to(20, 20, -8)
        )
        harness.wait_until(lambda: "go-to" in get_inhibit_reason(harness))
        harness.wait_until(driver.has_setpoint_stream_ended)
        aircraft.switch_mode("LOITER")
        harness.wait_until(lambda: get_inhibit_reason(harness) == "none")
        aircraft.switch_mode("GUIDED")

        harness.node.create_publisher(DiagnosticArray, "vehicle_state", 1)
        wait_for_mavros_status(harness, "another node also publishes vehicle_state")
        harness.wait_until(lambda: any(aircraft.commanded_velocity))
        mavros_process.send_signal(signal.SIGINT)
        driver.wait_for_status_text("Follow stopped: drci_mavros shut down")
        end_time = time.monotonic()
        harness.wait_until(lambda: mavros_process.poll() is not None)
        assert mavros_process.returncode == 0
        assert not any(
            any(setpoint.velocity)
            for setpoint in [*driver.get_setpoints_since(end_time), autopilot.setpoints[-1]]
        )
        autopilot.assert_only_allowed_messages()


@pytest.mark.parametrize("firmware_name", ["px4", "ardupilot"])
def test_fix_and_ground_are_published_for_a_subscriber(harness, firmware_name):
    with MockAutopilot(firmware_name) as autopilot, closing(MockMavros(harness, autopilot)):
        aircraft = autopilot.aircraft
        aircraft.take_off(20)
        aircraft.home_coordinates, aircraft.has_rangefinder = (-33.5, 151.25), True
        aircraft.get_surface_level, aircraft.terrain_level = lambda north, east: 4.0, 6.0
        harness.subscribe_to_topic(NavSatFix, "vehicle_fix")
        harness.subscribe_to_topic(PoseWithCovarianceStamped, "vehicle_ground")
        fixes, grounds = harness.received["vehicle_fix"], harness.received["vehicle_ground"]
        harness.spawn_node("mavros")
        harness.wait_until(lambda: fixes and fixes[-1].status.status == 0)
        assert (fixes[-1].latitude, fixes[-1].longitude) == pytest.approx((-33.5, 151.25))
        harness.wait_until(lambda: grounds and abs(grounds[-1].pose.pose.position.z - 4) < 0.05)
        if firmware_name == "ardupilot":
            aircraft.has_rangefinder = False
            harness.wait_until(lambda: abs(grounds[-1].pose.pose.position.z - 6) < 0.05)
        autopilot.assert_only_allowed_messages()


def test_missing_mavros_is_reported_with_its_topic(harness):
    harness.spawn_node("mavros")
    wait_for_mavros_status(
        harness, f"no autopilot is connected on {harness.namespace}/mavros/state"
    )
    # As MAVROS 2.15.0 does.
    harness.node.create_publisher(State, "mavros/mavros/state", 1)
    wait_for_mavros_status(harness, f"set mavros_namespace to {harness.namespace}/mavros/mavros")


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"use_sim_time": True}, "use_sim_time is refused"),
        ({"mavros_namespace": "a b"}, "mavros_namespace is 'a b'"),
        ({}, "needs a recent mavros_msgs"),
    ],
)
def test_invalid_setup_prevents_start(harness, parameters, cause):
    if not parameters:
        # The node runs in this directory, so this module shadows the package.
        (harness.output_directory / "mavros_msgs.py").touch()
    assert harness.spawn_node("mavros", **parameters).wait(TIMEOUT_SECONDS) == 1
    assert cause in harness.log
    assert "Traceback" not in harness.log


def test_simulator_does_not_start_next_to_the_mavros_node(harness):
    harness.spawn_node("mavros")
    harness.wait_until(lambda: harness.get_status("drci_mavros"))
    assert harness.spawn_node("simulator").wait(TIMEOUT_SECONDS) == 1
    assert "simulated data must not reach a real link" in harness.log
