import numpy as np

from drci_ros import Box
from drci_ros.evaluation.click_accuracy import CLICK_JITTER_FRACTION, sample_click


def test_clicks_are_distributed_around_centre_and_clipped_to_image():
    box = Box(100, 200, 40, 80)
    clicks = np.array([sample_click(box, (640, 480), seed) for seed in range(500)])
    expected_deviation = CLICK_JITTER_FRACTION * np.array([box.w, box.h])
    np.testing.assert_allclose(clicks.mean(axis=0), box.centre, atol=1)
    np.testing.assert_allclose(clicks.std(axis=0), expected_deviation, rtol=0.1)
    assert sample_click(box, (101, 201)) == (101, 201)
