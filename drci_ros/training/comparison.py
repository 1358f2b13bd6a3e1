"""Compares models on held-out clips, from several starts, and tests a gain for significance."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray, IntegerArray
from drci_ros.core.errors import LabelError
from drci_ros.datasets.clips import Clip, LabelledObject
from drci_ros.datasets.sequences import LabelledSequence, is_initialisable
from drci_ros.evaluation.metrics import Accuracy, compute_accuracy
from drci_ros.evaluation.runs import (
    ImageReader,
    compute_frame_orders,
    open_image_reader,
    track_images,
)
from drci_ros.images.video import ImageFile
from drci_ros.inference.model_file import Model
from drci_ros.inference.onnx_backend import OnnxBackend
from drci_ros.training.data.split import MIN_VALIDATION_FRAME_COUNT
from drci_ros.training.mining.cache import is_mined_clip
from drci_ros.training.mining.sources import SEGMENT_FRAME_COUNT, SEGMENT_RATE_HZ
from drci_ros.training.mining.tracks import mine_tracks
from drci_ros.training.progress import create_progress_bar
from drci_ros.training.validation import BackendTracker

# A gain counts if it exceeds this many AUC points, and this many of its standard errors.
MIN_GAIN_AUC = 1.0
MIN_GAIN_STANDARD_ERRORS = 2.0
# Training on mined tracks gains about 1 point on other mined tracks, even without a domain shift.
MIN_MODEL_LABELLED_GAIN_AUC = 2.0
# With fewer tracks, the standard error is estimated from the runs, which are less independent.
MIN_INDEPENDENT_TRACK_COUNT = 8

# Simulated camera motion: the standard deviations of a random walk's steps.
SHIFT_SIGMA_BOX_SIDES = 0.15
LOG_SCALE_SIGMA = 0.04


class ValidationResult(NamedTuple):
    """One model's accuracy in each run, which is one track from one start.

    Attributes:
        run_accuracies: A row of precision and AUC for each run.
        track_indices: The track of each run.
    """

    run_accuracies: FloatArray
    track_indices: IntegerArray

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy(*self.run_accuracies.mean(axis=0).tolist())


class Gain(NamedTuple):
    """A difference in AUC, and the difference that is required to exclude noise."""

    auc: float
    required_auc: float

    @property
    def is_significant(self) -> bool:
        return self.auc > self.required_auc


class _ValidationTrack(NamedTuple):
    """`boxes` has a row for each frame, NaN where there is no label."""

    boxes: FloatArray
    can_initialise: IntegerArray
    frame_rate: float
    read_images: ImageReader


def validate_models(
    models: Sequence[Model], clips: Sequence[Clip], max_frame_count: int
) -> list[ValidationResult]:
    """Runs all `models` on the same images. Raises DrciError."""
    trackers = [
        BackendTracker(OnnxBackend(model, threads=1), model.geometry, model.tracking)
        for model in models
    ]
    rng = np.random.default_rng(0)
    progress_bar = create_progress_bar(clips, desc="validating", unit="clip", leave=False, delay=2)
    tracks = chain.from_iterable(
        _open_tracks(clip, trackers, max_frame_count, rng) for clip in progress_bar
    )
    rows, track_indices = [], []
    for track_index, track in enumerate(tracks):
        for frame_order in compute_frame_orders(track.can_initialise).values():
            if len(frame_order) > 1:
                rows.append([_measure_run(tracker, track, frame_order) for tracker in trackers])
                track_indices.append(track_index)
    if not rows:
        raise LabelError("the validation clips have no track of two or more frames; add more video")
    accuracies = np.reshape(rows, (-1, len(trackers), 2)).swapaxes(0, 1)
    return [ValidationResult(item, np.array(track_indices)) for item in accuracies]


def compute_gain(
    result: ValidationResult, baseline: ValidationResult, *, is_model_labelled: bool = False
) -> Gain:
    """Computes the paired difference of `result` and `baseline`."""
    differences = result.run_accuracies[:, 1] - baseline.run_accuracies[:, 1]
    mean_difference = float(differences.mean())
    _, track_indices, run_counts = np.unique(
        result.track_indices, return_inverse=True, return_counts=True
    )
    if len(run_counts) >= MIN_INDEPENDENT_TRACK_COUNT:
        differences = np.bincount(track_indices, differences) / run_counts
    if len(differences) < 2:
        return Gain(mean_difference, np.inf)
    standard_error = float(differences.std(ddof=1)) / len(differences) ** 0.5
    min_gain = MIN_MODEL_LABELLED_GAIN_AUC if is_model_labelled else MIN_GAIN_AUC
    return Gain(mean_difference, max(min_gain, MIN_GAIN_STANDARD_ERRORS * standard_error))


def _measure_run(tracker: BackendTracker, track: _ValidationTrack, frame_order: range) -> Accuracy:
    stamps = (np.arange(len(frame_order)) / track.frame_rate).tolist()
    stamped_images = zip(track.read_images(frame_order), stamps, strict=True)
    outputs = track_images(tracker, stamped_images, track.boxes[frame_order[0]])
    boxes = np.array([result.box for result, _ in outputs])
    return compute_accuracy(boxes, track.boxes[frame_order])


def _open_tracks(
    clip: Clip, trackers: Sequence[BackendTracker], max_frame_count: int, rng: np.random.Generator
) -> Iterator[_ValidationTrack]:
    """Yields tracks that are readable until the next one is requested."""
    source, target = clip.frame_source, clip.longest_target
    if is_mined_clip(clip):
        # The cached tracks are only those that the starting model can follow, which would hide a
        # gain. All models therefore mine the segment again, with equal shares of the labels.
        indices = range(target.frame_indices[-1] + 1)
        images = [frame.to_bgr() for frame in source.read_frames(indices)]
        for boxes in mine_tracks(trackers, images, SEGMENT_RATE_HZ):
            yield _simulate_camera_motion(images[: len(boxes)], boxes, rng)
    elif isinstance(source, ImageFile) or len(target.frame_indices) < MIN_VALIDATION_FRAME_COUNT:
        image = next(source.read_frames(target.frame_indices[:1].tolist())).to_bgr()
        boxes = target.boxes[:1].repeat(SEGMENT_FRAME_COUNT, axis=0)
        yield _simulate_camera_motion([image] * SEGMENT_FRAME_COUNT, boxes, rng)
    else:
        first_index, boxes = _list_frame_boxes(target, max_frame_count)
        can_initialise = is_initialisable(boxes, source.size)
        sequence = LabelledSequence(
            source.path.name, source, boxes, can_initialise, source.frame_rate, first_index
        )
        frame_orders = compute_frame_orders(can_initialise).values()
        with open_image_reader(sequence, frame_orders, None) as read_images:
            yield _ValidationTrack(boxes, can_initialise, source.frame_rate, read_images)


def _list_frame_boxes(target: LabelledObject, max_frame_count: int) -> tuple[int, FloatArray]:
    """Returns the index of the first labelled frame, and a box for each frame from there."""
    first_index = int(target.frame_indices[0])
    target = target.select_rows(target.frame_indices < first_index + max_frame_count)
    boxes = np.full((target.frame_indices[-1] - first_index + 1, 4), np.nan)
    boxes[target.frame_indices - first_index] = target.boxes
    return first_index, boxes


def _simulate_camera_motion(
    images: Sequence[ImageArray], boxes: FloatArray, rng: np.random.Generator
) -> _ValidationTrack:
    """Mirrors, shifts and scales the images around the target, which moves its labels exactly.

    This gives a still image a track. It also stops the model that mined a track from reproducing
    its own labels.
    """
    size = images[0].shape[1], images[0].shape[0]
    shifts, log_scales = rng.normal(size=(2, len(images), 2)).cumsum(axis=1)
    scales = np.exp(LOG_SCALE_SIGMA * log_scales)
    centres = boxes[:, :2] + boxes[:, 2:] / 2
    new_centres = centres * (-1, 1) + (size[0], 0)
    new_centres += SHIFT_SIGMA_BOX_SIDES * boxes[0, 2:].prod() ** 0.5 * shifts
    new_centres = new_centres.clip(0, size)
    new_images = []
    for image, scale, centre, new_centre in zip(
        images, scales * (-1, 1), centres, new_centres, strict=True
    ):
        # The first pixel's centre is at 0 in OpenCV, and at 0.5 in box coordinates.
        matrix = np.column_stack([np.diag(scale), new_centre - 0.5 - scale * (centre - 0.5)])
        new_images.append(cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REPLICATE))
    new_sizes = boxes[:, 2:] * scales
    new_boxes = np.hstack([new_centres - new_sizes / 2, new_sizes])

    def read_images(frame_order: range) -> Iterator[ImageArray]:
        return (new_images[index] for index in frame_order)

    can_initialise = is_initialisable(new_boxes, size)
    return _ValidationTrack(new_boxes, can_initialise, SEGMENT_RATE_HZ, read_images)
