"""Closed-loop simulation of the follow and gimbal controllers with an aircraft."""

import math
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
from support.harnesses.gimbal_loop import IMAGE_SIZE, ROS_EPOCH_SECONDS, add_sensor_noise

from drci_ros import Tracker
from drci_ros.control.follow import FollowSupervisor
from drci_ros.control.gimbal import GimbalController
from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.settings import FollowSettings, GimbalSettings, LineOfSightSettings
from drci_ros.control.vehicle_state import BodyVelocity
from drci_ros.core.boxes import Box, clip_box_to_image
from drci_ros.core.errors import BoxError
from drci_ros.core.rotations import convert_euler_to_matrix, convert_euler_to_quaternion
from drci_ros.core.time import ClockReading
from drci_ros.images.camera_model import CameraModel
from drci_ros.simulation.camera import SimulatedCamera, concatenate_corners
from drci_ros.simulation.gimbal import SimulatedGimbal
from drci_ros.simulation.vehicle import AIRBORNE_STATE, SimulatedVehicle
from drci_ros.simulation.world import (
    PERSON_HEIGHT_METRES,
    build_person_polygons,
    compute_billboard_corners,
)

STEP_SECONDS = 1 / 120
CAMERA_DELAY_SECONDS = 0.1
ENABLE_TIME_SECONDS = 0.7
OFFBOARD_STATE = replace(AIRBORNE_STATE, autopilot="px4", mode="OFFBOARD")
OCCLUDER_COLOUR = (45, 80, 50)


def build_path(*segments):
    """Returns a path from the origin. Each segment is (seconds, m/s east, m/s north)."""
    segments = np.array([(0, 0, 0), *segments], float)
    times = segments[:, 0].cumsum()
    positions = (segments[:, 1:] * segments[:, :1]).cumsum(axis=0)
    return lambda time: np.array([np.interp(time, times, axis) for axis in positions.T])


def build_ramp(start_time, end_time, start_value, end_value):
    return lambda time: np.interp(time, (start_time, end_time), (start_value, end_value))


def clip_visible_box(box):
    """Returns None unless more than 20% of `box` is in the image."""
    with suppress(BoxError):
        clipped = clip_box_to_image(box, IMAGE_SIZE)
        return clipped if clipped.w * clipped.h > 0.2 * box.w * box.h else None


