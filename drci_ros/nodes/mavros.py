"""The node `drci_mavros`: connects the follow node to MAVROS. See docs/mavlink.md."""

import math
import re
import sys
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import PoseStamped
from mavros_msgs.msg import (
    Altitude,
    ExtendedState,
    GlobalPositionTarget,
    PositionTarget,
    RCIn,
    State,
    SysStatus,
    TerrainReport,
    VehicleInfo,
)
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.exceptions import InvalidTopicNameException
from rclpy.subscription import Subscription
from sensor_msgs.msg import Imu, NavSatFix, Range
from std_msgs.msg import Float64

from drci_ros.control.state_history import TELEMETRY_TIMEOUT_SECONDS
from drci_ros.control.vehicle_state import PX4, VEHICLE_STATE_TIMEOUT_SECONDS
from drci_ros.core.errors import SettingError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.geodesy import DEGREES_SCALE
from drci_ros.core.rotations import compute_body_axes
from drci_ros.nodes.common.clock import (
    compute_message_age,
    forbid_simulated_time,
)
from drci_ros.nodes.common.control_timer import ControlTimer
from drci_ros.nodes.common.diagnostics import DIAGNOSTICS_PERIOD_SECONDS, DiagnosticsPublisher
from drci_ros.nodes.common.endpoints import build_qos_profile
from drci_ros.nodes.common.follow_subscriber import FollowSubscriber
from drci_ros.nodes.common.mavros_client import MavrosClient
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.process import run_node
from drci_ros.nodes.common.transport import get_control_transport_environment
from drci_ros.nodes.common.tunable_node import TunableNode
from drci_ros.nodes.common.vehicle_publisher import VehiclePublisher
from drci_ros.ros.geolocation import parse_fix
from drci_ros.ros.messages import convert_stamp_to_nanoseconds, parse_rotation
from drci_ros.ros.topics import BEST_EFFORT_LATEST_QOS
from drci_ros.vehicle.autopilot_interface import (
    AutopilotInterface,
    AutopilotTransport,
)
from drci_ros.vehicle.dialect import mav
from drci_ros.vehicle.go_to import POSITION_IGNORED_MASK, Destination
from drci_ros.vehicle.message_intervals import MessageIntervalManager, MessageStream
from drci_ros.vehicle.settings import MavrosSettings
from drci_ros.vehicle.telemetry import get_autopilot_name, get_mode_name

STREAMING_PERIOD_SECONDS = 0.015
# While no setpoints are sent. The queue delay must stay well below COMMAND_TIMEOUT_SECONDS.
SILENT_PERIOD_SECONDS = 0.04
# The time since the oldest of this many cycles bounds how long a message can have been queued.
QUEUE_DELAY_CYCLE_COUNT = 3
ATTITUDE_RATE_HZ = 25.0

TelemetryTopic = tuple[type, str, list[str], Callable[[Any, float], None]]
"""The arguments of `_subscribe_to_topic`."""


