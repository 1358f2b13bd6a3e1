"""Label Studio's JSON and JSON-MIN: video rectangles, and shapes in images."""

import re
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import LabelError
from drci_ros.datasets.clips import Clip, LabelledObject, Tracks, create_still_object
from drci_ros.datasets.directories import (
    VIDEO_SUFFIXES,
    find_named_frame_source,
    open_labelled_frame_source,
)
from drci_ros.datasets.json_labels import read_json, report_schema_errors
from drci_ros.datasets.label_checks import FrameExtent, select_boxes_in_frames
from drci_ros.datasets.labels import is_valid_box
from drci_ros.datasets.media_finder import UPLOAD_PREFIX_PATTERN, MediaFinder, split_path
from drci_ros.datasets.shapes import (
    compute_bounding_box,
    compute_ellipse_bounds,
    compute_rotated_bounds,
    interpolate_keyframes,
)
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.images.video import IMAGE_SUFFIXES, ImageFile, read_image_size
from drci_ros.images.video_file import VideoFile

MAX_JSON_BYTES = 128 * 2**20
FORMAT_NAME = "Label Studio"
MEDIA_DIRECTORY_NAMES = ("", "images", "videos", "upload")
BOX_KEYS = ("x", "y", "width", "height")
# A shape has one of these keys.
SHAPE_KEYS = ("sequence", "points", "radiusX", "height")
GEOMETRY_KEYS = (*SHAPE_KEYS, *BOX_KEYS, "radiusY", "rotation", "to_name", "item_index")
DURATION_TOLERANCE_SECONDS = 0.25
# The player seeks this far into a frame.
SEEK_OFFSET_SECONDS = 0.002

_Region = dict[str, Any]
"""A result, merged with its `value`."""


class _Task(NamedTuple):
    """`data` has the URLs of the task's media."""

    task_index: int
    data: dict[str, Any]
    regions: list[_Region]
    skipped_counts: Counter[str]


def read_label_studio(path: Path, *, include_stills: bool = True) -> list[Clip]:
    """Returns a clip for each video or image that has a region. Raises DrciError."""
    finder = MediaFinder(path.parent / name for name in MEDIA_DIRECTORY_NAMES)
    tasks, clips = _read_tasks(path), []
    for task in tasks:
        with report_schema_errors(_format_location(path, task.task_index)):
            regions_by_name: dict[str, list[_Region]] = {}
            for region in task.regions:
                if include_stills or "sequence" in region:
                    regions_by_name.setdefault(_find_media_name(task, region), []).append(region)
            for name, regions in regions_by_name.items():
                media_path = finder.find_file(name)
                is_video = "sequence" in regions[0]
                if media_path and not is_video:
                    clips.append(_create_still_clip(media_path, path, task, regions))
                elif media_path or (is_video and len(tasks) == len(regions_by_name) == 1):
                    source = (
                        open_labelled_frame_source(path, media_path)
                        if media_path
                        else find_named_frame_source(path)
                    )
                    tracks = _match_tracks(source, path, task._replace(regions=regions))
                    clips.append(tracks.create_clip(source, path))
                elif name:
                    raise ValueError(f"{_get_original_name(name)} is not beside the file")
                else:
                    raise ValueError("its `data` has no file name of an image or a video")
    return clips


def read_label_studio_tracks(frames: FrameExtent, path: Path) -> Tracks:
    """Reads an export of one video. Raises DrciError."""
    tasks = _read_tasks(path)
    if len(tasks) != 1:
        raise LabelError(f"{path} has {len(tasks)} labelled tasks; export one video")
    with report_schema_errors(_format_location(path, tasks[0].task_index)):
        return _match_tracks(frames, path, tasks[0])


def _format_location(path: Path, task_index: int) -> str:
    return f"{path}, task {task_index + 1}"


