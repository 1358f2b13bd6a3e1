"""The interface between the follow node and the autopilot, independent of the transport."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from drci_ros.control.vehicle_state import (
    ARDUPILOT,
    PX4,
    VELOCITY_CONTROL_MODES,
    BodyVelocity,
    VehicleState,
)
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import Watchdog
from drci_ros.vehicle.braking import keep_lower_limits
from drci_ros.vehicle.dialect import WarnCallback, mav
from drci_ros.vehicle.go_to import Destination, GoToMonitor
from drci_ros.vehicle.location import POSITION_RATES_HZ, VehicleLocation
from drci_ros.vehicle.pilot_sticks import StickMonitor
from drci_ros.vehicle.preflight import PreflightCheck
from drci_ros.vehicle.settings import VelocityGateSettings
from drci_ros.vehicle.status_text import StatusTextQueue
from drci_ros.vehicle.telemetry import RcInputFilter, TelemetryOutputs, VehicleTelemetry
from drci_ros.vehicle.velocity_gate import VelocityCommandGate

SETPOINT_FRAME = mav.MAV_FRAME_BODY_NED
# Ignores position, acceleration and yaw, which leaves velocity and yaw rate.
SETPOINT_TYPE_MASK = 1479

RC_CHANNELS_RATE_HZ = 10.0
MESSAGE_RATES_HZ = POSITION_RATES_HZ | {
    mav.MAVLINK_MSG_ID_EXTENDED_SYS_STATE: 5.0,
    mav.MAVLINK_MSG_ID_SYS_STATUS: 5.0,
    mav.MAVLINK_MSG_ID_RC_CHANNELS: RC_CHANNELS_RATE_HZ,
}
# PX4 rejects a request to change its heartbeat rate.
ARDUPILOT_MESSAGE_RATES_HZ = MESSAGE_RATES_HZ | {mav.MAVLINK_MSG_ID_HEARTBEAT: 5.0}
# Only this message reports another sender's target that has both a position and a velocity.
GUIDED_MESSAGE_RATES_HZ = ARDUPILOT_MESSAGE_RATES_HZ | {
    mav.MAVLINK_MSG_ID_POSITION_TARGET_LOCAL_NED: 4.0
}

# A takeover blocks a sender until it has paused for this long, or the flight mode changes.
TAKEOVER_PAUSE_SECONDS = 1.0
# A low rate is announced only after the rate requests have had this long to take effect.
RATE_ANNOUNCEMENT_DELAY_SECONDS = 3.0
# Without a follow node or setpoints, a cycle only publishes changes of the state.
IDLE_CYCLE_SECONDS = 0.1
GO_TO = Fault(FaultCode.PILOT_COMMAND_RECEIVED, "yielded to a go-to")


class AutopilotTransport(NamedTuple):
    """The outputs to the autopilot.

    Attributes:
        send_text: Called with a MAV_SEVERITY and one line.
        request_rate: Called with a message id and a rate in Hz, or 0 for its default rate.
        is_exclusive: Whether no other program uses the link, so that unused streams are disabled.
    """

    send_velocity: Callable[[BodyVelocity], None]
    send_destination: Callable[[Destination], None]
    send_text: Callable[[int, str], None]
    request_rate: Callable[[int, float], None]
    request_parameters: Callable[[list[str]], None]
    is_exclusive: bool = False


class AutopilotInterface:
    """Combines the telemetry, the preflight check and the pilot's takeovers into one VehicleState.

    The follow node and the velocity gate both act on that state. Pass incoming messages to the
    `receive_` methods and to the members, and call `run_cycle` periodically.

    Attributes:
        is_enabled: Set it when a follow node exists. None of its streams or parameters is
            requested before.
        published_state: The state that the follow node has last been sent.
    """

    def __init__(
        self,
        settings: VelocityGateSettings,
        transport: AutopilotTransport,
        outputs: TelemetryOutputs,
        warn: WarnCallback,
    ) -> None:
        self.is_enabled = False
        self.published_state: VehicleState | None = None
        self.telemetry = VehicleTelemetry(outputs)
        self.location = VehicleLocation(self.telemetry, outputs)
        self.rc_input = RcInputFilter(outputs.publish_rc_channels)
        self.status_texts = StatusTextQueue(transport.send_text)
        announce = self.status_texts.enqueue_text
        self.gate = VelocityCommandGate(
            settings, self.get_state, transport.send_velocity, announce, warn
        )
        self.preflight = PreflightCheck(transport.request_parameters, announce, warn)
        self._transport = transport
        self._outputs = outputs
        self._warn = warn
        self._go_to = GoToMonitor(transport.request_rate, transport.send_destination)
        self._sticks = StickMonitor()
        self._takeover: Fault | None = None
        self._braking_limits: dict[str, float] = {}
        self._connected_at = self._published_at = self._takeover_at = -math.inf
        self._cycle_at = -math.inf
        self._was_armed = self._is_in_velocity_mode = False
        self._rate_remedy = ""
        self._uninhibited_watchdog = Watchdog(RATE_ANNOUNCEMENT_DELAY_SECONDS)
        self._has_announced_low_rate = False
        # The arguments from which `get_state` last built a state, and that state.
        self._state_key: object = None
        self._state: VehicleState | None = None

    def disable_requests(self) -> None:
        """Call it at shutdown. The gate still sends its zero setpoints."""
        self.is_enabled = False
        self._go_to.restore_default_rate()

    def get_state(self, now: float) -> VehicleState | None:
        """Returns None if the autopilot's heartbeat has timed out."""
        telemetry = self.telemetry
        if not (heartbeat := telemetry.get_heartbeat(now)):
            return None
        is_supported = heartbeat.autopilot in VELOCITY_CONTROL_MODES
        reason = self._takeover or (self.preflight.inhibit_reason if is_supported else None)
        # A slow link also delays the parameters.
        if not reason or reason.code in (
            FaultCode.PREFLIGHT_PENDING,
            FaultCode.PARAMETER_READ_FAILED,
        ):
            reason = telemetry.find_fault(self._rate_remedy, now) or reason
        airborne, limits = telemetry.is_airborne(now), self._braking_limits
        if (key := (heartbeat, airborne, reason, limits)) != self._state_key:
            self._state_key = key
            autopilot, mode, armed = heartbeat
            self._state = VehicleState(
                autopilot, mode, armed, airborne, inhibit_reason=reason, **limits
            )
        return self._state

    def get_requested_rates(self, now: float) -> dict[int, float]:
        """Returns the rates that following and geolocation need, in Hz by message id."""
        if not (heartbeat := self.telemetry.get_heartbeat(now)):
            return {}
        self.location.update_demand()
        rates = self.location.get_requested_rates(heartbeat.autopilot)
        if not self.is_enabled:
            return rates
        if heartbeat.autopilot != ARDUPILOT:
            return rates | MESSAGE_RATES_HZ
        is_guided = self._is_in_velocity_mode
        return rates | (GUIDED_MESSAGE_RATES_HZ if is_guided else ARDUPILOT_MESSAGE_RATES_HZ)

    def receive_heartbeat(self, autopilot: str, mode: str, armed: bool, now: float) -> None:
        self.telemetry.receive_heartbeat(autopilot, mode, armed, now)
        self._rate_remedy = _get_rate_remedy(autopilot, self._transport.is_exclusive)
        self._is_in_velocity_mode = mode == VELOCITY_CONTROL_MODES.get(autopilot)
        if not self._is_in_velocity_mode:
            self._takeover = None
        self._publish_state(self.get_state(now), now)

    def receive_rc_channels(self, pwm_microseconds: Sequence[int], now: float) -> None:
        confirmed_until = self.rc_input.receive_pwm(pwm_microseconds, now)
        is_commanding = self._is_in_velocity_mode and self.gate.is_streaming(now)
        if confirmed_until is None or not is_commanding:
            self._sticks.reset()
        elif name := self._sticks.detect_movement(
            self.preflight.flight_sticks, pwm_microseconds, confirmed_until, now
        ):
            self._record_takeover(Fault(FaultCode.PILOT_STICKS_MOVED, f"{name} stick moved"), now)

    def receive_position_target(self, destination: Destination | None, now: float) -> None:
        """Call it for each report of a position target, however late it is read."""
        if self._is_in_velocity_mode and self._go_to.receive_target(destination, now):
            self._record_takeover(GO_TO, now)

    def update_preflight_check(self, system_id: int, connected_at: float, now: float) -> None:
        """Restarts the check after each connection. On arming, the pilot is told its result."""
        if self.is_enabled and (heartbeat := self.telemetry.get_heartbeat(now)):
            # ArduPilot reports no vehicle type until its frame is initialised.
            has_changed = heartbeat.autopilot != self.preflight.autopilot
            # A timeout that this process's own stall caused is not a reconnection.
            is_overloaded = self.telemetry.health.is_overloaded(now)
            has_reconnected = connected_at > self._connected_at and not is_overloaded
            self._connected_at = connected_at
            if has_changed or has_reconnected:
                self.preflight.start_check(heartbeat.autopilot, system_id, now)
            elif heartbeat.armed and not self._was_armed:
                self.preflight.repeat_announcements()
            self._was_armed = heartbeat.armed
            self.preflight.run_cycle(now)

    def run_cycle(self, now: float) -> None:
        is_idle = not (self.is_enabled or self.gate.is_streaming(now))
        if is_idle and now - self._cycle_at < IDLE_CYCLE_SECONDS:
            return
        self._cycle_at = now
        self._expire_takeover(now)
        if (limits := self.preflight.braking_limits) and limits != self._braking_limits:
            # ArduPilot applies new limits only when it next enters velocity control.
            previous_limits = self._braking_limits if self._is_in_velocity_mode else {}
            self._braking_limits = keep_lower_limits(limits, previous_limits)
        state = self.get_state(now)
        # An overloaded process discards the heartbeats, and must still report why.
        is_overdue = now - self._published_at > 1 and self.telemetry.health.is_overloaded(now)
        if is_overdue or (state is not self.published_state and state != self.published_state):
            self._publish_state(state, now)
        self.gate.run_cycle(now)
        if self.is_enabled and state and state.autopilot == ARDUPILOT:
            self._go_to.run_cycle(state.is_in_velocity_mode, self.gate.sent_at, now)
        self._announce_low_rate(state.inhibit_reason if state else None, now)
        self.status_texts.run_cycle(now)

    def _announce_low_rate(self, inhibit_reason: Fault | None, now: float) -> None:
        """On a very slow link the RC switch has no effect, so no refusal would give the reason."""
        if not (self.is_enabled and inhibit_reason):
            self._uninhibited_watchdog.feed(now)
            self._has_announced_low_rate = False
        elif inhibit_reason.code is FaultCode.TELEMETRY_TOO_SLOW and not (
            self._has_announced_low_rate or self._uninhibited_watchdog.is_fresh(now)
        ):
            self._has_announced_low_rate = True
            warning = inhibit_reason.replace_detail(f"Follow blocked: {inhibit_reason}")
            self.status_texts.enqueue_text(warning.detail, True)
            self._warn(warning)

    def _publish_state(self, state: VehicleState | None, now: float) -> None:
        self.published_state, self._published_at = state, now
        if state:
            self._outputs.publish_state(state)

    def _record_takeover(self, reason: Fault, now: float) -> None:
        # A go-to has priority, because the stop after a stick movement would cancel it.
        if self._takeover is not GO_TO:
            self._takeover = reason
        self._takeover_at = now

    def _expire_takeover(self, now: float) -> None:
        if self._takeover:
            # After a stick movement, PX4 still needs zero setpoints.
            gate = self.gate
            commanded_at = (
                gate.commanded_at if self._takeover is GO_TO else gate.motion_commanded_at
            )
            if now - max(commanded_at, self._takeover_at) > TAKEOVER_PAUSE_SECONDS:
                self._takeover = None


def _get_rate_remedy(autopilot: str, is_exclusive: bool) -> str:
    if autopilot != PX4:
        return "raise the link's baud rate"
    if is_exclusive:
        return "set this port's MAV_n_RATE to 0"
    return "set this port's MAV_n_RATE to 20000, at 460800 baud or more"
