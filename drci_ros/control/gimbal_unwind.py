"""Pans the long way round when the target has passed a pan limit."""

import math
from dataclasses import dataclass

from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.control.limits import clamp_value

# An unwind requires both overshoots of the limit, so that noise does not start one.
MIN_OVERSHOOT = math.radians(3)
MIN_PREDICTED_OVERSHOOT = math.radians(10)
OVERSHOOT_PREDICTION_SECONDS = 1.0
# The conditions must last this long, so that one wrong bearing does not start an unwind.
CONFIRMATION_SECONDS = 0.2
# Prevents oscillation for a target that moves back and forth across the limit.
MIN_REVERSAL_INTERVAL_SECONDS = 15.0
# The timeout is the duration of a full turn plus this time, in which the tracker searches.
SEARCH_SECONDS = 3.0
MAX_TIMEOUT_SECONDS = 25.0
MAX_EXTRAPOLATION = math.radians(45)
# Further from the predicted direction, a detection is probably another object.
MAX_ARRIVAL_ERROR = math.radians(20)


@dataclass(frozen=True)
class Unwind:
    """The target's direction when it was last in view.

    Attributes:
        direction: 1 if the gimbal pans left, and -1 if it pans right.
        azimuth: The vehicle's continuous heading plus the pan that reaches the target.
    """

    started_at: float
    direction: int
    track_id: str | None
    azimuth: float
    azimuth_rate: float
    pitch: float

    def predict_azimuth(self, now: float) -> float:
        change = self.azimuth_rate * (now - self.started_at)
        return self.azimuth + clamp_value(change, -MAX_EXTRAPOLATION, MAX_EXTRAPOLATION)


class UnwindPlanner:
    """Decides when an unwind starts and ends. Times are monotonic seconds.

    Attributes:
        unwind: The unwind in progress; None if there is none.
        max_rate: The gimbal's rate limit, in rad/s.
    """

    def __init__(self, max_rate: float) -> None:
        self.unwind: Unwind | None = None
        self.max_rate = max_rate
        self._previous: Unwind | None = None
        self._due_since = self._checked_at = -math.inf

    @property
    def _timeout_seconds(self) -> float:
        return math.tau / self.max_rate + SEARCH_SECONDS

    def select_direction(
        self, limits: GimbalLimits, pan: float, pan_rate: float, now: float
    ) -> int:
        """Returns the direction of an unwind to a target at `pan`, or 0 if none is due."""
        direction = self._find_direction(limits, pan, pan_rate, now)
        if not direction or now - self._checked_at > CONFIRMATION_SECONDS:
            self._due_since = now
        self._checked_at = now
        return direction if now - self._due_since >= CONFIRMATION_SECONDS else 0

    def start_unwind(self, unwind: Unwind) -> None:
        self.unwind = self._previous = unwind

    def end_unwind(self) -> None:
        self.unwind = None

    def end_obsolete_unwind(self, track_id: str | None, now: float) -> None:
        """Ends the unwind after its timeout, or when another target has been selected."""
        if self._previous and self._previous.track_id != track_id:
            self.unwind = self._previous = None
        if self.unwind and now - self.unwind.started_at > self._timeout_seconds:
            self.unwind = None

    def _find_direction(self, limits: GimbalLimits, pan: float, pan_rate: float, now: float) -> int:
        if limits.min_pan <= pan <= limits.max_pan or self._timeout_seconds > MAX_TIMEOUT_SECONDS:
            return 0
        direction, limit = (-1, limits.max_pan) if pan > limits.max_pan else (1, limits.min_pan)
        overshoot = direction * (limit - pan)
        predicted_overshoot = overshoot - direction * pan_rate * OVERSHOOT_PREDICTION_SECONDS
        is_leaving = overshoot > MIN_OVERSHOOT and predicted_overshoot > MIN_PREDICTED_OVERSHOOT
        is_reachable = limits.min_pan <= pan + direction * math.tau <= limits.max_pan
        is_early_reversal = (
            self._previous is not None
            and self._previous.direction != direction
            and now - self._previous.started_at < MIN_REVERSAL_INTERVAL_SECONDS
        )
        return direction if is_leaving and is_reachable and not is_early_reversal else 0
