"""ImageNet initialisation, from a temporary Hugging Face Hub cache in offline mode.

imagenet_tensor_shapes.json has the name and shape of every tensor in IMAGENET_MODEL's
model.safetensors at IMAGENET_REVISION.
"""

import json
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants as hub_constants
from safetensors.torch import save_file

from drci_ros.core.errors import ModelError
from drci_ros.training.initialisation import IMAGENET_MODEL, create_initial_network
from drci_ros.training.recipe import Recipe, StartSettings

IMAGENET_REVISION = "331fb803779522b685cf942e15f914fb6741c1eb"
IMAGENET_RECIPE = Recipe((), StartSettings(weights="imagenet"))


@pytest.fixture
def hub_cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(hub_constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub_constants, "HF_HUB_OFFLINE", True)
    return tmp_path


@pytest.fixture
def pretrained_tensors(hub_cache_directory):
    """Caches seeded random tensors with the real checkpoint's names and shapes."""
    shapes = json.loads(Path(__file__).with_name("imagenet_tensor_shapes.json").read_text())
    torch.manual_seed(1)
    # The scalars are batch normalisation's int64 `num_batches_tracked`.
    tensors = {
        name: torch.rand(shape) if shape else torch.randint(1, 10**6, ())
        for name, shape in shapes.items()
    }
    model_directory = hub_cache_directory / f"models--{IMAGENET_MODEL.replace('/', '--')}"
    snapshot_directory = model_directory / "snapshots" / IMAGENET_REVISION
    snapshot_directory.mkdir(parents=True)
    save_file(tensors, snapshot_directory / "model.safetensors")
    (model_directory / "refs").mkdir()
    (model_directory / "refs" / "main").write_text(IMAGENET_REVISION)
    return tensors


def test_imagenet_weights_are_loaded_into_backbone(pretrained_tensors):
    backbone = create_initial_network(IMAGENET_RECIPE)[0].trunk
    for name, tensor in {
        "conv_stem.weight": backbone[0][0].weight,
        "blocks.2.2.dw_mid.conv.weight": backbone[7].body[1][0].weight,
        "blocks.2.5.pw_proj.bn.running_var": backbone[10].body[2][1].running_var,
    }.items():
        assert torch.equal(tensor, pretrained_tensors[name]), name
    for name, tensor in backbone.state_dict().items():
        assert any(torch.equal(tensor, other) for other in pretrained_tensors.values()), name


@pytest.mark.usefixtures("hub_cache_directory")
def test_download_failure_names_model():
    with pytest.raises(ModelError, match=f"cannot download {IMAGENET_MODEL}"):
        create_initial_network(IMAGENET_RECIPE)
