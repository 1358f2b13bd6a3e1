"""BoxCorrector with a detector whose size starts to differ after its bias was estimated."""

import math

import numpy as np
import pytest

from drci_ros.core.boxes import Box
from drci_ros.tracking.box_corrector import BoxCorrector

TRACKED_BOX = Box(100, 100, 40, 60)


@pytest.mark.parametrize(
    ("detector_scale", "fit_gain", "expected_scale"),
    [(1.25, -0.25, 1), (1.25, -0.05, 1.25), (0.8, -0.25, 0.8)],
)
def test_enlargement_is_rejected_only_if_it_fits_much_worse(
    detector_scale, fit_gain, expected_scale
):
    corrector = BoxCorrector()
    for index in range(30):
        scale, seconds = (1 if index < 6 else detector_scale), index / 5
        box = Box.from_centre(*TRACKED_BOX.centre, TRACKED_BOX.w * scale, TRACKED_BOX.h * scale)
        corrector.add_boxes(
            np.array([box]), TRACKED_BOX, TRACKED_BOX[2:], seconds, lambda *_: fit_gain
        )
    expected_correction = [0, 0, math.log(expected_scale), math.log(expected_scale)]
    assert corrector.compute_correction(seconds) == pytest.approx(expected_correction, abs=0.02)
