"""The geometry and colours of the simulated world: terrain with a ring road, cars and a person.

The terrain and the cars are sized in world units, where 1 is about the height of a top-down image.
Their functions take `unit_length`, the length of one world unit in pixels or metres.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray

BgrColour = tuple[int, int, int]
ColouredPolygon = tuple[FloatArray, BgrColour]
"""A polygon's corners and its fill colour."""

SUBPIXEL_BITS = 4

# Terrain.
ROAD_WIDTH_UNITS = 0.1
FIELD_COLOURS = ((70, 125, 95), (85, 150, 135), (105, 160, 180), (60, 105, 75), (95, 120, 145))
ROOF_COLOURS = ((70, 85, 150), (150, 150, 155), (85, 85, 95), (95, 125, 175))

# Cars.
CAR_LENGTH_UNITS = 0.075
CAR_WIDTH_UNITS = 0.034
WINDOW_COLOUR = (55, 45, 40)
SHADOW_COLOUR = (50, 50, 52)

# The person.
PERSON_HEIGHT_METRES = 1.8
# Each body part's corners, as (horizontal, vertical) metres, and its colour.
_PERSON_POLYGONS = (
    (((-0.22, 0), (-0.05, 0), (0.02, 0.95), (-0.2, 0.95)), (110, 60, 30)),
    (((0.22, 0), (0.05, 0), (-0.02, 0.95), (0.2, 0.95)), (110, 60, 30)),
    (((-0.3, 0.85), (-0.24, 1.52), (0.24, 1.52), (0.3, 0.85)), (30, 110, 245)),
    (((-0.12, 1.05), (-0.13, 1.42), (0.13, 1.42), (0.12, 1.05)), (50, 45, 45)),
    (((-0.06, 1.5), (-0.11, 1.65), (0.11, 1.65), (0.06, 1.5)), (140, 170, 220)),
    (((-0.11, 1.62), (-0.08, 1.8), (0.08, 1.8), (0.11, 1.62)), (30, 40, 60)),
)


def fill_polygon(image: ImageArray, corners: FloatArray, colour: BgrColour) -> None:
    """Draws with subpixel accuracy. `corners` has the centre of the first pixel at 0.5."""
    points = np.round((corners - 0.5) * 2**SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(image, [points], colour, cv2.LINE_AA, SUBPIXEL_BITS)


def compute_rectangle_corners(
    centre: FloatArray, heading: float, length: float, width: float
) -> FloatArray:
    length_axis = np.array([np.cos(heading), np.sin(heading)])
    width_axis = np.array([-length_axis[1], length_axis[0]])
    signs = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) / 2
    corners: FloatArray = centre + signs @ np.stack([length_axis * length, width_axis * width])
    return corners


def compute_road_position(angle: float | FloatArray, lane_offset: float = 0.0) -> FloatArray:
    """Returns a position on the road, in world units. A positive `lane_offset` is outwards."""
    radius = 0.36 + 0.035 * np.sin(3 * angle) + lane_offset
    return np.stack([(radius + 0.2) * np.cos(angle), radius * np.sin(angle)], axis=-1)


def render_ground(size: tuple[int, int], unit_length: float, seed: int) -> ImageArray:
    """Returns a top-down BGR image of the terrain, centred on the world's origin."""
    rng = np.random.default_rng(seed)
    image: ImageArray = np.full((size[1], size[0], 3), FIELD_COLOURS[0], np.uint8)
    extent = np.array(size) / unit_length
    centre = np.array(size) / 2

    def sample_positions(count: int) -> FloatArray:
        return rng.uniform(-extent / 2, extent / 2, (count, 2))

    for position in sample_positions(90):
        length, width = rng.uniform(0.15, 0.55, 2) * unit_length
        colour = FIELD_COLOURS[rng.integers(len(FIELD_COLOURS))]
        corners = compute_rectangle_corners(centre + position * unit_length, 0.3, length, width)
        fill_polygon(image, corners, colour)
    centreline = compute_road_position(np.linspace(0, 2 * np.pi, 241))
    _draw_road(image, centre + centreline * unit_length, unit_length)
    for index, position in enumerate(sample_positions(420)):
        if np.linalg.norm(centreline - position, axis=1).min() > ROAD_WIDTH_UNITS:
            draw_object = _draw_tree if index % 9 else _draw_house
            draw_object(image, centre + position * unit_length, unit_length, rng)
    for cell_size, noise_std in ((0.15, 6), (0.02, 4), (0.003, 5)):
        noise = rng.normal(0, noise_std, (extent[::-1] / cell_size).astype(int) + 2)
        brightness_offset = cv2.resize(noise.astype(np.float32), size).astype(np.int8)
        image = cv2.add(image, cv2.merge([brightness_offset] * 3), dtype=cv2.CV_8U)
    return image


