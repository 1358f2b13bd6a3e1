"""Matches the tasks of a CVAT export to their images and videos."""

import re
from collections import Counter
from pathlib import Path

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.core.errors import ImageError, LabelError
from drci_ros.datasets.clips import Clip, LabelledObject, Tracks, create_still_object
from drci_ros.datasets.cvat_xml import CvatTask, ShapeColumn, ShapeGroup, read_cvat_tasks
from drci_ros.datasets.delimited_text import MAX_LINE_COUNT
from drci_ros.datasets.directories import (
    find_named_frame_source,
    find_video,
    open_labelled_frame_source,
)
from drci_ros.datasets.json_labels import report_schema_errors
from drci_ros.datasets.label_checks import (
    FrameExtent,
    check_frames_exist,
    check_label_size,
    check_unambiguous_order,
    list_file_numbers,
    reject_lines,
    select_boxes_in_frames,
)
from drci_ros.datasets.labels import is_valid_box
from drci_ros.datasets.media_finder import CVAT_FRAME_PATTERN, MediaFinder
from drci_ros.datasets.shapes import compute_rotated_bounds, interpolate_keyframes
from drci_ros.images.video import FrameSource, ImageDirectory, ImageFile, list_image_names


def read_cvat(path: Path, *, include_stills: bool = True) -> list[Clip]:
    """Returns a clip for each video task, and for each still image. Raises DrciError."""
    finder = MediaFinder([path.parent / "images", path.parent])
    tasks, clips = read_cvat_tasks(path), []
    _reject_shared_video_names(path, tasks)
    for task in tasks:
        with report_schema_errors(f"{path}: invalid <meta> or <image>"):
            if _is_video_task(task, finder):
                source = _open_task_frames(path, task, is_only_task=len(tasks) == 1)
                clips.append(_match_tracks(source, path, task).create_clip(source, path))
            elif include_stills:
                clips += [_create_still_clip(path, image, finder) for image in task.images]
            if len(tasks) > 1 and task.tracks:
                _check_box_count(path, sum(clip.box_count for clip in clips))
    return clips


def read_cvat_tracks(frames: FrameExtent, path: Path) -> Tracks:
    """Reads an export of one video. Raises DrciError."""
    tasks = [task for task in read_cvat_tasks(path) if task.has_shapes]
    if len(tasks) != 1:
        raise LabelError(f"{path} has {len(tasks)} labelled tasks; export one video")
    with report_schema_errors(f"{path}: invalid <meta> or <image>"):
        return _match_tracks(frames, path, tasks[0])


def _reject_shared_video_names(path: Path, tasks: list[CvatTask]) -> None:
    """Tasks may label parts of one video, but cameras also reuse names such as DJI_0001.MP4."""
    stop_frames: dict[tuple[str, str | None], str | None] = {}
    for task in tasks:
        name, stop_frame = task.meta.get("source"), task.meta.get("stop_frame")
        if name and task.has_shapes:
            key = name, task.meta.get("start_frame")
            if stop_frames.setdefault(key, stop_frame) != stop_frame:
                raise LabelError(
                    f"{path} has tasks for different videos named {name}; export each by itself"
                )


def _is_video_task(task: CvatTask, finder: MediaFinder) -> bool:
    """Whether the task has tracks, or shapes in video frames that were not exported."""
    names = [image.file_name for image in task.images]
    is_video = all(re.fullmatch(r"(.*/)?frame_\d+", name) for name in names)
    return task.has_shapes and bool(task.tracks or (is_video and not finder.find_file(names[0])))


