"""One viewer's position in a file, for seeking, stepping and playing."""

from collections import deque
from collections.abc import Iterator

from drci_ros.core.errors import ImageError
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.images.video_index import IndexedFrame

# Recent frames are kept for stepping backwards, which would otherwise need a seek for each frame.
MAX_CACHE_BYTES = 48 * 2**20
MAX_CACHED_FRAME_COUNT = 16


class FrameCursor:
    """Decodes forwards when that is cheaper than a seek. Not thread-safe."""

    def __init__(self, source: SeekableSource) -> None:
        self._source = source
        width, height = source.frame_source.size
        # Decoded video has 12 bits for each pixel.
        cache_length = min(MAX_CACHE_BYTES * 2 // (3 * width * height), MAX_CACHED_FRAME_COUNT)
        self._cache_length = max(cache_length, 1)
        self._recent_frames: deque[IndexedFrame] = deque(maxlen=self._cache_length)
        self._frames: Iterator[IndexedFrame] = iter(())

    def read_frame(self, frame_index: int) -> IndexedFrame:
        """Raises ImageError if that frame cannot be decoded."""
        recent = self._recent_frames
        keyframe_index = self._source.find_keyframe_index(frame_index)
        if not recent or keyframe_index > recent[-1].frame_index + 1:
            self._seek_to_frame(frame_index)
        elif frame_index < recent[0].frame_index:
            is_step = frame_index == recent[0].frame_index - 1
            lookback_count = self._cache_length - 1 if is_step else 0
            self._seek_to_frame(max(frame_index - lookback_count, keyframe_index))
        try:
            while not recent or recent[-1].frame_index < frame_index:
                recent.append(next(self._frames))
        except StopIteration:
            pass
        except ImageError:
            # The exception has closed the generator, so the next call must seek.
            recent.clear()
            raise
        for indexed_frame in recent:
            if indexed_frame.frame_index == frame_index:
                return indexed_frame
        raise ImageError(f"frame {frame_index} is corrupt, and cannot be decoded")

    def _seek_to_frame(self, frame_index: int) -> None:
        self._recent_frames.clear()
        self._frames = self._source.read_from(frame_index)
