"""Draws a tracking result on its frame, for the debug image and for annotated videos."""

from collections.abc import Iterator

import cv2

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame, scale_size
from drci_ros.images.yuv_image import YuvImage
from drci_ros.tracking.result import Result

# BGR.
FOUND_COLOUR = (80, 255, 80)
LOST_COLOUR = (80, 80, 255)
NEUTRAL_COLOUR = (255, 255, 255)
MAX_COORDINATE_PIXELS = 2**15
FONT = cv2.FONT_HERSHEY_SIMPLEX
FONT_SCALE_PER_THICKNESS = 0.45

Colour = tuple[int, int, int]


def draw_box(image: ImageArray, box: Box, colour: Colour, thickness: int) -> None:
    left, top, right, bottom = _round_edges(box)
    cv2.rectangle(image, (left, top), (right, bottom), colour, thickness)


def draw_result(
    frame: Frame, result: Result | None, *, default_caption: str = "", max_width: int | None = None
) -> ImageArray:
    """Returns a new annotated BGR image. If `result` is None, it shows `default_caption`."""
    scale, size, thickness = _compute_layout(frame, max_width)
    image = frame.to_bgr(size).copy()
    for box, colour in _list_boxes(result, None, scale):
        draw_box(image, box, colour, thickness)
    _draw_caption(image, [_format_state(result, default_caption)], thickness)
    return image


def annotate_frame(
    frame: Frame,
    result: Result | None,
    frame_index: int,
    time_seconds: float,
    *,
    default_caption: str = "",
    max_width: int | None = None,
    ground_truth: Box | None = None,
) -> YuvImage:
    """Like `draw_result`, for a video encoder. The caption also has the frame index and time."""
    scale, size, thickness = _compute_layout(frame, max_width)
    image = YuvImage.from_frame(frame, size)
    for box, colour in _list_boxes(result, ground_truth, scale):
        edges = _round_edges(box)
        for plane, value, step in zip(
            image.planes, image.convert_colour(colour), (1, 2, 2), strict=True
        ):
            left, top, right, bottom = (edge // step for edge in edges)
            cv2.rectangle(plane, (left, top), (right, bottom), (value,), -(-thickness // step))
    lines = [
        _format_state(result, default_caption),
        (f"frame {frame_index}  {time_seconds:.3f} s", NEUTRAL_COLOUR),
    ]
    line_sizes = [_measure_line(text, thickness) for text, _ in lines]
    widths, heights, _ = zip(*line_sizes, strict=True)
    corner = image.read_corner(max(widths), sum(heights))
    _draw_caption(corner, lines, thickness)
    image.write_corner(corner)
    return image


def _compute_layout(frame: Frame, max_width: int | None) -> tuple[float, tuple[int, int], int]:
    """Returns the scale, the image size and the line thickness."""
    scale = min(1, (max_width or frame.width) / frame.width)
    size = scale_size(frame.size, scale)
    return scale, size, max(1, round(size[0] / 640))


def _round_edges(box: Box) -> list[int]:
    # OpenCV requires 32-bit coordinates, and a ground-truth label can hold any value.
    return [
        round(min(max(coordinate, -MAX_COORDINATE_PIXELS), MAX_COORDINATE_PIXELS))
        for coordinate in (box.x, box.y, box.x + box.w, box.y + box.h)
    ]


def _list_boxes(
    result: Result | None, ground_truth: Box | None, scale: float
) -> Iterator[tuple[Box, Colour]]:
    if ground_truth is not None:
        yield Box(*(scale * value for value in ground_truth)), NEUTRAL_COLOUR
    if result is not None:
        yield Box(*(scale * value for value in result.box)), _select_colour(result)


def _select_colour(result: Result) -> Colour:
    return FOUND_COLOUR if result.found else LOST_COLOUR


def _format_state(result: Result | None, default_caption: str) -> tuple[str, Colour]:
    if result is None:
        return default_caption, NEUTRAL_COLOUR
    return f"{'tracking' if result.found else 'lost'} {result.score:.2f}", _select_colour(result)


def _measure_line(text: str, thickness: int) -> tuple[int, int, tuple[int, int]]:
    """Returns the width and height of a caption line with its margins, and the text's origin."""
    scale, margin = FONT_SCALE_PER_THICKNESS * thickness, 4 * thickness
    width = cv2.getTextSize(text, FONT, scale, thickness)[0][0]
    # Measured on constant text, so that the lines do not move between frames.
    (_, ascent), descent = cv2.getTextSize("0g", FONT, scale, thickness)
    return width + 2 * margin, ascent + descent + 2 * margin, (margin, ascent + margin)


def _draw_caption(image: ImageArray, lines: list[tuple[str, Colour]], thickness: int) -> None:
    top = 0
    for text, colour in lines:
        width, height, (x, y) = _measure_line(text, thickness)
        image[top : top + height, :width] //= 3
        scale = FONT_SCALE_PER_THICKNESS * thickness
        cv2.putText(image, text, (x, top + y), FONT, scale, colour, thickness)
        top += height
