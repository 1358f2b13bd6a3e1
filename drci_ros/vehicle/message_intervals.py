"""Requests and monitors the rates of the vehicle's telemetry streams."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

CHECK_INTERVAL_SECONDS = 2.0
# A stream that is slow in this many consecutive checks is probably at its maximum rate. It is then
# requested only once in this many checks.
BACKOFF_CHECK_COUNT = 5
# As in MAV_CMD_SET_MESSAGE_INTERVAL.
DISABLED = -1.0
DEFAULT_RATE = 0.0


class MessageStream(NamedTuple):
    component: int
    message_id: int


class MessageIntervalManager:
    """Requests any stream that arrives at less than half of its required rate.

    This recovers from a lost request, an undetected reboot, and another client's request. A stream
    whose required rate is DISABLED is requested to stop whenever it is seen.

    Args:
        request_rate: Called with a stream and its rate in Hz.
        owns_link: Whether to also request each new rate at once, without measuring it first. That
            may reduce the rate of a stream that another client uses. A stream that is no longer
            required then gets its default rate again.
    """

    def __init__(
        self, request_rate: Callable[[MessageStream, float], None], owns_link: bool
    ) -> None:
        self._request_rate = request_rate
        self._owns_link = owns_link
        self._rates: dict[MessageStream, float] = {}
        self._message_counts: Counter[tuple[int, int]] = Counter()
        self._consecutive_due_counts: Counter[MessageStream] = Counter()
        self._checked_at = -math.inf

    def count_message(self, component: int, message_id: int) -> None:
        self._message_counts[component, message_id] += 1

    def maintain_rates(
        self, rates: Mapping[MessageStream, float], connected_at: float, now: float
    ) -> None:
        """Call it periodically while the autopilot is connected, with the required rates in Hz."""
        if connected_at > self._checked_at:
            self._rates = {}
            self._consecutive_due_counts.clear()
        elapsed_seconds = now - self._checked_at
        if rates != self._rates:
            if self._owns_link:
                for stream in self._rates.keys() - rates.keys():
                    self._request_rate(stream, DEFAULT_RATE)
            due_streams = [
                stream
                for stream, rate in rates.items()
                if self._owns_link and rate not in (self._rates.get(stream), DISABLED)
            ]
        elif elapsed_seconds >= CHECK_INTERVAL_SECONDS:
            due_streams = [
                stream
                for stream, rate in rates.items()
                if self._message_counts[stream] < rate * elapsed_seconds / 2
                or (rate == DISABLED and self._message_counts[stream])
            ]
            self._consecutive_due_counts = Counter(
                {stream: self._consecutive_due_counts[stream] for stream in due_streams}
            )
        else:
            return
        for stream in due_streams:
            due_count = self._consecutive_due_counts[stream]
            self._consecutive_due_counts[stream] += 1
            if due_count < BACKOFF_CHECK_COUNT or due_count % BACKOFF_CHECK_COUNT == 0:
                self._request_rate(stream, rates[stream])
        self._message_counts.clear()
        self._rates, self._checked_at = dict(rates), now


def convert_rate_to_interval(rate_hz: float) -> float:
    """Returns microseconds. DISABLED and DEFAULT_RATE are returned unchanged."""
    return round(1e6 / rate_hz) if rate_hz > 0 else rate_hz
