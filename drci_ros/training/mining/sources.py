"""Finds unlabelled videos, image directories and bags, and reads short segments of them."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import PlaybackRange
from drci_ros.bags.storage.files import is_storage_file
from drci_ros.core.arrays import ImageArray
from drci_ros.core.errors import DrciError, ImageError
from drci_ros.core.files import resolve_path
from drci_ros.datasets.directories import DirectoryEntries, filter_videos, walk_directories
from drci_ros.images.frame import Frame, scale_size
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.images.video import ImageDirectory, open_frame_source

SEGMENT_FRAME_COUNT = 16
SEGMENT_RATE_HZ = 10
MAX_IMAGE_SIDE_PIXELS = 1280


class UnlabelledSource(ABC):
    """A recording. Construction and reading raise DrciError.

    Attributes:
        files: The files that contain its frames.
        topic: The camera's topic, if it is a bag.
    """

    topic = ""

    def __init__(self, path: Path, files: list[Path], frame_count: int, frame_rate: float) -> None:
        self.path, self.files = path, files
        self.frame_count, self.frame_rate = frame_count, frame_rate

    @abstractmethod
    def read_segments(self, segments: Sequence[range]) -> Iterator[list[ImageArray]]:
        """Yields the readable BGR images of each of `segments`, which are ascending."""

    def list_segments(self) -> list[range]:
        """Returns consecutive ranges of frame indices, subsampled to about SEGMENT_RATE_HZ."""
        max_step = self.frame_count // SEGMENT_FRAME_COUNT
        step = max(min(round(self.frame_rate / SEGMENT_RATE_HZ), max_step), 1)
        bounds = range(0, self.frame_count + 1, step * SEGMENT_FRAME_COUNT)
        return [range(start, stop, step) for start, stop in pairwise(bounds)]


class VideoSource(UnlabelledSource):
    """A video file or an image directory."""

    def __init__(self, path: Path) -> None:
        source = open_frame_source(path)
        frame_count = source.frame_count or SeekableSource(source).frame_count
        super().__init__(path, source.files, frame_count, source.frame_rate)

    def read_segments(self, segments: Sequence[range]) -> Iterator[list[ImageArray]]:
        source = SeekableSource(open_frame_source(self.path))
        for segment in segments:
            # The header's frame count can exceed the number of frames in a truncated file.
            is_present = segment.start < source.frame_count
            items = source.read_range(range(segment.start, segment.stop)) if is_present else ()
            yield _convert_frames(frame for index, _, frame in items if index in segment)


class BagSource(UnlabelledSource):
    """The camera of a bag. An empty `topic` selects the only camera."""

    def __init__(self, path: Path, topic: str) -> None:
        self._playback_range = PlaybackRange(topic)
        with closing(BagReader([path])) as bag:
            camera = RecordedCamera(bag, self._playback_range)
            super().__init__(path, bag.files, camera.image_count, camera.frame_rate)
            self.topic = camera.topic

    def read_segments(self, segments: Sequence[range]) -> Iterator[list[ImageArray]]:
        with closing(BagReader([self.path])) as bag:
            images = iter(RecordedCamera(bag, self._playback_range))

            def read_frames(segment: range) -> Iterator[Frame]:
                for image in images:
                    if image.frame_index in segment:
                        with suppress(ImageError):
                            yield image.decode_frame()
                    if image.frame_index >= segment[-1]:
                        return

            yield from map(_convert_frames, map(read_frames, segments))


def find_unlabelled_sources(root: Path, topic: str = "") -> list[UnlabelledSource]:
    """Returns the recordings at or below `root`. Raises DrciError.

    An unreadable recording in a directory is skipped with a warning, unless it is the only one.
    """
    sources: list[UnlabelledSource] = []
    errors = []
    for path in walk_directories(root, _list_recordings) if root.is_dir() else [root]:
        try:
            is_bag = _has_bag_files(path) if path.is_dir() else is_storage_file(path)
            sources.append(BagSource(path, topic) if is_bag else VideoSource(path))
        except DrciError as error:
            errors.append(error)
    if errors and not sources:
        raise errors[0]
    for skipped_error in errors:
        logging.getLogger(__name__).warning("%s; it is skipped", skipped_error)
    return sources


def select_segments(
    sources: Iterable[UnlabelledSource], max_count: int
) -> dict[UnlabelledSource, list[range]]:
    """Returns at most `max_count` segments, evenly spaced over all distinct `sources`."""
    distinct_sources = {resolve_path(source.path): source for source in sources}.values()
    segments = [(source, item) for source in distinct_sources for item in source.list_segments()]
    selected: dict[UnlabelledSource, list[range]] = {}
    for index in np.linspace(0, len(segments) - 1, min(max_count, len(segments))).round():
        source, segment = segments[int(index)]
        selected.setdefault(source, []).append(segment)
    return selected


def compute_reduced_size(frame: Frame, max_side: int) -> tuple[int, int]:
    """Returns the size of `frame`, scaled down if its longer side exceeds `max_side`."""
    return scale_size(frame.size, min(1, max_side / max(frame.size)))


def _list_recordings(directory: Path, entries: DirectoryEntries) -> Iterator[Path]:
    if videos := filter_videos(entries):
        yield from videos
    if _has_bag_files(directory):
        # Each ROS 1 file is a recording, but the files of a ROS 2 directory are parts of one.
        yield from [path for name, path in entries.items() if name.endswith(".bag")] or [directory]
    elif not videos:
        with suppress(ImageError):
            if ImageDirectory(directory).frame_count >= SEGMENT_FRAME_COUNT:
                yield directory


def _has_bag_files(directory: Path) -> bool:
    return any(map(is_storage_file, directory.iterdir()))


def _convert_frames(frames: Iterable[Frame]) -> list[ImageArray]:
    """Returns BGR images of the first frame's size, reduced to MAX_IMAGE_SIDE_PIXELS."""
    images: list[ImageArray] = []
    for frame in frames:
        if not images:
            size = compute_reduced_size(frame, MAX_IMAGE_SIDE_PIXELS)
        images.append(cv2.resize(frame.to_bgr(), size, interpolation=cv2.INTER_AREA))
    return images
