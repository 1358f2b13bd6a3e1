"""The node `drci_mavlink`: connects the other nodes to an autopilot. See docs/mavlink.md.

It sends gimbal and velocity setpoints, and receives telemetry and target selections.
"""

import math
import sys
import time

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Float64, String
from std_srvs.srv import Trigger

from drci_ros.control.estimates import TargetEstimate
from drci_ros.control.gimbal import GIMBAL_PERIOD_SECONDS
from drci_ros.core.boxes import Point, TargetSelection
from drci_ros.core.errors import SettingError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.rotations import Vector3
from drci_ros.core.settings import Settings
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.mavlink.address import UdpAddress, is_loopback, parse_address
from drci_ros.mavlink.companion import CompanionComponent
from drci_ros.mavlink.link import MavlinkConnection
from drci_ros.mavlink.settings import MavlinkSettings, check_downlink_delay
from drci_ros.mavlink.signing import read_signing_key
from drci_ros.nodes.common.channels import ChannelPublisher, ChannelSubscription
from drci_ros.nodes.common.clock import (
    compute_message_age,
    forbid_simulated_time,
    read_stamp,
)
from drci_ros.nodes.common.control_timer import ControlTimer
from drci_ros.nodes.common.diagnostics import DIAGNOSTICS_PERIOD_SECONDS, DiagnosticsPublisher
from drci_ros.nodes.common.endpoints import create_publisher, create_subscription
from drci_ros.nodes.common.follow_subscriber import FollowSubscriber
from drci_ros.nodes.common.gimbal_limits import GimbalLimitsPublisher
from drci_ros.nodes.common.messages import (
    build_detection_message,
    build_header,
    build_point_message,
)
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.process import run_node
from drci_ros.nodes.common.target_subscriber import TargetSubscriber
from drci_ros.nodes.common.transport import get_control_transport_environment
from drci_ros.nodes.common.tunable_node import TunableNode
from drci_ros.nodes.common.vehicle_publisher import VehiclePublisher
from drci_ros.pipeline.state import TrackingState
from drci_ros.ros import topics
from drci_ros.ros.samples import Detection, Sample, SampleHeader, Twist

# The link is polled together with the gimbal's control cycle, which takes fewer wake-ups than a
# read for each packet.
POLL_PERIOD_SECONDS = GIMBAL_PERIOD_SECONDS
# For a serial port, whose data has no receive timestamps.
FAST_POLL_PERIOD_SECONDS = POLL_PERIOD_SECONDS / 2
# While nothing is commanded.
IDLE_POLL_PERIOD_SECONDS = POLL_PERIOD_SECONDS * 2


