import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders.synthetic_clips import create_synthetic_clip

from drci_ros.images.frame import ensure_frame
from drci_ros.inference.model_file import load_model
from drci_ros.inference.onnx_backend import OnnxBackend
from drci_ros.training import score_calibration
from drci_ros.training.score_calibration import LabelledTrack, calibrate_score, fit_log_odds

PRIOR_MEAN = np.array([0.6, -0.8, 0.0])


@settings(max_examples=10)
@given(st.floats(0.2, 1.5), st.floats(-3, 3), st.floats(-3, 3))
def test_fit_recovers_weights_from_many_frames(slope, tracking_offset, lost_offset):
    expected, frame_count = (slope, tracking_offset, lost_offset), 50_000
    generator = np.random.default_rng(0)
    is_tracking = generator.random(frame_count) < 0.5
    features = np.column_stack([generator.normal(0, 4, frame_count), is_tracking, ~is_tracking])
    probabilities = 1 / (1 + np.exp(-features @ expected))
    outcomes = 1.0 * (generator.random(frame_count) < probabilities)
    assert fit_log_odds(features, outcomes, PRIOR_MEAN) == pytest.approx(expected, abs=0.25)


def test_fit_stays_near_prior_with_few_easy_frames():
    weights = fit_log_odds(np.tile([7.0, 1, 0], (30, 1)), np.ones(30), PRIOR_MEAN)
    assert weights == pytest.approx(PRIOR_MEAN, abs=0.1)


@pytest.mark.parametrize("box", [(159.5, 50, 20, 20), (300, 50, 20, 20)])
def test_calibration_skips_runs_that_start_at_or_beyond_image_border(box):
    images, boxes = create_synthetic_clip(0)
    boxes[0] = boxes[8:16] = box
    track = LabelledTrack(
        boxes, np.ones(24, bool), 30, lambda indices: (ensure_frame(images[i]) for i in indices)
    )
    model = load_model("fast")
    tracking = calibrate_score(OnnxBackend(model, 1), model.geometry, model.tracking, [track])
    assert tracking.chance_frames < 300


def test_calibration_includes_a_long_absence_for_every_fourth_clip(monkeypatch):
    images, boxes = create_synthetic_clip(0)
    track = LabelledTrack(
        boxes, np.ones(24, bool), 30, lambda indices: (ensure_frame(images[i]) for i in indices)
    )
    absent_counts = []

    def count_absent_frames(tracker, labelled_images, frame_rate):
        absent_counts.append(sum(np.isnan(label[0]) for _, label in labelled_images))
        return []

    monkeypatch.setattr(score_calibration, "_collect_samples", count_absent_frames)
    model = load_model("fast")
    calibrate_score(OnnxBackend(model, 1), model.geometry, model.tracking, [track] * 4)
    assert absent_counts.count(300) == 1
