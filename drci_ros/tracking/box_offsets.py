"""The offset of one box from another, which does not depend on the resolution or the zoom.

An offset has four elements: the centre's shift in x and y, as fractions of the reference box's
width and height, and the logarithms of the ratios of the widths and of the heights.
"""

import math

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.boxes import Box


def compute_offsets(boxes: FloatArray, reference: Box) -> FloatArray:
    """`boxes` is one (x, y, w, h), or has one in each row."""
    sizes, reference_size = boxes[..., 2:], reference[2:]
    shifts = (boxes[..., :2] + sizes / 2 - reference.centre) / reference_size
    return np.concatenate((shifts, np.log(sizes / reference_size)), axis=-1)


def apply_offset(box: Box, offset: FloatArray) -> Box:
    shift_x, shift_y, log_w, log_h = offset.tolist()
    (x, y), w, h = box.centre, box.w, box.h
    return Box.from_centre(
        x + shift_x * w, y + shift_y * h, w * math.exp(log_w), h * math.exp(log_h)
    )
