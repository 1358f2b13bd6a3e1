"""Keeps a console's token and port across restarts, so that an open page can reconnect."""

import hashlib
import hmac
import os
import secrets
import stat
import tempfile
from contextlib import suppress
from pathlib import Path

from drci_ros.console.access import TOKEN_BYTES, generate_token
from drci_ros.console.address import LINK_PREFIX, MAX_PORT, Address
from drci_ros.core.errors import SettingError
from drci_ros.core.state_directory import create_private_directory, find_state_directory

KEY_FILE_NAME = "console.key"
KEY_BYTES = 32
OTHER_USERS_PERMISSIONS = stat.S_IRWXG | stat.S_IRWXO


class LinkStore:
    """Derives the token from a per-user key.

    Args:
        tracker_id: Differs between trackers, so that a page never reconnects to another aircraft.

    Attributes:
        is_persistent: False if no directory can hold the key. The token is then random.
    """

    def __init__(self, tracker_id: str, address: Address) -> None:
        self.token = generate_token()
        self._port_path: Path | None = None
        for directory in _list_state_directories():
            with suppress(OSError):
                digest = hmac.digest(_load_key(directory), tracker_id.encode(), "sha256")
                self.token = digest[:TOKEN_BYTES].hex()
                name = hashlib.sha256(f"{tracker_id} {address}".encode()).hexdigest()[:16]
                self._port_path = directory / f"console-{name}.port"
                break
        self.is_persistent = self._port_path is not None

    def take_port(self) -> int | None:
        """Returns the port that the last run saved, and deletes it."""
        port = 0
        if self._port_path:
            with suppress(OSError, ValueError):
                port = int(self._port_path.read_text())
        self.save_port(None)
        return port if 0 < port <= MAX_PORT else None

    def save_port(self, port: int | None) -> None:
        """Call it with the port while a page is open, and with None after the last has closed."""
        if self._port_path:
            with suppress(OSError):
                if port is None:
                    self._port_path.unlink()
                else:
                    self._port_path.write_text(str(port))


def write_link_file(path: Path, text: str) -> None:
    """Writes a file that only this user can read, or replaces an old link. Raises SettingError."""
    try:
        if os.path.lexists(path):
            if not _is_link_file(path):
                raise SettingError(f"console_link_file {path} exists and does not contain a link")
            path.unlink()
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(text)
    except OSError as error:
        raise SettingError(f"cannot write console_link_file {path}: {error.strerror}") from error


def _is_link_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        # A power loss can leave it empty.
        return file.read(len(LINK_PREFIX)) in (LINK_PREFIX.encode(), b"")


def _list_state_directories() -> list[Path]:
    """The last one serves a user whose home directory is missing or read-only."""
    directories = [
        find_state_directory(),
        Path(os.environ.get("TMPDIR") or "/tmp", f"drci_ros-{os.geteuid()}"),
    ]
    return [directory for directory in directories if directory and directory.is_absolute()]


def _load_key(directory: Path) -> bytes:
    """Creates the key if it is missing, truncated or readable by other users. Raises OSError."""
    create_private_directory(directory)
    path = directory / KEY_FILE_NAME
    with suppress(FileNotFoundError):
        status = path.stat()
        if status.st_size == KEY_BYTES and not status.st_mode & OTHER_USERS_PERMISSIONS:
            return path.read_bytes()
        path.unlink()
    with tempfile.NamedTemporaryFile(dir=directory, buffering=0) as file:
        file.write(secrets.token_bytes(KEY_BYTES))
        os.fsync(file.fileno())
        # Unlike a rename, a link keeps the key of a process that started at the same time.
        with suppress(FileExistsError):
            os.link(file.name, path)
    return path.read_bytes()
