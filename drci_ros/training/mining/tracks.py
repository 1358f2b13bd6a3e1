"""Tracks seed boxes through a segment, and keeps the forward-backward consistent tracks."""

from collections import deque
from collections.abc import Sequence
from itertools import takewhile

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.core.errors import BoxError
from drci_ros.evaluation.metrics import compute_ious
from drci_ros.evaluation.runs import ArrayTracker, track_images
from drci_ros.training.mining.seeds import propose_seed_boxes

MIN_TRACK_FRAME_COUNT = 6
# Between the forward and the backward pass.
MIN_MEAN_IOU = 0.7
MIN_FRAME_IOU = 0.5

CONTRAST_PERCENTILES = (0.5, 99.5)
MAX_CONTRAST_GAIN = 8
CONTRAST_SAMPLING_STEP = 4
# A Gaussian blur of this many pixels for each doubling of the gain limits the amplified noise.
DENOISING_SIGMA_PER_OCTAVE = 0.4
MIN_DENOISING_SIGMA = 0.3


def mine_tracks(
    trackers: Sequence[ArrayTracker], images: Sequence[ImageArray], rate: float
) -> list[FloatArray]:
    """Returns the boxes of each track, with a row for each of the first frames of `images`.

    Args:
        trackers: They take turns to try a seed first. The first consistent track of it is kept.
        images: At least two BGR frames of one size.
        rate: The rate of `images`, in Hz.
    """
    images = normalise_contrast(images)
    tracks, ordered_trackers = [], deque(trackers)
    for box in propose_seed_boxes(images):
        for tracker in ordered_trackers:
            if (track := verify_track(tracker, images, box, rate)) is not None:
                tracks.append(track)
                break
        ordered_trackers.rotate()
    return tracks


def normalise_contrast(images: Sequence[ImageArray]) -> list[ImageArray]:
    """Applies one contrast stretch to all `images`.

    The labels of dark or hazy video are then more accurate than the model is on that video.
    """
    step = CONTRAST_SAMPLING_STEP
    samples = [image[::step, ::step] for image in images[::step]]
    low, high = np.percentile(samples, CONTRAST_PERCENTILES)
    gain = 255 / max(high - low, 255 / MAX_CONTRAST_GAIN)
    table = (127.5 + gain * (np.arange(256) - (low + high) / 2)).clip(0, 255).round()
    if (sigma := DENOISING_SIGMA_PER_OCTAVE * np.log2(gain)) >= MIN_DENOISING_SIGMA:
        images = [cv2.GaussianBlur(image, (0, 0), sigma) for image in images]
    return [cv2.LUT(image, table.astype(np.uint8)) for image in images]


def verify_track(
    tracker: ArrayTracker, images: Sequence[ImageArray], box: Box, rate: float
) -> FloatArray | None:
    """Returns the mean of the forward and backward boxes, or None if they are inconsistent."""
    forward = _track_until_lost(tracker, images, box, rate)
    if len(forward) < MIN_TRACK_FRAME_COUNT:
        return None
    reversed_images = images[len(forward) - 1 :: -1]
    backward = _track_until_lost(tracker, reversed_images, Box(*forward[-1]), rate)[::-1]
    if len(backward) < len(forward):
        return None
    ious = compute_ious(forward, backward)
    is_consistent = ious.mean() >= MIN_MEAN_IOU and ious.min() >= MIN_FRAME_IOU
    return (forward + backward) / 2 if is_consistent else None


def _track_until_lost(
    tracker: ArrayTracker, images: Sequence[ImageArray], box: Box, rate: float
) -> FloatArray:
    stamped_images = ((image, index / rate) for index, image in enumerate(images))
    results = (result for result, _ in track_images(tracker, stamped_images, box))
    try:
        return np.array([result.box for result in takewhile(lambda item: item.found, results)])
    except BoxError:  # The forward pass can end outside the image.
        return np.empty((0, 4))
