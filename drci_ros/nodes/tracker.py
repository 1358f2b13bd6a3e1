"""The node `drci_tracker`: tracks a selected target in camera images. See docs/node.md."""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PointStamped
from std_msgs.msg import Float64
from std_srvs.srv import Trigger
from vision_msgs.msg import Detection2D

from drci_ros.console.settings import ConsoleSettings
from drci_ros.control.limits import clamp_value
from drci_ros.core.errors import BoxError, ImageError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import DEFAULT_WATCHDOG_TIMEOUT_SECONDS, NANOSECONDS_PER_SECOND
from drci_ros.images.frame import Frame
from drci_ros.images.runtime import configure_image_processing
from drci_ros.inference.model_file import MODEL_HASH_KEY, compute_model_hash
from drci_ros.inference.settings import ModelOptions
from drci_ros.nodes.common.bearing_publisher import BearingPublisher
from drci_ros.nodes.common.bus import get_bus
from drci_ros.nodes.common.channels import ChannelPublisher
from drci_ros.nodes.common.clock import read_stamp
from drci_ros.nodes.common.debug_image_publisher import DebugImagePublisher
from drci_ros.nodes.common.diagnostics import DIAGNOSTICS_PERIOD_SECONDS, DiagnosticsPublisher
from drci_ros.nodes.common.endpoints import create_publisher, create_subscription
from drci_ros.nodes.common.event_loop import MonotonicTimer, get_event_loop
from drci_ros.nodes.common.image_subscriber import GRAPH_POLL_PERIOD_SECONDS, ImageSubscriber
from drci_ros.nodes.common.image_timeout import explain_image_timeout
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.process import run_node
from drci_ros.nodes.common.selection_subscriber import SelectionSubscriber
from drci_ros.nodes.common.settings import TrackerNodeSettings
from drci_ros.nodes.common.status_publisher import STATUS_PERIOD_SECONDS, StatusPublisher
from drci_ros.nodes.common.transport import IMAGE_SUBSCRIBER_PROFILE, get_transport_environment
from drci_ros.nodes.common.tunable_node import TunableNode
from drci_ros.nodes.console import ConsoleHost
from drci_ros.pipeline.candidate_fusion import build_refusal_fault
from drci_ros.pipeline.feed_watchdog import FeedWatchdog
from drci_ros.pipeline.pipeline import NO_SHOWN_IMAGE, ShownImage, TrackingPipeline, TrackingReport
from drci_ros.pipeline.selection_result import SelectionRequest, SelectionResult
from drci_ros.pipeline.settings import CandidateSettings, HistorySettings, LensSettings
from drci_ros.pipeline.state import StatusReason, TrackingState
from drci_ros.pipeline.statistics import FrameStatistics
from drci_ros.pipeline.track_scaler import TrackScaler
from drci_ros.ros import topics
from drci_ros.ros.images import ImageMessageDecoder, get_image_frame_id
from drci_ros.ros.messages import (
    DEFAULT_LABEL,
    convert_stamp_to_nanoseconds,
    parse_click_point,
    parse_detection_box,
    parse_detection_label,
)
from drci_ros.ros.samples import Detection, SampleHeader
from drci_ros.ros.serialised_candidates import parse_serialised_candidates
from drci_ros.tracking.tracker import Tracker

# The minimum limits the wake-ups while ROS time is paused. The timeout may shorten at any frame.
FEED_CHECK_DELAY_LIMITS_SECONDS = (0.02, DEFAULT_WATCHDOG_TIMEOUT_SECONDS)


