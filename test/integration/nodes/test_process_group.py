"""The perception and flight processes, as other ROS nodes see them."""

import os
import pty
import subprocess
import sys
import termios
import uuid

import pytest
from geometry_msgs.msg import QuaternionStamped, TwistStamped, Vector3Stamped
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger
from support.builders.ros_messages import build_image
from support.harnesses.ros import DISCOVERY_SETTLING_SECONDS, get_node_environment
from support.harnesses.waiting import TIMEOUT_SECONDS
from support.mocks.autopilot import MockAutopilot

from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings

SCENE_PARAMETERS = {"width": 320, "height": 240, "seconds": 600.0}
INTERNAL_TOPICS = {
    "image": Image,
    "drci_tracker/bearing": Vector3Stamped,
    "drci_gimbal/rates": TwistStamped,
    "gimbal_attitude": QuaternionStamped,
}


@pytest.fixture
def autopilot():
    with MockAutopilot("px4") as autopilot:
        yield autopilot


def start_processes(harness, autopilot, perception_group, flight_group):
    box = SyntheticScene(SceneSettings(**SCENE_PARAMETERS)).get_target_box(0)
    parameters = SCENE_PARAMETERS | {"box": str(box), "field_of_view": 60}
    link = {"url": autopilot.url, "simulated_link": True}
    harness.spawn_node("flight", "--", "--group", flight_group, "--ros-args", **link)
    harness.spawn_node("perception", "--", "--group", perception_group, "--ros-args", **parameters)
    harness.wait_until(lambda: autopilot.gimbal.is_moving)


def count_subscribers(harness, topic):
    return harness.node.count_subscribers(f"{harness.namespace}/{topic}")


def get_stamps(messages):
    return [(message.header.stamp.sec, message.header.stamp.nanosec) for message in messages]


def test_group_steers_without_dds_and_serves_late_subscribers(harness, autopilot):
    group_id = uuid.uuid4().hex
    start_processes(harness, autopilot, group_id, group_id)
    expected_names = {
        f"drci_{name}" for name in ("camera", "tracker", "gimbal", "follow", "mavlink")
    }
    harness.wait_until(lambda: expected_names <= set(harness.node.get_node_names()))
    harness.wait_until(lambda: not any(count_subscribers(harness, t) for t in INTERNAL_TOPICS))
    command_count = len(autopilot.gimbal.setpoints)
    harness.wait_until(lambda: len(autopilot.gimbal.setpoints) > command_count + 25)

    for topic, message_class in INTERNAL_TOPICS.items():
        harness.subscribe_to_topic(message_class, topic, 10)
        messages = harness.received[topic.split("/")[-1]]
        harness.wait_until(lambda messages=messages: len(messages) > 10)
        assert get_stamps(messages) == sorted(set(get_stamps(messages)))
    image = harness.received["image"][-1]
    assert (image.width, image.height, image.encoding) == (320, 240, "bgr8")
    assert image.header.frame_id == "camera_optical_frame"
    assert set(get_stamps(harness.received["bearing"])) & set(get_stamps(harness.received["image"]))


def test_outside_publisher_reaches_a_node_that_also_has_a_local_one(harness, autopilot):
    harness.spawn_node("flight", url=autopilot.url)
    harness.wait_until(lambda: harness.get_status("drci_mavlink"))
    publisher = harness.node.create_publisher(TwistStamped, "drci_gimbal/rates", 1)
    message = TwistStamped()
    message.twist.angular.z = 0.25
    timer = harness.node.create_timer(0.02, lambda: publisher.publish(message))
    harness.wait_until(lambda: autopilot.gimbal.yaw < -0.05)

    timer.cancel()
    harness.node.destroy_publisher(publisher)
    harness.wait_until(lambda: not autopilot.gimbal.is_moving)
    harness.wait_until(lambda: not count_subscribers(harness, "drci_gimbal/rates"))


def test_processes_of_different_groups_use_dds(harness, autopilot):
    start_processes(harness, autopilot, uuid.uuid4().hex, uuid.uuid4().hex)
    harness.wait_until(lambda: count_subscribers(harness, "drci_tracker/bearing"))


def test_tracker_takes_dds_images_after_its_camera_has_finished(harness, scene_images):
    harness.spawn_node("perception", width=320, height=240, seconds=1.0)
    harness.wait_until(lambda: harness.status)
    camera = harness.create_camera()
    assert harness.process_image(camera, build_image(scene_images[0], 7)) == []


def test_tracker_that_is_slower_than_the_stream_still_stops(harness, scene_stream):
    # Each frame takes several frame periods.
    script = (
        "import sys, time; from drci_ros.nodes import perception, tracker; "
        "track = tracker.TrackerNode._on_frame; "
        "tracker.TrackerNode._on_frame = lambda *a: (time.sleep(0.15), track(*a)); "
        "sys.exit(perception.main())"
    )
    arguments = ["-r", f"__ns:={harness.namespace}", "-p", f"source:={scene_stream.url}"]
    harness.spawn_process([sys.executable, "-c", script, "--ros-args", *arguments])
    client = harness.node.create_client(Trigger, "drci_tracker/stop")
    results = harness.received["detections"]
    harness.wait_until(lambda: results and client.service_is_ready())
    harness.spin_for(DISCOVERY_SETTLING_SECONDS)
    # A backlog of callbacks would grow with each iteration of the loop.
    while len(results) < 30:
        result_count, future = len(results), client.call_async(Trigger.Request())
        harness.wait_until(future.done)
        assert len(results) - result_count < 12


def test_stalled_terminal_does_not_block_the_flight_process(harness, autopilot):
    controller, terminal = pty.openpty()
    termios.tcflow(terminal, termios.TCOOFF)
    arguments = ["-r", f"__ns:={harness.namespace}", "-p", f"url:={autopilot.url}"]
    command = [sys.executable, "-m", "drci_ros.nodes.flight", "--ros-args", *arguments]
    harness.other_processes.append(
        subprocess.Popen(command, stdout=terminal, stderr=terminal, env=get_node_environment())
    )
    try:
        # The MAVLink node has logged its url by then.
        harness.wait_until(lambda: harness.get_status("drci_mavlink"))
    finally:
        os.close(controller)
        os.close(terminal)


def test_invalid_process_arguments_are_explained(harness):
    assert harness.spawn_node("flight", "--", "--nodes", "gimbl").wait(TIMEOUT_SECONDS) == 2
    assert "--nodes is 'gimbl'; expected some of mavlink,gimbal,follow" in harness.log

    arguments = "--", "--nodes", "gimbal", "--group", uuid.uuid4().hex
    harness.spawn_node("flight", *arguments)
    harness.wait_until(lambda: harness.get_status("drci_gimbal"))
    assert harness.spawn_node("flight", *arguments).wait(TIMEOUT_SECONDS) == 1
    assert "cannot be the flight process of --group" in harness.log


@pytest.mark.parametrize("module_name", ["flight", "launch.processes"])
def test_processes_without_images_load_no_image_library(module_name):
    script = (
        f"import sys, drci_ros.nodes.{module_name}; "
        "print(*{'av', 'cv2', 'onnxruntime'} & set(sys.modules), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == ""