def _open_task_frames(path: Path, task: CvatTask, *, is_only_task: bool) -> FrameSource:
    video_name = task.meta.get("source", "")
    if video_path := find_video(path.parent, video_name or task.meta.get("name", "")):
        return open_labelled_frame_source(path, video_path)
    # A project's export has the frames of all tasks of a subset in one directory.
    directory = path.parent / "images" / (task.meta.get("subset") or "default")
    if directory.is_dir():
        shown_frames = _find_shown_frames(task)
        matches = filter(None, map(CVAT_FRAME_PATTERN.fullmatch, list_image_names(directory)))
        names = {int(match[1]) - task.frame_offset: match[0] for match in matches}
        if selected_names := [names[number] for number in sorted(names) if number in shown_frames]:
            return ImageDirectory(directory, None if is_only_task else selected_names)
        if is_only_task:
            return open_labelled_frame_source(path, directory)
    if is_only_task:
        return find_named_frame_source(path)
    if video_name:
        raise LabelError(f"{path}: the video {video_name} is not beside it")
    raise LabelError(
        f"{path} does not name the images of the task {task.meta.get('name', '')!r}, which has "
        "tracks; export that task by itself"
    )


def _find_shown_frames(task: CvatTask) -> range:
    """Returns the indices in the video of the task's frames."""
    if "stop_frame" in task.meta:
        stop = int(task.meta["stop_frame"]) + 1
    else:
        last_frames = (group.rows[:, ShapeColumn.FRAME].max(initial=0) for group in task.groups)
        stop = int(max(last_frames, default=0)) - task.frame_offset + 1
    shown_frames = range(task.start_frame, stop, task.frame_step)
    if not shown_frames or shown_frames.start < 0 or stop > MAX_LINE_COUNT:
        raise ValueError(f"start_frame and stop_frame must be from 0 to {MAX_LINE_COUNT:,}")
    return shown_frames


def _number_images(
    frames: FrameExtent, path: Path, task: CvatTask, shown_frames: range
) -> IntegerArray | None:
    """Returns the frame number of each image, or None if it is the image's index."""
    if not isinstance(frames, ImageDirectory):
        return None
    names = frames.file_names
    if task.meta.get("mode") == "annotation" and task.tracks:
        check_unambiguous_order(frames, path)
        return np.array(shown_frames) if len(names) == len(shown_frames) else None
    # Exported images have the video's frame numbers, without those that were deleted in CVAT.
    numbers = [number - task.frame_offset for number in list_file_numbers(frames)]
    is_exported = all(map(CVAT_FRAME_PATTERN.fullmatch, names)) or len(names) == len(shown_frames)
    is_in_task = numbers and all(number in shown_frames for number in numbers)
    return np.array(numbers) if is_exported and is_in_task else None


def _match_tracks(frames: FrameExtent, path: Path, task: CvatTask) -> Tracks:
    """Returns a target for each track, and for each shape of a frame."""
    for size in (task.meta, *(image.attributes for image in task.images[:1])):
        if "width" in size:
            check_label_size(frames, path, (float(size["width"]), float(size["height"])))
    shown_frames = _find_shown_frames(task)
    image_numbers = _number_images(frames, path, task, shown_frames)
    if image_numbers is None:
        check_frames_exist(frames, path, np.array(shown_frames[-1:]), np.ones(1, np.int32))

    skipped_counts: Counter[str] = Counter()
    targets, box_count = [], 0
    for group in task.groups:
        rows = group.rows.copy()
        rows[:, ShapeColumn.FRAME] -= task.frame_offset
        is_outside = rows[:, ShapeColumn.OUTSIDE] > 0
        skipped_counts.update({**group.skipped_counts, "marked `outside`": int(is_outside.sum())})
        _check_frame_numbers(frames, path, rows[~is_outside], shown_frames, image_numbers)
        if group.file_name:
            targets += _create_single_frame_objects(rows, {})
        elif len(rows):
            targets.append(_interpolate_track(rows, group.attributes["id"], shown_frames))
            _check_box_count(path, box_count := box_count + len(targets[-1].boxes))
    if image_numbers is not None:
        targets = [each.select_rows(np.isin(each.frame_indices, image_numbers)) for each in targets]
        for target in targets:
            target.frame_indices[:] = np.searchsorted(image_numbers, target.frame_indices)
        shown_frames = range(len(image_numbers))
    targets = select_boxes_in_frames(
        frames, path, targets, skipped_counts, is_matched_by_name=image_numbers is not None
    )
    name = "CVAT for video" if task.tracks else "CVAT for images"
    return Tracks(
        targets, name, skipped_counts, shown_frames if "stop_frame" in task.meta else None
    )


