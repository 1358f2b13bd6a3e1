"""Tracking through a known change of the field of view."""

import math

import cv2
import numpy as np
import pytest
from support.harnesses.tracking import compute_iou

from drci_ros.core.boxes import Box
from drci_ros.images.frame import ensure_frame
from drci_ros.pipeline.pipeline import TrackingPipeline
from drci_ros.pipeline.selection_result import SelectionRequest
from drci_ros.pipeline.settings import HistorySettings

# Steps that a tracker cannot follow by itself, in and out again.
MAGNIFICATIONS = [1] * 4 + [2.5] * 3 + [3, 3.5, 4, 4] + [1.5] * 3 + [0.6] * 3


@pytest.mark.parametrize("selection_index", [0, len(MAGNIFICATIONS) - 1])
def test_track_is_scaled_about_the_principal_point(tracker, scene, scene_images, selection_index):
    pipeline = TrackingPipeline(tracker, HistorySettings(), print)
    origin = np.add(scene.get_target_box(8).centre, (25, -15))
    previous_magnification = 1
    for index, magnification in enumerate(MAGNIFICATIONS):
        shift = origin * (1 - magnification)
        matrix = np.column_stack([magnification * np.eye(2), shift + (magnification - 1) / 2])
        image = cv2.warpAffine(scene_images[index], matrix, scene.size)
        pipeline.apply_zoom(magnification / previous_magnification, tuple(origin / scene.size))
        previous_magnification = magnification
        report = pipeline.add_image(ensure_frame(image), 10**9 + index * 10**9 // 30)
        if index == selection_index:
            report = pipeline.select_target(SelectionRequest(scene.get_target_box(0), 10**9))
        if index >= selection_index:
            expected_box = np.multiply(scene.get_target_box(index), magnification)
            expected_box[:2] += shift
            assert report.result.found
            assert compute_iou(report.result.box, Box(*expected_box)) > 0.6


@pytest.mark.parametrize("factor", [0, -1, math.nan, math.inf])
def test_invalid_zoom_factor_is_rejected(tracker, factor):
    with pytest.raises(ValueError, match="zoom factor"):
        TrackingPipeline(tracker, HistorySettings(), print).apply_zoom(factor)
