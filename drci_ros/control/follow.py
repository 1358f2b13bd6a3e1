"""Connects follow-me's controller to the sensor inputs and to the state machine."""

import math
from collections import deque
from collections.abc import Sequence
from statistics import median

from drci_ros.control.follow_controller import FollowController
from drci_ros.control.follow_state_machine import (
    AnnounceCallback,
    EngagementInputs,
    FollowState,
    FollowStateMachine,
    RcSwitch,
)
from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.ranging import ZOOM_UNKNOWN, TargetLocator, TargetObservation, VehicleMotion
from drci_ros.control.settings import HEIGHT_MARGIN_METRES, FollowSettings
from drci_ros.control.standoff import StandoffModel
from drci_ros.control.vehicle_state import VEHICLE_STATE_TIMEOUT_SECONDS, BodyVelocity, VehicleState
from drci_ros.core.boxes import Box
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.rotations import rotate_in_plane, wrap_angle
from drci_ros.core.time import ClockReading, Watchdog

# Target estimation
TARGET_HEIGHT_SAMPLE_COUNT = 15
MIN_TARGET_HEIGHT_SAMPLE_COUNT = 5

# Timing
FOLLOW_PERIOD_SECONDS = 0.025
# During a longer stall, the autopilot may have stopped, or left the mode and returned, undetected.
MAX_STALL_SECONDS = 0.5
# A longer control period is enough to make a 10 Hz input time out.
MAX_CYCLE_SECONDS = 0.12
# The hold reasons that a late process causes by itself, while its inputs are healthy.
INPUT_TIMEOUT_CODES = (
    FaultCode.TELEMETRY_TIMEOUT,
    FaultCode.DETECTION_TIMEOUT,
    FaultCode.BEARING_STAMP_OUT_OF_RANGE,
)
# The second occurs when a reacquired target's bearing arrives before its box.
TARGET_LOSS_CODES = (FaultCode.NO_TARGET, FaultCode.NO_USABLE_BOX)

BELOW_MIN_HEIGHT = Fault(FaultCode.BELOW_MIN_HEIGHT, "too low")
CONTROL_LOOP_STALLED = Fault(FaultCode.CONTROL_LOOP_STALLED, "follow node stalled")
PROCESS_OVERLOADED = Fault(FaultCode.PROCESS_OVERLOADED, "computer overloaded")


