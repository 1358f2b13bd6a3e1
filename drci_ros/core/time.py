"""Clock readings, and the watchdog that detects stale inputs. Neither reads a clock itself."""

import math
from typing import NamedTuple

NANOSECONDS_PER_SECOND = 10**9
# With one control period and the link's latency added, a stop still occurs within 300 ms.
DEFAULT_WATCHDOG_TIMEOUT_SECONDS = 0.22


class ClockReading(NamedTuple):
    """One instant on two clocks.

    Attributes:
        ros_seconds: The clock of message stamps, which may jump or pause.
        monotonic_seconds: The clock for timeouts.
    """

    ros_seconds: float
    monotonic_seconds: float


class Watchdog:
    """Times out when more than `timeout_seconds` have passed since the last `feed`.

    Attributes:
        fed_at: The monotonic time of the last `feed`; -inf before the first and after `reset`.
    """

    def __init__(self, timeout_seconds: float = DEFAULT_WATCHDOG_TIMEOUT_SECONDS) -> None:
        self.fed_at = -math.inf
        self.timeout_seconds = timeout_seconds

    @property
    def was_ever_fed(self) -> bool:
        """Whether `feed` was called since construction or the last `reset`."""
        return self.fed_at > -math.inf

    def feed(self, monotonic_seconds: float) -> None:
        self.fed_at = monotonic_seconds

    def reset(self) -> None:
        """Returns to the initial, timed-out state."""
        self.fed_at = -math.inf

    def is_fresh(self, monotonic_seconds: float) -> bool:
        return monotonic_seconds - self.fed_at <= self.timeout_seconds
