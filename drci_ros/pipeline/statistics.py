"""Frame rate, latency and dropped frames, for diagnostics."""

from collections import deque
from statistics import median

from drci_ros.core.time import NANOSECONDS_PER_SECOND

GAP_WINDOW_FRAME_COUNT = 100
# A longer gap is a pause of the camera or the bag, and does not count as dropped frames.
MAX_DROP_GAP_NANOSECONDS = NANOSECONDS_PER_SECOND


class FrameStatistics:
    """Cumulative frame counts, and metrics for the interval since the last `flush_metrics`."""

    def __init__(self, now: float) -> None:
        self.processed_count = 0
        self.dropped_count = 0
        self.rejected_count = 0
        self._gaps: deque[int] = deque(maxlen=GAP_WINDOW_FRAME_COUNT)
        self._previous_stamp = 0
        self._interval_start_seconds = now
        self._processing_seconds: list[float] = []
        self._latency_seconds: list[float] = []

    def record_frame(self, stamp: int, publish_stamp: int, processing_seconds: float) -> None:
        """Records a frame captured at `stamp` and published at `publish_stamp`, in nanoseconds."""
        self.processed_count += 1
        self._processing_seconds.append(processing_seconds)
        if stamp:
            self._latency_seconds.append((publish_stamp - stamp) / NANOSECONDS_PER_SECOND)
        gap, self._previous_stamp = stamp - self._previous_stamp, stamp
        if 0 < gap <= MAX_DROP_GAP_NANOSECONDS and gap != stamp:
            self._gaps.append(gap)
            # Images have no sequence number, so drops are inferred from gaps of several periods.
            # The lower quartile estimates the period even if most gaps contain a drop.
            period = sorted(self._gaps)[len(self._gaps) // 4]
            self.dropped_count += max(round(gap / period) - 1, 0)

    def flush_metrics(self, now: float) -> dict[str, str]:
        """Returns the metrics by diagnostic key, and starts a new interval at `now`, in seconds."""
        elapsed_seconds = max(now - self._interval_start_seconds, 1e-9)
        metrics = {
            "rate_hz": f"{len(self._processing_seconds) / elapsed_seconds:.1f}",
            "latency_ms": _format_median_milliseconds(self._latency_seconds),
            "processing_ms": _format_median_milliseconds(self._processing_seconds),
            "processed_frames": str(self.processed_count),
            "dropped_frames": str(self.dropped_count),
            "rejected_frames": str(self.rejected_count),
        }
        self._interval_start_seconds = now
        self._processing_seconds, self._latency_seconds = [], []
        return metrics


def _format_median_milliseconds(durations_seconds: list[float]) -> str:
    return f"{1000 * median(durations_seconds):.1f}" if durations_seconds else "nan"
