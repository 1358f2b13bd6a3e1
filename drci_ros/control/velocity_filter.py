"""A constant-velocity filter that smooths and predicts a position or a direction."""

import math
from collections.abc import Sequence

from drci_ros.control.limits import clamp_value

# Frames that arrive in a burst are stamped closer together than they were captured, which would
# inflate the velocity.
MIN_MEASUREMENT_INTERVAL_SECONDS = 0.025
MAX_PREDICTION_SECONDS = 1.0


class ConstantVelocityFilter:
    """Exponential smoothing of a vector and of its median-filtered velocity.

    Args:
        time_constants: Smoothing time constants of the position and the velocity, in seconds.

    Attributes:
        time: The time of the last accepted measurement.
    """

    def __init__(
        self, time: float, position: Sequence[float], time_constants: tuple[float, float]
    ) -> None:
        self.time = time
        self.velocity = [0.0] * len(position)
        self.time_constants = time_constants
        self._position = self._last_measurement = position
        self._previous_velocities = self.velocity, self.velocity

    def add_measurement(self, time: float, position: Sequence[float]) -> None:
        elapsed_seconds = time - self.time
        if elapsed_seconds < MIN_MEASUREMENT_INTERVAL_SECONDS:
            return
        position_gain = -math.expm1(-elapsed_seconds / self.time_constants[0])
        velocity_gain = -math.expm1(-elapsed_seconds / self.time_constants[1])
        older, newer = self._previous_velocities
        predicted, velocity, measured = self.predict_position(time), list(self.velocity), []
        for axis, value in enumerate(position):
            predicted[axis] += position_gain * (value - predicted[axis])
            measured.append((value - self._last_measurement[axis]) / elapsed_seconds)
            # A median of three velocities rejects one position jump, which would cause overshoot.
            median = sorted((older[axis], newer[axis], measured[axis]))[1]
            velocity[axis] += velocity_gain * (median - velocity[axis])
        self._position, self.velocity = predicted, velocity
        self._previous_velocities = newer, measured
        self.time, self._last_measurement = time, position

    def shift_time(self, offset_seconds: float) -> None:
        """Moves the state along its velocity, so that its predictions stay the same."""
        self.time += offset_seconds
        self._position, self._last_measurement = (
            [
                value + rate * offset_seconds
                for value, rate in zip(point, self.velocity, strict=True)
            ]
            for point in (self._position, self._last_measurement)
        )

    def predict_position(self, time: float) -> list[float]:
        horizon_seconds = clamp_value(time - self.time, 0, MAX_PREDICTION_SECONDS)
        velocity = self.velocity
        return [
            value + velocity[axis] * horizon_seconds for axis, value in enumerate(self._position)
        ]