@dataclass
class FollowSimulation:
    """The aircraft starts `distance` metres west of a person, and follows at ENABLE_TIME_SECONDS.

    `path`, `target_height`, `occluded_height` and `zoom` are functions of time.

    Attributes:
        uses_real_tracker: Whether images are rendered and tracked. Otherwise the box is the
            ground truth of the visible part, plus noise.
        occluded_height: Metres of the person, from the ground up, that are behind an occluder.
        reports_zoom: Whether camera_info includes the zoom.
        click: The time and pixel at which another target is selected.
        has_failed: Returns whether the input with a given name has failed at a given time.
    """

    path: object
    mount: str = "gimbal"
    uses_real_tracker: bool = False
    distance: float = 12.0
    height: float = 7.0
    target_height: object = lambda time: PERSON_HEIGHT_METRES
    occluded_height: object = lambda time: 0.0
    zoom: object = lambda time: 1.0
    reports_zoom: bool = True
    click: tuple = (math.inf, None)
    has_failed: object = lambda name, time: False
    settings: dict = field(default_factory=dict)
    is_zoom_known = True

    def run_for(self, duration_seconds):
        depression = math.atan2(self.height - 1, self.distance)
        settings = FollowSettings(self.mount, -math.degrees(depression), **self.settings)
        self.events, self.log, self.time = [], [], 0.0
        self.supervisor = FollowSupervisor(
            settings,
            LineOfSightEstimator.from_settings(LineOfSightSettings(), settings),
            lambda text, _: self.events.append(text),
        )
        self.gimbal_controller = GimbalController(
            GimbalSettings(), LineOfSightEstimator.from_settings(LineOfSightSettings())
        )
        self.vehicle = SimulatedVehicle(np.array([-self.distance, 0, self.height]))
        self.gimbal = SimulatedGimbal(np.array([0, depression]))
        self.tracker, self.track_id = Tracker() if self.uses_real_tracker else None, 0
        self.random, pending_results = np.random.default_rng(0), deque()
        for step_index in range(round(duration_seconds / STEP_SECONDS)):
            self.time = time = step_index * STEP_SECONDS
            now = ClockReading(ROS_EPOCH_SECONDS + time, time)
            if step_index % 3 == 0:
                self._deliver_telemetry(now)
            if step_index % 4 == 0:
                pending_results.append((time + CAMERA_DELAY_SECONDS, self._capture_frame()))
            if pending_results[0][0] <= time + 1e-9:
                self._deliver_result(*pending_results.popleft()[1], now)
            if step_index == round(ENABLE_TIME_SECONDS / STEP_SECONDS):
                self.supervisor.enable_following(now)
            if step_index % 3 == 0:
                self._apply_commands(now)
            self.vehicle.advance_time(STEP_SECONDS)
            self.gimbal.advance_time(STEP_SECONDS)
        self.times, self.distances, self.commands, self.positions = map(
            np.array, zip(*self.log, strict=True)
        )
        return self

    def _deliver_telemetry(self, now):
        if self.has_failed("link", self.time):
            return
        supervisor, stamp = self.supervisor, now.ros_seconds
        vehicle_rotation = convert_euler_to_quaternion(*self.vehicle.euler_angles)
        for attitudes in (supervisor.attitudes, self.gimbal_controller.attitudes):
            attitudes.add_vehicle_attitude(stamp, vehicle_rotation, now)
            attitudes.add_gimbal_attitude(stamp, self.gimbal.attitude, now)
        supervisor.target_locator.position_history.add_sample(stamp, self.vehicle.position, now)
        supervisor.add_vehicle_state(stamp, OFFBOARD_STATE, now)

    def _capture_frame(self):
        """Returns the box, the track id and the reported camera model."""
        time, vehicle = self.time, self.vehicle
        unzoomed = CameraModel.from_field_of_view(70, IMAGE_SIZE)
        focal_length = tuple(np.multiply(unzoomed.focal_length, self.zoom(time)))
        camera_model = replace(unzoomed, focal_length=focal_length)
        mount_angles = (vehicle.heading,) if self.mount == "gimbal" else vehicle.euler_angles
        rotation = convert_euler_to_matrix(*mount_angles) @ self.gimbal.rotation
        camera = SimulatedCamera(vehicle.position, rotation, camera_model)
        position, occluded = self.path(time), self.occluded_height(time)
        polygons = build_person_polygons(position, camera.position, self.target_height(time))
        corners = concatenate_corners(polygons)
        corners[:, 2] = np.maximum(corners[:, 2], occluded)
        box, is_clicked = camera.project_box(corners), self.track_id == 1 and time >= self.click[0]
        if self.uses_real_tracker:
            if occluded:
                outline = np.array([(-1.5, -0.1), (1.5, -0.1), (1.5, occluded), (-1.5, occluded)])
                occluder = compute_billboard_corners(outline, position, camera.position)
                polygons = [*polygons, (occluder, OCCLUDER_COLOUR)]
            image = add_sensor_noise(camera.render_image(polygons), time)
            box = self._track_target(image, box, is_clicked)
        else:
            box = clip_visible_box(Box(*np.add(box, self.random.normal(0, 0.4, 4))))
        self.track_id += is_clicked or not self.track_id
        return box, str(self.track_id), camera_model if self.reports_zoom else unzoomed

    def _track_target(self, image, ground_truth, is_clicked):
        if is_clicked:
            result = self.tracker.init_point(image, self.click[1], self.time)
        elif self.track_id:
            result = self.tracker.update(image, self.time)
        else:
            result = self.tracker.init(image, ground_truth, self.time)
        return result.box if result.found else None

    def _deliver_result(self, box, track_id, camera_model, now):
        if self.has_failed("camera", self.time):
            return
        box, stamp = None if self.has_failed("target", self.time) else box, now.ros_seconds
        self.supervisor.target_locator.set_camera_model(
            stamp * self.is_zoom_known, camera_model, now
        )
        for line_of_sight in (self.supervisor.line_of_sight, self.gimbal_controller.line_of_sight):
            line_of_sight.add_tracking_result(stamp, box and track_id, now)
            if box:
                line_of_sight.add_bearing(stamp, camera_model.unproject_pixel(*box.centre), now)
        if box:
            self.supervisor.add_detection(stamp, box, track_id, now)

    def _apply_commands(self, now):
        self.vehicle.command = self.supervisor.compute_command(now) or BodyVelocity()
        if self.mount == "gimbal" and (rates := self.gimbal_controller.compute_command(now)):
            self.gimbal.set_rate_command(rates)
        distance = math.dist(self.vehicle.position[:2], self.path(self.time))
        self.log.append((self.time, distance, self.vehicle.command, self.vehicle.position))
