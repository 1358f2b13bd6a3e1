"""Tracks across a few frames by normalised cross-correlation, at a tenth of the network's cost."""

import math

import cv2

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.tracking.camera_motion import compute_subpixel_offset
from drci_ros.tracking.crops import extract_square_gray_crop

TEMPLATE_SIDE_SAMPLES = 20
SEARCH_RADIUS_SAMPLES = 6

# A match measures neither the size nor the distractors, so each further one needs a higher
# correlation. The threshold approaches 1 with this time constant.
THRESHOLD_TIME_CONSTANT_SECONDS = 0.15
MAX_MATCH_COUNT = 3
DISTRACTOR_TOLERANCE_FACTOR = 0.5  # Of 1 minus the threshold, with a distractor nearby.


class TemplateMatcher:
    """Matches the grayscale pixels of a box that the network located in a recent frame.

    Attributes:
        score: The network's score for that box.
    """

    def __init__(
        self, frame: Frame, box: Box, score: float, min_correlation: float, *, has_distractors: bool
    ) -> None:
        self.score = score
        self._tolerance = 1 - min_correlation
        if has_distractors:
            self._tolerance *= DISTRACTOR_TOLERANCE_FACTOR
        self._match_count = 0
        self._template = _extract_gray_crop(frame, box, TEMPLATE_SIDE_SAMPLES)

    def match_template(
        self, frame: Frame, predicted_box: Box, elapsed_seconds: float
    ) -> Box | None:
        """Returns the matched box, or None if the match fails.

        It fails if the peak is too low or is on the search region's border, and after
        `MAX_MATCH_COUNT` matches. `elapsed_seconds` is the time since the previous frame.
        """
        if self._match_count >= MAX_MATCH_COUNT:
            return None
        self._match_count += 1
        min_correlation = 1 - self._tolerance
        self._tolerance *= math.exp(-elapsed_seconds / THRESHOLD_TIME_CONSTANT_SECONDS)
        side, radius = TEMPLATE_SIDE_SAMPLES, SEARCH_RADIUS_SAMPLES
        search_region = _extract_gray_crop(frame, predicted_box, side + 2 * radius)
        response = cv2.matchTemplate(search_region, self._template, cv2.TM_CCOEFF_NORMED)
        _, correlation, _, (column, row) = cv2.minMaxLoc(response)
        if correlation <= min_correlation or max(abs(column - radius), abs(row - radius)) == radius:
            return None
        shift_x = (column + compute_subpixel_offset(response[row], column) - radius) / side
        shift_y = (row + compute_subpixel_offset(response[:, column], row) - radius) / side
        x, y, w, h = predicted_box
        return Box(x + shift_x * w, y + shift_y * h, w, h)


def _extract_gray_crop(frame: Frame, box: Box, side: int) -> ImageArray:
    return extract_square_gray_crop(frame, box, TEMPLATE_SIDE_SAMPLES, side)
