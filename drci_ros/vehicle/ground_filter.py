"""Estimates the ground's level from a downward rangefinder, which also sees trees and roofs."""

import math

from drci_ros.control.estimates import VectorEstimate, build_diagonal_covariance
from drci_ros.control.limits import clamp_value
from drci_ros.core.rotations import Vector3

# A reading further than this from the level is a step: an obstacle or a ditch.
MAX_STEP_METRES = 1.0
# The tolerance grows by this fraction of the distance flown over a step, which may be a plateau.
STEP_TOLERANCE_GROWTH = 0.1
# Lower ground is accepted after this time. The first reading may have been of a roof.
STEP_DOWN_SECONDS = 2.0
# The level changes by at most this slope times the distance flown, plus the drift.
MAX_SLOPE = 0.5
MAX_DRIFT_METRES_PER_SECOND = 0.5
# The distance flown during a longer gap does not count, so that a tree cannot end the gap.
MAX_GAP_SECONDS = 1.0

# Standard deviations
RANGEFINDER_ERROR_METRES = 0.3
# As a fraction of a step, on which the target may be too.
STEP_ERROR = 1 / 3


class GroundFilter:
    """Follows slopes, and keeps its level over a step. Levels are in metres above home."""

    def __init__(self) -> None:
        self._level = 0.0
        # The time, the vehicle's position and the clearance.
        self._last_reading: tuple[float, Vector3, float] | None = None
        self._step_seconds = self._step_metres = 0.0

    def add_clearance(
        self,
        position: Vector3,
        clearance: float,
        now: float,
        clearance_error: float = RANGEFINDER_ERROR_METRES,
    ) -> VectorEstimate:
        """Returns the ground below `position`. `clearance` is the measured vertical distance."""
        reading = position[2] - clearance
        if self._last_reading is None:
            self._level = reading
        else:
            time, previous_position, previous_clearance = self._last_reading
            climb = position[2] - previous_position[2]
            if now - time > MAX_GAP_SECONDS:
                self._step_seconds = self._step_metres = 0.0
            elif abs(climb) > MAX_STEP_METRES > 2 * abs(clearance - previous_clearance):
                # The autopilot has reset its height, or its home.
                self._level += climb
            else:
                self._update_level(
                    reading, math.dist(position[:2], previous_position[:2]), now - time
                )
        self._last_reading = now, position, clearance
        error = math.hypot(clearance_error, STEP_ERROR * (reading - self._level))
        return VectorEstimate((*position[:2], self._level), build_diagonal_covariance(0, error))

    def _update_level(self, reading: float, travel_metres: float, elapsed_seconds: float) -> None:
        step = reading - self._level
        if abs(step) < MAX_STEP_METRES:
            self._step_seconds = self._step_metres = 0.0
        else:
            self._step_seconds += elapsed_seconds
            self._step_metres += travel_metres
            is_plausible = step < 0 or abs(reading) < MAX_STEP_METRES
            if is_plausible and self._step_seconds > STEP_DOWN_SECONDS:
                self._level = reading
                return
            if abs(step) > MAX_STEP_METRES + STEP_TOLERANCE_GROWTH * self._step_metres:
                return
        max_change = MAX_SLOPE * travel_metres + MAX_DRIFT_METRES_PER_SECOND * elapsed_seconds
        self._level += clamp_value(step, -max_change, max_change)
