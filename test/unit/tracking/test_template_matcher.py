import cv2
import numpy as np
import pytest

from drci_ros.core.boxes import Box
from drci_ros.images.frame import ensure_frame
from drci_ros.tracking.template_matcher import MAX_MATCH_COUNT, TemplateMatcher

BOX = Box(40, 40, 20, 20)
TEXTURE, NOISE = np.random.default_rng(0).integers(0, 256, (2, 100, 100), np.uint8)


@pytest.mark.parametrize(
    ("noise_weight", "frame_rate", "has_distractors", "expected_count"),
    [
        (0, 10, True, MAX_MATCH_COUNT),
        (0.36, 30, False, 2),
        (0.36, 10, False, 1),
        (0.36, 30, True, 0),
    ],
)
def test_each_further_match_needs_a_higher_correlation(
    noise_weight, frame_rate, has_distractors, expected_count
):
    matcher = TemplateMatcher(ensure_frame(TEXTURE), BOX, 0.7, 0.8, has_distractors=has_distractors)
    frame = ensure_frame(cv2.addWeighted(TEXTURE, 1 - noise_weight, NOISE, noise_weight, 0))
    boxes = [matcher.match_template(frame, BOX, 1 / frame_rate) for _ in range(6)]
    assert boxes.index(None) == expected_count
