"""The held-out data of fine-tuning, and the comparison of models on it."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support.builders.synthetic_clips import create_synthetic_clip, write_synthetic_dataset

from drci_ros.core.errors import LabelError
from drci_ros.datasets.clips import Clip, create_still_object
from drci_ros.datasets.layouts import find_clips
from drci_ros.images.video import ImageFile
from drci_ros.inference.model_file import load_model
from drci_ros.training import finetuning_data
from drci_ros.training.comparison import ValidationResult, compute_gain, validate_models
from drci_ros.training.data.split import DatasetSplit
from drci_ros.training.finetuning import create_finetuning_recipe
from drci_ros.training.finetuning_data import FinetuningData, create_finetuning_split

RECIPE = create_finetuning_recipe("fast", ["data"], [])


def create_result(aucs):
    return ValidationResult(np.column_stack([aucs, aucs]), np.arange(len(aucs)) // 4)


def create_still_clip(path, box):
    return Clip(ImageFile(path), path, (create_still_object(box, 1),))


@pytest.mark.parametrize(
    ("differences", "is_significant"),
    [
        ([3, 4, 2, 3], True),
        ([0.5] * 4, False),
        ([40, 0, -5, 0], False),
        ([-3] * 4, False),
        ([9], False),
        # The four starts of one track are not four independent gains.
        ([20] * 4 + [0] * 28, False),
    ],
)
def test_gain_must_exceed_noise(differences, is_significant):
    baseline = np.full(len(differences), 50.0)
    gain = compute_gain(create_result(baseline + differences), create_result(baseline))
    assert gain.is_significant == is_significant


def test_model_labelled_validation_requires_larger_gain():
    results = create_result([51.5] * 4), create_result([50.0] * 4)
    assert compute_gain(*results).is_significant
    assert not compute_gain(*results, is_model_labelled=True).is_significant


def test_video_and_still_image_are_validated_from_four_starts(tmp_path):
    (video_clip,) = find_clips(write_synthetic_dataset(tmp_path, 1))
    images, boxes = create_synthetic_clip(0)
    cv2.imwrite(str(tmp_path / "still.png"), images[0])
    clips = [video_clip, create_still_clip(tmp_path / "still.png", boxes[0])]
    first, second = validate_models([load_model("fast")] * 2, clips, 20)
    assert first.track_indices.tolist() == [0] * 4 + [1] * 4
    assert first.run_accuracies[:, 1].min() > 60
    assert compute_gain(second, first).auc == 0


def test_still_images_are_held_out(tmp_path):
    clips = [create_still_clip(tmp_path / f"{index}.png", (1, 1, 9, 9)) for index in range(20)]
    data = FinetuningData(DatasetSplit([clips], [1], []), [], 0)
    (training_clips,), _, validation_clips = create_finetuning_split(data, RECIPE, "fast", tmp_path)
    assert (len(training_clips), len(validation_clips)) == (16, 4)
    assert len({clip.label_path for clip in training_clips + validation_clips}) == 20


@pytest.mark.parametrize(
    ("clip_counts", "expected_count"), [([20], 4), ([7, 7, 6], 6), ([10, 10], 4), ([2, 2], None)]
)
def test_mined_clips_are_held_out_by_video_or_by_time(
    tmp_path, monkeypatch, clip_counts, expected_count
):
    videos = [[SimpleNamespace(targets=[0]) for _ in range(count)] for count in clip_counts]
    monkeypatch.setattr(finetuning_data, "select_segments", lambda *_: {})
    monkeypatch.setattr(finetuning_data, "mine_clips", lambda *_: videos)
    arguments = FinetuningData(DatasetSplit([], [], []), ["video"], 1), RECIPE, "fast", tmp_path
    if expected_count is None:
        with pytest.raises(LabelError, match="only 4 segments"):
            create_finetuning_split(*arguments)
        return
    split = create_finetuning_split(*arguments)
    assert len(split.validation_clips) == expected_count == 20 - len(split.training_datasets[0])
    assert split.validation_clips[-1] is videos[-1][-1]
