"""Reads labelled data for `drci inspect`, keeping its errors and warnings, and lists its boxes."""

import logging
import os
import sys
from collections import Counter
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import NamedTuple

from drci_ros.core.errors import ImageError
from drci_ros.datasets.archives import get_original_path, restore_archive_paths
from drci_ros.datasets.clips import Clip
from drci_ros.datasets.layouts import read_clips
from drci_ros.evaluation.results import escape_csv_formula, open_csv_writer
from drci_ros.images.video import ImageDirectory, ImageFile

BOX_COLUMNS = ("clip", "target", "frame", "file", "x", "y", "w", "h")


class Inspection(NamedTuple):
    """`base_directory` is the data's directory, to which the outputs' paths are relative."""

    base_directory: Path
    clips: list[Clip]
    warnings: list[str]
    errors: list[str]

    def format_path(self, path: Path) -> str:
        relative_path = os.path.relpath(get_original_path(path), self.base_directory)
        return os.fsencode(relative_path).decode(errors="replace")

    def count_formats(self) -> dict[str, tuple[int, int]]:
        """Returns the numbers of clips and of boxes for each format."""
        counts: dict[str, tuple[int, int]] = {}
        for clip in filter(lambda clip: clip.targets, self.clips):
            clip_count, box_count = counts.get(clip.format_name, (0, 0))
            counts[clip.format_name] = clip_count + 1, box_count + clip.box_count
        return counts

    def count_skipped(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for clip in self.clips:
            counts.update(dict(clip.skipped_counts))
        return +counts


def inspect_data(root: Path) -> Inspection:
    """Raises DrciError if `root` is an invalid file. A directory's errors are returned."""
    errors: list[str] = []
    logger, handler = logging.getLogger("drci_ros.datasets"), BufferingHandler(sys.maxsize)
    logger.addHandler(handler)
    try:
        clips = list(read_clips(root, lambda error: errors.append(str(error))))
    finally:
        logger.removeHandler(handler)
    for clip in clips:
        if isinstance(clip.frame_source, ImageFile) and clip.targets:
            try:
                clip.frame_source.check_size()
            except ImageError as error:
                errors.append(restore_archive_paths(str(error)))
    warnings = [restore_archive_paths(record.getMessage()) for record in handler.buffer]
    return Inspection(root if root.is_dir() else root.parent, clips, warnings, errors)


def write_boxes_csv(inspection: Inspection, path: Path) -> None:
    """Writes a row for each box, in pixels. Targets and frames count from 0."""
    first_targets: Counter[str] = Counter()
    with open_csv_writer(path, BOX_COLUMNS) as write_row:
        for clip in inspection.clips:
            source = clip.frame_source
            clip_name = escape_csv_formula(inspection.format_path(source.path))
            file_names = [clip_name]
            if isinstance(source, ImageDirectory):
                file_names = [
                    escape_csv_formula(inspection.format_path(each)) for each in source.files
                ]
            # Several label files may describe one clip.
            for number, target in enumerate(clip.targets, start=first_targets[clip_name]):
                for frame, box in zip(target.frame_indices.tolist(), target.boxes, strict=True):
                    file_name = file_names[min(frame, len(file_names) - 1)]
                    cells = (f"{value:.3f}" for value in box.tolist())
                    write_row([clip_name, number, frame, file_name, *cells])
            first_targets[clip_name] += len(clip.targets)
