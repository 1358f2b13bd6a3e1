"""The node `drci_recorder`: records a flight to a bag of bounded size. See docs/recording.md."""

import math
import os
import sys
import time
from contextlib import suppress
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from rclpy.serialization import serialize_message

from drci_ros.bags.storage.base import BagTopic
from drci_ros.bags.storage.deleted_files import DeletedPrefix
from drci_ros.core.errors import ImageError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.log_throttle import LOG_INTERVAL_SECONDS
from drci_ros.images.packets import VideoPacket
from drci_ros.images.runtime import configure_image_processing
from drci_ros.nodes.common.bus import get_bus
from drci_ros.nodes.common.diagnostics import DIAGNOSTICS_PERIOD_SECONDS, DiagnosticsPublisher
from drci_ros.nodes.common.event_loop import MonotonicTimer, get_event_loop
from drci_ros.nodes.common.image_subscriber import GRAPH_POLL_PERIOD_SECONDS, ImageSubscriber
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.process import STOP_SIGNALS, run_node
from drci_ros.nodes.common.settings import TrackerNodeSettings
from drci_ros.nodes.common.transport import IMAGE_SUBSCRIBER_PROFILE, get_transport_environment
from drci_ros.nodes.recording.node_monitor import DIAGNOSTICS_TOPIC, NodeMonitor
from drci_ros.nodes.recording.raw_subscriber import RawSubscriber
from drci_ros.nodes.recording.sample_serialisation import serialise_sample
from drci_ros.recording.recorder import BYTES_PER_MEGABYTE, FlightRecorder
from drci_ros.recording.settings import RecorderSettings
from drci_ros.ros import topics
from drci_ros.ros.images import parse_video_codec
from drci_ros.ros.samples import Sample
from drci_ros.ros.topics import TopicSpec

NICE_INCREMENT = 10
DRAIN_PERIOD_SECONDS = 0.025
# A process that crashes loses the samples of this period.
BATCH_SECONDS = 0.25
# How long after a stop signal the other processes may take to send their last batches.
LAST_BATCH_TIMEOUT_SECONDS = 1.0


