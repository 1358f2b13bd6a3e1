"""The angles that a gimbal can reach."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from drci_ros.control.limits import clamp_value


class GimbalLimits(NamedTuple):
    """Ranges in radians. Pan is left of the heading, and tilt is above the horizon.

    An infinite value means no limit. A pan range of -pi to pi has a stop behind the vehicle.
    """

    min_pan: float = -math.inf
    max_pan: float = math.inf
    min_tilt: float = -math.inf
    max_tilt: float = math.inf

    @classmethod
    def from_named_angles(cls, angles: Mapping[str, float]) -> "GimbalLimits":
        """An axis has no limits if its range in `angles` is missing, NaN or reversed."""
        values: list[float] = []
        for axis in ("pan", "tilt"):
            bounds = angles.get(f"min_{axis}", -math.inf), angles.get(f"max_{axis}", math.inf)
            is_valid = bounds[0] <= bounds[1] and bounds[0] < math.inf and bounds[1] > -math.inf
            values += bounds if is_valid else (-math.inf, math.inf)
        return cls(*values)

    @property
    def has_pan_limits(self) -> bool:
        return math.isfinite(self.min_pan) or math.isfinite(self.max_pan)

    def intersect(self, other: "GimbalLimits") -> "GimbalLimits":
        """Clamps `other` to these ranges. Disjoint ranges give the nearest limit of `self`."""
        pans = (clamp_value(pan, self.min_pan, self.max_pan) for pan in other[:2])
        tilts = (clamp_value(tilt, self.min_tilt, self.max_tilt) for tilt in other[2:])
        return GimbalLimits(*pans, *tilts)
