from types import SimpleNamespace

import numpy as np
import pytest

from drci_ros import Box, Result
from drci_ros.evaluation import runs
from drci_ros.evaluation.benchmark_summary import compare_trackers
from drci_ros.evaluation.runs import compute_frame_orders, open_image_reader, track_sequence
from drci_ros.images.frame import ensure_frame

BOX = Box(0, 0, 4, 4)


class StaticTracker:
    """Always reports its initial box, and records the method, pixel value and stamp of calls."""

    def __init__(self):
        self.calls = []

    def init(self, image, box, stamp):
        self.calls.append(("init", image.max(), stamp))
        self.result = Result(Box(*box), 1.0, True)
        return self.result

    def update(self, image, stamp):
        self.calls.append(("update", image.max(), stamp))
        return self.result


def build_sequence(name, boxes):
    """The pixel value of each frame is its index."""
    return SimpleNamespace(
        name=name,
        ground_truth=np.array(boxes, float),
        can_initialise=np.ones(len(boxes), bool),
        frame_rate=10,
        frame_source=None,
        read_frames=lambda indices: (
            ensure_frame(np.full((8, 8, 3), index, np.uint8)) for index in indices
        ),
    )


def test_frame_orders_skip_frames_without_target():
    frame_orders = compute_frame_orders(np.array([1, 1, 0, 1, 1, 0], bool))
    assert list(map(list, frame_orders.values())) == [
        [0, 1, 2, 3, 4, 5],
        [4, 3, 2, 1, 0],
        [3, 4, 5],
        [3, 2, 1, 0],
    ]
    assert list(compute_frame_orders(np.array([1, 0, 0], bool))) == [1, 2, 4]


@pytest.mark.parametrize("batch_frame_count", [1, 2, 100])
def test_each_tracker_is_initialised_once_across_batches(monkeypatch, batch_frame_count):
    monkeypatch.setattr(runs, "BATCH_SIZE_BYTES", batch_frame_count * 8 * 8 * 3)
    sequence, frame_order = build_sequence("clip", [BOX] * 4), range(2, -1, -1)
    trackers = {"first": StaticTracker(), "second": StaticTracker()}
    with open_image_reader(sequence, [frame_order], None) as read_images:
        tracking_runs = track_sequence(trackers, sequence, frame_order, read_images)
    for name, tracker in trackers.items():
        assert tracker.calls == [("init", 2, 0), ("update", 1, 0.1), ("update", 0, 0.2)]
        assert tracking_runs[name].found.tolist() == [True, True, True, False]


def test_off_target_rate_weights_sequences_equally():
    sequences = [
        build_sequence("short", [BOX, Box(4, 4, 4, 4)]),
        build_sequence("long", [BOX] * 18),
    ]
    summary = compare_trackers({"static": StaticTracker()}, sequences, start_count=1)["static"]
    # Pooling all frames would give 5%.
    assert summary.metrics["off_target"] == pytest.approx(25)
