"""Measures loss detection and re-detection on splices.

A splice is a labelled clip from which the target is removed for two seconds, and in which it then
reappears at another position.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum
from itertools import chain
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray, IntegerArray
from drci_ros.core.boxes import Box
from drci_ros.evaluation.metrics import compute_ious, is_target_visible
from drci_ros.evaluation.reliability import (
    FrameOutcomes,
    compute_frame_outcomes,
    concatenate_outcomes,
)
from drci_ros.evaluation.runs import ArrayTracker, TrackingRun, track_images
from drci_ros.images.frame import Frame
from drci_ros.tracking.result import Result

# Splice timing.
SPLICE_FRAME_RATE = 30
GAP_SECONDS = 2
FRAME_COUNT_BEFORE_GAP = 45
GAP_FRAME_COUNT = GAP_SECONDS * SPLICE_FRAME_RATE
FRAME_COUNT_AFTER_GAP = SPLICE_FRAME_RATE
MIN_CLIP_FRAME_COUNT = 6

# The target reappears at least this fraction of the image width from its last position.
MIN_SHIFT_FRACTION = 0.2

# The inpainted region and its source region, relative to the sides of the box.
INPAINT_MASK_SCALE = 1.3
INPAINT_CONTEXT_SCALE = 1.6
INPAINT_SIDE_PIXELS = 40

# Stricter than ON_TARGET_IOU, so that a box that only touches the target does not count.
REACQUIRED_IOU = 0.3


class LabelledVideo(Protocol):
    """The members of `LabelledSequence` that splicing needs."""

    @property
    def ground_truth(self) -> FloatArray: ...

    @property
    def can_initialise(self) -> IntegerArray: ...

    @property
    def frame_rate(self) -> float: ...

    def read_frames(self, indices: Iterable[int], /) -> Iterator[Frame]: ...


class GapType(Enum):
    """What replaces the images during the gap: black, another clip, or the inpainted clip."""

    BLACK = "black-out"
    CUT = "cut"
    INPAINTED = "painted out"


class LabelledImage(NamedTuple):
    """A BGR image and its box, which is NaN while the target is absent."""

    image: ImageArray
    ground_truth: FloatArray


class SpliceTrial(NamedTuple):
    """A tracker's outcome on one splice. The arrays have one row per frame after the first."""

    gap_type: GapType
    outcomes: FrameOutcomes
    is_absent: IntegerArray
    elapsed_seconds: FloatArray
    is_reacquired: bool


class RecoveryMetrics(NamedTuple):
    """A tracker's metrics over several splices.

    Attributes:
        lost_percent: The frames without the target that were reported lost.
        reacquired_percent: The splices in which it was found within one second of reappearing.
        lost_time_ratio: The 99th percentile of the update time in lost frames, divided by the
            median in found frames.
    """

    lost_percent: float
    reacquired_percent: float
    lost_time_ratio: float


def run_splice_trials(
    tracker: ArrayTracker, clips: Sequence[LabelledVideo], seed: int = 0
) -> Iterator[SpliceTrial]:
    """Runs `tracker` on each splice of `clips`. Raises DrciError."""
    for gap_type, images in generate_splices(clips, seed):
        yield _run_splice_trial(tracker, gap_type, images)


def compute_recovery_metrics(trials: Collection[SpliceTrial]) -> RecoveryMetrics:
    found = concatenate_outcomes(trial.outcomes for trial in trials).found
    is_absent = np.concatenate([trial.is_absent for trial in trials])
    elapsed_seconds = np.concatenate([trial.elapsed_seconds for trial in trials])
    lost_time_ratio = math.nan
    if found.any() and not found.all():
        lost_seconds = np.percentile(elapsed_seconds[~found], 99)
        lost_time_ratio = float(lost_seconds / np.median(elapsed_seconds[found]))
    return RecoveryMetrics(
        100 * float(np.mean(~found[is_absent])),
        100 * float(np.mean([trial.is_reacquired for trial in trials])),
        lost_time_ratio,
    )


def track_labelled_images(
    tracker: ArrayTracker, images: Iterator[LabelledImage], frame_rate: float
) -> Iterator[tuple[Result, float, FloatArray]]:
    """Initialises on the first label. Yields each result, its elapsed seconds and its label."""
    first = next(images)
    labels = []

    def stamp_images() -> Iterator[tuple[ImageArray, float]]:
        for index, (image, ground_truth) in enumerate(chain([first], images)):
            labels.append(ground_truth)
            yield image, index / frame_rate

    for result, elapsed_seconds in track_images(tracker, stamp_images(), first.ground_truth):
        yield result, elapsed_seconds, labels.pop()


