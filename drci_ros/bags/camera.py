"""Iterates over one camera's images in a bag."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cached_property
from itertools import islice

import numpy as np

from drci_ros.bags.camera_topics import select_image_topics
from drci_ros.bags.image_record import ImageRecord
from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import PlaybackRange
from drci_ros.bags.storage.base import BagRecord
from drci_ros.bags.topics import count_topic_messages
from drci_ros.bags.video_decoding import decode_video, is_frame
from drci_ros.bags.zstd_transport import is_zstd_image
from drci_ros.core.errors import BagError, ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.frame import Frame
from drci_ros.images.video import DEFAULT_FRAME_RATE
from drci_ros.ros.topics import COMPRESSED_IMAGE_TYPE

# Users enter `start` and `end`, and reports show times, with millisecond resolution.
TIME_TOLERANCE_NANOSECONDS = 10**6
FRAME_RATE_SAMPLE_COUNT = 31
MIN_FRAME_RATE_HZ = 0.1
MAX_FRAME_RATE_HZ = 1000


class RecordedCamera:
    """An iterable of the ImageRecords in `playback_range`, with video decoded. Raises BagError.

    Attributes:
        topic: The camera's topic. If it has several, the one with the most images.
        has_video: Whether a topic starts with H.264 or H.265 packets.
        is_compressed: Whether every topic has compressed still images, such as JPEG or zstd.
        is_zstd: Whether those are from zstd_image_transport.
        first_log_time: The log time of the bag's first image.
        first_stamp: Its stamp, or its log time if it has none.
        log_time_range: The playback range, in log time.
        frame_rate: In Hz, estimated from the first FRAME_RATE_SAMPLE_COUNT images.
        is_fully_read: Whether an iteration has reached the end of the bag.
    """

    def __init__(self, bag: BagReader, playback_range: PlaybackRange) -> None:
        self.bag = bag
        self.playback_range = playback_range
        self._topics = select_image_topics(bag, playback_range.topic)
        self.topic = self._topics[0]
        self.is_fully_read = False
        self._listeners: dict[str, Callable[[BagRecord], None]] = {}
        self.has_video = self.is_zstd = self._has_metadata_packets = self._has_b_frames = False

        samples_by_topic = [self._sample_topic(topic) for topic in self._topics]
        if not samples_by_topic[0]:
            raise BagError("; ".join([f"no readable image on {self.topic}", *bag.damage_warnings]))
        self.is_compressed = not self.has_video and all(
            topic.message_type == COMPRESSED_IMAGE_TYPE
            for topic in bag.message_counts
            if topic.name in self._topics
        )
        self.first_log_time, self.first_stamp = min(
            samples[0] for samples in samples_by_topic if samples
        )
        self.frame_rate = _estimate_frame_rate(sorted(stamp for _, stamp in samples_by_topic[0]))

        start, end = playback_range.start, playback_range.end
        self.log_time_range = range(
            self._convert_to_log_time(start) if start else 0,
            self._convert_to_log_time(end) if end else 2**63,
        )

    @cached_property
    def image_count(self) -> int:
        """The number of images in the whole bag."""
        if self._has_metadata_packets:
            return sum(map(is_frame, _parse_records(self.bag.read_records(self._topics))))
        return sum(count_topic_messages(self.bag, topic) for topic in self._topics)

    @property
    def played_image_count(self) -> int | None:
        """The number of images in the playback range, or None if it is unknown before reading."""
        return None if self.playback_range.start or self.playback_range.end else self.image_count

    def __iter__(self) -> Iterator[ImageRecord]:
        return self.read_images(needs_pixels=True)

    def read_images(self, *, needs_pixels: bool) -> Iterator[ImageRecord]:
        """Without `needs_pixels`, video is decoded only if that changes the order of its frames."""
        time_range, nearest_log_time = self.log_time_range, self.first_log_time

        def read_records() -> Iterator[BagRecord]:
            nonlocal nearest_log_time
            for record in self.bag.read_records([*self._topics, *self._listeners]):
                if record.topic.name in self._topics:
                    nearest_log_time = record.log_time
                    yield record
                else:
                    self._listeners[record.topic.name](record)
            self.is_fully_read = True

        images = _parse_records(read_records(), 0 if self.has_video else time_range.start)
        if needs_pixels or self._has_b_frames:
            images = decode_video(images, time_range.__contains__, time_range.stop)
        is_range_empty = True
        for image in images:
            if image.log_time >= time_range.stop:
                break
            if image.log_time in time_range and (image.frame or is_frame(image)):
                is_range_empty = False
                yield image
        if is_range_empty:
            raise BagError(
                "there is no image between start and end; "
                f"the nearest is at {self.get_elapsed_seconds(nearest_log_time):.3f} s"
            )

    def add_listener(self, topic: str, callback: Callable[[BagRecord], None]) -> None:
        """Calls `callback` with the records of `topic` during iteration, to save a second pass."""
        self._listeners[topic] = callback

    def get_elapsed_seconds(self, log_time: int) -> float:
        """Returns the time from the bag's first image to `log_time`."""
        return (log_time - self.first_log_time) / NANOSECONDS_PER_SECOND

    def read_frames_at(self, indices_by_log_time: Mapping[int, int]) -> Iterator[tuple[int, Frame]]:
        """Yields the caller's index and the frame for each readable image at these log times."""
        if not indices_by_log_time:
            return
        records = (
            self.bag.read_records(self._topics)
            if self.has_video
            else self.bag.read_records_at(self._topics, indices_by_log_time)
        )
        stop_log_time = max(indices_by_log_time) + 1 if self.has_video else 2**63
        images = _parse_records(records)
        for image in decode_video(images, indices_by_log_time.__contains__, stop_log_time):
            with suppress(ImageError):
                yield indices_by_log_time[image.log_time], image.decode_frame()

    def _sample_topic(self, topic: str) -> list[tuple[int, int]]:
        """Returns the log times and stamps of the first images, and notes the topic's format."""
        samples: list[tuple[int, int]] = []
        with closing(self.bag.read_records([topic])) as records:
            for image in islice(_parse_records(records), FRAME_RATE_SAMPLE_COUNT):
                if image.fault and image.fault.code is FaultCode.VIDEO_CODEC_UNSUPPORTED:
                    raise BagError(f"cannot read {topic}: {image.fault}")
                self.has_video |= image.packet is not None
                self.is_zstd |= is_zstd_image(image.message)
                if not is_frame(image):
                    self._has_metadata_packets = True
                    continue
                if image.packet and samples and image.lookup_stamp < samples[-1][1]:
                    self._has_b_frames = True
                samples.append((image.log_time, image.lookup_stamp))
        return samples

    def _convert_to_log_time(self, elapsed_seconds: float) -> int:
        elapsed_nanoseconds = round(elapsed_seconds * NANOSECONDS_PER_SECOND)
        return self.first_log_time + elapsed_nanoseconds - TIME_TOLERANCE_NANOSECONDS


def _parse_records(records: Iterable[BagRecord], start_log_time: int = 0) -> Iterator[ImageRecord]:
    """Only counts the records before `start_log_time`."""
    frame_index = 0
    for record in records:
        if record.log_time < start_log_time:
            frame_index += 1
            continue
        image = ImageRecord.from_record(frame_index, record)
        frame_index += is_frame(image)
        yield image


def _estimate_frame_rate(stamps: list[int]) -> float:
    """Returns the rate of the median period in Hz, or DEFAULT_FRAME_RATE if it is implausible."""
    periods = np.diff(stamps)
    periods = periods[periods > 0]
    frame_rate = NANOSECONDS_PER_SECOND / float(np.median(periods)) if len(periods) else 0
    is_plausible = MIN_FRAME_RATE_HZ <= frame_rate <= MAX_FRAME_RATE_HZ
    return frame_rate if is_plausible else DEFAULT_FRAME_RATE
