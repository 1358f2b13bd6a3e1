"""Changes parameters of running nodes, with an rclpy client in the test's process."""

import math
import signal
from contextlib import closing
from statistics import median

import pytest
from geometry_msgs.msg import TwistStamped
from rcl_interfaces.msg import ParameterEvent
from rcl_interfaces.srv import SetParameters
from sensor_msgs.msg import CameraInfo, JointState
from support.builders.flights import read_with_rosbags
from support.harnesses.follow_flight import (
    FIXED_CAMERA_PARAMETERS,
    LATCHED_QOS,
    FakeTracker,
    FollowTestDriver,
)
from support.harnesses.node_pipeline import NodePipeline
from support.harnesses.parameters import build_parameter_messages, create_parameter_clients
from support.harnesses.waiting import TIMEOUT_SECONDS
from support.mocks.autopilot import MockAutopilot

from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import PlaybackRange
from drci_ros.core.settings import Tuning
from drci_ros.nodes.common.settings import NODE_SETTINGS
from drci_ros.replay.flight.events import EventKind
from drci_ros.replay.flight.flight import read_flight
from drci_ros.ros.messages import convert_stamp_to_nanoseconds


def get_diagnostic_value(harness, node_name, key):
    status = harness.get_status(node_name)
    return status and {pair.key: pair.value for pair in status.values}[key]


def assert_refused(result, expected_reason):
    assert not result.successful
    assert expected_reason in result.reason


def wait_for_recorded_bytes(harness, expected):
    def is_recorded():
        harness.spin_for(0.1)
        paths = harness.output_directory.glob("bags/*/*.mcap")
        return any(expected in path.read_bytes() for path in paths)

    harness.wait_until(is_recorded)


def enable_following(driver):
    driver.retry_until(lambda: (response := driver.request_enable()) and response.success)


def check_safety_limit(driver, client, name, tighter_value):
    """Retries, because CPU load can end following between two requests."""
    old_value = client.get_value(name)

    def attempt_to_loosen():
        enable_following(driver)
        assert client.set_values(**{name: tighter_value}).successful
        return client.set_values(**{name: old_value}).reason

    assert "can only be tightened while following" in driver.harness.wait_until(attempt_to_loosen)
    assert client.get_value(name) == tighter_value


def check_refusal_while_following(driver, client, name, value):
    old_value = client.get_value(name)

    def attempt_change():
        enable_following(driver)
        return (
            client.set_values(**{name: value}).reason
            or client.set_values(**{name: old_value}).reason
        )

    assert "cannot change while following" in driver.harness.wait_until(attempt_change)


def check_descriptors(client, node_type):
    specs = [item for cls in NODE_SETTINGS[node_type] for item in cls.get_specs()]
    descriptors = client.get_descriptors([name for name, _, _ in specs])
    for (name, _, spec), descriptor in zip(specs, descriptors, strict=True):
        assert descriptor.read_only == (spec.tuning is Tuning.READ_ONLY), name
        assert descriptor.additional_constraints.startswith(spec.tuning.value), name
        if not descriptor.read_only:
            (limits,) = [*descriptor.floating_point_range, *descriptor.integer_range]
            assert (limits.from_value, limits.to_value) == spec.limits, name
            # Only `watch_settings` gives this reason. Without it, a change would have no effect.
            assert_refused(client.set_values(**{name: "text"}), f"{name} must be of type")


def check_invalid_requests(gimbal):
    for values, expected_reason in (
        ({"gimbal_gain": 21}, "gimbal_gain is 21.0; expected 0.1 to 20"),
        ({"gimbal_gain": math.nan}, "gimbal_gain is nan"),
        ({"gimbal_gain": True}, "must be of type float"),
        ({"gimbal_gain": [1.0, 2.0]}, "must be of type float"),
        ({"gimbal_gain": None}, "must be of type float"),
        ({"gimbal_gain": 3.0, "min_tilt": 20.0, "max_tilt": 10.0}, "min_tilt is above max_tilt"),
        ({"camera_delay": 0.3, "gimbal_gain": -1.0}, "gimbal_gain is -1.0"),
        ({"camera_delay": 0.3, "use_sim_time": "text"}, "type"),
        ({"gimbal_gain": 3.0, "inverted": True}, "inverted is read-only; restart"),
        ({"gimbal_gian": 3.0}, "the nearest valid name is gimbal_gain"),
        ({"field_of_view": 60.0}, "field_of_view is a parameter of drci_tracker"),
    ):
        assert_refused(gimbal.set_values(**values), expected_reason)
    assert (gimbal.get_value("gimbal_gain"), gimbal.get_value("camera_delay")) == (0.5, 0.1)


