"""The click network's training examples, training and export."""

import json

import cv2
import numpy as np
import pytest
import torch
from support.builders.synthetic_clips import write_recipe
from support.harnesses.cli import run_cli, run_cli_expecting_error

from drci_ros.datasets.layouts import find_clips
from drci_ros.inference.click_model import CLICK_CROP_SIDE, ClickModel, save_click_model
from drci_ros.training.clicks.examples import sample_click_examples
from drci_ros.training.clicks.export import export_click_graph
from drci_ros.training.clicks.trainer import train_click_network
from drci_ros.training.data.sampler import PairSampler
from drci_ros.training.recipe import read_recipe


@pytest.fixture(scope="module")
def coco_dataset(tmp_path_factory):
    """Still images of white rectangles on black, with segmentation polygons."""
    directory, rng = tmp_path_factory.mktemp("coco_dataset"), np.random.default_rng(0)
    images, annotations = [], []
    for index in range(12):
        x, y, w, h = rng.integers((100, 100, 16, 16), (160, 160, 44, 44)).tolist()
        image = np.zeros((300, 320, 3), np.uint8)
        image[y : y + h, x : x + w] = 255
        cv2.imwrite(str(directory / f"{index}.png"), image)
        images.append({"id": index, "file_name": f"{index}.png"})
        left, top, right, bottom = x + 0.5, y + 0.5, x + w - 0.5, y + h - 0.5
        polygon = [left, top, right, top, right, bottom, left, bottom]
        annotations.append({"image_id": index, "bbox": [x, y, w, h], "segmentation": [polygon]})
    labels = {"images": images, "annotations": annotations}
    (directory / "annotations.json").write_text(json.dumps(labels))
    return directory


def sample_examples(directory, click_count, seed):
    sampler = PairSampler([list(find_clips(directory))], [1], max_gap=0)
    return list(sample_click_examples(sampler, click_count, np.random.default_rng(seed)))


def test_edge_distances_match_object_after_augmentation(coco_dataset):
    inside_fractions, outside_fractions = [], []
    centre = CLICK_CROP_SIDE // 2
    for example in sample_examples(coco_dataset, 80, seed=0):
        edges = CLICK_CROP_SIDE * (0.5 + example.edge_distances[0] * (-1, -1, 1, 1))
        left, top, right, bottom = edges.round().clip(0, CLICK_CROP_SIDE).astype(int)
        mask = example.crops[0, ..., 1] > example.crops[0, centre, centre, 1] / 2
        box_mask = mask[top:bottom, left:right]
        inside_fractions.append(box_mask.mean())
        outside_fractions.append((mask.sum() - box_mask.sum()) / box_mask.size)
    assert min(inside_fractions) > 0.8
    # Only a minority of the crops contain a distractor.
    assert np.median(outside_fractions) < 0.1


def test_trained_network_beats_mean_prediction_and_matches_export(coco_dataset, tmp_path):
    recipe_path = write_recipe(tmp_path / "recipe.yaml", coco_dataset, start={"weights": "fast"})
    network, _ = train_click_network(
        read_recipe(recipe_path), tmp_path, click_count=64, epoch_count=15
    )
    test_examples = sample_examples(coco_dataset, 30, seed=1)
    crops = np.stack([example.crops[0] for example in test_examples])
    ground_truth = np.stack([example.edge_distances[0] for example in test_examples])
    with torch.no_grad():
        expected_qualities, expected_distances = network(torch.from_numpy(crops))
    save_click_model(export_click_graph(network), tmp_path / "click")
    qualities, distances = ClickModel(tmp_path / "click").predict_edge_distances(crops)
    np.testing.assert_allclose(qualities, expected_qualities, atol=0.02)
    np.testing.assert_allclose(distances, expected_distances, rtol=0.02)
    baseline_error = np.abs(ground_truth.mean(axis=0) - ground_truth).mean()
    assert np.abs(distances - ground_truth).mean() < 0.8 * baseline_error


def test_train_click_accepts_video_and_requires_fast_weights(synthetic_dataset, tmp_path):
    options = "--out", tmp_path / "click", "--clicks", 5, "--epochs", 1
    path = write_recipe(tmp_path / "recipe.yaml", synthetic_dataset, start={"weights": "paper"})
    assert "must contain a `fast` network" in run_cli_expecting_error("train-click", path, *options)
    write_recipe(path, synthetic_dataset, start={"weights": "fast"})
    run_cli("train-click", path, *options)
    ClickModel(tmp_path / "click")
