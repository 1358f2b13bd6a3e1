"""Filter scores, pruning and widening."""

from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from support.builders.networks import create_random_paper_network
from support.builders.synthetic_clips import TINY_PAPER_SHAPE

from drci_ros.core.errors import SettingError
from drci_ros.networks.loading import create_network
from drci_ros.training.checkpoints import load_network
from drci_ros.training.data.augmentation import TrainingBatch
from drci_ros.training.filter_groups import PAPER_GROUPS, list_filter_groups
from drci_ros.training.initialisation import copy_into_wider_network
from drci_ros.training.losses import compute_paper_loss_terms
from drci_ros.training.pruning import (
    compute_pruned_shape,
    prune_network,
    score_filters,
    select_top_filters,
)
from drci_ros.training.recipe import LossSettings, PruningSettings
from drci_ros.training.reconstruction import eliminate_channels, measure_hessians


@pytest.fixture
def network():
    return create_random_paper_network()


@pytest.fixture
def batch():
    torch.manual_seed(1)
    template, search = torch.randn(2, 3, 127, 127), torch.randn(2, 3, 303, 303)
    box, is_visible = torch.tensor([[5.0, -9, 60, 40], [20, 3, 30, 70]]), torch.tensor([True, True])
    return TrainingBatch(template, template, search, box, is_visible, torch.arange(2))


@pytest.fixture
def fast_network():
    return load_network("fast")[0]


@pytest.fixture
def fast_batch(batch):
    template, search = torch.randn(2, 3, 80, 80), torch.randn(2, 3, 160, 160)
    return batch._replace(template=template, positive_template=template, search=search)


def compute_outputs(network, batch):
    features = network.extract_features(batch.template)
    logits, edge_distances = network(batch.search, network.encode_template(features))
    return logits, edge_distances, network.compute_embedding(features)


def assert_outputs_match(actual_network, expected_network, batch):
    actual, expected = (compute_outputs(each, batch) for each in (actual_network, expected_network))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def scale_channels(network, layer_name, factors):
    return network.get_submodule(layer_name).register_forward_hook(
        lambda _, __, feature_maps: feature_maps * factors[:, None, None]
    )


def test_pruned_network_matches_masked_original(network, batch):
    scores = {group: torch.rand(TINY_PAPER_SHAPE[group.width_field]) for group in PAPER_GROUPS}
    shape = compute_pruned_shape(network, PruningSettings("rank", 0.8, 0.7, 0.6), {"reg2": 4})
    pruned_network = prune_network(network, select_top_filters(scores, shape))
    widths = pruned_network.shape
    assert (widths.conv3, widths.neck, widths.cls2, widths.reg2) == (4, 2, 3, 4)
    unmasked_logits = compute_outputs(network, batch)[0]
    for group, values in scores.items():
        min_kept_score = values.sort().values[-getattr(shape, group.width_field)]
        for producer in group.producers:
            scale_channels(network, producer, values >= min_kept_score)
    assert_outputs_match(pruned_network, network, batch)
    assert (compute_outputs(pruned_network, batch)[0] - unmasked_logits).abs().max() > 0.1


@pytest.mark.parametrize(
    "group", [PAPER_GROUPS[index] for index in (2, 5, -1)], ids=lambda group: group.width_field
)
def test_fisher_score_matches_squared_finite_differences(network, batch, group):
    scores = score_filters(network, [batch], "fisher", LossSettings())[group]
    channel = int(scores.argmax())
    network.double()

    def compute_pair_loss(pair_index, perturbation):
        factors = torch.ones(len(scores), dtype=torch.double)
        factors[channel] += perturbation
        columns = [column[pair_index : pair_index + 1] for column in batch]
        pair = TrainingBatch(*(column.double() for column in columns[:4]), *columns[4:])
        with scale_channels(network, group.producers[0], factors), torch.no_grad():
            logits, edge_distances, _ = compute_outputs(network, pair)
        terms = compute_paper_loss_terms(
            logits, edge_distances, pair.box, pair.is_target_visible, network.shape.geometry
        )
        return float((terms.sums / terms.counts)[:3] @ torch.tensor([1.0, 3, 1]).double())

    gradients = [
        (compute_pair_loss(index, 1e-6) - compute_pair_loss(index, -1e-6)) / 2e-6
        for index in range(2)
    ]
    assert scores[channel].item() == pytest.approx(np.mean(np.square(gradients)) / 2, rel=0.01)


