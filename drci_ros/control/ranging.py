"""Monocular ranging: the horizontal distance to the target, assuming level ground.

There are three estimates, with different failure modes:

- From the vehicle's height and the depression angle of the box's bottom edge.
- From the box's angular size, once the first estimate has calibrated the target's height.
- From the depression angle of the box's top edge and that same target height.

Crouching biases the size estimate but not the bottom-edge one. Occluded legs bias both, by
different amounts, but not the top-edge one.
"""

import cmath
import math
from collections import deque
from typing import NamedTuple

from drci_ros.control.estimates import VectorEstimate
from drci_ros.control.limits import clamp_value
from drci_ros.control.line_of_sight import VIDEO_FROZEN, LineOfSightEstimator
from drci_ros.control.state_history import AttitudeHistory, StateHistory
from drci_ros.core.boxes import Box
from drci_ros.core.errors import CameraModelError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.rotations import Vector3, convert_optical_to_body
from drci_ros.core.time import DEFAULT_WATCHDOG_TIMEOUT_SECONDS, ClockReading, Watchdog
from drci_ros.images.camera_model import CameraModel

# Geometry
# At a shallower angle, one degree of attitude error changes the range by more than 10%.
MIN_DEPRESSION_SLOPE = math.tan(math.radians(10))
# At a steeper angle, the box shows neither the target's height nor its ground contact point.
MAX_DEPRESSION_SLOPE = math.tan(math.radians(70))
MIN_EDGE_MARGIN_PIXELS = 2.0
MIN_DENOMINATOR = 1e-3

# Input validation
# The tracker publishes its camera model at 2 Hz while the zoom is known.
CAMERA_MODEL_TIMEOUT_SECONDS = 1.5
MAX_STEADY_ZOOM_RATIO = 1.03
# Bounds a zoom report's timing error, and the time for the box to fit the target again.
ZOOM_SETTLING_SECONDS = 1.0
# The aircraft does not advance if a zoom can change the range by more than this fraction.
MAX_ZOOM_RANGE_ERROR = 0.1
# The video counts as frozen if the vehicle moves further than this while the bearing is constant.
MAX_FROZEN_TRAVEL_METRES = 0.25
# The ground's level is that of home again after this time without a measurement.
GROUND_TIMEOUT_SECONDS = 5.0

# Smoothing
# Positions are stamped on arrival, so a shorter difference would amplify the link's jitter.
VELOCITY_INTERVAL_SECONDS = 0.3
LATENCY_SMOOTHING_GAIN = 0.2

VIEW_TOO_SHALLOW = Fault(FaultCode.VIEW_ANGLE_TOO_SHALLOW, "view too flat to range")
LENS_ZOOMING = Fault(FaultCode.LENS_ZOOMING, "lens is zooming")
RANGE_ESTIMATES_INCONSISTENT = Fault(
    FaultCode.RANGE_ESTIMATES_INCONSISTENT, "size and angle disagree"
)
ZOOM_UNKNOWN = Fault(FaultCode.ZOOM_UNKNOWN, "zoom unknown; see fixed_lens")


def get_horizontal_position(position: Vector3) -> complex:
    """Horizontal vectors are complex numbers: east is real, and north is imaginary."""
    return complex(position[0], position[1])


class VehicleMotion(NamedTuple):
    """The vehicle's measured state.

    Attributes:
        position: Metres east, north and above home.
        velocity: The horizontal velocity, in m/s.
        heading: In radians counterclockwise from east.
    """

    position: Vector3
    velocity: complex
    heading: float


