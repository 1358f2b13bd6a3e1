"""Creates a network by name, with random or stored weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import ModelError
from drci_ros.networks.fast import FastNetwork, FastShape
from drci_ros.networks.paper import PaperNetwork, PaperShape
from drci_ros.networks.siamese import NetworkShape, SiameseNetwork

NETWORK_CLASSES: dict[str, tuple[Callable[[Any], SiameseNetwork], type[NetworkShape]]] = {
    FastNetwork.name: (FastNetwork, FastShape),
    PaperNetwork.name: (PaperNetwork, PaperShape),
}


def create_network(name: str, shape: Mapping[str, int]) -> SiameseNetwork:
    """Returns a network with random weights. Raises DrciError."""
    if name not in NETWORK_CLASSES:
        raise ModelError(f"this drci_ros has no network called '{name}'; upgrade drci_ros")
    network_class, shape_class = NETWORK_CLASSES[name]
    return network_class(shape_class.from_mapping(shape))


def build_network(
    name: str, shape: Mapping[str, int], weights: Mapping[str, FloatArray]
) -> SiameseNetwork:
    """Returns a network with `weights`, in evaluation mode. Raises DrciError."""
    for key, tensor in weights.items():
        if not np.isfinite(tensor).all():
            raise ModelError(f"the weights '{key}' are not finite")
    network = create_network(name, shape)
    try:
        network.load_state_dict({key: torch.tensor(tensor) for key, tensor in weights.items()})
    except (TypeError, RuntimeError) as error:
        raise ModelError(f"the weights do not fit the network '{name}': {error}") from error
    return network.eval()
