"""The gimbal rate controller: proportional feedback plus feed-forward of the target's motion."""

import math
from typing import NamedTuple

from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.control.gimbal_unwind import MAX_ARRIVAL_ERROR, Unwind, UnwindPlanner
from drci_ros.control.limits import clamp_value, compute_approach_rate, limit_slew_rate
from drci_ros.control.line_of_sight import DETECTION_TIMEOUT, LineOfSightEstimator
from drci_ros.control.settings import GimbalSettings
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.rotations import rotate_in_plane, wrap_angle
from drci_ros.core.time import ClockReading, Watchdog

GIMBAL_PERIOD_SECONDS = 0.02
# Zero rates are repeated in case one is lost, and then end so that the operator regains control.
ZERO_RATE_DURATION_SECONDS = 0.5
# Without gimbal attitude the whole latency is inside the feedback loop, which limits the gain.
MAX_GAIN_WITHOUT_ATTITUDE = 1.2
# The pan rate fades to zero between these angles from the vertical, where it only rolls the image.
PAN_FADE_SINES = (math.sin(math.radians(1.5)), math.sin(math.radians(6)))
# How far a gimbal can overshoot a stop behind the vehicle.
MAX_PAN_PAST_TAIL = math.radians(2)
# A mount that reports its setpoint can change sides between two samples.
MAX_PAN_STEP = math.radians(15)
# A target that is further outside a limit is reported.
LIMIT_TOLERANCE = math.radians(3)
# Longer intervals between attitudes leave too little margin to their timeout.
MAX_ATTITUDE_INTERVAL_SECONDS = 0.15

UNWINDING = Fault(FaultCode.GIMBAL_UNWINDING, "at the pan limit, turning the other way")


class GimbalRates(NamedTuple):
    """Rates in rad/s about the REP 103 axes: positive yaw is left, and positive pitch is down."""

    yaw: float = 0.0
    pitch: float = 0.0