class TargetObservation(NamedTuple):
    """One box, converted to world-frame angles.

    Attributes:
        vehicle_position: Metres east, north and above home, at capture time.
        azimuth: Direction to the target, in radians counterclockwise from east.
        bottom_depression_slope: Tangent of the depression angle of the box's lowest edge.
        top_depression_slope: Tangent of the depression angle of the box's highest edge.
        is_clipped: Whether the box touches the image border.
        centre_depression_slope: Tangent of the depression angle of the box's centre.
        centre_ray: The unit vector to the box's centre, in the camera's body axes.
        angular_size: The box's extent across and along the range, in radians.
        ground_level: The height of the ground above home, in metres.
        zoom_ratio: The factor by which a recent zoom makes the angles in the image uncertain.
    """

    vehicle_position: Vector3
    azimuth: float
    bottom_depression_slope: float
    top_depression_slope: float
    is_clipped: bool
    centre_depression_slope: float
    centre_ray: Vector3
    angular_size: tuple[float, float]
    ground_level: float
    zoom_ratio: float = 1.0

    @classmethod
    def from_box(
        cls,
        box: Box,
        camera_model: CameraModel,
        attitudes: AttitudeHistory,
        capture_time: float,
        vehicle_position: Vector3,
        ground_level: float,
        zoom_ratio: float = 1.0,
    ) -> "TargetObservation":
        """Raises CameraModelError if a point of `box` cannot be unprojected."""
        x, y = box.centre
        pixels = (x, y), (x, box.y), (x, box.y + box.h), (box.x, y), (box.x + box.w, y)
        body_rays = [
            convert_optical_to_body(camera_model.unproject_pixel(*item)) for item in pixels
        ]
        rays = attitudes.rotate_to_world(capture_time, body_rays)
        slopes = [-up / max(math.hypot(east, north), MIN_DENOMINATOR) for east, north, up in rays]
        azimuth = math.atan2(rays[0][1], rays[0][0])
        width, height = camera_model.size
        margins = box.x, box.y, width - box.x - box.w, height - box.y - box.h
        is_clipped = min(margins) < MIN_EDGE_MARGIN_PIXELS
        # With a roll, or near the nadir, the range does not run along the image's columns.
        left_east, left_north = -math.sin(azimuth), math.cos(azimuth)
        offsets = [east * left_east + north * left_north for east, north, _ in rays]
        angles = [
            math.atan2(-up, east * left_north - north * left_east) for east, north, up in rays
        ]
        return cls(
            vehicle_position,
            azimuth,
            max(slopes),
            min(slopes),
            is_clipped,
            slopes[0],
            body_rays[0],
            (max(offsets) - min(offsets), max(angles) - min(angles)),
            ground_level,
            zoom_ratio,
        )

    @property
    def height(self) -> float:
        """The vehicle's height above the ground, in metres."""
        return self.vehicle_position[2] - self.ground_level

    @property
    def off_axis_angle(self) -> float:
        """The angle from the optical axis to the box's centre, in radians."""
        return math.acos(min(self.centre_ray[0], 1))

    @property
    def max_off_axis_angle(self) -> float:
        """An upper bound on the angle from the optical axis to the box's bottom edge."""
        return self.off_axis_angle + self.angular_size[1] / 2

    @property
    def distance(self) -> float:
        """The bottom-edge range estimate, in metres."""
        return self.height / max(self.bottom_depression_slope, MIN_DENOMINATOR)

    @property
    def target_height(self) -> float:
        """The height of an upright object that fills the box, in metres."""
        return self.distance * (self.bottom_depression_slope - self.top_depression_slope)

    @property
    def zoom_range_error(self) -> float:
        """The fraction by which a recent zoom can change `distance`."""
        # A zoom does not change the direction of the optical axis, so a centred target is safe.
        slope = max(self.bottom_depression_slope, MIN_DENOMINATOR)
        return (self.zoom_ratio - 1) * self.max_off_axis_angle * (slope + 1 / slope)

    @property
    def range_fault(self) -> Fault | None:
        """Why this geometry gives no reliable range; None if it does."""
        if self.is_clipped:
            return Fault(FaultCode.TARGET_AT_IMAGE_EDGE, "target at the image edge")
        if self.bottom_depression_slope < MIN_DEPRESSION_SLOPE:
            return VIEW_TOO_SHALLOW
        if self.bottom_depression_slope > MAX_DEPRESSION_SLOPE:
            return Fault(FaultCode.VIEW_ANGLE_TOO_STEEP, "view too steep to range")
        return LENS_ZOOMING if self.zoom_range_error > MAX_ZOOM_RANGE_ERROR else None

    def ignore_ground(self) -> "TargetObservation":
        """Returns the observation of a target at the level of home."""
        return self._replace(ground_level=0.0) if self.ground_level else self

    def compute_target_position(self, distance: float) -> complex:
        """Returns the horizontal position at `distance` metres along `azimuth`."""
        return get_horizontal_position(self.vehicle_position) + cmath.rect(distance, self.azimuth)


