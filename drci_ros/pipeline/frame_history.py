"""Buffers recent frames, so that a box drawn on delayed video can initialise on its own frame."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.frame import Frame
from drci_ros.pipeline.settings import HistorySettings
from drci_ros.tracking.zoom import NO_ZOOM, Zoom

# A message stamped with the current time leads the images by the camera's latency. A larger lead
# means that it uses a different clock.
MAX_STAMP_LEAD_NANOSECONDS = 2 * NANOSECONDS_PER_SECOND
# A message's own frame may have been dropped. A frame within this tolerance replaces it.
STAMP_TOLERANCE_NANOSECONDS = NANOSECONDS_PER_SECOND // 4

MAX_FRAME_COUNT = 300
# The rest of the memory budget keeps the newest frames at full resolution, because most boxes are
# drawn on those.
DOWNSCALED_BUDGET_FRACTION = 0.8
MIN_DOWNSCALED_PIXEL_COUNT = 480 * 270
MIN_DOWNSCALE_FACTOR = 1 / 0.9
BGR_BYTES_PER_PIXEL = 3


@dataclass(frozen=True)
class StampedFrame:
    """A frame with its capture time.

    Attributes:
        stamp: In nanoseconds; 0 if the camera provides none.
        header: An opaque value that is returned to the caller with this frame's result.
        size: The camera's resolution. `frame` is smaller once the history has downscaled it.
        zoom: The known zoom since the first frame.
    """

    frame: Frame
    stamp: int
    header: Any
    size: tuple[int, int]
    zoom: Zoom = NO_ZOOM

    @property
    def stamp_seconds(self) -> float | None:
        return self.stamp / NANOSECONDS_PER_SECOND if self.stamp else None

    @property
    def is_downscaled(self) -> bool:
        return self.frame.size != self.size


def sample_frames(frames: Sequence[StampedFrame], max_count: int) -> list[StampedFrame]:
    """Returns at most `max_count` evenly spaced frames, including the first and the last."""
    indices = np.linspace(0, len(frames) - 1, min(len(frames), max_count))
    return [frames[round(index)] for index in indices]


class FrameHistory:
    """Frames with increasing stamps, limited in age, memory and count.

    The newest frame is always kept, at full resolution.

    Attributes:
        nbytes: The memory that `frames` hold.
    """

    def __init__(self, settings: HistorySettings) -> None:
        self.frames: list[StampedFrame] = []
        self.max_age_nanoseconds = round(settings.history_seconds * NANOSECONDS_PER_SECOND)
        self._max_bytes = settings.history_megabytes * 10**6
        self.nbytes = 0
        self._stamps: list[int] = []
        # The frames before this index are downscaled, or cannot be.
        self._downscale_index = 0

    def add_frame(self, stamped_frame: StampedFrame) -> None:
        """Appends a frame. Call `enforce_limits` once its result has been published."""
        stamps, stamp = self._stamps, stamped_frame.stamp
        if stamps:
            self.frames[-1].frame.release_decoded_pixels()
            # A frame with a zero or duplicate stamp cannot be looked up, so it is discarded.
            min_stamp = max(stamp - self.max_age_nanoseconds, 1)
            if stamp == stamps[-1]:
                self._remove_frame(len(stamps) - 1)
            while stamps and (stamps[0] < min_stamp or stamp < stamps[-1]):
                self._remove_frame(0)
        self.frames.append(stamped_frame)
        stamps.append(stamp)
        self.nbytes += stamped_frame.frame.nbytes

    def enforce_limits(self) -> None:
        """Downscales or drops older frames until the memory and count limits are met."""
        while self._exceeds_full_resolution_budget():
            self._downscale_next_frame()
        while len(self.frames) > 1 and self.nbytes > self._max_bytes:
            if self._downscale_index < len(self.frames) - 1:
                self._downscale_next_frame()
            else:
                self._drop_frame()
        if len(self.frames) > MAX_FRAME_COUNT:
            self._drop_frame()

    def disable_retention(self) -> None:
        """Keeps only the newest frame from now on, for when no delayed selection can arrive."""
        self.max_age_nanoseconds = 0

    def get_frames_since(self, stamp: int) -> list[StampedFrame]:
        """Returns the frame nearest to `stamp`, and all later frames."""
        distances = [abs(entry.stamp - stamp) for entry in self.frames]
        return self.frames[distances.index(min(distances)) :]

    def _exceeds_full_resolution_budget(self) -> bool:
        """Applies only if most frames must be downscaled. A few more would gain little time."""
        frame_count = len(self.frames) - 1 - self._downscale_index
        frame_bytes = self.frames[-1].frame.nbytes
        return (
            frame_count * frame_bytes > (1 - DOWNSCALED_BUDGET_FRACTION) * self._max_bytes
            and self._estimate_frame_count() * frame_bytes > 2 * self._max_bytes
        )

    def _estimate_frame_count(self) -> float:
        """Returns the number of frames in a full history. Needs two frames."""
        period = (self._stamps[-1] - self._stamps[0]) / (len(self._stamps) - 1)
        return self.max_age_nanoseconds / period + 1

    def _downscale_next_frame(self) -> None:
        """Downscales the frame at `_downscale_index`, unless it is small or compressed."""
        available_bytes = DOWNSCALED_BUDGET_FRACTION * (
            self._max_bytes - self.frames[-1].frame.nbytes
        )
        bytes_per_frame = available_bytes / self._estimate_frame_count()
        pixel_count = max(bytes_per_frame / BGR_BYTES_PER_PIXEL, MIN_DOWNSCALED_PIXEL_COUNT)
        entry = self.frames[self._downscale_index]
        frame = entry.frame
        if frame.nbytes > BGR_BYTES_PER_PIXEL * pixel_count and not frame.is_compressed:
            factor = math.sqrt(frame.width * frame.height / pixel_count)
            downscaled = frame.downscale(max(factor, MIN_DOWNSCALE_FACTOR))
            self.frames[self._downscale_index] = replace(entry, frame=downscaled)
            self.nbytes += downscaled.nbytes - frame.nbytes
        self._downscale_index += 1

    def _drop_frame(self) -> None:
        """Removes the frame whose removal leaves the smallest gap between stamps."""
        gaps = list(map(operator.sub, self._stamps[2:], self._stamps))
        self._remove_frame(gaps.index(min(gaps)) + 1 if gaps else 0)

    def _remove_frame(self, index: int) -> None:
        del self._stamps[index]
        self.nbytes -= self.frames.pop(index).frame.nbytes
        self._downscale_index -= index < self._downscale_index
