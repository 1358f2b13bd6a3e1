"""A split rosbag2 bag that deletes its oldest file at a size limit, and never fills the disk."""

import json
import os
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from drci_ros.bags.storage.base import BagRecord, BagTopic
from drci_ros.bags.storage.deleted_files import (
    FLIGHT_FILENAME_FORMAT,
    SIZE_LIMIT_SETTING,
    DeletedPrefix,
)
from drci_ros.bags.storage.files import METADATA_FILENAME, METADATA_ROOT_KEY, UNFINISHED_CUSTOM_DATA
from drci_ros.bags.writer import BAG_VERSION
from drci_ros.core.errors import OutputError
from drci_ros.core.files import write_text
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.recording.incremental_mcap_writer import IncrementalMcapWriter, McapFileInfo
from drci_ros.recording.packet_records import KeyframeGate, PacketRecord, Record
from drci_ros.recording.write_queue import RECORD_OVERHEAD_BYTES

# The number of files into which a full bag is split.
TARGET_FILE_COUNT = 32
# Every commit rewrites the file's index, so the index must stay small.
MAX_FILE_DURATION_NANOSECONDS = 300 * NANOSECONDS_PER_SECOND
# A file exceeds those limits until the next video keyframe, by up to this time and up to this
# fraction of the capacity.
MAX_KEYFRAME_WAIT_NANOSECONDS = 60 * NANOSECONDS_PER_SECOND
MAX_FILE_FRACTION = 0.25
MAX_WRITE_BYTES = 32 * 10**6
# Free space beyond the reserve, for a new file's schemas and index, and a second metadata.yaml.
WRITE_MARGIN_BYTES = 10**6
# The additional free space at which recording resumes, so that it does not stop again at once.
RESUME_MARGIN_BYTES = 64 * 10**6
# The fraction of the capacity that is reserved for metadata.yaml.
METADATA_FRACTION = 0.02


