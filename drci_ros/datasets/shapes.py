"""Converts the shapes and keyframes of labelling tools to upright boxes."""

import math

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray


def compute_bounding_box(points: FloatArray) -> FloatArray:
    """Returns x, y, w, h of `points`, which has rows of x, y."""
    return np.append(points.min(axis=0), np.ptp(points, axis=0))


def compute_ellipse_bounds(
    x: float, y: float, x_radius: float, y_radius: float, degrees: float
) -> list[float]:
    """Returns x, y, w, h of an ellipse that is rotated about its centre `x`, `y`."""
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width = math.hypot(x_radius * cosine, y_radius * sine)
    half_height = math.hypot(x_radius * sine, y_radius * cosine)
    return [x - half_width, y - half_height, 2 * half_width, 2 * half_height]


def compute_rotated_bounds(
    boxes: FloatArray, degrees: FloatArray, pivot: float = 0.5
) -> FloatArray:
    """Returns the bounding boxes of `boxes` after a clockwise rotation.

    Args:
        pivot: The centre of rotation: 0 is the top-left corner, and 0.5 the box's centre.
    """
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    rotations = np.array([[cosine, -sine], [sine, cosine]])
    sizes = boxes[:, 2:]
    centres = (
        boxes[:, :2] + pivot * sizes + np.einsum("ijn,nj->ni", rotations, (0.5 - pivot) * sizes)
    )
    extents = np.einsum("ijn,nj->ni", abs(rotations), sizes)
    return np.hstack([centres - extents / 2, extents])


def interpolate_keyframes(
    keyframes: FloatArray, values: FloatArray, continues: IntegerArray, frames: range
) -> tuple[IntegerArray, FloatArray, IntegerArray]:
    """Returns the frames that have a box, their values, and each one's preceding keyframe row.

    Args:
        keyframes: Ascending frame indices.
        values: Rows of x, y, w, h and the rotation in degrees.
        continues: Whether the object stays visible after each keyframe, up to the next one or to
            the end of `frames`.
    """
    stop = frames.stop if continues[-1] else min(frames.stop, int(keyframes[-1]) + 1)
    skipped_count = max(0, -(-(int(keyframes[0]) - frames.start) // frames.step))
    indices = np.arange(frames.start + skipped_count * frames.step, stop, frames.step)
    rows = np.searchsorted(keyframes, indices, side="right") - 1
    is_visible = continues[rows] | (keyframes[rows] == indices)
    indices, rows = indices[is_visible], rows[is_visible]
    # A rotation takes the shorter way around.
    columns = [*values[:, :4].T, np.unwrap(values[:, 4], period=360)]
    interpolated = np.column_stack([np.interp(indices, keyframes, column) for column in columns])
    return indices.astype(np.int32), interpolated, rows
