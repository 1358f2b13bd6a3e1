"""Runs the nodes of `drci demo` as separate processes, and records their output."""

import json
import math
import os
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace

import rclpy
from geometry_msgs.msg import QuaternionStamped
from rclpy.executors import SingleThreadedExecutor
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import String
from vision_msgs.msg import Detection2DArray

from drci_ros.console.settings import ConsoleSettings
from drci_ros.control.settings import LineOfSightSettings
from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import DrciError
from drci_ros.core.process_usage import read_peak_megabytes
from drci_ros.core.rotations import convert_quaternion_to_matrix
from drci_ros.core.settings import Settings
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.inference.settings import ModelOptions
from drci_ros.nodes.common.discovery import REQUIRED_LINKS_VARIABLE, TopicLink, has_discovered_links
from drci_ros.nodes.common.endpoints import create_subscription
from drci_ros.nodes.common.settings import CameraSettings
from drci_ros.nodes.common.subprocesses import open_ros_session, start_node_process
from drci_ros.nodes.common.transport import IMAGE_SUBSCRIBER_PROFILE
from drci_ros.ros import topics
from drci_ros.ros.messages import (
    convert_stamp_to_nanoseconds,
    parse_detection_box,
    parse_detection_score,
    parse_rotation,
)
from drci_ros.simulation.settings import SceneSettings, SimulatorSettings
from drci_ros.tracking.result import Result

FRAME_TIMEOUT_SECONDS = 60.0
FINAL_RESULT_WAIT_SECONDS = 0.5
SPIN_TIMEOUT_SECONDS = 0.05
# Reliable and deep, so that the demo misses no message.
RECORDING_QOS = topics.QosSpec(depth=100)

DEMO_NODE = "drci_demo"
CAMERA_NODE = "drci_camera"
GIMBAL_NODE = "drci_gimbal"
SIMULATOR_NODE = "drci_simulator"
TRACKER_NODE = "drci_tracker"


@dataclass
class DemoRun:
    """The output of the nodes. Stamps are in nanoseconds.

    Attributes:
        frame_stamps: The stamp of every published frame, in order.
        results: By stamp, for every frame that the tracker processed; None if it found no target.
        gimbal_attitudes: By stamp, the simulated gimbal's rotation matrix.
        latencies_seconds: From each frame's stamp to the arrival of its result.
        startup_seconds: From the start of the tracker's process to its first detection.
        peak_megabytes: The tracker's peak resident memory.
    """

    frame_stamps: list[int] = field(default_factory=list)
    results: dict[int, Result | None] = field(default_factory=dict)
    gimbal_attitudes: dict[int, FloatArray] = field(default_factory=dict)
    latencies_seconds: list[float] = field(default_factory=list)
    startup_seconds: float = math.nan
    peak_megabytes: float = math.nan


def run_demo(
    model_options: ModelOptions,
    source_settings: CameraSettings | SimulatorSettings,
    scene_settings: SceneSettings,
    on_frame: Callable[[], object],
) -> DemoRun:
    """Plays a video through the tracker, or runs the simulator, tracker and gimbal in closed loop.

    Calls `on_frame` for each published frame.

    Raises:
        DrciError: A node failed, or no frame was published for FRAME_TIMEOUT_SECONDS.
    """
    has_gimbal = isinstance(source_settings, SimulatorSettings)
    source_node = SIMULATOR_NODE if has_gimbal else CAMERA_NODE
    links = list_required_links(has_gimbal=has_gimbal)
    # The source starts when the demo subscribes to camera_info.
    source_settings = replace(source_settings, wait_for_info=True)
    with open_ros_session(IMAGE_SUBSCRIBER_PROFILE) as environment, ExitStack() as exit_stack:
        node_environment = environment | {REQUIRED_LINKS_VARIABLE: json.dumps(links)}
        session = _DemoSession(node_environment, exit_stack, on_frame)
        source_process = session.start_node(source_node, source_settings, scene_settings)
        if has_gimbal:
            # At the default level, the gimbal node would log a warning when the scene ends.
            gimbal_settings = LineOfSightSettings(camera_delay=0.0)
            session.start_node(GIMBAL_NODE, gimbal_settings, log_level="error")
            session.wait_for_publisher(topics.GIMBAL_RATES)
        session.wait_for_publisher(topics.IMAGE)
        # The tracker starts last, so that its start-up time excludes that of the other nodes.
        session.tracker_start_time = time.monotonic()
        tracker_process = session.start_node(TRACKER_NODE, model_options, ConsoleSettings(False))
        session.wait_for_links(links)
        session.subscribe_to_frames()
        session.spin_until(lambda: source_process.poll() == 0, "the next frame")
        end_time = time.monotonic() + FINAL_RESULT_WAIT_SECONDS
        session.spin_until(lambda: time.monotonic() > end_time, "the last result")
        session.run.peak_megabytes = read_peak_megabytes(tracker_process.pid)
        return session.run


