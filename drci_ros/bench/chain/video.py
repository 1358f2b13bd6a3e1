"""Renders and encodes the benchmark's video, in which the target makes steps of a known size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.frame import PictureType

from drci_ros.bench.cases import RESOLUTIONS, TARGET_SIZE_FRACTIONS, get_scene, warp_labelled_image
from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box
from drci_ros.core.errors import LabelError
from drci_ros.datasets.sequences import LabelledSequence

# At exactly 30 Hz, the frames would keep a fixed phase to a 50 Hz control timer.
FRAME_RATE = Fraction(30_000, 1001)
BIT_RATES = {"480p": 1_000_000, "1080p": 4_000_000, "4K": 16_000_000}
KEYFRAME_INTERVAL_FRAMES = 60
# The image steps right and left in turn. This interval is the longest measurable latency.
STEP_INTERVAL_FRAMES = 7
# The size of a step, as a fraction of the target's longer side.
STEP_SIZE_FRACTION = 0.3
# Played forwards and backwards, these images make a loop with an even number of steps.
SOURCE_IMAGE_COUNT = 8 * STEP_INTERVAL_FRAMES + 1
LEAD_IN_IMAGE_COUNT = 5
SMOOTHING_WINDOW_FRAMES = 5


class LabelledImages(NamedTuple):
    """SOURCE_IMAGE_COUNT consecutive BGR images, and the target's box in each."""

    name: str
    images: Sequence[ImageArray]
    boxes: Sequence[Box]


class EncodedFrame(NamedTuple):
    """An Annex B access unit, the target's box, and its step: 1 is right, -1 left, and 0 none."""

    data: bytes
    box: Box
    step_direction: int


@dataclass(frozen=True)
class EncodedVideo:
    """Two segments, each of which starts with a keyframe and can be repeated without a cut.

    Attributes:
        lead_in: Has no steps, so that its first box selects the target in any of its frames.
    """

    size: tuple[int, int]
    lead_in: list[EncodedFrame]
    loop: list[EncodedFrame]

    @property
    def bit_rate(self) -> float:
        return float(8 * sum(len(frame.data) for frame in self.loop) * FRAME_RATE / len(self.loop))


def render_scene_images() -> LabelledImages:
    scene, indices = get_scene(), range(SOURCE_IMAGE_COUNT)
    images = [scene.render_image(index) for index in indices]
    return LabelledImages("the built-in scene", images, list(map(scene.get_target_box, indices)))


def read_clip_images(sequences: Iterable[LabelledSequence]) -> LabelledImages:
    """Reads the first run of frames in which the target is always visible. Raises DrciError."""
    for sequence in sequences:
        for start in range(len(sequence.ground_truth) - SOURCE_IMAGE_COUNT + 1):
            indices = range(start, start + SOURCE_IMAGE_COUNT)
            if sequence.can_initialise[indices].all():
                images = [frame.to_bgr() for frame in sequence.read_frames(indices)]
                boxes = [Box(*row) for row in sequence.ground_truth[indices].tolist()]
                return LabelledImages(sequence.name, images, boxes)
    raise LabelError(
        f"the chain requires a clip whose target is visible in {SOURCE_IMAGE_COUNT} "
        "consecutive frames"
    )


def encode_video(source: LabelledImages, resolution: str, target: str) -> EncodedVideo:
    """Encodes as a camera does: High profile with CABAC, no B-frames, and a limited bit rate."""
    size, bit_rate = RESOLUTIONS[resolution], BIT_RATES[resolution]
    # Each entry is a source index and the side of the image centre that the target is on.
    lead_in = [(index, -1) for index in _build_loop_indices(LEAD_IN_IMAGE_COUNT)]
    loop = [
        (index, -1 if position // STEP_INTERVAL_FRAMES % 2 else 1)
        for position, index in enumerate(_build_loop_indices(SOURCE_IMAGE_COUNT))
    ]
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height = size
    encoder.pix_fmt = "yuv420p"
    encoder.framerate, encoder.time_base = FRAME_RATE, 1 / FRAME_RATE
    # Slice threads would split each frame into several slices.
    encoder.thread_type = "FRAME"
    encoder.options = {
        "preset": "superfast",
        "forced-idr": "1",
        # At this quality, the video always reaches the bit rate limit.
        "crf": "1",
        "x264-params": f"bframes=0:scenecut=0:keyint={KEYFRAME_INTERVAL_FRAMES}"
        f":vbv-maxrate={bit_rate // 1000}:vbv-bufsize={bit_rate // 4000}",
    }
    plan, packets, boxes = lead_in + loop, [], []
    target_side = TARGET_SIZE_FRACTIONS[target] * size[1]
    for position, (image, box) in enumerate(_render_frames(source, plan, size, target_side)):
        planes = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_ndarray(np.asarray(planes, np.uint8), "yuv420p")
        frame.pts = position
        if position == len(lead_in):
            frame.pict_type = PictureType.I
        packets += encoder.encode(frame)
        boxes.append(box)
    packets += encoder.encode(None)
    sides = [side for _, side in plan]
    frames = [
        EncodedFrame(bytes(packet), box, (sides[position] - sides[position - 1]) // 2)
        for position, (packet, box) in enumerate(zip(packets, boxes, strict=True))
    ]
    return EncodedVideo(size, frames[: len(lead_in)], frames[len(lead_in) :])


def _build_loop_indices(image_count: int) -> list[int]:
    return [*range(image_count), *range(image_count - 2, 0, -1)]


def _render_frames(
    source: LabelledImages, plan: list[tuple[int, int]], size: tuple[int, int], target_side: float
) -> Iterator[tuple[ImageArray, Box]]:
    """Scales the target to `target_side` pixels, and keeps it near the centre as a gimbal does."""
    zoom = target_side / max(source.boxes[0].w, source.boxes[0].h)
    # Without smoothing, the noise of the labels would shake the image.
    padding = [(SMOOTHING_WINDOW_FRAMES // 2,) * 2, (0, 0)]
    centres = np.pad([box.centre for box in source.boxes], padding, "reflect", reflect_type="odd")
    for index, side in plan:
        centre = centres[index : index + SMOOTHING_WINDOW_FRAMES].mean(axis=0)
        shift = np.divide(size, 2) - zoom * centre
        shift[0] += side * STEP_SIZE_FRACTION * target_side / 2
        yield warp_labelled_image(source.images[index], source.boxes[index], zoom, shift, size)
