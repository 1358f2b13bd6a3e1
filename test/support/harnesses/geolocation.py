"""Flies a camera past a target with imperfect sensors, and scores the geolocator's estimates."""

import cmath
import math
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from support.harnesses.gimbal_loop import ROS_EPOCH_SECONDS

from drci_ros.control.estimates import CHI_SQUARED_95
from drci_ros.control.geolocation import TargetGeolocator
from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.settings import LineOfSightSettings, LocatorSettings
from drci_ros.core.boxes import Box
from drci_ros.core.rotations import (
    convert_euler_to_matrix,
    convert_euler_to_quaternion,
    multiply_quaternions,
)
from drci_ros.core.time import ClockReading
from drci_ros.images.camera_model import CameraModel
from drci_ros.simulation.camera import SimulatedCamera

CAMERA_MODEL = CameraModel.from_field_of_view(70, (1280, 720))
STEP_SECONDS = 1 / 15
# Attitudes and positions arrive at 5 Hz.
TELEMETRY_STEP_COUNT = 3
CAMERA_DELAY_SECONDS = 0.1
# Length, width and height in metres.
PERSON, CAR = (0.35, 0.55, 1.8), (4.5, 1.8, 1.5)


class SensorErrors(NamedTuple):
    """Standard deviations, in degrees, metres, seconds and pixels. A bias lasts for a flight.

    Attributes:
        attitude_noise: Of each angle in each message.
        attitude_drift: Of a first-order Gauss-Markov process with a time constant of 3 s.
    """

    tilt_bias: float = 0.7
    heading_bias: float = 2.0
    height_bias: float = 0.7
    ground_slope: float = 0.02
    latency_bias: float = 0.07
    attitude_noise: float = 0.5
    attitude_drift: float = 0.0
    position_noise: float = 0.05
    box_noise: float = 1.0


NO_ERRORS = SensorErrors(*[0.0] * len(SensorErrors._fields))


