"""Finds the cause when telemetry is too slow for following: the link, or this process."""

from collections import deque

from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import Watchdog

# 40% of the requested rate. PX4 slows all streams equally, so the others then also suffice.
MIN_POSITION_RATE_HZ = 8.0
POSITION_INTERVAL_COUNT = 10
# The longest intervals are ignored, so that a brief outage only makes the follow node hold.
IGNORED_INTERVAL_COUNT = 3
# How long discarded telemetry is taken as the cause of a timeout or a low rate.
OVERLOAD_TIMEOUT_SECONDS = 2.2
MAX_POSITION_GAP_SECONDS = 1.0

OVERLOADED = Fault(FaultCode.PROCESS_OVERLOADED, "computer overloaded, telemetry is read late")


class TelemetryHealth:
    """Measures the rate of the position stream, and records when this process was too late."""

    def __init__(self) -> None:
        self._intervals: deque[float] = deque(maxlen=POSITION_INTERVAL_COUNT)
        self._position_watchdog = Watchdog(MAX_POSITION_GAP_SECONDS)
        self._overload_watchdog = Watchdog(OVERLOAD_TIMEOUT_SECONDS)
        self._slow_rate_hz = 0

    def record_position(self, now: float) -> None:
        if self._position_watchdog.was_ever_fed:
            self._intervals.append(now - self._position_watchdog.fed_at)
        self._position_watchdog.feed(now)
        if len(self._intervals) == POSITION_INTERVAL_COUNT:
            shortest = sorted(self._intervals)[:-IGNORED_INTERVAL_COUNT]
            is_slow = sum(shortest) * MIN_POSITION_RATE_HZ > len(shortest)
            self._slow_rate_hz = max(int(len(shortest) / sum(shortest)), 1) if is_slow else 0

    def record_overload(self, now: float) -> None:
        """Call it when telemetry is discarded because it waited too long for this process."""
        self._overload_watchdog.feed(now)

    def is_overloaded(self, now: float) -> bool:
        return self._overload_watchdog.is_fresh(now)

    def find_fault(self, has_timed_out: bool, remedy: str, now: float) -> Fault | None:
        """Returns why following cannot rely on the telemetry.

        Args:
            has_timed_out: Whether the heartbeat or the landed state is stale.
            remedy: What the user must change if the link is too slow.
        """
        has_stopped = not self._position_watchdog.is_fresh(now)
        if self.is_overloaded(now) and (has_timed_out or has_stopped or self._slow_rate_hz):
            return OVERLOADED
        if has_timed_out and has_stopped and self._position_watchdog.was_ever_fed:
            return Fault(FaultCode.TELEMETRY_TIMEOUT, "telemetry has stopped")
        if self._slow_rate_hz:
            rates = f"{self._slow_rate_hz} Hz, needs {MIN_POSITION_RATE_HZ:g}"
            return Fault(FaultCode.TELEMETRY_TOO_SLOW, f"position at {rates}; {remedy}")
        if has_timed_out:
            return Fault(FaultCode.LANDED_STATE_UNKNOWN, "no landed state from the autopilot")
        return None
