"""Detects a reported zoom that the images do not show, because it is early or wrong."""

import math
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.frame import Frame

THUMBNAIL_SIZE = (96, 64)
# The oldest reference must precede a zoom whose report is late.
REFERENCE_INTERVAL_NANOSECONDS = NANOSECONDS_PER_SECOND // 4
REFERENCE_COUNT = 3
# As a log ratio. The tracker recovers from a smaller error by itself.
MIN_VERIFIED_ZOOM = 0.2
# Of the phase correlation without the zoom, where a perfect match gives 1.
MIN_RESPONSE = 0.4
MIN_RESPONSE_RATIO = 2.0

_WINDOW = cv2.createHanningWindow(THUMBNAIL_SIZE, cv2.CV_32F)


class _Reference(NamedTuple):
    stamp: int
    focal_length: float
    thumbnail: FloatArray


class ZoomVerifier:
    """Each `focal_length` is in image widths."""

    def __init__(self) -> None:
        self._references: deque[_Reference] = deque(maxlen=REFERENCE_COUNT)

    def add_frame(self, frame: Frame, stamp: int, focal_length: float) -> None:
        references = self._references
        if not references or abs(stamp - references[-1].stamp) >= REFERENCE_INTERVAL_NANOSECONDS:
            references.append(_Reference(stamp, focal_length, _create_thumbnail(frame)))

    def clear_references(self) -> None:
        self._references.clear()

    def is_zoom_absent(self, frame: Frame, focal_length: float) -> bool:
        """Whether `frame` clearly has the scale of an earlier frame with another focal length."""
        reference = self._references[0]
        factor = focal_length / reference.focal_length
        if abs(math.log(factor)) < MIN_VERIFIED_ZOOM:
            return False
        wide, narrow = reference.thumbnail, _create_thumbnail(frame)
        if (response := _correlate_thumbnails(wide, narrow)) < MIN_RESPONSE:
            return False
        if factor < 1:
            wide, narrow, factor = narrow, wide, 1 / factor
        width, height = THUMBNAIL_SIZE
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), 0, factor)
        magnified = cv2.warpAffine(wide, matrix, THUMBNAIL_SIZE)
        return response > MIN_RESPONSE_RATIO * _correlate_thumbnails(magnified, narrow)


def _create_thumbnail(frame: Frame) -> FloatArray:
    width, height = THUMBNAIL_SIZE
    luma = frame.sample_luma((2 * width, 2 * height))
    return cv2.resize(luma, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)


def _correlate_thumbnails(first: FloatArray, second: FloatArray) -> float:
    return float(cv2.phaseCorrelate(first - first.mean(), second - second.mean(), _WINDOW)[1])
