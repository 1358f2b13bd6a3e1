"""One connection to a live source: its packets, and the errors of FFmpeg and GStreamer."""

import logging
import os
import re
import select
import socket
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import av
import av.logging
from av.container import InputContainer
from av.video.stream import VideoStream

from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.streams.gstreamer import run_pipeline
from drci_ros.streams.source import LiveSource

MAX_STORED_LINE_COUNT = 100
MAX_REPORTED_LINE_COUNT = 3
# FFmpeg reports a gap in RTP's or MPEG-TS's sequence numbers only in its log.
PACKET_LOSS_PATTERN = re.compile(r"RTP: missed \d+ packets|Packet corrupt|PES packet size mismatch")
# These follow any failure of a pipeline, and do not identify its cause.
IGNORED_LINE_PATTERN = re.compile(r"EBML header parsing|Read error|File ended prematurely")
# PyAV 19's warning. It includes the options' values, which may be passwords.
UNUSED_OPTION_WARNING = "The demuxer did not use these options"
# AVColorSpace values.
BT709_COLOUR_SPACE, UNSPECIFIED_COLOUR_SPACE = 1, 2
MAX_STANDARD_DEFINITION_HEIGHT = 576


def configure_ffmpeg_messages(source: LiveSource) -> None:
    """Makes FFmpeg's messages available to `Connection`, but never on standard error."""
    logger = logging.getLogger("libav")
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    av.logging.set_level(av.logging.WARNING)
    av.logging.set_skip_repeated(False)
    warnings.filterwarnings("ignore", UNUSED_OPTION_WARNING)
    for name in source.user_option_names:
        warnings.filterwarnings("error", f"{UNUSED_OPTION_WARNING}.*'{name}':")


class Connection:
    """Opens and reads a source once. Only `interrupt` may be called from another thread."""

    def __init__(self, source: LiveSource) -> None:
        self._source = source
        self._resources = ExitStack()
        self._log_records: list[tuple[int, str, str]] = []
        self._error_lines: deque[str] = deque(maxlen=MAX_STORED_LINE_COUNT)
        self._pipeline_socket: socket.socket | None = None

    def open_stream(self, open_timeout_seconds: float, read_timeout_seconds: float) -> VideoStream:
        """Raises OSError, av.FFmpegError or ImageError."""
        source, resources = self._source, self._resources
        self._log_records = resources.enter_context(av.logging.Capture())
        address, format_name = source.address, None
        if source.pipeline:
            pipeline = run_pipeline(source.pipeline, self._store_error)
            self._pipeline_socket = resources.enter_context(pipeline)
            address, format_name = f"pipe:{self._pipeline_socket.fileno()}", "matroska"
        elif source.device:
            _check_device_access(source.device)
            address, format_name = source.device, "v4l2"
        self._read_timeout_seconds = read_timeout_seconds
        try:
            self._container: InputContainer = av.open(
                address,
                "r",
                format_name,
                container_options=source.options,
                timeout=(open_timeout_seconds, read_timeout_seconds),
            )
        except UserWarning as warning:
            names = [name for name in source.user_option_names if f"'{name}':" in str(warning)]
            raise ImageError(
                f"source_options has {', '.join(names)}, which this source does not accept",
                code=FaultCode.SOURCE_OPEN_FAILED,
            ) from None
        resources.enter_context(self._container)
        if not self._container.streams.video:
            raise ImageError("the source has no video", code=FaultCode.SOURCE_OPEN_FAILED)
        stream = self._container.streams.video[0]
        self._stream_index = stream.index
        if (context := stream.codec_context) is None:
            raise ImageError(
                "FFmpeg has no decoder for the codec", code=FaultCode.DECODER_START_FAILED
            )
        is_high_definition = context.height > MAX_STANDARD_DEFINITION_HEIGHT
        if (
            source.pipeline
            and is_high_definition
            and context.colorspace == UNSPECIFIED_COLOUR_SPACE
        ):
            context.colorspace = BT709_COLOUR_SPACE  # GStreamer's default.
        return stream

    def read_packets(self) -> Iterator["av.Packet[av.stream.Stream]"]:
        """Yields the packets of every stream. Packets around a loss have `is_corrupt` set.

        Raises TimeoutError or av.FFmpegError.
        """
        # The read timeout does not interrupt a V4L2 read, so wait for the device here.
        device_poller = _create_device_poller(self._source.device) if self._source.device else None
        corrupt_count = 0
        for packet in self._container.demux():
            if self._log_records and self._process_log():
                corrupt_count = 2  # FFmpeg's parser reads one frame ahead.
            if packet.size:
                if corrupt_count and packet.stream_index == self._stream_index:
                    packet.is_corrupt, corrupt_count = True, corrupt_count - 1
                yield packet
            if device_poller and not device_poller.poll(self._read_timeout_seconds * 1000):
                raise TimeoutError

    def clear_errors(self) -> None:
        self._error_lines.clear()

    def get_errors(self) -> list[str]:
        """Returns the first distinct errors since `clear_errors`."""
        self._process_log()
        # The copy is atomic; a pipeline's thread may still be appending.
        lines = (line.strip(" .\n") for line in self._error_lines.copy())
        return list(dict.fromkeys(filter(None, lines)))[:MAX_REPORTED_LINE_COUNT]

    def interrupt(self) -> None:
        """Ends a pipeline's blocked read. PyAV cannot interrupt the other sources."""
        if self._pipeline_socket:
            with suppress(OSError):  # Already closed.
                self._pipeline_socket.shutdown(socket.SHUT_RD)

    def close(self) -> None:
        self._resources.close()

    def _store_error(self, line: str) -> None:
        self._error_lines.append(self._source.redact_message(line))

    def _process_log(self) -> bool:
        """Stores FFmpeg's new errors, and returns whether it has reported packet loss."""
        has_packet_loss = False
        for level, _, line in self._log_records:
            if PACKET_LOSS_PATTERN.match(line):
                has_packet_loss = True
                self._error_lines.append("packets were lost")
            elif level <= av.logging.ERROR and not IGNORED_LINE_PATTERN.search(line):
                self._store_error(line)
        self._log_records.clear()
        return has_packet_loss


def _check_device_access(device: str) -> None:
    if not os.path.exists(device):
        raise ImageError("no such device", code=FaultCode.SOURCE_OPEN_FAILED)
    if not os.access(device, os.R_OK | os.W_OK):
        raise ImageError(
            "permission denied; check that this user is in the group video",
            code=FaultCode.SOURCE_OPEN_FAILED,
        )


def _create_device_poller(device: str) -> "select.poll":
    """Returns a poller for FFmpeg's file descriptor of `device`, which PyAV does not expose."""
    poller, device_path = select.poll(), os.path.realpath(device)
    for link in Path("/proc/self/fd").iterdir():
        if os.path.realpath(link) == device_path:
            poller.register(int(link.name), select.POLLIN)
    return poller
