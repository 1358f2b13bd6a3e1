"""Builds minimal data sets, in which each frame's brightness encodes its index."""

import cv2
import numpy as np
from support.builders.files import write_video
from support.builders.synthetic_clips import format_rows

GROUND_TRUTH_BOXES = [(1 + index, 2, 10, 8) for index in range(12)]
GROUND_TRUTH_TEXT = format_rows(GROUND_TRUTH_BOXES)
BRIGHTNESS_PER_INDEX = 16


def create_indexed_image(index):
    return np.full((32, 48, 3), index * BRIGHTNESS_PER_INDEX % 256, np.uint8)


def decode_frame_index(frame):
    """The inverse of `create_indexed_image`, for indices below 16."""
    return round(frame.to_bgr().mean() / BRIGHTNESS_PER_INDEX)


def build_dataset(root, files):
    """Writes `files`, a mapping from relative path to contents, and returns `root`.

    A string is written as text. A sequence of integers gives one image for each if the path has a
    format field for the number, and otherwise a video with those frame indices.
    """
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, str):
            (root / name).write_text(contents, encoding="utf-8")
        elif "{" in name:
            for index, file_number in enumerate(contents):
                cv2.imwrite(str(root / name.format(file_number)), create_indexed_image(index))
        else:
            write_video(root / name, list(map(create_indexed_image, contents)))
    return root