def _draw_road(image: ImageArray, centreline: FloatArray, unit_length: float) -> None:
    points = np.round(centreline).astype(np.int32)
    for colour, width_factor in (((165, 175, 180), 1.15), ((98, 96, 95), 1.0)):
        thickness = round(width_factor * ROAD_WIDTH_UNITS * unit_length)
        cv2.polylines(image, [points], True, colour, thickness, cv2.LINE_AA)
    dashes = list(points[:-1].reshape(-1, 3, 2)[:, :2])
    dash_thickness = max(1, round(unit_length / 400))
    cv2.polylines(image, dashes, False, (205, 210, 210), dash_thickness, cv2.LINE_AA)


def _draw_tree(
    image: ImageArray, position: FloatArray, unit_length: float, rng: np.random.Generator
) -> None:
    radius = rng.uniform(0.012, 0.026) * unit_length
    angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    outline = np.stack([np.cos(angles), np.sin(angles)], 1) * rng.uniform(0.8, 1.1, (14, 1))
    fill_polygon(image, position + radius * (outline + 0.45), (35, 55, 40))
    fill_polygon(image, position + radius * outline, (40, 90, 50))
    fill_polygon(image, position + radius * (0.6 * outline - 0.2), (55, 115, 70))


def _draw_house(
    image: ImageArray, position: FloatArray, unit_length: float, rng: np.random.Generator
) -> None:
    length, width = rng.uniform((0.05, 0.035), (0.08, 0.05)) * unit_length
    roof = compute_rectangle_corners(position, 0.3 + rng.integers(2) * np.pi / 2, length, width)
    blue, green, red = ROOF_COLOURS[rng.integers(len(ROOF_COLOURS))]
    fill_polygon(image, roof + 0.01 * unit_length, (40, 55, 45))
    fill_polygon(image, roof, (blue, green, red))
    shaded_half = np.stack([roof[0], (roof[0] + roof[1]) / 2, (roof[2] + roof[3]) / 2, roof[3]])
    fill_polygon(image, shaded_half, (blue - 22, green - 22, red - 22))


@dataclass(frozen=True)
class Car:
    """A car on the ring road. A negative `lap_seconds` reverses its direction."""

    colour: BgrColour
    start_angle: float
    lap_seconds: float

    def compute_pose(self, time_seconds: float) -> tuple[FloatArray, float]:
        """Returns the position in world units and the heading in radians."""
        angle = self.start_angle + 2 * np.pi * time_seconds / self.lap_seconds
        direction = np.sign(self.lap_seconds)
        position, next_position = compute_road_position(
            angle + np.array([0, 0.01 * direction]), direction * ROAD_WIDTH_UNITS / 4
        )
        return position, float(np.arctan2(*(next_position - position)[::-1]))


TARGET_CAR = Car((45, 45, 205), 4.3, 24)
DISTRACTOR_CARS = (
    Car((225, 225, 225), 5.6, -30),
    Car((170, 95, 40), 1.2, -30),
    Car((70, 190, 215), 3.2, -30),
    Car((160, 160, 160), 3.8, 24),
)


def compute_car_corners(
    centre: FloatArray,
    heading: float,
    unit_length: float,
    length_factor: float = 1,
    width_factor: float = 1,
) -> FloatArray:
    length = length_factor * CAR_LENGTH_UNITS * unit_length
    width = width_factor * CAR_WIDTH_UNITS * unit_length
    return compute_rectangle_corners(centre, heading, length, width)


def build_car_polygons(
    colour: BgrColour, centre: FloatArray, heading: float, unit_length: float
) -> list[ColouredPolygon]:
    """Returns the shadow, body, windows and roof of a car seen from above, in drawing order."""
    forward = np.array([np.cos(heading), np.sin(heading)]) * unit_length * CAR_LENGTH_UNITS
    return [
        (compute_car_corners(centre + offset, heading, unit_length, *size_factors), part_colour)
        for part_colour, offset, size_factors in (
            (SHADOW_COLOUR, 0.004 * unit_length, (1, 1)),
            (colour, 0, (1, 1)),
            (WINDOW_COLOUR, -0.05 * forward, (0.6, 0.84)),
            (colour, -0.08 * forward, (0.32, 0.84)),
        )
    ]


def compute_billboard_corners(
    corners: FloatArray, position: FloatArray, camera_position: FloatArray
) -> FloatArray:
    """Maps (horizontal, vertical) `corners` to a vertical plane that faces the camera.

    Args:
        position: The plane's origin on the ground, as east and north in metres.
    """
    east, north = position - camera_position[:2]
    horizontal_axis = np.array([north, -east]) / np.hypot(east, north)
    return np.column_stack([position + corners[:, :1] * horizontal_axis, corners[:, 1]])


def build_person_polygons(
    position: FloatArray, camera_position: FloatArray, height_metres: float = PERSON_HEIGHT_METRES
) -> list[ColouredPolygon]:
    """Returns a billboard of a person. A lower `height_metres` simulates crouching."""
    scale = np.array([1, height_metres / PERSON_HEIGHT_METRES])
    return [
        (compute_billboard_corners(np.multiply(corners, scale), position, camera_position), colour)
        for corners, colour in _PERSON_POLYGONS
    ]
