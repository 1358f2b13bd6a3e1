"""Rate, slew and braking limits for commands."""

import math

# Braking is planned with this fraction of the acceleration limit. The rest covers actuator lag.
BRAKING_ACCELERATION_FRACTION = 0.4
# A link's lowered limit takes full effect after this time.
LIMIT_RAMP_SECONDS = 0.8


class RampedLimit:
    """A limit on a magnitude that falls gradually, so that a clamped command has no step."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._initial_excess, self._changed_at = 0.0, -math.inf

    def set_limit(self, limit: float, magnitude: float, now: float) -> None:
        """`magnitude` is that of the command in force, from which a lower limit is approached."""
        if limit != self._limit:
            self._initial_excess = max(min(magnitude, self.get_limit(now)) - limit, 0)
            self._limit, self._changed_at = limit, now

    def get_limit(self, now: float) -> float:
        remaining_fraction = 1 - (now - self._changed_at) / LIMIT_RAMP_SECONDS
        return self._limit + self._initial_excess * clamp_value(remaining_fraction, 0, 1)


def clamp_value(value: float, min_value: float, max_value: float) -> float:
    value = min_value if value < min_value else value
    return max_value if value > max_value else value


def compute_approach_rate(error: float, gain: float, max_acceleration: float) -> float:
    """Returns `gain * error`, limited to a rate that can brake to zero within `error`."""
    max_rate = math.sqrt(2 * BRAKING_ACCELERATION_FRACTION * max_acceleration * abs(error))
    return clamp_value(gain * error, -max_rate, max_rate)


def limit_slew_rate(
    previous: float, desired: float, max_magnitude: float, max_change: float
) -> float:
    """Clamps `desired` to +/-`max_magnitude`, and then to `previous` +/- `max_change`."""
    saturated = clamp_value(desired, -max_magnitude, max_magnitude)
    return clamp_value(saturated, previous - max_change, previous + max_change)


def compute_limiting_scale(norm: float, max_norm: float) -> float:
    """Returns the factor, at most 1, that limits a vector's `norm` to `max_norm`."""
    return max_norm / norm if norm > max_norm else 1.0


def limit_vector_change(previous: complex, desired: complex, max_change: float) -> complex:
    """Returns the point nearest to `desired` that is within `max_change` of `previous`."""
    change = desired - previous
    return previous + change * compute_limiting_scale(abs(change), max_change)