def check_gain_change(harness, gimbal):
    """The gimbal is jammed, so its rate is proportional to the gain."""
    rates = harness.received["rates"]

    def measure_rate():
        """Returns the median of the next commands that are not a hold, which CPU load can cause."""
        start_stamp = harness.node.get_clock().now().nanoseconds

        def list_new_rates():
            # The subscription's queue can still hold earlier commands.
            return [
                abs(item.twist.angular.z)
                for item in rates
                if item.twist.angular.z
                and convert_stamp_to_nanoseconds(item.header.stamp) > start_stamp
            ]

        harness.wait_until(lambda: len(list_new_rates()) >= 25)
        return median(list_new_rates())

    old_rate = measure_rate()
    # `ros2 param set` calls this service, and sends `2` as an integer.
    (result,) = harness.call_service(
        SetParameters,
        "set_parameters",
        "drci_gimbal",
        parameters=build_parameter_messages(gimbal_gain=2),
    ).results
    assert result.successful
    assert repr(gimbal.get_value("gimbal_gain")) == "2.0"
    # 25 commands are half a second of steering.
    assert measure_rate() == pytest.approx(4 * old_rate, rel=0.4)


def check_recording(harness, change_stamp):
    (directory,) = (harness.output_directory / "bags").iterdir()
    with closing(BagReader([directory])) as bag:
        flight = read_flight(bag, PlaybackRange())
    changes = {
        (event.source, event.text): event.elapsed_seconds
        for event in flight.events
        if event.kind is EventKind.PARAMETER_CHANGED
    }
    assert {
        ("tracker", "field_of_view changed from 40.0 to 42.0"),
        ("locator", "camera_delay changed from 0.1 to 0.15"),
        ("follow", "max_speed changed from 3.0 to 2.0"),
        ("follow", "max_speed changed from 2.0 to 4.0"),
    } <= changes.keys()
    change_seconds = changes["gimbal", "gimbal_gain changed from 0.5 to 2.0"]
    expected_seconds = flight.telemetry.get_elapsed_seconds(change_stamp)
    assert change_seconds == pytest.approx(expected_seconds, abs=0.01)
    assert read_with_rosbags(directory)


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("long_timeouts")
def test_composed_nodes_apply_refuse_and_record_changes(harness, scene_stream):
    harness.subscribe_to_topic(TwistStamped, "drci_gimbal/rates")
    harness.subscribe_to_topic(CameraInfo, "drci_tracker/optics", LATCHED_QOS)
    harness.subscribe_to_topic(JointState, "drci_gimbal/limits", LATCHED_QOS)
    harness.subscribe_to_topic(ParameterEvent, "/parameter_events")
    with MockAutopilot("ardupilot") as autopilot:
        driver = FollowTestDriver(harness, autopilot)
        autopilot.gimbal.jam_at(math.radians(-35))
        autopilot.aircraft.parameters["GUID_TIMEOUT"] = 1.0
        autopilot.aircraft.take_off(20)
        parameters = {
            "box": str(scene_stream.box),
            "field_of_view": 40,
            "fixed_lens": True,
            "url": autopilot.url,
            "gimbal_gain": 0.5,
            "gimbal_feed_forward": 0,
            "max_jump": 100,
            "record_folder": "bags",
            "record_free_megabytes": 0,
        }
        pipeline = NodePipeline(
            harness, "follow", parameters, source=scene_stream.url, record="true"
        )
        node_types = "tracker", "gimbal", "follow", "locator", "mavlink"
        clients = create_parameter_clients(harness, *node_types)
        tracker, gimbal, follow, locator, mavlink = clients
        for client, node_type in zip(clients, node_types, strict=True):
            check_descriptors(client, node_type)
        check_invalid_requests(gimbal)
        # The recorder has then read the initial values.
        for name in (b"gimbal_gain", b"stand_off", b"tilt_error", b"debug_width"):
            wait_for_recorded_bytes(harness, name)

        check_gain_change(harness, gimbal)
        assert gimbal.set_values(max_tilt=10).successful
        limits = harness.received["limits"]
        harness.wait_until(lambda: limits and limits[-1].position[3] == math.radians(10))
        assert tracker.set_values(field_of_view=42, debug_width=640.0).successful
        optics, focal_length = harness.received["optics"], 240 / math.tan(math.radians(21))
        harness.wait_until(lambda: optics and optics[-1].k[0] == pytest.approx(focal_length))
        assert mavlink.set_values(downlink_delay=2.5).successful
        assert_refused(mavlink.set_values(downlink_delay=3), "exceeds history_seconds (2.5)")
        assert mavlink.set_values(camera_delay=0.15).successful
        assert [client.get_value("camera_delay") for client in clients[1:]] == [0.15] * 4
        harness.wait_until(
            lambda: get_diagnostic_value(harness, "drci_gimbal", "camera_delay") == "0.15"
        )

        check_safety_limit(driver, follow, "max_speed", 2.0)
        check_safety_limit(driver, follow, "stand_off", 5.5)
        check_safety_limit(driver, gimbal, "max_tilt", 5.0)
        check_safety_limit(driver, mavlink, "speed_limit", 4.0)
        check_refusal_while_following(driver, locator, "camera_delay", 0.14)
        check_refusal_while_following(driver, tracker, "field_of_view", 41.0)
        driver.retry_until(lambda: driver.request_enable(False))
        assert follow.set_values(max_speed=4.0).successful
        assert follow.set_values(leash=123.25).successful
        wait_for_recorded_bytes(harness, b"123.25")
        for process in pipeline.processes.values():
            process.terminate()
        for process in pipeline.processes.values():
            assert process.wait(TIMEOUT_SECONDS) == 0
    assert {message.id for message in harness.received["detection"]} == {"1"}
    change_event = next(
        event
        for event in harness.received["parameter_events"]
        if [item.name for item in event.changed_parameters] == ["gimbal_gain"]
        and event.node.startswith(f"{harness.namespace}/")
    )
    check_recording(harness, convert_stamp_to_nanoseconds(change_event.stamp))


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("long_timeouts")
def test_standalone_nodes_share_camera_delay_and_the_follow_state(harness):
    with MockAutopilot("ardupilot") as autopilot:
        driver = FollowTestDriver(harness, autopilot)
        autopilot.aircraft.parameters["GUID_TIMEOUT"] = 1.0
        autopilot.aircraft.take_off()
        FakeTracker(harness, autopilot.aircraft)
        harness.spawn_node("mavlink", url=autopilot.url)
        harness.spawn_node("gimbal")
        follow_process = harness.spawn_node("follow", **FIXED_CAMERA_PARAMETERS)
        mavlink, gimbal, follow = create_parameter_clients(harness, "mavlink", "gimbal", "follow")
        driver.wait_until_not_inhibited()

        def is_delay_shared():
            return mavlink.get_value("camera_delay") == gimbal.get_value("camera_delay") == 0.02

        # The request is repeated until the processes have discovered each other.
        driver.retry_until(lambda: follow.set_values(camera_delay=0.02) and is_delay_shared())
        check_safety_limit(driver, gimbal, "max_gimbal_rate", 80.0)
        check_safety_limit(driver, mavlink, "gimbal_rate_limit", 100.0)

        follow_process.send_signal(signal.SIGINT)
        driver.retry_until(lambda: gimbal.set_values(max_gimbal_rate=110).successful)
        driver.retry_until(lambda: mavlink.set_values(speed_limit=6).successful)