def _read_tasks(path: Path) -> list[_Task]:
    document = read_json(path, MAX_JSON_BYTES)
    tasks: dict[object, _Task] = {}
    for index, entry in enumerate(document if isinstance(document, list) else [document]):
        with report_schema_errors(_format_location(path, index)):
            key: object = index
            if isinstance(data := entry.get("data"), dict):
                annotations = entry.get("annotations") or entry.get("completions") or []
                results = [each["result"] for each in annotations if not each.get("was_cancelled")]
                earlier_count = len(results[:-1])
                last_result = results[-1] if results else []
                regions = [each | each["value"] for each in last_result if "value" in each]
            else:
                # JSON-MIN has an entry for each annotation of a task.
                data, key = entry, str(entry["id"]) if "id" in entry else index
                earlier_count = int(key in tasks)
                lists = (value for value in entry.values() if isinstance(value, list))
                regions = [each for values in lists for each in values if isinstance(each, dict)]
            shapes = [each for each in regions if each.keys() & SHAPE_KEYS]
            skipped_counts = Counter(
                {
                    "an earlier annotation of the task": earlier_count,
                    "not a rectangle, polygon or ellipse": len(regions) - len(shapes),
                }
            )
            # A region's label, and each of its attributes, is a result that repeats its geometry.
            unique_shapes = {repr([*map(each.get, GEOMETRY_KEYS)]): each for each in shapes}
            if shapes:
                tasks[key] = _Task(index, data, list(unique_shapes.values()), skipped_counts)
    return list(tasks.values())


def _find_media_name(task: _Task, region: _Region) -> str:
    """Returns the path of the region's image or video, or "" if the task has none."""
    suffixes = VIDEO_SUFFIXES if "sequence" in region else IMAGE_SUFFIXES
    names = {}
    for key, value in task.data.items():
        if isinstance(value, list) and "item_index" in region:
            value = value[int(region["item_index"]) :][:1]
        for index, url in enumerate(value if isinstance(value, list) else [value]):
            # A local file is in the query of its URL, and a cloud file's URL has a signature.
            name = unquote(re.split(r"\?(?:d|filepath)=", str(url))[-1].split("?")[0])
            if isinstance(url, str) and name.lower().endswith(suffixes):
                names[f"{key}[{index}]" if index else key] = name
    if (key := str(region.get("to_name"))) in names and f"{key}[1]" not in names:
        return names[key]
    if len(set(map(_get_original_name, names.values()))) > 1:
        raise ValueError(
            f"a region could belong to any of {', '.join(list(names)[:4])} in its `data`; export "
            "as JSON, with the `name` of each <Image> or <Video> tag equal to its key"
        )
    return next(iter(names.values()), "")


def _get_original_name(name: str) -> str:
    return UPLOAD_PREFIX_PATTERN.sub("", split_path(name)[-1])


def _parse_rectangles(entries: list[dict[str, Any]], size: tuple[int, int]) -> FloatArray:
    """Returns rows of x, y, w, h in pixels, and the rotation in degrees."""
    rows = [[*(entry[key] for key in BOX_KEYS), entry.get("rotation") or 0] for entry in entries]
    values: FloatArray = np.array(rows, float) * [*size, *size, 100] / 100
    if not np.isfinite(values).all():
        raise ValueError("x, y, width and height must be finite numbers")
    return values


def _match_tracks(frames: FrameExtent, path: Path, task: _Task) -> Tracks:
    regions = [region for region in task.regions if region.get("sequence")]
    if isinstance(frames, VideoFile):
        times = SeekableSource(frames).times
    else:
        times = np.arange(frames.frame_count) / frames.frame_rate
    frame_count, targets = len(times), []
    for number, region in enumerate(regions, start=1):
        sequence = sorted(region["sequence"], key=lambda entry: float(entry["frame"]))
        keyframes = _convert_frame_numbers(frames, times, region, sequence)
        continues = np.array(
            [str(each.get("enabled", True)).lower() == "true" for each in sequence]
        )
        indices, values, _ = interpolate_keyframes(
            keyframes, _parse_rectangles(sequence, frames.size), continues, range(frame_count)
        )
        boxes = compute_rotated_bounds(values[:, :4], values[:, 4], pivot=0).astype(np.float32)
        line_numbers = np.full(len(boxes), task.task_index, np.int32)
        target = LabelledObject(indices, boxes, line_numbers, name=str(number))
        targets.append(target.select_rows(is_valid_box(boxes)))
    targets = select_boxes_in_frames(frames, path, targets, task.skipped_counts)
    is_length_known = any(region.get("framesCount") for region in regions)
    return Tracks(
        targets, FORMAT_NAME, task.skipped_counts, range(frame_count) if is_length_known else None
    )


