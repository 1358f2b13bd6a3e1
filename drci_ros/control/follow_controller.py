"""Follow-me's control law: the velocity that keeps the aircraft's position beside the target."""

import cmath
import math

from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.control.heading import HeadingController
from drci_ros.control.limits import (
    clamp_value,
    compute_approach_rate,
    limit_slew_rate,
    limit_vector_change,
)
from drci_ros.control.ranging import (
    CAMERA_MODEL_TIMEOUT_SECONDS,
    MAX_STEADY_ZOOM_RATIO,
    RANGE_ESTIMATES_INCONSISTENT,
    RangeEstimate,
    TargetObservation,
    VehicleMotion,
    get_horizontal_position,
)
from drci_ros.control.settings import FollowSettings
from drci_ros.control.standoff import (
    WALKING_SPEED_METRES_PER_SECOND,
    StandoffModel,
    compute_braking_distance,
)
from drci_ros.control.target_filter import TargetFilter
from drci_ros.control.vehicle_state import BodyVelocity, VehicleState
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.rotations import rotate_in_plane, wrap_angle
from drci_ros.core.time import ClockReading, Watchdog

# Proportional gains, in 1/s
RANGE_GAIN = 0.7
AZIMUTH_GAIN = 0.3
HEIGHT_GAIN = 0.5

# Safety limits
GEOFENCE_MARGIN_METRES = 0.5
MAX_CLIMB_METRES_PER_SECOND = 0.5
# In m/s^2. Keeping the stand-off needs this much, even if `max_acceleration` is lower.
MIN_STANDOFF_ACCELERATION = 2.0
# After a range fault, the range must be valid for this long before the aircraft advances.
RANGE_RECOVERY_SECONDS = 0.5

# A retreat tilts a fixed camera up, which can move the target out of the image. Stopping would
# let the person catch up, so the retreat continues open-loop until the aircraft has levelled out.
OPEN_LOOP_RETREAT_SECONDS = 2.0
OPEN_LOOP_RETREAT_METRES_PER_SECOND = 1.25 * WALKING_SPEED_METRES_PER_SECOND
MIN_RETREAT_METRES_PER_SECOND = 0.3


