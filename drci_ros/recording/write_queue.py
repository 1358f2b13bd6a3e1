"""The bounded queue between the recorder's inputs and its disk."""

from collections.abc import Collection
from threading import Lock

from drci_ros.bags.storage.base import BagTopic
from drci_ros.recording.packet_records import Record
from drci_ros.ros.topics import IMAGE_MESSAGE_TYPES

# The size of a record in addition to its data, in memory or in a file.
RECORD_OVERHEAD_BYTES = 200
# The rest of the write queue is reserved for the small telemetry and event messages.
MAX_VIDEO_QUEUE_FRACTION = 0.8


class WriteQueue:
    """A thread-safe queue of up to `max_bytes` of records.

    When it is full, it still retains the last record of each of `latched_topics`.
    """

    def __init__(self, max_bytes: int, latched_topics: Collection[BagTopic]) -> None:
        self._max_bytes = max_bytes
        self._latched_topics = latched_topics
        self._lock = Lock()
        self._size_bytes = 0
        self._records: list[Record] = []
        self._overflow_records: dict[BagTopic, Record] = {}

    def add_record(self, record: Record) -> bool:
        """Returns False if `record` exceeds the queue's capacity."""
        is_video = record.topic.message_type in IMAGE_MESSAGE_TYPES
        usable_fraction = MAX_VIDEO_QUEUE_FRACTION if is_video else 1
        with self._lock:
            size_bytes = self._size_bytes + len(record.data) + RECORD_OVERHEAD_BYTES
            if size_bytes <= usable_fraction * self._max_bytes:
                self._records.append(record)
                self._size_bytes = size_bytes
                return True
            if record.topic in self._latched_topics:
                self._overflow_records[record.topic] = record
            return False

    def drain_records(self) -> list[Record]:
        """Empties the queue, and returns its records sorted by log time."""
        with self._lock:
            records = [*self._records, *self._overflow_records.values()]
            self._records, self._overflow_records, self._size_bytes = [], {}, 0
        return sorted(records, key=lambda record: record.log_time)
