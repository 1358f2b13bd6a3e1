"""An index of a video's packets, for frame-accurate seeking.

Timestamps do not identify frames: they may be missing, repeated or in decoding order. The index
therefore maps each packet's position in decoding order to a frame index. A reader seeks to a
keyframe, identifies it by its byte offset, counts packets from there, and passes each packet's
frame index through the decoder as its pts.
"""

from array import array
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from tqdm import tqdm

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.core.errors import ImageError
from drci_ros.images.decoded import wrap_video_frame
from drci_ros.images.frame import Frame
from drci_ros.images.video_file import (
    Packet,
    PacketReader,
    Timeline,
    VideoFile,
    WarningCallback,
    decode_packets,
)

# Twice the limit of H.264 and H.265. A larger displacement means a corrupt timestamp.
MAX_REORDER_FRAMES = 32
# The number of frames that are decoded to check the order that the timestamps give.
PROBE_FRAME_COUNT = 8
# With intra refresh or corruption, the decoder has no output for some time after a keyframe.
MAX_SEEK_ATTEMPT_COUNT = 3
_NO_TIMESTAMP = -(2**63)
_NO_FRAME = -1


class IndexedFrame(NamedTuple):
    frame_index: int
    time_seconds: float
    frame: Frame


class PacketTable:
    """The headers of a video's packets, in decoding order. Reads the file without decoding it."""

    def __init__(self, video: VideoFile) -> None:
        self.video = video
        rows = array("q")
        with video.open_stream() as (container, stream):
            self.packets = PacketReader(container, stream)
            self.timeline = Timeline(container, stream, video.frame_rate)
            self.has_reordering = stream.codec_context.has_b_frames
            # AVI stores only decoding times.
            self.has_pts = container.format.name != "avi"
            for packet in self.packets:
                rows.append(_NO_TIMESTAMP if packet.pts is None else packet.pts)
                rows.append(_NO_TIMESTAMP if packet.dts is None else packet.dts)
                rows.append(packet.pos if packet.is_keyframe and packet.pos is not None else -1)
                rows.append(packet.is_discard)
        columns = np.array(rows, np.int64).reshape(-1, 4).T
        self.pts, self.dts, self.keyframe_offsets, self.is_discarded = columns
        self.has_pts &= bool((self.pts != _NO_TIMESTAMP).all())

    def sort_packets(self) -> IntegerArray | None:
        """Returns the packet indices in display order, or None if only decoding can find it."""
        decoding_order = display_order = np.arange(len(self.pts))
        if self.has_pts:
            # Timestamps restart where two MPEG-TS files were joined.
            is_reset = (self.dts[1:] < self.dts[:-1]) & (self.dts[1:] != _NO_TIMESTAMP)
            display_order = np.lexsort((self.pts, np.cumsum([0, *is_reset])[: len(self.pts)]))
        displacement = np.abs(display_order - decoding_order).max(initial=0)
        if displacement > MAX_REORDER_FRAMES or (self.has_reordering and not displacement):
            return None
        return display_order[self.is_discarded[display_order] == 0]

    def decode_in_order(self) -> Iterator[tuple[int, int | None]]:
        """Yields each decodable frame's packet index and its `VideoFrame.dts`."""
        with self.video.open_stream() as (container, stream):
            packets = _replace_pts(PacketReader(container, stream), range(len(self.pts)))
            for frame in decode_packets(stream, packets):
                if frame is not None and frame.pts is not None:
                    yield frame.pts, frame.dts

    def advance_timeline(self, packet_index: int, dts: int | None) -> float:
        timestamps = (int(self.pts[packet_index]), dts)
        return self.timeline.advance_to_timestamps(
            *(None if timestamp == _NO_TIMESTAMP else timestamp for timestamp in timestamps)
        )


