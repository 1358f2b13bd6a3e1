"""GPTQ weight rounding."""

import torch
from torch import nn

from drci_ros.networks.blocks import create_conv_block
from drci_ros.training.export.gptq import MAX_LEVEL, round_weights


def test_weights_are_on_levels_with_less_error_than_round_to_nearest():
    torch.manual_seed(0)
    module = nn.Sequential(create_conv_block(8, 16, 3, relu=False)).eval().requires_grad_(False)
    inputs = torch.randn(20, 1, 9, 9) + 0.1 * torch.randn(20, 8, 9, 9) + 1
    expected, weights = module(inputs), module[0][0].weight.clone()
    scale = weights.abs().amax((1, 2, 3), keepdim=True) / MAX_LEVEL
    module[0][0].weight.copy_((weights / scale).round() * scale)
    round_to_nearest_error = (module(inputs) - expected).std()
    module[0][0].weight.copy_(weights)
    round_weights(module, [(inputs,)])
    levels = module[0][0].weight / scale
    torch.testing.assert_close(levels, levels.round(), atol=1e-3, rtol=0)
    assert (module(inputs) - expected).std() < round_to_nearest_error / 2
