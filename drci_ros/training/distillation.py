"""Frozen teacher networks for knowledge distillation, of dense features or of outputs."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from drci_ros.core.errors import ModelError, SettingError
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.networks.siamese import SiameseNetwork
from drci_ros.training.checkpoints import load_network
from drci_ros.training.objective import TeacherOutputs, flatten_cells

DINO_PREFIX = "dinov2:"
STUDENT_PIXELS_PER_DINO_PATCH = 16


class Teacher(nn.Module, ABC):
    """Computes target features from the student's search crops.

    Attributes:
        channel_count: The number of feature channels.
        input_side: The side in pixels that the crops are resized to.
        stride: The spacing of the features in pixels of the resized crop.
    """

    channel_count: int
    input_side: int
    stride: int

    @abstractmethod
    def extract_features(self, crops: Tensor) -> Tensor: ...

    @torch.no_grad()
    def forward(self, crops: Tensor, cell_count: int, student_stride: int) -> Tensor:
        """Returns features resampled to the student's centred `cell_count` x `cell_count` grid."""
        resized_crops = functional.interpolate(crops, self.input_side, mode="bilinear")
        features = self.extract_features(resized_crops).float()
        covered_fraction = features.shape[-1] * self.stride / self.input_side
        scale = cell_count * student_stride / crops.shape[-1] / covered_fraction
        transform = (scale * torch.eye(2, 3, device=crops.device)).expand(len(crops), 2, 3)
        grid_shape = [len(crops), 1, cell_count, cell_count]
        grid = functional.affine_grid(transform, grid_shape, align_corners=False)
        return functional.grid_sample(features, grid, "bilinear", "border", align_corners=False)


class TrackerTeacher(Teacher):
    """Another tracker's backbone. Crops are resized to the target scale that it was trained on."""

    def __init__(self, source: str, student_geometry: CropGeometry) -> None:
        super().__init__()
        self.network = load_network(source)[0]
        geometry = self.network.shape.geometry
        self.channel_count, self.stride = self.network.feature_width, geometry.stride
        exact_side = (
            student_geometry.search_side
            * student_geometry.compute_sampling_step(1.0, 1.0)
            / geometry.compute_sampling_step(1.0, 1.0)
        )
        extra_cell_count = round((exact_side - geometry.search_side) / geometry.stride)
        self.input_side = geometry.search_side + extra_cell_count * geometry.stride

    def extract_features(self, crops: Tensor) -> Tensor:
        return self.network.extract_features(crops)


class DinoTeacher(Teacher):
    """DINOv2 (Oquab et al., 2023). `source` is a Hugging Face Hub name or a directory."""

    def __init__(self, source: str, student_geometry: CropGeometry) -> None:
        super().__init__()
        from transformers import Dinov2Model

        try:
            self.network = Dinov2Model.from_pretrained(source, use_safetensors=True)
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot load the teacher '{source}': {error}") from error
        config: Any = self.network.config
        self.channel_count, self.stride = config.hidden_size, config.patch_size
        patch_count = student_geometry.search_side // STUDENT_PIXELS_PER_DINO_PATCH
        self.input_side = patch_count * self.stride

    def extract_features(self, crops: Tensor) -> Tensor:
        patch_tokens: Tensor = self.network(crops).last_hidden_state[:, 1:]
        patch_count = self.input_side // self.stride
        return patch_tokens.mT.reshape(-1, self.channel_count, patch_count, patch_count)


class OutputTeacher(nn.Module):
    """A network that the student imitates cell by cell, usually the student before pruning."""

    def __init__(self, source: str, student: SiameseNetwork) -> None:
        """Raises DrciError."""
        super().__init__()
        self.network = network = load_network(source)[0].eval().requires_grad_(False)
        if (
            network.shape.geometry != student.shape.geometry
            or network.feature_width != student.feature_width
        ):
            raise SettingError(
                f"loss.teacher_target is outputs, but the teacher '{source}' differs from the "
                "student in its crop sizes or its backbone's output channels"
            )

    @torch.no_grad()
    def forward(self, template: Tensor, search: Tensor) -> TeacherOutputs:
        network = self.network
        template_features, search_features = map(network.extract_features, (template, search))
        logits, edge_distances = network.predict_boxes(
            search_features, network.encode_template(template_features)
        )
        backbone_features = flatten_cells(template_features, search_features)
        return TeacherOutputs(logits.float(), edge_distances.float(), backbone_features)


def load_teacher(source: str, student_geometry: CropGeometry) -> Teacher:
    """Loads a model, a checkpoint or `dinov2:NAME`, and freezes it. Raises ModelError."""
    teacher_class = DinoTeacher if source.startswith(DINO_PREFIX) else TrackerTeacher
    teacher = teacher_class(source.removeprefix(DINO_PREFIX), student_geometry)
    return teacher.eval().requires_grad_(False)