def _check_box_count(path: Path, box_count: int) -> None:
    if box_count > MAX_LINE_COUNT:
        raise LabelError(f"{path} is over the limit of {MAX_LINE_COUNT:,} boxes")


def _check_frame_numbers(
    frames: FrameExtent,
    path: Path,
    rows: FloatArray,
    shown_frames: range,
    image_numbers: IntegerArray | None,
) -> None:
    numbers, line_numbers = rows[:, ShapeColumn.FRAME], rows[:, ShapeColumn.LINE].astype(int)
    is_shown = (numbers >= shown_frames.start) & (numbers < shown_frames.stop)
    is_shown &= (numbers - shown_frames.start) % shown_frames.step == 0
    cause = "the frame does not fit the task's start_frame, stop_frame and step"
    reject_lines(path, line_numbers[~is_shown], cause)
    if image_numbers is not None:
        cause = f"the frame's image is missing from {frames.path}"
        reject_lines(path, line_numbers[~np.isin(numbers, image_numbers)], cause)


def _create_still_clip(path: Path, image: ShapeGroup, finder: MediaFinder) -> Clip:
    rows, location = image.rows.copy(), f"{path}, line {image.line_number}"
    rows[:, ShapeColumn.FRAME] = 0
    targets = _create_single_frame_objects(rows, image.polygons)
    source = ImageFile(Path(image.file_name))
    if targets:
        if not (image_path := finder.find_file(image.file_name)):
            raise LabelError(
                f"{location}: {image.file_name} is missing; put the images beside the labels, or "
                "export with `Save images`"
            )
        width, height = (float(image.attributes.get(key) or 0) for key in ("width", "height"))
        source = ImageFile(image_path, (width, height) if width and height else None)
        try:
            source.check_size()
        except ImageError as error:
            raise LabelError(f"{location}: {error}") from error
    return Tracks(targets, "CVAT for images", image.skipped_counts).create_clip(source, path)


def _create_single_frame_objects(
    rows: FloatArray, polygons: dict[int, FloatArray]
) -> list[LabelledObject]:
    boxes = compute_rotated_bounds(rows[:, ShapeColumn.X :][:, :4], rows[:, ShapeColumn.ROTATION])
    return [
        create_still_object(
            boxes[index],
            int(rows[index, ShapeColumn.LINE]),
            (polygons[index],) if index in polygons else (),
            int(rows[index, ShapeColumn.FRAME]),
        )
        for index in np.flatnonzero(is_valid_box(boxes)).tolist()
    ]


def _interpolate_track(rows: FloatArray, name: str, shown_frames: range) -> LabelledObject:
    rows = rows[np.argsort(rows[:, ShapeColumn.FRAME], kind="stable")]
    keyframes, is_visible = rows[:, ShapeColumn.FRAME], rows[:, ShapeColumn.OUTSIDE] == 0
    # CVAT itself lists every interpolated frame, except those that were deleted from the task.
    continues = is_visible & rows[:, ShapeColumn.KEYFRAME].all()
    # It writes a single shape as a track, but omits the `outside` row if that is the last frame.
    if len(rows) == 1 and keyframes[0] + shown_frames.step >= shown_frames.stop - 1:
        continues[0] = False
    indices, values, sources = interpolate_keyframes(
        keyframes, rows[:, ShapeColumn.X :], continues, shown_frames
    )
    boxes = compute_rotated_bounds(values[:, :4], values[:, 4]).astype(np.float32)
    line_numbers = rows[sources, ShapeColumn.LINE].astype(np.int32)
    target = LabelledObject(indices, boxes, line_numbers, name=name)
    return target.select_rows(is_visible[sources] & is_valid_box(boxes))