class MavrosNode(TunableNode):
    def __init__(self) -> None:
        super().__init__("mavros")
        settings = declare_settings(self, MavrosSettings)
        if not settings.simulated_link:
            forbid_simulated_time(self, "set simulated_link")
        self._mavros_namespace = self._expand_namespace(settings.mavros_namespace)
        self._autopilot_name = ""
        self._system_id = 0
        self._tilt_cosine = 0.0
        self._location_subscriptions: dict[str, Subscription] = {}
        self._connection_time = self._last_heartbeat_time = -math.inf

        self._diagnostics = DiagnosticsPublisher(self)
        self._client = MavrosClient(self, self._mavros_namespace)
        self._vehicle_publisher = VehiclePublisher(self, with_gimbal=False)
        transport = AutopilotTransport(
            self._client.send_velocity,
            self._client.send_destination,
            self._client.send_status_text,
            self._client.request_rate,
            self._request_parameters,
        )
        self._autopilot = AutopilotInterface(
            settings, transport, self._vehicle_publisher, self._diagnostics.report_fault
        )
        self._follow_subscriber = FollowSubscriber(self, self._autopilot, self._get_queue_delay)
        self._intervals = MessageIntervalManager(
            lambda stream, rate_hz: self._client.request_rate(stream.message_id, rate_hz),
            owns_link=False,
        )
        self._cycle_times = deque([time.monotonic()], maxlen=QUEUE_DELAY_CYCLE_COUNT)
        self._subscribe_to_telemetry()
        self.watch_settings(
            MavrosSettings, lambda new: self._autopilot.gate.update_settings(new, time.monotonic())
        )
        self._timer = ControlTimer(SILENT_PERIOD_SECONDS, self._run_cycle)
        ControlTimer(DIAGNOSTICS_PERIOD_SECONDS, self._publish_diagnostics)

    def close(self) -> None:
        self._follow_subscriber.stop_motion()

    def is_following_enabled(self) -> bool:
        return self._follow_subscriber.is_commanding_motion() or super().is_following_enabled()

    def _expand_namespace(self, namespace: str) -> str:
        try:
            return str(self.resolve_topic_name(namespace, only_expand=True))
        except (InvalidTopicNameException, RuntimeError, ValueError) as error:
            raise SettingError(
                f"mavros_namespace is {namespace!r}, which is not a valid ROS name"
            ) from error

    def _subscribe_to_telemetry(self) -> None:
        for message_class, topic_name, mavlink_names, callback in (
            (State, "state", ["HEARTBEAT"], self._on_state),
            (Imu, "imu/data", ["ATTITUDE", "ATTITUDE_QUATERNION"], self._on_imu),
            (PoseStamped, "local_position/pose", ["LOCAL_POSITION_NED"], self._on_pose),
            (Float64, "global_position/rel_alt", ["GLOBAL_POSITION_INT"], self._on_altitude),
            (ExtendedState, "extended_state", ["EXTENDED_SYS_STATE"], self._on_extended_state),
            (SysStatus, "sys_status", ["SYS_STATUS"], self._on_system_status),
            (RCIn, "rc/in", ["RC_CHANNELS"], self._on_rc_channels),
        ):
            self._subscribe_to_topic(message_class, topic_name, mavlink_names, callback)
        # A position target counts however late it is read.
        for message_class, suffix, on_target in (
            (GlobalPositionTarget, "global", self._on_global_target),
            (PositionTarget, "local", self._on_local_target),
        ):
            full_name = f"{self._mavros_namespace}/setpoint_raw/target_{suffix}"
            qos_profile = build_qos_profile(BEST_EFFORT_LATEST_QOS)
            self.create_subscription(message_class, full_name, on_target, qos_profile)

    def _update_location_subscriptions(self) -> None:
        """Subscribes only to what is needed, because PX4 streams the fix at up to 50 Hz."""
        location, subscriptions = self._autopilot.location, self._location_subscriptions
        fix_topics: list[TelemetryTopic] = [
            (NavSatFix, "global_position/global", [], self._on_fix),
            # Only its rate is checked. MAVROS copies its status and covariance to the fix.
            (NavSatFix, "global_position/raw/fix", ["GPS_RAW_INT"], lambda *_: None),
        ]
        ground_topics: list[TelemetryTopic] = [
            (Range, "rangefinder_pub", ["DISTANCE_SENSOR"], self._on_range),
            (Altitude, "altitude", ["ALTITUDE"], self._on_bottom_clearance),
            (TerrainReport, "terrain/report", ["TERRAIN_REPORT"], self._on_terrain_report),
        ]
        for group, is_needed in (
            (fix_topics, location.is_fix_needed),
            (ground_topics, location.is_ground_needed),
        ):
            for topic in group:
                name = topic[1]
                if is_needed and name not in subscriptions:
                    subscriptions[name] = self._subscribe_to_topic(*topic)
                elif name in subscriptions and not is_needed:
                    self.destroy_subscription(subscriptions.pop(name))

    def _subscribe_to_topic(
        self,
        message_class: type,
        topic_name: str,
        mavlink_names: list[str],
        callback: Callable[[Any, float], None],
    ) -> Subscription:
        """Passes each message that is not stale to `callback`, with the monotonic time.

        `mavlink_names` are the MAVLink messages from which MAVROS produces the topic.
        """
        full_name = f"{self._mavros_namespace}/{topic_name}"
        streams = [
            MessageStream(mav.MAV_COMP_ID_AUTOPILOT1, getattr(mav, f"MAVLINK_MSG_ID_{name}"))
            for name in mavlink_names
        ]

        def on_message(message: Any) -> None:
            for stream in streams:
                self._intervals.count_message(*stream)
            stamp = (
                convert_stamp_to_nanoseconds(message.header.stamp)
                if hasattr(message, "header")
                else 0
            )
            age_seconds = compute_message_age(stamp, self, self._get_queue_delay())
            if abs(age_seconds) < TELEMETRY_TIMEOUT_SECONDS:
                callback(message, time.monotonic())
            else:
                if self._get_queue_delay() >= TELEMETRY_TIMEOUT_SECONDS:
                    self._autopilot.telemetry.health.record_overload(time.monotonic())
                detail = f"ignored {full_name}, which is {age_seconds:.2f} s old"
                self._diagnostics.report_fault(Fault(FaultCode.TELEMETRY_STALE, detail, full_name))

        qos_profile = build_qos_profile(BEST_EFFORT_LATEST_QOS)
        # On Humble, a destroyed subscription can leave a mutually exclusive group locked.
        return self.create_subscription(
            message_class,
            full_name,
            on_message,
            qos_profile,
            callback_group=ReentrantCallbackGroup(),
        )

    def _on_state(self, state: State, now: float) -> None:
        if not state.connected:
            self._last_heartbeat_time = -math.inf
            return
        if not self._is_connected(now):
            # MAVROS may have been restarted with another vehicle.
            self._connection_time, self._autopilot_name = now, ""
        self._last_heartbeat_time = now
        if not self._autopilot_name:
            self._client.request_vehicle_info(self._on_vehicle_info)
            return
        mode = state.mode
        # For ArduPilot's less common frame types, MAVROS reports only the mode's number.
        if match := re.fullmatch(r"CMODE\((\d+)\)", mode):
            mode = get_mode_name(self._autopilot_name, int(match[1]))
        self._autopilot.receive_heartbeat(self._autopilot_name, mode, state.armed, now)

    def _on_vehicle_info(self, info: VehicleInfo) -> None:
        self._autopilot_name = get_autopilot_name(info.autopilot, info.type)
        self._system_id = info.sysid

    def _on_imu(self, message: Imu, _now: float) -> None:
        if (rotation := parse_rotation(message.orientation)) is not None:
            self._vehicle_publisher.publish_vehicle_attitude(rotation)
            self._tilt_cosine = compute_body_axes(rotation)[2][2]

    def _on_fix(self, message: NavSatFix, _now: float) -> None:
        """MAVROS has converted the altitude to a height above the ellipsoid."""
        self._vehicle_publisher.publish_fix(parse_fix(message))

    def _on_range(self, message: Range, now: float) -> None:
        if message.min_range < message.range < message.max_range:
            self._autopilot.location.receive_range(message.range, self._tilt_cosine, now)

    def _on_bottom_clearance(self, message: Altitude, now: float) -> None:
        self._autopilot.location.receive_bottom_clearance(message.bottom_clearance, now)

    def _on_terrain_report(self, report: TerrainReport, now: float) -> None:
        self._autopilot.location.receive_terrain_report(report.spacing, report.current_height, now)

    def _on_pose(self, message: PoseStamped, now: float) -> None:
        position = message.pose.position
        self._autopilot.telemetry.receive_local_position(position.x, position.y, position.z, now)

    def _on_altitude(self, message: Float64, now: float) -> None:
        self._autopilot.telemetry.receive_relative_altitude(message.data, now)

    def _on_extended_state(self, message: ExtendedState, now: float) -> None:
        self._autopilot.telemetry.receive_landed_state(message.landed_state, now)

    def _on_system_status(self, status: SysStatus, now: float) -> None:
        self._autopilot.rc_input.receive_health(status.sensors_present, status.sensors_health, now)

    def _on_rc_channels(self, message: RCIn, now: float) -> None:
        self._autopilot.receive_rc_channels(message.channels, now)

    def _on_global_target(self, target: GlobalPositionTarget) -> None:
        latitude, longitude = (
            round(degrees * DEGREES_SCALE) for degrees in (target.latitude, target.longitude)
        )
        destination = Destination(latitude, longitude, target.altitude)
        is_fresh = self._get_queue_delay() < TELEMETRY_TIMEOUT_SECONDS
        self._autopilot.receive_position_target(destination if is_fresh else None, time.monotonic())

    def _on_local_target(self, target: PositionTarget) -> None:
        message_id = mav.MAVLINK_MSG_ID_POSITION_TARGET_LOCAL_NED
        self._intervals.count_message(mav.MAV_COMP_ID_AUTOPILOT1, message_id)
        if not target.type_mask & POSITION_IGNORED_MASK:
            self._autopilot.receive_position_target(None, time.monotonic())

    def _request_parameters(self, names: list[str]) -> None:
        callback = self._autopilot.preflight.receive_parameter
        self._client.request_parameters(self._system_id, names, callback)

    def _is_connected(self, now: float) -> bool:
        return now - self._last_heartbeat_time <= VEHICLE_STATE_TIMEOUT_SECONDS

    def _get_queue_delay(self) -> float:
        return time.monotonic() - self._cycle_times[0]

    def _run_cycle(self) -> None:
        self._cycle_times.append(now := time.monotonic())
        self._autopilot.run_cycle(now)
        is_streaming = self._autopilot.gate.is_streaming(now)
        self._timer.set_period(STREAMING_PERIOD_SECONDS if is_streaming else SILENT_PERIOD_SECONDS)
        if self._is_connected(now) and (rates := self._autopilot.get_requested_rates(now)):
            # MAVROS ignores ATTITUDE once it has received a quaternion, which PX4 streams.
            is_px4 = self._autopilot_name == PX4
            attitude_id = (
                mav.MAVLINK_MSG_ID_ATTITUDE_QUATERNION if is_px4 else mav.MAVLINK_MSG_ID_ATTITUDE
            )
            stream_rates = {
                MessageStream(mav.MAV_COMP_ID_AUTOPILOT1, message_id): rate_hz
                for message_id, rate_hz in (rates | {attitude_id: ATTITUDE_RATE_HZ}).items()
            }
            self._intervals.maintain_rates(stream_rates, self._connection_time, now)
            self._autopilot.update_preflight_check(self._system_id, self._connection_time, now)

    def _publish_diagnostics(self) -> None:
        self._follow_subscriber.discover_follow_node()
        self._update_location_subscriptions()
        values = self._follow_subscriber.get_diagnostic_values() | {
            "mavros": self._mavros_namespace,
            "autopilot": self._autopilot_name or "unknown",
        }
        if fault := self._check_connection():
            self._diagnostics.report_fault(fault)
            summary, level = fault.detail, DiagnosticStatus.ERROR
        elif warning := self._follow_subscriber.get_warning():
            summary, level = warning.detail, DiagnosticStatus.WARN
        else:
            summary, level = "connected", DiagnosticStatus.OK
        self._diagnostics.publish_status(summary, level, values)

    def _check_connection(self) -> Fault | None:
        namespace = self._mavros_namespace
        if not self._is_connected(time.monotonic()):
            detail = f"no autopilot is connected on {namespace}/state"
            # The launch files of MAVROS 2.15.0 repeat the namespace.
            if self.count_publishers(f"{namespace}/mavros/state"):
                detail += f"; set mavros_namespace to {namespace}/mavros"
            return Fault(FaultCode.AUTOPILOT_TIMEOUT, detail)
        if not self._client.has_setpoint_subscriber():
            detail = f"no subscriber to {namespace}/setpoint_raw/local; load that MAVROS plugin"
            return Fault(FaultCode.NO_SETPOINT_SUBSCRIBER, detail)
        return None


def main() -> int:
    return run_node(MavrosNode, get_control_transport_environment())


if __name__ == "__main__":
    sys.exit(main())