class RollingBag:
    """Creates a new directory in `parent_directory`, and modifies nothing outside it.

    Args:
        reserved_bytes: The disk space to keep free. Writes fail while they would use it.
        latched_topics: The topics whose last messages are repeated at the start of each file.

    Attributes:
        max_write_bytes: The size limit for the records of one `write_records` call.
        deleted_prefix: None until the first file is deleted.
    """

    def __init__(
        self,
        parent_directory: Path,
        max_bytes: int,
        reserved_bytes: int,
        latched_topics: Collection[BagTopic],
    ) -> None:
        # The suffix is random because a computer without an RTC battery always boots at one time.
        name = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(4)}"
        self.directory = parent_directory / name
        self.size_bytes = 0
        self.deleted_prefix: DeletedPrefix | None = None
        self._start_time: int | None = None
        self._capacity_bytes = max_bytes * (1 - METADATA_FRACTION)
        self._reserved_bytes = reserved_bytes
        self._is_disk_full = False
        self.max_write_bytes = min(max_bytes // 2, MAX_WRITE_BYTES)
        self._latched_topics = latched_topics
        self._latched_records: dict[BagTopic, Record] = {}
        self._files: dict[Path, McapFileInfo] = {}
        self._writer: IncrementalMcapWriter | None = None
        self._file_count = 0
        self._keyframe_gate = KeyframeGate()
        self._last_packet_time = -MAX_KEYFRAME_WAIT_NANOSECONDS
        self._needs_parameter_sets = True

    def write_records(self, records: Sequence[Record]) -> None:
        """Writes and syncs `records`, which must be sorted by log time.

        Raises:
            OSError: The bag remains usable. The next call starts a new file, at a keyframe.
        """
        writer, self._writer = self._writer, None
        try:
            self._check_free_space(records)
            self.directory.mkdir(parents=True, exist_ok=True)
            # The user may have deleted or moved files to free disk space.
            self._files = {path: file for path, file in self._files.items() if path.exists()}
            if writer is None or writer.info.path not in self._files:
                writer, split_index = None, 0
                self._keyframe_gate.close()
            else:
                split_index = self._find_split_index(writer.info, records)
            if writer and split_index:
                self._append_records(writer, records[:split_index])
            if split_index < len(records):
                self._update_latched_records(records[:split_index])
                writer = self._start_file(records[split_index:])
        finally:
            self._update_latched_records(records)
        self._writer = writer
        self.size_bytes = _sum_file_sizes(self._files.values())
        write_metadata(self.directory, self._files.values(), self.deleted_prefix, is_finished=False)

    def close(self) -> None:
        """Marks the bag as finished, unless it lacks the end of the flight. Raises OSError."""
        if self._files and not self._is_disk_full:
            write_metadata(
                self.directory, self._files.values(), self.deleted_prefix, is_finished=True
            )

    def _check_free_space(self, records: Sequence[Record]) -> None:
        """Raises OutputError if `records` would use the reserved space."""
        # If it is a file, creating the bag's directory gives a clearer error.
        with suppress(FileExistsError):
            self.directory.parent.mkdir(parents=True)
        free_bytes = shutil.disk_usage(self.directory.parent).free
        required_bytes = self._reserved_bytes + WRITE_MARGIN_BYTES
        for record in (*self._latched_records.values(), *records):
            required_bytes += len(record.data) + RECORD_OVERHEAD_BYTES
        if self._is_disk_full:
            required_bytes += RESUME_MARGIN_BYTES
        self._is_disk_full = free_bytes < required_bytes
        if self._is_disk_full:
            raise OutputError(
                f"the disk has only {free_bytes / 1e6:.0f} MB free; delete old flights, "
                f"or lower record_free_megabytes ({self._reserved_bytes / 1e6:.0f})"
            )

    def _find_split_index(self, file: McapFileInfo, records: Sequence[Record]) -> int:
        """Returns how many of `records` belong in `file`. The others start a new file."""
        start_time = records[0].log_time
        fraction, duration = file.size_bytes / self._capacity_bytes, start_time - file.start_time
        if fraction < 1 / TARGET_FILE_COUNT and duration < MAX_FILE_DURATION_NANOSECONDS:
            return len(records)
        has_packets = start_time - self._last_packet_time < MAX_KEYFRAME_WAIT_NANOSECONDS
        if not has_packets:
            return 0
        for index, record in enumerate(records):
            if isinstance(record, PacketRecord) and record.is_keyframe:
                return index
        can_wait = (
            fraction < MAX_FILE_FRACTION
            and duration < MAX_FILE_DURATION_NANOSECONDS + MAX_KEYFRAME_WAIT_NANOSECONDS
        )
        return len(records) if can_wait else 0

    def _start_file(self, records: Sequence[Record]) -> IncrementalMcapWriter | None:
        """Returns None if no record can start a file."""
        start_time = records[0].log_time
        repeated_records = [
            BagRecord(record.topic, start_time, record.data)
            for record in self._latched_records.values()
        ]
        writer = IncrementalMcapWriter(
            self.directory / FLIGHT_FILENAME_FORMAT.format(self._file_count)
        )
        self._file_count += 1
        self._needs_parameter_sets = True
        self._append_records(writer, [*repeated_records, *records])
        return writer if writer.info.message_counts else None

    def _append_records(self, writer: IncrementalMcapWriter, records: Sequence[Record]) -> None:
        if records := list(self._select_decodable_records(records)):
            writer.stage_records(records)
            self._delete_oldest_files(writer.info)
            writer.commit()
            self._files[writer.info.path] = writer.info

    def _select_decodable_records(self, records: Sequence[Record]) -> Iterator[Record]:
        """Omits packets that depend on lost ones, and adds parameter sets where they are needed."""
        for record in records:
            if isinstance(record, PacketRecord):
                if not self._keyframe_gate.admit_packet(record):
                    continue
                self._last_packet_time = record.log_time
                if record.is_keyframe:
                    if self._needs_parameter_sets and record.parameter_set_data:
                        yield BagRecord(record.topic, record.log_time, record.parameter_set_data)
                    self._needs_parameter_sets = False
            yield record

    def _update_latched_records(self, records: Sequence[Record]) -> None:
        self._latched_records |= {
            record.topic: record for record in records if record.topic in self._latched_topics
        }

    def _delete_oldest_files(self, current_file: McapFileInfo) -> None:
        older_files = [file for file in self._files.values() if file.path != current_file.path]
        while older_files and _sum_file_sizes([current_file, *older_files]) > self._capacity_bytes:
            oldest_file = older_files.pop(0)
            self._extend_deleted_prefix(oldest_file, [*older_files, current_file][0])
            # Update the metadata first: other tools reject a bag that lists a missing file.
            remaining_files = [file for file in self._files.values() if file is not oldest_file]
            write_metadata(self.directory, remaining_files, self.deleted_prefix, is_finished=False)
            oldest_file.path.unlink()
            del self._files[oldest_file.path]

    def _extend_deleted_prefix(self, deleted_file: McapFileInfo, next_file: McapFileInfo) -> None:
        if self._start_time is None:
            self._start_time = deleted_file.start_time
        deleted_seconds = (next_file.start_time - self._start_time) / NANOSECONDS_PER_SECOND
        self.deleted_prefix = DeletedPrefix(deleted_seconds, SIZE_LIMIT_SETTING)


def write_metadata(
    directory: Path,
    files: Collection[McapFileInfo],
    deleted_prefix: DeletedPrefix | None,
    *,
    is_finished: bool,
) -> None:
    """Writes rosbag2's metadata.yaml, and syncs it and the directory entries. Raises OSError."""
    message_counts = sum((file.message_counts for file in files), Counter[BagTopic]())
    custom_data = deleted_prefix.to_custom_data() if deleted_prefix else {}
    if not is_finished:
        custom_data |= UNFINISHED_CUSTOM_DATA
    metadata = {
        "version": BAG_VERSION,
        "storage_identifier": "mcap",
        **_summarise_files(files),
        "topics_with_message_count": [
            {"topic_metadata": _build_topic_metadata(topic), "message_count": message_count}
            for topic, message_count in sorted(message_counts.items())
        ],
        "compression_format": "",
        "compression_mode": "",
        "relative_file_paths": [file.path.name for file in files],
        "files": [{"path": file.path.name, **_summarise_files([file])} for file in files],
        "custom_data": custom_data or None,
        "ros_distro": os.environ.get("ROS_DISTRO", ""),
    }
    # JSON is valid YAML and is much faster to generate, which matters once a second.
    text = json.dumps({METADATA_ROOT_KEY: metadata}, indent=2) + "\n"
    write_text(directory / METADATA_FILENAME, text)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _sum_file_sizes(files: Collection[McapFileInfo]) -> int:
    return sum(file.size_bytes for file in files)


def _summarise_files(files: Collection[McapFileInfo]) -> dict[str, Any]:
    start_time = min((file.start_time for file in files), default=0)
    end_time = max((file.end_time for file in files), default=0)
    return {
        "starting_time": {"nanoseconds_since_epoch": start_time},
        "duration": {"nanoseconds": end_time - start_time},
        "message_count": sum(file.message_counts.total() for file in files),
    }


def _build_topic_metadata(topic: BagTopic) -> dict[str, str]:
    return {
        "name": topic.name,
        "type": topic.message_type,
        "serialization_format": "cdr",
        "offered_qos_profiles": "",
        "type_description_hash": "",
    }