class MavlinkNode(TunableNode):
    def __init__(self) -> None:
        super().__init__("mavlink")
        self._settings = settings = declare_settings(self, MavlinkSettings)
        address = parse_address(settings.url)
        # A loopback address alone is not sufficient: it may be a router to a real aircraft.
        if not (settings.simulated_link and is_loopback(address)):
            forbid_simulated_time(self, "use a loopback url and set simulated_link")
        key = read_signing_key(settings.signing_key_file) if settings.signing_key_file else None

        self._diagnostics = DiagnosticsPublisher(self)
        self._connection = MavlinkConnection(address, key)
        # Packets that were rejected while the autopilot was connected do not explain a timeout.
        self._bad_signature_count_when_connected = 0
        self._vehicle_publisher = VehiclePublisher(self, with_telemetry=not settings.mavros)
        self._companion = CompanionComponent(
            settings,
            self._connection.send_message,
            TrackerClient(self),
            self._vehicle_publisher,
            self._diagnostics.report_fault,
            time.monotonic(),
        )
        self._follow_subscriber = None
        if autopilot := self._companion.autopilot_interface:
            self._follow_subscriber = FollowSubscriber(self, autopilot, self._get_queue_delay)
        ChannelSubscription(
            self, topics.TRACKER_DETECTIONS, self._on_detections, topics.RELIABLE_LATEST_QOS
        )
        create_subscription(self, topics.TRACKER_OPTICS, self._on_camera_info)
        create_subscription(self, topics.TRACKER_STATE, self._on_tracker_state)
        ChannelSubscription(self, topics.GIMBAL_RATES, self._on_gimbal_rates)
        create_subscription(self, topics.GIMBAL_EVENTS, self._on_gimbal_event)
        self._limits_publisher = GimbalLimitsPublisher(self, topics.GIMBAL_LIMITS)
        self._field_of_view_publisher = ChannelPublisher(self, topics.CAMERA_FIELD_OF_VIEW)
        self._target_subscriber: TargetSubscriber | None = None
        self._history_seconds = math.inf
        create_subscription(self, topics.TRACKER_HISTORY_SECONDS, self._on_history_seconds)
        self.watch_settings(MavlinkSettings, self._update_settings)
        self._has_timestamps = isinstance(address, UdpAddress)
        self._poll_timer = ControlTimer(POLL_PERIOD_SECONDS, self._poll_connection, is_input=True)
        ControlTimer(DIAGNOSTICS_PERIOD_SECONDS, self._publish_diagnostics)
        self.get_logger().info(f"MAVLink on {settings.url}, {'signed' if key else 'unsigned'}")

    def close(self) -> None:
        gimbal = self._companion.gimbal
        gimbal.has_target = False
        gimbal.stop_motion(time.monotonic())
        if self._follow_subscriber:
            self._follow_subscriber.stop_motion()
        while not gimbal.is_finished():
            time.sleep(FAST_POLL_PERIOD_SECONDS)
            gimbal.run_cycle(time.monotonic())
        self._connection.close()

    def is_following_enabled(self) -> bool:
        is_moving = self._follow_subscriber and self._follow_subscriber.is_commanding_motion()
        return is_moving or super().is_following_enabled()

    def check_settings(self, settings: Settings) -> None:
        assert isinstance(settings, MavlinkSettings)
        # An invalid value from the start must not prevent a change of a limit.
        if settings.downlink_delay != self._settings.downlink_delay:
            check_downlink_delay(settings.downlink_delay, self._history_seconds)

    def _update_settings(self, settings: MavlinkSettings) -> None:
        self._settings = settings
        self._companion.update_settings(settings, time.monotonic())

    def _on_history_seconds(self, message: Float64) -> None:
        self._history_seconds = message.data
        try:
            check_downlink_delay(self._settings.downlink_delay, self._history_seconds)
        except SettingError as error:
            self._diagnostics.report_fault(Fault(error.code, str(error)))

    def _get_queue_delay(self) -> float:
        return self._connection.max_queue_delay_seconds

    def _poll_connection(self) -> None:
        stamp = read_stamp(self)
        messages = self._connection.receive_messages()
        companion, publisher = self._companion, self._vehicle_publisher
        now = time.monotonic()
        companion.process_messages(messages, self._get_queue_delay(), now)
        for queue, publish_attitude in (
            (companion.attitudes.vehicle, publisher.publish_vehicle_attitude),
            (companion.attitudes.gimbal, publisher.publish_gimbal_attitude),
        ):
            for rotation, age_seconds in queue.pop_attitudes():
                # Simulated time starts at zero.
                publish_attitude(
                    rotation, max(stamp - int(age_seconds * NANOSECONDS_PER_SECOND), 0)
                )
        for horizontal, vertical, image_time in companion.zoom.pop_reports():
            header = SampleHeader(max(stamp + int((image_time - now) * NANOSECONDS_PER_SECOND), 0))
            self._field_of_view_publisher.publish(header, (horizontal, vertical, 0.0))
        if mount := companion.gimbal.mount_reader.mount:
            self._limits_publisher.publish_limits(mount.limits)
        self._update_target_subscriber(now)
        self._poll_timer.set_period(self._select_poll_period(now))

    def _update_target_subscriber(self, now: float) -> None:
        if self._companion.geo_status.is_requested(now):
            if not self._target_subscriber:
                self._target_subscriber = TargetSubscriber(self, self._on_target_estimate)
        elif self._target_subscriber:
            self._target_subscriber.destroy()
            self._target_subscriber = None

    def _on_target_estimate(self, estimate: TargetEstimate, vehicle_position: Vector3) -> None:
        self._companion.geo_status.send_estimate(estimate, vehicle_position, time.monotonic())

    def _select_poll_period(self, now: float) -> float:
        if not self._has_timestamps:
            return FAST_POLL_PERIOD_SECONDS
        return (
            POLL_PERIOD_SECONDS if self._companion.is_commanding(now) else IDLE_POLL_PERIOD_SECONDS
        )

    def _on_detections(self, sample: Sample[Detection | None]) -> None:
        box, track_id = (sample.value.box, sample.value.track_id) if sample.value else (None, "")
        self._companion.add_tracking_result(sample.header.stamp, box, track_id, time.monotonic())
        # The process is awake now, and the gimbal's cycle for this image follows.
        self._poll_timer.fire_early()

    def _on_camera_info(self, message: CameraInfo) -> None:
        self._companion.tracker_snapshot.image_size = message.width, message.height

    def _on_tracker_state(self, message: String) -> None:
        if message.data == TrackingState.IDLE.value:
            self._companion.tracker_snapshot.clear_target()

    def _on_gimbal_rates(self, sample: Sample[Twist]) -> None:
        # Read first, so that a stall after this line cannot extend the command's lifetime.
        now = time.monotonic()
        _, pitch_rate, yaw_rate = sample.value.angular
        age_seconds = compute_message_age(sample.header.stamp, self, self._get_queue_delay())
        self._companion.gimbal.submit_rates(yaw_rate, pitch_rate, age_seconds, now)

    def _on_gimbal_event(self, event: DiagnosticStatus) -> None:
        # The gimbal node cannot know that the operator has taken the gimbal.
        if self._companion.gimbal.is_active:
            self._companion.gimbal.announce_text(event.message)

    def _publish_diagnostics(self) -> None:
        now, companion, codec = time.monotonic(), self._companion, self._connection.codec
        follow_warning, follow_values = None, {}
        if self._follow_subscriber:
            self._follow_subscriber.discover_follow_node()
            follow_warning = self._follow_subscriber.get_warning()
            follow_values = self._follow_subscriber.get_diagnostic_values()
        if companion.monitor.is_connected(now):
            self._bad_signature_count_when_connected = codec.bad_signature_count
        level, fault = self._check_status(now)
        if fault:
            self._diagnostics.report_fault(fault)
        elif follow_warning:
            level, fault = DiagnosticStatus.WARN, follow_warning
        values = {
            "url": self._settings.url,
            "identity": str(companion.monitor.companion),
            "autopilot": "connected" if companion.monitor.is_connected(now) else "silent",
            "gimbal": companion.gimbal.state,
            "gimbal_id": str(companion.gimbal.selector.device_id),
            "gimbal_owner": str(companion.gimbal.arbiter.owner or "unknown"),
            "damaged_packets": str(codec.corrupt_packet_count),
            "badly_signed_packets": str(codec.bad_signature_count),
        }
        summary = str(fault or companion.gimbal.state)
        self._diagnostics.publish_status(summary, level, values | follow_values)

    def _check_status(self, now: float) -> tuple[bytes, Fault | None]:
        """Returns the diagnostic level and the most severe fault of the link or the gimbal."""
        url, companion = self._settings.url, self._companion
        if fault := self._connection.fault:
            detail = f"cannot use {url}, retrying: {fault}"
            return DiagnosticStatus.ERROR, fault.replace_detail(detail)
        if not companion.monitor.is_connected(now):
            code, detail = FaultCode.AUTOPILOT_TIMEOUT, f"no autopilot is connected on {url}"
            bad_signature_count = self._connection.codec.bad_signature_count
            if bad_signature_count > self._bad_signature_count_when_connected:
                code = FaultCode.SIGNATURE_INVALID
                detail += "; packets are unsigned, or have another key or an old timestamp"
            return DiagnosticStatus.ERROR, Fault(code, detail)
        needs_gimbal = companion.gimbal.selector.device_id or not self._may_have_fixed_camera()
        if needs_gimbal and (fault := companion.gimbal.get_fault(now)):
            return DiagnosticStatus.WARN, fault
        return DiagnosticStatus.OK, None

    def _may_have_fixed_camera(self) -> bool:
        """Follow-me and the locator also work without a gimbal."""
        interface = self._companion.autopilot_interface
        has_locator, has_gimbal_node = (
            self.count_publishers(self.resolve_topic_name(topic.name)) > 0
            for topic in (topics.TARGET_POSITION, topics.GIMBAL_RATES)
        )
        return bool(interface and interface.is_enabled) or (has_locator and not has_gimbal_node)


class TrackerClient:
    """Forwards a ground station's commands. Each method returns whether the tracker is running."""

    def __init__(self, node: Node) -> None:
        self._box_publisher = create_publisher(node, topics.TRACKER_INIT_BOX)
        self._point_publisher = create_publisher(node, topics.TRACKER_INIT_POINT)
        self._stop_client = node.create_client(Trigger, "drci_tracker/stop")

    def select_target(self, selection: TargetSelection, stamp: int) -> bool:
        header = build_header(stamp)
        if isinstance(selection, Point):
            publisher, message = self._point_publisher, build_point_message(header, selection)
        else:
            publisher, message = self._box_publisher, build_detection_message(header, selection)
        if has_subscriber := bool(publisher.get_subscription_count()):
            publisher.publish(message)
        return has_subscriber

    def stop_tracking(self) -> bool:
        if is_ready := bool(self._stop_client.service_is_ready()):
            self._stop_client.call_async(Trigger.Request())
        return is_ready


def main() -> int:
    return run_node(MavlinkNode, get_control_transport_environment())


if __name__ == "__main__":
    sys.exit(main())
