"""Detects live frames that were delayed in a buffer."""

import math

# How long frames must arrive at the stream's rate before they are accepted. A stream starts with
# a burst of buffered frames. So does one that resumes after a stall, possibly with new timestamps.
SETTLING_TIME_SECONDS = 0.3
STALL_FRAME_PERIODS = 3
# The fraction by which the camera's clock may run slow. 29.97 Hz declared as 30 Hz is 0.001.
MAX_CLOCK_DRIFT = 0.002


class LateFrameFilter:
    """Rejects frames that were delayed in a buffer, using the stream's timestamps.

    The offset between the camera's clock and ours is unknown, so lag is measured relative to the
    smallest observed value of `arrival_time - stream_time`.
    """

    def __init__(self, max_lag_seconds: float) -> None:
        self._max_lag_seconds = max_lag_seconds
        self._min_offset = math.inf
        self._last_stream_time = math.inf
        self._last_arrival_time = 0.0
        self._last_interval = 0.0
        self._settling_start_offset = math.inf
        self._settling_start_time = 0.0
        self._is_settled = False

    def accept_frame(self, arrival_time: float, stream_time: float) -> bool:
        """Updates the filter with a frame's times, and returns whether the frame is on time."""
        offset, interval = arrival_time - stream_time, arrival_time - self._last_arrival_time
        has_restarted = stream_time < self._last_stream_time
        has_stalled = interval > max(
            SETTLING_TIME_SECONDS, STALL_FRAME_PERIODS * self._last_interval
        )
        self._last_arrival_time, self._last_stream_time = arrival_time, stream_time
        if has_restarted:
            self._last_interval, self._min_offset = 0.0, offset
        else:
            self._last_interval = interval
            self._min_offset = min(offset, self._min_offset + MAX_CLOCK_DRIFT * interval)
        offset_change = abs(offset - self._settling_start_offset)
        is_unstable = not self._is_settled and offset_change > self._max_lag_seconds
        if has_restarted or has_stalled or is_unstable:
            self._settling_start_offset, self._settling_start_time = offset, arrival_time
        self._is_settled = arrival_time - self._settling_start_time >= SETTLING_TIME_SECONDS
        return self._is_settled and offset - self._min_offset <= self._max_lag_seconds
