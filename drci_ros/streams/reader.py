"""Reads and decodes a live source on a background thread, with reconnection."""

import copy
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import av
from av.video.stream import VideoStream

from drci_ros.core.errors import ImageError, SettingError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.images.decoded import wrap_video_frame
from drci_ros.images.frame import Frame
from drci_ros.images.packets import PACKET_CODECS, VideoPacket
from drci_ros.streams.bitstream import BitstreamParser
from drci_ros.streams.connection import Connection, configure_ffmpeg_messages
from drci_ros.streams.decoder import DecodedFrame, StreamDecoder
from drci_ros.streams.decoder_selection import DecoderSelection
from drci_ros.streams.late_frames import LateFrameFilter
from drci_ros.streams.source import LiveSource

# Added to the timeout of the first frame, which needs a connection and a keyframe.
OPEN_TIMEOUT_SECONDS = 8.0
RETRY_INTERVAL_SECONDS = 0.5
CLOSE_TIMEOUT_SECONDS = 0.5
MAX_QUEUED_PACKET_COUNT = 300

OPEN_FAILED_FAULT = Fault(FaultCode.SOURCE_OPEN_FAILED, "the source failed to open")
ENDED_FAULT = Fault(FaultCode.SOURCE_ENDED, "the stream ended")
TIMEOUT_FAULT = Fault(FaultCode.SOURCE_TIMEOUT, "timed out waiting for a frame")
LATE_FRAMES_FAULT = Fault(
    FaultCode.SOURCE_FRAMES_LATE,
    "frames lag their timestamps by more than source_max_lag: the link or the decoder is too "
    "slow, or the timestamps are wrong; source_max_lag 0 disables this check",
)
KEYFRAME_PENDING_FAULT = Fault(
    FaultCode.SOURCE_FRAME_PENDING,
    "waiting for an intact keyframe: shorten the camera's keyframe interval, or add "
    "flags=output_corrupt to source_options to use the frames that follow packet loss",
)


class LiveFrame(NamedTuple):
    frame: Frame
    stamp: int
    """When its packet arrived, in nanoseconds on the reader's clock."""
    decode_time: float
    """When it was decoded, in seconds on the monotonic clock."""


class _ConnectionState:
    def __init__(self, max_lag_seconds: float, first_timeout_seconds: float) -> None:
        self.late_frame_filter = LateFrameFilter(max_lag_seconds)
        # When to reconnect, and when to report a wait for a keyframe.
        self.deadline = self.keyframe_deadline = time.monotonic() + first_timeout_seconds
        self.has_decoded_frame = False
        self.has_accepted_frame = False
        self.is_late = False


