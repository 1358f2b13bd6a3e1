"""The per-user directory for data that is kept between runs."""

import os
import stat
from pathlib import Path


def find_state_directory() -> Path | None:
    """Returns None unless XDG_STATE_HOME or HOME gives an absolute path. It may not exist yet."""
    state_home = os.environ.get("XDG_STATE_HOME") or Path(os.getenv("HOME", ""), ".local/state")
    directory = Path(state_home, "drci_ros")
    return directory if directory.is_absolute() else None


def create_private_directory(directory: Path) -> None:
    """Raises OSError, also if `directory` exists and another user can write to it."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = directory.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"other users can write to {directory}")
