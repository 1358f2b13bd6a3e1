"""Ground truth boxes for a bag's images, from a topic or a label file."""

import math
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.detections import DetectionIndex
from drci_ros.bags.image_record import ImageRecord
from drci_ros.bags.to_clip import FRAME_RANGE_FILENAME, read_clip_frame_range
from drci_ros.bags.topics import (
    DETECTION_MESSAGE_TYPES,
    find_topic_by_suffix,
    format_topic_list,
    resolve_topic,
)
from drci_ros.core.boxes import Box
from drci_ros.core.errors import BagError, ImageError, LabelError
from drci_ros.datasets.archives import open_archive
from drci_ros.datasets.clips import LabelledObject, Tracks
from drci_ros.datasets.coco import read_coco_tracks
from drci_ros.datasets.cvat import read_cvat_tracks
from drci_ros.datasets.label_checks import reject_lines
from drci_ros.datasets.label_files import find_label_file, is_label_studio_file
from drci_ros.datasets.label_studio import read_label_studio_tracks
from drci_ros.datasets.labels import BoxTable, is_valid_box, read_box_table
from drci_ros.datasets.multi_target import match_frames, merge_targets, scale_fractions
from drci_ros.datasets.yolo import read_yolo_tracks
from drci_ros.datasets.yolo_layout import YAML_SUFFIXES

ABSENT_BOX = Box(*[math.nan] * 4)
CVAT_MOT_COLUMN_COUNT = 9
DEFAULT_TOPIC_SUFFIXES = ("ground_truth", "groundtruth")


class GroundTruth(Protocol):
    """`source` is the topic name or the file path."""

    source: str

    def get_box(self, image: ImageRecord) -> Box | None:
        """Returns ABSENT_BOX if the target is not visible, and None if `image` has no label."""

    def validate(self) -> None:
        """Raises DrciError if the labels are invalid for the part of the bag read so far."""


class TopicGroundTruth:
    """Collects a topic's boxes while the camera's images are read.

    A lookup before the last image has been read costs an extra pass over the bag.
    """

    def __init__(self, topic: str, camera: RecordedCamera) -> None:
        self.source = topic
        self._camera = camera
        self._collected_detections = DetectionIndex(topic)
        camera.add_listener(topic, self._collected_detections.add_record)

    def get_box(self, image: ImageRecord) -> Box | None:
        detection = self._detections.find_detection(image.lookup_stamp, image.log_time)
        return (detection.box or ABSENT_BOX) if detection else None

    def validate(self) -> None:
        self._detections.validate()

    @cached_property
    def _detections(self) -> DetectionIndex:
        if self._camera.is_fully_read:
            return self._collected_detections
        return DetectionIndex.from_bag(self._camera.bag, self.source)


class _BagFrames:
    """The images that a label file refers to: all of the bag's, or those of a clip."""

    def __init__(self, camera: RecordedCamera, frame_count: int) -> None:
        self.path = Path(camera.topic)
        self.frame_count = frame_count
        self.frame_rate = camera.frame_rate
        self._camera = camera

    @cached_property
    def size(self) -> tuple[int, int]:
        for image in RecordedCamera(self._camera.bag, self._camera.playback_range):
            with suppress(ImageError):
                return image.decode_frame().size
        raise BagError(f"no readable image on {self._camera.topic}")


