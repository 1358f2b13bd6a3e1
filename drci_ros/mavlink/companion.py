"""The companion computer as a MAVLink component, which dispatches each message to its protocol."""

import math
from collections.abc import Callable, Iterable

from drci_ros.core.boxes import Box
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.mavlink.address import limit_attitude_rate, parse_address
from drci_ros.mavlink.attitudes import AttitudeReceiver
from drci_ros.mavlink.autopilot import AutopilotMonitor, MavlinkAutopilotInterface
from drci_ros.mavlink.camera import CameraProtocolServer
from drci_ros.mavlink.commands import COMMAND_TYPES, MavlinkCommand, build_command_message
from drci_ros.mavlink.geo_status import GeoStatusSender
from drci_ros.mavlink.gimbal import GimbalManagerClient
from drci_ros.mavlink.settings import MavlinkSettings
from drci_ros.mavlink.tracker_snapshot import TrackerSnapshot
from drci_ros.mavlink.tracking_commands import TrackerControls, TrackingCommandHandler
from drci_ros.mavlink.unused_streams import get_disabled_streams
from drci_ros.mavlink.zoom import REPORT_RATE_HZ, ZoomReceiver
from drci_ros.vehicle.autopilot_interface import RC_CHANNELS_RATE_HZ
from drci_ros.vehicle.dialect import (
    ComponentIdentity,
    MavlinkMessage,
    WarnCallback,
    mav,
)
from drci_ros.vehicle.message_intervals import (
    MessageIntervalManager,
    MessageStream,
    convert_rate_to_interval,
)
from drci_ros.vehicle.parameters import (
    ParameterSource,
    build_parameter_request,
    decode_parameter_name,
    decode_parameter_value,
)
from drci_ros.vehicle.received_message import ReceivedMessage
from drci_ros.vehicle.telemetry import TelemetryOutputs

# Telemetry that may have been queued for longer than this is dropped as stale.
MAX_TELEMETRY_QUEUE_DELAY_SECONDS = 0.15
MANAGER_STATUS_RATE_HZ = 10.0
# How often stream rates and parameter requests are checked. A new connection is checked at once.
REQUEST_CHECK_INTERVAL_SECONDS = 0.1


