"""The tracker's output for one frame, before and after calibration."""

from dataclasses import dataclass
from typing import NamedTuple

from drci_ros.core.boxes import Box


@dataclass(frozen=True)
class Result:
    """The tracking result for one frame.

    Attributes:
        box: The best estimate, as (x, y, w, h). It is always finite and intersects the image.
        score: The probability that the box is on the target, defined as an IoU above 0.1.
        found: False while the target is lost. Never use the box for control in that case.
    """

    box: Box
    score: float
    found: bool


class TrackEstimate(NamedTuple):
    """A tracking algorithm's output for one frame, before calibration.

    Attributes:
        log_odds: Uncalibrated log odds that the box is on the target.
        is_tracking: True if the algorithm accepts the box as the target; False if it is lost.
    """

    box: Box
    log_odds: float
    is_tracking: bool
