"""Decides whether and when a process is restarted, for `drci run` and the launch files."""

import os
import signal

# A node's exit status after an unexpected exception.
CRASH_EXIT_STATUS = os.EX_SOFTWARE
# A process that has not installed its signal handlers yet ends by the stop signal.
STOP_EXIT_STATUSES = (0, -signal.SIGINT, -signal.SIGTERM)
# An invalid setting, a missing package or a usage error, which a restart would repeat.
ERROR_EXIT_STATUSES = (1, 2)
DEFAULT_MIN_RESTART_DELAY_SECONDS = 1.0
# These publish the vehicle's state. Their delay exceeds VEHICLE_STATE_TIMEOUT_SECONDS, so that
# following ends. After a shorter gap it would only hold, and then resume.
MIN_RESTART_DELAY_SECONDS = {"mavros": 3.0, "simulator": 3.0}
MAX_RESTART_DELAY_SECONDS = 30.0
# After a run of this duration, the delay returns to its minimum.
STABLE_RUN_SECONDS = 60.0


class RestartPolicy:
    """Decides whether to restart one process, with exponential backoff.

    Create it when the process first starts. `now` is in monotonic seconds.
    """

    def __init__(self, name: str, now: float) -> None:
        self._name = name
        self._start_time = now
        self._delay_seconds = 0.0

    def schedule_restart(self, exit_status: int, now: float) -> float | None:
        """Returns the delay in seconds, or None if the process must not be restarted."""
        # After a crash, the settings are not the cause of an error. A device may be absent.
        is_first_error = exit_status in ERROR_EXIT_STATUSES and not self._delay_seconds
        if exit_status in STOP_EXIT_STATUSES or is_first_error:
            return None
        if now - self._start_time >= STABLE_RUN_SECONDS:
            self._delay_seconds = 0.0
        min_seconds = MIN_RESTART_DELAY_SECONDS.get(self._name, DEFAULT_MIN_RESTART_DELAY_SECONDS)
        self._delay_seconds = min(
            max(2 * self._delay_seconds, min_seconds), MAX_RESTART_DELAY_SECONDS
        )
        self._start_time = now + self._delay_seconds
        return self._delay_seconds


def describe_exit(name: str, status: int) -> str:
    if status < 0:
        return f"the {name} process was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"the {name} process exited with status {status}"
