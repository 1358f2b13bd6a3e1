"""Structured Optimal Brain Surgeon (OBS) pruning (Hassibi and Stork, 1993; Kurtic et al., 2023).

It removes the input channel of a convolution that the remaining channels predict best, and refits
the remaining weights by least squares. Unlike an importance score, this accounts for redundancy.
"""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from drci_ros.networks.siamese import NetworkShape, SiameseNetwork
from drci_ros.training.data.augmentation import TrainingBatch
from drci_ros.training.export.gptq import compute_hessian
from drci_ros.training.filter_groups import FilterGroup, list_filter_groups

DAMPING_FRACTION = 1e-4


@torch.no_grad()
def measure_hessians(
    network: SiameseNetwork, batches: Iterable[TrainingBatch]
) -> dict[FilterGroup, Tensor]:
    """Returns the second moments of the inputs of each group's consumer; see `compute_hessian`."""
    network.eval()
    hessians: dict[FilterGroup, Tensor] = {}
    groups = {
        _get_consumer(network, group)[0]: group for group in list_filter_groups(network.shape)
    }

    def accumulate_hessian(convolution: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        assert isinstance(convolution, nn.Conv2d)
        group = groups[convolution]
        hessians[group] = hessians.get(group, 0) + compute_hessian(convolution, arguments[0])[0]

    with ExitStack() as hooks:
        for convolution in groups:
            hooks.enter_context(convolution.register_forward_pre_hook(accumulate_hessian))
        for batch in batches:
            network(batch.search, network.encode_template(network.extract_features(batch.template)))
    return hessians


@torch.no_grad()
def eliminate_channels(
    network: SiameseNetwork, hessians: Mapping[FilterGroup, Tensor], shape: NetworkShape
) -> dict[FilterGroup, Tensor]:
    """Refits the consumers in place to the widths of `shape`. Returns the indices to keep."""
    return {
        group: _refit_convolution(
            *_get_consumer(network, group), hessian, getattr(shape, group.width_field)
        )
        for group, hessian in hessians.items()
    }


def _get_consumer(
    network: SiameseNetwork, group: FilterGroup
) -> tuple[nn.Conv2d, nn.BatchNorm2d | None]:
    (name,) = group.consumers
    layers = {type(layer): layer for layer in network.get_submodule(name).modules()}
    convolution, batch_norm = layers[nn.Conv2d], layers.get(nn.BatchNorm2d)
    assert isinstance(convolution, nn.Conv2d)
    assert isinstance(batch_norm, nn.BatchNorm2d | None)
    return convolution, batch_norm


def _refit_convolution(
    convolution: nn.Conv2d, batch_norm: nn.BatchNorm2d | None, hessian: Tensor, width: int
) -> Tensor:
    """Greedily zeroes the weights of all but `width` input channels, and returns those channels."""
    channel_count, device = convolution.in_channels, hessian.device
    # Centring the inputs leaves their means to the bias.
    mean = hessian[-1, :-1] / hessian[-1, -1]
    covariance = hessian[:-1, :-1] / hessian[-1, -1] - mean.outer(mean)
    damping = DAMPING_FRACTION * covariance.diagonal().mean() + 1e-12
    inverse = torch.linalg.inv(covariance + damping * torch.eye(len(mean), device=device))
    original = convolution.weight.flatten(1).double()
    weights, gains = original.clone(), torch.ones_like(original[:, 0])
    if batch_norm:
        assert batch_norm.running_var is not None
        gains = batch_norm.weight / (batch_norm.running_var + batch_norm.eps).sqrt()

    # Each row has the weight columns of one remaining channel.
    columns = torch.arange(len(mean), device=device).view(channel_count, -1)
    while len(columns) > width:
        blocks = inverse[columns[:, :, None], columns[:, None, :]]
        channel_weights = (weights * gains[:, None]).T[columns]
        errors = (channel_weights * torch.linalg.solve(blocks, channel_weights)).sum(dim=(1, 2))
        index = int(errors.argmin())
        removed = columns[index]
        update = torch.linalg.solve(blocks[index], inverse[removed])
        weights -= weights[:, removed] @ update
        inverse = inverse - inverse[:, removed] @ update
        columns = torch.cat([columns[:index], columns[index + 1 :]])

    bias_change = ((original - weights) @ mean).float()
    convolution.weight.copy_(weights.view(convolution.weight.shape))
    if batch_norm:
        assert batch_norm.running_mean is not None
        batch_norm.running_mean -= bias_change
    else:
        assert convolution.bias is not None
        convolution.bias += bias_change
    return columns[:, 0] // columns.shape[1]
