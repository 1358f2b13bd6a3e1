"""Reads a calibration in YAML, as ROS's camera_calibration or OpenCV's FileStorage writes it."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from drci_ros.core.errors import SettingError
from drci_ros.core.files import read_text
from drci_ros.core.yaml import parse_yaml
from drci_ros.images.distortion import (
    FISHEYE_COEFFICIENT_COUNT,
    FISHEYE_MODEL,
    normalise_distortion,
)
from drci_ros.images.frame import MAX_SIDE_PIXELS

MAX_CALIBRATION_BYTES = 2**20
# OpenCV's version directive is not valid YAML, and its tags only mark ordinary mappings.
OPENCV_SYNTAX_PATTERN = re.compile(r"^%YAML[: ]1\.\d|!!opencv-(nd-)?matrix", re.MULTILINE)
# The names in ROS and in OpenCV's samples and tutorials. Case and underscores are ignored.
CAMERA_MATRIX_KEYS = ("camera_matrix", "K", "mtx")
DISTORTION_KEYS = ("distortion_coefficients", "dist_coeffs", "dist_coeff", "D", "dist")
IMAGE_SIZE_KEYS = ("cameraResolution", "image_size")
# A file without an image size fits images whose centre is this close to its principal point, as a
# fraction of their size.
MAX_PRINCIPAL_POINT_OFFSET = 0.05


@dataclass(frozen=True)
class CameraCalibration:
    """The calibration fields of a sensor_msgs/CameraInfo. The size is 0 if the file has none."""

    width: int
    height: int
    distortion_model: str
    d: list[float]
    k: list[float]
    r: list[float]
    p: list[float]

    def explain_size_mismatch(self, size: tuple[int, int]) -> str | None:
        """Returns None if the calibration is for images of `size`."""
        images = f"the images are {size[0]}x{size[1]}"
        if self.width:
            if size == (self.width, self.height):
                return None
            return f"the calibration is for {self.width}x{self.height}, but {images}"
        x, y = self.k[2], self.k[5]
        if max(abs(x / size[0] - 0.5), abs(y / size[1] - 0.5)) <= MAX_PRINCIPAL_POINT_OFFSET:
            return None
        return (
            f"the calibration's principal point is ({x:.0f}, {y:.0f}), but {images}; "
            "add image_width and image_height to the file"
        )


def read_calibration(path: Path) -> CameraCalibration:
    """Raises SettingError if the file is unreadable or invalid."""
    try:
        text = read_text(path, MAX_CALIBRATION_BYTES)
        return _parse_calibration(parse_yaml(OPENCV_SYNTAX_PATTERN.sub("", text)))
    except OSError as error:
        raise SettingError(f"cannot read the calibration {path}: {error.strerror}") from error
    except (TypeError, ValueError) as error:
        raise SettingError(f"{path} is not a ROS or OpenCV camera calibration: {error}") from error


def _parse_calibration(document: Any) -> CameraCalibration:
    if not isinstance(document, dict):
        raise ValueError("expected a mapping in YAML, with keys such as camera_matrix")
    camera_matrix = _parse_matrix(document, CAMERA_MATRIX_KEYS, 9)
    if min(camera_matrix[0], camera_matrix[4]) <= 0:
        raise ValueError("the focal lengths in camera_matrix must be positive")
    if any(camera_matrix[6:8]):
        raise ValueError("the last row of camera_matrix must be 0, 0, 1; it may be transposed")
    coefficients = _parse_matrix(document, DISTORTION_KEYS)
    model, distortion = normalise_distortion(_get_model_name(document, coefficients), coefficients)
    projection = np.pad(np.reshape(camera_matrix, (3, 3)), ((0, 0), (0, 1))).ravel().tolist()
    return CameraCalibration(
        *_parse_image_size(document),
        distortion_model=model,
        d=list(distortion),
        k=camera_matrix,
        r=_parse_matrix(document, ("rectification_matrix",), 9, np.eye(3).ravel().tolist()),
        p=_parse_matrix(document, ("projection_matrix",), 12, projection),
    )


def _find_value(document: dict[Any, Any], *keys: str) -> Any:
    """Returns the value of the first of `keys` that `document` has, or None."""
    values = {str(key).replace("_", "").lower(): value for key, value in document.items()}
    names = (key.replace("_", "").lower() for key in keys)
    return next((values[name] for name in names if name in values), None)


def _get_model_name(document: dict[Any, Any], coefficients: list[float]) -> str:
    if (name := _find_value(document, "distortion_model")) is not None:
        return str(name)
    if (is_fisheye := _find_value(document, "fisheye_model")) is not None:
        if is_fisheye not in (0, 1):
            raise ValueError("fisheye_model must be 0 or 1")
        return FISHEYE_MODEL if is_fisheye else "plumb_bob"
    # ROS defines plumb_bob as the default. In OpenCV, both models can have four coefficients.
    if len(coefficients) == FISHEYE_COEFFICIENT_COUNT and "projection_matrix" not in document:
        raise ValueError(
            "four distortion coefficients are ambiguous; add `distortion_model: equidistant` for "
            "a fisheye calibration, or else `distortion_model: plumb_bob`"
        )
    return "plumb_bob"


def _parse_image_size(document: dict[Any, Any]) -> tuple[int, int]:
    size = {key: _find_value(document, key) for key in ("image_width", "image_height")}
    if all(value is None for value in size.values()):
        if not (values := _parse_matrix(document, IMAGE_SIZE_KEYS, 2, [])):
            return 0, 0
        size = dict(zip(size, values, strict=True))
    for key, value in size.items():
        if not (_is_finite_number(value) and 0 < value <= MAX_SIDE_PIXELS and value == int(value)):
            raise ValueError(f"{key} must be an integer from 1 to {MAX_SIDE_PIXELS}")
    width, height = map(int, size.values())
    return width, height


def _parse_matrix(
    document: dict[Any, Any],
    keys: tuple[str, ...],
    length: int | None = None,
    default: list[float] | None = None,
) -> list[float]:
    """Reads a list, or the list `data` of a mapping. The key is required if `default` is None."""
    if (matrix := _find_value(document, *keys)) is None:
        if default is None:
            raise ValueError(f"it has none of the keys {', '.join(keys)}")
        return default
    data = matrix.get("data") if isinstance(matrix, dict) else matrix
    # NumPy's `tolist` gives a list of rows.
    if isinstance(data, list) and all(isinstance(row, list) for row in data):
        data = [value for row in data for value in row]
    if not (
        isinstance(data, list) and length in (None, len(data)) and all(map(_is_finite_number, data))
    ):
        raise ValueError(f"{keys[0]}.data must have {length or 'only'} finite numbers")
    return list(map(float, data))


def _is_finite_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max
