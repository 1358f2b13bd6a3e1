"""Mines the segments of unlabelled sources into a cache of JPEG frames and MOT labels.

Each segment is a directory that is written atomically, so an interrupted run resumes. Training
reads these frames, because decoding a long video for each pool would take longer than training.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import cv2

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.files import write_directory_atomically
from drci_ros.datasets.clips import Clip
from drci_ros.datasets.layouts import read_file
from drci_ros.inference.model_file import compute_model_hash
from drci_ros.tracking.tracker import Tracker
from drci_ros.training.mining.sources import UnlabelledSource
from drci_ros.training.mining.tracks import MIN_TRACK_FRAME_COUNT, mine_tracks
from drci_ros.training.progress import create_progress_bar

# Hidden, so that a search of the user's data never reads an earlier run's cache as labelled clips.
CACHE_DIRECTORY_NAME = ".mined"
# Increase it when a change to the mining invalidates cached segments.
CACHE_VERSION = 1
LABELS_FILE_NAME = "gt.txt"
LABELS_HEADER = "# model-labelled by drci finetune\nframe,id,x,y,w,h\n"
JPEG_QUALITY = 95


def mine_clips(
    model_name: str, segments: Mapping[UnlabelledSource, Sequence[range]], run_directory: Path
) -> list[list[Clip]]:
    """Returns each source's segments that have a track, in order. Raises DrciError."""
    model_hash, cache_directory = (
        compute_model_hash(model_name),
        run_directory / CACHE_DIRECTORY_NAME,
    )
    directories = {
        source: {
            segment: cache_directory / f"{digest}-{segment.start}" for segment in source_segments
        }
        for source, source_segments in segments.items()
        for digest in [_compute_source_digest(source, model_hash)]
    }
    tracker = Tracker(model_name, device="cpu", threads=1)
    total_count = sum(map(len, segments.values()))
    cached_count = sum(path.is_dir() for paths in directories.values() for path in paths.values())
    for directory, images, rate in create_progress_bar(
        _read_missing_segments(directories),
        desc="mining tracks",
        unit="segment",
        total=total_count,
        initial=cached_count,
    ):
        tracks = (
            mine_tracks([tracker], images, rate) if len(images) >= MIN_TRACK_FRAME_COUNT else []
        )
        _write_segment(directory, images, tracks)
    return [
        [
            clip
            for directory in paths.values()
            if (directory / LABELS_FILE_NAME).exists()
            for clip in read_file(directory / LABELS_FILE_NAME)
        ]
        for paths in directories.values()
    ]


def is_mined_clip(clip: Clip) -> bool:
    return clip.frame_source.path.parent.name == CACHE_DIRECTORY_NAME


def _compute_source_digest(source: UnlabelledSource, model_hash: str) -> str:
    statuses = [(path.name, path.stat()) for path in source.files if path.exists()]
    files = [(name, status.st_size, status.st_mtime_ns) for name, status in statuses]
    key = CACHE_VERSION, model_hash, source.frame_count, source.topic, files
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:16]


def _read_missing_segments(
    directories: Mapping[UnlabelledSource, Mapping[range, Path]],
) -> Iterator[tuple[Path, list[ImageArray], float]]:
    """Yields the directory, the images and their rate in Hz, for each uncached segment."""
    for source, paths in directories.items():
        if segments := [segment for segment, path in paths.items() if not path.is_dir()]:
            for segment, images in zip(segments, source.read_segments(segments), strict=True):
                yield paths[segment], images, source.frame_rate / segment.step


def _write_segment(
    directory: Path, images: Sequence[ImageArray], tracks: Sequence[FloatArray]
) -> None:
    """Writes an empty directory if there are no `tracks`."""
    with write_directory_atomically(directory) as temporary_path:
        temporary_path.mkdir()
        if not tracks:
            return
        for number, image in enumerate(images[: max(map(len, tracks))], start=1):
            contents = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
            (temporary_path / f"{number:02}.jpg").write_bytes(contents.tobytes())
        rows = (
            f"{number},{track_id},{','.join(f'{value:.2f}' for value in box)}\n"
            for track_id, track in enumerate(tracks, start=1)
            for number, box in enumerate(track, start=1)
        )
        (temporary_path / LABELS_FILE_NAME).write_text(LABELS_HEADER + "".join(rows))
