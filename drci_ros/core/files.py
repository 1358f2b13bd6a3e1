"""File utilities: natural sort order, size-limited reads and atomic writes."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

from drci_ros.core.errors import DrciError, OutputError, TextError
from drci_ros.core.output_guard import get_active_guard
from drci_ros.core.output_records import write_output_record


def resolve_path(path: Path) -> Path:
    """Like `Path.resolve`, but does not raise RuntimeError on a symlink loop."""
    return Path(os.path.realpath(path))


def get_natural_sort_key(name: str) -> tuple[list[Decimal | str], str]:
    """Returns a key that compares the numbers in `name` by value, so 2 sorts before 10."""
    # A name that is a single decimal is a timestamp. Elsewhere a dot separates integers.
    text = name.lower()
    parts = ["", text] if re.fullmatch(r"\d+\.\d+", text) else re.split(r"(\d+)", text)
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)], name


def check_file_size(path: Path, max_bytes: int, error_type: type[DrciError]) -> Path:
    """Returns `path` if it is a regular file of at most `max_bytes`, else raises `error_type`."""
    status = path.stat()
    # A device or a pipe reports no size, and may never reach end of file.
    if not stat.S_ISREG(status.st_mode):
        raise error_type(f"{path} is not a regular file")
    if status.st_size > max_bytes:
        raise error_type(f"{path} is larger than the limit of {max_bytes // 2**20} MiB")
    return path


def read_text(path: Path, max_bytes: int) -> str:
    """Reads a UTF-8 file of at most `max_bytes`. Raises TextError."""
    check_file_size(path, max_bytes, TextError)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TextError(f"{path} is not UTF-8 text; save it as UTF-8") from error


@contextmanager
def write_file_atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` only if the block succeeds.

    Raises:
        OutputError: If `path` is not writable, or the active OutputGuard protects it.
    """
    destination = resolve_path(path)
    if path.exists() and not path.is_file():
        raise OutputError(f"cannot write {path}: it exists and is not a regular file")
    # The suffix stays last, because video writers select the container by suffix.
    temporary_name = f".{destination.stem}.{os.getpid()}.partial{path.suffix}"
    temporary_path = destination.with_name(temporary_name)
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        temporary_path.touch()
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error
    try:
        yield temporary_path
        _prepare_replacement(temporary_path, destination)
        temporary_path.replace(destination)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Writes `text` atomically, as UTF-8. Raises OutputError."""
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


@contextmanager
def write_directory_atomically(path: Path, *, deletes_stale_files: bool = True) -> Iterator[Path]:
    """Yields a directory path to create and fill, which becomes `path` if the block succeeds.

    In an existing directory, it replaces the files of the same names. Without an active
    OutputGuard, that directory must be empty.

    Args:
        deletes_stale_files: Whether to delete the command's other outputs at the top level.
    """
    destination, guard = resolve_path(path), get_active_guard()
    if destination.exists() and not (destination.is_dir() and (guard or not os.listdir(path))):
        raise OutputError(f"{path} already exists; delete it or choose another output path")
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        staging_directory = TemporaryDirectory(".partial", ".", destination.parent)
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror}") from error
    with staging_directory:
        temporary_path = Path(staging_directory.name, destination.name)
        yield temporary_path
        destinations = {
            file_path: destination / file_path.relative_to(temporary_path)
            for file_path in filter(Path.is_file, temporary_path.rglob("*"))
        }
        for file_path, file_destination in destinations.items():
            _prepare_replacement(file_path, file_destination)
        if not destination.exists():
            temporary_path.rename(destination)
            return
        for file_path, file_destination in destinations.items():
            file_destination.parent.mkdir(parents=True, exist_ok=True)
            file_path.replace(file_destination)
        if guard and deletes_stale_files:
            for stale_path in set(destination.iterdir()) - set(destinations.values()):
                if stale_path.is_file() and not guard.find_conflict(stale_path):
                    stale_path.unlink()


def _prepare_replacement(temporary_path: Path, destination: Path) -> None:
    """Checks `destination` again, because it may have changed since the command started."""
    if guard := get_active_guard():
        if not guard.force and (conflict := guard.find_conflict(destination)):
            kept_path = destination.with_stem(f"{destination.stem}.new-{os.getpid()}")
            temporary_path.rename(kept_path)
            raise OutputError(f"{destination} {conflict}, so the new output is in {kept_path}")
        write_output_record(temporary_path, destination, guard.command_name)
    with temporary_path.open("rb") as file:
        os.fsync(file.fileno())
