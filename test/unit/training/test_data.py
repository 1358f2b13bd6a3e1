"""The data pipeline: splitting, sampling, pooling, augmentation and batch loading."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders.files import write_images, write_video
from support.builders.synthetic_clips import (
    create_synthetic_clip,
    format_rows,
    write_synthetic_dataset,
)

from drci_ros.core.boxes import Box
from drci_ros.datasets.clips import Clip, LabelledObject
from drci_ros.datasets.layouts import find_clips
from drci_ros.images.frame import ensure_frame
from drci_ros.images.video import ImageFile
from drci_ros.networks.fast import FastShape
from drci_ros.networks.paper import PaperShape
from drci_ros.networks.siamese import RGB_MEAN, RGB_STANDARD_DEVIATION
from drci_ros.tracking.crops import compute_padding_colour, extract_crop
from drci_ros.training.data.augmentation import augment_pairs
from drci_ros.training.data.half_resolution import halve_geometry, upsample_batch
from drci_ros.training.data.loader import open_batch_loader
from drci_ros.training.data.pool import fill_pool
from drci_ros.training.data.sampler import PairSampler
from drci_ros.training.data.split import split_validation_clips
from drci_ros.training.distributed import DistributedContext
from drci_ros.training.recipe import (
    AugmentationSettings,
    OptimisationSettings,
    Recipe,
    RunOptions,
    SamplingSettings,
)

NO_AUGMENTATION = AugmentationSettings(
    shift=0, zoom=1, negatives=0, pose=False, clutter=False, light=False
)
FAST_GEOMETRY = FastShape().geometry


def create_sampler(directory):
    return PairSampler([list(find_clips(directory))], [1], max_gap=100)


def create_pool(directory, geometry, pair_count):
    with ThreadPoolExecutor(2) as executor:
        return fill_pool(create_sampler(directory), geometry, pair_count, [0], executor)


def write_single_frame_clip(directory, image, box):
    (write_images(directory, [image]) / "groundtruth.txt").write_text(format_rows([box]))


def convert_to_rgb(crops):
    return crops.permute(0, 2, 3, 1).numpy() * RGB_STANDARD_DEVIATION + RGB_MEAN


def create_clip_without_files(name, frame_indices):
    frame_indices = np.array(frame_indices)
    target = LabelledObject(frame_indices, np.ones((len(frame_indices), 4)), frame_indices)
    return Clip(ImageFile(Path(name)), Path(name, "labels"), (target,))


@pytest.fixture(scope="module")
def video_dataset(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("video_dataset"), 8)


@pytest.fixture(scope="module")
def ellipse_pool(tmp_path_factory):
    """Pairs from two still images: a wide red ellipse in clip 0, and a tall one in clip 1."""
    directory = tmp_path_factory.mktemp("ellipses")
    y, x = np.mgrid[:400, :400] + 0.5
    for index, (w, h) in enumerate([(60, 24), (20, 50)]):
        mask = ((x - 200) / w) ** 2 + ((y - 200) / h) ** 2 < 0.25
        image = (mask[..., None] * (0, 0, 255)).astype(np.uint8)
        write_single_frame_clip(directory / str(index), image, (200 - w / 2, 200 - h / 2, w, h))
    return create_pool(directory, FAST_GEOMETRY, 8)


@pytest.mark.parametrize("geometry", [FAST_GEOMETRY, PaperShape().geometry], ids=["fast", "paper"])
def test_training_crops_match_tracking_crops(tmp_path, geometry):
    image, box = create_synthetic_clip(0)[0][0], Box(3.3, 90.6, 41, 27)
    write_single_frame_clip(tmp_path / "clip", image, box)
    batch = augment_pairs(create_pool(tmp_path, geometry, 2), geometry, NO_AUGMENTATION)
    frame, step = ensure_frame(image), geometry.compute_sampling_step(box.w, box.h)
    padding_colour = compute_padding_colour(frame, geometry)
    for crops in (batch.template, batch.positive_template, batch.search):
        expected = extract_crop(frame, box.centre, step, crops.shape[-1], padding_colour)
        np.testing.assert_allclose(convert_to_rgb(crops)[0], expected[..., 2::-1], atol=4)
    assert batch.box[0].tolist() == pytest.approx([0, 0, box.w / step, box.h / step])


@pytest.mark.parametrize(
    "box", [(3.3, 100.6, 21, 17), (40.3, 30.6, 101, 87)], ids=["dense", "sparse"]
)
def test_video_crops_have_no_seam_at_frame_edge(tmp_path, box):
    write_video(tmp_path / "video.mp4", [np.full((128, 160, 3), 114, np.uint8)] * 2)
    (tmp_path / "groundtruth.txt").write_text(format_rows([box] * 2))
    batch = augment_pairs(create_pool(tmp_path, FAST_GEOMETRY, 2), FAST_GEOMETRY, NO_AUGMENTATION)
    np.testing.assert_allclose(convert_to_rgb(batch.search), 114, atol=6)


def test_half_resolution_batch_matches_full_resolution_batch(tmp_path):
    image = cv2.GaussianBlur(create_synthetic_clip(0)[0][0], (0, 0), 2)
    write_single_frame_clip(tmp_path / "clip", image, (60.3, 50.6, 17, 11))

    def create_batch(geometry):
        pool = create_pool(tmp_path, geometry, 2)
        torch.manual_seed(0)
        return augment_pairs(pool, geometry, replace(NO_AUGMENTATION, zoom=1.3))

    geometry = PaperShape().geometry.resize_search_crop(239)
    expected = create_batch(geometry)
    actual = upsample_batch(create_batch(halve_geometry(geometry)))
    assert expected.search.std(dim=(2, 3)).min() > 0.1
    torch.testing.assert_close(actual, expected, atol=0.05, rtol=0)


@settings(max_examples=12)
@given(st.integers(0, 2**16))
def test_box_matches_target_after_geometric_augmentation(ellipse_pool, seed):
    torch.manual_seed(seed)
    pairs = ellipse_pool._replace(is_still_image=~ellipse_pool.is_still_image)
    augmentation = replace(NO_AUGMENTATION, shift=0.1, zoom=1.3, pose=True)
    batch = augment_pairs(pairs, FAST_GEOMETRY, augmentation)
    for image, box in zip(convert_to_rgb(batch.search), batch.box.numpy(), strict=True):
        positions = np.argwhere(image[..., 0] > 200)[:, ::-1] + 0.5 - 80
        if np.abs(positions).max() < 79:
            np.testing.assert_allclose(positions.mean(axis=0), box[:2], atol=0.5)
            np.testing.assert_allclose(np.ptp(positions, axis=0) + 1, box[2:], rtol=0.12, atol=2)


def test_negative_pair_contains_object_from_other_clip(ellipse_pool):
    batch = augment_pairs(ellipse_pool, FAST_GEOMETRY, replace(NO_AUGMENTATION, negatives=1))
    is_same_shape = (batch.box[:, 2] > batch.box[:, 3]) == (ellipse_pool.clip_indices == 0)
    assert batch.is_target_visible.tolist() == is_same_shape.tolist()
    assert 0 < batch.is_target_visible.sum() < 8


def test_augmentation_does_not_synchronise_with_device(video_dataset):
    """A meta tensor has no values, so any host read, which would stall a GPU, raises an error."""
    pool = create_pool(video_dataset, FAST_GEOMETRY, 4).to(torch.device("meta"))
    batch = augment_pairs(pool, FAST_GEOMETRY, AugmentationSettings())
    assert {column.device.type for column in batch} == {"meta"}


def test_sampler_respects_dataset_weights_and_max_gap():
    videos = [create_clip_without_files("video", range(0, 900, 3))]
    still_images = [create_clip_without_files(f"image{index}", [0]) for index in range(50)]
    sampler = PairSampler([videos, still_images], [3, 1], max_gap=12)
    pairs = sampler.sample_pairs(4000, np.random.default_rng(0))
    gaps = [3 * (second - first) for clip_index, _, (first, second) in pairs if clip_index == 0]
    assert len(gaps) == pytest.approx(3000, abs=100)
    assert (min(gaps), max(gaps)) == (-12, 12)


@given(st.lists(st.lists(st.integers(1, 60), min_size=1, max_size=12), min_size=1, max_size=3))
def test_split_partitions_frames(frame_counts):
    datasets = [
        [
            create_clip_without_files(f"{dataset_index}/{clip_index}", range(frame_count))
            for clip_index, frame_count in enumerate(dataset_frame_counts)
        ]
        for dataset_index, dataset_frame_counts in enumerate(frame_counts)
    ]

    def list_frames(*clip_lists):
        return sorted(
            (clip.label_path, frame_index)
            for clips in clip_lists
            for clip in clips
            for frame_index in clip.targets[0].frame_indices.tolist()
        )

    training_datasets, validation_clips = split_validation_clips(datasets, 3)
    assert all(training_datasets)
    assert len(validation_clips) <= 3
    assert validation_clips or max(map(max, frame_counts)) < 25
    assert list_frames(validation_clips, *training_datasets) == list_frames(*datasets)


def test_split_does_not_leak_frames_between_label_files_of_one_video():
    first = create_clip_without_files("video", range(50))
    second = replace(create_clip_without_files("video", range(60)), label_path=Path("video/other"))
    (training_clips,), validation_clips = split_validation_clips([[first, second]], 8)
    assert [clip.label_path for clip in training_clips] == [first.label_path, second.label_path]
    assert [clip.targets[0].frame_indices[-1] for clip in training_clips] == [39, 39]
    assert sorted(clip.targets[0].frame_indices[0] for clip in validation_clips) == [40, 48]


def test_loader_respects_pool_size_and_supports_random_access(video_dataset, monkeypatch):
    pools = []

    def record_pool(*arguments):
        pools.append(fill_pool(*arguments))
        return pools[-1]

    monkeypatch.setattr("drci_ros.training.data.loader.fill_pool", record_pool)
    sampling = SamplingSettings(pool_megabytes=8, reuse=2)
    recipe = Recipe((), sampling=sampling, optimisation=OptimisationSettings(pairs=48, batch=4))
    sampler = create_sampler(video_dataset)

    def load_batches(steps, thread_count):
        context = DistributedContext(torch.device("cpu"), thread_count)
        with open_batch_loader(sampler, FAST_GEOMETRY, recipe, context, RunOptions()) as loader:
            return [loader.load_batch(step) for step in steps]

    batches = load_batches(range(12), thread_count=1)
    assert len(pools) == 3
    assert max(sum(column.nbytes for column in pool) for pool in pools) <= 8 * 2**20
    assert len({batch.search.sum().item() for batch in batches}) == 12
    actual = load_batches([9, 2], thread_count=3)
    torch.testing.assert_close(actual, [batches[9], batches[2]], rtol=0, atol=0)
