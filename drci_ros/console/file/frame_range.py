"""Converts `--start` and `--end` to frame indices."""

import re

import numpy as np

from drci_ros.core.errors import SettingError
from drci_ros.images.seekable_source import SeekableSource

# The CSV file and Matroska timestamps round a time to milliseconds.
TIME_TOLERANCE_SECONDS = 0.001
_FRAME_PATTERN = re.compile(r"(\d{1,18})f")
_TIME_PATTERN = re.compile(r"(\d+:){0,2}(\d+\.?\d*|\.\d+)s?")


def parse_frame_range(start: str, end: str, source: SeekableSource) -> range:
    """Each limit is seconds, `[H:]M:S`, or a frame index with the suffix `f`, or is empty.

    `end` is exclusive, and 0 means the end of `source`, as in `drci replay`. Raises SettingError.
    """
    start_index = _parse_limit("--start", start or "0", source)
    if start_index >= source.frame_count:
        raise SettingError(
            f"--start {start} is after the last frame of {source.frame_source.path}, which is at "
            f"{source.times[-1]:.3f} s; a number is in seconds, and frame 250 is written 250f"
        )
    end_index = _parse_limit("--end", end or "0", source) or source.frame_count
    if end_index <= start_index:
        raise SettingError(f"there is no frame from --start {start} to before --end {end}")
    return range(start_index, min(end_index, source.frame_count))


def _parse_limit(option_name: str, text: str, source: SeekableSource) -> int:
    text = text.strip().lower()
    if match := _FRAME_PATTERN.fullmatch(text):
        return int(match[1])
    if not _TIME_PATTERN.fullmatch(text):
        raise SettingError(
            f"{option_name} is {text!r}; expected seconds (83.5), minutes and seconds (1:23.5), "
            "or a frame number (2505f)"
        )
    parts = reversed(text.removesuffix("s").split(":"))
    time_seconds = sum(float(part) * 60**power for power, part in enumerate(parts))
    return int(np.searchsorted(source.times, time_seconds - TIME_TOLERANCE_SECONDS))
