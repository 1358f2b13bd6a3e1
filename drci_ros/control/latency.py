"""Measures the camera's latency from capture to stamp while the camera rotates."""

from collections import deque

import numpy as np

from drci_ros.control.settings import MAX_CAMERA_DELAY_SECONDS, MIN_CAMERA_DELAY_SECONDS
from drci_ros.control.state_history import AttitudeHistory
from drci_ros.core.arrays import FloatArray
from drci_ros.core.rotations import Vector3

LATENCY_WINDOW_SECONDS = 1.6
MIN_LATENCY_WINDOW_SECONDS = 0.7
LATENCY_UPDATE_INTERVAL_SECONDS = 0.2
MIN_LATENCY_SAMPLE_COUNT = 7
MAX_LATENCY_SAMPLE_COUNT = 200
CANDIDATE_LATENCIES_SECONDS = (
    np.arange(100 * MIN_CAMERA_DELAY_SECONDS - 10, 100 * MAX_CAMERA_DELAY_SECONDS + 6) / 100
)
MAX_CANDIDATE_SECONDS = float(CANDIDATE_LATENCIES_SECONDS[-1])
# Candidates that put the capture further than this after the frame's arrival are not evaluated.
MAX_CAPTURE_LEAD_SECONDS = 0.105
# A lower latency means that the stamps are wrong: they precede the capture.
EARLY_STAMP_LATENCY_SECONDS = -0.05
# The best candidate is accepted only if the candidates at this index offset on either side have a
# residual that is larger by MIN_RESIDUAL_RATIO.
NEIGHBOUR_INDEX_OFFSET = 5
NEIGHBOUR_OFFSET_SECONDS = NEIGHBOUR_INDEX_OFFSET / 100
MIN_RESIDUAL_RATIO = 4.0
MIN_EARLY_STAMP_RESIDUAL_RATIO = 16.0
# The target's own motion can briefly imitate the camera's, so consecutive estimates must agree.
EARLY_STAMP_ESTIMATE_COUNT = 3
MAX_EARLY_STAMP_SPREAD_SECONDS = 0.025
# The noise floor of the residual.
TRACKER_JITTER_RADIANS = 0.001
# By the triangle inequality, no candidate is accepted unless the camera rotates further than this
# within NEIGHBOUR_OFFSET_SECONDS.
MIN_ROTATION_RADIANS = TRACKER_JITTER_RADIANS * (MIN_RESIDUAL_RATIO - 1) / MIN_RESIDUAL_RATIO**0.5