def generate_splices(
    clips: Sequence[LabelledVideo], seed: int = 0
) -> Iterator[tuple[GapType, Iterator[LabelledImage]]]:
    """Yields a splice at SPLICE_FRAME_RATE for each gap type and each clip that is long enough."""
    generator = np.random.default_rng(seed)
    for index, clip in enumerate(clips):
        if clip.can_initialise.sum() < MIN_CLIP_FRAME_COUNT:
            continue
        # Adjacent clips often show the same location, and even the same target.
        other_clip = clips[(index + len(clips) // 2) % len(clips)]
        for gap_type in GapType:
            if gap_type is not GapType.CUT or other_clip is not clip:
                splice_generator = np.random.default_rng(generator.integers(2**32))
                yield gap_type, _generate_splice(clip, gap_type, other_clip, splice_generator)


def read_labelled_images(
    clip: LabelledVideo, indices: IntegerArray, size: tuple[int, int] | None = None
) -> Iterator[LabelledImage]:
    """If `size` is given, the images and their boxes are resized to it."""
    for index, frame in zip(indices, clip.read_frames(indices.tolist()), strict=True):
        scale = np.tile(np.divide(size or frame.size, frame.size), 2)
        yield LabelledImage(frame.to_bgr(size), clip.ground_truth[index] * scale)


def is_target_acquired(result: Result, ground_truth: FloatArray) -> bool:
    iou = compute_ious(np.array([result.box]), ground_truth[None])[0]
    return result.found and bool(iou > REACQUIRED_IOU)


def inpaint_box(image: ImageArray, box: Box) -> ImageArray:
    """Returns a copy of `image` with `box` inpainted from its surroundings."""
    image = image.copy()
    image_mask = np.zeros(image.shape[:2], np.uint8)
    image_mask[_compute_slices(box, INPAINT_MASK_SCALE, margin_pixels=2)] = 255
    context = _compute_slices(box, INPAINT_CONTEXT_SCALE, margin_pixels=6)
    patch, mask = image[context], image_mask[context]
    if not patch.size:
        return image
    size = (INPAINT_SIDE_PIXELS, INPAINT_SIDE_PIXELS)
    inpainted = cv2.inpaint(cv2.resize(patch, size), cv2.resize(mask, size), 3, cv2.INPAINT_TELEA)
    np.copyto(patch, cv2.resize(inpainted, mask.shape[::-1]), where=mask[..., None] > 0)
    return image


def _run_splice_trial(
    tracker: ArrayTracker, gap_type: GapType, images: Iterator[LabelledImage]
) -> SpliceTrial:
    outputs = track_labelled_images(tracker, images, SPLICE_FRAME_RATE)
    rows = [
        (label, result.box, result.score, result.found, elapsed_seconds)
        for result, elapsed_seconds, label in outputs
    ]
    ground_truth, *columns = map(np.array, zip(*rows, strict=True))
    run, is_absent = TrackingRun(*columns), ~is_target_visible(ground_truth)
    is_acquired = run.found & (compute_ious(run.boxes, ground_truth) > REACQUIRED_IOU)
    return SpliceTrial(
        gap_type,
        compute_frame_outcomes(run, ground_truth),
        is_absent[1:],
        run.elapsed_seconds[1:],
        bool(is_acquired[np.flatnonzero(is_absent)[-1] :].any()),
    )


def _generate_splice(
    clip: LabelledVideo,
    gap_type: GapType,
    other_clip: LabelledVideo,
    generator: np.random.Generator,
) -> Iterator[LabelledImage]:
    """The clip advances during the gap, so the target's appearance changes as it would in time."""
    indices = np.flatnonzero(clip.can_initialise)
    max_counts = (
        FRAME_COUNT_BEFORE_GAP,
        math.ceil(GAP_SECONDS * clip.frame_rate),
        FRAME_COUNT_AFTER_GAP,
    )
    before_count, hidden_count, after_count = (
        min(max_count, len(indices) // 3) for max_count in max_counts
    )
    total_count = before_count + hidden_count + after_count
    offset = generator.integers(len(indices) - total_count + 1)
    sources = read_labelled_images(clip, indices[offset : offset + total_count])

    for _ in range(before_count):
        yield (last_visible := next(sources))

    image_size = last_visible.image.shape[1], last_visible.image.shape[0]
    other_indices = np.flatnonzero(other_clip.can_initialise)[:hidden_count]
    other_frames = other_clip.read_frames(other_indices.tolist())
    gap_image = np.zeros_like(last_visible.image)
    # Resample the hidden frames to GAP_FRAME_COUNT by repeating or skipping them.
    hidden_indices = np.arange(GAP_FRAME_COUNT) * hidden_count // GAP_FRAME_COUNT
    for repeat_count in np.bincount(hidden_indices, minlength=hidden_count):
        source = next(sources)
        if gap_type is GapType.INPAINTED:
            gap_image = inpaint_box(source.image, Box(*source.ground_truth))
        elif gap_type is GapType.CUT and (frame := next(other_frames, None)):
            gap_image = frame.to_bgr(image_size)
        yield from [LabelledImage(gap_image, np.full(4, np.nan))] * repeat_count

    shift = None
    for source in sources:
        box = Box(*source.ground_truth)
        shift = shift or _sample_shift(box, Box(*last_visible.ground_truth), image_size, generator)
        x, y = np.add(box.centre, shift) % image_size
        shifted_box = np.array(Box.from_centre(x, y, box.w, box.h))
        yield LabelledImage(np.roll(source.image, shift, axis=(1, 0)), shifted_box)


def _sample_shift(
    box: Box, last_box: Box, image_size: tuple[int, int], generator: np.random.Generator
) -> tuple[int, int]:
    """Returns an (x, y) shift of `box` to a position away from the borders and from `last_box`."""
    positions = generator.uniform(0.2, 0.8, (64, 2)) * image_size
    distances = np.linalg.norm(positions - last_box.centre, axis=1)
    is_far = distances > MIN_SHIFT_FRACTION * image_size[0]
    shift_x, shift_y = (positions[is_far.argmax()] - box.centre).astype(int).tolist()
    return shift_x, shift_y


def _compute_slices(box: Box, scale: float, margin_pixels: int) -> tuple[slice, slice]:
    """Returns the rows and columns of `box`, scaled about its centre and padded."""
    x, y, w, h = Box.from_centre(
        *box.centre, scale * box.w + 2 * margin_pixels, scale * box.h + 2 * margin_pixels
    )
    return slice(max(int(y), 0), math.ceil(y + h)), slice(max(int(x), 0), math.ceil(x + w))
