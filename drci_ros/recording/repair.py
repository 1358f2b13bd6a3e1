"""Repairs a recorded flight in place, for tools that reject a truncated MCAP file."""

from collections.abc import Iterator
from contextlib import closing
from itertools import count, islice
from pathlib import Path

from drci_ros.bags.reader import BagReader
from drci_ros.bags.storage.base import BagRecord
from drci_ros.bags.topics import find_flight_namespace
from drci_ros.core.errors import BagError
from drci_ros.core.files import write_file_atomically
from drci_ros.recording.incremental_mcap_writer import IncrementalMcapWriter, McapFileInfo
from drci_ros.recording.rolling_bag import write_metadata

BATCH_RECORD_COUNT = 500


def repair_flight(directory: Path) -> None:
    """Rewrites each damaged file and the metadata. Raises DrciError."""
    with closing(BagReader([directory])) as bag:
        if not directory.is_dir() or find_flight_namespace(bag) is None:
            raise BagError(
                f"cannot repair {directory}: expected a directory written by drci_recorder"
            )
        if bag.damage_warnings:
            files = list(filter(None, map(_repair_file, bag.files)))
            write_metadata(directory, files, bag.deleted_prefix, is_finished=False)


def _repair_file(path: Path) -> McapFileInfo | None:
    """Returns None if no message is readable. That file is kept, but the metadata omits it."""
    try:
        reader = BagReader([path])
    except BagError:
        return None
    with closing(reader):
        info = McapFileInfo(path)
        for batch in _read_batches(reader):
            info = info.add_records(batch)
        if info.message_counts and reader.damage_warnings:
            _rewrite_file(reader, path)
    return info if info.message_counts else None


def _rewrite_file(reader: BagReader, path: Path) -> None:
    with write_file_atomically(path) as temporary_path:
        temporary_path.unlink()
        writer = IncrementalMcapWriter(temporary_path)
        for batch in _read_batches(reader):
            writer.stage_records(batch)
            writer.commit()
        # Keep the original, from which `mcap recover` may extract more messages.
        suffixes = (f".mcap.damaged{index or ''}" for index in count())
        path.rename(next(item for item in map(path.with_suffix, suffixes) if not item.exists()))


def _read_batches(reader: BagReader) -> Iterator[list[BagRecord]]:
    records = reader.read_records({topic.name for topic in reader.message_counts})
    while batch := list(islice(records, BATCH_RECORD_COUNT)):
        yield batch