class LatencyEstimator:
    """Estimates the latency as the candidate that gives the target the smoothest trajectory.

    With a wrong latency, the camera's own rotation appears in the target's world-frame direction.
    """

    def __init__(self, attitudes: AttitudeHistory) -> None:
        self._attitudes = attitudes
        # Each sample is (stamp, forward, left, up).
        self._samples: deque[tuple[float, ...]] = deque(maxlen=MAX_LATENCY_SAMPLE_COUNT)
        self._last_estimate_stamp = 0.0
        self._early_estimates: deque[float] = deque(maxlen=EARLY_STAMP_ESTIMATE_COUNT)

    def clear_samples(self) -> None:
        self._samples.clear()
        self._early_estimates.clear()

    def update_estimate(
        self, stamp: float, direction: Vector3, age_seconds: float, current_seconds: float
    ) -> float | None:
        """Adds a `direction` in the camera's body axes.

        Returns the latency in seconds, or None if no estimate is due or the minimum is ambiguous.

        Args:
            age_seconds: The age of `stamp` when the direction arrived.
            current_seconds: The latency that is in use.
        """
        samples = self._samples
        samples.append((stamp, *direction))
        while stamp - samples[0][0] > LATENCY_WINDOW_SECONDS:
            samples.popleft()
        if (
            abs(stamp - self._last_estimate_stamp) < LATENCY_UPDATE_INTERVAL_SECONDS
            or len(samples) < MIN_LATENCY_SAMPLE_COUNT
            or stamp - samples[0][0] < MIN_LATENCY_WINDOW_SECONDS
        ):
            return None
        self._last_estimate_stamp = stamp
        angle_tables = self._attitudes.build_angle_tables(samples[0][0] - MAX_CANDIDATE_SECONDS)
        max_rate = sum(map(_compute_max_rate, angle_tables))
        if max_rate * NEIGHBOUR_OFFSET_SECONDS < MIN_ROTATION_RADIANS:
            return None
        candidates = CANDIDATE_LATENCIES_SECONDS
        candidates = candidates[candidates > -max(age_seconds, 0) - MAX_CAPTURE_LEAD_SECONDS]
        residuals = self._compute_residuals(candidates, angle_tables) + TRACKER_JITTER_RADIANS**2
        best_index = int(residuals.argmin())
        if not NEIGHBOUR_INDEX_OFFSET <= best_index < len(residuals) - NEIGHBOUR_INDEX_OFFSET:
            return None
        distances = abs(np.arange(len(residuals)) - best_index)
        neighbour_residual = residuals[distances == NEIGHBOUR_INDEX_OFFSET].min()
        is_distinct = neighbour_residual > MIN_RESIDUAL_RATIO * residuals[best_index]
        # A wrong estimate could make old frames appear fresh, so early stamps need a closer fit. A
        # periodic rotation has several minima, so the best one must also be the only one.
        if min(candidates[best_index], current_seconds) < EARLY_STAMP_LATENCY_SECONDS:
            other_residual = residuals[distances >= NEIGHBOUR_INDEX_OFFSET].min()
            is_distinct = (
                neighbour_residual > MIN_EARLY_STAMP_RESIDUAL_RATIO * residuals[best_index]
                and other_residual > neighbour_residual / 2
            )
            is_distinct = self._confirm_estimate(candidates[best_index] if is_distinct else np.nan)
        else:
            self._early_estimates.clear()
        return float(candidates[best_index]) if is_distinct else None

    def _confirm_estimate(self, latency: float) -> bool:
        """Whether the last estimates agree. `latency` is NaN for a rejected estimate."""
        estimates = self._early_estimates
        estimates.append(latency)
        is_complete = len(estimates) == estimates.maxlen
        return is_complete and bool(np.ptp(estimates) < MAX_EARLY_STAMP_SPREAD_SECONDS)

    def _compute_residuals(
        self, candidates: FloatArray, angle_tables: list[FloatArray]
    ) -> FloatArray:
        """Returns each candidate's mean squared residual from a quadratic fit to the trajectory."""
        table = np.array(self._samples).T
        stamps = table[0]
        capture_times = stamps - candidates[:, None]
        trajectories = self._attitudes.rotate_samples_to_world(
            capture_times, table[1:], angle_tables
        )
        basis = _build_quadratic_basis(stamps).astype(trajectories.dtype)
        trajectories -= trajectories @ basis.T @ basis
        trajectories *= trajectories
        residuals: FloatArray = trajectories.sum(axis=(0, 2)) / len(stamps)
        return residuals


def _compute_max_rate(angle_table: FloatArray) -> float:
    """Returns an upper bound on the rotation rate that the angles of `angle_table` cause."""
    steps = abs(angle_table[:, 1:] - angle_table[:, :-1])
    return float((steps[1:].sum(axis=0) / steps[0]).max(initial=0))


def _build_quadratic_basis(stamps: FloatArray) -> FloatArray:
    """Returns three orthonormal rows that span the quadratics in `stamps`, by Gram-Schmidt."""
    offsets = stamps - stamps[0]
    basis = np.array([offsets**0, offsets, offsets * offsets])
    for index, row in enumerate(basis):
        row -= basis[:index] @ row @ basis[:index]
        row /= (row @ row) ** 0.5
    return basis
