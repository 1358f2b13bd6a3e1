"""Compares each loss with a scalar, cell-by-cell implementation of its equation."""

import math
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from drci_ros.networks.fast import FastShape
from drci_ros.networks.paper import PaperShape
from drci_ros.training.checkpoints import load_network
from drci_ros.training.clicks.trainer import compute_click_loss
from drci_ros.training.data.augmentation import TrainingBatch
from drci_ros.training.distributed import DistributedContext
from drci_ros.training.losses import (
    LossTerms,
    compute_contrastive_loss,
    compute_fast_loss_terms,
    compute_paper_loss_terms,
)
from drci_ros.training.objective import StudentOutputs, compute_total_loss
from drci_ros.training.recipe import LossSettings

SEEDS = st.integers(0, 2**16)


def compute_sigmoid(logit):
    return 1 / (1 + math.exp(-logit))


def compute_kl_divergence(label, prediction):
    outcomes = ((label, prediction), (1 - label, 1 - prediction))
    return sum(p * math.log(p / q) for p, q in outcomes if p > 0)


def compute_areas(a, b):
    """Returns the intersection, union and enclosing areas of two boxes given by their corners."""
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    intersection = max(0, width) * max(0, height)
    union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - intersection
    enclosing = (max(a[2], b[2]) - min(a[0], b[0])) * (max(a[3], b[3]) - min(a[1], b[1]))
    return intersection, union, enclosing


def sample_criterion_inputs(seed, cell_count):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (3, 2, cell_count, cell_count))
    edge_distances = rng.uniform(2, 50, (3, 4, cell_count, cell_count))
    box = np.hstack([rng.uniform(-50, 50, (3, 2)), rng.uniform(12, 90, (3, 2))])
    return logits, edge_distances, box, np.array([True, False, True])


def iterate_cells(inputs, first_position, stride):
    """Yields each cell's position, score, quality, predicted box, true box and visibility."""
    logits, edge_distances, box, is_visible = inputs
    for pair, row, column in product(*map(range, logits[:, 0].shape)):
        x, y = first_position + stride * column, first_position + stride * row
        centre_x, centre_y, w, h = box[pair]
        left, top, right, bottom = edge_distances[pair, :, row, column]
        predicted_box = (x - left, y - top, x + right, y + bottom)
        true_box = (centre_x - w / 2, centre_y - h / 2, centre_x + w / 2, centre_y + h / 2)
        score, quality = map(compute_sigmoid, logits[pair, :, row, column])
        yield (x, y), score, quality, predicted_box, true_box, is_visible[pair]


def compute_mean_losses(criterion, inputs, geometry):
    terms = criterion(*map(torch.from_numpy, inputs), geometry)
    return (terms.sums / terms.counts.clamp(min=1))[:3].tolist()


@settings(max_examples=15)
@given(SEEDS)
def test_paper_losses_match_equations(seed):
    inputs, sums, positive_count = sample_criterion_inputs(seed, 17), np.zeros(3), 0
    # The first cell is at pixel 87, and the crop's centre at 151.
    cells = iterate_cells(inputs, 87 - 151, 8)
    for (x, y), score, quality, predicted_box, true_box, is_visible in cells:
        left, top = x - true_box[0], y - true_box[1]
        right, bottom = true_box[2] - x, true_box[3] - y
        is_inside = min(left, top, right, bottom) > 0
        if is_inside and is_visible:
            positive_count += 1
            intersection, union, _ = compute_areas(predicted_box, true_box)
            centredness = math.sqrt(
                min(left, right) * min(top, bottom) / (max(left, right) * max(top, bottom))
            )
            sums[0] -= 0.25 * (1 - score) ** 2 * math.log(score)
            sums[1] -= math.log(intersection / union)
            sums[2] += compute_kl_divergence(centredness, quality)
        elif is_inside or is_visible:
            sums[0] -= 0.75 * score**2 * math.log(1 - score)
    actual = compute_mean_losses(compute_paper_loss_terms, inputs, PaperShape().geometry)
    assert actual == pytest.approx(sums / positive_count, rel=1e-5)