class StreamReader:
    """Keeps the latest frame of a live source, and queues its H.264 or H.265 packets.

    Args:
        timeout_seconds: The time without a frame after which the source is reopened.
        max_lag_seconds: Frames with more lag are dropped. 0 disables the check.
        get_stamp: Returns the time in nanoseconds. Called on the background thread.
        on_update: Called on the background thread after a new frame, queued packet or fault, and
            never after `close`. It must not block.

    Attributes:
        fault: Why there are no frames; None once frames arrive again.
        has_packets: Whether the latest connection is H.264 or H.265 with keyframes, at which a
            subscriber can start to decode. None before the first connection.
        collects_packets: Set it to fill the queue of `pop_packets`.
    """

    def __init__(
        self,
        source: LiveSource,
        decoder_selection: DecoderSelection,
        *,
        timeout_seconds: float,
        max_lag_seconds: float,
        get_stamp: Callable[[], int],
        on_update: Callable[[], object],
    ) -> None:
        if source.pipeline and decoder_selection.name:
            raise SettingError("decoder must be empty for a pipeline, which has its own decoder")
        self._source = source
        self._decoder_selection = decoder_selection
        self._timeout_seconds = timeout_seconds
        self._max_lag_seconds = max_lag_seconds
        self._get_stamp = get_stamp
        self._on_update = on_update
        self._latest_frame: LiveFrame | None = None
        self._packets: deque[VideoPacket] = deque(maxlen=MAX_QUEUED_PACKET_COUNT)
        self._lock = threading.RLock()
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_reconnect_loop, name="stream", daemon=True)
        self._connection = Connection(source)
        self.fault: Fault | None = None
        self.has_packets: bool | None = None
        self.collects_packets = False
        self.late_frame_count = 0
        self.connection_count = 0

    def start(self) -> None:
        configure_ffmpeg_messages(self._source)
        self._thread.start()

    def pop_latest_frame(self) -> LiveFrame | None:
        """Returns the latest unread frame, unless it is older than `max_lag_seconds`."""
        with self._lock:
            frame, self._latest_frame = self._latest_frame, None
        if frame and 0 < self._max_lag_seconds < time.monotonic() - frame.decode_time:
            return None
        return frame

    def pop_packets(self) -> list[VideoPacket]:
        """Returns the unread packets in decoding order. A full queue drops its oldest packet."""
        return [self._packets.popleft() for _ in range(len(self._packets))]

    def close(self) -> None:
        """Returns promptly. A read from a silent source may continue until its timeout."""
        with self._lock:
            self._stop_event.set()
        self._connection.interrupt()
        if self._thread.is_alive():
            self._thread.join(CLOSE_TIMEOUT_SECONDS)

    def _notify_update(self) -> None:
        with self._lock:
            if not self._stop_event.is_set():
                self._on_update()

    def _run_reconnect_loop(self) -> None:
        while not self._stop_event.is_set():
            self._connection = Connection(self._source)
            fault, cause = self._run_connection()
            hint = self._source.troubleshooting_hint
            if self._state.has_decoded_frame or fault.code is FaultCode.DECODER_START_FAILED:
                hint = ""
            errors = self._connection.get_errors()
            if any(cause in error for error in errors):
                cause = ""
            self._report_fault(fault, *errors, cause, hint)
            self._stop_event.wait(RETRY_INTERVAL_SECONDS)

    def _report_fault(self, fault: Fault, *details: str) -> None:
        self.fault = fault.replace_detail("; ".join(filter(None, [fault.detail, *details])))
        self._notify_update()

    def _run_connection(self) -> tuple[Fault, str]:
        """Returns why the connection ended, and the text of the exception that ended it."""
        first_timeout_seconds = OPEN_TIMEOUT_SECONDS + self._timeout_seconds
        self._state, cause = _ConnectionState(self._max_lag_seconds, first_timeout_seconds), ""
        try:
            with closing(self._connection) as connection:
                stream = connection.open_stream(first_timeout_seconds, self._timeout_seconds)
                context = self._decoder_selection.open_decoder(stream.codec_context)
                decoder = StreamDecoder(context, accepts_corruption=self._source.accepts_corruption)
                with closing(decoder):
                    if fault := self._read_stream(stream, decoder):
                        return fault, ""
        except (av.ExitError, TimeoutError):
            return TIMEOUT_FAULT, ""
        except ImageError as error:
            return Fault(error.code, str(error)), ""
        except av.EOFError:
            pass
        except (av.FFmpegError, OSError) as error:
            cause = error.strerror or ""  # A fixed text. `str(error)` includes the URL.
        except Exception as error:  # The thread must continue, and report it.
            cause = f"{type(error).__name__}: {self._source.redact_message(str(error))}"
            return Fault(FaultCode.DECODER_CRASHED, "the decoder failed"), cause
        return ENDED_FAULT if self._state.has_decoded_frame else OPEN_FAILED_FAULT, cause

    def _read_stream(self, stream: VideoStream, decoder: StreamDecoder) -> Fault | None:
        """Reads until the deadline for a frame passes. Returns None if the stream ends first."""
        codec = PACKET_CODECS.get(stream.codec_context.name)
        parser = BitstreamParser(codec, stream.codec_context.extradata) if codec else None
        self.has_packets = parser is not None
        for packet in self._connection.read_packets():
            if self._stop_event.is_set():
                break
            arrival_time = time.monotonic()
            if packet.stream_index == stream.index:
                stamp, has_update = self._get_stamp(), False
                if parser:
                    video_packet, has_gap = parser.parse_packet(bytes(packet), stamp)
                    packet.is_corrupt |= has_gap
                    if has_update := self.collects_packets:
                        self._packets.append(video_packet)
                for decoded in decoder.decode_packet(packet, stamp):
                    has_update |= self._handle_frame(decoded, arrival_time)
                if decoder.lacks_keyframes:
                    self.has_packets = False
                if has_update:
                    self._notify_update()
            if arrival_time > self._state.deadline:
                return LATE_FRAMES_FAULT if self._state.is_late else TIMEOUT_FAULT
        return None

    def _handle_frame(self, decoded: DecodedFrame, arrival_time: float) -> bool:
        """Returns whether it is the new latest frame."""
        state, next_deadline = self._state, arrival_time + self._timeout_seconds
        stream_time = arrival_time if decoded.stream_time is None else decoded.stream_time
        state.has_decoded_frame = True
        if self._max_lag_seconds:
            state.is_late = not state.late_frame_filter.accept_frame(arrival_time, stream_time)
        if state.is_late:
            self.late_frame_count += state.has_accepted_frame
            return False
        if not decoded.is_usable:
            # Reconnecting would only restart the wait for a keyframe.
            state.deadline = max(state.deadline, next_deadline)
            if arrival_time > state.keyframe_deadline:
                state.keyframe_deadline = math.inf
                self._report_fault(KEYFRAME_PENDING_FAULT, *self._connection.get_errors())
            return False
        frame = wrap_video_frame(decoded.video_frame)
        if self._decoder_selection.has_few_buffers:
            frame = copy.deepcopy(frame)
        self.connection_count += not state.has_accepted_frame
        self.fault, state.has_accepted_frame = None, True
        self._connection.clear_errors()
        state.keyframe_deadline = state.deadline = next_deadline
        with self._lock:
            self._latest_frame = LiveFrame(frame, decoded.stamp, time.monotonic())
        return True
