"""Records which command wrote a file, with a digest of the contents that reveals later edits.

The record is an extended attribute of the file. For a file system without extended attributes,
such as a memory card's exFAT, it is a file in the user's state directory.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from drci_ros.core.state_directory import find_state_directory

ATTRIBUTE_NAME = "user.drci.output"
READ_CHUNK_BYTES = 2**20


class OutputRecord(NamedTuple):
    command_name: str
    digest: str


def compute_file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(READ_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def write_output_record(temporary_path: Path, destination: Path, command_name: str) -> None:
    """Records the contents of `temporary_path`, which the caller then renames to `destination`."""
    record = f"{command_name} {compute_file_digest(temporary_path)}".encode()
    try:
        os.setxattr(temporary_path, ATTRIBUTE_NAME, record)
    except OSError:
        # Without a record the output is still valid, but replacing it requires --force.
        with suppress(OSError):
            state_path = _get_state_path(destination)
            # The console stores its key only in a directory that other users cannot write.
            state_path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            state_path.parent.mkdir(exist_ok=True)
            state_path.write_bytes(record)


def read_output_record(path: Path) -> OutputRecord | None:
    try:
        record = os.getxattr(path, ATTRIBUTE_NAME)
    except OSError:
        try:
            record = _get_state_path(path).read_bytes()
        except OSError:
            return None
    command_name, _, digest = record.decode(errors="replace").partition(" ")
    return OutputRecord(command_name, digest)


def _get_state_path(path: Path) -> Path:
    """Raises OSError if the user has no state directory."""
    if not (state_directory := find_state_directory()):
        raise FileNotFoundError("neither XDG_STATE_HOME nor HOME is an absolute path")
    name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
    return state_directory / "outputs" / name
