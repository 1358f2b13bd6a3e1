"""A rate-limited queue of STATUSTEXT messages for the pilot."""

import math
import textwrap
from collections import deque
from collections.abc import Callable

from drci_ros.vehicle.dialect import SendCallback, mav

# The field has 50 bytes, but MAVROS adds a null terminator and cannot send chunked texts.
MAX_LINE_LENGTH = 49
MAX_LINES_PER_TEXT = 4
# A burst would overflow the five-message queue of MAVROS, and congest a telemetry radio.
LINE_INTERVAL_SECONDS = 0.1
MAX_QUEUED_LINE_COUNT = 30


def send_status_text(send_message: SendCallback, severity: int, line: str) -> None:
    send_message(mav.MAVLink_statustext_message(severity, line.encode()))


class StatusTextQueue:
    """`send_line` is called with a MAV_SEVERITY and one line of ASCII text."""

    def __init__(self, send_line: Callable[[int, str], None]) -> None:
        self._send_line = send_line
        self._sent_at = -math.inf
        self._queue: deque[tuple[int, str]] = deque(maxlen=MAX_QUEUED_LINE_COUNT)

    def enqueue_text(self, text: str, is_warning: bool) -> None:
        # NOTICE is the lowest severity that QGroundControl reads aloud.
        severity = mav.MAV_SEVERITY_WARNING if is_warning else mav.MAV_SEVERITY_NOTICE
        ascii_text = text.encode("ascii", "replace").decode()
        lines = textwrap.wrap(
            ascii_text, MAX_LINE_LENGTH, max_lines=MAX_LINES_PER_TEXT, placeholder="..."
        )
        self._queue.extend((severity, line) for line in lines)

    def run_cycle(self, now: float) -> None:
        """Sends the next line if it is due. Call it periodically."""
        if self._queue and now - self._sent_at >= LINE_INTERVAL_SECONDS:
            self._sent_at = now
            self._send_line(*self._queue.popleft())
