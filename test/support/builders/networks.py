"""Builds small torch networks for the training tests."""

import torch
from support.builders.synthetic_clips import TINY_PAPER_SHAPE

from drci_ros.networks.loading import create_network


def create_random_paper_network(**shape):
    """Returns a tiny `paper` network in which every layer affects the output, as after training."""
    torch.manual_seed(0)
    network = create_network("paper", TINY_PAPER_SHAPE | shape)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.reset_parameters()
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.uniform_(layer.bias, -0.5, 0.5)
    with torch.no_grad():
        template_features = network.extract_features(torch.randn(2, 3, 127, 127))
        network(torch.randn(2, 3, 303, 303), network.encode_template(template_features))
    return network.eval()