class CompanionComponent:
    """The logic of the MAVLink node. It does no I/O and reads no clock.

    Args:
        transmit_message: Called with an outgoing message and the identity of its sender.

    Attributes:
        autopilot_interface: None if the MAVROS bridge handles following.
    """

    def __init__(
        self,
        settings: MavlinkSettings,
        transmit_message: Callable[[MavlinkMessage, ComponentIdentity], None],
        tracker: TrackerControls,
        outputs: TelemetryOutputs,
        warn: WarnCallback,
        now: float,
    ) -> None:
        self._transmit_message = transmit_message
        self._warn = warn
        self._address = parse_address(settings.url)
        self._attitude_rate_hz = settings.attitude_rate
        self._requests_checked_at = -math.inf
        self.monitor = AutopilotMonitor(settings, warn)
        self.attitudes = AttitudeReceiver(warn)
        self._intervals = MessageIntervalManager(self._request_stream_rate, owns_link=True)
        parameters = ParameterSource(
            self._request_parameters, max_attempt_count=5, retry_interval_seconds=1.0
        )

        self.gimbal = GimbalManagerClient(
            settings, self.monitor, self.attitudes, parameters, self._send_message, warn
        )

        self.zoom = ZoomReceiver(settings, self.monitor, self._send_message, warn)
        self.tracker_snapshot = TrackerSnapshot()
        self._tracking_handler = TrackingCommandHandler(
            self.tracker_snapshot, tracker, settings.downlink_delay, warn
        )
        self.geo_status = GeoStatusSender(settings.geo_status_rate, self._send_message)
        self._camera = CameraProtocolServer(
            settings,
            self.monitor,
            self.tracker_snapshot,
            self._tracking_handler,
            self.geo_status,
            self._send_message,
            now,
        )

        self.autopilot_interface: MavlinkAutopilotInterface | None = None
        if not settings.mavros:
            self.autopilot_interface = MavlinkAutopilotInterface(
                settings,
                self.monitor,
                self.attitudes,
                self._send_message,
                self._request_parameters,
                outputs,
                warn,
            )

    def update_settings(self, settings: MavlinkSettings, now: float) -> None:
        self.monitor.update_settings(settings)
        self.gimbal.update_settings(settings, now)
        self.zoom.update_settings(settings)
        self._tracking_handler.downlink_delay_seconds = settings.downlink_delay
        if self.autopilot_interface:
            self.autopilot_interface.gate.update_settings(settings, now)

    def process_messages(
        self, messages: Iterable[ReceivedMessage], queue_delay_seconds: float, now: float
    ) -> None:
        """Dispatches `messages` and runs each protocol. Call it periodically, even with none.

        Args:
            queue_delay_seconds: An upper bound on how long `messages` waited for this process.
        """
        monitor = self.monitor
        is_fresh = queue_delay_seconds <= MAX_TELEMETRY_QUEUE_DELAY_SECONDS
        for message in messages:
            sender = message.sender
            if sender == monitor.companion:
                detail = f"another component also uses the id {sender}; change component_id"
                self._warn(Fault(FaultCode.COMPONENT_ID_CONFLICT, detail))
            elif message.type_name in COMMAND_TYPES:
                command = MavlinkCommand.from_message(message)
                self._camera.receive_command(command, queue_delay_seconds, now)
            else:
                if is_fresh:
                    self._receive_telemetry(message, now)
                if sender == monitor.autopilot and monitor.is_from_vehicle(message):
                    self._receive_event(message, now)
                    if self.autopilot_interface:
                        self.autopilot_interface.receive_event(message, is_fresh, now)
        self.gimbal.has_target = self.tracker_snapshot.has_target
        self.gimbal.run_cycle(now)
        self._camera.run_cycle(now)
        if self.autopilot_interface:
            self.autopilot_interface.run_cycle(now)
        checked_at = self._requests_checked_at
        is_due = now - now % REQUEST_CHECK_INTERVAL_SECONDS > checked_at
        if (is_due or monitor.connected_at > checked_at) and monitor.is_connected(now):
            self._requests_checked_at = now
            self._send_due_requests(now)

    def is_commanding(self, now: float) -> bool:
        """Returns whether velocity setpoints or gimbal setpoints are being sent."""
        interface = self.autopilot_interface
        return self.gimbal.is_active or bool(interface and interface.gate.is_streaming(now))

    def add_tracking_result(
        self, stamp_nanoseconds: int, box: Box | None, track_id: str, now: float
    ) -> None:
        """`box` is None if the target was not found in the image."""
        if self.tracker_snapshot.add_tracking_result(stamp_nanoseconds, box, track_id, now):
            self.gimbal.start_track()

    def _receive_telemetry(self, message: ReceivedMessage, now: float) -> None:
        self.monitor.receive_message(message, now)
        if not self.monitor.is_from_vehicle(message):
            return
        sender = message.sender
        self._intervals.count_message(sender.component, message.type_id)
        is_from_autopilot = sender == self.monitor.autopilot
        if self.zoom.stream or not is_from_autopilot:
            self.zoom.receive_message(message, now)
        if is_from_autopilot and message.type_name == "GLOBAL_POSITION_INT":
            self.geo_status.receive_global_position(message, now)
        match message.type_name:
            case "ATTITUDE" if is_from_autopilot:
                self.attitudes.receive_vehicle_attitude(message, now)
            case "GIMBAL_DEVICE_ATTITUDE_STATUS":
                self.gimbal.receive_attitude(message, now)
            case _ if self.autopilot_interface and is_from_autopilot:
                self.autopilot_interface.receive_message(message, now)

    def _receive_event(self, message: ReceivedMessage, now: float) -> None:
        """Handles the autopilot's messages that stay valid after any queue delay."""
        match message.type_name:
            case "HEARTBEAT":
                self._camera.receive_autopilot_heartbeat(message)
            case "PARAM_VALUE":
                is_bytewise = self.monitor.firmware == mav.MAV_AUTOPILOT_PX4
                name, value = (
                    decode_parameter_name(message),
                    decode_parameter_value(message, is_bytewise),
                )
                self.gimbal.receive_parameter(name, value)
                if self.autopilot_interface:
                    self.autopilot_interface.preflight.receive_parameter(name, value)
            case _:
                self.gimbal.receive_event(message, now)

    def _send_due_requests(self, now: float) -> None:
        monitor, connected_at = self.monitor, self.monitor.connected_at
        self.zoom.send_due_requests(now)
        self._intervals.maintain_rates(self._get_requested_rates(now), connected_at, now)
        self.gimbal.send_due_requests(now)
        if self.autopilot_interface:
            system_id = monitor.companion.system
            self.autopilot_interface.update_preflight_check(system_id, connected_at, now)

    def _get_requested_rates(self, now: float) -> dict[MessageStream, float]:
        interface = self.autopilot_interface
        vehicle_rates = interface.get_requested_rates(now) if interface else {}
        attitude_rate = limit_attitude_rate(
            self._address, self._attitude_rate_hz, has_position_stream=bool(vehicle_rates)
        )
        autopilot_rates = {
            **get_disabled_streams(self._address, self.monitor.firmware),
            **vehicle_rates,
            mav.MAVLINK_MSG_ID_ATTITUDE: attitude_rate,
            mav.MAVLINK_MSG_ID_GIMBAL_MANAGER_STATUS: MANAGER_STATUS_RATE_HZ,
        }
        if self.gimbal.overrides.channel_indices:
            autopilot_rates[mav.MAVLINK_MSG_ID_RC_CHANNELS] = RC_CHANNELS_RATE_HZ
        autopilot_component = self.monitor.autopilot.component
        rates = {
            MessageStream(autopilot_component, message_id): rate
            for message_id, rate in autopilot_rates.items()
        }
        for component in self.gimbal.selector.attitude_source_components:
            stream = MessageStream(component, mav.MAVLINK_MSG_ID_GIMBAL_DEVICE_ATTITUDE_STATUS)
            rates[stream] = attitude_rate
        if self.zoom.stream:
            rates[self.zoom.stream] = REPORT_RATE_HZ
        return rates

    def _request_stream_rate(self, stream: MessageStream, rate_hz: float) -> None:
        target = ComponentIdentity(self.monitor.autopilot.system, stream.component)
        interval_microseconds = convert_rate_to_interval(rate_hz)
        self._send_message(
            build_command_message(
                target, mav.MAV_CMD_SET_MESSAGE_INTERVAL, stream.message_id, interval_microseconds
            )
        )

    def _request_parameters(self, names: list[str]) -> None:
        for name in names:
            self._send_message(build_parameter_request(self.monitor.autopilot, name))

    def _send_message(self, message: MavlinkMessage) -> None:
        self._transmit_message(message, self.monitor.companion)
