import math
from contextlib import suppress
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.core.errors import CameraModelError
from drci_ros.images.camera_model import CameraModel

INTRINSICS = np.array([[800.0, 0, 650], [0, 790, 470], [0, 0, 1]])
IMAGE_SIZE = (1280, 960)
DISTORTION_COEFFICIENTS = {
    "plumb_bob": [-0.32, 0.11, 0.001, -0.002, -0.01],
    "rational_polynomial": [0.5, -0.1, 0.001, 0.001, 0.01, 0.8, -0.05, 0.02],
    "equidistant": [-0.03, 0.01, -0.004, 0.001],
}
PLUMB_BOB = DISTORTION_COEFFICIENTS["plumb_bob"]
ANY_FLOAT = st.floats(width=16) | st.floats(-1, 1, width=16)


def build_info(model="plumb_bob", d=(), k=INTRINSICS, binning=0, roi=(0, 0, 0, 0), size=IMAGE_SIZE):
    """Returns an object with the fields of sensor_msgs/CameraInfo."""
    return SimpleNamespace(
        width=size[0],
        height=size[1],
        k=k.ravel(),
        p=np.array([700.0, 0, 639.5, 0, 0, 700, 479.5, 0, 0, 0, 1, 0]),
        d=list(d),
        distortion_model=model,
        binning_x=binning,
        binning_y=binning,
        roi=SimpleNamespace(x_offset=roi[0], y_offset=roi[1], width=roi[2], height=roi[3]),
    )


def compute_ray(info, pixel, image_size=IMAGE_SIZE):
    return CameraModel.from_camera_info(info, image_size).unproject_pixel(*pixel)


@given(st.sampled_from(list(DISTORTION_COEFFICIENTS)), st.floats(-0.9, 0.9), st.floats(-0.65, 0.65))
def test_unproject_pixel_inverts_opencv_projection(model, right, down):
    ray, coefficients = np.array([right, down, 1]), DISTORTION_COEFFICIENTS[model]
    ray = ray / math.hypot(*ray)
    project = cv2.fisheye.projectPoints if model == "equidistant" else cv2.projectPoints
    pixel, _ = project(
        ray[None, None], np.zeros(3), np.zeros(3), INTRINSICS, np.array(coefficients)
    )
    info = build_info(model, coefficients)
    assert compute_ray(info, pixel.ravel() + 0.5) == pytest.approx(ray, abs=1e-5)


@given(st.floats(-0.7, 0.7), st.floats(-0.5, 0.5), st.tuples(*[st.floats(-0.02, 0.02)] * 6))
def test_unproject_pixel_inverts_thin_prism_and_sensor_tilt(right, down, prism_and_tilt):
    ray = np.array([right, down, 1]) / math.hypot(right, down, 1)
    coefficients = np.array([*DISTORTION_COEFFICIENTS["rational_polynomial"], *prism_and_tilt])
    pixel, _ = cv2.projectPoints(ray[None], np.zeros(3), np.zeros(3), INTRINSICS, coefficients)
    info = build_info("rational_polynomial", coefficients)
    assert compute_ray(info, pixel.ravel() + 0.5) == pytest.approx(ray, abs=1e-6)


@pytest.mark.parametrize(
    ("info_fields", "image_size", "pixel"),
    [
        ({"binning": 2}, (640, 480), (450, 150)),
        ({"roi": (600, 200, 400, 300)}, (400, 300), (300, 100)),
        ({"roi": (600, 200, 400, 300), "binning": 2}, (200, 150), (150, 50)),
        ({}, (320, 240), (225, 75)),
        ({"size": (0, 0)}, IMAGE_SIZE, (900, 300)),
    ],
)
def test_binning_roi_and_scaling_preserve_the_ray_of_a_sensor_pixel(info_fields, image_size, pixel):
    expected = compute_ray(build_info(d=PLUMB_BOB), (900, 300))
    info = build_info(d=PLUMB_BOB, **info_fields)
    assert compute_ray(info, pixel, image_size) == pytest.approx(expected)


