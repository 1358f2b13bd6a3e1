"""The click network: predicts the box of the object at a crop's centre, and that box's quality."""

import torch
from torch import Tensor, nn

from drci_ros.networks.blocks import create_conv_block
from drci_ros.networks.fast import FEATURE_CHANNELS, STRIDE
from drci_ros.networks.siamese import RGB_MEAN, RGB_STANDARD_DEVIATION

FROZEN_BLOCK_COUNT = 8
REDUCED_CHANNELS = 24
HIDDEN_FEATURE_COUNT = 128
TYPICAL_EDGE_DISTANCE = 0.2  # A fraction of the crop's side.


class ClickNetwork(nn.Module):
    """Reuses the blocks of a `fast` backbone, and freezes the first `FROZEN_BLOCK_COUNT`."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: nn.Sequential, side: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(RGB_MEAN).view(1, 3, 1, 1))
        self.register_buffer("deviation", torch.tensor(RGB_STANDARD_DEVIATION).view(1, 3, 1, 1))
        blocks = list(backbone)
        self.frozen = nn.Sequential(*blocks[:FROZEN_BLOCK_COUNT]).requires_grad_(False)
        self.tuned = nn.Sequential(*blocks[FROZEN_BLOCK_COUNT:])
        self.head = nn.Sequential(
            create_conv_block(FEATURE_CHANNELS, REDUCED_CHANNELS),
            nn.Flatten(),
            nn.Linear(REDUCED_CHANNELS * (side // STRIDE) ** 2, HIDDEN_FEATURE_COUNT, bias=False),
            nn.BatchNorm1d(HIDDEN_FEATURE_COUNT),
            nn.ReLU(),
            nn.Linear(HIDDEN_FEATURE_COUNT, 5),
        )

    def extract_features(self, crops: Tensor) -> Tensor:
        """Runs the frozen blocks on uint8 RGB `crops` of shape (batch, side, side, 3)."""
        images = crops.float().permute(0, 3, 1, 2)
        features: Tensor = self.frozen((images - self.mean) / self.deviation)
        return features

    def predict_edge_distances(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the quality logit, and distances (left, top, right, bottom) in crop sides."""
        outputs = self.head(self.tuned(features))
        return outputs[:, 0], TYPICAL_EDGE_DISTANCE * outputs[:, 1:].clamp(-4, 2).exp()

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        logits, edge_distances = self.predict_edge_distances(self.extract_features(crops))
        return logits.sigmoid(), edge_distances
