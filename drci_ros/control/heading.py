"""Follow-me's yaw control, which also keeps the gimbal away from its pan limits."""

import math

from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.control.limits import clamp_value, limit_slew_rate
from drci_ros.core.rotations import wrap_angle

YAW_GAIN = 1.5  # 1/s
# Covers the yaw loop's lag, which is 30 degrees at the default `max_yaw_rate`.
PAN_MARGIN_RADIANS = math.radians(45)


class HeadingController:
    """Keeps the target at `initial_pan`, or as near to it as PAN_MARGIN_RADIANS allows.

    A pan is the target's direction in radians left of the heading. `max_yaw_rate` is in rad/s.
    """

    def __init__(self, initial_pan: float, max_yaw_rate: float) -> None:
        self._initial_pan = initial_pan
        self.max_yaw_rate = max_yaw_rate
        self.reset_motion()

    def reset_motion(self) -> None:
        self._yaw_rate = self._max_acceleration = 0.0
        self._pan: float | None = None

    def compute_yaw_rate(self, pan: float, limits: GimbalLimits, elapsed_seconds: float) -> float:
        if limits.has_pan_limits:
            error = self._compute_limited_error(pan, limits)
        else:
            error = wrap_angle(pan - self._initial_pan)
        max_rate = self.max_yaw_rate
        # A rate above a lowered limit brakes as before. The new acceleration could take minutes.
        if abs(self._yaw_rate) <= max_rate:
            self._max_acceleration = 2 * max_rate
        self._yaw_rate = limit_slew_rate(
            self._yaw_rate, YAW_GAIN * error, max_rate, self._max_acceleration * elapsed_seconds
        )
        return self._yaw_rate

    def _compute_limited_error(self, pan: float, limits: GimbalLimits) -> float:
        """The error is not wrapped, because the shorter turn may lead through a pan limit."""
        min_pan, max_pan = max(limits.min_pan, -math.tau), min(limits.max_pan, math.tau)
        centre = (min_pan + max_pan) / 2
        # A target that passes a limit behind the aircraft stays on the side where the gimbal is.
        previous_pan = centre if self._pan is None else self._pan
        self._pan = previous_pan + wrap_angle(pan - previous_pan)
        max_offset = max(max_pan - centre - PAN_MARGIN_RADIANS, 0)
        offset = clamp_value(wrap_angle(self._initial_pan - centre), -max_offset, max_offset)
        return self._pan - centre - offset
