"""The camera's intrinsics and lens distortion, which convert a pixel to a direction."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import CameraModelError
from drci_ros.core.faults import FaultCode
from drci_ros.core.rotations import Vector3
from drci_ros.images.distortion import (
    FISHEYE_MODEL,
    normalise_distortion,
    undistort_fisheye_point,
    undistort_point,
)

MAX_ASPECT_RATIO_ERROR = 0.02


@dataclass(frozen=True)
class CameraModel:
    """Intrinsics in pixels of the received images, with the centre of the first pixel at 0.5."""

    size: tuple[int, int]
    focal_length: tuple[float, float]
    principal_point: tuple[float, float]
    distortion_model: str = "plumb_bob"
    distortion: tuple[float, ...] = ()

    @classmethod
    def from_field_of_view(cls, degrees: float, size: tuple[int, int]) -> "CameraModel":
        """Returns a pinhole model with square pixels and a horizontal field of `degrees`."""
        focal_length = size[0] / 2 / math.tan(math.radians(degrees) / 2)
        return cls(size, (focal_length, focal_length), (size[0] / 2, size[1] / 2))

    @classmethod
    def from_camera_info(
        cls, info: Any, size: tuple[int, int], is_rectified: bool = False
    ) -> "CameraModel":
        """Scales a sensor_msgs/CameraInfo to images of `size`. Raises CameraModelError."""
        matrix = np.reshape(info.p if is_rectified else info.k, (3, -1))
        focal_length, principal_point = matrix.diagonal()[:2], matrix[:2, 2] + 0.5
        name, coefficients = ("", ()) if is_rectified else (info.distortion_model, info.d)
        is_finite = np.isfinite([*focal_length, *principal_point, *coefficients]).all()
        if not (is_finite and (focal_length >= 1).all()):
            raise CameraModelError(
                "camera_info is uncalibrated", code=FaultCode.CAMERA_UNCALIBRATED
            )
        model, distortion = normalise_distortion(name, coefficients)
        scale, offset = _compute_image_scale(info, size), (info.roi.x_offset, info.roi.y_offset)
        fx, fy = (focal_length * scale).tolist()
        cx, cy = ((principal_point - offset) * scale).tolist()
        return cls(size, (fx, fy), (cx, cy), model, distortion if any(distortion) else ())

    @property
    def matrix(self) -> FloatArray:
        """The 3x3 intrinsic matrix."""
        (fx, fy), (cx, cy) = self.focal_length, self.principal_point
        return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])

    @property
    def calibration_matrix(self) -> FloatArray:
        """`matrix` in the convention of CameraInfo and OpenCV: the first pixel's centre is 0."""
        matrix = self.matrix
        matrix[:2, 2] -= 0.5
        return matrix

    def unproject_pixel(self, x: float, y: float) -> Vector3:
        """Returns the pixel's unit ray in the optical frame.

        Raises CameraModelError where the distortion is not invertible.
        """
        (fx, fy), (cx, cy) = self.focal_length, self.principal_point
        # The ray's components go into messages, which accept only Python floats.
        x, y, z = (float(x) - cx) / fx, (float(y) - cy) / fy, 1.0
        if self.distortion_model == FISHEYE_MODEL:
            x, y, z = undistort_fisheye_point(x, y, self.distortion or (0, 0, 0, 0))
        elif self.distortion:
            x, y, z = undistort_point(x, y, self.distortion)
        norm = math.hypot(x, y, z)
        return x / norm, y / norm, z / norm


def _compute_image_scale(info: Any, size: tuple[int, int]) -> FloatArray:
    """Returns image pixels per calibration pixel, in x and y. Raises CameraModelError."""
    binning = np.array([info.binning_x or 1, info.binning_y or 1])
    roi_size = (info.roi.width or info.width, info.roi.height or info.height)
    if not all(roi_size):
        roi_size = tuple(binning * size)
    scale: FloatArray = np.divide(size, roi_size)
    scale_x, scale_y = scale * binning
    if abs(scale_x / scale_y - 1) > MAX_ASPECT_RATIO_ERROR:
        width, height = roi_size // binning
        raise CameraModelError(
            f"camera_info describes {width}x{height} pixels, but the images are "
            f"{size[0]}x{size[1]}, a different aspect ratio",
            code=FaultCode.ASPECT_RATIO_MISMATCH,
        )
    return scale
