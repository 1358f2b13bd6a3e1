"""Describes the files that a recorded flight no longer has."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

FLIGHT_FILENAME_FORMAT = "flight_{}.mcap"
FLIGHT_FILENAME_PATTERN = re.compile(r"flight_(\d+)\.mcap")
# Keys of the metadata's `custom_data`. Release 0.4.0 did not write them.
DELETED_SECONDS_KEY = "drci_deleted_seconds"
DELETION_SETTING_KEY = "drci_deletion_setting"
SIZE_LIMIT_SETTING = "record_megabytes"
FREE_SPACE_SETTING = "record_free_megabytes"


class DeletedPrefix(NamedTuple):
    """The start of a flight, which the recorder deleted to stay within the parameter `setting`."""

    duration_seconds: float
    setting: str

    @classmethod
    def from_custom_data(cls, custom_data: Mapping[str, str]) -> "DeletedPrefix | None":
        with suppress(KeyError, TypeError, ValueError):
            return cls(float(custom_data[DELETED_SECONDS_KEY]), custom_data[DELETION_SETTING_KEY])
        return None

    def to_custom_data(self) -> dict[str, str]:
        return {
            DELETED_SECONDS_KEY: f"{self.duration_seconds:.3f}",
            DELETION_SETTING_KEY: self.setting,
        }

    def __str__(self) -> str:
        return (
            f"the first {self.duration_seconds:.1f} s of the flight are missing: the recorder "
            f"deleted the oldest files because of {self.setting}"
        )


def describe_deleted_files(files: Iterable[Path], prefix: DeletedPrefix | None) -> str | None:
    """Returns a warning if the numbers of a flight's `files` do not count up from 0."""
    matches = (FLIGHT_FILENAME_PATTERN.fullmatch(path.name) for path in files)
    indices = {int(match[1]) for match in matches if match}
    total_count = max(indices, default=-1) + 1
    if len(indices) == total_count:
        return None
    counts = f"{total_count - len(indices)} of {total_count} files"
    if prefix:
        return f"{prefix} ({counts} are missing)"
    if 0 in indices:
        return f"part of the flight is missing: {counts} were removed or could not be written"
    return (
        f"the start of the flight is missing: {counts} were deleted, which the recorder does "
        f"at the limit of {SIZE_LIMIT_SETTING} or {FREE_SPACE_SETTING}"
    )
