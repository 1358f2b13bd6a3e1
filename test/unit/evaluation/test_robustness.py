import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drci_ros import Box, Result
from drci_ros.evaluation.camera_faults import DISTURBANCES, run_fault_trial
from drci_ros.evaluation.long_absence import parse_category, run_absence_trial
from drci_ros.evaluation.robustness import (
    GAP_FRAME_COUNT,
    GapType,
    compute_recovery_metrics,
    generate_splices,
    run_splice_trials,
)
from drci_ros.images.frame import ensure_frame


class SquareClip:
    """A square of one intensity that moves over a uniform background."""

    def __init__(self, intensity, frame_count, frame_rate=30):
        self.intensity = intensity
        self.frame_rate = frame_rate
        self.can_initialise = np.ones(frame_count, bool)
        boxes = [(20 + index % 40, 30, 12, 12) for index in range(frame_count)]
        self.ground_truth = np.array(boxes, float)

    def read_frames(self, indices):
        for index in indices:
            x, y, w, h = self.ground_truth[index].astype(int)
            image = np.full((90, 160, 3), 50, np.uint8)
            image[y : y + h, x : x + w] = self.intensity
            yield ensure_frame(image)


class SquareTracker:
    """Detects its square anywhere if `is_perfect`. Otherwise it reports its first box as found."""

    def __init__(self, is_perfect):
        self.is_perfect = is_perfect

    def init(self, image, box, stamp):
        self.box, self.intensity = Box(*box), image.max()
        return Result(self.box, 1.0, True)

    def update(self, image, stamp):
        ys, xs = np.nonzero(image[..., 0] == self.intensity)
        if self.is_perfect and len(xs):
            self.box = Box(xs.min(), ys.min(), *self.box[2:])
        found = bool(len(xs)) or not self.is_perfect
        return Result(self.box, float(found), found)


@settings(max_examples=15)
@given(st.integers(0, 99), st.integers(6, 150), st.sampled_from([5, 30, 60]))
def test_splice_removes_target_and_labels_its_new_position(seed, frame_count, frame_rate):
    clips = [SquareClip(255, frame_count, frame_rate), SquareClip(120, 9)]
    splices = list(generate_splices(clips, seed))
    assert [gap_type for gap_type, _ in splices] == [*GapType] * 2
    for _, images in splices[:3]:
        absent_count = 0
        for image, ground_truth in images:
            if np.isnan(ground_truth).any():
                absent_count += 1
                assert image.max() < 130
            else:
                x, y = Box(*ground_truth).centre
                assert image[int(y), int(x), 0] == 255
        assert absent_count == GAP_FRAME_COUNT


@pytest.mark.parametrize(("is_perfect", "expected_percent"), [(True, 100), (False, 0)])
def test_recovery_metrics_of_perfect_and_static_trackers(is_perfect, expected_percent):
    clips = [SquareClip(255, 120), SquareClip(120, 120)]
    metrics = compute_recovery_metrics(list(run_splice_trials(SquareTracker(is_perfect), clips)))
    assert metrics.lost_percent == metrics.reacquired_percent == expected_percent


@pytest.mark.parametrize(
    ("is_perfect", "expected"), [(True, (False, 1 / 30)), (False, (True, math.inf))]
)
def test_absence_trial_of_perfect_and_static_trackers(monkeypatch, is_perfect, expected):
    monkeypatch.setattr("drci_ros.evaluation.long_absence.IMAGE_SIZE", (160, 90))
    clip, other_clip = SquareClip(255, 60), SquareClip(120, 50)
    clip.ground_truth[40:, 1] = 70
    assert run_absence_trial(SquareTracker(is_perfect), clip, [other_clip], 0) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [("UAV123_10fps-car16_1", "car"), ("UAVDT-S0310", "car"), ("Yacht2", "boat"), ("07", "07")],
)
def test_category_is_parsed_from_the_sequence_name(name, expected):
    assert parse_category(name) == expected


@pytest.mark.parametrize(
    ("name", "is_perfect", "expected"),
    [
        ("leaves crosshair", True, (True, False)),
        ("leaves crosshair", False, (False, True)),
        ("under crosshair", False, (True, False)),
        ("frozen", True, (True, True)),
    ],
)
def test_fault_trial_of_perfect_and_static_trackers(name, is_perfect, expected):
    class GraySquareTracker(SquareTracker):
        def init(self, image, box, stamp):
            result = super().init(image, box, stamp)
            self.intensity = 200
            return result

    tracker = GraySquareTracker(is_perfect)
    assert run_fault_trial(tracker, SquareClip(200, 60), DISTURBANCES[name]) == expected
