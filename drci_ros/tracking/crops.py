"""Extracts square crops from a frame. Every network input, in training too, comes from here."""

import cv2

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame, PaddingColour, SamplingGrid
from drci_ros.networks.crop_geometry import CropGeometry

DEFAULT_PADDING_LEVEL = 114
DEFAULT_PADDING_COLOUR = (float(DEFAULT_PADDING_LEVEL),) * 3
MEAN_COLOUR_GRID_SIZE = (64, 64)


def compute_padding_colour(frame: Frame, geometry: CropGeometry) -> PaddingColour:
    """Returns the BGR colour of pixels outside the image, for a target selected in `frame`."""
    if not geometry.mean_padding:
        return DEFAULT_PADDING_COLOUR
    blue, green, red, _ = cv2.mean(frame.to_bgr(MEAN_COLOUR_GRID_SIZE))
    return blue, green, red


def extract_crop(
    frame: Frame,
    centre: tuple[float, float],
    step: float,
    side: int,
    padding: PaddingColour = DEFAULT_PADDING_COLOUR,
    stretch: float = 1.0,
) -> ImageArray:
    """Samples `side` x `side` BGRA pixels around `centre`.

    Args:
        step: The distance between samples, in image pixels.
        padding: The BGR colour of samples outside the image.
        stretch: Multiplies the horizontal step, and divides the vertical step.
    """
    return frame.resample_bgra(_build_grid(centre, step, side, stretch), padding)


def extract_square_crop(frame: Frame, box: Box, box_side: int, side: int) -> ImageArray:
    """Returns a crop of `side` pixels in which `box` is a centred square of `box_side` pixels."""
    step, stretch = _compute_step_and_stretch(box, box_side)
    return extract_crop(frame, box.centre, step, side, stretch=stretch)


def extract_square_gray_crop(frame: Frame, box: Box, box_side: int, side: int) -> ImageArray:
    """Like `extract_square_crop`, but returns the luma of `Frame.resample_gray`."""
    step, stretch = _compute_step_and_stretch(box, box_side)
    return frame.resample_gray(_build_grid(box.centre, step, side, stretch), DEFAULT_PADDING_LEVEL)


def _compute_step_and_stretch(box: Box, box_side: int) -> tuple[float, float]:
    return (box.w * box.h) ** 0.5 / box_side, (box.w / box.h) ** 0.5


def _build_grid(
    centre: tuple[float, float], step: float, side: int, stretch: float
) -> SamplingGrid:
    step_x, step_y = step * stretch, step / stretch
    width, height = step_x * (side - 1), step_y * (side - 1)
    # The first pixel's centre is at 0 in OpenCV, and at 0.5 in box coordinates.
    origin_x, origin_y = centre[0] - 0.5 - width / 2, centre[1] - 0.5 - height / 2
    return SamplingGrid(origin_x, origin_y, step_x, step_y, (side, side))
