"""The state machine that decides when follow-me may move the aircraft, and its RC switch.

    OFF, PARKED --enable--> READY --Offboard or Guided mode--> FOLLOWING
    FOLLOWING --hold reason--> HOLDING --hold reason clears--> FOLLOWING
    READY, FOLLOWING, HOLDING --disable, abort reason or timeout--> PARKED or OFF
    PARKED --pilot takes over, or zero setpoints are no longer required--> OFF

The pilot is notified of each start, hold, end and rejection, with its reason.
"""

import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple

from drci_ros.control.vehicle_state import VELOCITY_CONTROL_MODES, VehicleState
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import ClockReading, Watchdog

MODE_SWITCH_TIMEOUT_SECONDS = 30.0
# ArduPilot holds position by itself, and an endless stream of zero setpoints would override the
# pilot's own Guided commands.
PARKED_ZERO_SETPOINT_SECONDS = 1.0

# Thresholds on an axis from -1 to 1. A three-position switch is on only in its top position.
RC_SWITCH_OFF_THRESHOLD = 0.2
RC_SWITCH_ON_THRESHOLD = 0.5
RC_TIMEOUT_SECONDS = 1.5
# A dropout that the autopilot never reports can pull the channel low for about 1.2 s, and the
# confirmation of the increase that ends it can take as long again.
MIN_RC_SWITCH_OFF_SECONDS = 2.5

AnnounceCallback = Callable[[str, bool], None]
"""Called with a short text for the pilot, and whether it is a warning."""


class FollowState(Enum):
    """The values are published on `~/state`."""

    OFF = "off"
    READY = "ready"
    """Enabled, and waiting for the pilot to select Offboard or Guided."""
    FOLLOWING = "following"
    HOLDING = "holding"
    """Sending zero setpoints until the hold reason clears."""
    PARKED = "parked"
    """Disabled, but still sending zero setpoints because the vehicle has not left the mode."""


DISABLED_STATES = (FollowState.OFF, FollowState.PARKED)


class EngagementInputs(NamedTuple):
    """The state machine's inputs for one cycle.

    Attributes:
        vehicle_state: None if it is stale or was never received.
        hold_reason: Why the aircraft must not move in this cycle.
        abort_reason: Why following must end.
    """

    vehicle_state: VehicleState | None
    hold_reason: Fault | None = None
    abort_reason: Fault | None = None

    @property
    def inhibit_reason(self) -> Fault | None:
        """The highest-priority fault that prevents motion."""
        return _find_vehicle_fault(self.vehicle_state) or self.hold_reason or self.abort_reason


