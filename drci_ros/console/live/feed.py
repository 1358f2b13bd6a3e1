"""The newest frame and its JPEGs, which all viewers share."""

import math
import time
from dataclasses import dataclass, field

from drci_ros.console.jpeg import encode_jpeg
from drci_ros.console.live.backend import FrameUpdate
from drci_ros.control.limits import clamp_value

# The share of one core for encoding. A slow computer therefore sends fewer frames.
ENCODING_CPU_FRACTION = 0.045
ENCODING_INTERVAL_LIMITS_SECONDS = (1 / 35, 1 / 5)
# Encoding may start this early, so that waiting for the next frame does not lower the rate.
ENCODING_SLACK_SECONDS = 0.04
# The images have stopped after this many frame intervals, within these limits.
IMAGE_TIMEOUT_INTERVAL_COUNT = 2.5
IMAGE_TIMEOUT_LIMITS_SECONDS = (1.0, 5.0)
REPEATED_IMAGE_TIMEOUT_SECONDS = 2.0


@dataclass(eq=False)
class LiveFrame:
    """The page refers to a frame by `frame_id`, because stamps may be zero or repeat."""

    frame_id: int
    update: FrameUpdate
    received_at: float
    jpegs_by_max_side: dict[int, bytes] = field(default_factory=dict)


class Feed:
    """`now` is in monotonic seconds."""

    def __init__(self) -> None:
        self.newest_frame: LiveFrame | None = None
        self._frame_interval_seconds = 0.0
        self._next_encoding_time = -math.inf
        self._last_jpeg = b""
        self._repeat_start_time = self._repeat_end_time = 0.0

    @property
    def is_repeating(self) -> bool:
        """Whether the camera repeats one image. The tracker detects that only during a track."""
        return self._repeat_end_time - self._repeat_start_time > REPEATED_IMAGE_TIMEOUT_SECONDS

    def add_frame(self, update: FrameUpdate, now: float) -> None:
        previous = self.newest_frame
        received_at = now
        if previous and previous.update.report.stamped_frame is update.report.stamped_frame:
            received_at = previous.received_at  # A selection reports the same image again.
        elif previous:
            self._frame_interval_seconds = now - previous.received_at
        self.newest_frame = LiveFrame(previous.frame_id + 1 if previous else 1, update, received_at)

    def has_images(self, now: float) -> bool:
        timeout_seconds = clamp_value(
            IMAGE_TIMEOUT_INTERVAL_COUNT * self._frame_interval_seconds,
            *IMAGE_TIMEOUT_LIMITS_SECONDS,
        )
        return bool(self.newest_frame and now - self.newest_frame.received_at < timeout_seconds)

    def get_jpeg(self, frame: LiveFrame, max_side_pixels: int, now: float) -> bytes | None:
        """Returns None if encoding `frame` now would exceed ENCODING_CPU_FRACTION."""
        if max_side_pixels not in frame.jpegs_by_max_side and now >= self._next_encoding_time:
            start_cpu_seconds = time.thread_time()
            image = frame.update.report.stamped_frame.frame
            frame.jpegs_by_max_side[max_side_pixels] = jpeg = encode_jpeg(image, max_side_pixels)
            if jpeg != self._last_jpeg:
                self._last_jpeg, self._repeat_start_time = jpeg, frame.received_at
            self._repeat_end_time = frame.received_at
            interval_seconds = (time.thread_time() - start_cpu_seconds) / ENCODING_CPU_FRACTION
            start_time = max(self._next_encoding_time, now - ENCODING_SLACK_SECONDS)
            self._next_encoding_time = start_time + clamp_value(
                interval_seconds, *ENCODING_INTERVAL_LIMITS_SECONDS
            )
        return frame.jpegs_by_max_side.get(max_side_pixels)
