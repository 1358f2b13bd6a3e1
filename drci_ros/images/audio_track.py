"""Adds a video file's audio to an output container, as AAC, which browsers and phones play."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction

import av
import numpy as np
from av.audio.stream import AudioStream
from av.container import InputContainer, OutputContainer

from drci_ros.core.arrays import FloatArray
from drci_ros.images.video_file import (
    MAX_CONTINUOUS_INTERVAL_SECONDS,
    Packet,
    PacketReader,
    VideoFile,
    WarningCallback,
    decode_packets,
)

SAMPLE_RATE = 48000
BIT_RATE_PER_CHANNEL = 80000
ENCODER_OPTIONS = {"aac_coder": "fast"}
# A decoder needs the preceding packets to reconstruct the first sample of a range.
PREROLL_SECONDS = 0.1
# A smaller difference between a timestamp and the sample count is jitter, not a gap or an overlap.
MAX_JITTER_SECONDS = 0.03
# Containers with a timestamp for each audio packet. AVI has none, and MPEG-TS's may jump.
_COPYABLE_FORMATS = {"mov", "mp4", "matroska"}


def open_audio_track(
    stack: ExitStack,
    source: VideoFile,
    output: OutputContainer,
    start_seconds: float,
    warn: WarningCallback,
) -> "AudioTrack | None":
    """Returns None if `source` has no decodable audio. `stack` closes the source.

    Args:
        start_seconds: The source time at which `output` starts. The first video frame is at 0.
    """
    container, _ = stack.enter_context(source.open_stream())
    streams = [
        stream
        for stream in container.streams.audio
        if stream.codec_context and stream.codec_context.sample_rate
    ]
    if not streams:
        if container.streams.audio:
            warn(f"the audio of {source.path} cannot be decoded, so the new video has no sound")
        return None
    stream = max(streams, key=lambda each: bool(each.disposition & av.stream.Disposition.default))
    track = AudioTrack(container, stream, output, _read_first_frame_seconds(source) + start_seconds)

    @stack.callback
    def report_corrupt_packets() -> None:
        if track.corrupt_packet_count:
            warn(
                f"{track.corrupt_packet_count} audio packets of {source.path} cannot be decoded, "
                "so the new video is silent there"
            )

    return track


class AudioTrack:
    """Copies AAC-LC packets, and transcodes any other audio.

    Args:
        origin_seconds: The timestamp in `source` that becomes time 0 of `output`.
    """

    def __init__(
        self,
        source: InputContainer,
        stream: AudioStream,
        output: OutputContainer,
        origin_seconds: float,
    ) -> None:
        self._source, self._stream, self._output = source, stream, output
        self._origin_seconds = origin_seconds
        self.corrupt_packet_count = 0
        decoder = stream.codec_context
        self._is_copied = (
            (decoder.name, decoder.profile) == ("aac", "LC")
            and decoder.layout.nb_channels <= 2
            and source.format.name.split(",")[0] in _COPYABLE_FORMATS
            # Only an edit list can hide the packets before the origin.
            and output.format.name in ("mp4", "mov")
        )
        if self._is_copied:
            self._output_stream = output.add_stream_from_template(stream)
        else:
            self._layout = "mono" if decoder.layout.nb_channels == 1 else "stereo"
            self._output_stream = output.add_stream(
                "aac", SAMPLE_RATE, dict(ENCODER_OPTIONS), layout=self._layout
            )
            encoder = self._output_stream.codec_context
            encoder.bit_rate = BIT_RATE_PER_CHANNEL * encoder.layout.nb_channels
        self._sample_count = 0
        self._resampler: av.AudioResampler | None = None
        self._resampler_input: tuple[str, str, int] | None = None
        self._packets = self._read_packets()
        self._pending = next(self._packets, None)

    def write_until(self, time_seconds: float, *, is_end: bool = False) -> None:
        """Writes the packets that end before the output time `time_seconds`.

        Args:
            is_end: Whether the output ends there. It then gets the start of the next packet.
        """
        while self._pending and self._pending[1] < time_seconds:
            packet, start_seconds, end_seconds = self._pending
            if end_seconds > time_seconds and not is_end:
                return
            if self._is_copied:
                self._copy_packet(packet, start_seconds)
            else:
                self._transcode_packet(packet, start_seconds, time_seconds if is_end else None)
            self._pending = next(self._packets, None)
        if is_end and self._sample_count:
            self._mux_encoded(None)

    def _read_packets(self) -> Iterator[tuple[Packet, float, float]]:
        """Yields each packet with its start and end in output time, up to the first read error."""
        can_jump = self._source.format.flags & av.format.Flags.ts_discont.value
        tick_seconds = float(self._stream.time_base or 0)
        offset_seconds = -self._origin_seconds
        previous_seconds, expected_seconds = -np.inf, 0.0
        with suppress(av.FFmpegError):
            for packet in self._source.demux(self._stream):
                if not packet.size:
                    continue
                seconds = expected_seconds
                if packet.pts is not None:
                    seconds = packet.pts * tick_seconds + offset_seconds
                # A clock reset takes no time, as in the video's Timeline.
                is_continuous = 0 <= seconds - previous_seconds <= MAX_CONTINUOUS_INTERVAL_SECONDS
                if can_jump and not is_continuous and previous_seconds > -np.inf:
                    offset_seconds += expected_seconds - seconds
                    seconds = expected_seconds
                if self._is_copied and seconds <= previous_seconds:
                    continue
                previous_seconds = seconds
                expected_seconds = seconds + (packet.duration or 0) * tick_seconds
                if expected_seconds > -PREROLL_SECONDS:
                    yield packet, seconds, expected_seconds

    def _copy_packet(self, packet: Packet, start_seconds: float) -> None:
        packet.pts = packet.dts = round(start_seconds / packet.time_base)
        packet.stream = self._output_stream
        self._output.mux(packet)

    def _transcode_packet(
        self, packet: Packet, start_seconds: float, end_seconds: float | None
    ) -> None:
        try:
            frames = self._stream.codec_context.decode(packet)
            chunks = [chunk for frame in frames for chunk in self._resample_frame(frame)]
        except av.FFmpegError:  # The next packet's timestamp turns a corrupt one into silence.
            self.corrupt_packet_count += 1
            return
        if not chunks:
            return
        samples = np.concatenate(chunks, axis=1)
        gap_count = round(start_seconds * SAMPLE_RATE) - self._sample_count
        if abs(gap_count) > MAX_JITTER_SECONDS * SAMPLE_RATE or not self._sample_count:
            for offset in range(0, gap_count, SAMPLE_RATE):
                silence_count = min(SAMPLE_RATE, gap_count - offset)
                self._encode_samples(np.zeros((len(samples), silence_count), np.float32))
            samples = samples[:, max(-gap_count, 0) :]
        if end_seconds is not None:
            samples = samples[:, : max(round(end_seconds * SAMPLE_RATE) - self._sample_count, 0)]
        if samples.size:
            self._encode_samples(np.nan_to_num(samples))

    def _resample_frame(self, frame: av.AudioFrame) -> list[FloatArray]:
        frame_format = frame.format.name, frame.layout.name, frame.sample_rate
        if self._resampler is None or frame_format != self._resampler_input:
            self._resampler = av.AudioResampler("fltp", self._layout, SAMPLE_RATE)
            self._resampler_input = frame_format
        return [resampled.to_ndarray() for resampled in self._resampler.resample(frame)]

    def _encode_samples(self, samples: FloatArray) -> None:
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", self._layout)
        frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
        frame.pts = self._sample_count
        self._sample_count += frame.samples
        self._mux_encoded(frame)

    def _mux_encoded(self, frame: av.AudioFrame | None) -> None:
        for packet in self._output_stream.encode(frame):
            # AVI cannot mark the encoder's priming packet, which would delay the audio.
            if self._output.format.name != "avi" or (packet.pts or 0) >= 0:
                self._output.mux(packet)


def _read_first_frame_seconds(source: VideoFile) -> float:
    """Returns the timestamp of the first decodable frame, which may follow the stream's start."""
    with source.open_stream() as (container, stream):
        # AVI stores no presentation times, and starts all streams together.
        if container.format.name == "avi":
            return 0.0
        frame = next(filter(None, decode_packets(stream, PacketReader(container, stream))), None)
        return float((frame.pts or 0) * (stream.time_base or 0)) if frame else 0.0
