"""The final safety check on velocity commands, for any sender and either transport."""

import math
from collections.abc import Callable, Iterable

from drci_ros.control.follow_state_machine import AnnounceCallback
from drci_ros.control.limits import RampedLimit, clamp_value
from drci_ros.control.vehicle_state import ARDUPILOT, BodyVelocity, VehicleState
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.vehicle.dialect import WarnCallback
from drci_ros.vehicle.settings import VelocityGateSettings

# Applies to gimbal rate commands too.
COMMAND_TIMEOUT_SECONDS = 0.2
# Limits are scaled by this, so that rounding to float32 cannot take a command past them.
FLOAT32_LIMIT_FACTOR = 1 - 2**-23
# About 20 Hz, which leaves bandwidth for gimbal rates on the slowest serial port.
SETPOINT_INTERVAL_SECONDS = 0.045
# Each setpoint can erase a go-to on ArduPilot, so it gets about 10 Hz, and 5 Hz of a nearly
# unchanged velocity. Neither interval delays a stop.
CHANGE_INTERVAL_SECONDS = 0.09
REPEAT_INTERVAL_SECONDS = 0.19
MIN_CHANGE = BodyVelocity(forward=0.1, left=0.1, up=0.1, yaw=math.radians(3))
ZERO_SETPOINT_DURATION_SECONDS = 1.0
ZERO_VELOCITY = BodyVelocity()

COMMAND_TIMEOUT = Fault(FaultCode.COMMAND_TIMEOUT, "no more commands")
COMMAND_LATE = Fault(FaultCode.COMMAND_EXPIRED, "commands arrive late")
COMMAND_INVALID = Fault(FaultCode.COMMAND_INVALID, "bad command")


def find_command_fault(values: Iterable[float], age_seconds: float) -> Fault | None:
    """Returns why a command must be treated as a stop, or None if it is valid."""
    if not all(map(math.isfinite, values)):
        return Fault(FaultCode.COMMAND_NOT_FINITE, "a value is not finite")
    if age_seconds > COMMAND_TIMEOUT_SECONDS:
        return Fault(FaultCode.COMMAND_EXPIRED, f"the command is {age_seconds:.2f} s old")
    if age_seconds < -COMMAND_TIMEOUT_SECONDS:
        detail = f"the stamp is {-age_seconds:.2f} s ahead of the clock"
        return Fault(FaultCode.COMMAND_STAMP_IN_FUTURE, detail)
    return None


