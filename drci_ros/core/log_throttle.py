"""Limits each cause of a warning to one log entry per LOG_INTERVAL_SECONDS."""

import re

from drci_ros.core.faults import Fault, FaultKey

LOG_INTERVAL_SECONDS = 10.0


def get_message_category(message: str) -> str:
    """Strips the numbers from external text that has no FaultCode: FFmpeg's, or a bag's."""
    return re.sub(r"-?\d[\d.e+-]*", "", message)


class LogThrottle:
    """Throttles each `Fault.key` independently."""

    def __init__(self) -> None:
        self._expiry_times: dict[FaultKey, float] = {}

    def should_log(self, fault: Fault, now: float) -> bool:
        """Returns whether to log `fault` at `now`, in seconds, and if so starts its interval."""
        self._expiry_times = {key: time for key, time in self._expiry_times.items() if time > now}
        if fault.key in self._expiry_times:
            return False
        self._expiry_times[fault.key] = now + LOG_INTERVAL_SECONDS
        return True
