"""A synthetic top-down video: the camera follows a red car around a ring road with traffic."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame, ensure_frame
from drci_ros.simulation.settings import SceneSettings
from drci_ros.simulation.world import (
    DISTRACTOR_CARS,
    TARGET_CAR,
    Car,
    build_car_polygons,
    compute_car_corners,
    fill_polygon,
    render_ground,
)

# The camera's maximum x and y offsets from the world's origin, in world units.
MAX_CAMERA_OFFSET_UNITS = np.array([0.5, 0.35])


class SyntheticScene:
    """A deterministic frame source with exact ground truth."""

    def __init__(self, settings: SceneSettings, seed: int = 0) -> None:
        self.frame_rate, self.frame_count = settings.rate, settings.frame_count
        self.size = settings.width, settings.height
        self._size_array = np.array(self.size)
        self._pixels_per_unit = min(settings.width / 1.3, settings.height)
        self._margin_pixels = np.ceil(MAX_CAMERA_OFFSET_UNITS * self._pixels_per_unit).astype(int)
        self._seed = seed

    def __iter__(self) -> Iterator[Frame]:
        return (ensure_frame(self.render_image(index)) for index in range(self.frame_count))

    def render_image(self, index: int) -> ImageArray:
        left, top = self._margin_pixels + self._compute_camera_offset(index)
        width, height = self.size
        image = self._ground_image[top : top + height, left : left + width].copy()
        for car in (*DISTRACTOR_CARS, TARGET_CAR):
            pose = self._compute_image_pose(car, index)
            for corners, colour in build_car_polygons(car.colour, *pose, self._pixels_per_unit):
                fill_polygon(image, corners, colour)
        return image

    def get_target_box(self, index: int) -> Box:
        """Returns the ground-truth box of the red car."""
        pose = self._compute_image_pose(TARGET_CAR, index)
        return Box.from_points(compute_car_corners(*pose, self._pixels_per_unit))

    @cached_property
    def _ground_image(self) -> ImageArray:
        width, height = (self._size_array + 2 * self._margin_pixels).tolist()
        return render_ground((width, height), self._pixels_per_unit, self._seed)

    def _compute_camera_offset(self, index: int) -> FloatArray:
        """Returns the image centre's offset from the world's origin, in integer pixels.

        The camera follows the target with a delay, and oscillates as if in wind.
        """
        time = index / self.frame_rate
        disturbance = 0.025 * np.sin(time * np.array([1.9, 2.7])) + 0.006 * np.sin(time * 9)
        delayed_position, _ = TARGET_CAR.compute_pose(time - 0.8)
        offset: FloatArray = np.round(
            (0.7 * delayed_position + disturbance) * self._pixels_per_unit
        )
        return offset.astype(int)

    def _compute_image_pose(self, car: Car, index: int) -> tuple[FloatArray, float]:
        """Returns the position of `car` in image pixels, and its heading."""
        position, heading = car.compute_pose(index / self.frame_rate)
        offset = self._compute_camera_offset(index)
        return self._size_array / 2 + position * self._pixels_per_unit - offset, heading
