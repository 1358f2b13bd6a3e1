"""Finds the labelled clips in a directory tree, a ZIP file or a label file."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from drci_ros.core.errors import DrciError, LabelError
from drci_ros.datasets.archives import is_archive, open_archive, restore_archive_paths
from drci_ros.datasets.clips import Clip
from drci_ros.datasets.coco import read_coco
from drci_ros.datasets.cvat import read_cvat
from drci_ros.datasets.directories import (
    DirectoryEntries,
    filter_videos,
    find_frame_source,
    find_named_frame_source,
    list_entries,
    list_text_files,
    open_labelled_frame_source,
    walk_directories,
)
from drci_ros.datasets.label_files import (
    COCO_FILE_PATTERN,
    COCO_VIDEO_SIGNATURE,
    TABLE_SUFFIXES,
    UnusedFiles,
    detect_document_reader,
    find_clip_tables,
    find_sidecar,
    has_signature,
    is_label_studio_file,
)
from drci_ros.datasets.label_studio import read_label_studio
from drci_ros.datasets.multi_target import read_visdrone_tracks
from drci_ros.datasets.single_target import read_table_tracks
from drci_ros.datasets.yolo import read_yolo_directory
from drci_ros.datasets.yolo_layout import YAML_SUFFIXES, find_label_directory, list_yolo_splits
from drci_ros.images.video import FrameSource, ImageFile

ErrorHandler = Callable[[DrciError], None]


def find_clips(root: Path) -> Iterator[Clip]:
    """Yields every clip with a labelled object at or below `root`. Raises DrciError.

    Args:
        root: A directory, a ZIP file, a label file, a data.yaml, or a video beside its labels.
    """
    has_clips = False
    for clip in read_clips(root):
        if clip.targets:
            has_clips = True
            yield clip
    if not has_clips:
        raise create_no_labels_error(root)


def create_no_labels_error(root: Path) -> LabelError:
    return LabelError(
        f"there are no labelled objects in {root}; expected groundtruth.txt or gt.txt beside a "
        "video or frames, or YOLO, COCO, CVAT or Label Studio labels as in docs/datasets.md"
    )


def read_clips(root: Path, handle_error: ErrorHandler | None = None) -> Iterator[Clip]:
    """Like `find_clips`, but includes clips whose labels were all skipped.

    Args:
        handle_error: Receives a directory's error, after which the others are still read.
    """
    if not root.exists():
        raise LabelError(f"{root} does not exist")
    if is_archive(root):
        with open_archive(root) as directory:
            yield from _read_tree(directory, handle_error, is_extracted=True)
    elif root.is_dir():
        yield from _read_tree(root, handle_error, is_extracted=False)
    else:
        yield from read_file(root)


def _read_tree(
    root: Path, handle_error: ErrorHandler | None, *, is_extracted: bool
) -> Iterator[Clip]:
    unused_files, failed_directories = UnusedFiles(), set[Path]()

    def read_directory(directory: Path, entries: DirectoryEntries) -> Iterator[Clip]:
        # MOT's `gt` directory was read with its parent.
        if directory.name.lower() == "gt" and directory.parent in failed_directories:
            return
        try:
            yield from _read_directory(directory, entries)
            unused_files.add_directory(entries)
        except DrciError as error:
            if not handle_error:
                raise
            failed_directories.add(directory)
            handle_error(LabelError(restore_archive_paths(str(error))))

    directories = dict.fromkeys([root, find_label_directory(root)])
    clips = (clip for each in directories for clip in walk_directories(each, read_directory))
    has_clips = False
    for clip in _skip_duplicate_stills(clips):
        has_clips = True
        yield unused_files.mark_used(clip)
    # Beside other labels, a ZIP file is usually what they were extracted from.
    if not (has_clips or failed_directories or is_extracted):
        for path in unused_files.archives:
            yield from map(unused_files.mark_used, read_clips(path, handle_error))
    unused_files.log_unlabelled_videos()


def _skip_duplicate_stills(clips: Iterator[Clip]) -> Iterator[Clip]:
    """An export may contain the same labels in two formats."""
    formats_by_image: dict[str, str] = {}
    for clip in clips:
        format_name = clip.format_name
        if isinstance(clip.frame_source, ImageFile) and clip.targets:
            key = os.path.abspath(clip.frame_source.path)
            format_name = formats_by_image.setdefault(key, format_name)
        if format_name == clip.format_name:
            yield clip
        else:
            skipped = f"the image also has {format_name} labels", len(clip.targets)
            yield replace(clip, targets=(), skipped_counts=(skipped,))


def read_file(path: Path) -> list[Clip]:
    """Reads a label file, or the labels of a video. Raises DrciError."""
    suffix = path.suffix.lower()
    if suffix == ".json":
        return read_label_studio(path) if is_label_studio_file(path) else read_coco(path)
    if suffix == ".xml":
        return read_cvat(path)
    if suffix in YAML_SUFFIXES:
        splits = list_yolo_splits(path).items()
        return [clip for each, stems in splits for clip in read_yolo_directory(each, stems=stems)]
    directory = path.parent.parent if path.parent.name.lower() == "gt" else path.parent
    entries = list_entries(directory)
    if suffix in TABLE_SUFFIXES:
        clips = list(read_yolo_directory(path.parent, stems={path.stem.lower()}))
        return clips or [_read_table(find_named_frame_source(path, directory), path, entries)]
    if not find_clip_tables(entries) and (label_path := find_sidecar(path, entries)):
        return [_read_table(open_labelled_frame_source(label_path, path), label_path, {})]
    clips = list(_read_directory(directory, entries))
    return [clip for clip in clips if clip.frame_source.path.absolute() == path.absolute()]


def read_exported_labels(
    directory: Path, entries: DirectoryEntries, *, include_stills: bool = True
) -> Iterator[Clip]:
    """Reads the labels in `directory` itself. Raises DrciError."""
    table_paths = find_clip_tables(entries)
    for path in table_paths:
        yield _read_table(find_frame_source(path, directory, entries), path, entries)
    for name, path in entries.items():
        if not table_paths or COCO_FILE_PATTERN.fullmatch(name):
            yield from _read_document(path, include_stills)
    if not table_paths:
        for video_path in filter_videos(entries):
            if label_path := find_sidecar(video_path, entries):
                yield _read_table(
                    open_labelled_frame_source(label_path, video_path), label_path, {}
                )
        if any(name.endswith(".txt") for name in entries):
            yield from read_yolo_directory(directory, include_stills=include_stills)


def _read_document(path: Path, include_stills: bool) -> list[Clip]:
    reader = detect_document_reader(path)
    # Parsing COCO's stills only to discard them could take a minute.
    is_excluded = reader is read_coco and not (
        include_stills or has_signature(path, COCO_VIDEO_SIGNATURE)
    )
    return reader(path, include_stills=include_stills) if reader and not is_excluded else []


def _read_directory(directory: Path, entries: DirectoryEntries) -> Iterator[Clip]:
    # TrackingNet.
    if {"anno", "frames"} <= entries.keys():
        for path in list_text_files(entries["anno"]):
            source = open_labelled_frame_source(path, entries["frames"] / path.stem)
            yield _read_table(source, path, {})
    # VisDrone-MOT.
    if {"annotations", "sequences"} <= entries.keys():
        for path in list_text_files(entries["annotations"]):
            source = open_labelled_frame_source(path, entries["sequences"] / path.stem)
            yield read_visdrone_tracks(source, path).create_clip(source, path)
    yield from read_exported_labels(directory, entries)


def _read_table(source: FrameSource, label_path: Path, entries: DirectoryEntries) -> Clip:
    return read_table_tracks(source, label_path, entries).create_clip(source, label_path)
