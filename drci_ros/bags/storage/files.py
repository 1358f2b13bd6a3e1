"""Finds the storage files of a bag, and selects a reader by file extension."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from drci_ros.bags.storage.base import StorageFile
from drci_ros.bags.storage.mcap_file import McapFile
from drci_ros.bags.storage.ros1_file import Ros1File
from drci_ros.bags.storage.sqlite_file import SqliteFile
from drci_ros.core.errors import BagError, TextError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.files import get_natural_sort_key, read_text
from drci_ros.core.yaml import parse_yaml

METADATA_FILENAME = "metadata.yaml"
METADATA_ROOT_KEY = "rosbag2_bagfile_information"
MAX_METADATA_BYTES = 16 * 2**20
# In the metadata's `custom_data` until drci_recorder closes the bag.
UNFINISHED_CUSTOM_DATA = {"drci_recorder": "unfinished"}
ZSTD_SUFFIX = ".zstd"
READERS_BY_SUFFIX: dict[str, Callable[[Path], StorageFile]] = {
    ".mcap": McapFile,
    ".db3": SqliteFile,
    ".bag": Ros1File,
    ".active": Ros1File,
}


def strip_zstd_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ZSTD_SUFFIX else path


def open_storage_file(path: Path) -> StorageFile:
    return READERS_BY_SUFFIX[path.suffix.lower()](path)


def find_storage_files(paths: Iterable[Path]) -> list[Path]:
    """Returns the files in natural sort order, including missing ones that the metadata lists.

    Raises:
        BagError: If a path does not exist or is not a bag.
    """
    files: set[Path] = set()
    for path in paths:
        if not path.exists():
            raise BagError(f"{path} does not exist")
        if path.is_dir() or path.name == METADATA_FILENAME:
            files |= _find_files_in_directory(path if path.is_dir() else path.parent)
        elif is_storage_file(path):
            files.add(path)
        else:
            raise BagError(
                f"{path} is not a bag: expected a directory, or a .mcap, .db3 or .bag file"
            )
    # A recorder that is interrupted while it compresses a file leaves the complete original.
    unique_files = (path for path in files if not _has_uncompressed_original(path, files))
    return sorted(unique_files, key=lambda path: get_natural_sort_key(str(strip_zstd_suffix(path))))


def detect_interruption(path: Path) -> Fault | None:
    """Returns a fault if `path` is the directory of a ROS 2 bag that was never closed."""
    if not (path.is_dir() and any(path.glob("*.mcap*")) | any(path.glob("*.db3*"))):
        return None
    if not _read_listed_filenames(path):
        return Fault(FaultCode.BAG_METADATA_UNREADABLE, f"has no readable {METADATA_FILENAME}")
    if UNFINISHED_CUSTOM_DATA.items() <= read_custom_data(path).items():
        return Fault(FaultCode.BAG_NOT_CLOSED, "was not closed")
    return None


def read_custom_data(directory: Path) -> dict[str, str]:
    """Returns the metadata's `custom_data`, which is empty if it is absent or unreadable."""
    custom_data = _read_metadata_value(directory, "custom_data")
    return dict(custom_data) if isinstance(custom_data, dict) else {}


def _has_uncompressed_original(path: Path, files: set[Path]) -> bool:
    original = strip_zstd_suffix(path)
    return original != path and original in files and original.exists()


def is_storage_file(path: Path) -> bool:
    # macOS stores extended attributes in files named "._NAME".
    suffix = strip_zstd_suffix(path).suffix.lower()
    return suffix in READERS_BY_SUFFIX and not path.name.startswith("._")


def _find_files_in_directory(directory: Path) -> set[Path]:
    existing = {path for path in directory.iterdir() if is_storage_file(path) and path.is_file()}
    # `rosbag reindex` and `rosbag compress` keep a backup named *.orig.bag.
    existing = {path for path in existing if ".orig" not in path.suffixes}
    if not existing:
        raise BagError(f"{directory} is not a bag: it contains no .mcap, .db3 or .bag file")
    listed = {directory / name for name in _read_listed_filenames(directory)}
    # If no listed file exists, the files were renamed.
    return listed if listed & existing else existing


def _read_listed_filenames(directory: Path) -> list[str]:
    try:
        return [Path(path).name for path in _read_metadata_value(directory, "relative_file_paths")]
    except TypeError:
        return []


# Opening a bag reads several keys, and the parser takes a long time for a flight of many files.
_parse_metadata = lru_cache(maxsize=1)(parse_yaml)


def _read_metadata_value(directory: Path, key: str) -> Any:
    try:
        metadata = _parse_metadata(read_text(directory / METADATA_FILENAME, MAX_METADATA_BYTES))
        return metadata[METADATA_ROOT_KEY][key]
    except (FileNotFoundError, KeyError, TextError, TypeError):
        return None
