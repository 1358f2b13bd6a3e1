from types import SimpleNamespace

import numpy as np
import pytest

from drci_ros.core.boxes import Box
from drci_ros.core.errors import CameraModelError
from drci_ros.images.camera_model import CameraModel
from drci_ros.images.frame import ensure_frame
from drci_ros.pipeline.bearings import BearingCalculator, CameraModelProvider
from drci_ros.pipeline.field_of_view import FieldOfView
from drci_ros.pipeline.frame_history import StampedFrame
from drci_ros.pipeline.pipeline import TrackingReport
from drci_ros.pipeline.settings import LensSettings
from drci_ros.tracking.result import Result

IMAGE_SIZE = (64, 48)


def build_stamped_frame(seconds, size=IMAGE_SIZE):
    return StampedFrame(ensure_frame(np.zeros(size[::-1], np.uint8)), seconds * 10**9, None, size)


def build_fake_camera_info(focal_length):
    return SimpleNamespace(
        width=IMAGE_SIZE[0],
        height=IMAGE_SIZE[1],
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0),
        distortion_model="plumb_bob",
        d=[],
        k=np.array([focal_length, 0, 32, 0, focal_length, 24, 0, 0, 1.0]),
        p=np.zeros(12),
    )


def test_camera_model_is_rebuilt_only_when_the_calibration_or_size_changes():
    provider, models = CameraModelProvider(LensSettings()), []
    for seconds, focal_length in [(1, 50), (2, 50), (3, 80)]:
        provider.add_camera_info(build_fake_camera_info(focal_length), seconds * 10**9)
        models.append(provider.get_camera_model(seconds * 10**9, IMAGE_SIZE)[0])
    assert models[0] is models[1]
    assert [model.focal_length[0] for model in models] == [50, 50, 80]
    assert provider.get_camera_model(3 * 10**9, (128, 96))[0].focal_length[0] == 160


def test_camera_info_follows_the_zoom_only_after_a_change_and_while_it_is_current():
    provider, flags = CameraModelProvider(LensSettings(field_of_view=60)), []
    for seconds, focal_length in enumerate([0, 50, 50, 51, 51], start=1):
        provider.add_camera_info(build_fake_camera_info(focal_length), seconds * 10**9)
        flags.append(provider.get_camera_model(seconds * 10**9, IMAGE_SIZE)[1])
    assert flags == [False, False, False, True, True]
    assert not provider.get_camera_model(7 * 10**9, IMAGE_SIZE)[1]


def test_field_of_view_is_used_until_a_calibrated_camera_info_arrives():
    provider = CameraModelProvider(LensSettings(field_of_view=60))
    expected = CameraModel.from_field_of_view(60, IMAGE_SIZE), False
    assert provider.get_camera_model(10**9, IMAGE_SIZE) == expected
    provider.add_camera_info(build_fake_camera_info(0), 2 * 10**9)
    assert provider.get_camera_model(2 * 10**9, IMAGE_SIZE) == expected
    provider.add_camera_info(build_fake_camera_info(50), 3 * 10**9)
    assert provider.get_camera_model(3 * 10**9, IMAGE_SIZE)[0].focal_length == (50, 50)


def test_missing_camera_info_and_field_of_view_raise():
    with pytest.raises(CameraModelError, match=r"no camera_info.*field_of_view is not set"):
        CameraModelProvider(LensSettings()).get_camera_model(10**9, IMAGE_SIZE)


def test_bearing_repeats_exactly_while_the_feed_is_frozen():
    calculator, camera_model = BearingCalculator(), CameraModel.from_field_of_view(60, IMAGE_SIZE)

    def compute_bearing(x, frozen_seconds, found=True):
        result = Result(Box(x, 10, 8, 8), 1.0, found)
        calculator.update_target(
            TrackingReport(build_stamped_frame(1), result, 1, "", frozen_seconds)
        )
        return calculator.compute_bearing(camera_model)

    assert compute_bearing(10, 0) != (frozen_bearing := compute_bearing(11, 0.05))
    assert compute_bearing(12, 0.1) == frozen_bearing
    assert compute_bearing(13, 0.15, found=False) is None
    assert compute_bearing(14, 0.2) == frozen_bearing
    assert compute_bearing(15, 0) != frozen_bearing


def test_reports_override_a_calibration_but_not_a_camera_info_that_follows_the_zoom():
    provider, results = CameraModelProvider(LensSettings(field_of_view=60)), []
    for seconds, focal_length in enumerate([50, 50, 80]):
        provider.add_camera_info(build_fake_camera_info(focal_length), seconds * 10**9)
        if seconds:
            provider.reports.add_report(FieldOfView(2 * np.arctan(32 / 200)), seconds * 10**9)
        camera_model, follows_zoom = provider.get_camera_model(seconds * 10**9, IMAGE_SIZE)
        results.append((round(camera_model.focal_length[0]), follows_zoom))
    assert results == [(50, False), (200, True), (80, True)]


def test_zoom_does_not_change_the_bearing_of_a_frozen_feed():
    calculator, bearings = BearingCalculator(), set()
    for degrees, frozen_seconds in [(60, 0), (30, 1)]:
        result = Result(Box(5, 10, 8, 8), 1.0, True)
        calculator.update_target(
            TrackingReport(build_stamped_frame(1), result, 1, "", frozen_seconds)
        )
        model = CameraModel.from_field_of_view(degrees, IMAGE_SIZE)
        bearings.add(calculator.compute_bearing(model))
    assert len(bearings) == 1