class VelocityCommandGate:
    """Streams the newest valid command. When it expires, sends zero setpoints and then nothing.

    Args:
        get_vehicle_state: Returns the state at a monotonic time, or None if it is stale.

    Attributes:
        commanded_at: When the last command was submitted, whether or not it was passed.
        motion_commanded_at: The same, for a command that is not zero.
        sent_at: When the last setpoint was sent.
    """

    def __init__(
        self,
        settings: VelocityGateSettings,
        get_vehicle_state: Callable[[float], VehicleState | None],
        send_velocity: Callable[[BodyVelocity], None],
        announce: AnnounceCallback,
        warn: WarnCallback,
    ) -> None:
        self._limits = [RampedLimit(limit) for limit in _list_limits(settings)]
        self._get_vehicle_state = get_vehicle_state
        self._send_velocity = send_velocity
        self._announce = announce
        self._warn = warn
        self._velocity = self._sent_velocity = ZERO_VELOCITY
        # A deadline rather than a Watchdog: a stop moves it, and the zero setpoints start from it.
        self._expires_at = -math.inf
        self.commanded_at = self.motion_commanded_at = -math.inf
        self.sent_at = self._stopped_at = self._mode_left_at = -math.inf
        self._was_in_velocity_mode = False

    def update_settings(self, settings: VelocityGateSettings, now: float) -> None:
        for limit, value, magnitude in zip(
            self._limits, _list_limits(settings), _list_magnitudes(self._velocity), strict=True
        ):
            limit.set_limit(value, magnitude, now)

    def is_streaming(self, now: float) -> bool:
        """Returns whether setpoints, zero or not, are being sent."""
        return now < self._expires_at + ZERO_SETPOINT_DURATION_SECONDS

    def get_state(self, now: float) -> str:
        """Returns the value of the diagnostic key `setpoints`."""
        if not self.is_streaming(now):
            return "silent"
        return "moving" if any(self._velocity) else "zeros"

    def submit_command(self, velocity: BodyVelocity, age_seconds: float, now: float) -> None:
        """Validates, limits and sends a `velocity` that was computed `age_seconds` ago."""
        vehicle_state = self._poll_vehicle_state(now)
        self.commanded_at = now
        if any(velocity):
            self.motion_commanded_at = now
        # Discard commands that were in transit when the pilot took over.
        if now - self._mode_left_at < COMMAND_TIMEOUT_SECONDS:
            return
        if fault := find_command_fault(velocity, age_seconds):
            detail = f"treated a velocity command as a stop: {fault}"
            self._warn(Fault(FaultCode.VELOCITY_INVALID, detail, fault.key))
            is_late = fault.code is FaultCode.COMMAND_EXPIRED
            self.stop_motion(COMMAND_LATE if is_late else COMMAND_INVALID, now)
            return
        inhibit_reason = _find_inhibit_reason(vehicle_state)
        # PX4 needs zero setpoints before it enters Offboard.
        is_priming = vehicle_state and vehicle_state.requires_setpoint_stream and not any(velocity)
        if not inhibit_reason or is_priming:
            self._velocity = self._limit_velocity(velocity, now)
            self._expires_at = now + COMMAND_TIMEOUT_SECONDS
            self.run_cycle(now)
        else:
            if any(velocity):
                detail = f"rejected a velocity command: {inhibit_reason}"
                self._warn(Fault(FaultCode.VELOCITY_REJECTED, detail, inhibit_reason.key))
            self.stop_motion(inhibit_reason, now)

    def stop_motion(self, reason: Fault, now: float) -> None:
        self._expire_command(reason, now)
        self.run_cycle(now)

    def run_cycle(self, now: float) -> None:
        """Expires the command and sends a setpoint, if either is due. Call it periodically."""
        vehicle_state = self._poll_vehicle_state(now)
        if not (self.is_streaming(now) or any(self._velocity)):
            return
        if any(self._velocity) and (inhibit_reason := _find_inhibit_reason(vehicle_state)):
            self._expire_command(inhibit_reason, now)
        if now >= self._expires_at:
            self._expire_command(COMMAND_TIMEOUT, now)
            if vehicle_state and not vehicle_state.is_in_velocity_mode:
                self._expires_at = -math.inf
        if self.is_streaming(now) and self._is_setpoint_due(vehicle_state, now):
            if any(self._sent_velocity):
                self._stopped_at = now
            self._sent_velocity, self.sent_at = self._velocity, now
            self._send_velocity(self._velocity)

    def _is_setpoint_due(self, vehicle_state: VehicleState | None, now: float) -> bool:
        elapsed_seconds, is_stop = now - self.sent_at, not any(self._velocity)
        if is_stop and any(self._sent_velocity):
            return True
        if elapsed_seconds < SETPOINT_INTERVAL_SECONDS:
            return False
        if not (vehicle_state and vehicle_state.autopilot == ARDUPILOT):
            return True
        # A new stop is repeated at the full rate, in case a packet is lost.
        if is_stop and now - self._stopped_at < REPEAT_INTERVAL_SECONDS:
            return True
        changes = zip(self._velocity, self._sent_velocity, MIN_CHANGE, strict=True)
        has_changed = any(abs(value - sent) >= min_change for value, sent, min_change in changes)
        interval_seconds = CHANGE_INTERVAL_SECONDS if has_changed else REPEAT_INTERVAL_SECONDS
        return elapsed_seconds >= min(interval_seconds, vehicle_state.command_timeout / 3)

    def _expire_command(self, reason: Fault, now: float) -> None:
        if any(self._velocity):
            fault = Fault(FaultCode.FOLLOW_STOPPED, f"Follow stopped: {reason}", reason.key)
            self._announce(fault.detail, True)
            self._warn(fault)
            # Counting from `now` sends the zero setpoints even after a long process stall.
            self._velocity, self._expires_at = ZERO_VELOCITY, now
        self._expires_at = min(self._expires_at, now)

    def _poll_vehicle_state(self, now: float) -> VehicleState | None:
        """Also ends the setpoint stream at once after a mode change or a go-to."""
        if vehicle_state := self._get_vehicle_state(now):
            if self._was_in_velocity_mode and not vehicle_state.is_in_velocity_mode:
                self._velocity, self._expires_at, self._mode_left_at = ZERO_VELOCITY, -math.inf, now
            self._was_in_velocity_mode = vehicle_state.is_in_velocity_mode
            reason = vehicle_state.inhibit_reason
            if reason and reason.code is FaultCode.PILOT_COMMAND_RECEIVED:
                self._expire_command(reason, now)
                self._expires_at = -math.inf
        return vehicle_state

    def _limit_velocity(self, velocity: BodyVelocity, now: float) -> BodyVelocity:
        limits = [limit.get_limit(now) for limit in self._limits]
        magnitudes = _list_magnitudes(velocity)
        names = "speed", "climb", "yaw_rate"
        for name, magnitude, limit in zip(names, magnitudes, limits, strict=True):
            if magnitude * FLOAT32_LIMIT_FACTOR > limit:
                detail = f"clamped a velocity command to {name}_limit"
                self._warn(Fault(FaultCode.VELOCITY_LIMITED, detail, name))
        max_speed, max_climb_rate, max_yaw_rate = (limit * FLOAT32_LIMIT_FACTOR for limit in limits)
        scale = max_speed / max(magnitudes[0], max_speed)
        return BodyVelocity(
            scale * velocity.forward,
            scale * velocity.left,
            clamp_value(velocity.up, -max_climb_rate, max_climb_rate),
            clamp_value(velocity.yaw, -max_yaw_rate, max_yaw_rate),
        )


def _list_limits(settings: VelocityGateSettings) -> tuple[float, float, float]:
    return settings.speed_limit, settings.climb_limit, math.radians(settings.yaw_rate_limit)


def _list_magnitudes(velocity: BodyVelocity) -> tuple[float, float, float]:
    """Returns the values that `_list_limits` bounds."""
    return math.hypot(velocity.forward, velocity.left), abs(velocity.up), abs(velocity.yaw)


def _find_inhibit_reason(vehicle_state: VehicleState | None) -> Fault | None:
    """Returns why the vehicle must not move, or None if it may."""
    if vehicle_state is None:
        return Fault(FaultCode.NO_VEHICLE_STATE, "no vehicle state")
    if not vehicle_state.is_in_velocity_mode:
        mode = vehicle_state.mode
        return Fault(FaultCode.WRONG_FLIGHT_MODE, f"mode is {mode}", mode)
    return vehicle_state.find_fault()
