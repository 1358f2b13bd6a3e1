"""Extracts the ZIP files that labelling tools export, for the lifetime of the process."""

import atexit
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from lzma import LZMAError
from pathlib import Path
from tempfile import mkdtemp
from zipfile import BadZipFile, ZipFile, ZipInfo

from drci_ros.core.errors import DrciError, LabelError
from drci_ros.core.files import check_file_size, resolve_path
from drci_ros.datasets.coco import MAX_JSON_BYTES
from drci_ros.datasets.delimited_text import MAX_LABEL_BYTES
from drci_ros.datasets.directories import (
    FRAME_DIRECTORY_NAMES,
    MAX_DIRECTORY_DEPTH,
    VIDEO_SUFFIXES,
)
from drci_ros.datasets.label_origin import ARCHIVE_FILENAME
from drci_ros.images.video import IMAGE_SUFFIXES, MAX_IMAGE_BYTES

MAX_ARCHIVE_BYTES = 32 * 2**30
MAX_MEMBER_COUNT = 10**6
MEDIA_SUFFIXES = VIDEO_SUFFIXES + IMAGE_SUFFIXES
# Other files are not extracted.
MAX_BYTES_BY_SUFFIX = (
    dict.fromkeys((".txt", ".csv", ".tsv", ".xml", ".yaml", ".yml", ".label"), MAX_LABEL_BYTES)
    | dict.fromkeys(IMAGE_SUFFIXES, MAX_IMAGE_BYTES)
    | dict.fromkeys(VIDEO_SUFFIXES, MAX_ARCHIVE_BYTES)
    | {".json": MAX_JSON_BYTES}
)
# RuntimeError is a password or an unsupported compression method.
ZIP_ERRORS = (BadZipFile, EOFError, LZMAError, OSError, RuntimeError, ValueError, zlib.error)

_archives_by_directory: dict[Path, Path] = {}


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and not path.is_dir()


@contextmanager
def open_archive(path: Path) -> Iterator[Path]:
    """Yields a directory with the contents of a ZIP file, or else `path`. Raises DrciError.

    The directory outlasts the block, because frames are read on demand. Errors of the block name
    the ZIP file instead of the directory.
    """
    try:
        yield _extract_archive_once(path) if is_archive(path) else path
    except DrciError as error:
        error.args = (restore_archive_paths(str(error)),)
        raise


def restore_archive_paths(message: str) -> str:
    for directory, archive_path in _archives_by_directory.items():
        message = message.replace(str(directory), str(archive_path))
    return message


def get_original_path(path: Path) -> Path:
    """Returns `ARCHIVE/MEMBER` for an extracted file, and the target for a linked one."""
    if not find_source_archive(path):
        return path
    return Path(restore_archive_paths(str(resolve_path(path))))


def find_source_archive(path: Path) -> Path | None:
    """Returns the ZIP file that `path` was extracted from, if any."""
    items = _archives_by_directory.items()
    return next((archive for directory, archive in items if path.is_relative_to(directory)), None)


def is_linked_to_archive(path: Path) -> bool:
    """Whether `path` stands for a file that is beside a ZIP file, and not in it."""
    return bool(find_source_archive(path) and not find_source_archive(resolve_path(path)))


def _extract_archive_once(path: Path) -> Path:
    """A command may read its data several times, and each copy would stay in TMPDIR."""
    status = check_file_size(path, MAX_ARCHIVE_BYTES, LabelError).stat()
    return _extract_archive(path, (status.st_ino, status.st_size, status.st_mtime_ns))


@cache
def _extract_archive(path: Path, _file_version: tuple[int, int, int]) -> Path:
    """`_file_version` only invalidates the cache."""
    parent_directory = resolve_path(Path(mkdtemp(prefix="drci-")))
    atexit.register(shutil.rmtree, parent_directory, ignore_errors=True)
    # The name must not be random: it selects the validation clips, and names sequences.
    directory = parent_directory / (path.stem.lstrip(".") or "archive")
    try:
        directory.mkdir()
        with ZipFile(path) as archive:
            members = _select_members(archive, path, shutil.disk_usage(directory).free)
            archive.extractall(directory, members)
    except ZIP_ERRORS as error:
        if isinstance(error, DrciError):
            raise
        raise LabelError(f"cannot extract {path}: {error}") from error
    _archives_by_directory[directory] = path
    if not any(member.filename.lower().endswith(MEDIA_SUFFIXES) for member in members):
        _link_sibling_media(path, directory)
    return directory


def _select_members(archive: ZipFile, path: Path, free_bytes: int) -> list[ZipInfo]:
    """Checks the declared sizes, which `ZipFile` never exceeds. Raises LabelError."""
    if len(archive.infolist()) > MAX_MEMBER_COUNT:
        raise LabelError(f"{path} is over the limit of {MAX_MEMBER_COUNT:,} files")
    members = []
    for member in archive.infolist():
        # Windows PowerShell writes backslashes.
        member.filename = name = member.filename.replace("\\", "/")
        max_bytes = MAX_BYTES_BY_SUFFIX.get(os.path.splitext(name)[1].lower())
        if not max_bytes or name.startswith("__MACOSX/"):
            continue
        if member.file_size > max_bytes:
            raise LabelError(f"{path}/{name} is larger than the limit of {max_bytes >> 20} MiB")
        if name.count("/") > MAX_DIRECTORY_DEPTH:
            raise LabelError(f"{path} is more than {MAX_DIRECTORY_DEPTH} directories deep")
        members.append(member)
    total_bytes = sum(member.file_size for member in members)
    if total_bytes > min(MAX_ARCHIVE_BYTES, free_bytes):
        raise LabelError(
            f"{path} contains {total_bytes >> 20:,} MiB, but the limit is "
            f"{MAX_ARCHIVE_BYTES >> 20:,} MiB and TMPDIR has {free_bytes >> 20:,} MiB free; "
            "extract it, and specify the directory"
        )
    return members


def _link_sibling_media(path: Path, directory: Path) -> None:
    """Links the frames beside the ZIP file, because the tools export only labels by default."""
    # A user's own archive of an export has one directory at its top.
    children = list(directory.iterdir())
    if len(children) == 1 and children[0].is_dir():
        is_export_part = children[0].name.lower() in ("gt", "annotations", "labels")
        directory = directory if is_export_part else children[0]
    for sibling in path.absolute().parent.iterdir():
        name, link = sibling.name.lower(), directory / sibling.name
        is_media = name.endswith(MEDIA_SUFFIXES) or name in (*FRAME_DIRECTORY_NAMES, "videos")
        if (is_media or name == ARCHIVE_FILENAME) and not link.exists():
            link.symlink_to(sibling)