class VideoIndex:
    """Reads a video from any frame. Several threads may read at once. Raises ImageError.

    Attributes:
        times: Each frame's time in seconds, as `VideoFile.read_timed_frames` gives it.
    """

    def __init__(self, table: PacketTable, display_order: IntegerArray, times: FloatArray) -> None:
        self._video, self.times = table.video, times
        self._truncation_warning = table.video.format_truncation_warning(
            table.packets, table.timeline, len(times)
        )
        self._frame_indices = np.full(len(table.pts), _NO_FRAME, np.int32)
        self._frame_indices[display_order] = np.arange(len(display_order))
        # In ASF, several keyframes can have one offset, which then identifies none of them.
        offsets, counts = np.unique(table.keyframe_offsets, return_counts=True)
        is_seekable = np.isin(table.keyframe_offsets, offsets[(offsets >= 0) & (counts == 1)])
        # Decoding from the start of the file needs no seek.
        is_seekable &= self._frame_indices > 0
        self._keyframe_packets = np.flatnonzero(is_seekable)
        self._keyframe_indices = self._frame_indices[is_seekable]
        self._keyframe_offsets = table.keyframe_offsets[is_seekable]
        self._keyframe_timestamps = np.where(table.dts == _NO_TIMESTAMP, table.pts, table.dts)[
            is_seekable
        ]

    @classmethod
    def from_timestamps(cls, table: PacketTable) -> "VideoIndex | None":
        """Returns None unless each packet is one frame, in an order that is known.

        A frame that cannot be decoded keeps its index, because only decoding would detect it.
        """
        display_order = table.sort_packets()
        if display_order is None:
            return None
        probed = [index for index, _ in islice(table.decode_in_order(), PROBE_FRAME_COUNT)]
        if not probed or probed[0] not in display_order:
            return None
        # A recording of a live stream can start before its first keyframe.
        display_order = display_order[np.argmax(display_order == probed[0]) :]
        if display_order[:PROBE_FRAME_COUNT].tolist() != probed:
            return None
        times = (table.advance_timeline(index, int(table.dts[index])) for index in display_order)
        return cls(table, display_order, np.fromiter(times, float))

    @classmethod
    def from_decoding(cls, table: PacketTable) -> "VideoIndex":
        """Decodes the whole video. Only the decodable frames have an index."""
        display_order, times = array("q"), array("d")
        frames = table.decode_in_order()
        for packet_index, dts in tqdm(
            frames, "Indexing", len(table.pts), leave=False, unit="frame", disable=None
        ):
            display_order.append(packet_index)
            times.append(table.advance_timeline(packet_index, dts))
        if not times:
            raise ImageError(f"{table.video.path} is corrupt: none of its frames can be decoded")
        return cls(table, np.array(display_order), np.array(times))

    def find_keyframe_index(self, frame_index: int) -> int:
        """Returns the index of the frame at which a seek to `frame_index` starts to decode."""
        return int(self._keyframe_indices[self._keyframe_indices <= frame_index].max(initial=0))

    def read_range(
        self, frame_range: range, warn: WarningCallback = lambda _: None
    ) -> Generator[IndexedFrame, None, None]:
        """Yields the decodable frames of `frame_range`, which may extend past the last frame.

        Args:
            warn: Receives a message after the last frame, if the range is corrupt or truncated.
        """
        first_index, stop_index = frame_range.start, min(frame_range.stop, len(self.times))
        keyframes = np.flatnonzero(self._keyframe_indices <= first_index).tolist()
        attempts = [None, *keyframes][: -MAX_SEEK_ATTEMPT_COUNT - 1 : -1]
        for keyframe in attempts:
            frames = self._decode_from_keyframe(keyframe, first_index)
            first_frames = list(islice(frames, 1))
            if first_frames and first_frames[0][0] == first_index:
                break
        frame_count = 0
        for frame_index, frame in chain(first_frames, frames):
            if frame_index >= stop_index:
                break
            frame_count += 1
            yield IndexedFrame(frame_index, float(self.times[frame_index]), wrap_video_frame(frame))
        if self._truncation_warning and stop_index == len(self.times):
            warn(self._truncation_warning)
        elif corrupt_count := len(range(first_index, stop_index)) - frame_count:
            warn(self._video.format_corruption_warning(corrupt_count))

    def _decode_from_keyframe(
        self, keyframe: int | None, first_index: int
    ) -> Iterator[tuple[int, av.VideoFrame]]:
        """Args: keyframe: An index into the keyframe arrays, or None for the start of the file."""
        packet_index = 0 if keyframe is None else int(self._keyframe_packets[keyframe])
        for can_seek in (keyframe is not None, False):
            with self._video.open_stream() as (container, stream):
                packets: Iterator[Packet] | None
                if keyframe is not None and can_seek:
                    packets = self._seek_to_keyframe(container, stream, keyframe)
                else:
                    packets = islice(PacketReader(container, stream), packet_index, None)
                if packets is None:
                    continue
                packets = _replace_pts(packets, map(int, self._frame_indices[packet_index:]))
                next_index = first_index
                for frame in decode_packets(stream, _skip_unused(stream, packets, first_index)):
                    if frame is not None and frame.pts is not None and frame.pts >= next_index:
                        next_index = frame.pts + 1
                        yield frame.pts, frame
                return

    def _seek_to_keyframe(
        self, container: InputContainer, stream: VideoStream, keyframe: int
    ) -> Iterator[Packet] | None:
        """Returns the packets from the keyframe on, or None if the demuxer cannot seek to it."""
        offset = int(self._keyframe_offsets[keyframe])
        flags = av.format.Flags
        with suppress(av.FFmpegError):
            if container.format.flags & (flags.no_timestamps.value | flags.ts_discont.value):
                container.seek(offset, unsupported_byte_offset=True)
            else:
                container.seek(int(self._keyframe_timestamps[keyframe]), stream=stream)
            packets = iter(PacketReader(container, stream))
            for packet in packets:
                if packet.pos == offset and packet.is_keyframe:
                    return chain([packet], packets)
                if (packet.pos or 0) > offset:
                    break
        return None


def _replace_pts(packets: Iterable[Packet], values: Iterable[int]) -> Iterator[Packet]:
    # A file that is still being recorded has more packets than its index.
    for packet, value in zip(packets, values, strict=False):
        packet.pts = value
        yield packet


def _skip_unused(
    stream: VideoStream, packets: Iterable[Packet], first_index: int
) -> Iterator[Packet]:
    """Makes the decoder skip the non-reference frames before `first_index`."""
    decoder = stream.codec_context
    # In H.265, a higher temporal layer can refer to such a frame.
    can_skip = decoder.name == "h264"
    for packet in packets:
        if can_skip:
            is_unused = 0 <= (packet.pts or 0) < first_index
            decoder.skip_frame = "NONREF" if is_unused else "DEFAULT"
        yield packet
