"""Estimates a detector's constant offset from the box that the operator selected.

A detector may pad its boxes, or enclose a part or a group. Its changes are then still informative,
but its extent is not. An imprecise selection gives the same offset, so the network decides
between the two explanations.
"""

import math
from collections.abc import Callable

import numpy as np

from drci_ros.core.arrays import FloatArray

SAMPLE_COUNT = 5
# Standard deviations, for each element of an offset.
BIAS_SIGMAS = np.array([0.1, 0.1, 0.25, 0.25])
INITIAL_REFERENCE_SIGMAS = np.array([0.04, 0.05, 0.03, 0.03])
REFERENCE_SIGMAS_PER_SECOND = np.array([0.04, 0.04, 0.15, 0.15])
# For this long, the selection predicts the target's size better than the tracker does.
SELECTION_SIZE_SECONDS = 0.7
PRIOR_LOG_ODDS = -0.5

# The network's comparison runs only for a probable bias.
MIN_COMPARED_PROBABILITY = 0.3
MAX_COMPARISON_COUNT = 3
# The detector is probably right if its box reduces the fit error by more than this.
FIT_MARGIN = 0.05
FIT_LOG_ODDS_SLOPE = 30.0

FitComparison = Callable[[FloatArray, FloatArray], float]
"""Takes two offsets from the tracker's box. Returns how much better the first fits the object."""


class BiasEstimator:
    """Uses the first SAMPLE_COUNT candidates that match the track.

    Attributes:
        bias: The part of the detector's offset that must not be applied to the track.
    """

    def __init__(self) -> None:
        self.bias: FloatArray = np.zeros(4)
        self._offsets: list[FloatArray] = []
        self._reference_variances: list[FloatArray] = []
        self._fit_gains: list[float] = []

    @property
    def is_complete(self) -> bool:
        return len(self._offsets) >= SAMPLE_COUNT

    def add_offset(
        self,
        offset: FloatArray,
        reference_offset: FloatArray,
        track_seconds: float,
        noise_variances: FloatArray,
        compare_fit: FitComparison,
    ) -> None:
        """Updates `bias`.

        Args:
            offset: Of a candidate from the tracker's box in its frame.
            reference_offset: Of the best estimate of the operator's box from the same box.
            track_seconds: The time from the selection to that frame.
            noise_variances: Of the detector's jitter.
        """
        seconds = min(track_seconds, SELECTION_SIZE_SECONDS)
        sigmas = INITIAL_REFERENCE_SIGMAS + REFERENCE_SIGMAS_PER_SECOND * seconds
        self._offsets.append(offset - reference_offset)
        self._reference_variances.append(sigmas**2)
        weights = 1 / (noise_variances + np.array(self._reference_variances))
        mean = np.average(self._offsets, axis=0, weights=weights)
        # The reference's errors are correlated, so more samples do not remove them.
        variances = 1 / weights.sum(axis=0) + self._reference_variances[0]
        shrinkage = BIAS_SIGMAS**2 / (BIAS_SIGMAS**2 + variances)
        log_likelihood_ratios = (shrinkage * mean**2 / variances + np.log(1 - shrinkage)) / 2
        probability = _compute_sigmoid(PRIOR_LOG_ODDS + float(log_likelihood_ratios.sum()))
        if probability > MIN_COMPARED_PROBABILITY and len(self._fit_gains) < MAX_COMPARISON_COUNT:
            self._fit_gains.append(compare_fit(reference_offset + mean, reference_offset))
        if self._fit_gains:
            fit_gain = sum(self._fit_gains) / len(self._fit_gains)
            probability *= _compute_sigmoid(FIT_LOG_ODDS_SLOPE * (FIT_MARGIN - fit_gain))
        self.bias = probability * mean


def _compute_sigmoid(log_odds: float) -> float:
    return (1 + math.tanh(log_odds / 2)) / 2
