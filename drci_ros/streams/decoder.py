"""Decodes a live stream, and marks the frames that depend on missing or corrupt data."""

from collections import deque
from contextlib import suppress
from typing import NamedTuple

import av
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType

# A stream with no keyframe in this many packets is assumed to use intra refresh, which repairs
# the image gradually. x264's and x265's default keyframe interval is 250.
MAX_KEYFRAME_INTERVAL = 260
# More than a decoder's reorder buffer and threads can hold.
MAX_PENDING_PACKET_COUNT = 64


class DecodedFrame(NamedTuple):
    video_frame: av.VideoFrame
    stamp: int
    stream_time: float | None
    """Its presentation timestamp in seconds, if it has one."""
    is_usable: bool


class PendingTimes:
    """The stamps and stream times of the packets that are inside a decoder.

    A frame gets the stamp of its packet. With B-frames, the frames get the packets' stamps in
    display order instead, as from `PacketDecoder`, so that the stamps increase.
    """

    def __init__(self) -> None:
        self._stamps: deque[int] = deque()
        self._stream_times: dict[int, float | None] = {}

    def add_packet(self, index: int, stamp: int, stream_time: float | None) -> None:
        self._stamps.append(stamp)
        self._stream_times[index] = stream_time
        if index - MAX_PENDING_PACKET_COUNT in self._stream_times:
            self._pop_packet(index - MAX_PENDING_PACKET_COUNT)

    def pop_frame_times(self, index: int) -> tuple[int, float | None] | None:
        """Takes the index of a decoded frame's packet. Returns None if it is not pending."""
        if index not in self._stream_times:
            return None
        frame_time = self._stream_times[index]
        # An earlier packet that is not displayed later has produced no frame.
        for other_index, other_time in list(self._stream_times.items()):
            if other_index < index and (
                frame_time is None or other_time is None or other_time <= frame_time
            ):
                self._pop_packet(other_index)
        return self._pop_packet(index)

    def _pop_packet(self, index: int) -> tuple[int, float | None]:
        return self._stamps.popleft(), self._stream_times.pop(index)


class StreamDecoder:
    """Frames are unusable from the start, and from any corruption, until a keyframe.

    H.264's recovery points count as keyframes. FFmpeg marks the frames after one as corrupt until
    the intra refresh is complete.

    Args:
        accepts_corruption: If true, every frame from the first usable one is usable.

    Attributes:
        lacks_keyframes: Whether MAX_KEYFRAME_INTERVAL has ever passed without a keyframe.
    """

    def __init__(self, context: VideoCodecContext, *, accepts_corruption: bool = False) -> None:
        self.lacks_keyframes = False
        self._context = context
        self._accepts_corruption = accepts_corruption
        self._is_intra_only = context.codec.intra_only
        self._packet_index = 0
        self._pending_times = PendingTimes()
        # The first keyframe since the last corruption.
        self._keyframe_index: int | None = None
        # The last keyframe or reset.
        self._interval_start_index = 0
        self._has_recovered = False

    def decode_packet(
        self, packet: "av.Packet[av.stream.Stream]", stamp: int
    ) -> list[DecodedFrame]:
        """Returns the frames that `packet` completes. Overwrites the packet's timestamps."""
        self._packet_index = index = self._packet_index + 1
        pts, time_base = packet.pts, packet.time_base
        stream_time = None if pts is None else pts * time_base.numerator / time_base.denominator
        # The decoder copies it to the frame. A stream's own timestamps may repeat or be missing.
        packet.pts = packet.dts = index

        if packet.is_corrupt:
            self._handle_corruption()
        if packet.is_keyframe or self._is_intra_only:
            self._interval_start_index = index
            if self._keyframe_index is None and not packet.is_corrupt:
                self._keyframe_index = index
        self.lacks_keyframes |= self._is_keyframe_overdue()
        self._pending_times.add_packet(index, stamp, stream_time)
        try:
            video_frames = self._context.decode(packet)
        except av.InvalidDataError:
            # With frame threads, the error may belong to a packet from before the keyframe.
            if index - self._context.delay >= (self._keyframe_index or 0):
                self._handle_corruption()
            return []
        frames = []
        for video_frame in video_frames:
            frame_index = video_frame.pts or index
            if times := self._pending_times.pop_frame_times(frame_index):
                is_usable = self._check_frame(video_frame, frame_index)
                frames.append(DecodedFrame(video_frame, *times, is_usable))
        return frames

    def close(self) -> None:
        # PyAV holds the GIL while it frees a decoder, and a decoder thread needs the GIL to log.
        # Draining first prevents that deadlock.
        with suppress(av.FFmpegError):
            self._context.decode(None)

    def _check_frame(self, video_frame: av.VideoFrame, index: int) -> bool:
        """Updates the state with a frame, and returns whether the frame is usable."""
        if self._ignores_corruption():
            return True
        if self._keyframe_index is None or index < self._keyframe_index:
            return False
        if not video_frame.is_corrupt:
            self._has_recovered = True
            return True
        if self._has_recovered or video_frame.pict_type == PictureType.I:
            self._handle_corruption()
        return False

    def _is_keyframe_overdue(self) -> bool:
        return self._packet_index - self._interval_start_index > MAX_KEYFRAME_INTERVAL

    def _ignores_corruption(self) -> bool:
        return self._is_keyframe_overdue() or (self._accepts_corruption and self._has_recovered)

    def _handle_corruption(self) -> None:
        if self._keyframe_index is None or self._ignores_corruption():
            return
        self._keyframe_index, self._has_recovered = None, False
        self._interval_start_index = self._packet_index
        # This makes FFmpeg track the next intra refresh.
        self._context.flush_buffers()
