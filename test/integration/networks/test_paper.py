import numpy as np
import pytest
import torch
from support.builders.synthetic_clips import TINY_PAPER_SHAPE

from drci_ros.networks.loading import create_network
from drci_ros.networks.paper import correlate_depthwise
from drci_ros.training.checkpoints import load_network
from drci_ros.training.pruning import compute_pruned_shape
from drci_ros.training.recipe import PruningSettings, read_recipe


def count_parameters(network):
    """Excludes the DRL projection head, which the paper does not count."""
    weights = (weight for name, weight in network.named_parameters() if "project" not in name)
    return sum(weight.numel() for weight in weights)


@pytest.fixture(scope="module")
def unpruned_network():
    return create_network("paper", {})


@pytest.mark.parametrize(
    ("keep_ratios", "expected_count"),
    [
        ((1, 1, 1), 9_655_380),
        ((0.8, 0.7, 0.6), 5_048_909),
        ((0.6, 0.6, 0.6), 3_461_819),
        ((0.7, 0.5, 0.3), 3_047_585),
        ((0.3, 0.5, 0.7), 2_261_459),
    ],
)
def test_pruned_parameter_count(unpruned_network, keep_ratios, expected_count):
    shape = compute_pruned_shape(unpruned_network, PruningSettings("fisher", *keep_ratios), {})
    assert count_parameters(type(unpruned_network)(shape)) == expected_count


@pytest.mark.parametrize(
    ("name", "expected_count"), [("drci", 5_048_909), ("p-siamfcpp", 7_489_986)]
)
def test_recipes_prune_to_the_published_parameter_counts(
    repository_root, unpruned_network, name, expected_count
):
    recipe = read_recipe(repository_root / "training" / "paper" / f"{name}.yaml")
    assert (
        count_parameters(
            type(unpruned_network)(
                compute_pruned_shape(unpruned_network, recipe.pruning, recipe.shape)
            )
        )
        == expected_count
    )


def test_shipped_model_has_the_published_parameter_count():
    assert count_parameters(load_network("paper")[0]) == 5_048_909


def test_receptive_field_centre_matches_the_cell_centre():
    network = create_network("paper", TINY_PAPER_SHAPE).eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.constant_(layer.weight, 1 / layer.weight[0].numel())
            torch.nn.init.zeros_(layer.bias)
    network.trunk.pool1 = network.trunk.pool2 = torch.nn.AvgPool2d(3, 2)
    search = torch.ones(1, 3, 303, 303, requires_grad=True)
    logits, _ = network(
        search, network.encode_template(network.extract_features(torch.ones(1, 3, 127, 127)))
    )
    logits[0, 0, 2, 11].backward()
    rows, columns = np.nonzero(search.grad[0, 0].numpy())
    expected = network.shape.geometry.compute_cell_centres()[:, 2 * 17 + 11] + 151
    assert [columns.mean(), rows.mean()] == expected.tolist() == [87 + 8 * 11, 87 + 8 * 2]


def test_depthwise_correlation_keeps_batch_items_and_channels_separate():
    search, template = torch.randn(2, 3, 6, 6), torch.randn(2, 3, 4, 4)
    windows = search.unfold(2, 4, 1).unfold(3, 4, 1)
    expected = (windows * template[:, :, None, None]).sum(dim=(4, 5))
    torch.testing.assert_close(correlate_depthwise(search, template), expected)