class FollowSupervisor:
    """Derives hold and abort reasons from the inputs, and runs the controller while following.

    Update `attitudes`, `line_of_sight` and `target_locator`, call the `add_` methods as messages
    arrive, and call `compute_command` every FOLLOW_PERIOD_SECONDS. In the OFF state, any period
    well below MAX_STALL_SECONDS is sufficient. A zero stamp means `now`.

    Attributes:
        controller: None until following starts, and again after it ends.
    """

    def __init__(
        self,
        settings: FollowSettings,
        line_of_sight: LineOfSightEstimator,
        announce: AnnounceCallback,
    ) -> None:
        self.attitudes = line_of_sight.attitudes
        self.line_of_sight = line_of_sight
        # Ground below home lengthens the range. If it is only a ditch, that would be unsafe.
        self.target_locator = TargetLocator(line_of_sight, settings.fixed_lens, min_ground_level=0)
        self.state_machine = FollowStateMachine(settings.longest_loss, announce)
        self.controller: FollowController | None = None
        self._settings = settings
        self._announce = announce
        self._rc_switch = RcSwitch(settings.follow_channel, announce)
        self._vehicle_state: VehicleState | None = None
        self._vehicle_state_watchdog = Watchdog(VEHICLE_STATE_TIMEOUT_SECONDS)
        self._gimbal_limits = GimbalLimits()
        self._last_cycle, self._was_idle = ClockReading(0, -math.inf), True
        self._late_cycle_watchdog = Watchdog(MAX_STALL_SECONDS)
        self._target_heights: deque[float] = deque(maxlen=TARGET_HEIGHT_SAMPLE_COUNT)
        self._consumed_observation: TargetObservation | None = None
        self._track_id = self._enabled_track_id = ""

    def update_settings(self, settings: FollowSettings) -> None:
        """`settings` must come from `Settings.apply_changes`, which rejects unsafe changes."""
        self._settings = settings
        self.state_machine.set_hold_timeout(settings.longest_loss)
        if self.controller:
            self.controller.update_settings(settings)

    def add_vehicle_state(
        self, stamp: float, vehicle_state: VehicleState, now: ClockReading
    ) -> None:
        if _is_stamp_recent(stamp, now):
            self._vehicle_state = vehicle_state
            self._vehicle_state_watchdog.feed(now.monotonic_seconds)
            # Updating at once detects a switch out of the mode and back between two cycles.
            if not vehicle_state.is_in_velocity_mode:
                self.state_machine.update_state(self._collect_inputs(now), now.monotonic_seconds)

    def set_gimbal_limits(self, limits: GimbalLimits) -> None:
        if self._settings.mount == "gimbal":
            self._gimbal_limits = limits

    def add_rc_channels(self, stamp: float, axes: Sequence[float], now: ClockReading) -> None:
        edge = self._rc_switch.detect_edge(axes if _is_stamp_recent(stamp, now) else (), now)
        if edge:
            self.enable_following(now)
        elif edge is not None:
            self.disable_following(Fault(FaultCode.DISABLED_BY_RC_SWITCH, "switched off"), now)

    def add_detection(self, stamp: float, box: Box, track_id: str, now: ClockReading) -> None:
        if track_id != self._track_id:
            self._track_id = track_id
            self._target_heights.clear()
        self.target_locator.add_box(stamp, box, now)
        self._consume_observation(now)

    def enable_following(self, now: ClockReading) -> Fault | None:
        """Returns the fault that prevents enabling, or None on success."""
        if not self.state_machine.is_enabled:
            self._enabled_track_id, self.controller = self._track_id, None
        return self.state_machine.enable_following(self._collect_inputs(now), now.monotonic_seconds)

    def disable_following(self, reason: Fault, now: ClockReading) -> None:
        vehicle_state = self._get_vehicle_state(now)
        self.state_machine.disable_following(reason, vehicle_state, now.monotonic_seconds)

    def get_inhibit_reason(self, now: ClockReading) -> Fault | None:
        """Returns why the aircraft could not move now, even if following were enabled."""
        return self._collect_inputs(now).inhibit_reason

    def compute_relative_azimuth(self, observation: TargetObservation, now: ClockReading) -> float:
        """Returns the target's direction in radians left of the vehicle's heading."""
        return wrap_angle(observation.azimuth - self.target_locator.get_vehicle_motion(now).heading)

    def compute_command(self, now: ClockReading) -> BodyVelocity | None:
        """Runs one control cycle. Returns None if no command is to be sent."""
        state_machine, locator = self.state_machine, self.target_locator
        self._consume_observation(now)
        cycle_seconds = self._get_cycle_seconds(now)
        if state_machine.state is not FollowState.OFF:
            if cycle_seconds > MAX_STALL_SECONDS:
                # Takes priority over the vehicle state's timeout, which a stall also causes.
                self.disable_following(CONTROL_LOOP_STALLED, now)
            state_machine.update_state(self._collect_inputs(now), now.monotonic_seconds)
        if self._is_cycle_late(now):
            self._late_cycle_watchdog.feed(now.monotonic_seconds)
        self._last_cycle, self._was_idle = now, state_machine.state is FollowState.OFF
        observation, vehicle_state = locator.observation, self._vehicle_state
        if state_machine.state is FollowState.FOLLOWING and observation and vehicle_state:
            motion = locator.get_vehicle_motion(now)
            if not self.controller:
                height = median(self._target_heights)
                self.controller = FollowController(
                    self._settings, observation, height, motion.heading
                )
            standoff_model = self._build_standoff_model(observation, motion, vehicle_state)
            return self.controller.compute_command(
                motion,
                None if self._is_retreating_open_loop(now) else standoff_model,
                self._gimbal_limits,
                min(cycle_seconds, 2 * FOLLOW_PERIOD_SECONDS),
                now,
            )
        if not state_machine.is_enabled:
            self.controller = None
        elif self.controller:
            self.controller.reset_motion()
        return BodyVelocity() if state_machine.is_streaming else None

    def _consume_observation(self, now: ClockReading) -> None:
        """Uses the newest observation once, as soon as all of its inputs are valid."""
        locator, controller = self.target_locator, self.controller
        observation = locator.observation
        if (
            not observation
            or observation is self._consumed_observation
            or locator.get_hold_reason(now)
        ):
            return
        self._consumed_observation = observation
        self._target_heights.append(observation.ignore_ground().target_height)
        if controller and self._track_id == self._enabled_track_id:
            previous_fault = controller.range_fault
            zoom_fault = None if locator.is_zoom_known(now) else ZOOM_UNKNOWN
            controller.add_observation(observation, locator.capture_time, zoom_fault, now)
            if controller.range_fault and not previous_fault:
                self._announce(f"Follow no advance: {controller.range_fault}", True)
            elif previous_fault and not controller.range_fault:
                self._announce("Follow advancing again", False)

    def _build_standoff_model(
        self, observation: TargetObservation, motion: VehicleMotion, vehicle_state: VehicleState
    ) -> StandoffModel:
        velocity, latency_seconds = motion.velocity, self.target_locator.latency_seconds
        closing_speed, _ = rotate_in_plane(velocity.real, velocity.imag, -observation.azimuth)
        return StandoffModel(vehicle_state, latency_seconds, closing_speed, abs(velocity))

    def _is_retreating_open_loop(self, now: ClockReading) -> bool:
        if not (self.controller and self.controller.may_retreat_open_loop(now)):
            return False
        hold_reason = self.target_locator.get_hold_reason(now)
        is_lost = hold_reason is not None and hold_reason.code in TARGET_LOSS_CODES
        return is_lost and not self._can_tilt_to_target()

    def _can_tilt_to_target(self) -> bool:
        """If so, the retreat did not move the target out of the image. The pilot may have."""
        if self._settings.mount == "fixed" or not self._consumed_observation:
            return False
        tilt = -math.atan(self._consumed_observation.bottom_depression_slope)
        return tilt > self._gimbal_limits.min_tilt

    def _get_cycle_seconds(self, now: ClockReading) -> float:
        return now.monotonic_seconds - self._last_cycle.monotonic_seconds

    def _is_cycle_late(self, now: ClockReading) -> bool:
        max_seconds = MAX_STALL_SECONDS if self._was_idle else MAX_CYCLE_SECONDS
        return max_seconds < self._get_cycle_seconds(now) < math.inf

    def _get_vehicle_state(self, now: ClockReading) -> VehicleState | None:
        is_fresh = self._vehicle_state_watchdog.is_fresh(now.monotonic_seconds)
        return self._vehicle_state if is_fresh else None

    def _collect_inputs(self, now: ClockReading) -> EngagementInputs:
        is_open_loop = self._is_retreating_open_loop(now)
        hold_reason = None if is_open_loop else self.target_locator.get_hold_reason(now)
        if not hold_reason and not self.controller:
            hold_reason = self._find_start_fault(now)
        elif (
            hold_reason
            and hold_reason.code in INPUT_TIMEOUT_CODES
            and (
                self._is_cycle_late(now)
                or self._late_cycle_watchdog.is_fresh(now.monotonic_seconds)
            )
        ):
            hold_reason = PROCESS_OVERLOADED
        abort_reason = self._find_abort_reason(now)
        return EngagementInputs(self._get_vehicle_state(now), hold_reason, abort_reason)

    def _find_start_fault(self, now: ClockReading) -> Fault | None:
        """Checks the preconditions for starting, which include being outside the stand-off."""
        observation = self.target_locator.observation
        if not observation or len(self._target_heights) < MIN_TARGET_HEIGHT_SAMPLE_COUNT:
            return Fault(FaultCode.TOO_FEW_DETECTIONS, "target only just seen")
        if fault := observation.range_fault or self.target_locator.get_zoom_fault(now):
            return fault
        if observation.height < self._settings.min_height + HEIGHT_MARGIN_METRES:
            return BELOW_MIN_HEIGHT
        if not self._vehicle_state:
            return None
        motion = self.target_locator.get_vehicle_motion(now)
        model = self._build_standoff_model(observation, motion, self._vehicle_state)
        # A retreat earns no credit, because following starts from a zero setpoint.
        model = model._replace(measured_closing_speed=max(model.measured_closing_speed, 0))
        min_distance = self._settings.stand_off + model.compute_margin(0)
        if observation.distance < min_distance:
            detail = f"target too near; need {math.ceil(min_distance)} m"
            return Fault(FaultCode.TARGET_TOO_NEAR, detail)
        return None

    def _find_abort_reason(self, now: ClockReading) -> Fault | None:
        position_history = self.target_locator.position_history
        if self._get_cycle_seconds(now) > MAX_STALL_SECONDS:
            return CONTROL_LOOP_STALLED
        elapsed_ros_seconds = now.ros_seconds - self._last_cycle.ros_seconds
        if not -FOLLOW_PERIOD_SECONDS < elapsed_ros_seconds < 2 * MAX_STALL_SECONDS:
            return Fault(FaultCode.CLOCK_JUMPED, "the clock jumped")
        if self.state_machine.is_enabled and self._track_id != self._enabled_track_id:
            return Fault(FaultCode.TARGET_CHANGED, "new target")
        if not position_history.watchdog.is_fresh(now.monotonic_seconds):
            return None
        motion = self.target_locator.get_vehicle_motion(now)
        if (
            motion.position[2] - self.target_locator.get_ground_level(now)
            < self._settings.min_height
        ):
            return BELOW_MIN_HEIGHT
        if self.controller and self._vehicle_state:
            return self.controller.get_abort_reason(motion, self._vehicle_state)
        return None


def _is_stamp_recent(stamp: float, now: ClockReading) -> bool:
    return abs(now.ros_seconds - (stamp or now.ros_seconds)) < MAX_STALL_SECONDS