@dataclass
class GeolocationFlight:
    """Horizontal vectors are complex numbers. The attributes may change between `run_for` calls.

    Attributes:
        depression: Of the target at the start, in degrees.
        azimuth: Of the target at the start, in degrees from east.
        angle_biases: Of the reported yaw, pitch and roll, in radians.
        frame_offset: Added to the reported position, as after an estimator reset.
        results: An (estimate, true position, true velocity) triple for each estimate.
    """

    errors: SensorErrors = NO_ERRORS
    seed: int = 0
    height: float = 30.0
    depression: float = 45.0
    azimuth: float = 30.0
    target_size: tuple = PERSON
    target_heading: float = 0.0
    target_velocity: complex = 0j
    target_turn_rate: float = 0.0
    vehicle_velocity: complex = 0j
    mount: str = "gimbal"
    zoom: float = 1.0
    settings: dict = field(default_factory=lambda: {"fixed_lens": True})

    def __post_init__(self):
        self._mount_tilt = -min(self.depression, 80)
        settings = LocatorSettings(self.mount, self._mount_tilt, **self.settings)
        line_of_sight = LineOfSightEstimator.from_settings(LineOfSightSettings(), settings)
        self.geolocator = TargetGeolocator(settings, line_of_sight)
        self.vehicle, self.frame_offset, self.ground_level = 0j, 0j, 0.0
        distance = self.height / math.tan(math.radians(self.depression))
        self.target = cmath.rect(distance, math.radians(self.azimuth))
        self.track_id, self.stopped_inputs, self.results = "1", set(), []
        self.vehicle_fix = None
        self._step_index, self._pending_frames = 0, []
        self._random = random = np.random.default_rng(self.seed)
        errors = self.errors
        self.angle_biases = np.radians(
            random.normal(0, [errors.heading_bias, errors.tilt_bias, errors.tilt_bias])
        )
        self._angle_drifts = random.normal(0, 1, 3)
        self._height_bias = random.normal(0, errors.height_bias)
        self._slope = complex(*random.normal(0, errors.ground_slope, 2))
        self._latency_bias = random.normal(0, errors.latency_bias)

    @property
    def now(self):
        time = self._step_index * STEP_SECONDS
        return ClockReading(ROS_EPOCH_SECONDS + time, time)

    def run_for(self, duration_seconds):
        """Returns the results of this period."""
        start_index = len(self.results)
        for _ in range(round(duration_seconds / STEP_SECONDS)):
            self._step_index += 1
            self.target_velocity *= cmath.rect(1, self.target_turn_rate * STEP_SECONDS)
            self.target += self.target_velocity * STEP_SECONDS
            self.vehicle += self.vehicle_velocity * STEP_SECONDS
            if self._step_index % TELEMETRY_STEP_COUNT == 0:
                self._deliver_telemetry(self.now)
            self._pending_frames.append(self._capture_frame())
            if len(self._pending_frames) > 3:
                self._deliver_frame(*self._pending_frames.pop(0), self.now)
        return self.results[start_index:]

    def _get_camera_angles(self):
        """A gimbal points at the target. A fixed camera sways with the aircraft."""
        distance, azimuth = cmath.polar(self.target - self.vehicle)
        if self.mount == "gimbal":
            return np.array([azimuth, math.atan2(self.height, distance), 0])
        phase = self.now.monotonic_seconds
        return np.array([azimuth + 0.2, 0.08 * math.sin(phase), 0.15 * math.cos(0.7 * phase)])

    def _deliver_telemetry(self, now):
        errors, random, stamp = self.errors, self._random, now.ros_seconds
        decay = math.exp(-TELEMETRY_STEP_COUNT * STEP_SECONDS / 3)
        self._angle_drifts = decay * self._angle_drifts + random.normal(0, (1 - decay**2) ** 0.5, 3)
        noise = errors.attitude_drift * self._angle_drifts + random.normal(
            0, errors.attitude_noise, 3
        )
        yaw, pitch, roll = (
            self._get_camera_angles() + self.angle_biases + np.radians(noise)
        ).tolist()
        attitudes = self.geolocator.line_of_sight.attitudes
        if "attitude" not in self.stopped_inputs:
            angles = (yaw,) if self.mount == "gimbal" else (yaw, pitch, roll)
            attitudes.add_vehicle_attitude(stamp, convert_euler_to_quaternion(*angles), now)
        if "gimbal" not in self.stopped_inputs:
            # The roll is about the horizontal, as that of a gimbal's outer axis is.
            rotation = multiply_quaternions(
                convert_euler_to_quaternion(roll=roll), convert_euler_to_quaternion(pitch=pitch)
            )
            attitudes.add_gimbal_attitude(stamp, rotation, now)
        if "position" not in self.stopped_inputs:
            horizontal = self.vehicle + self.frame_offset
            position = horizontal.real, horizontal.imag, self.height + self._height_bias
            position = random.normal(position, errors.position_noise).tolist()
            self.geolocator.add_vehicle_position(stamp, position, now)
        if "fix" not in self.stopped_inputs:
            self.geolocator.add_vehicle_fix(stamp, self.vehicle_fix, now)

    def _capture_frame(self):
        rotation = convert_euler_to_matrix(*self._get_camera_angles())
        if self.mount == "fixed":
            rotation = rotation @ convert_euler_to_matrix(pitch=-math.radians(self._mount_tilt))
        focal_length = tuple(np.multiply(CAMERA_MODEL.focal_length, self.zoom))
        camera = SimulatedCamera(
            np.array([self.vehicle.real, self.vehicle.imag, self.height]),
            rotation,
            replace(CAMERA_MODEL, focal_length=focal_length),
        )
        level = self.ground_level + (self._slope.conjugate() * self.target).real
        corners = np.array(list(product((-0.5, 0.5), (-0.5, 0.5), (0, 1)))) * self.target_size
        corners = corners @ convert_euler_to_matrix(self.target_heading).T
        box = camera.project_box(corners + np.array([self.target.real, self.target.imag, level]))
        box = Box(*self._random.normal(box, self.errors.box_noise).tolist())
        stamp = self.now.ros_seconds + CAMERA_DELAY_SECONDS + self._latency_bias
        return stamp, box, self.track_id, self.target + self.frame_offset, self.target_velocity

    def _deliver_frame(self, stamp, box, track_id, position, velocity, now):
        geolocator, line_of_sight = self.geolocator, self.geolocator.line_of_sight
        if "camera" in self.stopped_inputs:
            return
        geolocator.locator.set_camera_model(0, CAMERA_MODEL, now)
        line_of_sight.add_tracking_result(stamp, track_id, now)
        if track_id:
            geolocator.add_detection(stamp, box, track_id, now)
            line_of_sight.add_bearing(stamp, CAMERA_MODEL.unproject_pixel(*box.centre), now)
        if estimate := geolocator.update_estimate(now):
            self.results.append((estimate, position, velocity))


def compute_error(estimate, truth):
    return complex(*estimate.mean[:2]) - truth


def is_inside_ellipse(estimate, truth):
    error = compute_error(estimate, truth)
    vector, covariance = np.array([error.real, error.imag]), np.reshape(estimate.covariance, (3, 3))
    return vector @ np.linalg.solve(covariance[:2, :2], vector) < CHI_SQUARED_95


class Score(NamedTuple):
    """Median errors, and the fractions of true values inside the 95% ellipse."""

    position_error: float
    position_coverage: float
    velocity_error: float
    velocity_coverage: float


def score_flights(errors, flight_count, duration_seconds=4, target_speed=1.4, **options):
    """Each flight has its own biases, azimuth, and directions of the target and the vehicle."""
    results, random = [], np.random.default_rng(1)
    for seed in range(flight_count):
        azimuth, course, drift_course = random.uniform(0, math.tau, 3).tolist()
        velocity = cmath.rect(target_speed, course)
        flight = GeolocationFlight(
            errors,
            seed,
            azimuth=math.degrees(azimuth),
            target_heading=course,
            target_velocity=velocity,
            target_turn_rate=0.1,
            vehicle_velocity=velocity + cmath.rect(0.5, drift_course),
            **options,
        )
        results += flight.run_for(duration_seconds)
    positions = [(estimate.position, truth) for estimate, truth, _ in results]
    velocities = [(estimate.velocity, truth) for estimate, _, truth in results]
    return Score(
        *(
            float(value)
            for pairs in (positions, velocities)
            for value in (
                np.median([abs(compute_error(*pair)) for pair in pairs]),
                np.mean([is_inside_ellipse(*pair) for pair in pairs]),
            )
        )
    )
