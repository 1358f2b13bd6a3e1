"""Bounding boxes and points in pixels, with their parsing and validation.

The image's top-left corner is (0, 0), so the centre of the first pixel is (0.5, 0.5).
"""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import BoxError
from drci_ros.core.faults import FaultCode


class Box(NamedTuple):
    """An axis-aligned bounding box: left, top, width and height."""

    x: float
    y: float
    w: float
    h: float

    @classmethod
    def from_centre(cls, centre_x: float, centre_y: float, w: float, h: float) -> "Box":
        return cls(centre_x - w / 2, centre_y - h / 2, w, h)

    @classmethod
    def from_points(cls, points: FloatArray) -> "Box":
        """Returns the bounding box of `points`, which has shape (N, 2)."""
        top_left = points.min(axis=0)
        return cls(*top_left.tolist(), *(points.max(axis=0) - top_left).tolist())

    @property
    def centre(self) -> tuple[float, float]:
        return self.x + self.w / 2, self.y + self.h / 2

    def scale_to_resolution(
        self, source_size: tuple[int, int], target_size: tuple[int, int]
    ) -> "Box":
        """Returns the box after its image is resized from `source_size` to `target_size`."""
        scale_x, scale_y = target_size[0] / source_size[0], target_size[1] / source_size[1]
        return Box(self.x * scale_x, self.y * scale_y, self.w * scale_x, self.h * scale_y)

    def __str__(self) -> str:
        return ",".join(f"{value:g}" for value in self)


class Point(NamedTuple):
    x: float
    y: float

    def scale_to_resolution(
        self, source_size: tuple[int, int], target_size: tuple[int, int]
    ) -> "Point":
        """Returns the point after its image is resized from `source_size` to `target_size`."""
        # Dividing first keeps a point on the image border exactly on the border.
        return Point(
            self.x / source_size[0] * target_size[0], self.y / source_size[1] * target_size[1]
        )

    def __str__(self) -> str:
        return f"{self.x:g},{self.y:g}"


TargetSelection = Box | Point
"""The operator's input that initialises the tracker."""


def split_numbers(text: str) -> list[str]:
    """Splits a row of numbers at commas, semicolons or whitespace."""
    return re.split(r"\s*[,;]\s*|\s+", text.strip().strip("()[]").strip())


def parse_box(text: str) -> Box:
    """Parses `x,y,w,h`. Raises BoxError."""
    return validate_box(_reject_normalised_coordinates(split_numbers(text), "box"))


def validate_box(values: Iterable[float | str]) -> Box:
    """Raises BoxError unless `values` are four finite numbers, with w and h at least 1."""
    box = Box(*_parse_finite_numbers(values, "box", "four numbers, x,y,w,h", 4))
    if box.w < 1 or box.h < 1:
        raise BoxError(
            f"the box {box} is empty: its width and height must be at least 1 pixel",
            code=FaultCode.BOX_EMPTY,
        )
    return box


def clip_box_to_image(box: Box, size: tuple[int, int]) -> Box:
    """Intersects `box` with an image of `size`. Raises BoxError if under 1 pixel remains."""
    left, top = max(box.x, 0.0), max(box.y, 0.0)
    w = min(box.w - (left - box.x), size[0] - left)
    h = min(box.h - (top - box.y), size[1] - top)
    if w < 1 or h < 1:
        raise BoxError(
            f"the box {box} lies outside the {size[0]}x{size[1]} image",
            code=FaultCode.BOX_OUTSIDE_IMAGE,
        )
    return Box(left, top, w, h)


def parse_point(text: str) -> Point:
    """Parses `x,y`. Raises BoxError."""
    return validate_point(_reject_normalised_coordinates(split_numbers(text), "point"))


def validate_point(values: Iterable[float | str]) -> Point:
    """Raises BoxError unless `values` are two finite numbers."""
    return Point(*_parse_finite_numbers(values, "point", "two numbers, x,y", 2))


def validate_point_in_image(point: Point, size: tuple[int, int]) -> Point:
    """Raises BoxError unless `point` is inside an image of `size`, or on its border."""
    if not (0 <= point.x <= size[0] and 0 <= point.y <= size[1]):
        raise BoxError(
            f"the point {point} lies outside the {size[0]}x{size[1]} image",
            code=FaultCode.POINT_OUTSIDE_IMAGE,
        )
    return point


def _reject_normalised_coordinates(cells: list[str], name: str) -> list[str]:
    """Raises BoxError for fractions of the image size, which would select its top-left pixel."""
    try:
        numbers = list(map(float, cells))
    except ValueError:
        return cells
    if all(0 <= number <= 1 for number in numbers) and not all(map(float.is_integer, numbers)):
        raise BoxError(
            f"the {name} {','.join(cells)} has only values from 0 to 1, like normalised "
            "coordinates; expected pixels, so multiply by the image's width and height",
            code=FaultCode.COORDINATES_MALFORMED,
        )
    return cells


def _parse_finite_numbers(
    values: Iterable[float | str], name: str, expected_format: str, expected_count: int
) -> list[float]:
    try:
        numbers = list(map(float, values))
        # A string is iterable too: "12" would parse as (1, 2).
        if isinstance(values, str | bytes) or len(numbers) != expected_count:
            raise TypeError
    except (OverflowError, TypeError, ValueError) as error:
        raise BoxError(
            f"a {name} must be {expected_format}, not {values!r}",
            code=FaultCode.COORDINATES_MALFORMED,
        ) from error
    if not all(map(math.isfinite, numbers)):
        raise BoxError(
            f"the {name} {','.join(f'{value:g}' for value in numbers)} is not finite",
            code=FaultCode.COORDINATES_NOT_FINITE,
        )
    return numbers
