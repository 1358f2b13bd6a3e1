"""Closed-loop simulation of a gimbal controller, a gimbal and a camera with latency."""

import math
from collections import deque
from dataclasses import dataclass, field

import cv2
import numpy as np
from support.harnesses.mavlink import create_mount_harness

from drci_ros import Tracker
from drci_ros.control.gimbal import GIMBAL_PERIOD_SECONDS, GimbalController
from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.settings import GimbalSettings, LineOfSightSettings
from drci_ros.core.rotations import (
    convert_euler_to_matrix,
    convert_euler_to_quaternion,
    multiply_quaternions,
)
from drci_ros.core.time import ClockReading, Watchdog
from drci_ros.images.camera_model import CameraModel
from drci_ros.simulation.camera import METRES_PER_UNIT, SimulatedCamera
from drci_ros.simulation.gimbal import SimulatedGimbal
from drci_ros.simulation.world import TARGET_CAR, build_car_polygons, compute_car_corners

STEP_SECONDS = 1 / 300
ROS_EPOCH_SECONDS = 1000.0
IMAGE_SIZE = (640, 360)
NOISE = np.random.default_rng(0).integers(0, 4, (IMAGE_SIZE[1] + 8, IMAGE_SIZE[0], 3), np.uint8)
DRONE_POSITION = np.array([0.0, 0.0, 30.0])
DEPRESSION_RADIANS = math.radians(35)
# Converts between the axes of MAVLink and REP 103.
MIRROR_MATRIX = np.diag([1.0, -1.0, -1.0])


def compute_ground_position(azimuth):
    """Returns the point on the ground at `azimuth` radians and DEPRESSION_RADIANS."""
    distance = DRONE_POSITION[2] / math.tan(DEPRESSION_RADIANS)
    return distance * np.array([math.cos(azimuth), math.sin(azimuth)])


def build_crossing_path(degrees_per_second):
    """Returns a path that circles the drone, at this angular rate in the image."""
    return lambda time: compute_ground_position(
        math.radians(degrees_per_second) * time / math.cos(DEPRESSION_RADIANS)
    )


def add_sensor_noise(image, time):
    """Makes consecutive frames differ, as on a real camera."""
    return cv2.add(image, NOISE[round(time * 30) % 8 :][: IMAGE_SIZE[1]])


def build_controller(delay=0.1, inverted=False, **settings):
    return GimbalController(
        GimbalSettings(**settings),
        LineOfSightEstimator.from_settings(LineOfSightSettings(delay, inverted)),
    )


class ProportionalController:
    """The baseline: rates proportional to the last bearing, without latency compensation."""

    def __init__(self, gain):
        self.gain, self.rates = gain, (0.0, 0.0)
        self.line_of_sight = self.attitudes = self
        self.frame_watchdog = Watchdog()

    def add_bearing(self, stamp, bearing, now):
        right, down, forward = bearing
        pan_error = math.atan2(-right, forward) / math.cos(DEPRESSION_RADIANS)
        self.rates = self.gain * pan_error, self.gain * math.atan2(down, forward)

    def add_tracking_result(self, stamp, track_id, now):
        self.rates = 0.0, 0.0

    def compute_command(self, now):
        return self.rates

    def add_gimbal_attitude(self, stamp, rotation, now):
        pass

    add_vehicle_attitude = add_gimbal_attitude


class RealTracker:
    """A bearing source that renders each frame and runs Tracker on it."""

    def __init__(self):
        self.tracker, self.is_initialised = Tracker(), False

    def __call__(self, camera, position, heading, time):
        polygons = build_car_polygons(TARGET_CAR.colour, position, heading, METRES_PER_UNIT)
        image = add_sensor_noise(camera.render_image(polygons), time)
        if self.is_initialised:
            result = self.tracker.update(image, time)
        else:
            box = camera.project_box(compute_car_corners(position, heading, METRES_PER_UNIT))
            result, self.is_initialised = self.tracker.init(image, box, time), True
        return camera.camera_model.unproject_pixel(*result.box.centre) if result.found else None


class IdealTracker:
    """A bearing source that adds half a pixel of noise to the ground truth, without rendering."""

    def __init__(self):
        self.random = np.random.default_rng(0)

    def __call__(self, camera, position, heading, time):
        if camera.compute_off_axis_degrees(position) > 60:
            return None
        pixel = np.array(camera.project_box(position[None]).centre) + self.random.normal(0, 0.5, 2)
        is_in_image = (pixel > 0).all() and (pixel < IMAGE_SIZE).all()
        return camera.camera_model.unproject_pixel(*pixel) if is_in_image else None


