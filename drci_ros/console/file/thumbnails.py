"""Evenly spaced crops around the tracked box, in which a drift is visible."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.tracking.crops import extract_crop
from drci_ros.tracking.drawing import FOUND_COLOUR, draw_box
from drci_ros.tracking.result import Result

THUMBNAIL_SIDE_PIXELS = 128
# The crop's side, as a multiple of the box's longer side.
CONTEXT_FACTOR = 1.8
MAX_STORED_COUNT = 256
SHOWN_COUNT = 12
# BGR. The page's colour for a lost target.
LOST_BOX_COLOUR = (44, 199, 255)


class Thumbnail(NamedTuple):
    result: Result
    jpeg: bytes


class ThumbnailStore:
    """Crops during tracking, so it needs no seek. Its memory is bounded. Not thread-safe."""

    def __init__(self) -> None:
        self._thumbnails: dict[int, Thumbnail] = {}
        self._interval_frames = 1

    def add_frame(self, frame_index: int, frame: Frame, result: Result, is_first: bool) -> None:
        """Args: is_first: Whether the frame has a selection, which is kept off the interval too."""
        if frame_index % self._interval_frames and not is_first:
            return
        self._thumbnails[frame_index] = Thumbnail(result, _encode_thumbnail(frame, result))
        while len(self._thumbnails) > MAX_STORED_COUNT:
            self._interval_frames *= 2
            self._thumbnails = {
                index: thumbnail
                for index, thumbnail in self._thumbnails.items()
                if index % self._interval_frames == 0
            }

    def remove_outdated(self, get_result: Callable[[int], object]) -> None:
        """Removes each thumbnail whose result differs from `get_result(frame_index)`."""
        self._thumbnails = {
            index: thumbnail
            for index, thumbnail in self._thumbnails.items()
            if thumbnail.result == get_result(index)
        }
        if not self._thumbnails:
            self._interval_frames = 1

    def select_evenly(self) -> dict[int, Thumbnail]:
        indices = sorted(self._thumbnails)
        positions = np.linspace(0, len(indices) - 1, min(len(indices), SHOWN_COUNT)).round()
        return {indices[int(each)]: self._thumbnails[indices[int(each)]] for each in positions}

    def get_jpeg(self, frame_index: int) -> bytes | None:
        thumbnail = self._thumbnails.get(frame_index)
        return thumbnail.jpeg if thumbnail else None


def _encode_thumbnail(frame: Frame, result: Result) -> bytes:
    box, side = result.box, THUMBNAIL_SIDE_PIXELS
    step = CONTEXT_FACTOR * max(box.w, box.h) / side
    image = np.ascontiguousarray(extract_crop(frame, box.centre, step, side)[..., :3])
    outline = Box.from_centre(side / 2, side / 2, box.w / step, box.h / step)
    draw_box(image, outline, FOUND_COLOUR if result.found else LOST_BOX_COLOUR, 2)
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
