"""Runs nodes as child processes, and acts as their camera and operator over DDS."""

import json
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PointStamped
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import Image
from std_msgs.msg import Header, String
from support.builders.ros_messages import build_header
from support.harnesses.waiting import TIMEOUT_SECONDS, wait_until
from vision_msgs.msg import Detection2D, Detection2DArray

from drci_ros.nodes.common.transport import PROFILE_VARIABLES

# Discovery may complete later in the other process, which this process cannot observe.
DISCOVERY_SETTLING_SECONDS = 0.3


def get_node_environment():
    """Omits this process's Fast DDS profile: a node must select its own, as in production."""
    return {key: value for key, value in os.environ.items() if key not in PROFILE_VARIABLES}


def build_node_command(name, namespace, *arguments):
    command = [sys.executable, "-m", f"drci_ros.nodes.{name}"]
    return [*command, "--ros-args", "-r", f"__ns:={namespace}", *arguments]


class RosHarness:
    """Owns one test's ROS node, namespace and child processes.

    Attributes:
        process: The process under test. Waiting fails if it exits.
        received: The messages received so far, by the last component of the topic name.
    """

    def __init__(self, output_directory, namespace):
        self.output_directory, self.namespace, self.process = output_directory, namespace, None
        self.other_processes = []
        self.timeout_seconds = TIMEOUT_SECONDS
        self.node = rclpy.create_node("test_harness", namespace=namespace)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.received = defaultdict(list)
        self.box_publisher = self.node.create_publisher(Detection2D, "drci_tracker/init_box", 10)
        self.point_publisher = self.node.create_publisher(
            PointStamped, "drci_tracker/init_point", 10
        )
        self.subscribe_to_topic(Detection2D, "drci_tracker/detection")
        self.subscribe_to_topic(Detection2DArray, "drci_tracker/detections")
        latched_qos = QoSProfile(depth=50, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        self.subscribe_to_topic(String, "drci_tracker/state", latched_qos)
        self.subscribe_to_topic(DiagnosticArray, "/diagnostics")

    def subscribe_to_topic(self, interface_class, topic, qos=500):
        return self.node.create_subscription(
            interface_class, topic, self.received[topic.split("/")[-1]].append, qos
        )

    def spawn_process(self, command):
        """Starts the process under test, and clears the log."""
        (self.output_directory / "log").write_text("")
        self.process = self._start_process(command)

    def spawn_tracker(self, *arguments):
        self.spawn_process(build_node_command("tracker", self.namespace, *arguments))

    def spawn_node(self, name, *arguments, **parameters):
        """Starts an additional node, which a test may kill or suspend. It shares the log."""
        for key, value in parameters.items():
            arguments += ("-p", f"{key}:={json.dumps(value)}")
        return self.spawn_other_process(build_node_command(name, self.namespace, *arguments))

    def spawn_other_process(self, command):
        self.other_processes.append(self._start_process(command))
        return self.other_processes[-1]

    def _start_process(self, command):
        with (self.output_directory / "log").open("a") as log:
            return subprocess.Popen(
                command,
                stdout=log,
                stderr=log,
                cwd=self.output_directory,
                env=get_node_environment() | {"PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )

    def start_tracker(self, *arguments):
        self.spawn_tracker(*arguments)
        self.wait_until_ready()

    def wait_until_ready(self):
        # The first diagnostics come after one second, which allows discovery to complete.
        self.wait_until(
            lambda: self.states and self.box_publisher.get_subscription_count() and self.status
        )

    def create_camera(self, interface_class=Image, topic="image", is_reliable=True, depth=5):
        policy = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        camera = self.node.create_publisher(
            interface_class, topic, QoSProfile(depth=depth, reliability=policy)
        )
        self.wait_until(
            lambda: (
                camera.get_subscription_count()
                and any(
                    info.qos_profile.reliability == policy
                    for info in self.node.get_subscriptions_info_by_topic(camera.topic_name)
                )
            )
        )
        self.spin_for(DISCOVERY_SETTLING_SECONDS)
        return camera

    def process_image(self, camera, message):
        """Publishes an image, and returns the tracker's detections for it."""
        results = self.received["detections"]
        previous_count = len(results)
        camera.publish(message)
        self.wait_until(
            lambda: len(results) > previous_count and results[-1].header == message.header
        )
        return list(results[-1].detections)

    def select_box(self, box, index=None):
        message = Detection2D(header=Header() if index is None else build_header(index))
        x, y, w, h = map(float, box)
        message.bbox.center.position.x, message.bbox.center.position.y = x + w / 2, y + h / 2
        message.bbox.size_x, message.bbox.size_y = w, h
        self.box_publisher.publish(message)

    def select_point(self, point, index=None):
        message = PointStamped(header=Header() if index is None else build_header(index))
        message.point.x, message.point.y = map(float, point)
        self.wait_until(self.point_publisher.get_subscription_count)
        self.point_publisher.publish(message)

    def start_track(self, camera, first_image, box):
        """Publishes an image, selects a box on it, and waits for the track to start."""
        self.process_image(camera, first_image)
        previous_count = len(self.received["detections"])
        self.select_box(box)
        self.wait_until(lambda: len(self.received["detections"]) > previous_count)

    def call_service(self, interface_class, name, node="drci_tracker", **fields):
        client = self.node.create_client(interface_class, f"{node}/{name}")
        self.wait_until(client.service_is_ready)
        self.spin_for(DISCOVERY_SETTLING_SECONDS)
        future = client.call_async(interface_class.Request(**fields))
        self.wait_until(future.done)
        self.node.destroy_client(client)
        return future.result()

    @property
    def log(self):
        return (self.output_directory / "log").read_text()

    @property
    def states(self):
        return [message.data for message in self.received["state"]]

    @property
    def status(self):
        return self.get_status("drci_tracker")

    def get_status(self, node):
        name = f"{self.namespace[1:]}/{node}"
        statuses = [status for message in self.received["diagnostics"] for status in message.status]
        return next((status for status in reversed(statuses) if status.name == name), None)

    @property
    def diagnostic_values(self):
        return {pair.key: pair.value for pair in self.status.values}

    def wait_until(self, condition):
        """Spins the executor until `condition()` is truthy, and returns that value."""
        return wait_until(
            condition, self.timeout_seconds, poll=self._spin_once, describe=lambda: self.log
        )

    def _spin_once(self, timeout_seconds):
        has_exited = self.process and self.process.poll() is not None
        assert not has_exited, f"the process under test exited:\n{self.log}"
        self.executor.spin_once(timeout_seconds)

    def spin_for(self, seconds):
        end_time = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() > end_time)

    def interrupt_process(self):
        """Sends SIGINT to the process group, as Ctrl-C does. Returns the exit status."""
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(TIMEOUT_SECONDS)

    def close(self):
        for process in self.other_processes:
            # After SIGKILL, a node would leak its shared-memory files.
            process.send_signal(signal.SIGCONT)
            process.terminate()
        try:
            if self.process and self.process.poll() is None:
                self.interrupt_process()
        finally:
            if self.process and self.process.poll() is None:
                os.killpg(self.process.pid, signal.SIGKILL)
            # Fast DDS has crashed when a node is destroyed while its peers are exiting.
            for process in self.other_processes:
                process.wait(TIMEOUT_SECONDS)
            self.executor.shutdown()
            self.node.destroy_node()