def _convert_frame_numbers(
    frames: FrameExtent, times: FloatArray, region: _Region, sequence: list[dict[str, Any]]
) -> FloatArray:
    """Returns the index of the frame that the player showed for each keyframe.

    The player counts from 1 at the project's `frameRate`, whatever the video's rate is.
    """
    numbers: FloatArray = np.array([entry["frame"] for entry in sequence], float)
    seconds = np.array([entry.get("time") or 0 for entry in sequence], float)
    stated_count, duration = int(region.get("framesCount") or 0), float(region.get("duration") or 0)
    video_seconds = times[-1] + 1 / frames.frame_rate
    is_same_count = abs(stated_count - len(times)) <= 1 and stated_count > 0
    is_same_duration = abs(duration - video_seconds) <= DURATION_TOLERANCE_SECONDS
    if (stated_count or duration) and not (is_same_count or is_same_duration):
        raise ValueError(
            f"the labels are for {stated_count} frames in {duration:g} s, but {frames.path} has "
            f"{len(times)} frames in {video_seconds:g} s"
        )
    # The editor writes `time` as frame / frameRate. Other programs round it, or count from 0.
    rate = numbers[-1] / seconds[-1] if seconds[-1] > 0 else 0
    is_exact = len(numbers) > 1 and np.allclose(seconds * rate, numbers, rtol=1e-9, atol=0)
    if stated_count and not (
        is_exact and is_same_duration and abs(rate * duration - stated_count) <= 1
    ):
        rate = 0 if is_same_count else stated_count / duration
    elif not is_exact and abs(seconds[-1] * frames.frame_rate - numbers[-1]) <= 1.01:
        rate = 0
    # The player rounds its frame count up.
    last_number = video_seconds * rate if rate else len(times)
    if not 0 <= numbers[0] <= numbers[-1] <= max(last_number, stated_count) + 1:
        raise ValueError(f"a keyframe is outside the {len(times)} frames of {frames.path}")
    if rate <= 0:
        return numbers - 1
    shown_seconds = (numbers - 1) / rate + SEEK_OFFSET_SECONDS
    return np.asarray(np.searchsorted(times, shown_seconds, side="right") - 1, float)


def _create_still_clip(image_path: Path, path: Path, task: _Task, regions: list[_Region]) -> Clip:
    size, targets = read_image_size(image_path), []
    # Coordinates are percentages, so they also fit a resized image, but not a rotated one.
    labelled_size = [float(regions[0].get(f"original_{key}") or 0) for key in ("width", "height")]
    if size[0] != size[1] and tuple(labelled_size) == size[::-1]:
        raise ValueError(
            f"the labels are for {size[1]}x{size[0]}, but {image_path} is {size[0]}x{size[1]}; it "
            "was rotated, or has lost its EXIF orientation"
        )
    for region in regions:
        polygons: tuple[FloatArray, ...] = ()
        if "points" in region:
            polygons = ((np.array(region["points"], float) * size / 100).astype(np.float32),)
            box = compute_bounding_box(polygons[0])
        elif "radiusX" in region:
            ellipse = region | {"width": region["radiusX"], "height": region["radiusY"]}
            box = np.array(compute_ellipse_bounds(*_parse_rectangles([ellipse], size)[0]))
        else:
            values = _parse_rectangles([region], size)
            box = compute_rotated_bounds(values[:, :4], values[:, 4], pivot=0)[0]
        target = create_still_object(box, task.task_index, polygons)
        targets.append(target.select_rows(is_valid_box(target.boxes)))
    tracks = Tracks(targets, FORMAT_NAME, task.skipped_counts)
    return tracks.create_clip(ImageFile(image_path), path)
