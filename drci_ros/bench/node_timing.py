"""Publishes images to a tracker node in another process, and measures its detection latency."""

import math
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count, islice

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header
from vision_msgs.msg import Detection2D

from drci_ros.bench.cases import (
    FRAME_PERIOD_NANOSECONDS,
    FRAME_RATE,
    WARM_UP_FRAME_COUNT,
    BenchmarkClip,
    cycle_image_indices,
)
from drci_ros.bench.measurements import FrameTiming, StartupCost
from drci_ros.core.errors import DrciError
from drci_ros.core.process_usage import read_cpu_seconds, read_peak_megabytes
from drci_ros.nodes.common.endpoints import create_publisher, create_subscription
from drci_ros.nodes.common.messages import build_detection_message, build_header
from drci_ros.nodes.common.subprocesses import start_node_process
from drci_ros.pipeline.settings import HistorySettings
from drci_ros.ros import topics
from drci_ros.ros.messages import convert_stamp_to_nanoseconds

INITIALISATION_TIMEOUT_SECONDS = 60.0
DETECTION_TIMEOUT_SECONDS = 1.0
# Frames that are not timed, to fill the frame history of a new node.
HISTORY_FRAME_COUNT = round(HistorySettings.history_seconds * FRAME_RATE)

_namespace_numbers = count()


class NodeLatencyProbe:
    """Measures the node that runs in `process`, through publishers on `node`. Raises DrciError."""

    def __init__(
        self, node: Node, process: "subprocess.Popen[bytes]", *, is_compressed: bool
    ) -> None:
        self._process = process
        self._process_start_time = time.perf_counter()
        self._startup_seconds = math.nan
        self._message_class = CompressedImage if is_compressed else Image
        image_topic = topics.COMPRESSED_IMAGE if is_compressed else topics.IMAGE
        self._image_publisher = create_publisher(node, image_topic)
        self._box_publisher = create_publisher(
            node, topics.TRACKER_INIT_BOX, topics.QosSpec(depth=1)
        )
        create_subscription(
            node, topics.TRACKER_DETECTION, self._on_detection, topics.QosSpec(depth=100)
        )
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        # Stamps are evenly spaced across the pauses between cases, so the history stays full.
        self._stamps = count(FRAME_PERIOD_NANOSECONDS, FRAME_PERIOD_NANOSECONDS)
        self._receive_times_by_stamp: dict[int, float] = {}

    def read_startup_cost(self) -> StartupCost:
        return StartupCost(self._startup_seconds, read_peak_megabytes(self._process.pid))

    def time_clip(self, clip: BenchmarkClip, frame_count: int) -> FrameTiming:
        messages = [self._message_class(**vars(image)) for image in clip.images]
        is_first_clip = math.isnan(self._startup_seconds)
        self._initialise_tracker(messages[0], build_detection_message(Header(), clip.box))
        stream = (messages[index] for index in islice(cycle_image_indices(), 1, None))
        self._measure_latencies(
            stream, HISTORY_FRAME_COUNT if is_first_clip else WARM_UP_FRAME_COUNT
        )
        start_time, start_cpu_time = time.perf_counter(), read_cpu_seconds(self._process.pid)
        latencies = self._measure_latencies(stream, frame_count)
        elapsed_seconds = time.perf_counter() - start_time
        cpu_seconds = read_cpu_seconds(self._process.pid) - start_cpu_time
        timing = FrameTiming.from_latencies(
            latencies, cpu_seconds / frame_count, len(latencies) / frame_count
        )
        return timing._replace(
            core_fraction=cpu_seconds / elapsed_seconds, frame_rate=frame_count / elapsed_seconds
        )

    def _initialise_tracker(self, image: Image | CompressedImage, box: Detection2D) -> None:
        """Repeats `box` and `image` until a detection arrives, as discovery can drop messages."""
        self._receive_times_by_stamp.clear()
        deadline = time.perf_counter() + INITIALISATION_TIMEOUT_SECONDS
        publishers = self._image_publisher, self._box_publisher
        while not self._receive_times_by_stamp:
            if time.perf_counter() > deadline:
                raise DrciError(
                    f"the node published no detection within {INITIALISATION_TIMEOUT_SECONDS:g} s"
                )
            if all(publisher.get_subscription_count() for publisher in publishers):
                box.header = image.header = self._create_header()
                self._box_publisher.publish(box)
                self._spin_for(1 / FRAME_RATE)
                self._publish_and_wait(image)
            else:
                self._spin_for(1 / FRAME_RATE)

    def _measure_latencies(
        self, stream: Iterator[Image | CompressedImage], frame_count: int
    ) -> list[float]:
        """Returns the latency in seconds of each image that produced a detection."""
        latencies = []
        for image in islice(stream, frame_count):
            image.header = self._create_header()
            publish_time = time.perf_counter()
            if receive_time := self._publish_and_wait(image):
                latencies.append(receive_time - publish_time)
            self._spin_for(publish_time + 1 / FRAME_RATE - time.perf_counter())
        return latencies

    def _publish_and_wait(self, image: Image | CompressedImage) -> float | None:
        """Returns the receive time of the image's detection, or None on timeout.

        It waits because publishing the next image would delay the reception.
        """
        stamp = convert_stamp_to_nanoseconds(image.header.stamp)
        self._image_publisher.publish(image)
        self._spin_for(DETECTION_TIMEOUT_SECONDS, lambda: stamp in self._receive_times_by_stamp)
        return self._receive_times_by_stamp.get(stamp)

    def _create_header(self) -> Header:
        return build_header(next(self._stamps))

    def _spin_for(
        self, duration_seconds: float, should_stop: Callable[[], bool] = lambda: False
    ) -> None:
        deadline = time.perf_counter() + duration_seconds
        while not should_stop() and (remaining_seconds := deadline - time.perf_counter()) > 0:
            self._executor.spin_once(remaining_seconds)
        if (status := self._process.poll()) is not None:
            raise DrciError(f"the node exited with status {status}; see its output above")

    def _on_detection(self, message: Detection2D) -> None:
        receive_time = time.perf_counter()
        stamp = convert_stamp_to_nanoseconds(message.header.stamp)
        self._receive_times_by_stamp[stamp] = receive_time
        if math.isnan(self._startup_seconds):
            self._startup_seconds = receive_time - self._process_start_time


@contextmanager
def start_probed_node(
    module_name: str,
    parameters: Mapping[str, object],
    environment: Mapping[str, str],
    *,
    is_compressed: bool,
) -> Iterator[NodeLatencyProbe]:
    """Starts the node in `module_name`. Call it inside `open_ros_session`."""
    # A unique namespace isolates the images and detections from any real aircraft.
    namespace = f"/drci_bench_{os.getpid()}_{next(_namespace_numbers)}"
    node = rclpy.create_node("drci_bench", namespace=namespace)
    try:
        # At a lower log level, the node would warn of each pause between cases.
        with start_node_process(
            module_name, namespace, environment, parameters, "error"
        ) as process:
            yield NodeLatencyProbe(node, process, is_compressed=is_compressed)
    finally:
        node.destroy_node()
