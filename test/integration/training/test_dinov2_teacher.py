"""The DINOv2 teacher. Importing transformers is too slow for a unit test."""

import pytest
import torch
from transformers import Dinov2Config, Dinov2Model

from drci_ros.core.errors import ModelError
from drci_ros.networks.fast import FastShape
from drci_ros.training.distillation import load_teacher


def test_dinov2_teacher_loads_only_safetensors_from_directory(tmp_path):
    config = Dinov2Config(hidden_size=12, num_hidden_layers=1, num_attention_heads=2)
    Dinov2Model(config).save_pretrained(tmp_path)
    teacher = load_teacher(f"dinov2:{tmp_path}", FastShape().geometry)
    crops = torch.zeros(2, 3, 160, 160)
    crops[1, :, 32:48, 112:128] = 3
    features = teacher(crops, cell_count=10, student_stride=16)
    assert features.shape == (2, 12, 10, 10)
    assert (features[1] - features[0]).norm(dim=0).argmax() == 2 * 10 + 7
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(ModelError, match="cannot load the teacher"):
        load_teacher(f"dinov2:{tmp_path}", FastShape().geometry)
