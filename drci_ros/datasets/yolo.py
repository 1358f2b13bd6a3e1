"""YOLO labels: a text file for each still image or video frame."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from drci_ros.core.errors import LabelError
from drci_ros.datasets.clips import Clip, LabelledObject, Tracks, create_still_object
from drci_ros.datasets.directories import (
    DirectoryEntries,
    filter_videos,
    list_entries,
    list_text_files,
    open_labelled_frame_source,
    select_video,
    walk_directories,
)
from drci_ros.datasets.label_checks import (
    FrameExtent,
    count_frames,
    find_shown_frames,
    select_boxes_in_frames,
)
from drci_ros.datasets.media_finder import CVAT_FRAME_PATTERN, MediaFinder
from drci_ros.datasets.multi_target import NO_ID, group_rows_by_id
from drci_ros.datasets.yolo_layout import (
    find_image_directory,
    is_label_directory,
    is_pose_dataset,
    list_root_candidates,
)
from drci_ros.datasets.yolo_rows import YoloShape, read_shapes
from drci_ros.images.video import ImageDirectory, ImageFile, read_image_size

FORMAT_NAME = "YOLO"
NON_LABEL_STEMS = ("classes", "labels", "train", "val", "valid", "test")
NUMBERED_STEM_PATTERN = re.compile(r"(.*?)(\d{1,9})")
# Ultralytics writes VIDEO_1.txt for the first frame.
ULTRALYTICS_STEM_PATTERN = re.compile(r"(?!frame_\d+$).+_[1-9]\d*")


def read_yolo_directory(
    directory: Path, *, include_stills: bool = True, stems: set[str] | None = None
) -> Iterator[Clip]:
    """Yields nothing unless `directory` has text files named after frames. Raises DrciError.

    Args:
        stems: The lower-case names of the images to read. None reads all.
    """
    # a.txt belongs to a.mp4, even if that has the thumbnail a.jpg.
    video_stems = {path.stem.lower() for path in filter_videos(list_entries(directory))}
    label_paths = [
        path
        for path in list_text_files(directory)
        if path.stem.lower() not in video_stems and (stems is None or path.stem.lower() in stems)
    ]
    if not label_paths:
        return
    image_directory = find_image_directory(directory)
    finder = MediaFinder([image_directory])
    image_paths = {path: image for path in label_paths if (image := finder.find_image(path.stem))}
    if not image_paths:
        yield from _read_video_frames(directory, label_paths)
        return
    for path in label_paths:
        if path not in image_paths and path.stem.lower() not in NON_LABEL_STEMS:
            logging.getLogger(__name__).warning("%s has no image in %s", path, image_directory)
    shapes_by_path = read_shapes(image_paths, is_pose=is_pose_dataset(directory))
    if any(shape.track_id != NO_ID for shapes in shapes_by_path.values() for shape in shapes):
        source = ImageDirectory(image_directory)
        indices = {name: index for index, name in enumerate(source.file_names)}
        frames = [
            (indices[image_paths[path].name], read_image_size(image_paths[path]), shapes)
            for path, shapes in shapes_by_path.items()
        ]
        yield _create_tracks(source, directory, frames).create_clip(source, directory)
    elif include_stills:
        for path, image_path in image_paths.items():
            yield _create_still_clip(image_path, path, shapes_by_path.pop(path))


def read_yolo_tracks(frames: FrameExtent, root: Path) -> Tracks:
    """Reads the files at or below `root`, which are numbered by frame. Raises DrciError."""

    def list_label_files(directory: Path, _: DirectoryEntries) -> Iterator[Path]:
        return iter(list_text_files(directory))

    groups = _group_by_prefix(list(walk_directories(root, list_label_files)))
    if len(groups) != 1:
        found = ", ".join(sorted(paths[0].name for paths in groups.values())[:3]) or "none"
        raise LabelError(
            f"expected YOLO labels of one video in {root}, such as frame_000000.txt; found {found}"
        )
    return _read_numbered_files(frames, root, *groups.values())


def _create_still_clip(image_path: Path, label_path: Path, shapes: list[YoloShape]) -> Clip:
    scale = np.array((read_image_size(image_path) if shapes else (0, 0)) * 2)
    targets = [
        create_still_object(
            shape.box * scale,
            shape.line_number,
            # Four points are an oriented box, which is not the object's outline.
            ()
            if shape.polygon is None or len(shape.polygon) == 4
            else ((shape.polygon * scale[:2]).astype(np.float32),),
        )
        for shape in shapes
        if shape.box[2] > 0 and shape.box[3] > 0
    ]
    tracks = Tracks(targets, FORMAT_NAME, Counter({"an empty box": len(shapes) - len(targets)}))
    return tracks.create_clip(ImageFile(image_path), label_path)


def _group_by_prefix(paths: list[Path]) -> dict[str, list[Path]]:
    """Groups the files whose names end with a number by the text before it."""
    groups: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        if match := NUMBERED_STEM_PATTERN.fullmatch(path.stem.lower()):
            groups[match[1]].append(path)
    return groups


def _read_video_frames(directory: Path, label_paths: list[Path]) -> Iterator[Clip]:
    """Reads labels without images: CVAT's export of a video, or the output of Ultralytics."""
    is_export, has_clips = is_label_directory(directory), False
    groups = _group_by_prefix(label_paths)
    for prefix, paths in groups.items():
        if prefix != "frame_" and not (is_export and prefix.endswith("_")):
            continue
        if video_path := _find_video(directory, prefix):
            source, has_clips = open_labelled_frame_source(directory, video_path), True
            yield _read_numbered_files(source, directory, paths).create_clip(source, directory)
        elif prefix == "frame_":
            raise LabelError(f"{directory} has YOLO labels, but neither their images nor one video")
        elif has_clips:
            logging.getLogger(__name__).warning("%s has no image or video", paths[0])
    unmatched_paths = [path for path in label_paths if path.stem.lower() not in NON_LABEL_STEMS]
    if is_export and not has_clips and unmatched_paths:
        logging.getLogger(__name__).warning(
            "no image is named like a text file in %s, such as %s",
            directory,
            unmatched_paths[0].name,
        )


