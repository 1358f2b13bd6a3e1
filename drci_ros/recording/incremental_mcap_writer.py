"""Writes an MCAP file that is complete and indexed after every commit.

This module calls `mcap.writer.Writer.finish` repeatedly, which relies on that library's internals,
so setup.cfg gives it an upper bound.
"""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path

from mcap.writer import CompressionType, Writer

from drci_ros.bags.serialisation import get_ros2_typestore
from drci_ros.bags.storage.base import ALL_TIME, BagTopic
from drci_ros.recording.packet_records import Record


@dataclass(frozen=True)
class McapFileInfo:
    """`start_time` and `end_time` are the file's first and last log times, in nanoseconds."""

    path: Path
    size_bytes: int = 0
    start_time: int = ALL_TIME.stop
    end_time: int = 0
    message_counts: Counter[BagTopic] = field(default_factory=Counter)

    def add_records(self, records: Sequence[Record]) -> "McapFileInfo":
        """Returns a copy whose times and counts include `records`."""
        log_times = [record.log_time for record in records]
        return replace(
            self,
            start_time=min(self.start_time, *log_times),
            end_time=max(self.end_time, *log_times),
            message_counts=self.message_counts + Counter(record.topic for record in records),
        )


class _OffsetBuffer(BytesIO):
    """Buffers the bytes that start at `offset` in the file, so `tell` returns a file offset."""

    offset = 0

    def tell(self) -> int:
        return self.offset + super().tell()

    def drain_bytes(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class IncrementalMcapWriter:
    """Each commit overwrites the index with new messages and a new index. Messages never move.

    Attributes:
        info: Describes the file as it will be when the staged records are committed.
    """

    def __init__(self, path: Path) -> None:
        self.info = McapFileInfo(path)
        self._buffer = _OffsetBuffer()
        # JPEG and video data are incompressible. Each finish() would add more summary offsets.
        self._writer = Writer(
            self._buffer, compression=CompressionType.NONE, use_summary_offsets=False
        )
        self._writer.start("ros2")
        self._channel_ids: dict[BagTopic, int] = {}
        self._schema_ids: dict[str, int] = {}
        self._committed_index = self._staged_data = self._staged_index = b""

    def stage_records(self, records: Sequence[Record]) -> None:
        """Encodes `records`, which must not be empty, without writing to the disk."""
        for record in records:
            channel_id = self._register_channel(record.topic)
            data = bytes(record.data)
            self._writer.add_message(channel_id, record.log_time, data, record.log_time)
        self._writer.flush()  # type: ignore[no-untyped-call]
        self._staged_data = self._buffer.drain_bytes()
        self._buffer.offset += len(self._staged_data)
        self._writer.finish()  # type: ignore[no-untyped-call]
        self._staged_index = self._buffer.drain_bytes()
        size_bytes = self._buffer.offset + len(self._staged_index)
        self.info = replace(self.info.add_records(records), size_bytes=size_bytes)

    def commit(self) -> None:
        """Writes the staged records and syncs the file.

        Raises:
            OSError: The file is rolled back if possible, and the writer must be discarded.
        """
        offset = self._buffer.offset - len(self._staged_data)
        if not offset:
            self.info.path.touch(exist_ok=False)
        try:
            self._overwrite_tail(offset, self._staged_data + self._staged_index)
        except OSError:
            with suppress(OSError):
                if offset:
                    self._overwrite_tail(offset, self._committed_index)
                else:
                    self.info.path.unlink()
            raise
        self._committed_index = self._staged_index

    def _overwrite_tail(self, offset: int, data: bytes) -> None:
        with self.info.path.open("r+b") as file:
            file.seek(offset)
            file.write(data)
            file.truncate()
            os.fsync(file.fileno())

    def _register_channel(self, topic: BagTopic) -> int:
        """Returns the channel id of `topic`, registering it and its schema on first use."""
        message_type = topic.message_type
        if message_type not in self._schema_ids:
            definition, _ = get_ros2_typestore().generate_msgdef(message_type, ros_version=2)
            self._schema_ids[message_type] = self._writer.register_schema(
                message_type, "ros2msg", definition.encode()
            )
        if topic not in self._channel_ids:
            self._channel_ids[topic] = self._writer.register_channel(
                topic.name, "cdr", self._schema_ids[message_type], {"offered_qos_profiles": ""}
            )
        return self._channel_ids[topic]
