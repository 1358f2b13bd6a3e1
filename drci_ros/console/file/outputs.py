"""Writes tracked frames as a CSV file, an annotated video and training labels, in one pass."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from drci_ros.console.file.labels import open_label_writer
from drci_ros.console.file.selections import Marker
from drci_ros.console.file.tracking_loop import TrackedFrame
from drci_ros.core.errors import ImageError
from drci_ros.evaluation.results import TRACK_COLUMNS, format_track_row, open_csv_writer
from drci_ros.images.video import FrameSource, open_video_writer
from drci_ros.images.video_file import WarningCallback
from drci_ros.tracking.drawing import annotate_frame
from drci_ros.tracking.result import Result


@dataclass(frozen=True)
class OutputPaths:
    csv: Path
    video: Path | None = None
    labels: Path | None = None

    def get_names(self) -> dict[str, str]:
        return {output: str(path) for output, path in vars(self).items() if path}


def write_outputs(
    tracked_frames: Iterable[TrackedFrame],
    frame_source: FrameSource,
    paths: OutputPaths,
    warn: WarningCallback,
) -> str:
    """Returns a summary for the user. Raises DrciError."""
    frame_count = found_count = 0
    with ExitStack() as stack:
        write_row = stack.enter_context(open_csv_writer(paths.csv, TRACK_COLUMNS))
        write_image = paths.video and stack.enter_context(
            open_video_writer(paths.video, frame_source.frame_rate, frame_source, warn)
        )
        write_label = paths.labels and stack.enter_context(
            open_label_writer(paths.labels, frame_source)
        )
        for tracked_frame in tracked_frames:
            frame_index, time_seconds, frame, outcome = tracked_frame
            result = outcome if isinstance(outcome, Result) else None
            row = format_track_row(frame_index, result, time_seconds)
            if outcome is Marker.ABSENT:
                row[TRACK_COLUMNS.index("score")] = f"{0:.4f}"
            write_row(row)
            if write_image:
                caption = "absent" if outcome is Marker.ABSENT else "no target"
                image = annotate_frame(
                    frame, result, frame_index, time_seconds, default_caption=caption
                )
                write_image(image, time_seconds)
            if write_label:
                write_label(tracked_frame)
            frame_count += 1
            found_count += bool(result and result.found)
        if not frame_count:
            raise ImageError(f"{frame_source.path} is corrupt: no frame in the range is decodable")
    names = ", ".join(paths.get_names().values())
    return f"Found the target in {found_count} of {frame_count} frames; wrote {names}"