class GimbalController:
    """Computes the rates that centre the target in the image.

    Update `attitudes` and `line_of_sight`, and call `compute_command` every GIMBAL_PERIOD_SECONDS.

    Attributes:
        fault: Why the last cycle did not track the target; None if it did.
        limit_fault: Why the last cycle steered, but could not centre the target; None if it could.
        limits: The mount's limits, intersected with those of the settings.
        frame_watchdog: Feed it with each tracking result, even if the target is lost.
    """

    def __init__(self, settings: GimbalSettings, line_of_sight: LineOfSightEstimator) -> None:
        self.attitudes = line_of_sight.attitudes
        self.line_of_sight = line_of_sight
        self.fault: Fault | None = None
        self.limit_fault: Fault | None = None
        self.frame_watchdog = Watchdog()
        self._settings = settings
        self._planner = UnwindPlanner(math.radians(settings.max_gimbal_rate))
        self._pan = self._sampled_pan = 0.0
        self._pan_track_id: str | None = None
        self.set_mount_limits(GimbalLimits())
        self._max_acceleration = math.radians(settings.max_gimbal_acceleration)
        self._rates = GimbalRates()
        self._last_cycle_at = -math.inf
        # An earlier, higher acceleration limit, and the monotonic time until which it may brake.
        self._braking_acceleration, self._braking_deadline = 0.0, -math.inf
        self._motion_watchdog = Watchdog(ZERO_RATE_DURATION_SECONDS)

    @property
    def lacks_gimbal_attitude(self) -> bool:
        """Whether no gimbal attitude has ever been received."""
        return not self.attitudes.gimbal.watchdog.was_ever_fed

    def update_settings(self, settings: GimbalSettings) -> None:
        """Takes effect in the next cycle. The rates reach their new values by the slew limit."""
        max_acceleration = math.radians(settings.max_gimbal_acceleration)
        if max_acceleration < self._max_acceleration:
            # The current rates were planned with the old limit, and could overshoot an angle limit.
            acceleration = self._get_max_deceleration()
            braking_seconds = max(map(abs, self._rates)) / acceleration + GIMBAL_PERIOD_SECONDS
            self._braking_acceleration = acceleration
            self._braking_deadline = self._last_cycle_at + braking_seconds
        self._settings, self._max_acceleration = settings, max_acceleration
        self._planner.max_rate = math.radians(settings.max_gimbal_rate)
        self.set_mount_limits(self._mount_limits)

    def set_mount_limits(self, mount_limits: GimbalLimits) -> None:
        settings, self._mount_limits = self._settings, mount_limits
        pans = settings.min_pan, settings.max_pan
        degrees = (
            *((-math.inf, math.inf) if pans == (-180, 180) else pans),
            settings.min_tilt,
            settings.max_tilt,
        )
        self.limits = mount_limits.intersect(GimbalLimits(*map(math.radians, degrees)))

    def end_track(self) -> None:
        """Call it when tracking is stopped."""
        self._planner.end_unwind()

    def compute_command(self, now: ClockReading) -> GimbalRates | None:
        """Runs one control cycle. Returns None if no command is to be sent."""
        monotonic_seconds = now.monotonic_seconds
        elapsed_seconds = monotonic_seconds - self._last_cycle_at
        self._last_cycle_at = monotonic_seconds
        self._update_pan(now)
        self._planner.end_obsolete_unwind(self.line_of_sight.track_id, monotonic_seconds)
        self.fault, self.limit_fault = self._find_fault(now), None
        if self.fault:
            # Zero rates must also follow a process stall that began while the gimbal was moving.
            if any(self._rates):
                self._motion_watchdog.feed(monotonic_seconds)
            self._rates = GimbalRates()
            return self._rates if self._motion_watchdog.is_fresh(monotonic_seconds) else None
        self._motion_watchdog.feed(monotonic_seconds)
        elapsed_seconds = min(elapsed_seconds, 2 * GIMBAL_PERIOD_SECONDS)
        if unwind := self._planner.unwind:
            desired = self._compute_unwind_rates(unwind, now)
        else:
            desired = self._compute_tracking_rates(now)
        self._rates = GimbalRates(
            self._limit_rate(self._rates.yaw, desired.yaw, elapsed_seconds),
            self._limit_rate(self._rates.pitch, desired.pitch, elapsed_seconds),
        )
        return self._rates

    def _limit_rate(self, previous: float, desired: float, elapsed_seconds: float) -> float:
        max_rate = self._planner.max_rate
        is_braking = (clamp_value(desired, -max_rate, max_rate) - previous) * previous < 0
        acceleration = self._get_max_deceleration() if is_braking else self._max_acceleration
        return limit_slew_rate(previous, desired, max_rate, acceleration * elapsed_seconds)

    def _get_max_deceleration(self) -> float:
        if self._last_cycle_at > self._braking_deadline:
            return self._max_acceleration
        return max(self._braking_acceleration, self._max_acceleration)

    def _find_fault(self, now: ClockReading) -> Fault | None:
        if self._planner.unwind:
            # The target is out of view, but the tracker must still be running.
            if not self.frame_watchdog.is_fresh(now.monotonic_seconds):
                return DETECTION_TIMEOUT
        elif fault := self.line_of_sight.get_fault(now):
            return fault
        watchdog = self.attitudes.gimbal.watchdog
        if self.lacks_gimbal_attitude or watchdog.is_fresh(now.monotonic_seconds):
            return None
        if self.attitudes.gimbal.last_interval_seconds > MAX_ATTITUDE_INTERVAL_SECONDS:
            return Fault(
                FaultCode.TELEMETRY_TOO_SLOW, "gimbal_attitude is too slow, or has stopped"
            )
        return Fault(FaultCode.GIMBAL_ATTITUDE_TIMEOUT, "gimbal_attitude has stopped")

    def _compute_tracking_rates(self, now: ClockReading) -> GimbalRates:
        settings, pan = self._settings, self._pan
        direction_filter = self.line_of_sight.direction_filter
        pitch = wrap_angle(self.attitudes.gimbal.interpolate_at(now.ros_seconds)[1])
        heading, heading_rate = self._get_heading_and_rate(now)
        # The pan frame is level and contains the tilt plane, so pitch has no singularity at nadir.
        azimuth = pan + heading
        feed_forward = 0.0 if self.lacks_gimbal_attitude else settings.gimbal_feed_forward
        east, north, up = direction_filter.predict_position(
            direction_filter.time + feed_forward * (now.ros_seconds - direction_filter.time)
        )
        forward, left = rotate_in_plane(east, north, -azimuth)
        east_rate, north_rate, up_rate = direction_filter.velocity
        forward_rate, left_rate = rotate_in_plane(east_rate, north_rate, -azimuth)

        horizontal_norm = max(math.hypot(forward, left), PAN_FADE_SINES[0])
        pan_error = math.atan2(left, forward)
        if self.limits.has_pan_limits and abs(pan_error) > math.pi / 2:
            # When the target passes underneath, pan in the direction that crosses no limit.
            pan_error = wrap_angle(pan + pan_error) - pan
        azimuth_rate = (
            feed_forward * (forward * left_rate - left * forward_rate) / horizontal_norm**2
        )
        yaw_rate = azimuth_rate + self._compute_feedback_rate(pan_error)
        fade_start, fade_end = PAN_FADE_SINES
        if horizontal_norm < fade_end:
            yaw_rate *= (horizontal_norm - fade_start) / (fade_end - fade_start)
        yaw_rate -= heading_rate

        squared_norm = max(forward**2 + up**2, PAN_FADE_SINES[1])
        pitch_rate = feed_forward * (up * forward_rate - forward * up_rate) / squared_norm
        pitch_error = wrap_angle(math.atan2(-up, forward) - pitch)
        pitch_rate += self._compute_feedback_rate(pitch_error)
        if self.lacks_gimbal_attitude:
            return GimbalRates(yaw_rate, pitch_rate)

        target_pan, target_pitch = pan + pan_error, pitch + pitch_error
        direction = self._planner.select_direction(
            self.limits, target_pan, azimuth_rate - heading_rate, now.monotonic_seconds
        )
        # Near the vertical, the target is in view at any pan.
        if direction and horizontal_norm >= fade_end:
            target_azimuth = heading + target_pan + direction * math.tau
            track_id = self.line_of_sight.track_id
            self._planner.start_unwind(
                Unwind(
                    now.monotonic_seconds,
                    direction,
                    track_id,
                    target_azimuth,
                    azimuth_rate,
                    target_pitch,
                )
            )
        self.limit_fault = self._find_limit_fault(target_pan, target_pitch)
        return self._enforce_limits(GimbalRates(yaw_rate, pitch_rate), pitch)

    def _compute_unwind_rates(self, unwind: Unwind, now: ClockReading) -> GimbalRates:
        heading, heading_rate = self._get_heading_and_rate(now)
        pitch = wrap_angle(self.attitudes.gimbal.interpolate_at(now.ros_seconds)[1])
        target_pan = unwind.predict_azimuth(now.monotonic_seconds) - heading
        pan_error = clamp_value(target_pan, self.limits.min_pan, self.limits.max_pan) - self._pan
        if abs(pan_error) < MAX_ARRIVAL_ERROR and not self.line_of_sight.get_fault(now):
            self._planner.end_unwind()
        self.limit_fault = UNWINDING
        rates = GimbalRates(
            self._compute_feedback_rate(pan_error) - heading_rate,
            self._compute_feedback_rate(unwind.pitch - pitch),
        )
        return self._enforce_limits(rates, pitch)

    def _update_pan(self, now: ClockReading) -> None:
        """At a stop behind the vehicle, keeps the sign of a pan just past 180 degrees."""
        gimbal, track_id = self.attitudes.gimbal, self.line_of_sight.track_id
        unwrapped_pan = gimbal.last_sample[0]
        pan = wrap_angle(unwrapped_pan)
        step = wrap_angle(pan - self._sampled_pan)
        # The vehicle's tilt turns a servo mount's camera by up to the square of the tilt angle.
        _, pitch, roll = self.attitudes.vehicle.last_sample
        max_pan = math.pi + MAX_PAN_PAST_TAIL + wrap_angle(pitch) ** 2 + wrap_angle(roll) ** 2
        is_continuous = abs(step) < MAX_PAN_STEP and track_id == self._pan_track_id
        if is_continuous and self.limits.has_pan_limits and abs(self._sampled_pan + step) < max_pan:
            pan = self._sampled_pan + step
        self._sampled_pan, self._pan_track_id = pan, track_id
        self._pan = pan + gimbal.interpolate_at(now.ros_seconds)[0] - unwrapped_pan

    def _get_heading_and_rate(self, now: ClockReading) -> tuple[float, float]:
        vehicle = self.attitudes.vehicle
        has_rate = (
            vehicle.watchdog.is_fresh(now.monotonic_seconds) and not self.lacks_gimbal_attitude
        )
        heading_rate = vehicle.compute_rates()[0] if has_rate else 0.0
        return vehicle.interpolate_at(now.ros_seconds)[0], heading_rate

    def _find_limit_fault(self, target_pan: float, target_pitch: float) -> Fault | None:
        """An axis without any range does not exist, and is not reported."""
        min_pan, max_pan, min_tilt, max_tilt = self.limits
        for axis, angle, minimum, maximum in (
            ("pan", target_pan, min_pan, max_pan),
            ("tilt", -target_pitch, min_tilt, max_tilt),
        ):
            limit = clamp_value(angle, minimum, maximum)
            if abs(angle - limit) > LIMIT_TOLERANCE and minimum < maximum:
                detail = f"holding at the {axis} limit of {math.degrees(limit):.0f} degrees"
                return Fault(FaultCode.GIMBAL_AT_LIMIT, detail, axis)
        return None

    def _enforce_limits(self, rates: GimbalRates, pitch: float) -> GimbalRates:
        min_pan, max_pan, min_tilt, max_tilt = self.limits
        return GimbalRates(
            self._enforce_angle_limits((min_pan, max_pan), self._pan, rates.yaw),
            self._enforce_angle_limits((-max_tilt, -min_tilt), pitch, rates.pitch),
        )

    def _compute_feedback_rate(self, error: float) -> float:
        max_gain = MAX_GAIN_WITHOUT_ATTITUDE if self.lacks_gimbal_attitude else math.inf
        gain = min(self._settings.gimbal_gain, max_gain)
        return compute_approach_rate(error, gain, self._max_acceleration)

    def _enforce_angle_limits(
        self, limits: tuple[float, float], angle: float, rate: float
    ) -> float:
        """Clamps `rate` so that the axis can brake before either of its `limits`."""
        min_rate = self._compute_feedback_rate(limits[0] - angle)
        max_rate = self._compute_feedback_rate(limits[1] - angle)
        return clamp_value(rate, min_rate, max_rate)
