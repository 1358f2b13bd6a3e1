"""Traverses a data set's directories, matching file names case-insensitively."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from drci_ros.core.errors import ImageError, LabelError
from drci_ros.core.files import resolve_path
from drci_ros.datasets.media_finder import MediaFinder
from drci_ros.images.video import IMAGE_SUFFIXES, FrameSource, open_frame_source

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".mpg", ".mts", ".ts", ".wmv")
FRAME_DIRECTORY_NAMES = ("img", "img1", "images", "frames", "color")
# Subdirectories of a recognised layout, which are not searched for further data sets.
LAYOUT_DIRECTORY_NAMES = (*FRAME_DIRECTORY_NAMES, "gt", "sequences", "data_seq")
MAX_DIRECTORY_DEPTH = 32

DirectoryEntries = Mapping[str, Path]
"""A directory's entries by lower-case name, excluding images and hidden files."""

ItemT = TypeVar("ItemT")


def walk_directories(
    root: Path, read_directory: Callable[[Path, DirectoryEntries], Iterator[ItemT]]
) -> Iterator[ItemT]:
    """Yields from `read_directory` for each directory at or below `root`. Raises LabelError."""
    visited: set[Path] = set()

    def visit_directory(directory: Path, depth: int) -> Iterator[ItemT]:
        # Data sets are often assembled from symlinks, which may form a cycle.
        if resolve_path(directory) in visited:
            return
        visited.add(resolve_path(directory))
        if depth > MAX_DIRECTORY_DEPTH:
            raise LabelError(f"{directory} is more than {MAX_DIRECTORY_DEPTH} directories deep")
        is_recognised = False
        for item in read_directory(directory, list_entries(directory)):
            is_recognised = True
            yield item
        for path in _list_paths(directory):
            is_layout_entry = is_recognised and path.name.lower() in LAYOUT_DIRECTORY_NAMES
            if not is_layout_entry and path.is_dir():
                yield from visit_directory(path, depth + 1)

    return visit_directory(root, 0)


def list_entries(directory: Path) -> DirectoryEntries:
    return {path.name.lower(): path for path in _list_paths(directory)}


def list_text_files(directory: Path) -> list[Path]:
    return [path for path in _list_paths(directory) if path.suffix.lower() == ".txt"]


def filter_videos(entries: DirectoryEntries) -> list[Path]:
    return [path for name, path in entries.items() if name.endswith(VIDEO_SUFFIXES)]


def find_frame_source(label_path: Path, directory: Path, entries: DirectoryEntries) -> FrameSource:
    """Opens a frame subdirectory, else the only video, else `directory`. Raises LabelError."""
    videos = filter_videos(entries)
    videos = [select_video(label_path, directory, videos)] if videos else []
    subdirectories = [entries[name] for name in FRAME_DIRECTORY_NAMES if name in entries]
    return open_labelled_frame_source(label_path, next(iter(subdirectories + videos), directory))


def select_video(label_path: Path, directory: Path, videos: list[Path]) -> Path:
    """Returns the only video, video.mp4, or the one named like `directory`. Raises LabelError."""
    directory_name = Path(os.path.abspath(directory)).name.lower()
    matches = (
        [path for path in videos if path.name.lower() == "video.mp4"]
        # CVAT names an export task_NAME_DATE_FORMAT.
        or [
            path
            for path in videos
            if directory_name in (path.stem.lower(), path.name.lower())
            or re.match(rf"task_{re.escape(path.name.lower())}[-_]", directory_name)
        ]
        or videos
    )
    if len(matches) > 1:
        raise LabelError(
            f"{label_path} could belong to {matches[0].name} or {matches[1].name}; "
            "put each video in a separate directory"
        )
    return matches[0]


def find_video(directory: Path, name: str) -> Path | None:
    """Finds the video `name` for an export in `directory`, which may be extracted beside it."""
    directories = [directory, directory / "videos", Path(os.path.abspath(directory)).parent]
    is_video = name.lower().endswith(VIDEO_SUFFIXES)
    return MediaFinder(directories).find_file(name) if is_video else None


def find_named_frame_source(label_path: Path, directory: Path | None = None) -> FrameSource:
    """Opens the video that is named like `label_path`, else as `find_frame_source`.

    Args:
        directory: Where the frames are, if not beside `label_path`.
    """
    directory = directory or label_path.parent
    entries = list_entries(directory)
    stems = label_path.stem.lower(), label_path.stem.lower().removesuffix(".boxes")
    if videos := [path for path in filter_videos(entries) if path.stem.lower() in stems]:
        return open_labelled_frame_source(label_path, videos[0])
    return find_frame_source(label_path, directory, entries)


def open_labelled_frame_source(label_path: Path, path: Path) -> FrameSource:
    """Opens `path`. Raises LabelError, with `label_path` in the message."""
    try:
        return open_frame_source(path, probes_size=True)
    except ImageError as error:
        raise LabelError(f"{label_path} has no readable frames: {error}") from error


def _list_paths(directory: Path) -> list[Path]:
    """Excludes hidden files, and images, of which a data set has millions."""
    names = (name for name in os.listdir(directory) if not name.lower().endswith(IMAGE_SUFFIXES))
    return [directory / name for name in sorted(names) if not name.startswith(".")]
