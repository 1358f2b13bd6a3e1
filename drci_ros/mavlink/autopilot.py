"""The autopilot over direct MAVLink: its identity, connection state, telemetry and setpoints."""

import math
from collections.abc import Callable
from functools import partial

from drci_ros.control.vehicle_state import BodyVelocity
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import Watchdog
from drci_ros.mavlink.address import SerialAddress, parse_address
from drci_ros.mavlink.attitudes import AttitudeReceiver
from drci_ros.mavlink.commands import build_command_message
from drci_ros.mavlink.settings import MavlinkSettings
from drci_ros.vehicle.autopilot_interface import (
    SETPOINT_FRAME,
    SETPOINT_TYPE_MASK,
    AutopilotInterface,
    AutopilotTransport,
)
from drci_ros.vehicle.dialect import (
    ComponentIdentity,
    SendCallback,
    WarnCallback,
    mav,
)
from drci_ros.vehicle.go_to import (
    DESTINATION_FRAME,
    DESTINATION_TYPE_MASK,
    POSITION_IGNORED_MASK,
    Destination,
)
from drci_ros.vehicle.message_intervals import convert_rate_to_interval
from drci_ros.vehicle.received_message import ReceivedMessage
from drci_ros.vehicle.status_text import send_status_text
from drci_ros.vehicle.telemetry import (
    TelemetryOutputs,
    get_autopilot_name,
    get_mode_name,
    get_pwm_microseconds,
)

# The factory default of PX4 and ArduPilot.
DEFAULT_SYSTEM_ID = 1
NON_VEHICLE_TYPES = (mav.MAV_TYPE_GCS, mav.MAV_TYPE_ONBOARD_CONTROLLER)


class AutopilotMonitor:
    """Identifies this computer's vehicle, and detects a timeout of its autopilot.

    The vehicle is `settings.system_id` or, if that is 0, the first to send an autopilot heartbeat.

    Attributes:
        autopilot: The identity of the autopilot.
        companion: The identity of this node.
        connected_at: The time of the first message, or of the first one after the last timeout.
        firmware: The MAV_AUTOPILOT value; None before the first heartbeat.
    """

    def __init__(self, settings: MavlinkSettings, warn: WarnCallback) -> None:
        self.connected_at = -math.inf
        self.firmware: int | None = None
        self._settings = settings
        self._warn = warn
        self._set_system_id(settings.system_id)
        self._watchdog = Watchdog(settings.autopilot_timeout)

    def update_settings(self, settings: MavlinkSettings) -> None:
        self._watchdog.timeout_seconds = settings.autopilot_timeout

    def is_connected(self, now: float) -> bool:
        return self._watchdog.is_fresh(now)

    def is_from_vehicle(self, message: ReceivedMessage) -> bool:
        """Returns whether any component of the vehicle sent `message`."""
        return bool(self._system_id) and message.sender.system == self._system_id

    def receive_message(self, message: ReceivedMessage, now: float) -> None:
        sender = message.sender
        is_heartbeat = message.type_name == "HEARTBEAT" and _is_from_autopilot(message)
        if is_heartbeat and not self._settings.system_id:
            # The choice is permanent: a timeout must not move control to another aircraft.
            self._set_system_id(self._system_id or sender.system)
            if sender.system != self._system_id:
                detail = (
                    f"received a heartbeat from a second vehicle, system {sender.system}; "
                    f"still using system {self._system_id}. Set system_id"
                )
                self._warn(Fault(FaultCode.MULTIPLE_VEHICLES, detail))
        if self._system_id and sender == self.autopilot:
            if not self.is_connected(now):
                self.connected_at = now
            self._watchdog.feed(now)
            if is_heartbeat:
                self.firmware = message.autopilot

    def _set_system_id(self, system_id: int) -> None:
        self._system_id = system_id
        self.autopilot = ComponentIdentity(
            system_id or DEFAULT_SYSTEM_ID, mav.MAV_COMP_ID_AUTOPILOT1
        )
        self.companion = ComponentIdentity(self.autopilot.system, self._settings.component_id)


def _is_from_autopilot(heartbeat: ReceivedMessage) -> bool:
    return bool(
        heartbeat.sender.system
        and heartbeat.sender.component == mav.MAV_COMP_ID_AUTOPILOT1
        and heartbeat.autopilot != mav.MAV_AUTOPILOT_INVALID
        and heartbeat.type not in NON_VEHICLE_TYPES
    )


