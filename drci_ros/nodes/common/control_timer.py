"""The timer of the flight process's control cycles."""

import math
from collections.abc import Callable

from drci_ros.nodes.common.event_loop import MonotonicTimer

# For a controller that sends nothing. The cycle then only updates diagnostics and detects stalls.
IDLE_PERIOD_SECONDS = 0.2
# Orders two calls within one wake-up.
INPUT_ADVANCE_SECONDS = 2e-5


class ControlTimer(MonotonicTimer):
    """Fires at multiples of its period, so that timers share wake-ups.

    A wake-up costs more CPU time than a control cycle.

    Args:
        is_input: Whether to fire before the other timers that are due at the same time.
    """

    def __init__(
        self, period_seconds: float, callback: Callable[[], object], is_input: bool = False
    ) -> None:
        self._advance_seconds = INPUT_ADVANCE_SECONDS if is_input else 0.0
        super().__init__(period_seconds, callback)

    def start(self) -> None:
        if self._handle is None:
            self._due_time = self._get_previous_due_time() + self._period_seconds
            self._handle = self._loop.call_at(self._due_time, self._fire)

    def set_period(self, period_seconds: float) -> None:
        if period_seconds != self._period_seconds:
            self._period_seconds = period_seconds
            self.cancel()
            self.start()

    def _fire(self) -> None:
        # Missed calls are skipped without a change of phase.
        self._due_time = max(self._due_time, self._get_previous_due_time())
        super()._fire()

    def _get_previous_due_time(self) -> float:
        now = self._loop.time()
        return now - math.fmod(now + self._advance_seconds, self._period_seconds)