class FollowStateMachine:
    """Only `enable_following` leaves OFF or PARKED for an enabled state. Only FOLLOWING moves.

    `now` is in monotonic seconds.

    Attributes:
        reason: Why `state` was entered; None in FOLLOWING.
    """

    def __init__(self, hold_timeout_seconds: float, announce: AnnounceCallback) -> None:
        self.state = FollowState.OFF
        self.reason: Fault | None = Fault(FaultCode.NOT_ENABLED, "not enabled")
        self._announce = announce
        self._entered_at = 0.0
        self._hold_watchdog = Watchdog(hold_timeout_seconds)
        self._requires_setpoint_stream = False

    @property
    def is_enabled(self) -> bool:
        return self.state not in DISABLED_STATES

    @property
    def is_streaming(self) -> bool:
        """Whether setpoints, zero or not, must be sent."""
        if self.state is FollowState.READY:
            return self._requires_setpoint_stream
        return self.state is not FollowState.OFF

    def set_hold_timeout(self, timeout_seconds: float) -> None:
        """Also applies to a hold in progress."""
        self._hold_watchdog.timeout_seconds = timeout_seconds

    def enable_following(self, inputs: EngagementInputs, now: float) -> Fault | None:
        """Returns the fault that prevents enabling, or None on success."""
        if self.is_enabled:
            return None
        vehicle_state, inhibit_reason = inputs.vehicle_state, inputs.inhibit_reason
        if inhibit_reason or not vehicle_state:
            self._announce(f"Follow refused: {inhibit_reason}", True)
            return inhibit_reason
        self._requires_setpoint_stream = vehicle_state.requires_setpoint_stream
        self._hold_watchdog.feed(now)
        mode = VELOCITY_CONTROL_MODES[vehicle_state.autopilot]
        reason = Fault(FaultCode.MODE_SWITCH_PENDING, f"switch to {mode}")
        self._enter_state(FollowState.READY, reason, now)
        if not vehicle_state.is_in_velocity_mode:
            self._announce(f"Follow ready: {reason}", False)
        return None

    def disable_following(
        self, reason: Fault, vehicle_state: VehicleState | None, now: float
    ) -> None:
        if self.is_enabled:
            may_accept_setpoints = vehicle_state is None or vehicle_state.is_in_velocity_mode
            # A zero setpoint would cancel the pilot's command.
            has_yielded = reason.code is FaultCode.PILOT_COMMAND_RECEIVED
            must_send_zeros = self.is_streaming and may_accept_setpoints and not has_yielded
            self._enter_state(
                FollowState.PARKED if must_send_zeros else FollowState.OFF, reason, now
            )
            self._announce(f"Follow ended: {reason}", True)

    def update_state(self, inputs: EngagementInputs, now: float) -> None:
        vehicle_state, hold_reason = inputs.vehicle_state, inputs.hold_reason
        if not hold_reason:
            self._hold_watchdog.feed(now)
        may_move = vehicle_state and vehicle_state.is_in_velocity_mode and not hold_reason
        if self.state is FollowState.PARKED:
            self._update_parked_state(vehicle_state, now)
        elif self.is_enabled and (reason := self._find_disable_reason(inputs, now)):
            self.disable_following(reason, vehicle_state, now)
        elif self.state is FollowState.FOLLOWING and hold_reason:
            self._enter_state(FollowState.HOLDING, hold_reason, now)
            self._announce(f"Follow holding: {hold_reason}", True)
        elif self.state in (FollowState.READY, FollowState.HOLDING) and may_move:
            event = "started" if self.state is FollowState.READY else "resumed"
            self._enter_state(FollowState.FOLLOWING, None, now)
            self._announce(f"Follow {event}", False)

    def _find_disable_reason(self, inputs: EngagementInputs, now: float) -> Fault | None:
        vehicle_state = inputs.vehicle_state
        if (fault := _find_vehicle_fault(vehicle_state)) or not vehicle_state:
            return fault
        if self.state is FollowState.READY:
            if now - self._entered_at > MODE_SWITCH_TIMEOUT_SECONDS:
                return Fault(FaultCode.MODE_SWITCH_TIMEOUT, "the mode was not switched")
        elif not vehicle_state.is_in_velocity_mode:
            mode = vehicle_state.mode
            return Fault(FaultCode.WRONG_FLIGHT_MODE, f"mode is {mode}", mode)
        if inputs.abort_reason:
            return inputs.abort_reason
        return None if self._hold_watchdog.is_fresh(now) else inputs.hold_reason

    def _update_parked_state(self, vehicle_state: VehicleState | None, now: float) -> None:
        has_left_mode = vehicle_state and not vehicle_state.is_in_velocity_mode
        needs_stream = vehicle_state and vehicle_state.is_flying and self._requires_setpoint_stream
        has_sent_zeros = now - self._entered_at > PARKED_ZERO_SETPOINT_SECONDS
        if has_left_mode or (has_sent_zeros and not needs_stream):
            self.state = FollowState.OFF

    def _enter_state(self, state: FollowState, reason: Fault | None, now: float) -> None:
        self.state, self.reason, self._entered_at = state, reason, now


def _find_vehicle_fault(vehicle_state: VehicleState | None) -> Fault | None:
    if vehicle_state is None:
        return Fault(FaultCode.NO_VEHICLE_STATE, "no vehicle state")
    return vehicle_state.find_fault()


class RcSwitch:
    """Edge detector with hysteresis for the pilot's enable switch.

    A switch that is already on at start-up, or after an RC signal loss, gives no rising edge.
    Nor does one that was on and was off only briefly, as during a short dropout.

    Args:
        channel: The RC channel number, from 1; 0 for none.
    """

    def __init__(self, channel: int, announce: AnnounceCallback) -> None:
        self._channel = channel
        self._announce = announce
        self._off_since = -math.inf
        self._watchdog = Watchdog(RC_TIMEOUT_SECONDS)
        self._was_on: bool | None = None

    def detect_edge(self, axes: Sequence[float], now: ClockReading) -> bool | None:
        """Returns True on a rising edge, False on a falling edge, and None otherwise."""
        if not (0 < self._channel <= len(axes) and abs(value := axes[self._channel - 1]) < 2):
            self._watchdog.reset()
            return None
        was_on, is_continuous = self._was_on, self._watchdog.is_fresh(now.monotonic_seconds)
        self._watchdog.feed(now.monotonic_seconds)
        if value < RC_SWITCH_OFF_THRESHOLD:
            self._was_on = False
            # Failsafe values can outlast a reported signal loss, or be a restarted node's first.
            if was_on or not is_continuous:
                self._off_since = now.monotonic_seconds
            return False if was_on else None
        if value > RC_SWITCH_ON_THRESHOLD or not is_continuous:
            self._was_on = True
            if was_on is False and is_continuous:
                if now.monotonic_seconds - self._off_since >= MIN_RC_SWITCH_OFF_SECONDS:
                    return True
                self._announce("Follow refused: keep the switch off for 2 s first", True)
        return None
