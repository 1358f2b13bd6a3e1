"""Proposes positions in the whole frame that match the target's colours and grayscale pattern.

The network would need hundreds of crops to cover a frame at a small target's scale. This scans one
tile per call, at a few samples across the target, so its cost is independent of both sizes.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray, IntegerArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.tracking.appearance import (
    PATCH_BOX_SIDE_PIXELS,
    PATCH_CENTRE,
    PATCH_SIDE_PIXELS,
    convert_to_scaled_ycrcb,
)

# Target model.
LEARNING_RATE = 0.6
PATCH_BORDER_INDICES = np.r_[:4, -4:0]
HISTOGRAM_CHANNELS = [0, 1, 2]
HISTOGRAM_BIN_COUNTS = [16, 16, 16]
HISTOGRAM_RANGES = [0, 256] * 3
# The indices of each bin's cyclic neighbours along one axis.
PREVIOUS_BINS, NEXT_BINS = (np.roll(np.arange(HISTOGRAM_BIN_COUNTS[0]), shift) for shift in (1, -1))

# Tile scanning.
TARGET_SIDE_SAMPLES = 6
PATTERN_SIDE_SAMPLES = TARGET_SIDE_SAMPLES * PATCH_SIDE_PIXELS // PATCH_BOX_SIDE_PIXELS
TILE_SIZE_SAMPLES = (224, 144)
# Added to the correlation, which is from -1 to 1, so that a rotated target is still proposed.
CORRELATION_OFFSET = 0.4

# Peak selection.
MIN_PEAK_SCORE = 1e-3
SUPPRESSION_KERNEL = np.ones((2 * TARGET_SIDE_SAMPLES - 1,) * 2, np.uint8)
MAX_TILE_PEAK_COUNT = 48
MAX_FRAME_PEAK_COUNT = 96
SAME_OBJECT_DISTANCE_FRACTION = 0.75  # Of the target's width in x, and of its height in y.
NEW_OBJECT_SCORE_RATIO = 2  # A peak whose score grew by this factor is a new object.
PROXIMITY_RADIUS_TARGET_SIZES = 4
PEAK_DTYPE = np.dtype(
    [
        ("position", complex),  # x + iy, in image pixels.
        ("score", float),
        ("last_proposal_index", float),  # -inf if the peak has never been proposed.
        ("repeat_count", int),
    ]
)


class Proposal(NamedTuple):
    """A position in image pixels, and the number of times that it was proposed before."""

    centre: tuple[float, float]
    repeat_count: int


class ProposalGenerator:
    """Maintains the peaks of a score map over the frame, and proposes them by priority.

    Attributes:
        tile_count: The number of tiles that covered the frame at the last scan.
    """

    def __init__(self, patch: ImageArray) -> None:
        self._foreground_histogram = _compute_foreground_histogram(patch)
        self._set_pattern(_compute_pattern(patch))
        self._scan_count = 0
        self._proposal_count = 0
        self.tile_count = 1
        self.reset_scene()

    def reset_scene(self) -> None:
        """Discards the peaks and the background model, and keeps the target model."""
        self._set_peaks(np.zeros(0, PEAK_DTYPE))
        self._background_histogram: FloatArray | None = None

    def update_target_model(self, patch: ImageArray) -> None:
        histogram = _compute_foreground_histogram(patch)
        self._foreground_histogram += LEARNING_RATE * (histogram - self._foreground_histogram)
        self._set_pattern(self._pattern + LEARNING_RATE * (_compute_pattern(patch) - self._pattern))

    def apply_camera_shift(self, shift: tuple[float, float]) -> None:
        self._peak_positions += complex(*shift)

    def scan_next_tile(self, frame: Frame, target_box: Box) -> None:
        """Replaces the peaks in the next tile, which is sampled at the scale of `target_box`."""
        steps = [max(side / TARGET_SIDE_SAMPLES, 1) for side in target_box[2:]]
        columns, rows = map(_compute_tile_ranges, frame.size, steps, TILE_SIZE_SAMPLES)
        self.tile_count = len(rows) * len(columns)
        row, column = divmod(self._scan_count % self.tile_count, len(columns))
        (left, right), (top, bottom) = columns[column], rows[row]
        self._scan_count += 1
        size = math.ceil((right - left) / steps[0]), math.ceil((bottom - top) / steps[1])
        tile = frame.convert_to_bgra(frame.resize_region((left, top, right, bottom), size))
        xs, ys, scores = _find_peaks(self._compute_score_map(tile))
        new_peaks = np.zeros(len(scores), PEAK_DTYPE)
        new_peaks["score"], new_peaks["last_proposal_index"] = scores, -np.inf
        xs, ys = left + xs * (right - left) / size[0], top + ys * (bottom - top) / size[1]
        new_peaks["position"] = xs + 1j * ys
        _copy_proposal_history(new_peaks, self._peaks[self._peaks["repeat_count"] > 0], target_box)
        xs, ys = self._peak_positions.real, self._peak_positions.imag
        outside_mask = (xs < left) | (xs > right) | (ys < top) | (ys > bottom)
        peaks = np.concatenate([self._peaks[outside_mask], new_peaks])
        self._set_peaks(peaks[np.argsort(-peaks["score"], kind="stable")[:MAX_FRAME_PEAK_COUNT]])

    def select_proposal(
        self, excluded_box: Box, cooldown_count: int, proximity_weight: float
    ) -> Proposal | None:
        """Returns the peak with the highest priority outside `excluded_box`, if there is one.

        Args:
            cooldown_count: The number of proposals until a proposed peak regains full priority.
            proximity_weight: The additional relative priority of a peak next to `excluded_box`.
        """
        peaks = self._peaks
        offsets = self._peak_positions - complex(*excluded_box.centre)
        distances = np.abs(offsets) / math.sqrt(excluded_box.w * excluded_box.h)
        ages = self._proposal_count - peaks["last_proposal_index"]
        cooldown_factors = np.minimum(ages / cooldown_count, 1) ** 2
        proximity_factors = 1 + proximity_weight / (
            1 + (distances / PROXIMITY_RADIUS_TARGET_SIZES) ** 2
        )
        priorities = peaks["score"] * cooldown_factors * proximity_factors
        priorities[_is_same_object(offsets, excluded_box)] = 0
        if not np.count_nonzero(priorities):
            return None
        index = int(priorities.argmax())
        position, score, _, repeat_count = peaks.item(index)
        peaks[index] = position, score, self._proposal_count, repeat_count + 1
        self._proposal_count += 1
        return Proposal((position.real, position.imag), repeat_count)

    def _set_peaks(self, peaks: FloatArray) -> None:
        self._peaks = peaks
        self._peak_positions = peaks["position"]  # A view, which every frame updates.

    def _set_pattern(self, pattern: FloatArray) -> None:
        self._pattern = pattern
        self._kernel = pattern / (PATTERN_SIDE_SAMPLES**2 * (pattern.std() + 1))

    def _compute_score_map(self, tile: ImageArray) -> FloatArray:
        """Returns the colour contrast times the pattern correlation, and updates the background.

        The contrast is the centre-surround difference of a histogram back-projection.
        """
        colours = convert_to_scaled_ycrcb(tile)
        histogram = _compute_histogram(colours)
        background = histogram if self._background_histogram is None else self._background_histogram
        self._background_histogram = background + (histogram - background) / self.tile_count
        colour_weights = np.sqrt(self._foreground_histogram / (self._background_histogram + 1e-4))
        # NumPy is several times as fast on contiguous channels as on interleaved ones.
        luma, red, blue = cv2.split(colours)
        bin_indices = (luma >> 4).astype(np.uint16) << 8 | red & 0xF0 | blue >> 4
        back_projection = colour_weights.take(bin_indices, mode="clip")  # Skips a bounds check.
        centre_mean = cv2.blur(back_projection, (TARGET_SIDE_SAMPLES,) * 2)
        contrast = centre_mean - cv2.blur(back_projection, (2 * TARGET_SIDE_SAMPLES,) * 2)

        gray = luma.astype(np.float32)
        window_size = (PATTERN_SIDE_SAMPLES, PATTERN_SIDE_SAMPLES)
        variance = cv2.blur(gray * gray, window_size) - cv2.blur(gray, window_size) ** 2
        correlation = cv2.filter2D(gray, -1, self._kernel) / np.sqrt(variance + 4)
        scores: FloatArray = _rectify(contrast) * _rectify(correlation + CORRELATION_OFFSET)
        return scores


def _rectify(values: FloatArray) -> FloatArray:
    """Returns `np.maximum(values, 0)`, in half of its time."""
    return cv2.threshold(values, 0, 0, cv2.THRESH_TOZERO)[1]


def _compute_histogram(pixels: ImageArray) -> FloatArray:
    counts = cv2.calcHist(
        [pixels], HISTOGRAM_CHANNELS, None, HISTOGRAM_BIN_COUNTS, HISTOGRAM_RANGES
    )
    fractions: FloatArray = counts.ravel() / (pixels.shape[0] * pixels.shape[1])
    return fractions


def _compute_foreground_histogram(patch: ImageArray) -> FloatArray:
    """Returns the centre's histogram minus the border's, smoothed over adjacent bins."""
    colours = convert_to_scaled_ycrcb(patch)
    border = np.concatenate(
        [colours[PATCH_BORDER_INDICES], colours[:, PATCH_BORDER_INDICES].swapaxes(0, 1)]
    )
    excess = _compute_histogram(colours[PATCH_CENTRE, PATCH_CENTRE]) - _compute_histogram(border)
    histogram = np.maximum(excess, 0).reshape(HISTOGRAM_BIN_COUNTS)
    for axis in range(3):
        adjacent_sum = histogram.take(PREVIOUS_BINS, axis) + histogram.take(NEXT_BINS, axis)
        histogram = 0.6 * histogram + 0.2 * adjacent_sum
    return np.asarray(histogram.ravel())


def _compute_pattern(patch: ImageArray) -> FloatArray:
    """Returns `patch` as a small zero-mean grayscale image."""
    gray = cv2.cvtColor(patch, cv2.COLOR_BGRA2GRAY).astype(np.float32)
    pattern = cv2.resize(gray, (PATTERN_SIDE_SAMPLES,) * 2, interpolation=cv2.INTER_AREA)
    return np.asarray(pattern - pattern.mean())


def _compute_tile_ranges(length: int, step: float, sample_count: int) -> list[tuple[int, int]]:
    """Splits `length` pixels into (start, end) ranges that overlap by the target's size."""
    tile_count = math.ceil(length / step / sample_count)
    margin = step * TARGET_SIDE_SAMPLES / 2
    edges = [length * index / tile_count for index in range(tile_count + 1)]
    return [
        (max(int(start - margin), 0), min(int(end + margin), length))
        for start, end in pairwise(edges)
    ]


