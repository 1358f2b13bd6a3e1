"""The `paper` network: SiamFC++ on AlexNet (Xu et al., 2020), with any number of filters."""

import math
from collections import OrderedDict
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from drci_ros.core.errors import SettingError
from drci_ros.core.settings import define_setting
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.networks.siamese import EMBEDDING_DIMENSION, NetworkShape, SiameseNetwork

STRIDE = 8
TEMPLATE_SIDE_CELLS = 6
FILTER_LIMITS = (1, 1024)
KERNEL1_SIZE = 11
KERNEL2_SIZE = 5


@dataclass(frozen=True)
class PaperShape(NetworkShape):
    """The size of each layer. The defaults give the unpruned network."""

    conv1: int = define_setting("Filters in backbone layer 1", 96, FILTER_LIMITS)
    conv2: int = define_setting("Filters in backbone layer 2", 256, FILTER_LIMITS)
    conv3: int = define_setting("Filters in backbone layer 3", 384, FILTER_LIMITS)
    conv4: int = define_setting("Filters in backbone layer 4", 384, FILTER_LIMITS)
    conv5: int = define_setting("Filters in backbone layer 5", 256, FILTER_LIMITS)
    neck: int = define_setting("Filters in each of the four neck layers", 256, FILTER_LIMITS)
    cls1: int = define_setting("Filters in classification tower layer 1", 256, FILTER_LIMITS)
    cls2: int = define_setting("Filters in classification tower layer 2", 256, FILTER_LIMITS)
    cls3: int = define_setting("Filters in classification tower layer 3", 256, FILTER_LIMITS)
    reg1: int = define_setting("Filters in regression tower layer 1", 256, FILTER_LIMITS)
    reg2: int = define_setting("Filters in regression tower layer 2", 256, FILTER_LIMITS)
    reg3: int = define_setting("Filters in regression tower layer 3", 256, FILTER_LIMITS)
    kernel1: int = define_setting(
        "Kernel size of backbone layer 1", KERNEL1_SIZE, (3, KERNEL1_SIZE)
    )
    kernel2: int = define_setting(
        "Kernel size of backbone layer 2", KERNEL2_SIZE, (1, KERNEL2_SIZE)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, size in (("kernel1", self.kernel1), ("kernel2", self.kernel2)):
            if size % 2 == 0:
                raise SettingError(f"{name} is {size}; expected an odd number")

    @property
    def geometry(self) -> CropGeometry:
        return CropGeometry(
            127, 303, 17, STRIDE, context=1.0, trim=0, margin=0.5, mean_padding=True
        )


class PaperNetwork(SiameseNetwork):
    name = "paper"
    stem = "trunk.conv1.0"

    def __init__(self, shape: PaperShape) -> None:
        super().__init__()
        self.shape = shape
        self.feature_width = shape.conv5
        self.trunk = _create_alexnet_backbone(shape)
        self.cls = TaskBranch(shape.conv5, shape.neck, (shape.cls1, shape.cls2, shape.cls3))
        self.reg = TaskBranch(shape.conv5, shape.neck, (shape.reg1, shape.reg2, shape.reg3))
        self.outputs = PredictionHead(shape.cls3, shape.reg3)
        self.project = nn.Sequential(
            nn.Linear(shape.conv5 * TEMPLATE_SIDE_CELLS**2, EMBEDDING_DIMENSION), nn.ReLU()
        )

    def extract_features(self, crops: Tensor) -> Tensor:
        features: Tensor = self.trunk(crops)
        return features

    def encode_template(self, backbone_features: Tensor) -> Tensor:
        """Returns correlation kernels of shape (batch, branch, neck filters, 4, 4)."""
        kernels = [branch.template(backbone_features) for branch in (self.cls, self.reg)]
        return torch.stack(kernels, 1)

    def compute_embedding(self, backbone_features: Tensor) -> Tensor:
        return functional.normalize(self.project(backbone_features.flatten(1)).float(), dim=1)

    def predict_boxes(
        self, search_features: Tensor, template_features: Tensor
    ) -> tuple[Tensor, Tensor]:
        class_features = self.cls(search_features, template_features[:, 0])
        box_features = self.reg(search_features, template_features[:, 1])
        logits, edge_distances = self.outputs(class_features, box_features)
        return logits, edge_distances


class TaskBranch(nn.Module):
    """The neck layers, correlation and tower of either classification or regression."""

    def __init__(
        self, in_channels: int, neck_channels: int, tower_channels: tuple[int, int, int]
    ) -> None:
        super().__init__()
        self.template = _create_unpadded_block(in_channels, neck_channels, 3, relu=False)
        self.search = _create_unpadded_block(in_channels, neck_channels, 3, relu=False)
        self.tower = nn.Sequential(
            _create_unpadded_block(neck_channels, tower_channels[0], 3, batch_norm=False),
            _create_unpadded_block(tower_channels[0], tower_channels[1], 3, batch_norm=False),
            _create_unpadded_block(tower_channels[1], tower_channels[2], 3),
        )
        _initialise_convolutions(self, standard_deviation=0.01)
        _initialise_convolutions(self.tower, standard_deviation=0.0001)

    def forward(self, search_features: Tensor, template_features: Tensor) -> Tensor:
        response = correlate_depthwise(self.search(search_features), template_features)
        features: Tensor = self.tower(response)
        return features


class PredictionHead(nn.Module):
    """The output layers for class, quality and box."""

    def __init__(self, class_channels: int, box_channels: int) -> None:
        super().__init__()
        self.target = _create_unpadded_block(class_channels, 1, 1, relu=False)
        self.quality = _create_unpadded_block(class_channels, 1, 1, relu=False)
        self.box = _create_unpadded_block(box_channels, 4, 1, relu=False)
        self.gain = nn.Parameter(torch.ones(1))
        self.offset = nn.Parameter(torch.zeros(1))
        _initialise_convolutions(self, standard_deviation=0.0001)
        # The 1% prior is the batch normalisation's bias. As the convolution's, it would cancel out.
        nn.init.constant_(self.target.get_parameter("1.bias"), -math.log(99))

    def forward(self, class_features: Tensor, box_features: Tensor) -> tuple[Tensor, Tensor]:
        logits = torch.cat([self.target(class_features), self.quality(class_features)], dim=1)
        return logits, STRIDE * (self.gain * self.box(box_features) + self.offset).exp()


def correlate_depthwise(search: Tensor, template: Tensor) -> Tensor:
    """Cross-correlates each channel of `template` with that of `search`, for each batch item."""
    kernels = template.flatten(0, 1)[:, None]
    responses = functional.conv2d(search.flatten(0, 1)[None], kernels, groups=len(kernels))
    return responses.reshape(*search.shape[:2], *responses.shape[2:])


def _create_alexnet_backbone(shape: PaperShape) -> nn.Sequential:
    return nn.Sequential(
        OrderedDict[str, nn.Module](
            crop1=_create_border_crop(KERNEL1_SIZE, shape.kernel1),
            conv1=_create_unpadded_block(3, shape.conv1, shape.kernel1, stride=2),
            pool1=nn.MaxPool2d(3, 2),
            crop2=_create_border_crop(KERNEL2_SIZE, shape.kernel2),
            conv2=_create_unpadded_block(shape.conv1, shape.conv2, shape.kernel2),
            pool2=nn.MaxPool2d(3, 2),
            conv3=_create_unpadded_block(shape.conv2, shape.conv3, 3),
            conv4=_create_unpadded_block(shape.conv3, shape.conv4, 3),
            conv5=_create_unpadded_block(shape.conv4, shape.conv5, 3, relu=False),
        )
    )


def _create_border_crop(full_kernel_size: int, kernel_size: int) -> nn.Module:
    """Makes a smaller kernel compute the same as a full kernel whose outer weights are zero."""
    border = (full_kernel_size - kernel_size) // 2
    return nn.ZeroPad2d(-border) if border else nn.Identity()


def _create_unpadded_block(
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int = 1,
    *,
    batch_norm: bool = True,
    relu: bool = True,
) -> nn.Sequential:
    block = nn.Sequential(nn.Conv2d(in_channels, out_channels, kernel_size, stride))
    if batch_norm:
        block.append(nn.BatchNorm2d(out_channels))
    return block.append(nn.ReLU(inplace=True)) if relu else block


def _initialise_convolutions(module: nn.Module, standard_deviation: float) -> None:
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.weight, std=standard_deviation)
            nn.init.zeros_(layer.get_parameter("bias"))
