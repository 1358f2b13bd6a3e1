import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.core.boxes import Box
from drci_ros.images.frame import Uint8Frame, ensure_frame
from drci_ros.inference.tracking_settings import SiamFcSettings
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.tracking.tracker import TrackedObject

GEOMETRY = CropGeometry(127, 303, 17, 8, context=1.0, trim=0, margin=0.5, mean_padding=True)
FRAME = ensure_frame(np.full((200, 300, 3), (10, 20, 200), np.uint8))


class StubBackend:
    """A backend that returns fixed candidates, and records the last search crop."""

    def __init__(self, candidates):
        self.candidates = candidates

    def encode_template(self, crop):
        return crop

    def predict_candidates(self, crop, template_features):
        self.crop = crop
        return self.candidates


def compute_context_size(w, h):
    return math.sqrt((w + (w + h) / 2) * (h + (w + h) / 2))


@given(st.integers(0, 2**16), st.floats(5, 250), st.floats(5, 190))
def test_update_matches_the_reference_algorithm(seed, w, h):
    low, high = (0, -90, -90, 20, 20), (1, 90, 90, 120, 120)
    cells = np.random.default_rng(seed).uniform(low, high, (17 * 17, 5))
    scale, ranked = 127 / compute_context_size(w, h), []
    for index, (score, x, y, new_w, new_h) in enumerate(cells):
        ratios = (
            compute_context_size(new_w, new_h) / compute_context_size(scale * w, scale * h),
            w / h / (new_w / new_h),
        )
        penalty = math.exp(-0.0541376 * (math.prod(max(ratio, 1 / ratio) for ratio in ratios) - 1))
        hann = math.prod(
            math.sin(math.pi * cell_index / 16) ** 2 for cell_index in divmod(index, 17)
        )
        size_gain = 0.5249642 * penalty * score
        box = Box.from_centre(
            min(max(150 + x / scale, 0), 300),
            min(max(100 + y / scale, 0), 200),
            min(max((1 - size_gain) * w + size_gain * new_w / scale, 10), 300),
            min(max((1 - size_gain) * h + size_gain * new_h / scale, 10), 200),
        )
        ranked.append(((1 - 0.2315323) * penalty * score + 0.2315323 * hann, *box, score))
    initial_box = Box.from_centre(150, 100, w, h)
    tracked_object = TrackedObject(
        StubBackend(cells.T), GEOMETRY, SiamFcSettings(), FRAME, initial_box
    )
    result = tracked_object.update(FRAME, None)
    score = 1 / (1 + math.exp(-tracked_object.estimate.log_odds))
    assert (*result.box, score) == pytest.approx(max(ranked)[1:])


@pytest.mark.parametrize("channel_order", ["bgr", "rgb"])
def test_crops_are_padded_with_the_mean_colour_of_the_first_frame(channel_order):
    backend = StubBackend(np.ones((5, 17 * 17)))
    tracked_object = TrackedObject(backend, GEOMETRY, SiamFcSettings(), FRAME, Box(0, 0, 30, 30))
    tracked_object.update(Uint8Frame(np.zeros((200, 300, 3), np.uint8), channel_order), None)
    assert backend.crop[0, 0].tolist() == [10, 20, 200, 255]
