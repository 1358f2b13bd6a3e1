"""Decodes a video file with FFmpeg, with the time of each frame."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import av
from av.container import InputContainer
from av.stream import DataStream
from av.video.stream import VideoStream

from drci_ros.core.errors import ImageError
from drci_ros.images.decoded import wrap_video_frame
from drci_ros.images.frame import MAX_PIXEL_COUNT, Frame, check_image_size
from drci_ros.images.rotated import RotatedFrame

DEFAULT_FRAME_RATE = 30.0
# In a format that allows discontinuities, such as MPEG-TS, a longer interval is a clock reset.
MAX_CONTINUOUS_INTERVAL_SECONDS = 10.0
# A declared duration includes the last frame's own duration, which a file may not store.
DURATION_TOLERANCE_FRAMES = 1.5
# These formats store a duration in their header. FFmpeg estimates it for the others.
_DECLARED_DURATION_FORMATS = {"mov", "matroska", "avi", "flv", "asf"}
# Limits allocations before `check_image_size` can run. FFmpeg counts row padding as pixels.
_DECODER_OPTIONS = {"max_pixels": str(2 * MAX_PIXEL_COUNT)}
# Arguments for `av.open`. By default, PyAV 17 rejects a file whose tags are not UTF-8.
LENIENT_METADATA_ARGUMENTS: dict[str, Any] = (
    {"metadata_errors": "replace"} if hasattr(InputContainer, "metadata_errors") else {}
)

WarningCallback = Callable[[str], object]
Packet: TypeAlias = "av.Packet[Any]"


class VideoFile:
    """The frames of a video. Construction and iteration raise ImageError.

    Args:
        probes_size: Whether to read `size` while the file is open, which is four times as fast.

    Attributes:
        frame_rate: The mean rate, in Hz.
        frame_count: An estimate from the header, or 0 if it has none.
    """

    def __init__(self, path: Path, *, probes_size: bool = False) -> None:
        self.path, self.files = path, [path]
        with self.open_stream() as (container, stream):
            self.frame_rate = _get_frame_rate(container, stream)
            duration_seconds = _get_duration_seconds(container, stream)
            estimated_count = round(duration_seconds * self.frame_rate)
            # `stream.frames` includes the frames that an MP4's edit list removes.
            is_trimmed = 0 < estimated_count < stream.frames - 1
            self.frame_count = estimated_count if is_trimmed else stream.frames or estimated_count
            is_declared = container.format.name.split(",")[0] in _DECLARED_DURATION_FORMATS
            self._declared_seconds = duration_seconds if is_declared else 0.0
            ratio = stream.sample_aspect_ratio or Fraction(1)
            self._stored_aspect_ratio = Fraction(ratio.numerator, ratio.denominator)
            if probes_size and (size := _probe_size(container, stream)):
                self.size = size

    @property
    def sample_aspect_ratio(self) -> Fraction:
        """A pixel's displayed width divided by its height, after the rotation."""
        ratio = self._stored_aspect_ratio
        if ratio == 1:
            return ratio
        frame = next(iter(self))
        return 1 / ratio if isinstance(frame, RotatedFrame) and frame.quarter_turns % 2 else ratio

    @cached_property
    def size(self) -> tuple[int, int]:
        """The size of the first frame, after its rotation."""
        return next(iter(self)).size

    def __iter__(self) -> Iterator[Frame]:
        return (frame for frame, _ in self.read_timed_frames())

    def read_timed_frames(
        self, warn: WarningCallback = lambda _: None
    ) -> Iterator[tuple[Frame, float]]:
        """Yields each decodable frame with its time in seconds, which increases from 0.

        Args:
            warn: Receives a message after the last frame, if the file is corrupt or truncated.
        """
        for frame, time_seconds in self._decode_frames(warn, skip_corrupt=True):
            yield wrap_video_frame(frame), time_seconds

    def read_frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        """Yields the frames at ascending `indices`. It decodes from the start of the file."""
        # Skipping a corrupt frame would shift the indices of all later frames.
        frames, previous_index = self._decode_frames(lambda _: None, skip_corrupt=False), -1
        for index in indices:
            if index != previous_index:
                decoded = next(islice(frames, index - previous_index - 1, None), None)
            if decoded is None:
                raise ImageError(f"{self.path} is corrupt, or ends before frame {index + 1}")
            previous_index = index
            yield wrap_video_frame(decoded[0])

    def _decode_frames(
        self, warn: WarningCallback, *, skip_corrupt: bool
    ) -> Iterator[tuple[av.VideoFrame, float]]:
        frame_count = corrupt_count = 0
        with self.open_stream() as (container, stream):
            timeline = Timeline(container, stream, self.frame_rate)
            packets = PacketReader(container, stream)
            for frame in decode_packets(stream, packets):
                if frame is not None:
                    frame_count += 1
                    yield frame, timeline.advance_to_timestamps(frame.pts, frame.dts)
                # A recording of a live stream can start before its first keyframe.
                elif frame_count:
                    if not skip_corrupt:
                        return
                    corrupt_count += 1
        if not frame_count:
            raise ImageError(f"{self.path} is corrupt: none of its frames can be decoded")
        if warning := self.format_truncation_warning(packets, timeline, frame_count):
            warn(warning)
        elif corrupt_count:
            warn(self.format_corruption_warning(corrupt_count))

    def format_truncation_warning(
        self, packets: "PacketReader", timeline: "Timeline", frame_count: int
    ) -> str:
        """Returns "" if the exhausted `packets` reached the duration in the file's header."""
        interval_seconds = max(timeline.interval_seconds, 1 / self.frame_rate)
        missing_seconds = self._declared_seconds - packets.end_seconds
        if missing_seconds <= DURATION_TOLERANCE_FRAMES * interval_seconds:
            return ""
        return (
            f"{self.path} declares {self._declared_seconds:.2f} s, but ends at "
            f"{packets.end_seconds:.2f} s, after {frame_count} frames; it may be truncated"
        )

    def format_corruption_warning(self, corrupt_count: int) -> str:
        return f"{self.path} is corrupt: {corrupt_count} of its frames cannot be decoded"

    @contextmanager
    def open_stream(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        """Opens a new demuxer and decoder, at the start of the file."""
        with ExitStack() as stack:
            try:
                if not self.path.is_file():
                    raise ImageError(f"{self.path} is not a regular file")
                descriptor = stack.enter_context(self.path.open("rb")).fileno()
            except OSError as error:
                raise ImageError(f"cannot read {self.path}: {error.strerror}") from error
            # FFmpeg gets only a descriptor, so it never parses the path as a URL or a pattern,
            # and a playlist cannot make it open another file or the network.
            options = {"fd": str(descriptor), "protocol_whitelist": "fd", **_DECODER_OPTIONS}
            try:
                container = stack.enter_context(
                    av.open("fd:", "r", options=options, **LENIENT_METADATA_ARGUMENTS)
                )
            except av.FFmpegError as error:
                raise ImageError(
                    f"{self.path} is corrupt, or is not a video file ({error.strerror})"
                ) from error
            yield container, self._select_stream(container)

    def _select_stream(self, container: InputContainer) -> VideoStream:
        cover_art = av.stream.Disposition.attached_pic
        streams = [each for each in container.streams.video if not each.disposition & cover_art]
        if not streams:
            raise ImageError(f"{self.path} has no video stream")
        decoder = streams[0].codec_context
        if decoder is None:
            raise ImageError(f"{self.path} has a video codec that FFmpeg cannot decode")
        if decoder.width and decoder.height:
            check_image_size(decoder.width, decoder.height)
        decoder.options = dict(_DECODER_OPTIONS)
        decoder.thread_type = "AUTO"
        return streams[0]


class PacketReader:
    """Iterates over the packets of `stream`, up to the first read error.

    Attributes:
        end_seconds: The latest end time of the packets that were read, of any stream.
    """

    def __init__(self, container: InputContainer, stream: VideoStream) -> None:
        self._container, self._stream_index = container, stream.index
        self.end_seconds = 0.0

    def __iter__(self) -> Iterator[Packet]:
        with suppress(av.FFmpegError):
            for packet in self._container.demux():
                if packet.size:
                    self.end_seconds = max(self.end_seconds, _get_end_seconds(packet))
                    if packet.stream_index == self._stream_index:
                        yield packet


def decode_packets(
    stream: VideoStream, packets: Iterable[Packet]
) -> Iterator[av.VideoFrame | None]:
    """Yields the frames in display order, and None for each decoding error."""
    # None flushes the decoder.
    for packet in chain(packets, [None]):
        try:
            yield from stream.codec_context.decode(packet)
        except av.FFmpegError:
            yield None


class Timeline:
    """Converts timestamps, which may be missing or jump, to times that increase from 0."""

    def __init__(self, container: InputContainer, stream: VideoStream, frame_rate: float) -> None:
        self.interval_seconds = 1 / frame_rate
        self._tick_seconds = float(stream.time_base or 0)
        # AVI stores only decoding times, so FFmpeg's presentation times are out of order.
        self._uses_dts = container.format.name == "avi"
        can_jump = container.format.flags & av.format.Flags.ts_discont.value
        self._max_interval_seconds = MAX_CONTINUOUS_INTERVAL_SECONDS if can_jump else float("inf")
        self._pts: int | None = None
        self._dts: int | None = None
        self._time_seconds = -self.interval_seconds

    def advance_to_timestamps(self, pts: int | None, dts: int | None) -> float:
        """Returns the next frame's time. Without valid timestamps, the last interval repeats."""
        pts_step, dts_step = _subtract_ticks(pts, self._pts), _subtract_ticks(dts, self._dts)
        self._pts, self._dts = pts, dts
        # An MP4 that was remuxed from a raw stream with B-frames has the same defect as AVI.
        self._uses_dts |= pts_step < 0 < dts_step
        interval_seconds = (dts_step if self._uses_dts else pts_step) * self._tick_seconds
        if 0 < interval_seconds <= self._max_interval_seconds:
            self.interval_seconds = interval_seconds
        self._time_seconds += self.interval_seconds
        return self._time_seconds


def _probe_size(container: InputContainer, stream: VideoStream) -> tuple[int, int] | None:
    """Returns None if the first packet has no frame. PyAV has the rotation only on frames."""
    decoder = stream.codec_context
    decoder.thread_count = 1
    decoder.options = {**_DECODER_OPTIONS, "skip_idct": "all", "skip_loop_filter": "all"}
    frames = decode_packets(stream, islice(PacketReader(container, stream), 1))
    frame = next(frames, None)
    return None if frame is None else wrap_video_frame(frame).size


def _subtract_ticks(timestamp: int | None, previous_timestamp: int | None) -> int:
    """Returns 0 if either timestamp is missing."""
    return 0 if timestamp is None or previous_timestamp is None else timestamp - previous_timestamp


def _get_frame_rate(container: InputContainer, stream: VideoStream) -> float:
    has_timestamps = not container.format.flags & av.format.Flags.no_timestamps.value
    # DV and AVI declare their tick rate as the average rate, even if most ticks have no frame.
    is_tick_rate = stream.average_rate and stream.time_base == 1 / stream.average_rate
    average_rate = stream.average_rate if has_timestamps and not is_tick_rate else None
    return float(average_rate or stream.guessed_rate or DEFAULT_FRAME_RATE)


def _get_end_seconds(packet: Packet) -> float:
    timestamp = packet.dts if packet.pts is None else packet.pts
    # A timecode track has one packet, at the start of the file, that lasts the whole video.
    if timestamp is None or isinstance(packet.stream, DataStream):
        return 0.0
    return (timestamp + (packet.duration or 0)) * float(packet.time_base or 0)


def _get_duration_seconds(container: InputContainer, stream: VideoStream) -> float:
    """Returns the duration of `stream`, else that of the longest stream, else 0."""
    # FFmpeg shortens the duration of a truncated AVI, whose frames each last one tick.
    tick_count = stream.frames if container.format.name == "avi" else stream.duration
    if tick_count and stream.time_base:
        return max(tick_count * float(stream.time_base), 0.0)
    return max((container.duration or 0) / av.time_base, 0.0)
