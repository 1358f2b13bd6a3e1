"""Rejects a detector's enlargement of the box while the network prefers the tracker's own box.

`BiasEstimator` misses a detector's padding if the target shrinks just after the selection.
Reductions are not verified, because the network's comparison often rejects correct ones.
"""

import math
from collections import deque
from statistics import median

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.tracking.detector_bias import FitComparison

# The mean log ratio of the width and the height.
MIN_VERIFIED_ENLARGEMENT = 0.08
MIN_INTERVAL_SECONDS = 0.35
SAMPLE_COUNT = 3
MIN_FIT_GAIN = -0.15


class EnlargementVerifier:
    """While `is_rejected` is true, the correction must not enlarge the box."""

    def __init__(self) -> None:
        self.is_rejected = False
        self._fit_gains = deque([0.0] * SAMPLE_COUNT, maxlen=SAMPLE_COUNT)
        self._sample_seconds = -math.inf

    def add_correction(
        self, correction: FloatArray, seconds: float, compare_fit: FitComparison
    ) -> None:
        if seconds - self._sample_seconds < MIN_INTERVAL_SECONDS:
            return
        self._sample_seconds = seconds
        is_enlarged = correction[2:].mean() > MIN_VERIFIED_ENLARGEMENT
        self._fit_gains.append(compare_fit(correction, np.zeros(4)) if is_enlarged else 0.0)
        self.is_rejected = median(self._fit_gains) < MIN_FIT_GAIN
