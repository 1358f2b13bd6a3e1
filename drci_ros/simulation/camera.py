"""A pinhole camera that renders the world. The world frame is east, north, up, in metres."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.core.rotations import OPTICAL_TO_BODY
from drci_ros.images.camera_model import CameraModel
from drci_ros.simulation.world import ColouredPolygon, fill_polygon, render_ground

METRES_PER_UNIT = 60.0
TEXTURE_PIXELS_PER_UNIT = 720
TEXTURE_SIDE_PIXELS = 2048
SKY_COLOUR = (225, 205, 180)
# Ground within this angle below the horizon is drawn as sky.
HORIZON_MARGIN_RADIANS = 0.04
NEAR_PLANE_METRES = 0.2


@dataclass(frozen=True)
class SimulatedCamera:
    """A camera at one pose. `rotation` is from its body frame (forward, left, up) to the world."""

    position: FloatArray
    rotation: FloatArray
    camera_model: CameraModel

    def transform_to_optical_frame(self, points: FloatArray) -> FloatArray:
        """Transforms world `points`. Points with two coordinates are on the ground."""
        offsets = _pad_to_3d(points) - self.position
        optical_points: FloatArray = offsets @ self.rotation @ OPTICAL_TO_BODY
        return optical_points

    def compute_off_axis_degrees(self, point: FloatArray) -> float:
        """Returns the angle between the optical axis and the direction to `point`."""
        right, down, forward = self.transform_to_optical_frame(point)
        return float(np.degrees(np.arctan2(np.hypot(right, down), forward)))

    def project_box(self, corners: FloatArray) -> Box:
        """Returns the bounding box in the image of the world points `corners`."""
        return Box.from_points(self._project_points(self.transform_to_optical_frame(corners)))

    def render_image(self, polygons: Iterable[ColouredPolygon]) -> ImageArray:
        image = self._render_background()
        for corners, colour in polygons:
            optical_points = self.transform_to_optical_frame(corners)
            if optical_points[:, 2].min() > NEAR_PLANE_METRES:
                fill_polygon(image, self._project_points(optical_points), colour)
        return image

    def _project_points(self, optical_points: FloatArray) -> FloatArray:
        normalised = optical_points[:, :2] / optical_points[:, 2:]
        model = self.camera_model
        pixels: FloatArray = normalised * model.focal_length + model.principal_point
        return pixels

    def _render_background(self) -> ImageArray:
        """Warps the ground texture by a homography, and fills the sky."""
        inverse_intrinsics = np.linalg.inv(self.camera_model.calibration_matrix)
        pixel_to_ray = self.rotation @ OPTICAL_TO_BODY @ inverse_intrinsics
        east, north, up = self.position * TEXTURE_PIXELS_PER_UNIT / METRES_PER_UNIT
        centre = (TEXTURE_SIDE_PIXELS - 1) / 2
        ray_to_texture = np.array([[up, 0, -east - centre], [0, up, -north - centre], [0, 0, -1]])
        width, height = self.camera_model.size
        image = cv2.warpPerspective(
            _render_ground_texture(),
            ray_to_texture @ pixel_to_ray,
            (width, height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_WRAP,
        )
        # A pixel is sky where slope_x * x + slope_y * y + intercept > 0.
        horizon_line = pixel_to_ray[2] + (0, 0, HORIZON_MARGIN_RADIANS)
        slope_x, slope_y, intercept = horizon_line.astype(np.float32)
        if max(slope_x * width, 0) + max(slope_y * height, 0) + intercept > 0:
            column_terms = slope_x * np.arange(width, dtype=np.float32) + intercept
            row_terms = -slope_y * np.arange(height, dtype=np.float32)[:, None]
            image[column_terms > row_terms] = SKY_COLOUR
        return image


def concatenate_corners(polygons: Iterable[ColouredPolygon]) -> FloatArray:
    """Returns the corners of all `polygons`, with shape (N, 3)."""
    return np.concatenate([_pad_to_3d(corners) for corners, _ in polygons])


def _pad_to_3d(points: FloatArray) -> FloatArray:
    padded = np.zeros((*points.shape[:-1], 3))
    padded[..., : points.shape[-1]] = points
    return padded


@cache
def _render_ground_texture() -> ImageArray:
    size = TEXTURE_SIDE_PIXELS, TEXTURE_SIDE_PIXELS
    return render_ground(size, TEXTURE_PIXELS_PER_UNIT, seed=0)
