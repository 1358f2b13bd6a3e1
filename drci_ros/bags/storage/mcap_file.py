"""Reads an MCAP file by its index, or sequentially if it is truncated or has no index.

This module overrides internals of `mcap`, so setup.cfg gives that library an upper bound.
"""

from collections.abc import Collection, Iterator
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any

import zstandard
from mcap.data_stream import ReadDataStream
from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, ChunkIndex, Message, Schema
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.summary import Summary
from rosbags.typesys.msg import normalize_msgtype

from drci_ros.bags.storage.base import MAX_RECORD_BYTES, BagRecord, BagTopic, check_record_size

ZERO_COPY_THRESHOLD_BYTES = 2**16
# A record's opcode and length.
RECORD_PREFIX_BYTES = 9


class _ZeroCopyReader(BufferedReader):
    """Returns large reads as memoryviews.

    `mcap` slices each image out of its chunk, and slicing bytes copies them while holding the GIL.
    """

    def read(self, size: int | None = -1) -> Any:
        data = super().read(size)
        return memoryview(data) if len(data) > ZERO_COPY_THRESHOLD_BYTES else data


class _SizeLimitedReader(SeekingReader):
    """Checks the size in a chunk's zstd frame header, which `mcap` trusts over the index."""

    def _read_chunk_messages(self, chunk_index: ChunkIndex, *args: Any, **kwargs: Any) -> Any:
        if chunk_index.compression == "zstd":
            self._stream.seek(chunk_index.chunk_start_offset + RECORD_PREFIX_BYTES)
            _check_chunk_size(Chunk.read(ReadDataStream(self._stream)))
        return super()._read_chunk_messages(chunk_index, *args, **kwargs)


class McapFile:
    """Implements StorageFile."""

    def __init__(self, path: Path) -> None:
        self._file = _ZeroCopyReader(FileIO(path))
        try:
            self._reader = _SizeLimitedReader(
                self._file, validate_crcs=True, record_size_limit=MAX_RECORD_BYTES
            )
            self._summary = self._reader.get_summary() or Summary()
        except Exception:  # Parsing the footer of a truncated file can raise any exception.
            self._summary = Summary()
        self.is_indexed = bool(self._summary.chunk_indexes and self._summary.statistics)

    def count_messages(self) -> Iterator[tuple[BagTopic, int]]:
        summary = self._summary
        if not self.is_indexed or summary.statistics is None:
            yield from ((record.topic, 1) for record in self._scan_records())
            return
        check_record_size(max(chunk.uncompressed_size for chunk in summary.chunk_indexes))
        for channel_id, channel in summary.channels.items():
            message_count = summary.statistics.channel_message_counts.get(channel_id, 0)
            yield _build_topic(summary.schemas.get(channel.schema_id), channel), message_count

    def read_records(self, topic_names: Collection[str], time_range: range) -> Iterator[BagRecord]:
        if not self.is_indexed:
            yield from (item for item in self._scan_records() if item.topic.name in topic_names)
            return
        messages = self._reader.iter_messages(
            topic_names, starting_at=time_range.start, ending_before=time_range.stop
        )
        for schema, channel, message in messages:
            yield BagRecord(_build_topic(schema, channel), message.log_time, message.data)

    def close(self) -> None:
        self._file.close()

    def _scan_records(self) -> Iterator[BagRecord]:
        self._file.seek(0)
        schemas: dict[int, Schema] = {}
        topics: dict[int, BagTopic] = {}
        stream = StreamReader(self._file, emit_chunks=True, record_size_limit=MAX_RECORD_BYTES)
        for top_level_record in stream.records:
            records = [top_level_record]
            if isinstance(top_level_record, Chunk):
                _check_chunk_size(top_level_record)
                records = breakup_chunk(top_level_record, validate_crc=True)
            for record in records:
                if isinstance(record, Message):
                    yield BagRecord(topics[record.channel_id], record.log_time, record.data)
                elif isinstance(record, Schema):
                    schemas[record.id] = record
                elif isinstance(record, Channel):
                    topics[record.id] = _build_topic(schemas.get(record.schema_id), record)


def _check_chunk_size(chunk: Chunk) -> None:
    check_record_size(chunk.uncompressed_size)
    if chunk.compression == "zstd":
        check_record_size(zstandard.frame_content_size(chunk.data))


def _build_topic(schema: Schema | None, channel: Channel) -> BagTopic:
    if schema is None or channel.message_encoding not in ("cdr", "ros1"):
        return BagTopic(channel.topic, channel.message_encoding)
    if channel.message_encoding == "ros1":
        return BagTopic(channel.topic, normalize_msgtype(schema.name), str(schema.data, "utf-8"))
    return BagTopic(channel.topic, schema.name)
