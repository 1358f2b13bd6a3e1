"""Reads the CPU time and the memory of processes, on Linux."""

import ctypes
import re
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class MemoryUsage(NamedTuple):
    """The proportional set size, which divides shared pages between processes, and the RSS."""

    pss_megabytes: float
    rss_megabytes: float


def read_cpu_seconds(pid: int) -> float:
    """Returns the CPU time of all threads. /proc would give a resolution of only 10 ms."""
    clock_id = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock_id)):
        raise ProcessLookupError(f"process {pid} has exited")
    return time.clock_gettime(clock_id.value)


def read_peak_megabytes(pid: int) -> float:
    """Returns the peak resident set size. Unlike getrusage, it excludes the parent's memory."""
    return _parse_megabytes(Path(f"/proc/{pid}/status").read_text(), "VmHWM")


def read_memory_usage(pid: int) -> MemoryUsage:
    text = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return MemoryUsage(_parse_megabytes(text, "Pss"), _parse_megabytes(text, "Rss"))


def read_process_name(pid: int) -> str:
    """Returns the Python module or script that the process runs, or else its executable."""
    executable, *arguments = Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
    if Path(executable).name.startswith("python"):
        executable = next(argument for argument in arguments if not argument.startswith("-"))
    return Path(executable).name


def list_process_tree(root_pid: int) -> list[int]:
    """Returns `root_pid` and the ids of its descendants, parents first."""
    child_pids = defaultdict(list)
    for pid in sorted(int(path.name) for path in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):  # The process has exited.
            # The state and the parent follow the command name, which may contain any character.
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
            child_pids[int(fields[1])].append(pid)
    pids = [root_pid]
    for pid in pids:
        pids += child_pids[pid]
    return pids


def _parse_megabytes(text: str, key: str) -> float:
    (kibibytes,) = re.findall(rf"^{key}:\s*(\d+)", text, re.MULTILINE)
    return int(kibibytes) * 1024 / 1e6
