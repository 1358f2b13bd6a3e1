"""Converts a bag and its detections to a video with MOT labels, for correction and training."""

from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

from tqdm import tqdm

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.detections import DetectionIndex
from drci_ros.bags.image_record import ImageRecord
from drci_ros.core.errors import BagError, ImageError, LabelError
from drci_ros.core.files import write_directory_atomically
from drci_ros.core.prefetch import map_with_prefetch
from drci_ros.datasets.label_origin import ARCHIVE_FILENAME, NOTICE_FILENAME
from drci_ros.datasets.labels import read_flags
from drci_ros.images.frame import Frame
from drci_ros.images.video import open_video_writer
from drci_ros.ros.messages import DEFAULT_LABEL

# Contains the bag's index of the clip's first frame, and the clip's frame count.
FRAME_RANGE_FILENAME = "bag-frames.txt"
MAX_FRAME_COUNT = 2**24
NOTICE_TEXT = f"""\
These labels are model-labelled: a tracker generated them, and nobody has checked them.
A model that is trained on them without correction learns that tracker's errors.

1. In CVAT, create a task from video.mp4 with one label, `{DEFAULT_LABEL}`.
2. Upload {ARCHIVE_FILENAME} as annotations in the MOT 1.1 format, and correct them.
3. Export them as MOT 1.1, replace gt/gt.txt with the exported one, and delete this file.
4. Train on this directory: drci finetune DIRECTORY --out mine.drci
"""


class ClipCounts(NamedTuple):
    frame_count: int
    box_count: int
    unreadable_count: int


def write_clip(
    camera: RecordedCamera, detections: DetectionIndex, output_directory: Path
) -> ClipCounts:
    """Writes the video, the labels and a notice. Raises DrciError."""
    with write_directory_atomically(output_directory) as temporary_path:
        (temporary_path / "gt").mkdir(parents=True)
        counts = _write_video_and_labels(camera, detections, temporary_path)
        (temporary_path / "gt" / "labels.txt").write_text(f"{DEFAULT_LABEL}\n")
        (temporary_path / NOTICE_FILENAME).write_text(NOTICE_TEXT)
        with ZipFile(temporary_path / ARCHIVE_FILENAME, "w", ZIP_DEFLATED) as archive:
            for name in ("gt/gt.txt", "gt/labels.txt"):
                archive.write(temporary_path / name, name)
    return counts


def read_clip_frame_range(labels_path: Path) -> range | None:
    """Returns the bag's frame indices that a clip's labels cover. Raises DrciError.

    Returns None unless FRAME_RANGE_FILENAME is in `labels_path`, beside it, or beside its
    directory.
    """
    directories = labels_path, *labels_path.absolute().parents[:2]
    paths = (directory / FRAME_RANGE_FILENAME for directory in directories)
    if not (path := next(filter(Path.exists, paths), None)):
        return None
    first_index, frame_count = read_flags(path, 2, "numbers").tolist()
    if first_index < 0 or not 0 < frame_count <= MAX_FRAME_COUNT:
        raise LabelError(
            f"{path} must contain a frame index of at least 0 and a frame count from 1 to "
            f"{MAX_FRAME_COUNT:,}; got {first_index} and {frame_count}"
        )
    return range(first_index, first_index + frame_count)


def _write_video_and_labels(
    camera: RecordedCamera, detections: DetectionIndex, directory: Path
) -> ClipCounts:
    """Replaces an unreadable image with the next readable one, to preserve the frame indices."""
    first_index, video_size = None, None
    frame_count = box_count = unreadable_count = 0
    decoded_images = tqdm(
        map_with_prefetch(_decode_image, camera),
        total=camera.played_image_count,
        unit="frame",
        disable=None,
    )
    with (
        open_video_writer(directory / "video.mp4", camera.frame_rate) as write_frame,
        (directory / "gt" / "gt.txt").open("w") as labels_file,
    ):
        for image, frame in decoded_images:
            first_index = image.frame_index if first_index is None else first_index
            if frame is None:
                unreadable_count += 1
                continue
            video_size = video_size or frame.size
            while frame_count <= image.frame_index - first_index:
                write_frame(frame.to_bgr(video_size))
                frame_count += 1
            detection = detections.find_detection(image.lookup_stamp, image.log_time)
            if detection and detection.box:
                box = detection.box.scale_to_resolution(frame.size, video_size)
                box_cells = ",".join(f"{value:.2f}" for value in box)
                # MOT numbers frames from 1.
                labels_file.write(f"{frame_count},{detection.track_id},{box_cells},1,1,1\n")
                box_count += 1
        if not box_count:
            raise BagError(
                f"no detection on {detections.topic} has the stamp of a readable image on "
                f"{camera.topic}"
            )
    (directory / FRAME_RANGE_FILENAME).write_text(f"{first_index},{frame_count}\n")
    return ClipCounts(frame_count, box_count, unreadable_count)


def _decode_image(image: ImageRecord) -> tuple[ImageRecord, Frame | None]:
    try:
        return image, image.decode_frame()
    except ImageError:
        return image, None