def test_rank_score_is_mean_matrix_rank(network, batch):
    # Vertical stripes give feature maps of rank 1, noise full rank, and an inactive filter rank 0.
    batch.search[0] = batch.search[0, :, :1]
    network.trunk.conv2[1].bias.data[3] = -1e6
    scores = score_filters(network, [batch], "rank", LossSettings())
    assert scores[PAPER_GROUPS[0]].tolist() == pytest.approx([(1 + 147) / 2] * 6, abs=1)
    assert scores[PAPER_GROUPS[1]][3] == 0


@pytest.mark.parametrize(("kernel1", "kernel2"), [(11, 5), (7, 3), (3, 1)])
def test_widened_network_matches_original(batch, kernel1, kernel2):
    network = create_random_paper_network(kernel1=kernel1, kernel2=kernel2)
    shape = {name: width + 3 for name, width in asdict(network.shape).items()}
    shape |= {"kernel1": 11, "kernel2": 5}
    wider_network = copy_into_wider_network(network, create_network("paper", shape)).eval()
    assert_outputs_match(wider_network, network, batch)
    with pytest.raises(SettingError, match="only pruning shrinks"):
        copy_into_wider_network(wider_network, network)


def test_pruning_rejects_invalid_shape_and_method(network):
    with pytest.raises(SettingError, match="conv1 from 6 filters to 7"):
        compute_pruned_shape(network, PruningSettings(), {"conv1": 7})
    with pytest.raises(SettingError, match="obs needs the `fast` network"):
        compute_pruned_shape(network, PruningSettings("obs"), {})
    with pytest.raises(SettingError, match=r"cannot change shape\.rounds from 3"):
        compute_pruned_shape(create_network("fast", {}), PruningSettings(), {"rounds": 2})


def test_fast_ratios_give_multiples_of_16():
    shape = compute_pruned_shape(create_network("fast", {}), PruningSettings("obs", 0.2), {})
    assert (shape.conv1, shape.block6, shape.refine, shape.reg) == (16, 80, 128, 64)


@pytest.mark.parametrize("method", ["fisher", "rank"])
def test_pruned_fast_network_matches_masked_original(fast_network, fast_batch, method):
    shape = compute_pruned_shape(fast_network, PruningSettings(method), {})
    scores = score_filters(fast_network, [fast_batch], method, LossSettings())
    kept_indices = select_top_filters(scores, shape)
    pruned_network = prune_network(fast_network, kept_indices)
    assert pruned_network.shape == shape
    for group in list_filter_groups(shape):
        mask = torch.zeros(len(scores[group])).index_fill(0, kept_indices[group], 1)
        scale_channels(fast_network, group.producers[0], mask)
    assert_outputs_match(pruned_network, fast_network, fast_batch)


@pytest.mark.parametrize(
    ("width_field", "layer_name"), [("conv3", "trunk.2"), ("conv4", "trunk.3"), ("reg", "reg.1")]
)
def test_obs_removes_redundant_channel_without_changing_outputs(
    fast_network, fast_batch, width_field, layer_name
):
    # Channel 1 is a multiple of channel 0, so the consumer can reconstruct one from the other.
    convolution, batch_norm, _ = fast_network.get_submodule(layer_name)
    for tensor in (convolution.weight, *batch_norm.state_dict().values()):
        if tensor.ndim:
            tensor.data[1] = tensor.data[0]
    batch_norm.weight.data[1] *= 2
    batch_norm.bias.data[1] *= 2
    expected = compute_outputs(fast_network, fast_batch)
    width = getattr(fast_network.shape, width_field) - 1
    shape = replace(fast_network.shape, **{width_field: width})
    hessians = measure_hessians(fast_network, [fast_batch])
    pruned_network = prune_network(fast_network, eliminate_channels(fast_network, hessians, shape))
    assert pruned_network.shape == shape
    actual = compute_outputs(pruned_network, fast_batch)
    torch.testing.assert_close(actual, expected, atol=0.05, rtol=0)