def _find_peaks(score_map: FloatArray) -> tuple[IntegerArray, IntegerArray, FloatArray]:
    """Returns the x, y and score of the highest peaks, after non-maximum suppression."""
    local_maxima = cv2.dilate(score_map, SUPPRESSION_KERNEL)
    indices = np.flatnonzero((score_map == local_maxima) & (score_map > MIN_PEAK_SCORE))
    indices = indices[np.argsort(-score_map.take(indices), kind="stable")[:MAX_TILE_PEAK_COUNT]]
    ys, xs = np.divmod(indices, score_map.shape[1])
    return xs, ys, score_map.take(indices)


def _copy_proposal_history(
    new_peaks: FloatArray, proposed_peaks: FloatArray, target_box: Box
) -> None:
    """Gives each of `new_peaks` the cooldown and repeat count of the peak that it replaces."""
    offsets = new_peaks["position"][:, None] - proposed_peaks["position"]
    score_mask = new_peaks["score"][:, None] < NEW_OBJECT_SCORE_RATIO * proposed_peaks["score"]
    new_indices, proposed_indices = np.nonzero(_is_same_object(offsets, target_box) & score_mask)
    for field in ("last_proposal_index", "repeat_count"):
        new_peaks[field][new_indices] = proposed_peaks[field][proposed_indices]


def _is_same_object(offsets: FloatArray, target_box: Box) -> IntegerArray:
    return np.asarray(
        (abs(offsets.real) < SAME_OBJECT_DISTANCE_FRACTION * target_box.w)
        & (abs(offsets.imag) < SAME_OBJECT_DISTANCE_FRACTION * target_box.h)
    )
