"""The target's position and velocity on the ground, with covariances. See docs/geolocation.md.

Each source of error is a vector: the displacement that one standard deviation of it causes. The
covariance is the sum of their outer products. Biases, such as a compass error, are added after
the filter, because no number of images reduces them.
"""

import cmath
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from drci_ros.control.estimates import Covariance, GeodeticFix, TargetEstimate, VectorEstimate
from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.ranging import (
    MIN_DEPRESSION_SLOPE,
    VIEW_TOO_SHALLOW,
    ZOOM_UNKNOWN,
    TargetLocator,
    TargetObservation,
    get_horizontal_position,
)
from drci_ros.control.settings import LocatorSettings
from drci_ros.control.target_filter import TargetFilter
from drci_ros.core.boxes import Box
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.geodesy import offset_coordinates
from drci_ros.core.rotations import Vector3
from drci_ros.core.time import ClockReading, Watchdog

# About 10 Hz. Every image still updates the filter.
ESTIMATE_INTERVAL_SECONDS = 0.09
MIN_HEIGHT_METRES = 1.0
FIX_TIMEOUT_SECONDS = 1.5
# The filter restarts after a longer gap between two images.
MAX_GAP_SECONDS = 0.6
# A position that jumps further than this, plus the distance for RESET_JITTER_SECONDS at the current
# speed, is a reset of the autopilot's estimator.
MIN_RESET_METRES = 1.0
RESET_JITTER_SECONDS = 0.15

# People, cars and large animals are all about this tall.
TYPICAL_TARGET_HEIGHT_METRES = 1.7

# Standard deviations
# Of the logarithm of the target's ratio of height to length.
SHAPE_ERROR = 0.6
# Of the box's centre, as a fraction of the box's size.
BOX_ERROR = 0.1
CLIPPED_BOX_ERROR = 1.0
# Of an angle from the optical axis while the zoom is unknown, as a fraction of that angle.
ZOOM_ERROR = 0.3
MEASURED_LATENCY_ERROR_SECONDS = 0.03
ASSUMED_LATENCY_ERROR_SECONDS = 0.08
# The attitude's noise, until the filter has measured it.
INITIAL_NOISE_RADIANS = math.radians(0.5)
INITIAL_SPEED_ERROR = 10.0
MIN_SPEED_ERROR = 0.1

TOO_LOW = Fault(FaultCode.BELOW_MIN_HEIGHT, "too low to range")
POSITION_RESET = Fault(FaultCode.POSITION_RESET, "the vehicle's position was reset")


class GroundPoint(NamedTuple):
    """The point below the target's centre, as seen from the vehicle.

    Attributes:
        depression: Of the ray to the point, in radians.
        shape_error: The standard deviation of `depression` that the unknown shape causes.
        offset: Horizontal, as in `get_horizontal_position`.
    """

    depression: float
    shape_error: float
    offset: complex

    @classmethod
    def from_observation(cls, observation: TargetObservation) -> "GroundPoint":
        """The point is the box's bottom for a thin upright target, and its centre for a flat one.

        It is in between by the fraction of the box that the target's height fills, if the target
        is as long as it is wide. That fraction is zero when the camera looks straight down.
        """
        centre = math.atan(observation.centre_depression_slope)
        bottom = math.atan(observation.bottom_depression_slope)
        width_metres = observation.angular_size[0] * observation.height / math.sin(bottom)
        projected_height = TYPICAL_TARGET_HEIGHT_METRES * math.cos(centre)
        fraction = projected_height / (projected_height + width_metres * math.sin(bottom))
        depression = centre + fraction * (bottom - centre)
        shape_error = SHAPE_ERROR * fraction * (1 - fraction) * (bottom - centre)
        offset = cmath.rect(observation.height / math.tan(depression), observation.azimuth)
        return cls(depression, shape_error, offset)


