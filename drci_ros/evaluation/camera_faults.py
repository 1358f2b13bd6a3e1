"""Measures tracking under burnt-in overlays, a frozen feed and a change of thermal polarity."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import av
import cv2
import numpy as np

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box
from drci_ros.evaluation.long_absence import IMAGE_SIZE
from drci_ros.evaluation.metrics import ON_TARGET_IOU, compute_ious
from drci_ros.evaluation.robustness import (
    SPLICE_FRAME_RATE,
    LabelledImage,
    LabelledVideo,
    is_target_acquired,
    read_labelled_images,
    track_labelled_images,
)
from drci_ros.evaluation.runs import ArrayTracker
from drci_ros.tracking.tracker import FROZEN_FEED_TIMEOUT_SECONDS

CLIP_FRAME_COUNT = 60
# The outcome of a trial is that of its last frames.
JUDGED_FRAME_COUNT = 10
FAULT_START_INDEX = 20
MIN_FAULT_CLIP_FRAME_COUNT = FAULT_START_INDEX + 2 * JUDGED_FRAME_COUNT

# The target leaves an overlay at this speed, until it is this far from the image's centre.
DEPARTURE_PIXELS_PER_FRAME = 5
MAX_DEPARTURE_PIXELS = 220
CROSSHAIR_WIDTH_FRACTION = 0.05
OVERLAY_COLOUR = (255, 255, 255)

FREEZE_SECONDS = 3
# A frozen feed must be reported lost this long after the tracker's timeout.
FREEZE_TOLERANCE_SECONDS = 0.5
ENCODER_OPTIONS = {"preset": "veryfast", "tune": "zerolatency", "g": "30", "threads": "1"}

Disturbance = Callable[[list[LabelledImage]], Iterable[LabelledImage]]


class FaultTrial(NamedTuple):
    """A tracker's outcome on one clip.

    Attributes:
        is_kept: Whether it was found on the target in most of the last frames.
        has_false_find: Whether it was found off the target in most of the last frames, or found
            in any frame of a feed that had been frozen for too long.
    """

    is_kept: bool
    has_false_find: bool


def run_fault_trial(
    tracker: ArrayTracker, clip: LabelledVideo, disturbance: Disturbance
) -> FaultTrial:
    """Tracks the start of `clip` with one of `DISTURBANCES`. Raises DrciError."""
    indices = np.flatnonzero(clip.can_initialise)[:CLIP_FRAME_COUNT]
    images = iter(disturbance(list(read_labelled_images(clip, indices, IMAGE_SIZE))))
    kept_flags, off_target_flags, is_found_while_frozen = [], [], False
    for result, _, label in track_labelled_images(tracker, images, SPLICE_FRAME_RATE):
        is_found_while_frozen |= result.found and bool(np.isnan(label[0]))
        kept_flags.append(is_target_acquired(result, label))
        iou = compute_ious(np.array([result.box]), label[None])[0]
        off_target_flags.append(result.found and iou < ON_TARGET_IOU)
    is_kept, is_off_target = (
        bool(np.mean(flags[-JUDGED_FRAME_COUNT:]) > 0.5) for flags in (kept_flags, off_target_flags)
    )
    return FaultTrial(is_kept, is_off_target or is_found_while_frozen)


def draw_crosshair(image: ImageArray) -> None:
    height, width = image.shape[:2]
    x, y, radius = width // 2, height // 2, round(CROSSHAIR_WIDTH_FRACTION * width / 2)
    cv2.line(image, (x - radius, y), (x + radius, y), OVERLAY_COLOUR, 2)
    cv2.line(image, (x, y - radius), (x, y + radius), OVERLAY_COLOUR, 2)


def draw_telemetry(image: ImageArray) -> None:
    origin = image.shape[1] // 2 - 40, image.shape[0] // 2 + 5
    cv2.putText(image, "ALT 120 m", origin, cv2.FONT_HERSHEY_SIMPLEX, 0.5, OVERLAY_COLOUR, 1)


def draw_landing_leg(image: ImageArray) -> None:
    """Draws a dark bar from the top edge, which ends in the path of a departing target."""
    height, width = image.shape[:2]
    cv2.line(image, (width // 2 + 130, 0), (width // 2 + 80, height // 2 + 10), (35, 35, 35), 16)


def add_overlay(
    images: Iterable[LabelledImage],
    draw_overlay: Callable[[ImageArray], None] | None,
    centred_frame_count: int,
) -> Iterator[LabelledImage]:
    """Shifts the target to the centre for `centred_frame_count` frames, and then to the right."""
    for index, (image, label) in enumerate(images):
        box, (height, width) = Box(*label), image.shape[:2]
        distance = DEPARTURE_PIXELS_PER_FRAME * max(index + 1 - centred_frame_count, 0)
        shift_x = round(width / 2 + min(distance, MAX_DEPARTURE_PIXELS) - box.centre[0])
        shift_y = round(height / 2 - box.centre[1])
        translation = np.array([[1.0, 0, shift_x], [0, 1, shift_y]])
        image = cv2.warpAffine(
            image, translation, (width, height), None, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE
        )
        if draw_overlay:
            draw_overlay(image)
        yield LabelledImage(image, label + np.array([shift_x, shift_y, 0, 0]))


def freeze_feed(images: list[LabelledImage], is_encoded: bool) -> Iterator[LabelledImage]:
    """Repeats one image for `FREEZE_SECONDS`, and then continues with the last second of `images`.

    The repeats have no label once the tracker should have reported them lost.
    """
    before, later = images[:FAULT_START_INDEX], images[FAULT_START_INDEX:]
    after = later[-SPLICE_FRAME_RATE:]
    allowed_count = round(
        (FROZEN_FEED_TIMEOUT_SECONDS + FREEZE_TOLERANCE_SECONDS) * SPLICE_FRAME_RATE
    )
    unlabelled_image = LabelledImage(before[-1].image, np.full(4, np.nan))
    repeats = [before[-1]] * allowed_count
    repeats += [unlabelled_image] * (FREEZE_SECONDS * SPLICE_FRAME_RATE - allowed_count)
    pixels, labels = zip(*before, *repeats, *after, strict=True)
    return map(LabelledImage, transcode_images(pixels) if is_encoded else pixels, labels)


def invert_polarity(images: list[LabelledImage]) -> Iterator[LabelledImage]:
    """Yields gray images, which turn into their negatives at `FAULT_START_INDEX`."""
    for index, (image, label) in enumerate(images):
        gray = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
        yield LabelledImage(gray if index < FAULT_START_INDEX else 255 - gray, label)


def transcode_images(
    images: Iterable[ImageArray], options: dict[str, str] = ENCODER_OPTIONS
) -> Iterator[ImageArray]:
    """Yields the BGR `images` after H.264 encoding with libx264's `options`, and decoding."""
    encoder, decoder = av.CodecContext.create("libx264", "w"), av.CodecContext.create("h264", "r")
    encoder.pix_fmt, encoder.time_base = "yuv420p", Fraction(1, SPLICE_FRAME_RATE)
    encoder.options = dict(options)
    packets = []
    for index, image in enumerate(images):
        if not index:
            encoder.height, encoder.width = image.shape[:2]
        frame = av.VideoFrame.from_ndarray(image, "bgr24")
        frame.pts = index
        packets += encoder.encode(frame)
    for packet in (*packets, *encoder.encode(None), None):
        yield from (frame.to_ndarray(format="bgr24") for frame in decoder.decode(packet))


DISTURBANCES: dict[str, Disturbance] = {
    "none": list,
    "centred": partial(add_overlay, draw_overlay=None, centred_frame_count=CLIP_FRAME_COUNT),
    "under crosshair": partial(
        add_overlay, draw_overlay=draw_crosshair, centred_frame_count=CLIP_FRAME_COUNT
    ),
    "leaves crosshair": partial(add_overlay, draw_overlay=draw_crosshair, centred_frame_count=1),
    "leaves it later": partial(
        add_overlay, draw_overlay=draw_crosshair, centred_frame_count=FAULT_START_INDEX
    ),
    "leaves text": partial(add_overlay, draw_overlay=draw_telemetry, centred_frame_count=1),
    "passes leg": partial(add_overlay, draw_overlay=draw_landing_leg, centred_frame_count=1),
    "frozen": partial(freeze_feed, is_encoded=False),
    "frozen, H.264": partial(freeze_feed, is_encoded=True),
    "polarity": invert_polarity,
}
