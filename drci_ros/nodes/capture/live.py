"""Connects a live source's reader thread to the camera node's topics."""

import time

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node

from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.log_throttle import get_message_category
from drci_ros.nodes.capture.publisher import CameraPublisher
from drci_ros.nodes.common.channels import ChannelPublisher
from drci_ros.nodes.common.clock import read_stamp
from drci_ros.nodes.common.diagnostics import DIAGNOSTICS_PERIOD_SECONDS, DiagnosticsPublisher
from drci_ros.nodes.common.event_loop import MonotonicTimer, get_event_loop
from drci_ros.nodes.common.settings import CameraSettings
from drci_ros.ros import topics
from drci_ros.ros.samples import SampleHeader
from drci_ros.streams.decoder_selection import DecoderSelection
from drci_ros.streams.reader import LiveFrame, StreamReader
from drci_ros.streams.source import LiveSource


class LiveCamera:
    """Publishes a live source's latest frame, its H.264 or H.265 packets, and its diagnostics."""

    def __init__(self, node: Node, settings: CameraSettings, source: LiveSource) -> None:
        self._node = node
        self._source_name = source.name
        self._timeout_seconds = settings.source_timeout
        detail = "; ".join(filter(None, ["waiting for a frame", source.troubleshooting_hint]))
        self._frame_pending_fault = Fault(FaultCode.SOURCE_FRAME_PENDING, detail)
        self._diagnostics = DiagnosticsPublisher(node)
        self._publisher = CameraPublisher(
            node, settings, self._diagnostics.report_fault, is_live=True
        )
        self._frame_id = settings.frame_id
        self._packet_publisher: ChannelPublisher | None = None
        self._advertise_packets(source.can_have_packets)
        loop = get_event_loop()
        self._reader = StreamReader(
            source,
            DecoderSelection(settings.decoder, settings.decoder_threads),
            timeout_seconds=settings.source_timeout,
            max_lag_seconds=settings.source_max_lag,
            get_stamp=lambda: read_stamp(node),
            on_update=self._schedule_reader_update,
        )
        self._is_update_scheduled = False
        self._resolution = ""
        self._logged_connection = ("", 0)
        self._frames_since_report = 0
        self._last_frame_time = self._last_report_time = time.monotonic()
        MonotonicTimer(DIAGNOSTICS_PERIOD_SECONDS, self._publish_diagnostics)
        # Start from the loop. Here, the decoder would inherit the single-core affinity that
        # `defer_new_threads` sets while the node is constructed.
        loop.call_soon(self._start_reader)

    def close(self) -> None:
        self._reader.close()

    def _start_reader(self) -> None:
        self._publish_packets()
        self._reader.start()

    def _schedule_reader_update(self) -> None:
        """Runs on the reader's thread.

        The loop runs all queued callbacks before any other event. With one for each frame, a slow
        tracker would delay a stop request by seconds.
        """
        if not self._is_update_scheduled:
            self._is_update_scheduled = True
            get_event_loop().call_soon_threadsafe(self._handle_reader_update)

    def _handle_reader_update(self) -> None:
        self._is_update_scheduled = False
        if fault := self._reader.fault:
            self._report_source_fault(fault)
        if live_frame := self._reader.pop_latest_frame():
            self._publish_frame(live_frame)
        self._publish_packets()  # Last, so that they do not delay the tracker.

    def _advertise_packets(self, has_packets: bool) -> None:
        """The recorder stores images unless the packets' topic has a publisher."""
        if has_packets and not self._packet_publisher:
            topic_name = f"{self._node.resolve_topic_name(topics.IMAGE.name)}/video"
            self._packet_publisher = ChannelPublisher(
                self._node, topics.VIDEO.with_name(topic_name)
            )
        elif self._packet_publisher and not has_packets:
            self._packet_publisher.destroy()
            self._packet_publisher = None

    def _publish_packets(self) -> None:
        """Also makes the reader collect packets only while they have a subscriber."""
        if self._reader.has_packets is not None:
            self._advertise_packets(self._reader.has_packets)
        publisher = self._packet_publisher
        self._reader.collects_packets = bool(publisher and publisher.get_subscription_count())
        for packet in self._reader.pop_packets():
            if publisher:
                publisher.publish(SampleHeader(packet.stamp, self._frame_id), packet)

    def _publish_frame(self, live_frame: LiveFrame) -> None:
        self._last_frame_time = time.monotonic()
        self._frames_since_report += 1
        width, height = live_frame.frame.size
        self._resolution = f"{width}x{height}"
        if self._publisher.barrier.is_ready():
            self._publisher.publish_image(live_frame.frame, live_frame.stamp)
        connection = self._resolution, self._reader.connection_count
        if connection != self._logged_connection:
            self._logged_connection = connection
            self._node.get_logger().info(f"receiving {self._resolution} from {self._source_name}")

    def _report_source_fault(self, fault: Fault) -> str:
        """Returns the reported message."""
        message = f"no images from {self._source_name}: {fault}"
        # FFmpeg and GStreamer report their causes only as text, which `detail` includes.
        category = get_message_category(fault.detail)
        self._diagnostics.report_fault(Fault(fault.code, message, category))
        return message

    def _publish_diagnostics(self) -> None:
        self._publish_packets()  # A subscriber may appear while there are no frames.
        now, fault = time.monotonic(), self._reader.fault
        if fault or now - self._last_frame_time > self._timeout_seconds:
            summary = self._report_source_fault(fault or self._frame_pending_fault)
            level = DiagnosticStatus.ERROR
        elif self._resolution:
            summary, level = "streaming", DiagnosticStatus.OK
        else:
            summary, level = "connecting", DiagnosticStatus.WARN
        values = {
            "device": self._source_name,
            "size": self._resolution,
            "rate_hz": f"{self._frames_since_report / (now - self._last_report_time):.1f}",
            "late_frames": str(self._reader.late_frame_count),
            "connections": str(self._reader.connection_count),
        }
        self._frames_since_report, self._last_report_time = 0, now
        self._diagnostics.publish_status(summary, level, values)
