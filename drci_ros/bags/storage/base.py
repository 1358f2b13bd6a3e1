"""The types that all storage formats share."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from drci_ros.core.errors import BagError

MAX_RECORD_BYTES = 2**30
ALL_TIME = range(2**63 - 1)


class BagTopic(NamedTuple):
    """`ros1_definition` is the message definition for ROS 1 serialisation, and empty for CDR."""

    name: str
    message_type: str
    ros1_definition: str = ""


class BagRecord(NamedTuple):
    """A serialised message. `log_time` is when the recorder received it, in nanoseconds."""

    topic: BagTopic
    log_time: int
    data: bytes | memoryview


class StorageFile(Protocol):
    """One file of a bag.

    If the file is corrupt, an iterator yields the readable items and then raises the exception of
    the format's library.
    """

    @property
    def is_indexed(self) -> bool:
        """Whether records are sorted by log time, and a time range can be read without a scan."""

    def count_messages(self) -> Iterator[tuple[BagTopic, int]]:
        """Yields partial message counts, which the caller sums for each topic."""

    def read_records(self, topic_names: Collection[str], time_range: range) -> Iterator[BagRecord]:
        """Yields the records of `topic_names`. A file without an index ignores `time_range`."""

    def close(self) -> None: ...


def check_record_size(size_bytes: int) -> int:
    """Returns `size_bytes`. Raises BagError if it exceeds MAX_RECORD_BYTES."""
    if size_bytes > MAX_RECORD_BYTES:
        raise BagError(f"a record is over the limit of {MAX_RECORD_BYTES // 2**30} GiB")
    return size_bytes
