"""The polling loop that all tests share."""

import time

TIMEOUT_SECONDS = 30
# For a condition that needs several processes to start and to keep up with real time.
LONG_TIMEOUT_SECONDS = 180
POLL_INTERVAL_SECONDS = 0.02


def wait_until(condition, timeout_seconds=TIMEOUT_SECONDS, *, poll=time.sleep, describe=str):
    """Returns the first truthy value of `condition()`, or fails after `timeout_seconds`.

    Args:
        poll: Called with POLL_INTERVAL_SECONDS between checks, for example to spin an executor.
        describe: Returns text for the failure message, such as a process's log.
    """
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s\n{describe()}"
        poll(POLL_INTERVAL_SECONDS)
    return value
