import math

import pytest

from drci_ros.images.camera_model import CameraModel
from drci_ros.pipeline.field_of_view import FieldOfView, FieldOfViewHistory


def build_history(*log_focal_lengths):
    """The reports are 0.1 s apart, from a stamp of 0."""
    history = FieldOfViewHistory()
    for index, value in enumerate(log_focal_lengths):
        history.add_report(FieldOfView(2 * math.atan(math.exp(-value))), index * 10**8)
    return history


@pytest.mark.parametrize(
    ("values", "seconds", "expected"),
    [
        pytest.param((0, 1, 2), 0.05, 0.5, id="interpolation"),
        pytest.param((0, 1, 2), 0.25, 2.5, id="extrapolation"),
        pytest.param((0, 1, 2), 1.0, 4, id="limited extrapolation"),
        pytest.param((0, 1, 2), 2.0, 2, id="timeout"),
        pytest.param((0, 0, 2), 0.25, 2, id="step"),
        pytest.param((0, 1, 0), 0.25, 0, id="reversal"),
        pytest.param((1, 1.002, 0.999), 0.15, 1, id="noise"),
    ],
)
def test_focal_length_is_evaluated_at_the_stamp(values, seconds, expected):
    history, stamp = build_history(*values), round(seconds * 1e9)
    assert history.get_log_focal_length(stamp) == pytest.approx(expected)
    assert history.is_current(stamp) == (seconds < 1.5)


@pytest.mark.parametrize("angle", [math.nan, 0, -1, 60])
def test_implausible_angle_is_ignored(angle):
    history = FieldOfViewHistory()
    history.add_report(FieldOfView(angle), 0)
    assert not history.has_reports


@pytest.mark.parametrize(
    ("degrees", "size", "expected"),
    [
        pytest.param((90, 0), (640, 360), 320, id="unknown vertical angle"),
        pytest.param((90, 73.74), (640, 360), 320, id="16:9 from 4:3"),
        pytest.param((90, 58.72), (480, 360), 320, id="4:3 from 16:9"),
        pytest.param((90, 90 * 9 / 16), (640, 360), 320, id="linearly scaled angle"),
        pytest.param((90, 58.72), (360, 640), 320, id="portrait"),
    ],
)
def test_image_is_a_centred_crop_of_the_view(degrees, size, expected):
    model = FieldOfView(*map(math.radians, degrees)).build_camera_model(size, None)
    assert model.focal_length == pytest.approx((expected, expected), rel=1e-3)


@pytest.mark.parametrize(
    "distortion", [("plumb_bob", (-0.2, 0.05, 0, 0, 0)), ("equidistant", (0.02, 0, 0, 0))]
)
@pytest.mark.parametrize("magnification", [1, 1.5, 10])
def test_calibration_keeps_its_distortion_and_principal_point(distortion, magnification):
    calibration = CameraModel((640, 360), (400, 404), (330, 175), *distortion)
    zoomed = CameraModel(
        (640, 360), (400 * magnification, 404 * magnification), (330, 175), *distortion
    )
    angle = sum(math.acos(zoomed.unproject_pixel(x, 175)[2]) for x in (0, 640))
    model = FieldOfView(angle).build_camera_model((640, 360), calibration)
    assert model.unproject_pixel(600, 40) == pytest.approx(
        zoomed.unproject_pixel(600, 40), abs=1e-3
    )
