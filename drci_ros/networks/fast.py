"""The `fast` network: a MobileNetV4 backbone, rounds of pixel-wise correlation, and dense heads."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from drci_ros.core.errors import SettingError
from drci_ros.core.settings import define_setting
from drci_ros.networks.blocks import InvertedBottleneck, create_conv_block
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.networks.siamese import EMBEDDING_DIMENSION, NetworkShape, SiameseNetwork

STRIDE = 16
FEATURE_CHANNELS = 96
CORRELATION_CHANNELS = 64
MIN_TRIMMED_CELL_COUNT = 6


def _define_width(layer_name: str, default: int) -> Any:
    return define_setting(f"Number of channels of {layer_name}", default, (1, 1024))


@dataclass(frozen=True)
class FastShape(NetworkShape):
    search: int = define_setting("Side of the search crop in pixels", 160, (96, 512))
    rounds: int = define_setting("Number of correlation rounds", 3, (1, 8))
    extra: int = define_setting("Number of blocks added after the backbone", 0, (0, 8))
    conv1: int = _define_width("convolution 1 of the backbone", 32)
    conv2: int = _define_width("convolution 2 of the backbone", 32)
    conv3: int = _define_width("convolution 3 of the backbone", 32)
    conv4: int = _define_width("convolution 4 of the backbone", 96)
    conv5: int = _define_width("convolution 5 of the backbone", 64)
    block1: int = _define_width("the expansion in bottleneck 1 of the backbone", 192)
    block2: int = _define_width("the expansion in bottleneck 2 of the backbone", 192)
    block3: int = _define_width("the expansion in bottleneck 3 of the backbone", 192)
    block4: int = _define_width("the expansion in bottleneck 4 of the backbone", 192)
    block5: int = _define_width("the expansion in bottleneck 5 of the backbone", 192)
    block6: int = _define_width("the expansion in bottleneck 6 of the backbone", 384)
    refine: int = _define_width("the expansion in each correlation round", 192)
    cls: int = _define_width("the classification head's hidden layer", 64)
    reg: int = _define_width("the regression head's hidden layer", 96)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.search % (2 * STRIDE):
            raise SettingError(f"search is {self.search}; expected a multiple of {2 * STRIDE}")

    @property
    def geometry(self) -> CropGeometry:
        cell_count = self.search // STRIDE
        trim = 2 if cell_count >= MIN_TRIMMED_CELL_COUNT + 4 else 1
        return CropGeometry(self.search // 2, self.search, cell_count, STRIDE, 2.0, trim)


class FastNetwork(SiameseNetwork):
    name = "fast"
    stem = "trunk.0.0"

    def __init__(self, shape: FastShape) -> None:
        super().__init__()
        self.shape = shape
        self.feature_width = channels = FEATURE_CHANNELS
        self._distance_scale = shape.search / 8
        template_cell_count = (shape.geometry.template_side // STRIDE) ** 2
        self.trunk = _create_mobilenet_backbone(shape)
        self.extra = nn.Sequential()
        for _ in range(shape.extra):
            self.extra.append(
                InvertedBottleneck(
                    channels, 4 * channels, channels, first_kernel=3, middle_kernel=3
                )
            )
        self.neck = create_conv_block(channels, channels, relu=False)
        self.rounds = nn.ModuleList(
            CorrelationRound(template_cell_count, shape.refine) for _ in range(shape.rounds)
        )
        self.cls = _create_dense_head(3, shape.cls, 2)
        self.reg = _create_dense_head(5, shape.reg, 4)
        self.project = nn.Sequential(nn.Linear(4 * channels, EMBEDDING_DIMENSION), nn.ReLU())
        # Few cells are positive, so the class bias starts low. Extra blocks start as the identity.
        nn.init.constant_(self.cls.get_parameter("2.bias"), -3)
        for block in self.extra:
            nn.init.zeros_(block.get_parameter("body.3.1.weight"))

    def extract_features(self, crops: Tensor) -> Tensor:
        features: Tensor = self.extra(self.trunk(crops))
        return features

    def encode_template(self, backbone_features: Tensor) -> Tensor:
        """Returns unit vectors of shape (batch, rounds, template cells, CORRELATION_CHANNELS)."""
        projections = (layer.get_submodule("template") for layer in self.rounds)
        features = torch.cat([projection(backbone_features) for projection in projections], dim=1)
        cells = _move_channels_last(features).reshape(
            features.shape[0], -1, len(self.rounds), CORRELATION_CHANNELS
        )
        return _normalise_vectors(cells).transpose(1, 2).contiguous()

    def compute_embedding(self, backbone_features: Tensor) -> Tensor:
        pooled = functional.adaptive_avg_pool2d(backbone_features[..., 1:-1, 1:-1], 2)
        return functional.normalize(self.project(pooled.flatten(1)).float(), dim=1)

    def predict_boxes(
        self, search_features: Tensor, template_features: Tensor
    ) -> tuple[Tensor, Tensor]:
        features = self.neck(search_features)
        for layer, round_features in zip(self.rounds, template_features.split(1, 1), strict=True):
            features = layer(features, round_features)
        return self.cls(features), (self.reg(features).float() + 1) * self._distance_scale


class CorrelationRound(nn.Module):
    """Correlates each search cell with each template cell, and adds the result to the features."""

    def __init__(self, template_cell_count: int, hidden_channels: int) -> None:
        super().__init__()
        channels = FEATURE_CHANNELS
        self.template = create_conv_block(channels, CORRELATION_CHANNELS, relu=False)
        self.search = create_conv_block(channels, CORRELATION_CHANNELS, relu=False)
        self.mix = create_conv_block(template_cell_count, channels, relu=False)
        self.refine = InvertedBottleneck(channels, hidden_channels, channels, middle_kernel=5)

    def forward(self, features: Tensor, template_features: Tensor) -> Tensor:
        """`template_features` is (batch, 1, template cells, CORRELATION_CHANNELS)."""
        batch_size, _, height, width = features.shape
        cells = _move_channels_last(self.search(features)).reshape(
            batch_size, 1, height * width, -1
        )
        similarity = _normalise_vectors(cells) @ template_features.mT
        similarity_maps = similarity.view(batch_size, height, width, -1).permute(0, 3, 1, 2)
        refined_features: Tensor = self.refine(features + self.mix(similarity_maps))
        return refined_features


def _create_mobilenet_backbone(shape: FastShape) -> nn.Sequential:
    """Returns MobileNetV4-small, truncated at stride 16."""
    channels = FEATURE_CHANNELS
    return nn.Sequential(
        create_conv_block(3, shape.conv1, 3, 2),
        create_conv_block(shape.conv1, shape.conv2, 3, 2),
        create_conv_block(shape.conv2, shape.conv3),
        create_conv_block(shape.conv3, shape.conv4, 3, 2),
        create_conv_block(shape.conv4, shape.conv5),
        InvertedBottleneck(
            shape.conv5, shape.block1, channels, first_kernel=5, middle_kernel=5, stride=2
        ),
        *(
            InvertedBottleneck(channels, width, channels, middle_kernel=3)
            for width in (shape.block2, shape.block3, shape.block4, shape.block5)
        ),
        InvertedBottleneck(channels, shape.block6, channels, first_kernel=3),
    )


def _create_dense_head(kernel_size: int, hidden_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        create_conv_block(FEATURE_CHANNELS, FEATURE_CHANNELS, kernel_size, depthwise=True),
        create_conv_block(FEATURE_CHANNELS, hidden_channels),
        nn.Conv2d(hidden_channels, out_channels, 1),
    )


def _move_channels_last(features: Tensor) -> Tensor:
    """Returns the layout that int8 convolutions have, so that the exported graph has no copy."""
    return features.float().permute(0, 2, 3, 1)


def _normalise_vectors(vectors: Tensor) -> Tensor:
    """L2-normalises the last axis. The int8 export fuses this expression into one operator."""
    unit_vectors: Tensor = vectors / vectors.norm(dim=-1, keepdim=True).clamp(min=1e-12)
    return unit_vectors