class _Track:
    """The filter of one continuous sighting, and the error of its velocity."""

    def __init__(self, time: float, position: complex) -> None:
        self.filter = TargetFilter(time, position)
        self.time, self.measurement = time, position
        self.initial_speed_error = INITIAL_SPEED_ERROR
        # The velocity, smoothed once and twice more. During an acceleration, each lags the one
        # before as much as the velocity lags the true velocity.
        self._smoothed_velocity = self._twice_smoothed_velocity = 0j

    @property
    def velocity_lags(self) -> tuple[complex, complex]:
        """Two estimates of the lag. The first is prompt, and the second has less noise."""
        smoothed = self._smoothed_velocity
        return self.filter.velocity - smoothed, smoothed - self._twice_smoothed_velocity

    def add_measurement(self, time: float, position: complex) -> None:
        self.filter.add_measurement(time, position)
        decay = math.exp((self.time - time) / self.filter.velocity_time_constant)
        self.initial_speed_error *= decay
        first_lag, second_lag = self.velocity_lags
        self._smoothed_velocity += (1 - decay) * first_lag
        self._twice_smoothed_velocity += (1 - decay) * second_lag
        self.time, self.measurement = time, position


class TargetGeolocator:
    """Estimates the target's position and velocity from the observations of a TargetLocator.

    Update `line_of_sight` and `locator`, call the `add_` methods as messages arrive, and call
    `update_estimate` after each bearing and each detection. A zero stamp means `now`.

    Attributes:
        estimate: The last result of `update_estimate`. It is current unless there is a fault.
    """

    def __init__(self, settings: LocatorSettings, line_of_sight: LineOfSightEstimator) -> None:
        self.line_of_sight = line_of_sight
        self.locator = TargetLocator(line_of_sight, settings.fixed_lens)
        self.estimate: TargetEstimate | None = None
        self._settings = settings
        self._track: _Track | None = None
        self._track_id = ""
        self._consumed_observation: TargetObservation | None = None
        self._estimate_time = self._reset_time = -math.inf
        # The vehicle's last fix, and its local position at that time.
        self._anchor: tuple[GeodeticFix, Vector3] | None = None
        self._anchor_watchdog = Watchdog(FIX_TIMEOUT_SECONDS)

    def update_settings(self, settings: LocatorSettings) -> None:
        self._settings = settings

    def add_vehicle_position(self, stamp: float, position: Vector3, now: ClockReading) -> None:
        history, stamp = self.locator.position_history, stamp or now.ros_seconds
        is_continuous = history.watchdog.is_fresh(now.monotonic_seconds) and (
            math.dist(position, history.interpolate_at(stamp))
            < MIN_RESET_METRES + RESET_JITTER_SECONDS * math.hypot(*history.compute_rates())
        )
        history.add_sample(stamp, position, now)
        if not is_continuous:
            self._reset_time, self._track, self._anchor = now.ros_seconds, None, None
        # ROS time can jump backwards.
        self._reset_time = min(self._reset_time, now.ros_seconds)

    def add_vehicle_fix(self, stamp: float, fix: GeodeticFix | None, now: ClockReading) -> None:
        """`fix` is None if the vehicle has no GPS fix."""
        history, stamp = self.locator.position_history, stamp or now.ros_seconds
        if fix is None:
            self._anchor = None
        elif (
            history.watchdog.is_fresh(now.monotonic_seconds)
            and self._reset_time + RESET_JITTER_SECONDS < stamp
            and abs(now.ros_seconds - stamp) < FIX_TIMEOUT_SECONDS
        ):
            self._anchor = fix, history.interpolate_at(stamp)
            self._anchor_watchdog.feed(now.monotonic_seconds)

    def add_detection(self, stamp: float, box: Box, track_id: str, now: ClockReading) -> None:
        if track_id != self._track_id:
            self._track_id, self._track = track_id, None
        self.locator.add_box(stamp, box, now)

    def get_fault(self, now: ClockReading) -> Fault | None:
        """Returns why there is no estimate, or None if there is one."""
        locator = self.locator
        if fault := locator.get_hold_reason(now):
            return fault
        if locator.has_zoom_timed_out(now):
            return ZOOM_UNKNOWN
        assert locator.observation
        if min(locator.observation.angular_size) <= 0:
            return Fault(FaultCode.NO_USABLE_BOX, "the box is empty")
        if locator.capture_time < self._reset_time:
            return POSITION_RESET
        if locator.observation.height < MIN_HEIGHT_METRES:
            return TOO_LOW
        is_shallow = locator.observation.bottom_depression_slope < MIN_DEPRESSION_SLOPE
        # The centre of a box that reaches above the horizon gives no range either.
        is_level = locator.observation.centre_depression_slope <= 0
        return VIEW_TOO_SHALLOW if is_shallow or is_level else None

    def has_fix(self, now: ClockReading) -> bool:
        return self._anchor is not None and self._anchor_watchdog.is_fresh(now.monotonic_seconds)

    def update_estimate(self, now: ClockReading) -> TargetEstimate | None:
        """Uses the newest box once, when its inputs are valid. Returns its estimate if due."""
        observation, time = self.locator.observation, self.locator.capture_time
        if not observation or observation is self._consumed_observation or self.get_fault(now):
            return None
        self._consumed_observation = observation
        point = GroundPoint.from_observation(observation)
        position = get_horizontal_position(observation.vehicle_position) + point.offset
        if self._track and 0 <= time - self._track.time < MAX_GAP_SECONDS:
            self._track.add_measurement(time, position)
        else:
            self._track, self._estimate_time = _Track(time, position), -math.inf
        if time - self._estimate_time < ESTIMATE_INTERVAL_SECONDS:
            return None
        self._estimate_time = time
        self.estimate = self._build_estimate(observation, point, self._track, now)
        return self.estimate

    def _build_estimate(
        self, observation: TargetObservation, point: GroundPoint, track: _Track, now: ClockReading
    ) -> TargetEstimate:
        position, velocity = track.filter.predict_position(track.time), track.filter.velocity
        height_error = self._compute_height_error(position, now)
        noise_errors = _list_noise_errors(observation, point, track)
        position_errors = [
            *self._list_bias_errors(observation, point, now),
            self._compute_latency_error(observation, point),
            *noise_errors,
            # The filter's lag.
            position - track.measurement,
        ]
        # Higher ground moves the point towards the vehicle, along the ray.
        ray_error = -point.offset / observation.height * height_error
        position_estimate = VectorEstimate(
            (position.real, position.imag, observation.ground_level),
            _sum_errors(position_errors, (ray_error.real, ray_error.imag, height_error)),
        )

        # A bias scales or rotates the velocity relative to the vehicle.
        relative_velocity = velocity - self.locator.get_vehicle_motion(now).velocity
        tilt_error = math.radians(self._settings.tilt_error)
        scale_error = math.hypot(
            height_error / observation.height, 2 * tilt_error / math.tan(point.depression)
        )
        speed_error = math.hypot(MIN_SPEED_ERROR, track.initial_speed_error)
        first_lag, second_lag = track.velocity_lags
        # The lags contain the rest of the noise.
        noise_gain = 0.6 / track.filter.velocity_time_constant
        velocity_errors = [
            relative_velocity * scale_error,
            relative_velocity * 1j * math.radians(self._settings.heading_error),
            *(error * noise_gain for error in noise_errors),
            first_lag,
            second_lag,
            # In a turn, the acceleration has changed its direction since it was measured.
            second_lag * 0.5j,
            speed_error,
            speed_error * 1j,
        ]
        climb_error = math.hypot(speed_error, self._settings.ground_slope * abs(velocity))
        velocity_estimate = VectorEstimate(
            (velocity.real, velocity.imag, 0.0), _sum_errors(velocity_errors, (0, 0, climb_error))
        )
        fix = self._convert_to_fix(position_estimate) if self.has_fix(now) else None
        return TargetEstimate(position_estimate, velocity_estimate, fix)

    def _compute_height_error(self, position: complex, now: ClockReading) -> float:
        """Returns the standard deviation of the vehicle's height above the target's ground."""
        settings, ground = self._settings, self.locator.last_ground
        if ground and self.locator.is_ground_fresh(now):
            distance = abs(position - get_horizontal_position(ground.mean))
            return math.hypot(math.sqrt(ground.covariance[8]), settings.ground_slope * distance)
        # The origin stands for home. An old measurement shows that the ground may be elsewhere.
        slope_error = settings.ground_slope * abs(position)
        return math.hypot(settings.height_error, slope_error, ground.mean[2] if ground else 0)

    def _list_bias_errors(
        self, observation: TargetObservation, point: GroundPoint, now: ClockReading
    ) -> list[complex]:
        width, height = observation.angular_size
        box_error = CLIPPED_BOX_ERROR if observation.is_clipped else BOX_ERROR
        zoom_fraction = (observation.zoom_ratio - 1) / 2
        if not self.locator.is_zoom_known(now):
            zoom_fraction += ZOOM_ERROR
        zoom_error = zoom_fraction * observation.max_off_axis_angle
        tilt_error = math.radians(self._settings.tilt_error)
        along_range, across_range = _compute_sensitivities(observation, point)
        return [
            along_range * math.hypot(tilt_error, zoom_error, box_error * height, point.shape_error),
            across_range * math.hypot(zoom_error, box_error * width),
            # Roll about the horizontal direction to the target, and yaw.
            across_range * math.sin(point.depression) * tilt_error,
            point.offset * 1j * math.radians(self._settings.heading_error),
        ]

    def _compute_latency_error(self, observation: TargetObservation, point: GroundPoint) -> complex:
        """Returns how far the point moves if the image was captured earlier than assumed."""
        is_measured = self.line_of_sight.measured_delay_seconds is not None
        step = MEASURED_LATENCY_ERROR_SECONDS if is_measured else ASSUMED_LATENCY_ERROR_SECONDS
        time = self.locator.capture_time - step
        ((east, north, up),) = self.line_of_sight.attitudes.rotate_to_world(
            time, [observation.centre_ray]
        )
        # The change of the ray, in a frame whose real axis points at the target.
        horizontal = complex(east, north) * cmath.rect(1, -observation.azimuth)
        tilt = math.atan(observation.centre_depression_slope) - math.atan2(-up, horizontal.real)
        along_range, across_range = _compute_sensitivities(observation, point)
        earlier_position = self.locator.position_history.interpolate_at(time)
        travel = get_horizontal_position(earlier_position) - get_horizontal_position(
            observation.vehicle_position
        )
        return travel + along_range * tilt + across_range * horizontal.imag

    def _convert_to_fix(self, position: VectorEstimate) -> GeodeticFix:
        assert self._anchor
        fix, origin = self._anchor
        east, north, up = (
            value - start for value, start in zip(position.mean, origin, strict=True)
        )
        altitude = fix.altitude if math.isfinite(fix.altitude) else 0.0
        latitude, longitude = offset_coordinates(*fix[:2], altitude, (east, north, up))
        covariance = tuple(map(sum, zip(position.covariance, fix.covariance, strict=True)))
        return GeodeticFix(latitude, longitude, fix.altitude + up, covariance)


def _compute_sensitivities(
    observation: TargetObservation, point: GroundPoint
) -> tuple[complex, complex]:
    """Returns the point's displacements per radian that the ray turns upwards, and to the left."""
    slant_range = observation.height / math.sin(point.depression)
    direction = cmath.rect(slant_range, observation.azimuth)
    return direction / math.sin(point.depression), direction * 1j


def _list_noise_errors(
    observation: TargetObservation, point: GroundPoint, track: _Track
) -> list[complex]:
    """Averages the measured noise with the initial assumption, which counts as one sample."""
    samples = track.filter.noise_samples
    assumed = [item * INITIAL_NOISE_RADIANS for item in _compute_sensitivities(observation, point)]
    scale = 1 / math.sqrt(len(samples) + 1)
    return [error * scale for error in (*assumed, *samples)]


def _sum_errors(horizontal_errors: Iterable[complex], spatial_error: Vector3) -> Covariance:
    errors = np.array([spatial_error, *((item.real, item.imag, 0) for item in horizontal_errors)])
    return tuple((errors.T @ errors).ravel().tolist())
