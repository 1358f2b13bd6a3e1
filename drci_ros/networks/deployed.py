"""Inference wrappers for a network, from uint8 crops to candidate boxes.

The ONNX graphs are exported from these modules and the CUDA backend runs them, so both backends
share one definition.
"""

import copy

import torch
from torch import Tensor, nn

from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.networks.siamese import RGB_MEAN, RGB_STANDARD_DEVIATION, SiameseNetwork

# From the left, top, right and bottom distances to x, y, width and height.
EDGES_TO_BOX_MATRIX = ((-0.5, 0, 0.5, 0), (0, -0.5, 0, 0.5), (1, 0, 1, 0), (0, 1, 0, 1))
MIN_BOX = (-torch.inf, -torch.inf, 2, 2)


class DeployedModule(nn.Module):
    """A frozen copy of a network that takes unnormalised uint8 BGRA crops, (1, side, side, 4).

    Input normalisation is folded into the stem convolution. ONNX Runtime's fast int8 convolution
    requires four channels. Alpha is always 255, so its weights subtract the mean, which is exact
    even under the stem's zero padding.
    """

    def __init__(self, network: SiameseNetwork) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        stem = self.network.get_submodule(network.stem)
        weight = stem.get_parameter("weight")
        rgb_weight = weight / weight.new_tensor(RGB_STANDARD_DEVIATION).view(1, 3, 1, 1)
        mean = weight.new_tensor(RGB_MEAN).view(1, 3, 1, 1)
        alpha_weight = -(rgb_weight * mean).sum(dim=1, keepdim=True) / 255
        stem.weight = nn.Parameter(torch.cat([rgb_weight.flip(1), alpha_weight], dim=1))
        self.eval().requires_grad_(False)


class TemplateModule(DeployedModule):
    """Encodes a template crop as the template features that `SearchModule` takes."""

    def forward(self, crop: Tensor) -> Tensor:
        return self.network.encode_template(self.network.extract_features(_convert_to_nchw(crop)))


class SearchModule(DeployedModule):
    """Predicts one candidate per cell, as the rows score, x, y, width and height.

    The unit is the crop pixel. x and y are offsets from the crop's centre.
    """

    cell_boxes: Tensor
    edges_to_box: Tensor
    min_box: Tensor

    def __init__(self, network: SiameseNetwork, geometry: CropGeometry) -> None:
        super().__init__(network)
        centres = torch.from_numpy(geometry.compute_cell_centres())
        self.register_buffer("cell_boxes", torch.cat([centres, torch.zeros_like(centres)]))
        self.register_buffer("edges_to_box", torch.tensor(EDGES_TO_BOX_MATRIX))
        self.register_buffer("min_box", torch.tensor(MIN_BOX)[:, None])

    def forward(self, crop: Tensor, template_features: Tensor) -> Tensor:
        logits, edge_distances = self.network(_convert_to_nchw(crop), template_features)
        # The tensors are so small that the number of operators determines the time.
        scores = logits.reshape(2, -1).sigmoid().prod(dim=0, keepdim=True)
        boxes = torch.addmm(self.cell_boxes, self.edges_to_box, edge_distances.reshape(4, -1))
        return torch.cat([scores, boxes.maximum(self.min_box)])


def _convert_to_nchw(crop: Tensor) -> Tensor:
    return crop.float().permute(0, 3, 1, 2)
