"""Integrates gimbal rates into angle setpoints, which end the motion by themselves."""

import math

from drci_ros.control.limits import clamp_value
from drci_ros.core.rotations import wrap_angle
from drci_ros.mavlink.mount import Mount
from drci_ros.mavlink.mount_kinematics import MountAngles

# The setpoint may lead the measured angle by the distance that the axis moves in this time. It
# covers the gimbal's lag and the link's latency.
MAX_LEAD_SECONDS = 0.3
# An older measurement extends that time.
NORMAL_AGE_SECONDS = 0.05
# Allows for a gimbal's dead band and static error.
MIN_LEAD = math.radians(2)
# Limits how far a gimbal that is slower than the commanded rate turns after the last setpoint.
MAX_LEAD = math.radians(25)


class AxisIntegrator:
    """The setpoint of one axis. Its lead on the measured angle is bounded, to prevent wind-up."""

    def __init__(self) -> None:
        self.measured_at = -math.inf
        self._setpoint = self._measured_angle = self._measured_rate = 0.0
        self._has_new_measurement = False

    def add_measurement(self, angle: float, time: float) -> None:
        # A low-pass filter, which also works for measurements with equal times.
        interval_seconds = max(time - self.measured_at, 0)
        change = wrap_angle(angle - self._measured_angle)
        self._measured_rate += change / MAX_LEAD_SECONDS
        self._measured_rate /= 1 + interval_seconds / MAX_LEAD_SECONDS
        self._measured_angle, self.measured_at = angle, time
        self._has_new_measurement = True

    def reset_setpoint(self) -> None:
        self._setpoint = self._measured_angle

    def integrate_rate(
        self, rate: float, elapsed_seconds: float, limits: tuple[float, float], now: float
    ) -> float:
        """Returns the new setpoint."""
        lead_seconds = MAX_LEAD_SECONDS + max(now - self.measured_at - NORMAL_AGE_SECONDS, 0)
        # The measured rate keeps the bound from reversing a gimbal that is still decelerating.
        speed = abs(self._measured_rate)
        max_lead, max_lag = (
            min(MIN_LEAD + lead_seconds * max(speed, signed_rate), MAX_LEAD)
            for signed_rate in (rate, -rate)
        )
        lead = wrap_angle(self._setpoint - self._measured_angle)
        if not self._has_new_measurement:
            # The gimbal may have reached the setpoint by now, so a smaller lead would reverse it.
            max_lead, max_lag = max(max_lead, lead), max(max_lag, -lead)
        self._has_new_measurement = False
        lead = clamp_value(lead + rate * elapsed_seconds, -max_lag, max_lead)
        setpoint = self._measured_angle + lead
        self._setpoint = clamp_value(setpoint, *limits)
        return self._setpoint


class SetpointIntegrator:
    """Angles and rates are positive to the left and downwards. Times are monotonic seconds."""

    def __init__(self) -> None:
        self._axes = AxisIntegrator(), AxisIntegrator()

    @property
    def measured_at(self) -> float:
        return self._axes[0].measured_at

    def add_measurement(self, angles: MountAngles, time: float) -> None:
        for axis, angle in zip(self._axes, angles, strict=True):
            axis.add_measurement(angle, time)

    def reset_setpoint(self) -> None:
        """Continues from the measured angles."""
        for axis in self._axes:
            axis.reset_setpoint()

    def integrate_rates(
        self, rates: tuple[float, float], elapsed_seconds: float, mount: Mount, now: float
    ) -> MountAngles:
        """Returns the setpoint to send."""
        min_pan, max_pan, min_tilt, max_tilt = mount.limits
        ranges = (min_pan, max_pan), (-max_tilt, -min_tilt)
        angles = []
        for axis, rate, limits in zip(self._axes, rates, ranges, strict=True):
            angle = axis.integrate_rate(rate, elapsed_seconds, limits, now)
            angles.append(clamp_value(angle + rate * mount.time_constant_seconds, *limits))
        return MountAngles(*angles)