class FollowController:
    """Keeps the distance, azimuth, relative heading and height of `initial_observation`.

    The distance is greater whenever the stand-off margin requires it. A new instance is created
    each time following starts. Horizontal vectors are complex numbers, as in
    `get_horizontal_position`.

    Args:
        target_height: In metres, for a target that stands at the level of home.

    Attributes:
        range_fault: Why the aircraft must not advance on the target; None if it may.
    """

    def __init__(
        self,
        settings: FollowSettings,
        initial_observation: TargetObservation,
        target_height: float,
        heading: float,
    ) -> None:
        self.range_fault: Fault | None = None
        self._settings = settings
        self._target_height = target_height
        self._initial_observation = initial_observation
        self.range_estimate = self._estimate_range(initial_observation)
        self._heading_controller = HeadingController(
            initial_observation.azimuth - heading, math.radians(settings.max_yaw_rate)
        )
        self._range_fault_watchdog = Watchdog(RANGE_RECOVERY_SECONDS)
        self._retreat_watchdog = Watchdog(min(OPEN_LOOP_RETREAT_SECONDS, settings.longest_loss))
        # After `stand_off` is raised, this keeps the old value until the new margin fits.
        self._reached_stand_off = settings.stand_off
        # Unfiltered.
        self._measured_target_position = initial_observation.compute_target_position(
            self.range_estimate.distance
        )
        self._bottom_position = initial_observation.compute_target_position(
            initial_observation.distance
        )
        self._geofence_centre = get_horizontal_position(initial_observation.vehicle_position)
        self._has_target_jumped = False
        # The monotonic time by which a reported zoom must explain a jump of the size estimate.
        self._zoom_report_deadline = math.inf
        self.reset_motion()

    def update_settings(self, settings: FollowSettings) -> None:
        """Takes effect in the next cycle. The slew limits prevent a step in the commands."""
        self._settings = settings
        self._heading_controller.max_yaw_rate = math.radians(settings.max_yaw_rate)
        self._retreat_watchdog.timeout_seconds = min(
            OPEN_LOOP_RETREAT_SECONDS, settings.longest_loss
        )

    def reset_motion(self) -> None:
        """Resets the slew limiters and the position filter, so that motion resumes from rest."""
        self._horizontal_velocity = 0j
        self._climb_rate = 0.0
        self._position_filter: TargetFilter | None = None
        self._heading_controller.reset_motion()
        self._retreat_watchdog.reset()

    def add_observation(
        self,
        observation: TargetObservation,
        capture_time: float,
        zoom_fault: Fault | None,
        now: ClockReading,
    ) -> None:
        self.range_estimate = self._estimate_range(observation)
        position = observation.compute_target_position(self.range_estimate.distance)
        self._detect_jump(observation, position, now)
        jump_fault = RANGE_ESTIMATES_INCONSISTENT if self._zoom_report_deadline < math.inf else None
        if fault := self.range_estimate.fault or zoom_fault or jump_fault:
            self.range_fault = fault
            self._range_fault_watchdog.feed(now.monotonic_seconds)
        elif not self._range_fault_watchdog.is_fresh(now.monotonic_seconds):
            self.range_fault = None
        retreat_speed = -(self._horizontal_velocity * cmath.rect(1, -observation.azimuth)).real
        if observation.is_clipped and retreat_speed > MIN_RETREAT_METRES_PER_SECOND:
            self._retreat_watchdog.feed(now.monotonic_seconds)
        else:
            self._retreat_watchdog.reset()
        # The filter also runs during a range fault, so that a retreat keeps its speed.
        if self._position_filter:
            self._position_filter.add_measurement(capture_time, position)
        else:
            self._position_filter = TargetFilter(capture_time, position)

    def may_retreat_open_loop(self, now: ClockReading) -> bool:
        """Returns whether the last, recent observation was at the image edge during a retreat."""
        return self._retreat_watchdog.is_fresh(now.monotonic_seconds)

    def get_abort_reason(self, motion: VehicleMotion, vehicle_state: VehicleState) -> Fault | None:
        if self._has_target_jumped:
            return Fault(FaultCode.TARGET_POSITION_JUMPED, "target found too far away")
        # The aircraft brakes once, as late as it can. The stand-off margin covers that, but not a
        # gradual approach to the geofence in front of a walking target.
        offset = get_horizontal_position(motion.position) - self._geofence_centre
        speed, course = cmath.polar(motion.velocity)
        stop_offset = offset + cmath.rect(compute_braking_distance(speed, vehicle_state), course)
        if max(abs(offset), abs(stop_offset)) > self._settings.leash - GEOFENCE_MARGIN_METRES:
            return Fault(FaultCode.TRAVEL_LIMIT_REACHED, "end of the leash")
        return None

    def compute_command(
        self,
        motion: VehicleMotion,
        standoff_model: StandoffModel | None,
        gimbal_limits: GimbalLimits,
        elapsed_seconds: float,
        now: ClockReading,
    ) -> BodyVelocity:
        """Runs one control cycle. `standoff_model` is None in an open-loop retreat."""
        settings = self._settings
        if self._position_filter:
            target_position = self._position_filter.predict_position(now.ros_seconds)
        else:
            target_position = self._measured_target_position
        distance, azimuth = cmath.polar(target_position - get_horizontal_position(motion.position))
        if standoff_model:
            self._update_horizontal_velocity(distance, azimuth, standoff_model, elapsed_seconds)
        else:
            self._continue_retreat(azimuth, elapsed_seconds)

        desired_height = settings.follow_height or self._initial_observation.vehicle_position[2]
        self._climb_rate = limit_slew_rate(
            self._climb_rate,
            HEIGHT_GAIN * (desired_height - motion.position[2]),
            MAX_CLIMB_METRES_PER_SECOND,
            settings.max_acceleration * elapsed_seconds,
        )
        yaw_rate = self._heading_controller.compute_yaw_rate(
            azimuth - motion.heading, gimbal_limits, elapsed_seconds
        )
        velocity = self._horizontal_velocity
        forward, left = rotate_in_plane(velocity.real, velocity.imag, -motion.heading)
        return BodyVelocity(forward, left, self._climb_rate, yaw_rate)

    def _detect_jump(
        self, observation: TargetObservation, position: complex, now: ClockReading
    ) -> None:
        """A jump of only the size estimate is excused by a zoom, whose report may be late."""
        max_jump = self._settings.max_jump
        bottom_position = observation.compute_target_position(observation.distance)
        if abs(position - self._measured_target_position) > max_jump:
            if self._settings.fixed_lens or abs(bottom_position - self._bottom_position) > max_jump:
                self._has_target_jumped = True
            elif self._zoom_report_deadline == math.inf:
                self._zoom_report_deadline = now.monotonic_seconds + CAMERA_MODEL_TIMEOUT_SECONDS
        self._has_target_jumped |= now.monotonic_seconds > self._zoom_report_deadline
        if observation.zoom_ratio > MAX_STEADY_ZOOM_RATIO:
            self._zoom_report_deadline = math.inf
        self._measured_target_position, self._bottom_position = position, bottom_position

    def _estimate_range(self, observation: TargetObservation) -> RangeEstimate:
        """The measured ground may be a tree or a roof, so it can only reduce `min_distance`."""
        initial, tolerance = self._initial_observation, self._settings.size_tolerance
        from_home = RangeEstimate.from_observation(
            observation.ignore_ground(), self._target_height, tolerance
        )
        if not (observation.ground_level or initial.ground_level):
            return from_home
        target_height = self._target_height * initial.height / initial.ignore_ground().height
        estimate = RangeEstimate.from_observation(observation, target_height, tolerance)
        return estimate._replace(min_distance=min(estimate.min_distance, from_home.min_distance))

    def _update_horizontal_velocity(
        self, distance: float, azimuth: float, standoff_model: StandoffModel, elapsed_seconds: float
    ) -> None:
        """Works in the target's frame: the real axis points at it, and the imaginary axis left."""
        settings, target_direction = self._settings, cmath.rect(1, azimuth)
        max_speed, acceleration = settings.max_speed, settings.max_acceleration
        desired_velocity = self._compute_tracking_velocity(distance, azimuth)
        velocity = self._horizontal_velocity / target_direction

        # The filter lags, so the stand-off uses the shortest unfiltered range estimate.
        available_margin = self.range_estimate.min_distance - settings.stand_off
        closing_speed = standoff_model.limit_closing_speed(
            clamp_value(desired_velocity.real, -max_speed, 0 if self.range_fault else max_speed),
            available_margin,
            -max_speed,
        )
        if standoff_model.compute_margin(velocity.real) > available_margin:
            acceleration = max(acceleration, MIN_STANDOFF_ACCELERATION)
        else:
            self._reached_stand_off = settings.stand_off
        # This step ignores the acceleration limit, so a raised `stand_off` must not cause it.
        reached_margin = self.range_estimate.min_distance - self._reached_stand_off
        if self.range_fault or standoff_model.compute_margin(0) > reached_margin:
            velocity -= max(velocity.real, 0)

        # The closing speed has priority. Sideways motion gets the remainder of `max_speed`.
        max_sideways_speed = 0 if self.range_fault else math.sqrt(max_speed**2 - closing_speed**2)
        sideways_speed = clamp_value(desired_velocity.imag, -max_sideways_speed, max_sideways_speed)
        self._horizontal_velocity = target_direction * limit_vector_change(
            velocity, complex(closing_speed, sideways_speed), acceleration * elapsed_seconds
        )

    def _continue_retreat(self, azimuth: float, elapsed_seconds: float) -> None:
        velocity = self._horizontal_velocity
        speed = clamp_value(
            OPEN_LOOP_RETREAT_METRES_PER_SECOND, abs(velocity), self._settings.max_speed
        )
        self._horizontal_velocity = limit_vector_change(
            velocity, cmath.rect(-speed, azimuth), MIN_STANDOFF_ACCELERATION * elapsed_seconds
        )

    def _compute_tracking_velocity(self, distance: float, azimuth: float) -> complex:
        """Returns the target's velocity plus the position feedback, in the target's frame."""
        initial = self._initial_observation
        velocity = complex(
            compute_approach_rate(
                distance - initial.distance, RANGE_GAIN, self._settings.max_acceleration
            ),
            AZIMUTH_GAIN * distance * wrap_angle(azimuth - initial.azimuth),
        )
        if self._position_filter:
            velocity += self._position_filter.velocity * cmath.rect(1, -azimuth)
        return velocity
