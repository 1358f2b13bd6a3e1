"""Reads a bag of one or more files, and recovers what it can from truncated or corrupt ones."""

from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import zstandard

from drci_ros.bags.storage.base import ALL_TIME, BagRecord, BagTopic, StorageFile
from drci_ros.bags.storage.deleted_files import DeletedPrefix, describe_deleted_files
from drci_ros.bags.storage.files import (
    METADATA_FILENAME,
    detect_interruption,
    find_storage_files,
    open_storage_file,
    read_custom_data,
    strip_zstd_suffix,
)
from drci_ros.core.errors import BagError
from drci_ros.ros.topics import RECORDER_PARAMETERS


class BagReader:
    """Call `close` to delete the temporary decompressed copies of .zstd files.

    Attributes:
        files: The storage files, in order.
        message_counts: The number of messages on each non-empty topic.
        deleted_prefix: What the recorder deleted from the start of this flight, if it is known.
        deletion_warning: Which files a recorded flight no longer has, if any.

    Raises:
        BagError: If no message is readable.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.name = str(paths[0])
        self.files = find_storage_files(paths)
        self.message_counts: Counter[BagTopic] = Counter()
        self._warnings_by_file: dict[Path, str] = {}
        self._temporary_directory = TemporaryDirectory(prefix="drci-bag-")
        self._uncompressed_paths: dict[Path, Path] = {}
        self._topic_names_by_file: dict[Path, set[str]] = {}
        for path in self.files:
            self._index_file(path)
        for path in paths:
            if fault := detect_interruption(path):
                warning = f"{path} {fault}, so its recording may be cut short"
                self._warnings_by_file.setdefault(self.files[-1], warning)
        if not self.message_counts:
            self.close()
            error = f"{self.name} has no readable message"
            raise BagError("; ".join([error, *self.damage_warnings]))
        self.deleted_prefix: DeletedPrefix | None = None
        self.deletion_warning: str | None = None
        is_flight = any(
            item.name.endswith(RECORDER_PARAMETERS.name) for item in self.message_counts
        )
        # A user who names single files omits the others on purpose.
        if is_flight and (paths[0].is_dir() or paths[0].name == METADATA_FILENAME):
            directory = paths[0] if paths[0].is_dir() else paths[0].parent
            self.deleted_prefix = DeletedPrefix.from_custom_data(read_custom_data(directory))
            files = (path for path in self.files if path.parent == directory)
            self.deletion_warning = describe_deleted_files(files, self.deleted_prefix)

    @property
    def warnings(self) -> list[str]:
        """Every reason why the bag has only a part of its recording."""
        return [*filter(None, [self.deletion_warning]), *self.damage_warnings]

    @property
    def damage_warnings(self) -> list[str]:
        """One warning for each missing, truncated or corrupt file. Reading may add more."""
        return list(self._warnings_by_file.values())

    @property
    def is_only_last_file_damaged(self) -> bool:
        return list(self._warnings_by_file) == self.files[-1:]

    def read_records(self, topic_names: Collection[str]) -> Generator[BagRecord, None, None]:
        for path in self._find_files_with_topics(topic_names):
            with self._catch_read_errors(path), self._open_file(path) as file:
                yield from file.read_records(topic_names, ALL_TIME)

    def read_records_at(
        self, topic_names: Collection[str], log_times: Collection[int]
    ) -> Iterator[BagRecord]:
        """Yields the records of `topic_names` whose log time is in `log_times`."""
        if not log_times:
            return
        exact_ranges = [range(log_time, log_time + 1) for log_time in log_times]
        for path in self._find_files_with_topics(topic_names):
            with self._catch_read_errors(path), self._open_file(path) as file:
                for time_range in exact_ranges if file.is_indexed else [ALL_TIME]:
                    records = file.read_records(topic_names, time_range)
                    yield from (record for record in records if record.log_time in log_times)

    def close(self) -> None:
        self._temporary_directory.cleanup()

    def _find_files_with_topics(self, topic_names: Collection[str]) -> list[Path]:
        return [
            path
            for path, file_topic_names in self._topic_names_by_file.items()
            if not file_topic_names.isdisjoint(topic_names)
        ]

    def _open_file(self, path: Path) -> AbstractContextManager[StorageFile]:
        return closing(open_storage_file(self._uncompressed_paths[path]))

    def _index_file(self, path: Path) -> None:
        """Records the topics and message counts of the file at `path`."""
        if not path.exists():
            self._warnings_by_file[path] = f"{path} is missing, so its messages are left out"
            return
        self._uncompressed_paths[path] = self._decompress_file(path)
        message_counts = Counter[BagTopic]()
        with self._catch_read_errors(path), self._open_file(path) as file:
            for topic, count in file.count_messages():
                message_counts[topic] += count
        self._topic_names_by_file[path] = {topic.name for topic in +message_counts}
        self.message_counts += message_counts

    def _decompress_file(self, path: Path) -> Path:
        """Returns a temporary decompressed copy of a .zstd file, or any other `path` unchanged."""
        if strip_zstd_suffix(path) == path:
            return path
        filename = f"{len(self._uncompressed_paths)}{strip_zstd_suffix(path).suffix}"
        temporary_path = Path(self._temporary_directory.name, filename)
        try:
            with (
                path.open("rb") as source,
                temporary_path.open("wb") as destination,
                # The corruption is reported when the incomplete copy is read.
                suppress(zstandard.ZstdError),
            ):
                zstandard.ZstdDecompressor().copy_stream(source, destination)
        except OSError as error:
            self.close()
            raise BagError(
                f"cannot decompress {path} into TMPDIR, {gettempdir()}: {error.strerror}"
            ) from error
        return temporary_path

    @contextmanager
    def _catch_read_errors(self, path: Path) -> Iterator[None]:
        """Converts an exception into a damage warning for `path`."""
        try:
            yield
        except PermissionError:
            raise
        except Exception as error:  # The format and compression libraries share no base class.
            cause = f" ({error})" if isinstance(error, BagError) else ""
            self._warnings_by_file[path] = (
                f"{path} is cut short or damaged{cause}; it was read up to there"
            )