class RangeEstimate(NamedTuple):
    """The cross-checked horizontal distance to the target, in metres.

    Attributes:
        min_distance: The minimum of the three estimates, less a zoom's error, for the stand-off.
        fault: Why `distance` is too unreliable to advance on the target; None if it is reliable.
    """

    distance: float
    min_distance: float
    fault: Fault | None

    @classmethod
    def from_observation(
        cls, observation: TargetObservation, target_height: float, size_tolerance: float
    ) -> "RangeEstimate":
        top_slope = observation.top_depression_slope
        slope_difference = observation.bottom_depression_slope - top_slope
        bottom_range = observation.distance
        size_range = target_height / max(slope_difference, MIN_DENOMINATOR)
        # The top-edge estimate is ill-conditioned unless the vehicle is well above the target.
        clearance = observation.height - target_height
        is_top_usable = clearance > target_height / 2 and top_slope > MIN_DENOMINATOR
        top_range = clearance / top_slope if is_top_usable else math.inf

        min_range = min(bottom_range, size_range, top_range)
        # The size estimate is proportional to the focal length, so a zoom explains a difference.
        zoom_ratio = observation.zoom_ratio
        size_range = clamp_value(bottom_range, size_range / zoom_ratio, size_range * zoom_ratio)
        shorter_range = min(bottom_range, size_range)
        fault = observation.range_fault
        if not fault and max(bottom_range, size_range) > (1 + size_tolerance) * shorter_range:
            fault = RANGE_ESTIMATES_INCONSISTENT
        # If the image's bottom edge cuts the box, only the top-edge estimate sees an approach.
        fallback_range = min_range if observation.is_clipped else shorter_range
        # The stand-off margin does not include the error that a zoom may cause without a fault.
        min_distance = min_range / (1 + min(observation.zoom_range_error, MAX_ZOOM_RANGE_ERROR))
        return cls(fallback_range if fault else bottom_range, min_distance, fault)


