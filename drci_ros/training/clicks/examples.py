"""Samples clicks on labelled objects, and crops around each at correct and incorrect scales."""

from collections import deque
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box, Point
from drci_ros.images.frame import ensure_frame
from drci_ros.tracking.clicks import CROP_CONTEXT_FACTOR, MIN_CROP_SPAN_PIXELS, extract_click_crops
from drci_ros.training.clicks.scenes import (
    ClickScene,
    ObjectCutout,
    augment_image,
    compose_scene,
    compute_object_size,
    extract_cutout,
    pad_by_reflection,
)
from drci_ros.training.data.sampler import PairSampler

CROPS_PER_CLICK = 4
MAX_BACKGROUND_SAMPLE_COUNT = 1000
# An image is used as a background if its short side exceeds this multiple of its object's size.
MIN_BACKGROUND_SIZE_RATIO = 7
COMPOSITE_PROBABILITY = 0.55


class ClickExample(NamedTuple):
    """The crops around one click. Each array has one row for each crop.

    Attributes:
        edge_distances: From the click to the object's left, top, right and bottom edges, as
            fractions of the crop's side.
        log2_scale_errors: log2 of the crop's span divided by the correct span for the object.
    """

    crops: ImageArray
    edge_distances: FloatArray
    log2_scale_errors: FloatArray


def sample_click_examples(
    sampler: PairSampler, click_count: int, rng: np.random.Generator
) -> Iterator[ClickExample]:
    """Yields `click_count` augmented examples. Raises DrciError."""
    backgrounds = [
        scene.pixels
        for scene, _ in _sample_scenes(sampler, min(click_count, MAX_BACKGROUND_SAMPLE_COUNT), rng)
        if min(scene.pixels.shape[:2]) > MIN_BACKGROUND_SIZE_RATIO * compute_object_size(scene.box)
    ]
    recent_cutouts: deque[ObjectCutout] = deque(maxlen=64)
    for scene, polygons in _sample_scenes(sampler, click_count, rng):
        should_compose = polygons and backgrounds and rng.random() < COMPOSITE_PROBABILITY
        if should_compose and (cutout := extract_cutout(scene, polygons)):
            recent_cutouts.append(cutout)
            indices = rng.integers(len(recent_cutouts), size=rng.integers(3))
            distractors = [recent_cutouts[index] for index in indices]
            background = backgrounds[rng.integers(len(backgrounds))]
            scene = compose_scene(cutout, distractors, background, rng)
        elif rng.random() < 0.7:
            scene = pad_by_reflection(scene)
        yield _sample_click(augment_image(scene, rng), rng)


def _sample_scenes(
    sampler: PairSampler, scene_count: int, rng: np.random.Generator
) -> Iterator[tuple[ClickScene, tuple[FloatArray, ...]]]:
    """Yields scenes with their objects' polygons, decoding each video once, in frame order."""
    pairs = sampler.sample_pairs(scene_count, rng)
    for clip_index, clip_pairs in groupby(pairs, key=lambda pair: pair.clip_index):
        clip = sampler.clips[clip_index]
        requests = sorted(
            (int(clip.targets[target_index].frame_indices[row]), target_index, row)
            for _, target_index, (row, _) in clip_pairs
        )
        frames = clip.frame_source.read_frames(sorted({index for index, _, _ in requests}))
        for _, frame_requests in groupby(requests, key=lambda request: request[0]):
            pixels = next(frames).to_bgr()
            for _, target_index, row in frame_requests:
                target = clip.targets[target_index]
                yield ClickScene(pixels, Box(*target.boxes[row].tolist())), target.polygons


def _sample_click(scene: ClickScene, rng: np.random.Generator) -> ClickExample:
    box = scene.box
    # The click's offset from the box's centre, as a fraction of its size.
    is_imprecise = rng.random() < 0.15
    offset = rng.uniform(-0.4, 0.4, 2) if is_imprecise else rng.normal(0, 0.09, 2).clip(-0.4, 0.4)
    left_top, right_bottom = (0.5 + offset) * box[2:], (0.5 - offset) * box[2:]
    correct_span = CROP_CONTEXT_FACTOR * compute_object_size(box)
    max_log2_error = np.log2(2 * max(scene.pixels.shape) / correct_span).clip(0.7, 3.5)
    min_log2_error = np.log2(MIN_CROP_SPAN_PIXELS / correct_span).clip(-3.5, -0.7)
    # Half of the crops are near the correct scale, where the edge distances are trained.
    log2_scale_errors = np.concatenate(
        [
            rng.uniform(-0.7, 0.7, CROPS_PER_CLICK // 2),
            rng.uniform(min_log2_error, max_log2_error, CROPS_PER_CLICK // 2),
        ]
    )
    spans = correct_span * 2**log2_scale_errors
    crops = extract_click_crops(ensure_frame(scene.pixels), Point(*(left_top + box[:2])), spans)
    edge_distances = np.concatenate([left_top, right_bottom]) / spans[:, None]
    return ClickExample(crops, edge_distances, log2_scale_errors)
