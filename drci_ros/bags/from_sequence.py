"""Converts a labelled sequence to a bag of images, an initial box and ground truth."""

from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from drci_ros.bags.serialisation import (
    build_detection,
    build_header,
    build_jpeg_image,
    build_message,
)
from drci_ros.bags.topics import make_absolute_name
from drci_ros.bags.writer import open_bag_writer
from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.ros.topics import (
    COMPRESSED_IMAGE,
    DETECTION_TYPE,
    IMAGE,
    IMAGE_TYPE,
    TRACKER_INIT_BOX,
)

INIT_BOX_TOPIC = make_absolute_name(TRACKER_INIT_BOX.name)
GROUND_TRUTH_TOPIC = "/ground_truth"
FRAME_ID = "camera_optical_frame"
# A zero stamp would mean that the camera does not stamp its images.
FIRST_STAMP_NANOSECONDS = NANOSECONDS_PER_SECOND
# Represents an absent target in a Detection2D.
EMPTY_BOX = Box(0.0, 0.0, 0.0, 0.0)


def write_sequence_bag(
    sequence: LabelledSequence, output_directory: Path, storage: str, jpeg_quality: int | None
) -> None:
    """Writes lossless raw images unless `jpeg_quality` is set. Raises DrciError."""
    image_spec = COMPRESSED_IMAGE if jpeg_quality else IMAGE
    image_topic = make_absolute_name(image_spec.name)
    message_types = {
        image_topic: image_spec.message_type,
        INIT_BOX_TOPIC: DETECTION_TYPE,
        GROUND_TRUTH_TOPIC: DETECTION_TYPE,
    }
    frame_count = len(sequence.ground_truth)
    frames = tqdm(
        sequence.read_frames(range(frame_count)), total=frame_count, unit="frame", disable=None
    )
    is_init_box_written = False
    with open_bag_writer(output_directory, message_types, storage) as write_message:
        for index, (frame, row) in enumerate(zip(frames, sequence.ground_truth, strict=True)):
            elapsed_nanoseconds = round(index * NANOSECONDS_PER_SECOND / sequence.frame_rate)
            stamp = FIRST_STAMP_NANOSECONDS + elapsed_nanoseconds
            header = build_header(stamp, FRAME_ID)
            box = EMPTY_BOX if np.isnan(row[0]) else Box(*row.tolist())
            if box != EMPTY_BOX and not is_init_box_written:
                write_message(INIT_BOX_TOPIC, stamp, build_detection(header, box))
                is_init_box_written = True
            write_message(image_topic, stamp, _build_image(header, frame.to_bgr(), jpeg_quality))
            if box != EMPTY_BOX or not sequence.is_ground_truth_withheld:
                write_message(GROUND_TRUTH_TOPIC, stamp, build_detection(header, box))


def _build_image(header: Any, bgr_image: ImageArray, jpeg_quality: int | None) -> Any:
    if jpeg_quality:
        return build_jpeg_image(header, bgr_image, jpeg_quality)
    height, width, _ = bgr_image.shape
    data = bgr_image.reshape(-1)
    return build_message(IMAGE_TYPE, header, height, width, "bgr8", 0, 3 * width, data)
