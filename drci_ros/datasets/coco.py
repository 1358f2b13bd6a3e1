"""The COCO layout: still images, or the frames of a video, labelled in a JSON file."""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from drci_ros.core.errors import ImageError, LabelError
from drci_ros.datasets.clips import Clip, LabelledObject, Tracks, is_in_image
from drci_ros.datasets.directories import filter_videos, find_named_frame_source, list_entries
from drci_ros.datasets.json_labels import SCHEMA_ERRORS, describe_schema_error, read_json
from drci_ros.datasets.label_checks import (
    FrameExtent,
    check_label_size,
    find_shown_frames,
    select_boxes_in_frames,
)
from drci_ros.datasets.labels import is_valid_box
from drci_ros.datasets.media_finder import CVAT_FRAME_PATTERN, MediaFinder
from drci_ros.datasets.multi_target import NO_ID, concatenate_targets, group_rows_by_id
from drci_ros.datasets.shapes import compute_bounding_box, compute_rotated_bounds
from drci_ros.images.video import ImageFile

# COCO's own training labels are 450 MiB.
MAX_JSON_BYTES = 2 * 2**30
STILL_FRAME_INDICES = np.zeros(1, np.int32)
ANNOTATION_KEYS = ("image_id", "bbox", "segmentation", "iscrowd", "attributes")
# The sizes of this many images are checked at once, and the others when they are read.
SIZE_CHECK_COUNT = 16


class _Image(NamedTuple):
    """`size` is None if the file does not state it."""

    file_name: str
    size: tuple[float, float] | None


class _Document(NamedTuple):
    """The keys are image ids. A target's name is CVAT's `track_id`."""

    images: dict[str, _Image]
    targets: dict[str, list[LabelledObject]]
    crowd_counts: Counter[str]


def read_coco(label_path: Path, *, include_stills: bool = True) -> list[Clip]:
    """Returns a clip for each annotated image, or for CVAT's video. Raises DrciError."""
    document = _read_document(label_path)
    image_directory, directory = _find_image_directory(label_path), label_path.absolute().parent
    finder = MediaFinder([image_directory, directory, directory.parent])
    names = [image.file_name for image in document.images.values()]
    if names and all(map(CVAT_FRAME_PATTERN.fullmatch, names)) and not finder.find_file(names[0]):
        root = directory.parent if directory.name.lower() == "annotations" else directory
        if filter_videos(list_entries(root)):
            source = find_named_frame_source(label_path, root)
            return [_match_tracks(source, label_path, document).create_clip(source, label_path)]
    if not include_stills:
        return []
    clips = []
    image_ids = [
        key for key in {**document.targets, **document.crowd_counts} if key in document.images
    ]
    check_interval = len(image_ids) // SIZE_CHECK_COUNT + 1
    for index, image_id in enumerate(image_ids):
        targets, (file_name, size) = document.targets.get(image_id, []), document.images[image_id]
        line_numbers = [number for target in targets for number in target.line_numbers]
        image = ImageFile(image_directory / file_name, size)
        if line_numbers and not os.path.isfile(image.path):
            if not (image_path := finder.find_file(file_name)):
                raise LabelError(
                    f"{label_path}, annotations[{line_numbers[0]}]: {image.path} is missing"
                )
            image.path = image_path
        if line_numbers and index % check_interval == 0:
            try:
                image.check_size()
            except ImageError as error:
                raise LabelError(
                    f"{label_path}, annotations[{line_numbers[0]}]: {error}"
                ) from error
        empty_count = len(targets) - len(line_numbers)
        skipped_counts = Counter(
            {"a crowd": document.crowd_counts[image_id], "an empty box": empty_count}
        )
        clips.append(Tracks(targets, "COCO", skipped_counts).create_clip(image, label_path))
    return clips


def read_coco_tracks(frames: FrameExtent, label_path: Path) -> Tracks:
    """Reads CVAT's export of one video. Raises DrciError."""
    return _match_tracks(frames, label_path, _read_document(label_path))


def _match_tracks(frames: FrameExtent, label_path: Path, document: _Document) -> Tracks:
    frame_indices = {}
    for image_id, (file_name, size) in document.images.items():
        if not (match := CVAT_FRAME_PATTERN.fullmatch(file_name)):
            raise LabelError(
                f"{label_path}: expected video frames such as frame_000000.png, not {file_name}"
            )
        frame_indices[image_id] = int(match[1])
        check_label_size(frames, label_path, size or frames.size)
    objects = [
        replace(target, frame_indices=target.frame_indices + frame_indices[image_id])
        for image_id, targets in document.targets.items()
        for target in targets
        if len(target.boxes)
    ]
    ids = np.array([int(target.name or NO_ID) for target in objects])
    all_rows = concatenate_targets(objects, label_path)
    skipped_counts = Counter({"a crowd": sum(document.crowd_counts.values())})
    targets = group_rows_by_id(all_rows, np.arange(len(ids)), ids, label_path)
    targets = select_boxes_in_frames(frames, label_path, targets, skipped_counts)
    shown_frames = find_shown_frames(frames, label_path, list(frame_indices.values()))
    return Tracks(targets, "COCO", skipped_counts, shown_frames)