def _find_video(directory: Path, prefix: str) -> Path | None:
    for root in list_root_candidates(directory):
        videos = filter_videos(list_entries(root))
        if (root / "videos").is_dir():
            videos += filter_videos(list_entries(root / "videos"))
        if prefix != "frame_":
            videos = [path for path in videos if f"{path.stem.lower()}_" == prefix]
        if videos:
            return select_video(directory, root, videos)
    return None


def _read_numbered_files(frames: FrameExtent, directory: Path, paths: list[Path]) -> Tracks:
    numbers = [int(re.findall(r"\d{1,9}$", path.stem)[0]) for path in paths]
    if len(set(numbers)) < len(numbers):
        raise LabelError(f"{directory} has several label files for one frame")
    if min(numbers) == 0 or CVAT_FRAME_PATTERN.fullmatch(paths[0].stem):
        # FFmpeg numbers its images from 1, also when they have CVAT's prefix.
        is_complete = min(numbers) == 1 and max(numbers) == len(numbers) == frames.frame_count
        first_number = int(is_complete)
    elif all(ULTRALYTICS_STEM_PATTERN.fullmatch(path.stem) for path in paths) or (
        count_frames(frames, max(numbers)) == max(numbers)
    ):
        first_number = 1
    else:
        raise LabelError(
            f"the frame numbers in {directory} start at {min(numbers)}, so they could count from "
            "0 or from 1; add an empty file for frame 0, or number the files from 0"
        )
    shapes_by_path = read_shapes(paths, is_pose=is_pose_dataset(paths[0].parent))
    rows = [
        (number - first_number, frames.size, shapes_by_path[path])
        for number, path in zip(numbers, paths, strict=True)
    ]
    tracks = _create_tracks(frames, directory, rows)
    # Only CVAT's "YOLO 1.1" also has a file for each frame without a box.
    if not paths[0].parent.name.startswith("obj_"):
        return tracks
    indices = [index for index, _, _ in rows]
    return tracks._replace(labelled_frames=find_shown_frames(frames, directory, indices))


def _create_tracks(
    frames: FrameExtent,
    directory: Path,
    labelled_frames: list[tuple[int, tuple[int, int], list[YoloShape]]],
) -> Tracks:
    """`labelled_frames` has each frame's index, size and shapes."""
    rows = [
        (index, shape.line_number, shape.track_id, *shape.box * (size * 2))
        for index, size, shapes in sorted(labelled_frames, key=lambda frame: frame[0])
        for shape in shapes
    ]
    table = np.array(rows).reshape(-1, 7)
    has_area = (table[:, 5:] > 0).all(axis=1)
    all_rows = LabelledObject(
        table[:, 0].astype(np.int32), table[:, 3:].astype(np.float32), table[:, 1].astype(np.int32)
    )
    targets = group_rows_by_id(all_rows, np.flatnonzero(has_area), table[:, 2], directory)
    skipped_counts = Counter({"an empty box": int((~has_area).sum())})
    is_matched_by_name = isinstance(frames, ImageDirectory)
    targets = select_boxes_in_frames(
        frames, directory, targets, skipped_counts, is_matched_by_name=is_matched_by_name
    )
    return Tracks(targets, FORMAT_NAME, skipped_counts)