class MavlinkAutopilotInterface(AutopilotInterface):
    """The autopilot interface, with direct MAVLink as its transport."""

    def __init__(
        self,
        settings: MavlinkSettings,
        monitor: AutopilotMonitor,
        attitudes: AttitudeReceiver,
        send_message: SendCallback,
        request_parameters: Callable[[list[str]], None],
        outputs: TelemetryOutputs,
        warn: WarnCallback,
    ) -> None:
        transport = AutopilotTransport(
            self._send_velocity,
            self._send_destination,
            partial(send_status_text, send_message),
            self._request_rate,
            request_parameters,
            is_exclusive=isinstance(parse_address(settings.url), SerialAddress),
        )
        super().__init__(settings, transport, outputs, warn)
        self._monitor = monitor
        self._attitudes = attitudes
        self._send_message = send_message

    def receive_message(self, message: ReceivedMessage, now: float) -> None:
        """Handles telemetry. The caller has checked that it is fresh and from the autopilot."""
        match message.type_name:
            case "HEARTBEAT":
                autopilot = get_autopilot_name(message.autopilot, message.type)
                mode = get_mode_name(autopilot, message.custom_mode)
                armed = bool(message.base_mode & mav.MAV_MODE_FLAG_SAFETY_ARMED)
                self.receive_heartbeat(autopilot, mode, armed, now)
            case "EXTENDED_SYS_STATE":
                self.telemetry.receive_landed_state(message.landed_state, now)
            case "LOCAL_POSITION_NED":
                self.telemetry.receive_local_position(message.y, message.x, -message.z, now)
            case "GLOBAL_POSITION_INT":
                self.telemetry.receive_relative_altitude(message.relative_alt / 1000, now)
                self.location.receive_global_position(message, now)
            case "SYS_STATUS":
                present = message.onboard_control_sensors_present
                self.rc_input.receive_health(present, message.onboard_control_sensors_health, now)
            case "RC_CHANNELS":
                self.receive_rc_channels(get_pwm_microseconds(message), now)
            case "GPS_RAW_INT":
                self.location.receive_gps_report(message, now)
            case _ if self.location.is_ground_needed:
                self._receive_ground_message(message, now)

    def _receive_ground_message(self, message: ReceivedMessage, now: float) -> None:
        match message.type_name:
            case "DISTANCE_SENSOR":
                roll, pitch = self._attitudes.predict_tilt(now)
                tilt_cosine = math.cos(roll) * math.cos(pitch)
                self.location.receive_distance_sensor(message, tilt_cosine, now)
            case "ALTITUDE":
                self.location.receive_bottom_clearance(message.bottom_clearance, now)
            case "TERRAIN_REPORT":
                self.location.receive_terrain_report(message.spacing, message.current_height, now)

    def receive_event(self, message: ReceivedMessage, is_fresh: bool, now: float) -> None:
        """Call it for each message from the autopilot, even one that is too late as telemetry."""
        if not is_fresh:
            self.telemetry.health.record_overload(now)
        if message.type_name == "POSITION_TARGET_GLOBAL_INT":
            destination = Destination(message.lat_int, message.lon_int, message.alt)
            self.receive_position_target(destination if is_fresh else None, now)
        elif (
            message.type_name == "POSITION_TARGET_LOCAL_NED"
            and not message.type_mask & POSITION_IGNORED_MASK
        ):
            self.receive_position_target(None, now)

    def _request_rate(self, message_id: int, rate_hz: float) -> None:
        parameters = message_id, convert_rate_to_interval(rate_hz)
        command_id = mav.MAV_CMD_SET_MESSAGE_INTERVAL
        self._send_message(build_command_message(self._monitor.autopilot, command_id, *parameters))

    def _send_destination(self, destination: Destination) -> None:
        header = (0, *self._monitor.autopilot, DESTINATION_FRAME, DESTINATION_TYPE_MASK)
        self._send_message(
            mav.MAVLink_set_position_target_global_int_message(*header, *destination, *[0] * 8)
        )

    def _send_velocity(self, velocity: BodyVelocity) -> None:
        # Subtracting from 0.0 negates without producing -0.0.
        right, down, yaw_rate = (0.0 - value for value in velocity[1:])
        unused = (0, 0, 0)
        header = (0, *self._monitor.autopilot, SETPOINT_FRAME, SETPOINT_TYPE_MASK)
        self._send_message(
            mav.MAVLink_set_position_target_local_ned_message(
                *header, *unused, velocity.forward, right, down, *unused, 0, yaw_rate
            )
        )
