"""A token bucket."""

from time import monotonic


class RateLimit:
    """Allows `rate_hz` events per second on average, and `burst_count` events at once."""

    def __init__(self, rate_hz: float, burst_count: int) -> None:
        self._rate_hz = rate_hz
        self._burst_count = burst_count
        self._available_count = float(burst_count)
        self._updated_at = monotonic()

    def try_acquire(self) -> bool:
        """Counts one event and returns True, unless it would exceed the limit."""
        now = monotonic()
        refill_count = (now - self._updated_at) * self._rate_hz
        self._available_count = min(self._available_count + refill_count, self._burst_count)
        self._updated_at = now
        if self._available_count < 1:
            return False
        self._available_count -= 1
        return True
