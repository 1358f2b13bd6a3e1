"""Decodes and augments crops at half resolution, which takes about a quarter of the time."""

from dataclasses import replace

from torch import Tensor
from torch.nn import functional

from drci_ros.core.errors import SettingError
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.training.data.augmentation import TrainingBatch


def halve_geometry(geometry: CropGeometry) -> CropGeometry:
    """Returns the geometry of every second pixel, from the first to the last. Raises DrciError."""
    if geometry.template_side % 2 == 0 or geometry.search_side % 2 == 0:
        raise SettingError("sampling.half_resolution needs crops with odd sides, as `paper` has")
    template_side = (geometry.template_side + 1) // 2
    return replace(
        geometry,
        template_side=template_side,
        search_side=(geometry.search_side + 1) // 2,
        stride=geometry.stride // 2,
        context=geometry.context * 2 * template_side / geometry.template_side,
    )


def upsample_batch(batch: TrainingBatch) -> TrainingBatch:
    """Converts a batch of the halved geometry to the original geometry."""
    return batch._replace(
        template=_upsample_crops(batch.template),
        positive_template=_upsample_crops(batch.positive_template),
        search=_upsample_crops(batch.search),
        box=2 * batch.box,
    )


def _upsample_crops(crops: Tensor) -> Tensor:
    side = 2 * crops.shape[-1] - 1
    upsampled: Tensor = functional.interpolate(crops, side, mode="bilinear", align_corners=True)
    return upsampled
