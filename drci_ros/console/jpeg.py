"""Encodes frames for the page."""

import math

import cv2

from drci_ros.images.compressed import CompressedFrame
from drci_ros.images.frame import Frame

JPEG_QUALITY = 75


def encode_jpeg(frame: Frame, max_side_pixels: int) -> bytes:
    """Returns `frame` as a JPEG, scaled down until no side exceeds `max_side_pixels`."""
    factor = max(*frame.size, max_side_pixels) / max_side_pixels
    size = math.ceil(frame.width / factor), math.ceil(frame.height / factor)
    if isinstance(frame, CompressedFrame):
        frame = frame.decode_copy(factor)
    parameters = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    return cv2.imencode(".jpg", frame.to_bgr(size), parameters)[1].tobytes()
