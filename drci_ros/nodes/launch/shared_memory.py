"""Cleans up the Fast DDS shared memory of killed processes."""

import fcntl
import glob
import os
from contextlib import ExitStack, suppress

# A Fast DDS participant locks such a file for as long as it owns the segment or port of that name.
LOCK_SUFFIX = "_el"
SEGMENT_LOCK_PATTERN = f"/dev/shm/fast*_{'[0-9a-f]' * 16}{LOCK_SUFFIX}"
PORT_LOCK_PATTERN = f"/dev/shm/fast*_port*{LOCK_SUFFIX}"
# Exceeds a participant's lease, which is 20 s by default.
PORT_RESERVATION_SECONDS = 30.0


def delete_orphaned_segments() -> None:
    """Frees the Fast DDS shared memory that has no process, as `fastdds shm clean` does.

    A killed process leaves tens of megabytes, so repeated crashes would exhaust the memory.
    """
    with ExitStack() as locks:
        for lock_path in _acquire_orphaned_locks(SEGMENT_LOCK_PATTERN, locks):
            with suppress(OSError):
                os.unlink(lock_path)
                os.unlink(lock_path.removesuffix(LOCK_SUFFIX))


def reserve_orphaned_ports() -> ExitStack:
    """Makes Fast DDS skip the ports of killed processes, until the result is closed.

    Until a killed process's lease ends, its peers create and delete the file of its port for each
    message. They can thereby delete the file of a new process with the same port, which then
    receives nothing. Call this at once, because they also delete the lock file within seconds.
    """
    locks = ExitStack()
    _acquire_orphaned_locks(PORT_LOCK_PATTERN, locks)
    return locks


def _acquire_orphaned_locks(pattern: str, locks: ExitStack) -> list[str]:
    """Adds this user's lock files that no process holds to `locks`, and returns their paths."""
    acquired_paths = []
    for path in glob.glob(pattern):
        with suppress(OSError), ExitStack() as stack:
            if os.lstat(path).st_uid == os.geteuid():
                fcntl.flock(stack.enter_context(open(path)), fcntl.LOCK_EX | fcntl.LOCK_NB)
                locks.push(stack.pop_all())
                acquired_paths.append(path)
    return acquired_paths