class FileGroundTruth:
    """Reads the labels of one target, in any video format of `datasets`. Raises DrciError."""

    def __init__(self, path: Path, camera: RecordedCamera) -> None:
        self.source = str(path)
        self._camera = camera
        with open_archive(path) as root:
            label_path = find_label_file(root) if root.is_dir() else root
            clip_range = read_clip_frame_range(label_path) or read_clip_frame_range(path)
            frames = _BagFrames(camera, len(clip_range) if clip_range else camera.image_count)
            self._first_frame_index = clip_range[0] if clip_range else 0
            self._covers_whole_bag = not clip_range
            self._rows = np.full((frames.frame_count, 4), np.nan)
            self._is_labelled = np.ones(frames.frame_count, bool)
            self._read_labels(label_path, frames)
        self.validate()

    def get_box(self, image: ImageRecord) -> Box | None:
        row_index = image.frame_index - self._first_frame_index
        if not (0 <= row_index < len(self._rows) and self._is_labelled[row_index]):
            return None
        row = self._rows[row_index]
        return ABSENT_BOX if np.isnan(row[0]) else Box(*row.tolist())

    def _read_labels(self, path: Path, frames: _BagFrames) -> None:
        suffix = path.suffix.lower()
        if path.is_dir() or suffix in YAML_SUFFIXES:
            directory = path if path.is_dir() else path.parent
            self._set_tracks(path, read_yolo_tracks(frames, directory))
        elif suffix == ".xml":
            self._set_tracks(path, read_cvat_tracks(frames, path))
        elif suffix == ".json":
            read_tracks = (
                read_label_studio_tracks if is_label_studio_file(path) else read_coco_tracks
            )
            self._set_tracks(path, read_tracks(frames, path))
        else:
            self._set_table(read_box_table(path), frames)

    def _set_tracks(self, path: Path, tracks: Tracks) -> None:
        target = merge_targets(tracks.targets, path)
        self._rows[target.frame_indices] = target.boxes
        if shown_frames := tracks.labelled_frames:
            self._is_labelled = np.isin(np.arange(len(self._rows)), shown_frames)
        last_index = (
            shown_frames[-1] + shown_frames.step - 1 if shown_frames else target.frame_indices[-1]
        )
        self._check_alignment(int(last_index))

    def _set_table(self, table: BoxTable, frames: _BagFrames) -> None:
        scale_fractions(table, frames)
        if table.frame_numbers is None:
            self._rows, self._is_labelled = table.boxes, np.ones(len(table.boxes), bool)
            if not self._covers_whole_bag and len(table.boxes) != frames.frame_count:
                self._first_frame_index, self._covers_whole_bag = 0, True
            return
        frame_indices, has_box = match_frames(frames, table), is_valid_box(table.boxes)
        excess_lines = table.line_numbers[has_box & (frame_indices >= frames.frame_count)]
        reject_lines(table.path, excess_lines, f"there are only {frames.frame_count} frames")
        rows = LabelledObject(frame_indices, table.boxes, table.line_numbers).select_rows(has_box)
        target = merge_targets([rows], table.path)
        self._rows[target.frame_indices] = target.boxes
        is_track_csv = "found" in table.layout.indices
        if is_track_csv:
            self._is_labelled = is_valid_box(self._rows)
        # These are made from a video file, which may be an excerpt of the bag.
        if is_track_csv or table.layout.column_count == CVAT_MOT_COLUMN_COUNT:
            self._check_alignment(int(frame_indices.max()))

    def _check_alignment(self, last_index: int) -> None:
        """Raises LabelError if the labels end early, so that they could be for a later clip."""
        image_count = self._camera.image_count
        if self._covers_whole_bag and last_index + 1 < image_count:
            raise LabelError(
                f"{self.source} ends after {last_index + 1} of the bag's {image_count} images, so "
                f"it could be for a clip that starts later; copy the {FRAME_RANGE_FILENAME} of "
                f"`drci to-clip` beside it, or for the whole bag write 0,{image_count} in that file"
            )

    def validate(self) -> None:
        bag, image_count = self._camera.bag, self._camera.image_count
        # Images that are missing before the end of the bag would shift every later row.
        if bag.damage_warnings and not bag.is_only_last_file_damaged:
            raise LabelError(
                f"the rows of {self.source} cannot be matched to the images: "
                f"{bag.damage_warnings[0]}"
            )
        row_count = self._first_frame_index + len(self._rows)
        has_too_few_rows = row_count < image_count and self._covers_whole_bag
        has_too_many_rows = row_count > image_count and not bag.damage_warnings
        if has_too_few_rows or has_too_many_rows:
            raise LabelError(
                f"{self.source} has {row_count} rows, but {self._camera.topic} has {image_count} "
                "images; expected one row per image, with NaN where the target is absent"
            )


def load_ground_truth(camera: RecordedCamera, source: str) -> GroundTruth | None:
    """`source` is a path, a topic, "none", or empty for a default topic. Raises DrciError."""
    bag = camera.bag
    if source.lower() == "none":
        return None
    if not source:
        topic = find_topic_by_suffix(bag, DEFAULT_TOPIC_SUFFIXES, DETECTION_MESSAGE_TYPES)
        return TopicGroundTruth(topic, camera) if topic else None
    if Path(source).is_file():
        return FileGroundTruth(Path(source), camera)
    try:
        topic = resolve_topic(bag, source, DETECTION_MESSAGE_TYPES)
    except BagError as error:
        # A topic takes precedence, because a directory may have its name by coincidence.
        if Path(source).is_dir():
            return FileGroundTruth(Path(source), camera)
        topic_list = format_topic_list(bag, DETECTION_MESSAGE_TYPES)
        raise BagError(
            f"--truth {source} is neither a file nor a detection topic{topic_list}"
        ) from error
    return TopicGroundTruth(topic, camera)


def get_visible_box(ground_truth: GroundTruth, image: ImageRecord) -> Box | None:
    """Returns None if the target is absent or `image` has no label."""
    box = ground_truth.get_box(image)
    return None if box is ABSENT_BOX else box