class TrackerNode(TunableNode):
    """The public attributes and methods are for the console, on the event loop of this process.

    Attributes:
        pipeline: For reading only, because the node must publish each change.
        report_callbacks: Receive each report after it is published, and before its frame's pixels
            are released.
        status_publisher: Has the current status, and callbacks for it and for selection results.
    """

    def __init__(self) -> None:
        super().__init__("tracker")
        configure_image_processing()
        self._model_options = options = declare_settings(self, ModelOptions)
        self._settings = declare_settings(self, TrackerNodeSettings)
        history_settings = declare_settings(self, HistorySettings)
        self._tracker = Tracker(options.model, options.device, options.threads)
        self._model_hash = compute_model_hash(options.model)
        self._diagnostics = DiagnosticsPublisher(self)
        report_fault = self._diagnostics.report_fault
        self.report_callbacks: list[Callable[[TrackingReport], object]] = []
        self.status_publisher = StatusPublisher(self)
        self.pipeline = TrackingPipeline(
            self._tracker,
            history_settings,
            report_fault,
            self.status_publisher.publish_selection_result,
            declare_settings(self, CandidateSettings),
        )
        self._decoder = ImageMessageDecoder()
        self._newest_frame: tuple[Frame, SampleHeader] | None = None
        self._statistics = FrameStatistics(time.monotonic())
        self._feed_watchdog = FeedWatchdog(self._settings.image_timeout)
        self._last_report_seconds = 0.0
        self._is_feed_check_scheduled = False
        self._has_images = False
        self._last_command_time = 0  # Of a selection or a stop, in wall-clock nanoseconds.
        self._is_report_stale = True
        self._poll_indices = cycle(range(round(STATUS_PERIOD_SECONDS / GRAPH_POLL_PERIOD_SECONDS)))

        self._detection_publisher = ChannelPublisher(self, topics.TRACKER_DETECTION.to_private())
        self._detections_publisher = ChannelPublisher(self, topics.TRACKER_DETECTIONS.to_private())
        self._debug_publisher = DebugImagePublisher(self)
        create_publisher(self, topics.TRACKER_HISTORY_SECONDS.to_private()).publish(
            Float64(data=float(history_settings.history_seconds))
        )
        self._selection_subscribers = [
            SelectionSubscriber(self, topic.to_private(), self._on_selection)
            for topic in topics.SELECTION_TOPICS.values()
        ]
        create_subscription(
            self, topics.TRACKER_CANDIDATES.to_private(), self._on_candidates, is_raw=True
        )
        self.create_service(Trigger, "~/stop", self._on_stop)
        self._image_subscriber = subscriber = ImageSubscriber(
            self, self._settings, self._on_image, self._on_frame
        )
        self._bearing_publisher = BearingPublisher(self, subscriber, report_fault)
        self._track_scaler = TrackScaler(self._bearing_publisher.camera_models, self.pipeline)
        self.watch_settings(LensSettings, self._bearing_publisher.camera_models.update_settings)
        self.watch_settings(TrackerNodeSettings, self._update_settings)

        # Monotonic timers, because an image timeout must also be reported while a bag is paused.
        MonotonicTimer(GRAPH_POLL_PERIOD_SECONDS, self._on_poll_timer)
        MonotonicTimer(DIAGNOSTICS_PERIOD_SECONDS, self._publish_diagnostics)
        self.get_logger().info(
            f"model {options.model} on {self._tracker.device}; listening to {subscriber.topic}"
        )
        self.status_publisher.publish_state()
        console_settings = declare_settings(self, ConsoleSettings)
        self._console = ConsoleHost(self, console_settings) if console_settings.console else None

    def close(self) -> None:
        if self._console:
            self._console.close()

    def select_target(self, request: SelectionRequest, shown: ShownImage = NO_SHOWN_IMAGE) -> None:
        """The result follows during this call, or when the request's frame arrives."""
        self._last_command_time = time.time_ns()
        self._publish_selection(self.pipeline.select_target(request, shown))

    def stop_tracking(self) -> None:
        self._last_command_time = time.time_ns()
        self.pipeline.stop_tracking()
        self._update_status()

    def _update_settings(self, settings: TrackerNodeSettings) -> None:
        self._settings = settings
        self._feed_watchdog.max_timeout_seconds = settings.image_timeout
        self._image_subscriber.update_settings(settings)

    def _publish_selection(self, report: TrackingReport | None) -> None:
        if report is None:
            self._update_status()
        else:
            self._publish_report(report)
            self._display_report(report)

    def _on_poll_timer(self) -> None:
        """One timer serves all of these, because a wake-up costs more than any of them."""
        self._image_subscriber.update_subscriptions()
        for subscriber in self._selection_subscribers:
            subscriber.poll_senders()
        if next(self._poll_indices) == 0:
            self.status_publisher.publish_status()

    def _on_image(self, message: Any) -> None:
        start_time, subscriber = time.monotonic(), self._image_subscriber
        try:
            for frame, stamp in self._decoder.decode_message(message):
                self._newest_frame = frame, SampleHeader(stamp, get_image_frame_id(message))
        except ImageError as error:
            self._statistics.rejected_count += 1
            detail = f"ignored an image on {subscriber.active_topic}: {error}"
            self._diagnostics.report_fault(Fault(error.code, detail, subscriber.active_topic))
        # Every video packet must be decoded, but only the newest frame is tracked.
        if self._newest_frame and not subscriber.has_backlog:
            newest_frame, self._newest_frame = self._newest_frame, None
            self._on_frame(*newest_frame, start_time)

    def _on_frame(self, frame: Frame, header: SampleHeader, start_time: float = 0) -> None:
        on_report = partial(self._on_report, start_time or time.monotonic())
        self._track_scaler.scale_track(frame, header.stamp)
        report = self.pipeline.add_image(frame, header.stamp, header, on_report)
        self._track_scaler.add_report(report)

    def _on_report(self, start_time: float, report: TrackingReport) -> None:
        self._feed_watchdog.add_frame(self._read_feed_clock())
        self._has_images = True
        self._publish_report(report)
        elapsed_seconds = time.monotonic() - start_time
        self._statistics.record_frame(report.stamped_frame.stamp, read_stamp(self), elapsed_seconds)
        self._display_report(report)

    def _on_selection(self, message: Detection2D | PointStamped, send_time: int | None) -> None:
        """`send_time` is set for a message that discovery has delayed. It may be obsolete."""
        stamp = convert_stamp_to_nanoseconds(message.header.stamp)
        if isinstance(message, PointStamped):
            request = SelectionRequest(parse_click_point(message), stamp)
        else:
            label = parse_detection_label(message)
            request = SelectionRequest(parse_detection_box(message), stamp, label, message.id)
        if send_time is not None and send_time < self._last_command_time:
            detail = f"ignored a {request.input_type}: a later selection or stop arrived first"
            fault = Fault(FaultCode.SELECTION_REPLACED, detail)
            self.status_publisher.publish_selection_result(SelectionResult(request, fault=fault))
        else:
            self.select_target(request)
            self._last_command_time = send_time or self._last_command_time

    def _on_candidates(self, data: bytes) -> None:
        try:
            candidates, stamp = parse_serialised_candidates(data)
        except BoxError as error:
            self._diagnostics.report_fault(build_refusal_fault(error))
            return
        self._publish_selection(self.pipeline.add_candidates(candidates, stamp))

    def _on_stop(self, _request: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        self.stop_tracking()
        response.success, response.message = True, self.pipeline.state.value
        return response

    def _publish_report(self, report: TrackingReport) -> None:
        header, result = report.stamped_frame.header, report.result
        detection = None
        if result is not None and result.found:
            track_id, label = str(report.track_id), report.label or DEFAULT_LABEL
            detection = Detection(result.box, result.score, track_id, label)
            self._detection_publisher.publish(header, detection)
        with get_bus().coalesce_samples():
            self._detections_publisher.publish(header, detection)
            self._bearing_publisher.publish_bearing(report)
        self._is_report_stale = False
        self._update_status()
        self._last_report_seconds = self._read_feed_clock()
        if not self._is_feed_check_scheduled:
            self._check_feed()

    def _read_feed_clock(self) -> float:
        """Returns seconds on a clock that stops while a bag is paused."""
        if self.get_parameter("use_sim_time").value:
            return read_stamp(self) / NANOSECONDS_PER_SECOND
        return time.monotonic()

    def _check_feed(self) -> None:
        """Reports the target as lost if the images have stopped. The track itself continues."""
        self._is_feed_check_scheduled = False
        elapsed_seconds = abs(self._read_feed_clock() - self._last_report_seconds)
        remaining_seconds = self._feed_watchdog.compute_timeout() - elapsed_seconds
        if remaining_seconds <= 0:
            self._has_images, self._is_report_stale = False, True
            self._update_status()
        else:
            self._is_feed_check_scheduled = True
            delay_seconds = clamp_value(remaining_seconds, *FEED_CHECK_DELAY_LIMITS_SECONDS)
            get_event_loop().call_later(delay_seconds, self._check_feed)

    def _update_status(self) -> None:
        status = self.pipeline.get_status()
        if not self._has_images:
            status = status._replace(reason=StatusReason.NO_IMAGES)
        if self._is_report_stale and status.state is TrackingState.TRACKING:
            status = status._replace(state=TrackingState.LOST)
        self.status_publisher.update_status(status)

    def _display_report(self, report: TrackingReport) -> None:
        for callback in self.report_callbacks:
            callback(report)
        self._debug_publisher.publish_report(report, self._settings.debug_width)

    def _publish_diagnostics(self) -> None:
        state, subscriber = self.status_publisher.status.state, self._image_subscriber
        summary = state.value
        level = DiagnosticStatus.WARN if state is TrackingState.LOST else DiagnosticStatus.OK
        if subscriber.has_timed_out:
            fault = explain_image_timeout(self, subscriber.topic_names)
            summary, level = fault.detail, DiagnosticStatus.ERROR
            self._diagnostics.report_fault(fault)
        values = {
            "state": state.value,
            "device": self._tracker.device,
            "model": self._model_options.model,
            MODEL_HASH_KEY: self._model_hash,
            "image_topic": subscriber.active_topic,
            "history_megabytes": f"{self.pipeline.history.nbytes / 1e6:.1f}",
        }
        if labels := {candidate.label for candidate in self.pipeline.get_candidates()}:
            values["candidate_classes"] = ",".join(sorted(labels))
        values |= self._statistics.flush_metrics(time.monotonic())
        self._diagnostics.publish_status(summary, level, values)


def main() -> int:
    return run_node(TrackerNode, get_transport_environment(IMAGE_SUBSCRIBER_PROFILE))


if __name__ == "__main__":
    sys.exit(main())