def test_rectified_images_use_the_projection_matrix():
    model = CameraModel.from_camera_info(build_info(d=PLUMB_BOB), IMAGE_SIZE, is_rectified=True)
    assert model.unproject_pixel(1340, 480) == pytest.approx([0.5**0.5, 0, 0.5**0.5])


@given(st.sampled_from([*DISTORTION_COEFFICIENTS, ""]), st.data())
def test_any_camera_info_gives_a_unit_ray_or_camera_model_error(model, data):
    k, d = INTRINSICS.copy(), DISTORTION_COEFFICIENTS.get(model, [0.0]).copy()
    k.flat[data.draw(st.integers(0, 8))] = data.draw(ANY_FLOAT)
    d[data.draw(st.integers(0, len(d) - 1))] = data.draw(ANY_FLOAT)
    integers = st.sampled_from([0, 2, 2**32 - 1])
    info = build_info(model, d, k, data.draw(integers), data.draw(st.tuples(*[integers] * 4)))
    with suppress(CameraModelError):
        assert np.linalg.norm(compute_ray(info, (100, 900))) == pytest.approx(1)


def test_subnormal_fisheye_coefficient_is_treated_as_zero():
    subnormal, zero = (build_info("equidistant", [0.01, 0, 0, last]) for last in (1e-320, 0))
    assert compute_ray(subnormal, (10, 10)) == pytest.approx(compute_ray(zero, (10, 10)))


def test_field_of_view_is_horizontal():
    right, down, forward = CameraModel.from_field_of_view(80, IMAGE_SIZE).unproject_pixel(1280, 480)
    assert (math.degrees(math.atan2(right, forward)), down) == pytest.approx((40, 0))


@pytest.mark.parametrize(
    ("info", "image_size", "expected_message"),
    [
        (build_info(k=0 * INTRINSICS), IMAGE_SIZE, "uncalibrated"),
        (build_info(k=math.nan * INTRINSICS), IMAGE_SIZE, "uncalibrated"),
        (build_info(d=[math.nan] * 5), IMAGE_SIZE, "uncalibrated"),
        (build_info("omni", [0.1] * 5), IMAGE_SIZE, "distortion_model 'omni'"),
        (build_info(d=[0.1] * 15), IMAGE_SIZE, "coefficient 15 is not zero"),
        (build_info("equidistant", [0.1] * 5), IMAGE_SIZE, "at most 4 coefficients"),
        (build_info("inverse_brown_conrady", PLUMB_BOB), IMAGE_SIZE, "unsupported"),
        (build_info(), (1280, 720), "1280x960.*1280x720"),
        (build_info(d=[-0.9, 0, 0, 0, 0]), IMAGE_SIZE, "not invertible"),
        (build_info("equidistant", [-0.9, 0, 0, 0]), IMAGE_SIZE, "not invertible"),
    ],
)
def test_invalid_calibration_raises_camera_model_error(info, image_size, expected_message):
    with pytest.raises(CameraModelError, match=expected_message):
        compute_ray(info, (5, 5), image_size)


@pytest.mark.parametrize(
    ("name", "coefficients", "expected_model", "expected_coefficients"),
    [
        ("plumb_bob", [*PLUMB_BOB, 0, 0, 0], "plumb_bob", PLUMB_BOB),
        ("Plumb Bob", [*PLUMB_BOB, *[0] * 11], "plumb_bob", PLUMB_BOB),
        ("radial-tangential", [-0.1, 0.02], "plumb_bob", [-0.1, 0.02, 0, 0, 0]),
        ("rational_polynomial", PLUMB_BOB, "plumb_bob", PLUMB_BOB),
        ("plumb_bob", [*PLUMB_BOB, 0.1], "rational_polynomial", [*PLUMB_BOB, 0.1, 0, 0]),
        ("equidistant", [-0.03, 0.01, 0, 0.001, 0], "equidistant", [-0.03, 0.01, 0, 0.001]),
        ("fisheye", [0, 0, 0, 0], "equidistant", []),
    ],
)
def test_equivalent_distortion_lists_and_names_give_the_same_ray(
    name, coefficients, expected_model, expected_coefficients
):
    expected = compute_ray(build_info(expected_model, expected_coefficients), (900, 300))
    assert compute_ray(build_info(name, coefficients), (900, 300)) == expected