class MavlinkGimbal:
    """Has SimulatedGimbal's interface, and steers a mock mount through the MAVLink node's logic.

    Args:
        tilt: Returns the vehicle's (roll, pitch) at a time, about MAVLink's axes.
    """

    def __init__(self, mount, parameters=(), pan=0.0, tilt=lambda time: (0, 0)):
        self.harness = create_mount_harness(mount, parameters)
        self.mock, self._tilt, self._time = self.harness.gimbal, tilt, 0.0
        self.mock.point_at(-DEPRESSION_RADIANS, -pan)
        self._started_at = self.harness.run_for(1).now
        self.limits = self.harness.companion.gimbal.mount_reader.mount.limits
        self.advance_time(0)

    @property
    def angles(self):
        return -self.mock.yaw, -self.mock.pitch

    @property
    def rotation(self):
        return MIRROR_MATRIX @ self.mock.camera_rotation @ MIRROR_MATRIX

    def set_rate_command(self, rates):
        self.harness.companion.gimbal.submit_rates(*rates, 0.0, self.harness.now)

    def advance_time(self, elapsed_seconds):
        self._time += elapsed_seconds
        self.harness.autopilot.attitude = (*self._tilt(self._time), 0)
        if self._started_at + self._time - self.harness.now > 0.0099:
            self.harness.run_for(0.01)
        if attitudes := self.harness.companion.attitudes.gimbal.pop_attitudes():
            self.attitude = attitudes[-1].rotation


@dataclass
class GimbalLoopLog:
    """Angles are in degrees. `rates` has an entry per command, and the others one per frame."""

    times: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    angles: list = field(default_factory=list)
    rates: list = field(default_factory=list)

    def get_max_error_after(self, start_seconds):
        return max(np.array(self.errors)[np.array(self.times) >= start_seconds])


def run_gimbal_loop(
    controller,
    path,
    duration_seconds,
    *,
    tracker=None,
    gimbal=None,
    delay=0.1,
    frame_rate=30,
    attitude_rate=50,
    zoom=lambda time: 1.0,
    heading=lambda time: 0.0,
    image_roll=0.0,
    reports_roll=False,
    burst_length=1,
):
    """Frames are stamped on arrival: `delay` s after capture, in groups of `burst_length`."""
    tracker = tracker or IdealTracker()
    gimbal = gimbal or SimulatedGimbal(np.array([0, DEPRESSION_RADIANS]))
    log, pending_bearings = GimbalLoopLog(), deque()
    unzoomed = CameraModel.from_field_of_view(60, IMAGE_SIZE)
    for step_index in range(round(duration_seconds / STEP_SECONDS)):
        time = step_index * STEP_SECONDS
        now, position = ClockReading(ROS_EPOCH_SECONDS + time, time), path(time)
        if attitude_rate and step_index % round(1 / attitude_rate / STEP_SECONDS) == 0:
            roll = convert_euler_to_quaternion(roll=math.pi * reports_roll)
            rotation = multiply_quaternions(gimbal.attitude, roll)
            controller.attitudes.add_gimbal_attitude(now.ros_seconds, rotation, now)
            vehicle_rotation = convert_euler_to_quaternion(heading(time))
            controller.attitudes.add_vehicle_attitude(now.ros_seconds, vehicle_rotation, now)
        if step_index % round(1 / frame_rate / STEP_SECONDS) == 0:
            focal_length = tuple(np.multiply(unzoomed.focal_length, zoom(time)))
            camera_model = CameraModel(IMAGE_SIZE, focal_length, unzoomed.principal_point)
            rotation = convert_euler_to_matrix(heading(time)) @ gimbal.rotation
            rotation = rotation @ convert_euler_to_matrix(roll=image_roll)
            camera = SimulatedCamera(DRONE_POSITION, rotation, camera_model)
            east, north = path(time + 0.01) - position
            burst_delay = -len(log.times) % burst_length * (1 / frame_rate - 0.007)
            bearing = tracker(camera, position, math.atan2(north, east), time)
            pending_bearings.append((time + delay + burst_delay, bearing))
            log.times.append(time)
            log.errors.append(camera.compute_off_axis_degrees(position))
            log.angles.append(np.degrees(gimbal.angles))
        while pending_bearings and pending_bearings[0][0] <= time + 1e-9:
            controller.frame_watchdog.feed(time)
            if (bearing := pending_bearings.popleft()[1]) is None:
                controller.line_of_sight.add_tracking_result(now.ros_seconds, None, now)
            else:
                controller.line_of_sight.add_bearing(now.ros_seconds, bearing, now)
        is_cycle_due = step_index % round(GIMBAL_PERIOD_SECONDS / STEP_SECONDS) == 0
        if is_cycle_due and (rates := controller.compute_command(now)) is not None:
            gimbal.set_rate_command(rates)
            log.rates.append(np.degrees(rates))
        gimbal.advance_time(STEP_SECONDS)
    return log
