"""Trains the click network. Caching its frozen blocks' features makes this minutes on a CPU."""

import math
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from drci_ros.core.errors import SettingError
from drci_ros.inference.click_model import CLICK_CROP_SIDE
from drci_ros.networks.click import ClickNetwork
from drci_ros.networks.fast import FastNetwork
from drci_ros.training.checkpoints import load_network
from drci_ros.training.clicks.examples import CROPS_PER_CLICK, ClickExample, sample_click_examples
from drci_ros.training.data.sampler import PairSampler
from drci_ros.training.data.split import load_dataset_split
from drci_ros.training.progress import create_progress_bar
from drci_ros.training.recipe import Recipe

CLICKS_PER_FEATURE_BATCH = 4

BATCH_SIZE = 128
HEAD_LEARNING_RATE = 3e-3
BACKBONE_LEARNING_RATE = 1.5e-3
WEIGHT_DECAY = 0.05

# Only crops with a smaller scale error contribute to the IoU loss.
MAX_REGRESSION_LOG2_SCALE_ERROR = 0.9
# The quality label decays with the scale error over this width.
QUALITY_DECAY_LOG2_SCALE_ERROR = 0.6


class FeatureCache(NamedTuple):
    """The fields of all `ClickExample`s, with float16 features instead of the crops."""

    features: Tensor
    edge_distances: Tensor
    log2_scale_errors: Tensor


def train_click_network(
    recipe: Recipe, data_directory: Path, click_count: int, epoch_count: int
) -> tuple[ClickNetwork, float]:
    """Returns the trained network and its last epoch's mean loss. Raises DrciError.

    Args:
        data_directory: The base of the recipe's relative data paths.
    """
    start = recipe.start
    pretrained_network, _ = load_network(start.weights, allow_unfinished=start.unfinished)
    if not isinstance(pretrained_network, FastNetwork):
        raise SettingError(
            f"start.weights must contain a `fast` network, but {start.weights} contains "
            f"`{pretrained_network.name}`"
        )
    split = load_dataset_split(recipe, data_directory)
    sampler = PairSampler(split.training_datasets, split.weights, max_gap=0)
    torch.manual_seed(start.seed)
    network = ClickNetwork(pretrained_network.trunk, CLICK_CROP_SIDE)
    network.to(memory_format=torch.channels_last)
    examples = sample_click_examples(sampler, click_count, np.random.default_rng(start.seed))
    cache = build_feature_cache(network, examples, click_count)
    return network, fit_click_network(network, cache, epoch_count)


@torch.no_grad()
def build_feature_cache(
    network: ClickNetwork, examples: Iterable[ClickExample], click_count: int
) -> FeatureCache:
    """Runs the frozen blocks on `examples`, of which there must be `click_count`."""
    network.eval()
    remaining = iter(create_progress_bar(examples, total=click_count, unit="click", leave=False))
    columns: list[Tensor] = []
    row_count = 0
    while batch := list(islice(remaining, CLICKS_PER_FEATURE_BATCH)):
        crops, edge_distances, log2_scale_errors = (
            torch.from_numpy(np.concatenate(column)) for column in zip(*batch, strict=True)
        )
        features = network.extract_features(crops).permute(0, 2, 3, 1).half()
        tensors = features, edge_distances.float(), log2_scale_errors.float()
        # Preallocated, since concatenating the tensors would need twice the memory.
        columns = columns or [
            tensor.new_empty(click_count * CROPS_PER_CLICK, *tensor.shape[1:]) for tensor in tensors
        ]
        for column, tensor in zip(columns, tensors, strict=True):
            column[row_count : row_count + len(tensor)] = tensor
        row_count += len(crops)
    return FeatureCache(*columns)


def fit_click_network(network: ClickNetwork, cache: FeatureCache, epoch_count: int) -> float:
    """Trains the unfrozen layers on `cache`. Returns the last epoch's mean loss."""
    row_count = len(cache.features)
    batch_count = math.ceil(row_count / BATCH_SIZE)
    parameter_groups = [{"params": module.parameters()} for module in (network.tuned, network.head)]
    optimiser = torch.optim.AdamW(parameter_groups, weight_decay=WEIGHT_DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimiser,
        [BACKBONE_LEARNING_RATE, HEAD_LEARNING_RATE],
        total_steps=epoch_count * batch_count + 1,
        pct_start=0.07,
    )
    network.train()
    total_loss = 0.0
    for _ in create_progress_bar(range(epoch_count), unit="epoch", leave=False):
        total_loss = 0.0
        for rows in torch.randperm(row_count).tensor_split(batch_count):
            features, true_distances, log2_scale_errors = (column[rows] for column in cache)
            predictions = network.predict_edge_distances(features.float().permute(0, 3, 1, 2))
            loss = compute_click_loss(*predictions, true_distances, log2_scale_errors)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            scheduler.step()
            total_loss += loss.item()
    network.eval()
    return total_loss / batch_count


def compute_click_loss(
    quality_logits: Tensor,
    edge_distances: Tensor,
    true_distances: Tensor,
    log2_scale_errors: Tensor,
) -> Tensor:
    """Adds the IoU loss and a quality loss, whose label is the IoU decayed by the scale error."""
    intersection = _compute_area(torch.minimum(edge_distances, true_distances))
    union = _compute_area(edge_distances) + _compute_area(true_distances) - intersection
    iou = intersection / union
    is_regressed = log2_scale_errors.abs() < MAX_REGRESSION_LOG2_SCALE_ERROR
    iou_loss = -(iou.log() * is_regressed).sum() / is_regressed.sum().clamp(min=1)
    decay = torch.exp(-((log2_scale_errors / QUALITY_DECAY_LOG2_SCALE_ERROR) ** 4) / 2)
    quality = iou.detach() * decay.clamp(min=1e-6)
    return iou_loss + 2 * functional.binary_cross_entropy_with_logits(quality_logits, quality)


def _compute_area(edge_distances: Tensor) -> Tensor:
    return (edge_distances[:, :2] + edge_distances[:, 2:]).prod(dim=1)
