"""The cases of the speed benchmark, and the synthetic images of each."""

import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import cycle, islice
from types import SimpleNamespace
from typing import NamedTuple

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.simulation.encodings import encode_image
from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings

RESOLUTIONS = {"480p": (854, 480), "1080p": (1920, 1080), "4K": (3840, 2160)}
JPEG_ENCODING = "jpeg"
ENCODINGS = ("bgr8", "rgb8", "mono8", "mono16", "yuyv", "nv12", "bayer_rggb8", JPEG_ENCODING)
# The target's longer side, as a fraction of the image height.
TARGET_SIZE_FRACTIONS = {"small": 0.08, "large": 0.4}

JPEG_QUALITY = 90
FRAME_RATE = 30
FRAME_PERIOD_NANOSECONDS = NANOSECONDS_PER_SECOND // FRAME_RATE
# Eight images take 200 MB at 4K.
CLIP_IMAGE_COUNT = 8
# Frames that are not timed, after each initialisation.
WARM_UP_FRAME_COUNT = 4


class BenchmarkCase(NamedTuple):
    """The field names are also the command's flags and the table headings."""

    resolution: str
    encoding: str
    target: str


@dataclass(frozen=True)
class BenchmarkClip:
    """A case's images, with the fields of Image or CompressedImage, and the first image's box."""

    images: list[SimpleNamespace]
    box: Box

    @classmethod
    def from_case(cls, case: BenchmarkCase) -> "BenchmarkClip":
        messages, boxes = [], []
        for index in range(CLIP_IMAGE_COUNT):
            image, box = _render_zoomed_image(case, index)
            messages.append(_encode_message(image, case.encoding))
            boxes.append(box)
        return cls(messages, boxes[0])

    def get_looped_images(self, count: int) -> list[SimpleNamespace]:
        """Returns the first `count` images of looped playback."""
        return [self.images[index] for index in islice(cycle_image_indices(), count)]


def cycle_image_indices() -> Iterator[int]:
    """Loops through a clip forwards and then backwards, so that the motion is continuous."""
    return cycle([*range(CLIP_IMAGE_COUNT), *range(CLIP_IMAGE_COUNT - 2, 0, -1)])


@cache
def get_scene() -> SyntheticScene:
    return SyntheticScene(SceneSettings(*RESOLUTIONS["1080p"], rate=FRAME_RATE))


def warp_labelled_image(
    image: ImageArray, box: Box, zoom: float, shift: FloatArray, output_size: tuple[int, int]
) -> tuple[ImageArray, Box]:
    """Scales `image` and `box` by `zoom`, and then moves them by `shift` pixels."""
    transform = np.column_stack([zoom * np.eye(2), shift])
    x, y = (transform @ (box.x, box.y, 1)).tolist()
    warped_image = cv2.warpAffine(image, transform, output_size, borderMode=cv2.BORDER_REFLECT)
    return warped_image, Box(x, y, zoom * box.w, zoom * box.h)


def _render_zoomed_image(case: BenchmarkCase, index: int) -> tuple[ImageArray, Box]:
    """Scales and centres the scene so that the target has the size of `case`."""
    scene, image_size = get_scene(), RESOLUTIONS[case.resolution]
    first_box = scene.get_target_box(0)
    zoom = TARGET_SIZE_FRACTIONS[case.target] * image_size[1] / max(first_box.w, first_box.h)
    shift = np.divide(image_size, 2) - np.multiply(first_box.centre, zoom)
    image, box = scene.render_image(index), scene.get_target_box(index)
    return warp_labelled_image(image, box, zoom, shift, image_size)


def _encode_message(image: ImageArray, encoding: str) -> SimpleNamespace:
    if encoding != JPEG_ENCODING:
        return encode_image(image, encoding)
    data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    return SimpleNamespace(format=JPEG_ENCODING, data=array.array("B", data.tobytes()))
