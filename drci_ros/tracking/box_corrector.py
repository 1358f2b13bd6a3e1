"""Corrects the tracker's box with a detector's late and noisy boxes.

A candidate is compared with the box that the tracker had in the candidate's own frame. Their offset
changes slowly, so a Kalman filter carries it to the newest frame, and no frame is tracked again.
"""

import math
from collections import deque

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.boxes import Box
from drci_ros.tracking.box_offsets import compute_offsets
from drci_ros.tracking.detector_bias import (
    FIT_MARGIN,
    SELECTION_SIZE_SECONDS,
    BiasEstimator,
    FitComparison,
)
from drci_ros.tracking.enlargement_verifier import EnlargementVerifier

# The tracker's error is a first-order Gauss-Markov process. Arrays have the elements of an offset.
ERROR_SIGMAS = np.array([0.08, 0.08, 0.2, 0.2])
ERROR_TIME_CONSTANTS_SECONDS = np.array([3.0, 3.0, 8.0, 8.0])
# Before the first match, the offset also includes the detector's bias and the selection's error.
INITIAL_SIGMAS = np.array([0.1, 0.1, 0.25, 0.25])

# The detector's jitter is estimated from the differences between consecutive offsets.
INITIAL_NOISE_SIGMA = 0.07
MIN_NOISE_SIGMA = 0.02
INITIAL_NOISE_SAMPLE_COUNT = 2
MIN_NOISE_SMOOTHING_RATE = 0.05

# Where the tracker is more precise than the detector, the corrections would only add noise. They
# shrink when their recent mean square is small against this multiple of their variance.
SHRINKAGE = 0.7
MEAN_SQUARE_SMOOTHING_RATE = 0.2

# Association.
GATE_MARGIN_SIGMAS = np.array([0.06, 0.06, 0.1, 0.1])
MAX_SQUARED_DISTANCE = 16.0
# Wrong matches raise the estimated jitter, which must not widen the gate without limit.
MAX_GATE_NOISE_SIGMA = 0.12
# A box of a very different size may be on a group or on a part. If it is inside this wider gate,
# it matches only if the network prefers it.
OUTLIER_MARGIN_SIGMAS = np.array([0.08, 0.08, 0.3, 0.3])
MIN_OUTLIER_INTERVAL_SECONDS = 0.15
# A false box matches now and then, so a correction needs several matches in the recent messages.
RECENT_MESSAGE_COUNT = 6
MIN_MATCH_COUNT = 2


