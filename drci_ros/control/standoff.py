"""The distance that the aircraft needs outside `stand_off`, and the speed that this allows.

The worst case is that the last setpoint stays in force until the autopilot's timeout, while the
target walks straight at the aircraft. With closing speed v and walking speed w, the margin is

    (v + w) * (latency + timeout) + braking_distance(v) + w * braking_time(v) + range error

A failure that the follow node detects stops the aircraft sooner, so it needs less.
"""

import math
from typing import NamedTuple

from drci_ros.control.vehicle_state import VehicleState

# The target may turn towards the aircraft at any time, at up to this speed.
WALKING_SPEED_METRES_PER_SECOND = 2.0
RANGE_ERROR_METRES = 0.5
# A hold takes 0.3 s. The rest keeps the gain of the speed limit, 1 / timeout, low enough to be
# stable.
MIN_TIMEOUT_SECONDS = 0.5
# The link's latency and the lag of the autopilot's attitude loop.
RESPONSE_LAG_SECONDS = 0.2
SPEED_TOLERANCE_METRES_PER_SECOND = 0.01


def compute_braking_time(speed: float, vehicle_state: VehicleState) -> float:
    """Returns the seconds from a zero setpoint until rest. The jerk limit adds two ramps."""
    deceleration = vehicle_state.braking_deceleration
    ramp_seconds = deceleration / vehicle_state.braking_jerk
    return RESPONSE_LAG_SECONDS + abs(speed) / deceleration + ramp_seconds


def compute_braking_distance(speed: float, vehicle_state: VehicleState) -> float:
    """Returns the metres from a zero setpoint until rest, with the sign of `speed`."""
    return speed * (RESPONSE_LAG_SECONDS + compute_braking_time(speed, vehicle_state)) / 2


class StandoffModel(NamedTuple):
    """The aircraft's state in one control cycle. A closing speed is negative in a retreat.

    Attributes:
        latency_seconds: The age that a range measurement reaches before the next one arrives.
        measured_closing_speed: The aircraft's own speed towards the target, in m/s.
        ground_speed: In m/s. Sideways motion also takes time to stop.
    """

    vehicle_state: VehicleState
    latency_seconds: float
    measured_closing_speed: float
    ground_speed: float

    def compute_margin(self, commanded_closing_speed: float) -> float:
        """Returns the most that the distance can shrink before the aircraft is at rest."""
        state, walking_speed = self.vehicle_state, WALKING_SPEED_METRES_PER_SECOND
        timeout_seconds = max(state.command_timeout, MIN_TIMEOUT_SECONDS)
        closing_speed = max(commanded_closing_speed, self.measured_closing_speed)
        # A slow aircraft may first have to retreat at walking speed, and then brake from that.
        max_speed = max(closing_speed, self.ground_speed, walking_speed)
        braking_margin = compute_braking_distance(closing_speed, state)
        braking_margin += walking_speed * compute_braking_time(max_speed, state)
        return (
            (self.measured_closing_speed + walking_speed) * self.latency_seconds
            + (commanded_closing_speed + walking_speed) * timeout_seconds
            + max(braking_margin, 0)
            + RANGE_ERROR_METRES
        )

    def limit_closing_speed(self, speed: float, available_margin: float, min_speed: float) -> float:
        """Returns the highest value from `min_speed` to `speed` that fits `available_margin`.

        Returns `min_speed` if none fits.
        """
        if self.compute_margin(speed) <= available_margin:
            return speed
        # The margin increases with the speed, so bisection finds the limit.
        while not math.isclose(min_speed, speed, abs_tol=SPEED_TOLERANCE_METRES_PER_SECOND):
            midpoint = (min_speed + speed) / 2
            if self.compute_margin(midpoint) <= available_margin:
                min_speed = midpoint
            else:
                speed = midpoint
        return min_speed
