import numpy as np
from support.builders.synthetic_clips import write_synthetic_dataset
from support.harnesses.tracking import compute_iou

from drci_ros import Box, Tracker
from drci_ros.datasets.benchmarks import find_benchmark
from drci_ros.evaluation.click_accuracy import measure_click_accuracy, sample_click


def test_click_accuracy_is_deterministic_and_lower_for_oversized_square(tmp_path):
    sequences = find_benchmark(write_synthetic_dataset(tmp_path, 2, frame_count=12)).sequences
    first, second = (
        measure_click_accuracy(Tracker, sequences, start_count=1, square_sides=[96])
        for _ in range(2)
    )
    assert first == second
    assert min(first.box_auc, first.click_auc) > first.square_aucs[96] + 10


def test_click_initialisation_approaches_box_accuracy_on_drone_video(tracker, real_clips_directory):
    """Uses only the first 40 frames of each clip, for speed."""
    initial_ious, click_ious, box_ious = [], [], []
    for sequence in find_benchmark(real_clips_directory).sequences:
        first_frame, *frames = sequence.read_frames(range(40))
        first_label, *labels = sequence.ground_truth
        point = sample_click(Box(*first_label), first_frame.size)
        initial_ious.append(compute_iou(tracker.init_point(first_frame, point).box, first_label))
        click_ious += map(compute_iou, (tracker.update(frame).box for frame in frames), labels)
        tracker.init(first_frame, first_label)
        box_ious += map(compute_iou, (tracker.update(frame).box for frame in frames), labels)
    print(f"initial IoU {np.mean(initial_ious):.3f}, ratio {sum(click_ious) / sum(box_ious):.3f}")
    assert np.mean(initial_ious) > 0.68
    assert sum(click_ious) > 0.8 * sum(box_ious)
