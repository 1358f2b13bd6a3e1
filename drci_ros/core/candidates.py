"""The boxes that an external detector reports."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from drci_ros.core.boxes import Box, Point
from drci_ros.core.errors import BoxError
from drci_ros.core.faults import FaultCode

# A longer message is refused, so that it cannot delay tracking.
MAX_CANDIDATE_COUNT = 1000


class DetectorCandidate(NamedTuple):
    """`score` and `label` are those of the detection's best hypothesis."""

    box: Box
    score: float = 1.0
    label: str = ""


def check_candidate_count(count: int) -> None:
    """Raises BoxError if `count` exceeds MAX_CANDIDATE_COUNT."""
    if count > MAX_CANDIDATE_COUNT:
        raise BoxError(
            f"the message has {count} boxes, and the limit is {MAX_CANDIDATE_COUNT}; raise the "
            "detector's score threshold",
            code=FaultCode.TOO_MANY_CANDIDATES,
        )


def filter_valid_candidates(
    candidates: Iterable[DetectorCandidate], image_size: tuple[int, int]
) -> list[DetectorCandidate]:
    """Keeps the finite candidates whose centre is in the image, and that are a pixel or larger."""
    width, height = image_size
    return [
        candidate
        for candidate in candidates
        for x, y, w, h in [candidate.box]
        # Each comparison is false for NaN.
        if 1 <= w < math.inf
        and 1 <= h < math.inf
        and 0 <= x + w / 2 <= width
        and 0 <= y + h / 2 <= height
        and math.isfinite(candidate.score)
    ]


def find_candidate_at(
    point: Point, candidates: Iterable[DetectorCandidate]
) -> DetectorCandidate | None:
    """Returns the smallest candidate that contains `point`."""
    clicked = [
        candidate
        for candidate in candidates
        for x, y, w, h in [candidate.box]
        if x <= point.x <= x + w and y <= point.y <= y + h
    ]
    return min(clicked, key=lambda item: item.box.w * item.box.h, default=None)
