"""Finds faults, silent nodes and gaps in the recording from the periodic status messages."""

from collections import defaultdict

from drci_ros.core.log_throttle import get_message_category
from drci_ros.replay.flight.events import EventKind, FlightEvent, Interval, compute_overlap

# Diagnostics and the vehicle state are published at 1 Hz.
STATUS_TIMEOUT_SECONDS = 2.5
# The recorder stores its own status, so a longer time without any message was not recorded.
MIN_RECORDING_GAP_SECONDS = 1.5
# The recorder exits last, so a shorter silence at the end of a flight is a normal shutdown.
MAX_SHUTDOWN_SECONDS = 5.0
RECORDER_SOURCE = "recorder"


class StatusLog:
    """Times are in seconds, and must not decrease.

    Attributes:
        silent_intervals: By source, each status timeout that no recording gap explains.
    """

    def __init__(self) -> None:
        self.events: list[FlightEvent] = []
        self.silent_intervals: dict[str, list[Interval]] = defaultdict(list)
        self.recording_gaps: list[Interval] = []
        self._last_status_seconds: dict[str, float] = {}
        self._active_faults: dict[str, FlightEvent] = {}

    def add_message_interval(self, start: float, end: float) -> None:
        """Takes the times of two consecutive messages on any topics."""
        if end - start > MIN_RECORDING_GAP_SECONDS and RECORDER_SOURCE in self._last_status_seconds:
            self.recording_gaps.append((start, end))
            text = "Nothing was recorded"
            self._add_outage(EventKind.RECORDING_GAP, RECORDER_SOURCE, text, (start, end))

    def add_status(self, seconds: float, source: str, fault_text: str = "") -> None:
        """An empty `fault_text` means that `source` is healthy."""
        self._check_timeout(seconds, source)
        active_fault = self._active_faults.get(source)
        if active_fault:
            if get_message_category(active_fault.text) == get_message_category(fault_text):
                return
            duration = seconds - active_fault.elapsed_seconds
            self.events.append(self._active_faults.pop(source)._replace(duration_seconds=duration))
        if fault_text:
            self._active_faults[source] = FlightEvent(
                seconds, EventKind.FAULT, source, fault_text, is_warning=True
            )

    def finish(self, seconds: float) -> None:
        """Adds the timeouts and faults that last until the final message, at `seconds`."""
        for source, last_seconds in self._last_status_seconds.items():
            if seconds - last_seconds > MAX_SHUTDOWN_SECONDS:
                self._check_timeout(seconds, source)
        self.events += self._active_faults.values()

    def _check_timeout(self, seconds: float, source: str) -> None:
        interval = self._last_status_seconds.get(source, seconds), seconds
        self._last_status_seconds[source] = seconds
        excess_seconds = seconds - interval[0] - STATUS_TIMEOUT_SECONDS
        if excess_seconds > 0 and excess_seconds > compute_overlap(interval, self.recording_gaps):
            self.silent_intervals[source].append(interval)
            self._add_outage(EventKind.SILENT, source, f"The {source} sent no status", interval)

    def _add_outage(self, kind: EventKind, source: str, text: str, interval: Interval) -> None:
        start, end = interval
        self.events.append(
            FlightEvent(start, kind, source, text, is_warning=True, duration_seconds=end - start)
        )
