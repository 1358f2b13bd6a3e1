"""Recognises label files by their names and leading bytes."""

import logging
import re
from collections.abc import Callable, Iterator
from itertools import filterfalse, groupby
from pathlib import Path

from drci_ros.core.errors import LabelError
from drci_ros.core.files import resolve_path
from drci_ros.datasets.archives import (
    is_archive,
    is_linked_to_archive,
    restore_archive_paths,
)
from drci_ros.datasets.clips import Clip
from drci_ros.datasets.coco import read_coco
from drci_ros.datasets.cvat import read_cvat
from drci_ros.datasets.directories import (
    DirectoryEntries,
    filter_videos,
    list_entries,
    walk_directories,
)
from drci_ros.datasets.label_studio import read_label_studio
from drci_ros.datasets.labels import MOT_FILE_NAMES
from drci_ros.datasets.single_target import find_single_target_labels
from drci_ros.datasets.yolo_layout import YAML_SUFFIXES
from drci_ros.images.video_file import VideoFile

TABLE_SUFFIXES = (".txt", ".csv", ".tsv")
LABEL_SUFFIXES = (*TABLE_SUFFIXES, *YAML_SUFFIXES, ".xml", ".json")
COCO_FILE_PATTERN = re.compile(r"(annotations|.*\.coco|instances_.*)\.json")
# COCO's other annotations have the same structure, and are for the same images.
OTHER_COCO_FILE_PATTERN = re.compile(r"(captions|person_keypoints|stuff|panoptic|image_info)_.*")
SIGNATURE_BYTE_COUNT = 2**16
COCO_SIGNATURE = re.compile(
    rb'^[^\w[]*\{.*"(images|annotations)"\s*:\s*\[.*"(file_name|image_id)"', re.S
)
COCO_VIDEO_SIGNATURE = re.compile(rb'"file_name"\s*:\s*"frame_\d{6}')
CVAT_SIGNATURE = re.compile(rb"<annotations[\s>]")
LABEL_STUDIO_SIGNATURE = re.compile(
    rb'"(from_name|framesCount|videorectangle)"|^\W*\[.*"(annotation_id|total_annotations)"', re.S
)


class UnusedFiles:
    """Collects the ZIP files of a directory tree, and the videos that no labels refer to."""

    def __init__(self) -> None:
        self.archives: list[Path] = []
        self._videos: list[Path] = []
        self._labelled_paths: set[Path] = set()

    def add_directory(self, entries: DirectoryEntries) -> None:
        self.archives += (
            path for name, path in entries.items() if name.endswith(".zip") and is_archive(path)
        )
        if not find_clip_tables(entries):
            # A video that is only linked to an extracted ZIP file may belong to another one.
            self._videos += filterfalse(is_linked_to_archive, filter_videos(entries))

    def mark_used(self, clip: Clip) -> Clip:
        if isinstance(clip.frame_source, VideoFile):
            self._labelled_paths.add(resolve_path(clip.frame_source.path))
        return clip

    def log_unlabelled_videos(self) -> None:
        videos = (path for path in self._videos if resolve_path(path) not in self._labelled_paths)
        for directory, paths in groupby(videos, lambda path: path.parent):
            names = ", ".join(path.name for path in paths)
            message = f"{directory} has video but no groundtruth.txt or other labels for {names}"
            if any(path.parent == directory for path in self.archives):
                message += "; if they are in a ZIP file, specify that file"
            logging.getLogger(__name__).warning("%s", restore_archive_paths(message))


def find_label_file(root: Path) -> Path:
    """Returns the only table, XML or JSON export at or below `root`, else `root`.

    Raises:
        LabelError: If there are several.
    """

    def list_label_files(_: Path, entries: DirectoryEntries) -> Iterator[Path]:
        sidecars = filter(None, (find_sidecar(path, entries) for path in filter_videos(entries)))
        documents = filter(detect_document_reader, entries.values())
        yield from find_clip_tables(entries) or [*documents, *sidecars]

    paths = list(walk_directories(root, list_label_files))
    if len(paths) > 1:
        raise LabelError(f"{root} has {paths[0].name} and {paths[1].name}; specify one label file")
    return paths[0] if paths else root


def is_label_studio_file(path: Path) -> bool:
    return has_signature(path, LABEL_STUDIO_SIGNATURE)


def detect_document_reader(path: Path) -> Callable[..., list[Clip]] | None:
    """Returns None unless `path` is XML or JSON in a known format."""
    name = path.name.lower()
    if name.endswith(".xml") and has_signature(path, CVAT_SIGNATURE):
        return read_cvat
    if not name.endswith(".json") or OTHER_COCO_FILE_PATTERN.fullmatch(name):
        return None
    if is_label_studio_file(path):
        return read_label_studio
    # Datumaro's labels_SPLIT.json has only the classes of whole images.
    if name.startswith("labels_") and path.with_name(f"instances_{path.name[7:]}").exists():
        return None
    is_coco = COCO_FILE_PATTERN.fullmatch(name) or has_signature(path, COCO_SIGNATURE)
    return read_coco if is_coco else None


def find_clip_tables(entries: DirectoryEntries) -> list[Path]:
    """Returns the label files of MOT, GOT-10k, LaSOT, OTB and custom clips."""
    has_gt_directory = "gt" in entries and entries["gt"].is_dir()
    mot_entries = list_entries(entries["gt"]) if has_gt_directory else entries
    mot_paths = [mot_entries[name] for name in MOT_FILE_NAMES if name in mot_entries]
    return mot_paths[:1] + find_single_target_labels(entries)


def find_sidecar(video_path: Path, entries: DirectoryEntries) -> Path | None:
    names = (video_path.stem.lower() + suffix for suffix in TABLE_SUFFIXES)
    return next((entries[name] for name in names if name in entries), None)


def has_signature(path: Path, signature: re.Pattern[bytes]) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        # Without NUL, UTF-16 matches too, so that its reader can parse it or name the cause.
        return bool(signature.search(file.read(SIGNATURE_BYTE_COUNT).replace(b"\0", b"")))
