"""Calibrates a model's score by logistic regression, on labelled video with and without gaps."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.core.boxes import Box, clip_box_to_image
from drci_ros.core.errors import BoxError
from drci_ros.datasets.clips import Clip
from drci_ros.evaluation.long_absence import ABSENCE_SECONDS, generate_absence, generate_return
from drci_ros.evaluation.metrics import ON_TARGET_IOU, compute_ious, is_target_visible
from drci_ros.evaluation.robustness import (
    SPLICE_FRAME_RATE,
    LabelledImage,
    LabelledVideo,
    generate_splices,
    read_labelled_images,
    track_labelled_images,
)
from drci_ros.images.frame import Frame, ensure_frame
from drci_ros.images.video import DEFAULT_FRAME_RATE
from drci_ros.inference.backends import Backend
from drci_ros.inference.tracking_settings import LOG_ODDS_LIMITS, SLOPE_LIMITS, TrackingSettings
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings
from drci_ros.training.progress import create_progress_bar
from drci_ros.training.validation import BackendTracker

MAX_CLIP_COUNT = 128
MAX_UNSPLICED_FRAME_COUNT = 600
CLIPS_PER_ABSENCE = 4  # A long absence has three times as many frames as a splice.

# Consecutive frames are correlated, so about this many count as one independent observation.
FRAMES_PER_OBSERVATION = 10
# Of the slope and the two offsets. With few frames, the fit stays close to the previous values.
PRIOR_PRECISION = np.array([20.0, 1.0, 1.0])
NEWTON_STEP_COUNT = 50


class LabelledTrack(NamedTuple):
    """The labelled frames of one target. It implements `LabelledVideo`."""

    ground_truth: FloatArray
    can_initialise: IntegerArray
    frame_rate: float
    read_frames: Callable[[Iterable[int]], Iterator[Frame]]


def extract_labelled_tracks(clips: Iterable[Clip]) -> list[LabelledVideo]:
    """Returns the longest target of each clip, if it is labelled in more than one frame."""
    tracks: list[LabelledVideo] = []
    for clip in clips:
        target, frame_source = clip.longest_target, clip.frame_source
        if len(target.frame_indices) > 1:
            ground_truth = np.full((target.frame_indices[-1] + 1, 4), np.nan)
            ground_truth[target.frame_indices] = target.boxes
            is_visible = is_target_visible(ground_truth)
            frame_rate = getattr(frame_source, "frame_rate", DEFAULT_FRAME_RATE)
            tracks.append(
                LabelledTrack(ground_truth, is_visible, frame_rate, frame_source.read_frames)
            )
    return tracks


def create_synthetic_track() -> LabelledVideo:
    """Returns five seconds of the built-in scene, for calibration without labelled video."""
    scene = SyntheticScene(SceneSettings(width=640, height=480, seconds=5))
    ground_truth = np.array([scene.get_target_box(index) for index in range(scene.frame_count)])

    def read_frames(indices: Iterable[int]) -> Iterator[Frame]:
        return (ensure_frame(scene.render_image(index)) for index in indices)

    can_initialise = np.ones(scene.frame_count, bool)
    return LabelledTrack(ground_truth, can_initialise, scene.frame_rate, read_frames)


def calibrate_score(
    backend: Backend,
    geometry: CropGeometry,
    tracking: TrackingSettings,
    clips: Sequence[LabelledVideo],
) -> TrackingSettings:
    """Returns `tracking` with its `chance_` settings fitted to `clips`. Raises DrciError.

    Those settings are the slope and the two offsets that map the tracker's log odds to the
    calibrated log odds, and the number of frames in the fit.
    """
    clips = list(clips[:: math.ceil(len(clips) / MAX_CLIP_COUNT)])
    runs: list[tuple[Iterator[LabelledImage], float]] = []
    for clip in clips:
        indices = np.flatnonzero(clip.can_initialise)[:MAX_UNSPLICED_FRAME_COUNT]
        runs.append((read_labelled_images(clip, indices), clip.frame_rate))
    runs += [(images, SPLICE_FRAME_RATE) for _, images in generate_splices(clips)]
    for index in range(CLIPS_PER_ABSENCE - 1, len(clips), CLIPS_PER_ABSENCE):
        # Adjacent clips often show the same target.
        clip, other_clip = clips[index], clips[(index + len(clips) // 2) % len(clips)]
        absence = generate_absence(clip, [other_clip], ABSENCE_SECONDS, seed=index)
        runs.append((chain(absence, generate_return(clip)), SPLICE_FRAME_RATE))

    tracker = BackendTracker(backend, geometry, tracking)
    progress_bar = create_progress_bar(
        runs, desc="calibrating the score", unit="run", leave=False, delay=2
    )
    samples = np.array(
        [sample for run in progress_bar for sample in _collect_samples(tracker, *run)]
    ).reshape(-1, 4)

    prior_mean = [tracking.chance_slope, tracking.chance_if_held, tracking.chance_if_not_held]
    slope, *offsets = fit_log_odds(samples[:, :3], samples[:, 3], np.array(prior_mean))
    tracking_offset, lost_offset = np.clip(offsets, *LOG_ODDS_LIMITS).round(2).tolist()
    return replace(
        tracking,
        chance_slope=round(float(np.clip(slope, *SLOPE_LIMITS)), 3),
        chance_if_held=tracking_offset,
        chance_if_not_held=lost_offset,
        chance_frames=len(samples),
    )


def fit_log_odds(features: FloatArray, outcomes: FloatArray, prior_mean: FloatArray) -> FloatArray:
    """Fits a logistic regression by Newton's method, with a Gaussian prior at `prior_mean`."""

    def compute_loss(weights: FloatArray) -> float:
        log_loss = np.logaddexp(0, (1 - 2 * outcomes) * (features @ weights)).sum()
        prior_loss = PRIOR_PRECISION @ (weights - prior_mean) ** 2 / 2
        return float(log_loss / FRAMES_PER_OBSERVATION + prior_loss)

    weights = prior_mean
    for _ in range(NEWTON_STEP_COUNT):
        probabilities = (1 + np.tanh(features @ weights / 2)) / 2
        gradient = features.T @ (probabilities - outcomes) / FRAMES_PER_OBSERVATION
        gradient = gradient + PRIOR_PRECISION * (weights - prior_mean)
        hessian = (features.T * probabilities * (1 - probabilities)) @ features
        hessian = hessian / FRAMES_PER_OBSERVATION + np.diag(PRIOR_PRECISION)
        step = np.linalg.solve(hessian, gradient)
        # Line search, because a full step overshoots far from the optimum.
        weights = min((weights - step / 4**exponent for exponent in range(6)), key=compute_loss)
    return weights


def _collect_samples(
    tracker: BackendTracker, images: Iterator[LabelledImage], frame_rate: float
) -> Iterator[tuple[float, bool, bool, bool]]:
    """Yields (log_odds, is_tracking, not is_tracking, is_on_target) for each updated frame."""
    first_image, first_label = next(images)
    try:
        box = clip_box_to_image(Box(*first_label.tolist()), ensure_frame(first_image).size)
        images = chain([LabelledImage(first_image, np.array(box))], images)
        outputs = track_labelled_images(tracker, images, frame_rate)
        next(outputs)
    except BoxError:  # A label at the image border can be too small to initialise on.
        return
    for _, _, label in outputs:
        if estimate := tracker.tracked_object.estimate:
            is_on_target = compute_ious(np.array([estimate.box]), label[None])[0] > ON_TARGET_IOU
            yield estimate.log_odds, estimate.is_tracking, not estimate.is_tracking, is_on_target