class RecorderNode(Node):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("drci_recorder")
        configure_image_processing()
        settings = declare_settings(self, RecorderSettings)
        get_bus().batch_seconds = BATCH_SECONDS
        self._diagnostics = DiagnosticsPublisher(self)
        self._logged_prefix: DeletedPrefix | None = None
        self._next_deletion_log_time = -math.inf
        self._image_subscriber = images = ImageSubscriber(
            self, TrackerNodeSettings(), self._on_camera_message, prefer_video=True
        )
        specs = {self._resolve_topic(spec): spec for spec in topics.RECORDED_TOPICS.values()}
        info_topic = BagTopic(images.camera_info_topic, topics.CAMERA_INFO_TYPE)
        specs[info_topic] = topics.CAMERA_INFO
        parameters_topic = self._resolve_topic(topics.RECORDER_PARAMETERS)
        # Each file of the bag repeats the last message of these topics.
        latched_topics = {topic for topic, spec in specs.items() if spec.is_latched}
        latched_topics |= {info_topic, parameters_topic}
        jpeg_topic = images.topic.removesuffix("/compressed") + "/compressed"
        self._recorder = recorder = FlightRecorder(settings, jpeg_topic, latched_topics)

        self._video_topic = BagTopic(images.video_topic, topics.VIDEO.message_type)
        get_bus().add_subscriber(self._video_topic.name, self.get_name(), self._on_video_sample)
        self._raw_subscribers = [
            RawSubscriber(
                self,
                topic,
                partial(recorder.add_message, self._get_stored_topic(topic, spec)),
                is_reliable=spec.is_reliable,
                wait_for_other_subscriber=spec.name in topics.SELECTION_TOPICS,
            )
            for topic, spec in specs.items()
        ]
        self._node_monitor = NodeMonitor(
            self,
            partial(recorder.add_message, parameters_topic),
            partial(recorder.add_message, DIAGNOSTICS_TOPIC),
        )
        self._drain_timer = MonotonicTimer(DRAIN_PERIOD_SECONDS, self._drain_subscribers)
        MonotonicTimer(GRAPH_POLL_PERIOD_SECONDS, self._poll_graph)
        MonotonicTimer(DIAGNOSTICS_PERIOD_SECONDS, self._publish_diagnostics)
        for signal_number in STOP_SIGNALS:
            get_event_loop().add_signal_handler(signal_number, self._request_stop)
        self._poll_graph()
        self.get_logger().info(f"recording to {recorder.bag.directory}")

    def close(self) -> None:
        for subscriber in self._raw_subscribers:
            subscriber.drain_messages()
        self._recorder.close()
        self._log_deletion()

    def _request_stop(self) -> None:
        """Waits for the group's other processes, which send their last batches as they exit."""
        loop, bus = get_event_loop(), get_bus()
        recorded_topics = [self._video_topic, *(item.topic for item in self._raw_subscribers)]

        def stop_if_group_has_exited() -> None:
            if not any(bus.count_publishers(topic.name) for topic in recorded_topics):
                loop.stop()

        loop.call_later(LAST_BATCH_TIMEOUT_SECONDS, loop.stop)
        bus.source_callbacks.append(stop_if_group_has_exited)
        stop_if_group_has_exited()

    def _resolve_topic(self, spec: TopicSpec) -> BagTopic:
        return BagTopic(self.resolve_topic_name(spec.name), spec.message_type)

    def _get_stored_topic(self, topic: BagTopic, spec: TopicSpec) -> BagTopic:
        """Stores a detector's topic under the tracker's name for it, so that replay finds it."""
        if spec is topics.TRACKER_CANDIDATES:
            return topic._replace(name=self.resolve_topic_name(spec.name, only_expand=True))
        return topic

    def _on_camera_message(self, message: Any) -> None:
        # Until the next graph poll, DDS may duplicate the packets from the group.
        if get_bus().count_publishers(self._video_topic.name):
            return
        with suppress(ImageError):  # Video of an unsupported codec.
            if parse_video_codec(message) is None:
                self._recorder.add_image(message)
                return
        package = type(message).__module__.partition(".")[0]
        message_type = f"{package}/msg/{type(message).__name__}"
        topic = BagTopic(self._image_subscriber.active_topic, message_type)
        self._recorder.add_camera_message(topic, serialize_message(message))

    def _on_video_sample(self, sample: Sample[VideoPacket]) -> None:
        self._image_subscriber.record_arrival()
        data = serialise_sample(self._video_topic.message_type, sample)
        self._recorder.add_camera_message(self._video_topic, data, sample.published_at)

    def _drain_subscribers(self) -> None:
        for subscriber in self._raw_subscribers:
            if subscriber.needs_draining:
                subscriber.drain_messages()

    def _poll_graph(self) -> None:
        self._image_subscriber.update_subscriptions()
        self._node_monitor.poll_nodes()
        for subscriber in self._raw_subscribers:
            subscriber.update_subscription()
        if any(subscriber.needs_draining for subscriber in self._raw_subscribers):
            self._drain_timer.start()
        else:
            self._drain_timer.cancel()

    def _log_deletion(self) -> None:
        """Deletion is configured behaviour, so it does not raise the diagnostic level."""
        if (prefix := self._recorder.bag.deleted_prefix) != self._logged_prefix:
            self._logged_prefix = prefix
            self._next_deletion_log_time = time.monotonic() + LOG_INTERVAL_SECONDS
            self.get_logger().warning(str(prefix))

    def _publish_diagnostics(self) -> None:
        recorder, deleted_prefix = self._recorder, self._recorder.bag.deleted_prefix
        if time.monotonic() >= self._next_deletion_log_time:
            self._log_deletion()
        if self._image_subscriber.has_timed_out:
            detail = f"recording no video: no image on {self._image_subscriber.topic}"
            self._diagnostics.report_fault(Fault(FaultCode.IMAGE_TIMEOUT, detail))
        while recorder.warnings:
            self._diagnostics.report_fault(recorder.warnings.popleft())
        if fault := recorder.disk_fault:
            self._diagnostics.report_fault(fault)
        values = {
            "bag": str(recorder.bag.directory),
            "megabytes": f"{recorder.bag.size_bytes / BYTES_PER_MEGABYTE:.1f}",
            "deleted_seconds": f"{deleted_prefix.duration_seconds if deleted_prefix else 0:.1f}",
            "received_frames": str(recorder.received_frame_count),
            "recorded_frames": str(recorder.recorded_frame_count),
        }
        level = DiagnosticStatus.ERROR if fault else DiagnosticStatus.OK
        self._diagnostics.publish_status(str(fault or "recording"), level, values)


def main() -> int:
    # Before any thread starts, because each thread inherits the nice value.
    os.nice(NICE_INCREMENT)
    return run_node(RecorderNode, get_transport_environment(IMAGE_SUBSCRIBER_PROFILE), "recorder")


if __name__ == "__main__":
    sys.exit(main())