@settings(max_examples=15)
@given(SEEDS)
def test_fast_losses_match_equations(seed):
    inputs, sums, counts = sample_criterion_inputs(seed, 10), np.zeros(3), np.zeros(3)
    cells = iterate_cells(inputs, 8 - 80, 16)
    for position, score, quality, predicted_box, true_box, is_visible in cells:
        squared_radius = sum(
            ((coordinate - (low + high) / 2) / max(0.3 * (high - low), 12)) ** 2
            for coordinate, low, high in zip(position, true_box[:2], true_box[2:], strict=True)
        )
        is_regressed = is_visible and squared_radius <= 3
        if is_visible and squared_radius <= 1:
            sums[0] -= (1 - score) ** 2 * math.log(score)
            counts[0] += 1
        else:
            sums[0] -= (0.15 if is_regressed else 1) * score**2 * math.log(1 - score)
        if is_regressed:
            intersection, union, enclosing = compute_areas(predicted_box, true_box)
            giou = intersection / union - (enclosing - union) / enclosing
            edge_error = np.abs(np.subtract(predicted_box, true_box)).mean() / 160
            weight = math.exp(-0.7 * squared_radius)
            sums[1] += weight * (1 - giou + 2.5 * edge_error)
            sums[2] += compute_kl_divergence(intersection / union, quality)
            counts[1:] += weight, 1
    actual = compute_mean_losses(compute_fast_loss_terms, inputs, FastShape().geometry)
    assert actual == pytest.approx(sums / np.maximum(counts, 1), rel=1e-5)


@pytest.mark.parametrize(
    ("criterion", "shape"),
    [(compute_paper_loss_terms, PaperShape()), (compute_fast_loss_terms, FastShape())],
)
def test_batch_without_visible_target_has_finite_gradients(criterion, shape):
    inputs = sample_criterion_inputs(0, shape.geometry.cells)
    logits, edge_distances, box, is_visible = map(torch.from_numpy, inputs)
    logits.requires_grad_()
    edge_distances.requires_grad_()
    terms = criterion(logits, edge_distances, box, torch.zeros_like(is_visible), shape.geometry)
    terms.sums.sum().backward()
    assert terms.counts.tolist() == [0] * 4
    assert logits.grad[:, 0].max() > 0
    assert not edge_distances.grad.any()


@given(SEEDS, st.lists(st.integers(0, 5), min_size=1, max_size=6))
def test_contrastive_loss_matches_equation(seed, pair_target_ids):
    target_ids = pair_target_ids * 2
    embeddings = np.random.default_rng(seed).normal(size=(len(target_ids), 8))
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    anchor_losses = []
    for anchor_index, anchor in enumerate(embeddings):
        exponentials = {
            index: math.exp(anchor @ embedding / 0.5)
            for index, embedding in enumerate(embeddings)
            if index != anchor_index
        }
        positive_probabilities = [
            exponential / sum(exponentials.values())
            for index, exponential in exponentials.items()
            if target_ids[index] == target_ids[anchor_index]
        ]
        anchor_losses.append(-np.log(positive_probabilities).mean())
    actual = compute_contrastive_loss(torch.from_numpy(embeddings), torch.tensor(target_ids), 0.5)
    assert actual.item() == pytest.approx(np.mean(anchor_losses))


def test_contrastive_embedding_is_unit_vector():
    network = load_network("fast")[0]
    embeddings = network.compute_embedding(network.extract_features(torch.randn(3, 3, 80, 80)))
    torch.testing.assert_close(embeddings.norm(dim=1), torch.ones(3))


def test_total_loss_uses_published_weights():
    terms = LossTerms(torch.tensor([2.0, 4, 10, 1]), torch.tensor([2.0, 2, 2, 2]))
    outputs = StudentOutputs(None, None, torch.eye(4)[[0] * 6], None, None)
    batch = TrainingBatch(*[None] * 5, target_ids=torch.arange(3))
    context = DistributedContext(torch.device("cpu"))
    loss, _ = compute_total_loss(outputs, terms, torch.zeros(()), batch, LossSettings(), context)
    # The contrastive loss of 2N identical embeddings is ln(2N - 1).
    assert loss.item() == pytest.approx(1 + 3 * 2 + 5 + 0.1 * math.log(5))


def test_click_loss_raises_quality_only_for_accurate_box_at_correct_scale():
    true_distances = torch.full((1, 4), 0.25)

    def is_quality_raised(edge_distances, log2_scale_error):
        logit = torch.zeros(1, requires_grad=True)
        scale_errors = torch.tensor([log2_scale_error])
        compute_click_loss(logit, edge_distances, true_distances, scale_errors).backward()
        return logit.grad.item() < 0

    assert is_quality_raised(true_distances, 0.2)
    assert not is_quality_raised(true_distances, 2.0)
    assert not is_quality_raised(true_distances / 2, 0.2)
