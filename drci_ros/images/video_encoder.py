"""Encodes images as an H.264 video file, with a time for each frame and a source's audio."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2

from drci_ros.core.arrays import ImageArray
from drci_ros.core.errors import OutputError
from drci_ros.images.audio_track import AudioTrack, open_audio_track
from drci_ros.images.video_file import VideoFile, WarningCallback
from drci_ros.images.yuv_image import BGR_COLOUR_TAGS, YuvImage

CONTAINER_FORMATS = {".mp4": "mp4", ".mkv": "matroska", ".avi": "avi", ".mov": "mov"}
# Without B-frames, decoding order is display order, which AVI and variable frame rates need.
ENCODER_OPTIONS = {"preset": "ultrafast", "crf": "20", "bf": "0"}
# With the index at the start of the file, playback begins before the download ends.
MP4_OPTIONS = {"movflags": "+faststart"}
TIME_BASE = Fraction(1, 90000)
_LIMITED_COLOUR_RANGE = 1  # AVCOL_RANGE_MPEG.


class VideoEncoder:
    """A context manager that writes `path`. It raises OutputError, with `name` in the message.

    Args:
        source: The video that the images come from. Its sample aspect ratio is kept, and its audio
            from the first image's time to the last one's.
        warn: Receives a message if that audio cannot be decoded.
    """

    def __init__(
        self,
        path: Path,
        frame_rate: float,
        name: str,
        source: VideoFile | None = None,
        warn: WarningCallback = lambda _: None,
    ) -> None:
        self._name, self._source, self._warn = name, source, warn
        self._audio_track: AudioTrack | None = None
        self._resources = ExitStack()
        rate = Fraction(frame_rate).limit_denominator(1001) or Fraction(1, 1001)
        container_format = CONTAINER_FORMATS[path.suffix.lower()]
        # AVI stores one chunk for each tick.
        self._time_base = 1 / rate if container_format == "avi" else TIME_BASE
        self._period_seconds = float(1 / rate)
        options = dict(MP4_OPTIONS) if container_format in ("mp4", "mov") else {}
        with self._translate_errors():
            self._container = av.open(f"file:{path}", "w", container_format, options)
            self._stream = self._container.add_stream("libx264", rate, dict(ENCODER_OPTIONS))
        codec = self._stream.codec_context
        self._stream.time_base = codec.time_base = self._time_base
        codec.thread_type = "AUTO"
        self._tags = BGR_COLOUR_TAGS
        self._size: tuple[int, int] | None = None
        self._origin_seconds = 0.0
        self._previous_seconds: float | None = None
        self._timestamp = 0
        self._interval_ticks = max(round(1 / rate / self._time_base), 1)
        self._durations: dict[int | None, int] = {}

    def __enter__(self) -> "VideoEncoder":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None and self._size is not None:
                with self._translate_errors():
                    self._encode_frame(None)
                    self._write_audio(self._timestamp + self._interval_ticks, is_end=True)
                    self._container.close()
        finally:
            self._resources.close()
            with suppress(av.FFmpegError):
                self._container.close()

    def __call__(self, image: ImageArray | YuvImage, time_seconds: float | None = None) -> None:
        """Appends a BGR or YUV `image`, resized to the size of the first one.

        H.264 needs even sides, so an odd side is extended by one pixel.

        Args:
            time_seconds: The time of `image`. Pass it for all images or for none. Without it, or
                if it does not increase, images follow at `frame_rate`. With `source`, 0 is
                that video's first frame; otherwise the origin is arbitrary.
        """
        with self._translate_errors():
            if not isinstance(image, YuvImage):
                image = YuvImage.from_bgr(image, self._tags)
            if self._size is None:
                self._size = image.size
                self._configure_streams(image, time_seconds or 0.0)
            if (image.size, image.tags.matrix) != (self._size, self._tags.matrix):
                resized = cv2.resize(image.read_corner(*image.size), self._size)
                image = YuvImage.from_bgr(resized, self._tags)
            frame = image.video_frame
            frame.pts, frame.time_base = self._advance_timestamp(time_seconds), self._time_base
            self._encode_frame(frame)
            self._write_audio(self._timestamp)

    def _configure_streams(self, first_image: YuvImage, start_seconds: float) -> None:
        codec = self._stream.codec_context
        codec.width, codec.height = first_image.video_frame.width, first_image.video_frame.height
        self._tags = first_image.tags
        codec.colorspace, codec.color_primaries, codec.color_trc = self._tags
        codec.color_range = _LIMITED_COLOUR_RANGE
        if self._source:
            codec.sample_aspect_ratio = self._source.sample_aspect_ratio
            self._audio_track = open_audio_track(
                self._resources, self._source, self._container, start_seconds, self._warn
            )

    def _write_audio(self, timestamp: int, *, is_end: bool = False) -> None:
        if self._audio_track:
            self._audio_track.write_until(float(timestamp * self._time_base), is_end=is_end)

    def _advance_timestamp(self, time_seconds: float | None) -> int:
        previous_seconds = self._previous_seconds
        if time_seconds is None:
            time_seconds = (previous_seconds or 0) + self._period_seconds
        if previous_seconds is None:
            self._origin_seconds = time_seconds
        else:
            if time_seconds <= previous_seconds:
                self._origin_seconds += time_seconds - previous_seconds - self._period_seconds
            timestamp = round((time_seconds - self._origin_seconds) / self._time_base)
            self._interval_ticks = max(timestamp - self._timestamp, 1)
            self._durations[self._timestamp] = self._interval_ticks
            self._timestamp += self._interval_ticks
        self._previous_seconds = time_seconds
        return self._timestamp

    def _encode_frame(self, frame: av.VideoFrame | None) -> None:
        for packet in self._stream.encode(frame):
            # The last frame lasts as long as the one before it.
            packet.duration = self._durations.pop(packet.pts, self._interval_ticks)
            self._container.mux(packet)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise OutputError(f"cannot write {self._name}: {error.strerror}") from error
