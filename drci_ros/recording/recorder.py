"""Records messages without blocking the caller: one thread encodes images and another writes."""

import os
import time
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from queue import Full, Queue
from threading import Event, Thread
from typing import Any

import numpy as np

from drci_ros.bags.serialisation import (
    build_header,
    build_jpeg_image,
    build_message,
    deserialise_record,
    serialise_message,
)
from drci_ros.bags.storage.base import BagRecord, BagTopic
from drci_ros.core.errors import BagError, ImageError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.recording.packet_records import KeyframeGate, PacketRecordBuilder, Record
from drci_ros.recording.rolling_bag import RollingBag
from drci_ros.recording.settings import RecorderSettings
from drci_ros.recording.write_queue import WriteQueue
from drci_ros.ros.images import is_compressed, parse_image_frame, parse_video_packet
from drci_ros.ros.messages import convert_stamp_to_nanoseconds
from drci_ros.ros.topics import COMPRESSED_IMAGE_TYPE

BYTES_PER_MEGABYTE = 10**6

SYNC_INTERVAL_SECONDS = 1.0
MIN_SYNC_DELAY_SECONDS = SYNC_INTERVAL_SECONDS / 10
# ros2 launch allows five seconds between SIGINT and SIGTERM.
CLOSE_TIMEOUT_SECONDS = 2.0
MAX_PENDING_WARNING_COUNT = 8
KEYFRAME_WARNING_PACKET_COUNT = 100


