"""Random access to the frames of a video or an image directory."""

import sys
from collections.abc import Generator
from functools import cached_property
from itertools import islice

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.images.video import FrameSource, ImageDirectory
from drci_ros.images.video_file import VideoFile, WarningCallback
from drci_ros.images.video_index import IndexedFrame, PacketTable, VideoIndex


class SeekableSource:
    """Gives a frame the same index and time wherever reading starts. Raises ImageError.

    If a video's timestamps do not give the order of its frames, the first use of `times` or the
    first seek decodes the whole video.
    """

    def __init__(self, frame_source: FrameSource) -> None:
        self.frame_source = frame_source
        self._packet_table: PacketTable | None = None
        self._index: VideoIndex | None = None
        if isinstance(frame_source, VideoFile):
            table = PacketTable(frame_source)
            self._index = VideoIndex.from_timestamps(table)
            self._packet_table = None if self._index else table

    @cached_property
    def times(self) -> FloatArray:
        """Each frame's time in seconds, which increases from 0."""
        if index := self._build_index():
            return index.times
        return np.arange(self.frame_source.frame_count) / self.frame_source.frame_rate

    @property
    def frame_count(self) -> int:
        return len(self.times)

    def find_keyframe_index(self, frame_index: int) -> int:
        """Returns the index of the frame at which a seek to `frame_index` starts to decode."""
        index = self._build_index()
        return index.find_keyframe_index(frame_index) if index else frame_index

    def read_from(
        self, first_index: int, warn: WarningCallback = lambda _: None
    ) -> Generator[IndexedFrame, None, None]:
        return self.read_range(range(first_index, sys.maxsize), warn)

    def read_range(
        self, frame_range: range, warn: WarningCallback = lambda _: None
    ) -> Generator[IndexedFrame, None, None]:
        """See `VideoIndex.read_range`."""
        source = self.frame_source
        if isinstance(source, ImageDirectory):
            indices = range(frame_range.start, min(frame_range.stop, source.frame_count))
            for frame_index, frame in zip(indices, source.read_frames(indices), strict=True):
                yield IndexedFrame(frame_index, frame_index / source.frame_rate, frame)
        elif index := (self._build_index() if frame_range.start else self._index):
            yield from index.read_range(frame_range, warn)
        else:
            timed_frames = islice(source.read_timed_frames(warn), frame_range.stop)
            for frame_index, (frame, time_seconds) in enumerate(timed_frames):
                yield IndexedFrame(frame_index, time_seconds, frame)

    def _build_index(self) -> VideoIndex | None:
        """Returns None for an image directory."""
        if self._packet_table:
            self._index, self._packet_table = VideoIndex.from_decoding(self._packet_table), None
        return self._index
