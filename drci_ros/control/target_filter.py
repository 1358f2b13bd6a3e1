"""Smooths the target's horizontal position, and measures the noise of the measurements."""

import math
from collections import deque
from statistics import median

from drci_ros.control.limits import clamp_value
from drci_ros.control.velocity_filter import ConstantVelocityFilter

POSITION_TIME_CONSTANT_SECONDS = 0.15
MIN_VELOCITY_TIME_CONSTANT_SECONDS = 0.5
MAX_VELOCITY_TIME_CONSTANT_SECONDS = 2.0
# In m/s^2. The velocity's time constant balances the lag at this acceleration against the noise.
TYPICAL_ACCELERATION = 0.5

# Longer than the period of the slowest attitudes, so that consecutive samples are independent.
NOISE_SAMPLE_INTERVAL_SECONDS = 0.3
NOISE_SAMPLE_COUNT = 20
MIN_NOISE_SAMPLE_COUNT = 7


class TargetFilter:
    """The target's position and velocity, as complex numbers: east is real, north is imaginary.

    Attributes:
        noise_samples: Recent deviations from a straight path, scaled to one measurement's noise.
        velocity_time_constant: In seconds. It rises with the noise.
    """

    def __init__(self, time: float, position: complex) -> None:
        self.noise_samples: deque[complex] = deque(maxlen=NOISE_SAMPLE_COUNT)
        self.velocity_time_constant = MIN_VELOCITY_TIME_CONSTANT_SECONDS
        self._filter = ConstantVelocityFilter(
            time,
            (position.real, position.imag),
            (POSITION_TIME_CONSTANT_SECONDS, self.velocity_time_constant),
        )
        self._path = deque([(time, position)], maxlen=3)

    @property
    def velocity(self) -> complex:
        return complex(*self._filter.velocity)

    def predict_position(self, time: float) -> complex:
        return complex(*self._filter.predict_position(time))

    def add_measurement(self, time: float, position: complex) -> None:
        self._filter.add_measurement(time, (position.real, position.imag))
        if time - self._path[-1][0] >= NOISE_SAMPLE_INTERVAL_SECONDS:
            self._path.append((time, position))
            if len(self._path) == self._path.maxlen:
                self._measure_noise()

    def _measure_noise(self) -> None:
        (start_time, start), (time, position), (end_time, end) = self._path
        weight = (time - start_time) / (end_time - start_time)
        deviation = position - start - weight * (end - start)
        self.noise_samples.append(deviation / math.hypot(1, weight, 1 - weight))
        if len(self.noise_samples) >= MIN_NOISE_SAMPLE_COUNT:
            # The median ignores a turn or a jump of the range, when the filter must not slow down.
            self.velocity_time_constant = clamp_value(
                math.sqrt(median(map(abs, self.noise_samples)) / TYPICAL_ACCELERATION),
                MIN_VELOCITY_TIME_CONSTANT_SECONDS,
                MAX_VELOCITY_TIME_CONSTANT_SECONDS,
            )
            self._filter.time_constants = (
                POSITION_TIME_CONSTANT_SECONDS,
                self.velocity_time_constant,
            )
