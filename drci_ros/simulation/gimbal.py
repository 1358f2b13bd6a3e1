"""A stabilised two-axis gimbal with rate control, a first-order lag and angle limits."""

import math
from dataclasses import dataclass

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.rotations import (
    Quaternion,
    convert_euler_to_quaternion,
    convert_quaternion_to_matrix,
)

MAX_RATE_RADIANS_PER_SECOND = math.radians(120)
# Like an autopilot, the gimbal keeps executing its last command until this long timeout.
COMMAND_TIMEOUT_SECONDS = 2.0


@dataclass
class SimulatedGimbal:
    """Angles and rates are (pan, pitch) pairs in radians, positive to the left and downwards.

    Attributes:
        time_constant_seconds: The time constant of the rate response.
        angle_limits: The minimum angles, then the maximum angles.
    """

    angles: FloatArray
    time_constant_seconds: float = 0.06
    angle_limits: tuple[tuple[float, float], ...] = (
        (-math.inf, -math.pi / 6),
        (math.inf, math.pi / 2),
    )

    def __post_init__(self) -> None:
        self._rates = self._rate_command = np.zeros(2)
        self._command_age_seconds = 0.0

    @property
    def attitude(self) -> Quaternion:
        return convert_euler_to_quaternion(*self.angles)

    @property
    def rotation(self) -> FloatArray:
        """`attitude` as a matrix."""
        return convert_quaternion_to_matrix(self.attitude)

    def set_rate_command(self, rates: tuple[float, float]) -> None:
        max_rate = MAX_RATE_RADIANS_PER_SECOND
        self._rate_command = np.clip(rates, -max_rate, max_rate)
        self._command_age_seconds = 0.0

    def advance_time(self, elapsed_seconds: float) -> None:
        self._command_age_seconds += elapsed_seconds
        desired_rates = self._rate_command * (self._command_age_seconds < COMMAND_TIMEOUT_SECONDS)
        step_response = -math.expm1(-elapsed_seconds / self.time_constant_seconds)
        rate_change = (desired_rates - self._rates) * step_response
        unclamped_angles = (
            self.angles + desired_rates * elapsed_seconds - rate_change * self.time_constant_seconds
        )
        self.angles = np.clip(unclamped_angles, self.angle_limits[0], self.angle_limits[1])
        # An axis stops at its limit.
        self._rates = (self._rates + rate_change) * (self.angles == unclamped_angles)
