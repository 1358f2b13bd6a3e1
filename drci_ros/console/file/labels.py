"""Exports tracks as model-labelled clips, in the layout that `drci finetune` reads.

Each track has its own clip, because the next track may follow another object.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

from drci_ros.console.file.selections import Marker
from drci_ros.console.file.tracking_loop import TrackedFrame
from drci_ros.core.errors import LabelError
from drci_ros.core.files import write_directory_atomically
from drci_ros.core.output_guard import get_active_guard
from drci_ros.evaluation.results import write_results_json
from drci_ros.images.video import FrameSource
from drci_ros.images.video_encoder import VideoEncoder
from drci_ros.images.yuv_image import YuvImage
from drci_ros.tracking.result import Result

VIDEO_NAME, LABELS_NAME, PROVENANCE_NAME = "video.mp4", "groundtruth.txt", "provenance.json"
LABELS_HEADER = "# model-labelled by drci track; nan is a frame without a label\nx,y,w,h\n"

LabelWriter = Callable[[TrackedFrame], None]


@contextmanager
def open_label_writer(directory: Path, frame_source: FrameSource) -> Iterator[LabelWriter]:
    """Yields a function that takes each frame in order. Raises DrciError."""
    clip_count = 0
    write_clip_frame: LabelWriter | None = None
    # The top level of `directory` may contain the CSV files and selections of other runs.
    with (
        write_directory_atomically(directory, deletes_stale_files=False) as temporary_path,
        ExitStack() as clip_stack,
    ):

        def write_label(tracked_frame: TrackedFrame) -> None:
            nonlocal clip_count, write_clip_frame
            result = tracked_frame.result
            if result is Marker.END:
                clip_stack.close()
                write_clip_frame = None
            elif not write_clip_frame and isinstance(result, Result) and result.found:
                clip_count += 1
                clip_path = _get_clip_path(temporary_path, clip_count)
                write_clip_frame = clip_stack.enter_context(
                    _open_clip_writer(clip_path, frame_source, tracked_frame)
                )
            if write_clip_frame:
                write_clip_frame(tracked_frame)

        yield write_label
        if not clip_count:
            raise LabelError(f"cannot write {directory}: the target was not found in any frame")
    _delete_stale_clips(directory, clip_count + 1)


@contextmanager
def _open_clip_writer(
    directory: Path, frame_source: FrameSource, first_frame: TrackedFrame
) -> Iterator[LabelWriter]:
    directory.mkdir(parents=True)
    provenance = {
        "labels": "model-labelled",
        "source": frame_source.path.absolute().name,
        "first_frame": first_frame.frame_index,
    }
    write_results_json(directory / PROVENANCE_NAME, provenance)
    size = first_frame.frame.size
    with (
        VideoEncoder(directory / VIDEO_NAME, frame_source.frame_rate, VIDEO_NAME) as write_image,
        (directory / LABELS_NAME).open("w", encoding="utf-8") as labels_file,
    ):
        labels_file.write(LABELS_HEADER)

        def write_clip_frame(tracked_frame: TrackedFrame) -> None:
            _, time_seconds, frame, result = tracked_frame
            write_image(YuvImage.from_frame(frame, size), time_seconds)
            cells = ["nan"] * 4
            if isinstance(result, Result) and result.found:
                box = result.box.scale_to_resolution(frame.size, size)
                cells = [f"{value:.2f}" for value in box]
            labels_file.write(",".join(cells) + "\n")

        yield write_clip_frame


def _get_clip_path(directory: Path, clip_number: int) -> Path:
    return directory / f"track-{clip_number}"


def _delete_stale_clips(directory: Path, first_number: int) -> None:
    """An earlier export may have had more tracks. A file that the user has changed is kept."""
    guard = get_active_guard()
    clip_paths = (_get_clip_path(directory, number) for number in count(first_number))
    for clip_path in takewhile(Path.is_dir, clip_paths):
        for name in (VIDEO_NAME, LABELS_NAME, PROVENANCE_NAME):
            if guard and not guard.find_conflict(clip_path / name):
                (clip_path / name).unlink(missing_ok=True)
        with suppress(OSError):
            clip_path.rmdir()