def list_required_links(*, has_gimbal: bool) -> list[TopicLink]:
    """Returns the links that must be matched before the first frame is published."""
    source_node = SIMULATOR_NODE if has_gimbal else CAMERA_NODE
    links = [
        TopicLink(topics.IMAGE.name, source_node, TRACKER_NODE),
        TopicLink(topics.CAMERA_INFO.name, source_node, TRACKER_NODE),
        TopicLink(topics.TRACKER_INIT_BOX.name, source_node, TRACKER_NODE),
        TopicLink(topics.TRACKER_DETECTIONS.name, TRACKER_NODE, DEMO_NODE),
    ]
    if has_gimbal:
        links += [
            TopicLink(topics.TRACKER_BEARING.name, TRACKER_NODE, GIMBAL_NODE),
            TopicLink(topics.TRACKER_DETECTIONS.name, TRACKER_NODE, GIMBAL_NODE),
            TopicLink(topics.GIMBAL_RATES.name, GIMBAL_NODE, SIMULATOR_NODE),
            TopicLink(topics.GIMBAL_ATTITUDE.name, SIMULATOR_NODE, GIMBAL_NODE),
            TopicLink(topics.VEHICLE_ATTITUDE.name, SIMULATOR_NODE, GIMBAL_NODE),
            TopicLink(topics.GIMBAL_ATTITUDE.name, SIMULATOR_NODE, DEMO_NODE),
        ]
    return links


class _DemoSession:
    """Starts node processes, which `exit_stack` stops, and records their messages in `run`."""

    def __init__(
        self, environment: Mapping[str, str], exit_stack: ExitStack, on_frame: Callable[[], object]
    ) -> None:
        self.run = DemoRun()
        self.tracker_start_time = self._last_frame_time = time.monotonic()
        self._environment = environment
        self._exit_stack = exit_stack
        self._on_frame = on_frame
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._ready_nodes: set[str] = set()
        # A unique namespace isolates the demo's detections and rates from any real aircraft.
        self._namespace = f"/{DEMO_NODE}_{os.getpid()}"
        self._node = node = rclpy.create_node(DEMO_NODE, namespace=self._namespace)
        create_subscription(node, topics.DEMO_READY_NODES, self._on_node_ready)
        create_subscription(node, topics.GIMBAL_ATTITUDE, self._on_gimbal_attitude, RECORDING_QOS)
        create_subscription(node, topics.TRACKER_DETECTIONS, self._on_detections, RECORDING_QOS)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)

    def start_node(
        self, node_name: str, *settings: Settings, log_level: str = "warn"
    ) -> "subprocess.Popen[bytes]":
        parameters = {name: value for group in settings for name, value in asdict(group).items()}
        module_name = node_name.removeprefix("drci_")
        process = self._processes[node_name] = self._exit_stack.enter_context(
            start_node_process(
                module_name, self._namespace, self._environment, parameters, log_level
            )
        )
        return process

    def spin_until(self, condition: Callable[[], object], description: str) -> None:
        """`description` names what is awaited, for the timeout's error message."""
        while not condition():
            self._executor.spin_once(SPIN_TIMEOUT_SECONDS)
            for node_name, process in self._processes.items():
                if exit_status := process.poll():
                    raise DrciError(
                        f"{node_name} exited with status {exit_status}; see its message above"
                    )
            if time.monotonic() - self._last_frame_time > FRAME_TIMEOUT_SECONDS:
                raise DrciError(
                    f"timed out after {FRAME_TIMEOUT_SECONDS:g} seconds waiting for {description}"
                )

    def wait_for_publisher(self, topic: topics.TopicSpec) -> None:
        self.spin_until(
            lambda: self._node.count_publishers(topic.name), f"a publisher of {topic.name}"
        )

    def wait_for_links(self, links: list[TopicLink]) -> None:
        """Waits until both nodes of every link have discovered each other."""
        self.spin_until(
            lambda: (
                self._ready_nodes.issuperset(self._processes)
                and has_discovered_links(self._node, links)
            ),
            "the nodes to discover each other",
        )

    def subscribe_to_frames(self) -> None:
        """Subscribes to camera_info, which has each frame's stamp without its pixels."""
        create_subscription(self._node, topics.CAMERA_INFO, self._on_camera_info, RECORDING_QOS)

    def _on_node_ready(self, message: String) -> None:
        self._ready_nodes.add(message.data)

    def _on_gimbal_attitude(self, message: QuaternionStamped) -> None:
        if (rotation := parse_rotation(message.quaternion)) is not None:
            stamp = convert_stamp_to_nanoseconds(message.header.stamp)
            self.run.gimbal_attitudes[stamp] = convert_quaternion_to_matrix(rotation)

    def _on_camera_info(self, message: CameraInfo) -> None:
        self.run.frame_stamps.append(convert_stamp_to_nanoseconds(message.header.stamp))
        self._last_frame_time = time.monotonic()
        self._on_frame()

    def _on_detections(self, message: Detection2DArray) -> None:
        run, stamp = self.run, convert_stamp_to_nanoseconds(message.header.stamp)
        result = None
        if message.detections:
            if math.isnan(run.startup_seconds):
                run.startup_seconds = time.monotonic() - self.tracker_start_time
            detection = message.detections[0]
            box, score = parse_detection_box(detection), parse_detection_score(detection)
            result = Result(box, score, found=True)
        run.results[stamp] = result
        latency_nanoseconds = self._node.get_clock().now().nanoseconds - stamp
        run.latencies_seconds.append(latency_nanoseconds / NANOSECONDS_PER_SECOND)