class FlightRecorder:
    """Writes to a RollingBag every SYNC_INTERVAL_SECONDS. `close` flushes the queued records.

    Args:
        jpeg_topic: The topic on which still images are stored.
        latched_topics: The topics whose last messages are repeated at the start of each file.

    Attributes:
        disk_fault: Why the last write failed, or None if it succeeded.
        warnings: Faults for the caller to pop and log.
        received_frame_count: The number of images that passed the `record_rate` limit, and of
            video frames.
    """

    def __init__(
        self, settings: RecorderSettings, jpeg_topic: str, latched_topics: Collection[BagTopic]
    ) -> None:
        self.bag = RollingBag(
            Path(os.path.expanduser(settings.record_folder)).absolute(),
            settings.record_megabytes * BYTES_PER_MEGABYTE,
            settings.record_free_megabytes * BYTES_PER_MEGABYTE,
            latched_topics,
        )
        self.disk_fault: Fault | None = None
        self.warnings: deque[Fault] = deque(maxlen=MAX_PENDING_WARNING_COUNT)
        self.received_frame_count = self.recorded_frame_count = 0
        self._jpeg_topic = BagTopic(jpeg_topic, COMPRESSED_IMAGE_TYPE)
        self._jpeg_quality = settings.record_quality
        self._frame_period_nanoseconds = (
            round(NANOSECONDS_PER_SECOND / settings.record_rate) if settings.record_rate else 0
        )
        self._next_frame_time = 0
        self._packet_builder = PacketRecordBuilder()
        self._keyframe_gate = KeyframeGate()
        self._skipped_packet_count = 0
        self._clock_offset_nanoseconds = time.time_ns() - time.monotonic_ns()
        self._write_queue = WriteQueue(self.bag.max_write_bytes, latched_topics)
        # Log times and images. None stops the encoder.
        self._image_queue: Queue[tuple[int, Any] | None] = Queue(1)
        self._close_requested = Event()
        # Daemon threads, so that a blocked disk cannot prevent the process from exiting.
        self._encoder_thread = Thread(target=self._run_encoder, daemon=True)
        self._writer_thread = Thread(target=self._run_writer, daemon=True)
        self._encoder_thread.start()
        self._writer_thread.start()

    def add_message(
        self, topic: BagTopic, data: bytes, monotonic_nanoseconds: int | None = None
    ) -> None:
        """Queues a serialised message. `monotonic_nanoseconds` is its time, by default now."""
        self._enqueue_record(BagRecord(topic, self._read_log_time(monotonic_nanoseconds), data))

    def add_camera_message(
        self, topic: BagTopic, data: bytes, monotonic_nanoseconds: int | None = None
    ) -> None:
        """Like `add_message`, for any of IMAGE_MESSAGE_TYPES. Video is stored unchanged."""
        record = BagRecord(topic, self._read_log_time(monotonic_nanoseconds), data)
        try:
            message = deserialise_record(record)
            packet = parse_video_packet(message)
        except BagError as error:
            self._keyframe_gate.close()
            self.warnings.append(Fault(FaultCode.IMAGE_MESSAGE_CORRUPT, str(error)))
            return
        except ImageError:
            # The keyframes of other codecs are unknown, so every packet is stored.
            self.received_frame_count += 1
            self.recorded_frame_count += self._enqueue_record(record)
            return
        if packet is None:
            self.add_image(message)
            return
        packet_record = self._packet_builder.build_record(record, message, packet)
        self.received_frame_count += packet_record.is_frame
        if not self._keyframe_gate.admit_packet(packet_record):
            self._skipped_packet_count += 1
            if self._skipped_packet_count % KEYFRAME_WARNING_PACKET_COUNT == 0:
                detail = (
                    f"recording no video: no keyframe in {self._skipped_packet_count} packets; "
                    "set the encoder's keyframe interval to about 1 s"
                )
                self.warnings.append(Fault(FaultCode.VIDEO_KEYFRAME_PENDING, detail))
        elif self._enqueue_record(packet_record):
            self._skipped_packet_count = 0
            self.recorded_frame_count += packet_record.is_frame
        else:
            self._keyframe_gate.close()

    def add_image(self, image: Any) -> None:
        """Queues a still Image or CompressedImage, unless another is waiting to be encoded."""
        log_time, period = self._read_log_time(), self._frame_period_nanoseconds
        if log_time >= self._next_frame_time:
            # A tolerance of half a period stops camera jitter from dropping frames.
            self._next_frame_time = max(self._next_frame_time + period, log_time + period // 2)
            self.received_frame_count += 1
            with suppress(Full):
                self._image_queue.put_nowait((log_time, image))

    def close(self) -> None:
        with suppress(Full):
            self._image_queue.put(None, timeout=CLOSE_TIMEOUT_SECONDS)
            self._encoder_thread.join(CLOSE_TIMEOUT_SECONDS)
        self._close_requested.set()
        self._writer_thread.join(CLOSE_TIMEOUT_SECONDS)

    def _read_log_time(self, monotonic_nanoseconds: int | None = None) -> int:
        """Uses the monotonic clock, because the system clock is often set during a flight."""
        return self._clock_offset_nanoseconds + (monotonic_nanoseconds or time.monotonic_ns())

    def _enqueue_record(self, record: Record) -> bool:
        is_queued = self._write_queue.add_record(record)
        if not is_queued:
            self.warnings.append(
                Fault(
                    FaultCode.WRITE_QUEUE_FULL,
                    "dropped messages because the write queue is full; "
                    "lower record_rate, record_quality or the video's bit rate",
                )
            )
        return is_queued

    def _run_encoder(self) -> None:
        for log_time, image in iter(self._image_queue.get, None):
            try:
                data = serialise_message(self._build_compressed_image(image))
            except ImageError as error:
                self.warnings.append(Fault(error.code, f"did not record an image: {error}"))
            else:
                if self._enqueue_record(BagRecord(self._jpeg_topic, log_time, data)):
                    self.recorded_frame_count += 1

    def _build_compressed_image(self, image: Any) -> Any:
        stamp = convert_stamp_to_nanoseconds(image.header.stamp)
        header = build_header(stamp, image.header.frame_id)
        if is_compressed(image):
            data = np.frombuffer(image.data, np.uint8)
            return build_message(COMPRESSED_IMAGE_TYPE, header, image.format, data)
        return build_jpeg_image(header, parse_image_frame(image).to_bgr(), self._jpeg_quality)

    def _run_writer(self) -> None:
        is_closing, write_duration_seconds = False, 0.0
        while not is_closing:
            delay_seconds = SYNC_INTERVAL_SECONDS - write_duration_seconds
            is_closing = self._close_requested.wait(max(delay_seconds, MIN_SYNC_DELAY_SECONDS))
            start_seconds = time.monotonic()
            try:
                if records := self._write_queue.drain_records():
                    self.bag.write_records(records)
                    self.disk_fault = None
                if is_closing:
                    self.bag.close()
            except OSError as error:
                self.disk_fault = Fault(
                    FaultCode.DISK_WRITE_FAILED,
                    f"not recording to {self.bag.directory}: {error.strerror or error}",
                    error.errno,
                )
            write_duration_seconds = time.monotonic() - start_seconds