class TargetLocator:
    """Combines each box with the camera model and the vehicle's pose at capture time.

    Args:
        min_ground_level: A lower measured ground counts as this many metres above home.

    Attributes:
        last_ground: The last measurement of the ground below the vehicle, however old it is.
        position_history: The vehicle's position, in metres east, north and above home.
        observation: From the newest box; None if that box was unusable.
        capture_time: The capture time of the newest box, in ROS seconds.
        latency_seconds: The mean age that an observation reaches before the next replaces it.
    """

    def __init__(
        self,
        line_of_sight: LineOfSightEstimator,
        is_lens_fixed: bool,
        min_ground_level: float = -math.inf,
    ) -> None:
        self.last_ground: VectorEstimate | None = None
        self.line_of_sight = line_of_sight
        self.position_history = StateHistory()
        self.observation: TargetObservation | None = None
        self.capture_time = 0.0
        self.latency_seconds = DEFAULT_WATCHDOG_TIMEOUT_SECONDS
        self._is_lens_fixed = is_lens_fixed
        self._min_ground_level = min_ground_level
        self._ground_watchdog = Watchdog(GROUND_TIMEOUT_SECONDS)
        self._camera_model: CameraModel | None = None
        self._camera_model_stamp = 0.0
        self._was_zoom_reported = False
        # In image widths. Each past value has the monotonic time at which it was replaced.
        self._focal_length = 0.0
        self._past_focal_lengths: deque[tuple[float, float]] = deque()
        self._observation_watchdog = Watchdog()
        self._position_at_bearing_change: Vector3 = (0.0, 0.0, 0.0)
        attitudes = line_of_sight.attitudes
        self._telemetry_inputs = [
            ("vehicle attitude", attitudes.vehicle),
            ("vehicle position", self.position_history),
        ]
        if attitudes.fixed_mount_pitch is None:
            self._telemetry_inputs.append(("gimbal attitude", attitudes.gimbal))

    def set_camera_model(
        self, stamp: float, camera_model: CameraModel | None, now: ClockReading
    ) -> None:
        """`stamp` is zero if `camera_model` does not follow the zoom."""
        self._camera_model, self._camera_model_stamp = camera_model, stamp
        if not camera_model:
            return
        focal_length = camera_model.focal_length[0] / camera_model.size[0]
        if self._focal_length not in (0, focal_length):
            self._discard_settled_zoom(now)
            self._past_focal_lengths.append((now.monotonic_seconds, self._focal_length))
        self._focal_length = focal_length
        self._was_zoom_reported |= bool(stamp)

    def add_ground(self, stamp: float, ground: VectorEstimate, now: ClockReading) -> None:
        """Ignores a non-finite `ground`, and a stale `stamp`. A zero `stamp` means `now`."""
        variance = ground.covariance[8]
        is_recent = not stamp or abs(now.ros_seconds - stamp) < GROUND_TIMEOUT_SECONDS
        if is_recent and math.isfinite(math.hypot(*ground.mean, variance)) and variance >= 0:
            self.last_ground = ground
            self._ground_watchdog.feed(now.monotonic_seconds)

    def is_ground_fresh(self, now: ClockReading) -> bool:
        return self._ground_watchdog.is_fresh(now.monotonic_seconds)

    def get_ground_level(self, now: ClockReading) -> float:
        """Returns the height of the ground above home, in metres."""
        if self.last_ground and self.is_ground_fresh(now):
            return max(self.last_ground.mean[2], self._min_ground_level)
        return 0.0

    def add_box(self, stamp: float, box: Box, now: ClockReading) -> None:
        """Replaces `observation`. A zero `stamp` means `now`."""
        camera_model = self._camera_model
        previous_capture_time = self.capture_time
        self.capture_time = (stamp or now.ros_seconds) - self.line_of_sight.delay_seconds
        # A longer interval is a gap or a clock jump, during which the aircraft holds.
        is_continuous = (
            0 < self.capture_time - previous_capture_time < DEFAULT_WATCHDOG_TIMEOUT_SECONDS
        )
        if is_continuous and not self.line_of_sight.get_fault(now):
            age_seconds = now.ros_seconds - previous_capture_time
            self.latency_seconds += LATENCY_SMOOTHING_GAIN * (age_seconds - self.latency_seconds)
        self.observation = None
        if not camera_model:
            return
        max_coordinate = 2 * max(camera_model.size)
        if not all(abs(coordinate) < max_coordinate for coordinate in box):
            return
        position = self.position_history.interpolate_at(self.capture_time)
        try:
            self.observation = TargetObservation.from_box(
                box,
                camera_model,
                self.line_of_sight.attitudes,
                self.capture_time,
                position,
                self.get_ground_level(now),
                self._compute_zoom_ratio(now),
            )
        except CameraModelError:
            return
        self._observation_watchdog.feed(now.monotonic_seconds)
        if not self.line_of_sight.is_bearing_repeated:
            self._position_at_bearing_change = position

    def get_vehicle_motion(self, now: ClockReading) -> VehicleMotion:
        history, time = self.position_history, now.ros_seconds
        position = history.interpolate_at(time)
        previous_position = history.interpolate_at(time - VELOCITY_INTERVAL_SECONDS)
        travel = get_horizontal_position(position) - get_horizontal_position(previous_position)
        heading = self.line_of_sight.attitudes.vehicle.interpolate_at(time)[0]
        return VehicleMotion(position, travel / VELOCITY_INTERVAL_SECONDS, heading)

    def get_hold_reason(self, now: ClockReading) -> Fault | None:
        """Returns why the target's position is unknown, or None if `observation` is valid."""
        for name, history in self._telemetry_inputs:
            if not history.watchdog.is_fresh(now.monotonic_seconds):
                return Fault(FaultCode.TELEMETRY_TIMEOUT, f"no {name}", name)
        if fault := self.line_of_sight.get_fault(now):
            return fault
        if not self.observation or not self._observation_watchdog.is_fresh(now.monotonic_seconds):
            return Fault(FaultCode.NO_USABLE_BOX, "no usable box")
        travel = math.dist(self.observation.vehicle_position, self._position_at_bearing_change)
        return VIDEO_FROZEN if travel > MAX_FROZEN_TRAVEL_METRES else None

    def get_zoom_fault(self, now: ClockReading) -> Fault | None:
        """Returns a fault if the focal length is unknown or changing."""
        if not self.is_zoom_known(now):
            return ZOOM_UNKNOWN
        return LENS_ZOOMING if self._compute_zoom_ratio(now) > MAX_STEADY_ZOOM_RATIO else None

    def is_zoom_known(self, now: ClockReading) -> bool:
        stamp = self._camera_model_stamp
        age_seconds = now.ros_seconds - (stamp - self.line_of_sight.delay_seconds)
        is_live = bool(stamp) and abs(age_seconds) < CAMERA_MODEL_TIMEOUT_SECONDS
        return is_live or self._is_lens_fixed

    def has_zoom_timed_out(self, now: ClockReading) -> bool:
        """Whether the zoom was known earlier, and is unknown now."""
        return self._was_zoom_reported and not self.is_zoom_known(now)

    def _compute_zoom_ratio(self, now: ClockReading) -> float:
        """Returns the ratio of the extreme focal lengths within ZOOM_SETTLING_SECONDS."""
        self._discard_settled_zoom(now)
        if not self._past_focal_lengths:
            return 1.0
        values = [self._focal_length, *(value for _, value in self._past_focal_lengths)]
        return max(values) / min(values)

    def _discard_settled_zoom(self, now: ClockReading) -> None:
        past_values = self._past_focal_lengths
        while past_values and now.monotonic_seconds - past_values[0][0] > ZOOM_SETTLING_SECONDS:
            past_values.popleft()
