"""Measures false finds and reacquisition during a long absence in other scenes."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import IntegerArray
from drci_ros.evaluation.robustness import (
    SPLICE_FRAME_RATE,
    LabelledImage,
    LabelledVideo,
    is_target_acquired,
    read_labelled_images,
    track_labelled_images,
)
from drci_ros.evaluation.runs import ArrayTracker

IMAGE_SIZE = (640, 360)
TRACKED_FRAME_COUNT = 40
FALSE_FIND_SECONDS = 40
ABSENCE_SECONDS = 10
REACQUISITION_SECONDS = 2
SCENE_SECONDS = 4

# The words in benchmark sequence names that denote one category. UAVDT's names start with "S".
CATEGORY_SYNONYMS = {
    "wakeboard": "boat",
    "yacht": "boat",
    "group": "person",
    "bike": "person",
    "mountainbike": "person",
    "truck": "car",
    "s": "car",
}


class AbsenceTrial(NamedTuple):
    """A tracker's outcome on one clip.

    Attributes:
        has_false_find: Whether any frame in `FALSE_FIND_SECONDS` of other scenes was found.
        reacquisition_seconds: The time from the target's return until it was found. It is
            infinite if that took more than `REACQUISITION_SECONDS`.
    """

    has_false_find: bool
    reacquisition_seconds: float


def parse_category(sequence_name: str) -> str:
    """Returns the type of target that a name denotes: `car` for `UAV123-truck2`."""
    word = re.sub(r"[\d_]+$", "", sequence_name.rpartition("-")[2]).lower()
    return CATEGORY_SYNONYMS.get(word, word) or sequence_name


def run_absence_trial(
    tracker: ArrayTracker, clip: LabelledVideo, other_clips: Sequence[LabelledVideo], seed: int
) -> AbsenceTrial:
    """`other_clips` must not be empty, and must not show the target. Raises DrciError."""
    images = generate_absence(clip, other_clips, FALSE_FIND_SECONDS, seed)
    outputs = track_labelled_images(tracker, images, SPLICE_FRAME_RATE)
    has_false_find = any(result.found and np.isnan(label[0]) for result, _, label in outputs)

    images = generate_absence(clip, other_clips, ABSENCE_SECONDS, seed)
    outputs = track_labelled_images(
        tracker, chain(images, generate_return(clip)), SPLICE_FRAME_RATE
    )
    return_index = len(_select_tracked_indices(clip)) + ABSENCE_SECONDS * SPLICE_FRAME_RATE
    for index, (result, _, label) in enumerate(islice(outputs, return_index, None), start=1):
        if is_target_acquired(result, label):
            return AbsenceTrial(has_false_find, index / SPLICE_FRAME_RATE)
    return AbsenceTrial(has_false_find, math.inf)


def generate_absence(
    clip: LabelledVideo, other_clips: Sequence[LabelledVideo], duration_seconds: int, seed: int
) -> Iterator[LabelledImage]:
    """Yields the start of `clip`, then `duration_seconds` of `other_clips` in a random order."""
    yield from read_labelled_images(clip, _select_tracked_indices(clip), IMAGE_SIZE)
    scene_images = _generate_scenes(other_clips, np.random.default_rng(seed))
    yield from islice(scene_images, duration_seconds * SPLICE_FRAME_RATE)


def generate_return(clip: LabelledVideo) -> Iterator[LabelledImage]:
    """Yields the part of `clip` that follows the absence, or the end of a shorter clip."""
    frame_count = REACQUISITION_SECONDS * SPLICE_FRAME_RATE
    later_indices = np.flatnonzero(clip.can_initialise)[len(_select_tracked_indices(clip)) :]
    hidden_count = round(ABSENCE_SECONDS * clip.frame_rate)
    indices = later_indices[: hidden_count + frame_count][-frame_count:]
    images = list(read_labelled_images(clip, indices, IMAGE_SIZE))
    yield from islice(cycle(images + images[-2:0:-1]), frame_count)


def _select_tracked_indices(clip: LabelledVideo) -> IntegerArray:
    indices = np.flatnonzero(clip.can_initialise)
    return indices[: min(TRACKED_FRAME_COUNT, math.ceil(2 * len(indices) / 3))]


def _generate_scenes(
    clips: Sequence[LabelledVideo], generator: np.random.Generator
) -> Iterator[LabelledImage]:
    """Yields a random `SCENE_SECONDS` of each of `clips` in turn, without end."""
    for clip_index in cycle(generator.permutation(len(clips)).tolist()):
        clip = clips[clip_index]
        frame_count = min(SCENE_SECONDS * SPLICE_FRAME_RATE, len(clip.ground_truth))
        offset = generator.integers(len(clip.ground_truth) - frame_count + 1)
        for image, _ in read_labelled_images(clip, offset + np.arange(frame_count), IMAGE_SIZE):
            yield LabelledImage(image, np.full(4, np.nan))