class BoxCorrector:
    """The filter for one track. Times are in seconds since its selection."""

    def __init__(self) -> None:
        self._bias_estimator = BiasEstimator()
        self._enlargement_verifier = EnlargementVerifier()
        self._noise_variances: FloatArray = np.full(4, INITIAL_NOISE_SIGMA**2)
        self._noise_sample_count = INITIAL_NOISE_SAMPLE_COUNT
        self._recent_matches: deque[bool] = deque(maxlen=RECENT_MESSAGE_COUNT)
        self._offset: FloatArray = np.zeros(4)
        self._variances: FloatArray = INITIAL_SIGMAS**2
        self._last_measurement: FloatArray | None = None
        self._match_seconds = -math.inf
        self._is_confirmed = False
        self._mean_squares: FloatArray = (ERROR_SIGMAS / 2) ** 2
        self._outlier_seconds = -math.inf

    def add_boxes(
        self,
        boxes: FloatArray,
        tracked_box: Box,
        selected_size: tuple[float, float],
        seconds: float,
        compare_fit: FitComparison,
        *,
        is_position_valid: bool = True,
    ) -> None:
        """Takes the detector's `boxes` for the frame in which the tracker had `tracked_box`.

        Args:
            selected_size: Of the operator's box, at the scale of that frame.
            is_position_valid: False if the frame is only near the detector's. The target may have
                moved between them, so only the size is corrected.
        """
        if seconds <= self._match_seconds:  # A repeated frame adds no information.
            return
        offset, variances = self._predict_offset(seconds)
        measurements = compute_offsets(boxes, tracked_box)
        index = self._find_match(measurements, seconds, compare_fit)
        if len(boxes):
            self._recent_matches.append(index is not None)
        if index is None:
            return
        measurement = measurements[index]
        if not is_position_valid:
            measurement[:2] = offset[:2]
        self._update_noise(measurement)
        gains = variances / (variances + self._noise_variances)
        self._offset = offset + gains * (measurement - offset)
        self._variances = (1 - gains) * variances
        self._match_seconds = seconds
        squares = _pool_squares(self._offset - self._bias_estimator.bias)
        self._mean_squares += MEAN_SQUARE_SMOOTHING_RATE * (squares - self._mean_squares)
        self._is_confirmed = sum(self._recent_matches) >= MIN_MATCH_COUNT
        if not self._bias_estimator.is_complete:
            reference_offset = np.zeros(4)
            if seconds < SELECTION_SIZE_SECONDS:
                reference_offset[2:] = np.log(np.divide(selected_size, tracked_box[2:]))
            self._bias_estimator.add_offset(
                measurement, reference_offset, seconds, self._noise_variances, compare_fit
            )
        if self._is_confirmed:
            correction = self._compute_unverified_correction(seconds)
            self._enlargement_verifier.add_correction(correction, seconds, compare_fit)

    def compute_correction(self, seconds: float) -> FloatArray | None:
        """Returns the offset to apply to the tracker's box, or None if there is none."""
        if not self._is_confirmed:
            return None
        correction = self._compute_unverified_correction(seconds)
        if self._enlargement_verifier.is_rejected:
            correction[2:] = np.minimum(correction[2:], 0)
        return correction

    def _find_match(
        self, measurements: FloatArray, seconds: float, compare_fit: FitComparison
    ) -> int | None:
        """Returns the index of the offset in `measurements` that belongs to the target, if any."""
        offset, variances = self._predict_offset(seconds)
        squared_errors = (measurements - offset) ** 2
        error_variances = variances + np.minimum(self._noise_variances, MAX_GATE_NOISE_SIGMA**2)
        index = _find_nearest_in_gate(squared_errors, error_variances + GATE_MARGIN_SIGMAS**2)
        if index is None and seconds - self._outlier_seconds >= MIN_OUTLIER_INTERVAL_SECONDS:
            index = _find_nearest_in_gate(
                squared_errors, error_variances + OUTLIER_MARGIN_SIGMAS**2
            )
            if index is not None:
                self._outlier_seconds = seconds
                if compare_fit(measurements[index], offset) < FIT_MARGIN:
                    index = None
        return index

    def _compute_unverified_correction(self, seconds: float) -> FloatArray:
        offset, _ = self._predict_offset(seconds)
        correction = offset - self._bias_estimator.bias
        correction *= self._mean_squares / (self._mean_squares + SHRINKAGE * self._variances)
        # A wrong bias must not move the box away from both the tracker and the detector.
        clipped: FloatArray = np.clip(correction, np.minimum(offset, 0), np.maximum(offset, 0))
        return clipped

    def _predict_offset(self, seconds: float) -> tuple[FloatArray, FloatArray]:
        """Returns the detector's expected offset from the tracker's box, and its variances."""
        if self._last_measurement is None:
            return self._offset, self._variances
        bias = self._bias_estimator.bias
        decay = np.exp(-max(seconds - self._match_seconds, 0) / ERROR_TIME_CONSTANTS_SECONDS)
        variances = decay**2 * self._variances + (1 - decay**2) * ERROR_SIGMAS**2
        return bias + decay * (self._offset - bias), variances

    def _update_noise(self, measurement: FloatArray) -> None:
        previous, self._last_measurement = self._last_measurement, measurement
        if previous is not None:
            self._noise_sample_count += 1
            rate = max(1 / self._noise_sample_count, MIN_NOISE_SMOOTHING_RATE)
            variances = _pool_squares(measurement - previous) / 2
            variances = np.maximum(variances, MIN_NOISE_SIGMA**2)
            self._noise_variances = self._noise_variances + rate * (
                variances - self._noise_variances
            )


def _pool_squares(offset: FloatArray) -> FloatArray:
    """Returns mean squares, which x shares with y, and the width with the height."""
    squares: FloatArray = (offset**2).reshape(2, 2).mean(axis=1).repeat(2)
    return squares


def _find_nearest_in_gate(squared_errors: FloatArray, variances: FloatArray) -> int | None:
    """Returns the row with the smallest Mahalanobis distance, or None if it is too large."""
    distances = (squared_errors / variances).sum(axis=1)
    return int(distances.argmin()) if (distances < MAX_SQUARED_DISTANCE).any() else None
