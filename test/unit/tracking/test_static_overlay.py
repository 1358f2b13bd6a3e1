import cv2
import numpy as np
import pytest

from drci_ros.images.frame import SamplingGrid, ensure_frame
from drci_ros.tracking.static_overlay import InpaintedFrame, StaticOverlay

GRID = SamplingGrid(0, 0, 1, 1, (40, 40))


def remove_line(image):
    mask = np.zeros_like(image)
    mask[10:30, 19:22] = 255
    frame = InpaintedFrame(ensure_frame(image), StaticOverlay(GRID, mask, image))
    return frame.resample(GRID, (0, 0, 0))


def test_target_pixels_next_to_a_sharp_overlay_are_kept():
    image = np.full((40, 40), 100, np.uint8)
    image[17:23, 18:23] = 20
    image[10:30, 19:22] = 255
    assert (remove_line(image)[19:21, 18:23] == 20).all()


def test_halo_of_a_blurred_overlay_is_removed():
    image = np.full((40, 40), 100, np.uint8)
    image[10:30, 19:22] = 255
    assert remove_line(cv2.GaussianBlur(image, (3, 3), 0)) == pytest.approx(100, abs=1)
