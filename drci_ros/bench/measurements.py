"""The quantities that the speed benchmark measures: time per frame, and start-up cost."""

import math
import subprocess
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drci_ros.core.errors import DrciError

PRINT_PEAK_MEMORY_SCRIPT = """
import os
from drci_ros.core.process_usage import read_peak_megabytes
print(read_peak_megabytes(os.getpid()))
"""


class FrameTiming(NamedTuple):
    """One tracker's timing on one case. A value that an interface does not measure is NaN.

    Attributes:
        frame_seconds: The median time per frame, or the mean where frames are pipelined.
        cpu_seconds: The mean CPU time per frame, over all threads.
        p99_seconds: The 99th percentile of the time per frame.
        core_fraction: The CPU load at `frame_rate`, as a fraction of one core.
        frame_rate: Images per second.
        found_fraction: The fraction of frames in which the target was reported found.
    """

    frame_seconds: float
    cpu_seconds: float
    p99_seconds: float = math.nan
    core_fraction: float = math.nan
    frame_rate: float = math.nan
    found_fraction: float = math.nan

    @classmethod
    def from_latencies(
        cls, latencies_seconds: Sequence[float], cpu_seconds: float, found_fraction: float
    ) -> "FrameTiming":
        median, p99 = np.percentile(latencies_seconds or [math.nan], (50, 99)).tolist()
        return cls(median, cpu_seconds, p99, found_fraction=found_fraction)


class StartupCost(NamedTuple):
    """A new process's time to its first result, and its peak resident memory."""

    startup_seconds: float
    peak_megabytes: float


def measure_script_cost(script: str, *arguments: str) -> StartupCost:
    """Runs `script` in a new Python process, and measures all of it. Raises DrciError."""
    start_time = time.perf_counter()
    command = [sys.executable, "-c", script + PRINT_PEAK_MEMORY_SCRIPT, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise DrciError(
            f"a benchmark process exited with status {process.returncode}:\n{process.stderr}"
        )
    return StartupCost(time.perf_counter() - start_time, float(process.stdout.split()[-1]))
