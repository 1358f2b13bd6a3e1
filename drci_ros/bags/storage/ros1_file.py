"""Reads a ROS 1 bag by its index, or sequentially if it is truncated or has no index.

This module overrides internals of `rosbags`, so setup.cfg gives that library an upper bound.
"""

from bz2 import BZ2Decompressor
from collections.abc import Collection, Iterator
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from lz4.frame import LZ4FrameDecompressor  # type: ignore[import-untyped]
from rosbags.interfaces import Connection
from rosbags.rosbag1.reader import (
    Chunk,
    Header,
    Reader,
    RecordType,
    normalize,
    read_bytes,
    read_uint32,
)
from rosbags.typesys.msg import normalize_msgtype

from drci_ros.bags.storage.base import BagRecord, BagTopic, check_record_size
from drci_ros.core.errors import BagError

MAGIC = b"#ROSBAG V2.0\n"
DECOMPRESSORS = {"bz2": BZ2Decompressor, "lz4": LZ4FrameDecompressor}


class _SizeLimitedReader(Reader):
    """Limits a decompressed chunk to the size in its header, which `rosbags` ignores."""

    def read_chunk(self) -> Chunk:
        assert self.bio
        offset = self.bio.tell()
        header = Header.read(self.bio)
        self.bio.seek(offset)
        chunk = super().read_chunk()
        check_record_size(chunk.datasize)
        return chunk._replace(decompressor=partial(_decompress_chunk, header))


class Ros1File:
    """Implements StorageFile."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reader = _SizeLimitedReader(path)
        self.is_indexed = True
        try:
            self._reader.open()
        except Exception:  # Parsing the index of a truncated file can raise any exception.
            self.is_indexed = False

    def count_messages(self) -> Iterator[tuple[BagTopic, int]]:
        if self.is_indexed:
            return ((_build_topic(item), item.msgcount) for item in self._reader.connections)
        return ((record.topic, 1) for record in self._scan_records())

    def read_records(self, topic_names: Collection[str], time_range: range) -> Iterator[BagRecord]:
        if not self.is_indexed:
            yield from (item for item in self._scan_records() if item.topic.name in topic_names)
        elif connections := [
            item for item in self._reader.connections if item.topic in topic_names
        ]:
            messages = self._reader.messages(connections, time_range.start, time_range.stop)
            for connection, log_time, data in messages:
                yield BagRecord(_build_topic(connection), log_time, data)

    def close(self) -> None:
        if self.is_indexed:
            self._reader.close()

    def _scan_records(self) -> Iterator[BagRecord]:
        with self._path.open("rb") as file:
            if file.read(len(MAGIC)) != MAGIC:
                raise BagError("it is not a ROS 1 bag of version 2.0")
            yield from _parse_records(file, self._path.stat().st_size, {})
        # Even if every record parsed, the recorder did not close the file.
        raise BagError("it has no index")


def _build_topic(connection: Connection) -> BagTopic:
    return BagTopic(connection.topic, connection.msgtype, connection.msgdef.data)


def _decompress_chunk(header: Header, data: bytes) -> bytes:
    if (compression := header.get_string("compression")) == "none":
        return data
    expected_size = check_record_size(header.get_uint32("size"))
    decompressor = DECOMPRESSORS[compression]()
    decompressed: bytes = decompressor.decompress(data, expected_size + 1)
    if len(decompressed) != expected_size or not decompressor.eof:
        raise BagError("a chunk is not of the size that it states")
    return decompressed


def _parse_records(
    stream: BinaryIO, end_offset: int, topics: dict[int, BagTopic]
) -> Iterator[BagRecord]:
    """Yields the messages in `stream`, and adds its connections to `topics` by connection id."""
    while stream.tell() < end_offset:
        header = Header.read(stream)
        record_type = header.get_uint8("op")
        if record_type == RecordType.CONNECTION:
            connection_header = Header.read(stream)
            topics[header.get_uint32("conn")] = BagTopic(
                normalize(header.get_string("topic")),
                normalize_msgtype(connection_header.get_string("type")),
                connection_header.get_string("message_definition"),
            )
            continue
        size_bytes = check_record_size(read_uint32(stream))
        # The records of an uncompressed chunk follow inline, even if its size was never written.
        if record_type == RecordType.CHUNK and header.get_string("compression") == "none":
            continue
        data = read_bytes(stream, size_bytes)
        if record_type == RecordType.CHUNK:
            data = _decompress_chunk(header, data)
            yield from _parse_records(BytesIO(data), len(data), topics)
        elif record_type == RecordType.MSGDATA:
            yield BagRecord(topics[header.get_uint32("conn")], header.get_time("time"), data)
