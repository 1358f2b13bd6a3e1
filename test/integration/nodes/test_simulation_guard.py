"""Simulated processes next to a real link, against the mock autopilot."""

import sys

import pytest
from geometry_msgs.msg import QuaternionStamped, TwistStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import Image
from std_msgs.msg import Empty, String
from support.builders import bags
from support.builders.ros_messages import build_image
from support.mocks.autopilot import MockAutopilot

from drci_ros.nodes.common.simulation_guard import MARKER_NAME

REFUSAL = "simulated data must not reach a real link"
SIMULATOR_COMMAND = [sys.executable, "-m", "drci_ros.nodes.simulator", "--ros-args"]
SMALL_SCENE = {"width": 320, "height": 240, "seconds": 600}
# A real process that prints the latched messages that it accepts.
LATCHED_SUBSCRIBER_SCRIPT = """
from rclpy.node import Node
from drci_ros.nodes.common.endpoints import create_subscription
from drci_ros.nodes.common.process import run_node
from drci_ros.ros import topics

class MavrosNode(Node):
    def __init__(self):
        super().__init__("drci_mavros")
        create_subscription(self, topics.TRACKER_STATE, lambda state: print("accepted", state.data))

run_node(MavrosNode, {})
"""
COMMAND_PREFIXES = ("GIMBAL_MANAGER_SET", "SET_POSITION_TARGET")


@pytest.fixture
def autopilot():
    with MockAutopilot("ardupilot") as autopilot:
        yield autopilot


def list_commands(autopilot):
    message_types = [entry.message.get_type() for entry in autopilot.received]
    return [name for name in message_types if name.startswith(COMMAND_PREFIXES)]


def start_run(harness, configuration, **arguments):
    arguments = {"namespace": harness.namespace} | arguments
    assignments = [f"{name}:={value}" for name, value in arguments.items()]
    command = [sys.executable, "-m", "drci_ros", "run", configuration, *assignments]
    return harness.spawn_other_process(command)


def wait_for_refusal(harness, process):
    harness.wait_until(lambda: process.poll() is not None)
    assert process.returncode == 1


def test_simulated_sources_do_not_start_next_to_a_real_link(
    harness, autopilot, tmp_path, scene, scene_images
):
    entries = bags.build_clip_entries(scene_images[:2], scene.get_target_box(0))
    bag = bags.write_ros2_bag(tmp_path / "bag", entries)
    start_run(harness, "gimbal", url=autopilot.url, image_topic="/camera/raw/compressed")
    harness.wait_until(lambda: harness.status and harness.get_status("drci_mavlink"))
    for process in (
        harness.spawn_node("simulator"),
        harness.spawn_node("camera"),
        harness.spawn_node("player", bag=str(bag)),
        harness.spawn_other_process([*SIMULATOR_COMMAND, "-r", "image:=/camera/raw"]),
    ):
        wait_for_refusal(harness, process)
    assert harness.log.count(REFUSAL) == 4
    assert harness.states == ["idle"]
    assert not list_commands(autopilot)


@pytest.mark.parametrize("is_launched", [True, False])
def test_simulation_steers_a_simulated_link_and_exits_when_a_real_link_starts(
    harness, autopilot, is_launched
):
    harness.subscribe_to_topic(TwistStamped, "drci_gimbal/rates")
    if is_launched:
        processes = [start_run(harness, "gimbal", simulate=True, **SMALL_SCENE)]
        with MockAutopilot("ardupilot") as simulated_autopilot:
            link_parameters = {"url": simulated_autopilot.url, "simulated_link": True}
            processes.append(harness.spawn_node("mavlink", **link_parameters))
            harness.wait_until(lambda: list_commands(simulated_autopilot))
    else:
        processes = [harness.spawn_node(name) for name in ("tracker", "gimbal")]
        processes.append(harness.spawn_node("simulator", **SMALL_SCENE))
    harness.wait_until(lambda: any(item.twist.angular.z for item in harness.received["rates"]))
    link_process = harness.spawn_node("mavlink", url=autopilot.url)
    for process in processes:
        wait_for_refusal(harness, process)
    harness.wait_until(lambda: harness.get_status("drci_mavlink") and autopilot.received)
    assert REFUSAL in harness.log
    assert link_process.poll() is None
    assert not list_commands(autopilot)


def test_idle_state_is_accepted_and_latched_messages_are_delivered_after_the_simulation(harness):
    marker = harness.node.create_publisher(Empty, MARKER_NAME, 1)
    latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    publisher = harness.node.create_publisher(String, "drci_tracker/state", latched_qos)
    publisher.publish(String(data="lost"))
    command = [sys.executable, "-c", LATCHED_SUBSCRIBER_SCRIPT, "-r", f"__ns:={harness.namespace}"]
    harness.spawn_other_process(command)
    harness.wait_until(lambda: "simulated data from" in harness.log)
    assert "accepted" not in harness.log
    publisher.publish(String(data="idle"))
    harness.wait_until(lambda: "accepted idle" in harness.log)
    harness.node.destroy_publisher(marker)
    harness.wait_until(lambda: harness.log.count("accepted idle") == 2)


def test_real_nodes_discard_the_data_of_a_simulation_that_does_not_exit(
    harness, autopilot, scene, scene_images
):
    """The harness acts as a simulation on another computer, which has not discovered the link."""
    harness.subscribe_to_topic(QuaternionStamped, "gimbal_attitude")
    harness.spawn_node("mavlink", url=autopilot.url)
    harness.start_tracker()
    harness.wait_until(lambda: harness.received["gimbal_attitude"])
    camera = harness.create_camera()
    harness.start_track(camera, build_image(scene_images[0], 0), scene.get_target_box(0))
    track_id = harness.process_image(camera, build_image(scene_images[1], 1))[0].id

    node = harness.node
    marker = node.create_publisher(Empty, MARKER_NAME, 1)
    rates_publisher = node.create_publisher(TwistStamped, "drci_gimbal/rates", 1)
    simulated_camera = node.create_publisher(Image, "image", 1)
    rates = TwistStamped()
    rates.twist.angular.z = 0.5
    node.create_timer(0.02, lambda: rates_publisher.publish(rates))
    image_timer = node.create_timer(
        0.1, lambda: simulated_camera.publish(build_image(scene_images[50], 2))
    )
    for name in ("drci_mavlink", "drci_tracker"):
        harness.wait_until(
            lambda name=name: (
                (status := harness.get_status(name))
                and "simulated data from another process" in status.message
            )
        )
    harness.select_box((10, 10, 40, 40))
    image_timer.cancel()
    harness.spin_for(1.0)
    assert not list_commands(autopilot)

    node.destroy_publisher(marker)
    harness.wait_until(lambda: harness.log.count("the simulation has exited") == 2)
    harness.wait_until(lambda: list_commands(autopilot))
    assert harness.process_image(camera, build_image(scene_images[3], 3))[0].id == track_id
