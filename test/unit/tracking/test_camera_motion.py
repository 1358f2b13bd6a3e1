import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.images.frame import ensure_frame
from drci_ros.tracking.camera_motion import CameraMotionEstimator, CameraShift


@given(shift_x=st.integers(-50, 50), shift_y=st.integers(-40, 40))
def test_estimate_motion_measures_a_pan(scene_images, shift_x, shift_y):
    previous_image = scene_images[0][60:420, 80:560]
    current_image = scene_images[0][60 - shift_y : 420 - shift_y, 80 - shift_x : 560 - shift_x]
    shift = CameraMotionEstimator(ensure_frame(previous_image)).estimate_motion(
        ensure_frame(current_image)
    )
    assert shift[:2] == pytest.approx((shift_x, shift_y), abs=2.5)


def test_estimate_motion_reports_a_scene_cut_or_black_frame(scene_images):
    for current_image in (np.zeros_like(scene_images[0]), 255 - scene_images[0][::-1]):
        assert CameraMotionEstimator(ensure_frame(scene_images[0])).estimate_motion(
            ensure_frame(current_image)
        ) == CameraShift(is_scene_cut=True)


def test_featureless_sky_gives_no_shift_and_no_scene_cut():
    previous_image, current_image = np.random.default_rng(0).integers(
        180, 186, (2, 480, 640), np.uint8
    )
    assert (
        CameraMotionEstimator(ensure_frame(previous_image)).estimate_motion(
            ensure_frame(current_image)
        )
        == CameraShift()
    )
