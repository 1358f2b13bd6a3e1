"""The network interface that training, export and the CUDA backend depend on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from drci_ros.core.settings import Settings
from drci_ros.networks.crop_geometry import CropGeometry

EMBEDDING_DIMENSION = 128

# Every network takes RGB, standardised with ImageNet's statistics.
RGB_MEAN = (123.675, 116.28, 103.53)
RGB_STANDARD_DEVIATION = (58.395, 57.12, 57.375)


@dataclass(frozen=True)
class NetworkShape(Settings, ABC):
    """The hyperparameters of an architecture."""

    @property
    @abstractmethod
    def geometry(self) -> CropGeometry: ...


class SiameseNetwork(nn.Module, ABC):
    """A network that locates a template in a search crop.

    Submodule names are tensor names in checkpoints, so they cannot change. `trunk` is the backbone,
    `cls` and `reg` are the classification and regression branches, and `project` is the projection
    head of the embedding.

    Attributes:
        name: The architecture's name in recipes and model files.
        stem: The submodule path of the first convolution.
        feature_width: The number of channels that `extract_features` returns.
    """

    name: ClassVar[str]
    stem: ClassVar[str]
    shape: NetworkShape
    feature_width: int

    @abstractmethod
    def extract_features(self, crops: Tensor) -> Tensor:
        """Returns the backbone's feature map, centred on the crop, for either type of crop."""

    @abstractmethod
    def encode_template(self, backbone_features: Tensor) -> Tensor:
        """Returns the template features, which search features are correlated with."""

    @abstractmethod
    def compute_embedding(self, backbone_features: Tensor) -> Tensor:
        """Returns a template's unit vector for the contrastive (DRL) loss. Tracking omits it."""

    @abstractmethod
    def predict_boxes(
        self, search_features: Tensor, template_features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns each cell's class and quality logits, and its edge distances.

        The distances are to the box's left, top, right and bottom edges, in crop pixels.
        """

    def forward(self, search_crops: Tensor, template_features: Tensor) -> tuple[Tensor, Tensor]:
        return self.predict_boxes(self.extract_features(search_crops), template_features)
