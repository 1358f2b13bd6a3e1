"""Renders a small crop of a frame with its boxes, to embed in a report."""

from base64 import b64encode

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.tracking.drawing import FOUND_COLOUR, LOST_COLOUR, NEUTRAL_COLOUR, draw_box

THUMBNAIL_SIZE_PIXELS = np.array([384, 216])
# The crop's size relative to the region that encloses the boxes.
CONTEXT_FACTOR = 2.5
# The crop's minimum size relative to the frame.
MIN_CROP_FRACTION = 0.2
JPEG_QUALITY = 75


def render_thumbnail(frame: Frame, box: FloatArray, found: bool, ground_truth: FloatArray) -> str:
    """Returns a JPEG data URL. `box` and `ground_truth` are omitted if they are NaN."""
    candidates = (ground_truth, NEUTRAL_COLOUR), (box, FOUND_COLOUR if found else LOST_COLOUR)
    coloured_boxes = [(row, colour) for row, colour in candidates if np.isfinite(row).all()]
    origin, step = _choose_crop(np.array(frame.size), [row for row, _ in coloured_boxes])
    transform = np.column_stack([np.eye(2), -origin]) / step
    image = cv2.warpAffine(frame.to_bgr(), transform, tuple(THUMBNAIL_SIZE_PIXELS.tolist()))
    for row, colour in coloured_boxes:
        scaled_row = np.append(row[:2] - origin, row[2:]) / step
        draw_box(image, Box(*scaled_row.tolist()), colour, 2)
    data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    return f"data:image/jpeg;base64,{b64encode(data.tobytes()).decode()}"


def _choose_crop(frame_size: FloatArray, boxes: list[FloatArray]) -> tuple[FloatArray, float]:
    """Returns the crop's top left corner, and its frame pixels per thumbnail pixel."""
    corners = [corner for box in boxes for corner in (box[:2], box[:2] + box[2:])]
    points = np.clip(corners or [0 * frame_size, frame_size], 0, frame_size)
    top_left, bottom_right = points.min(axis=0), points.max(axis=0)
    max_step = (frame_size / THUMBNAIL_SIZE_PIXELS).max()
    context_step = (CONTEXT_FACTOR * (bottom_right - top_left) / THUMBNAIL_SIZE_PIXELS).max()
    step = np.clip(context_step, MIN_CROP_FRACTION * max_step, max_step)
    crop_size = step * THUMBNAIL_SIZE_PIXELS
    margin = frame_size - crop_size
    clamped_origin = np.clip((top_left + bottom_right - crop_size) / 2, 0, abs(margin))
    # Along an axis where the crop is larger than the frame, centre the frame.
    return np.where(margin < 0, margin / 2, clamped_origin), step
