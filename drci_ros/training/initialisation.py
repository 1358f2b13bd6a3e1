"""A run's initial weights: random, ImageNet-pretrained, or from a model or checkpoint."""

from dataclasses import asdict
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from torch import nn

from drci_ros.core.errors import ModelError, SettingError
from drci_ros.inference.tensor_file import read_tensors
from drci_ros.inference.tracking_settings import TrackingSettings, get_settings_class
from drci_ros.networks.fast import FastShape
from drci_ros.networks.loading import create_network
from drci_ros.networks.siamese import SiameseNetwork
from drci_ros.training.checkpoints import load_network
from drci_ros.training.data.geometric import crop_centre
from drci_ros.training.recipe import Recipe

IMAGENET_MODEL = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
# timm's names for the backbone's layers, in order. Each bottleneck has only some of its four parts.
IMAGENET_LAYER_NAMES = (
    "conv_stem",
    "bn1",
    *(
        f"blocks.{stage}.{block}.{layer}"
        for stage in (0, 1)
        for block in (0, 1)
        for layer in ("conv", "bn1")
    ),
    *(
        f"blocks.2.{block}.{submodule}.{layer}"
        for block in range(6)
        for submodule in ("dw_start", "pw_exp", "dw_mid", "pw_proj")
        for layer in ("conv", "bn")
    ),
)


def create_initial_network(recipe: Recipe) -> tuple[SiameseNetwork, TrackingSettings]:
    """Returns the network that `recipe.start` describes, before any pruning. Raises DrciError."""
    start, is_pruning_enabled = recipe.start, recipe.pruning.method != "none"
    torch.manual_seed(start.seed)
    if start.weights in ("random", "imagenet"):
        if is_pruning_enabled:
            raise SettingError(
                f"pruning needs trained weights, but start.weights is {start.weights}"
            )
        network = create_network(start.network, recipe.shape)
        if start.weights == "imagenet":
            load_imagenet_backbone(network)
        return network, get_settings_class(start.network)()
    network, tracking = load_network(start.weights, allow_unfinished=start.unfinished)
    if network.name != start.network:
        raise SettingError(
            f"start.network is {start.network}, but {start.weights} contains {network.name}"
        )
    if is_pruning_enabled:
        return network, tracking
    wider_network = create_network(network.name, {**asdict(network.shape), **recipe.shape})
    return copy_into_wider_network(network, wider_network), tracking


def copy_into_wider_network(source: SiameseNetwork, destination: SiameseNetwork) -> SiameseNetwork:
    """Copies each tensor of `source` into the leading slice of the same tensor of `destination`.

    A smaller kernel is centred in a larger one. The copied filters get zero weights for new input
    channels and kernel positions, so a wider `paper` network initially computes the same function.

    Raises:
        SettingError: If a tensor is missing from `destination`, or is smaller there.
    """
    destination_tensors = destination.state_dict()
    for name, tensor in source.state_dict().items():
        wider = destination_tensors.get(name)
        if wider is None or any(a > b for a, b in zip(tensor.shape, wider.shape, strict=True)):
            raise SettingError(
                f"the recipe's shape is too small for tensor '{name}' of start.weights; "
                "only pruning shrinks a network"
            )
        slices = tuple(map(slice, tensor.shape))
        wider[slices[:1]] = 0
        is_convolution = tensor.ndim == 4
        (crop_centre(wider, tensor.shape[-1]) if is_convolution else wider)[slices] = tensor
    return destination


def load_imagenet_backbone(network: SiameseNetwork) -> None:
    """Loads IMAGENET_MODEL from the Hugging Face Hub into the backbone. Raises DrciError."""
    if network.name != "fast":
        raise SettingError("only `fast` has ImageNet weights; for `paper`, set loss.teacher")
    if changed_names := [
        name
        for name, width in asdict(network.shape).items()
        if name.startswith(("conv", "block")) and width != getattr(FastShape, name)
    ]:
        raise SettingError(f"the ImageNet weights need the default of shape.{changed_names[0]}")
    try:
        path = hf_hub_download(IMAGENET_MODEL, "model.safetensors")
    except Exception as error:  # huggingface_hub's errors have no narrower common base class.
        raise ModelError(f"cannot download {IMAGENET_MODEL}: {error}") from error
    pretrained, _ = read_tensors(Path(path))
    modules = network.get_submodule("trunk").modules()
    for layer, name in zip(
        (module for module in modules if isinstance(module, nn.Conv2d | nn.BatchNorm2d)),
        (name for name in IMAGENET_LAYER_NAMES if f"{name}.weight" in pretrained),
        strict=True,
    ):
        layer.load_state_dict(
            {key: torch.tensor(pretrained[f"{name}.{key}"]) for key in layer.state_dict()}
        )