def _read_document(label_path: Path) -> _Document:
    images, annotations = _read_images_and_annotations(label_path)
    document = _Document(images, defaultdict(list), Counter())
    for index, annotation in enumerate(annotations):
        annotations[index] = None
        try:
            is_crowd = str(annotation.get("iscrowd") or 0).lower() not in ("0", "0.0", "false")
            if is_crowd:
                document.crowd_counts[str(annotation.get("image_id"))] += 1
            else:
                targets = document.targets[str(annotation["image_id"])]
                targets.append(_parse_annotation(annotation, images, index))
        except SCHEMA_ERRORS as error:
            cause = describe_schema_error(error)
            raise LabelError(f"{label_path}, annotations[{index}]: {cause}") from error
    all_boxes = [target.boxes for targets in document.targets.values() for target in targets]
    if all((boxes <= 1).all() for boxes in all_boxes) and any(map(len, all_boxes)):
        raise LabelError(f"{label_path}: every bbox is in fractions of the image; expected pixels")
    return document


def _read_images_and_annotations(label_path: Path) -> tuple[dict[str, _Image], list[Any]]:
    document = read_json(label_path, MAX_JSON_BYTES, _compact_annotation)
    try:
        # Label Studio states the size before the EXIF orientation, but its boxes are after it.
        info = document.get("info")
        has_sizes = not (isinstance(info, dict) and info.get("contributor") == "Label Studio")
        images = {}
        for image in document["images"]:
            width, height = (float(image.get(key) or 0) for key in ("width", "height"))
            size = (width, height) if has_sizes and width and height else None
            images[str(image["id"])] = _Image(image["file_name"].replace("\\", "/"), size)
        return images, list(document.pop("annotations"))
    except SCHEMA_ERRORS as error:
        raise LabelError(
            f"{label_path} is not COCO JSON: expected `annotations`, and `images` that each have "
            "an `id` and a `file_name`"
        ) from error


def _compact_annotation(entry: dict[str, Any]) -> dict[str, Any]:
    """Packs polygons during parsing, because a list of floats takes eight times the memory."""
    if "image_id" not in entry or "file_name" in entry:
        return entry
    if isinstance(entry.get("segmentation"), list):
        # `_parse_annotation` reports the error, with the annotation's index.
        with suppress(*SCHEMA_ERRORS):
            entry["segmentation"] = [np.array(each, np.float32) for each in entry["segmentation"]]
    return {key: entry[key] for key in ANNOTATION_KEYS if key in entry}


def _find_image_directory(label_path: Path) -> Path:
    label_directory = label_path.absolute().parent
    splits = label_path.stem.partition("_")[2], label_path.stem.rpartition("_")[2]
    root = label_directory.parent
    candidates = [label_directory / "images"]
    if label_directory.name.lower() == "annotations":
        parents = root, root / "images"
        candidates += [parent / split for split in splits if split for parent in parents]
        candidates.append(root / "images")
    return next((directory for directory in candidates if directory.is_dir()), label_directory)


def _parse_annotation(
    annotation: dict[str, Any], images: dict[str, _Image], index: int
) -> LabelledObject:
    image = images.get(str(annotation["image_id"]))
    if image is None:
        raise ValueError("its image_id is not in `images`")
    # A run-length encoded mask is a dictionary. Such an object gets no polygons.
    segmentation = annotation.get("segmentation")
    polygons = tuple(
        np.asarray(points, np.float32).reshape(-1, 2)
        for points in (segmentation if isinstance(segmentation, list) else ())
        if len(points) >= 6
    )
    if polygons and not annotation.get("bbox"):
        annotation["bbox"] = compute_bounding_box(np.vstack(polygons))
    box = np.array([annotation["bbox"]], np.float32)
    if box.shape != (1, 4) or not np.isfinite(box).all() or (box[0, 2:] < 0).any():
        raise ValueError("bbox must be x, y, w, h")
    # CVAT writes a rotated box as the upright one and an attribute.
    attributes = annotation.get("attributes")
    attributes = attributes if isinstance(attributes, dict) else {}
    if degrees := float(attributes.get("rotation") or 0):
        box = compute_rotated_bounds(box, np.array([degrees])).astype(np.float32)
    is_visible = is_valid_box(box)
    if is_visible and not is_in_image(box, image.size or (np.inf, np.inf)):
        raise ValueError("bbox lies outside its image")
    name = str(track_id) if type(track_id := attributes.get("track_id")) is int else ""
    target = LabelledObject(STILL_FRAME_INDICES, box, np.array([index], np.int32), polygons, name)
    return target if is_visible else target.select_rows(is_visible)
