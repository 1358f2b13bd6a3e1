"""The simulator's scenarios: a moving target, and the vehicle's initial position."""

import math
from abc import ABC, abstractmethod

import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.camera_model import CameraModel
from drci_ros.simulation.camera import METRES_PER_UNIT, SimulatedCamera, concatenate_corners
from drci_ros.simulation.gimbal import SimulatedGimbal
from drci_ros.simulation.settings import SceneSettings
from drci_ros.simulation.world import (
    DISTRACTOR_CARS,
    TARGET_CAR,
    Car,
    ColouredPolygon,
    build_car_polygons,
    build_person_polygons,
)

FIELD_OF_VIEW_DEGREES = 50.0
# Pan and pitch. The target starts off centre, so that the gimbal's first correction is visible.
INITIAL_POINTING_ERROR_RADIANS = np.radians([7.0, 4.0])


class Scenario(ABC):
    """A stateless world: an image depends only on the frame index and the camera's pose."""

    start_position: FloatArray
    """The vehicle's initial position: east, north and up, in metres."""

    def __init__(self, settings: SceneSettings) -> None:
        self.frame_rate, self.frame_count = settings.rate, settings.frame_count
        self.size = settings.width, settings.height
        self.camera_model = CameraModel.from_field_of_view(FIELD_OF_VIEW_DEGREES, self.size)

    def create_gimbal(self) -> SimulatedGimbal:
        """Returns a gimbal that points INITIAL_POINTING_ERROR_RADIANS away from the target."""
        east, north, up = self._compute_target_centre(0, self.start_position) - self.start_position
        angles = math.atan2(north, east), math.atan2(-up, math.hypot(east, north))
        return SimulatedGimbal(angles + INITIAL_POINTING_ERROR_RADIANS)

    def render_image(self, index: int, camera: SimulatedCamera) -> ImageArray:
        time_seconds = index / self.frame_rate
        polygons = [
            polygon for car in DISTRACTOR_CARS for polygon in _build_moving_car(car, time_seconds)
        ]
        polygons += self._build_target_polygons(time_seconds, camera.position)
        return camera.render_image(polygons)

    def get_target_box(self, index: int, camera: SimulatedCamera) -> Box:
        polygons = self._build_target_polygons(index / self.frame_rate, camera.position)
        return camera.project_box(concatenate_corners(polygons))

    def compute_pointing_error_degrees(self, index: int, camera: SimulatedCamera) -> float:
        target_centre = self._compute_target_centre(index / self.frame_rate, camera.position)
        return camera.compute_off_axis_degrees(target_centre)

    def _compute_target_centre(
        self, time_seconds: float, camera_position: FloatArray
    ) -> FloatArray:
        corners = concatenate_corners(self._build_target_polygons(time_seconds, camera_position))
        centre: FloatArray = (corners.min(axis=0) + corners.max(axis=0)) / 2
        return centre

    @abstractmethod
    def _build_target_polygons(
        self, time_seconds: float, camera_position: FloatArray
    ) -> list[ColouredPolygon]: ...


class RoadScenario(Scenario):
    """A red car drives around the ring road."""

    start_position = np.array([0.0, -45.0, 50.0])

    def _build_target_polygons(
        self, time_seconds: float, camera_position: FloatArray
    ) -> list[ColouredPolygon]:
        return _build_moving_car(TARGET_CAR, time_seconds)


class WalkScenario(Scenario):
    """A person walks in a circle inside the ring road."""

    start_position = np.array([-14.0, -12.0, 8.0])
    RADIUS_METRES = 12.0
    SPEED_METRES_PER_SECOND = 1.0

    def _build_target_polygons(
        self, time_seconds: float, camera_position: FloatArray
    ) -> list[ColouredPolygon]:
        angle = self.SPEED_METRES_PER_SECOND * time_seconds / self.RADIUS_METRES
        position = self.RADIUS_METRES * np.array([math.sin(angle), -math.cos(angle)])
        return build_person_polygons(position, camera_position)


def _build_moving_car(car: Car, time_seconds: float) -> list[ColouredPolygon]:
    position, heading = car.compute_pose(time_seconds)
    return build_car_polygons(car.colour, position * METRES_PER_UNIT, heading, METRES_PER_UNIT)
