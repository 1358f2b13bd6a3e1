"""Reads a ROS 2 SQLite file in log time order, or in insertion order if its index is corrupt."""

import sqlite3
from collections import deque
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from drci_ros.bags.storage.base import BagRecord, BagTopic


class SqliteFile:
    """Implements StorageFile."""

    def __init__(self, path: Path) -> None:
        # Only an interrupted recorder leaves a write-ahead log. Without one, the database can be
        # opened as immutable, which needs no write access.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        self._database = sqlite3.connect(
            f"{path.absolute().as_uri()}?{mode}", uri=True, check_same_thread=False
        )
        # Without this pragma, SQLite rejects a file that is shorter than the size in its header.
        self._database.execute("PRAGMA writable_schema = ON")

    @cached_property
    def is_indexed(self) -> bool:
        try:
            deque(self._database.execute("SELECT timestamp FROM messages ORDER BY timestamp"), 0)
        except sqlite3.DatabaseError:
            return False
        return True

    def count_messages(self) -> Iterator[tuple[BagTopic, int]]:
        topics = self._read_topics()
        for (topic_id,) in self._database.execute("SELECT topic_id FROM messages ORDER BY id"):
            yield topics[topic_id], 1

    def read_records(self, topic_names: Collection[str], time_range: range) -> Iterator[BagRecord]:
        topics = {
            topic_id: topic
            for topic_id, topic in self._read_topics().items()
            if topic.name in topic_names
        }
        placeholders = ",".join("?" * len(topics))
        query = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({placeholders})"
        if self.is_indexed:
            query += " AND timestamp >= ? AND timestamp < ? ORDER BY timestamp"
            rows = self._database.execute(query, (*topics, time_range.start, time_range.stop))
        else:
            rows = self._database.execute(f"{query} ORDER BY id", tuple(topics))
        for topic_id, log_time, data in rows:
            yield BagRecord(topics[topic_id], log_time, data)

    def close(self) -> None:
        self._database.close()

    def _read_topics(self) -> dict[int, BagTopic]:
        rows = self._database.execute("SELECT id, name, type FROM topics")
        return {topic_id: BagTopic(name, message_type) for topic_id, name, message_type in rows}
