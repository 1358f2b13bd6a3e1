"""Finds the images and videos that a label file names as the labelling machine knew them."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from drci_ros.core.errors import LabelError
from drci_ros.images.video import IMAGE_SUFFIXES

MAX_NAME_PART_COUNT = 32
# Label Studio adds one prefix to each upload, and another to each file in an export.
UPLOAD_PREFIX_PATTERN = re.compile(r"^([0-9a-f]{8}__)?([0-9a-f]{8}-)?")
EXPORT_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}__")
# CVAT's name for a video frame, with its 0-based index.
CVAT_FRAME_PATTERN = re.compile(r"frame_(\d{6,9})(\.[a-z]{3,4})?", re.IGNORECASE)


class MediaFinder:
    """Searches `directories`. Raises LabelError if two different names resolve to one file."""

    def __init__(self, directories: Iterable[Path]) -> None:
        self._directories = list(directories)
        self._indices_by_directory: dict[Path, dict[str, str]] = {}
        self._names_by_path: dict[Path, str] = {}

    def find_file(self, name: str) -> Path | None:
        """Tries `name` in each directory, then without more and more of its leading directories."""
        if os.path.isabs(name) and os.path.isfile(name):
            return Path(name)
        parts = split_path(name)
        for is_exact in (True, False):
            for start in range(len(parts)):
                for directory in self._directories:
                    path: Path | None = directory.joinpath(*parts[start:])
                    if path and not is_exact:
                        path = self._find_similar_file(path.parent, path.name)
                    if path and os.path.isfile(path):
                        return self._claim_file(path, "/".join(parts))
        return None

    def find_image(self, stem: str) -> Path | None:
        """Returns the image whose name without its suffix is `stem`."""
        for directory in self._directories:
            path = self._find_similar_file(directory, stem)
            if path and path.name.lower().endswith(IMAGE_SUFFIXES):
                return self._claim_file(path, stem)
        return None

    def _claim_file(self, path: Path, name: str) -> Path:
        other_name = self._names_by_path.setdefault(path, name)
        shorter, longer = sorted((f"/{name.lower()}", f"/{other_name.lower()}"), key=len)
        if not longer.endswith(shorter):
            raise LabelError(
                f"{path} could be {other_name} or {name} in the labels; name each file as the "
                "labels do"
            )
        return path

    def _find_similar_file(self, directory: Path, name: str) -> Path | None:
        """Ignores letter case, a missing image suffix, and Label Studio's changes to a name."""
        if directory not in self._indices_by_directory:
            self._indices_by_directory[directory] = _index_file_names(directory)
        index, name = self._indices_by_directory[directory], name.lower()
        keys = name, EXPORT_PREFIX_PATTERN.sub("", name), UPLOAD_PREFIX_PATTERN.sub("", name)
        return next((directory / index[key] for key in keys if key in index), None)


def split_path(name: str) -> list[str]:
    """Returns the last parts of a POSIX or Windows path."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return parts[-MAX_NAME_PART_COUNT:]


def _index_file_names(directory: Path) -> dict[str, str]:
    """Maps each lower-case name by which labels may refer to a file to the file's name."""
    index: dict[str, str] = {}
    names = sorted(os.listdir(directory)) if os.path.isdir(directory) else []
    names = [name for name in names if not name.startswith(".")]
    # Later keys take precedence.
    for convert_name in (_convert_to_upload_name, str.lower):
        for name in names:
            key = convert_name(name)
            index[key] = name
            if key.endswith(IMAGE_SUFFIXES):
                index[key.rpartition(".")[0]] = name
    return index


def _convert_to_upload_name(name: str) -> str:
    return re.sub(r"[^-\w.]", "", EXPORT_PREFIX_PATTERN.sub("", name.lower()).replace(" ", "_"))
