"""Detects that a camera has stopped, at any frame rate."""

from collections import deque

from drci_ros.core.time import DEFAULT_WATCHDOG_TIMEOUT_SECONDS

INTERVAL_HISTORY_LENGTH = 8
# Allows one dropped frame.
TIMEOUT_INTERVAL_COUNT = 2.5


class FeedWatchdog:
    """Times out with the controllers' stop timeout, or later if the camera is slower than that.

    Attributes:
        max_timeout_seconds: Also applies until the frame rate is known.
    """

    def __init__(self, max_timeout_seconds: float) -> None:
        self.max_timeout_seconds = max_timeout_seconds
        self._intervals: deque[float] = deque(maxlen=INTERVAL_HISTORY_LENGTH)
        self._last_frame_seconds: float | None = None

    def add_frame(self, now_seconds: float) -> None:
        if self._last_frame_seconds is not None:
            self._intervals.append(now_seconds - self._last_frame_seconds)
        self._last_frame_seconds = now_seconds

    def compute_timeout(self) -> float:
        """Returns how many seconds may pass without a frame."""
        if not self._intervals:
            return self.max_timeout_seconds
        # The second longest interval covers frames that come in bursts, but not a single outage.
        interval_seconds = sorted(self._intervals)[-2:][0]
        timeout = max(TIMEOUT_INTERVAL_COUNT * interval_seconds, DEFAULT_WATCHDOG_TIMEOUT_SECONDS)
        return min(timeout, self.max_timeout_seconds)
