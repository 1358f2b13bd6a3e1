"""Augments rows of a pair pool into a batch on their device, without host synchronisation."""

from typing import NamedTuple

import torch
from torch import Tensor

from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.networks.siamese import RGB_MEAN, RGB_STANDARD_DEVIATION
from drci_ros.training.data import clutter
from drci_ros.training.data.geometric import (
    AugmentedCrop,
    TargetPose,
    crop_centre,
    render_crop,
    sample_poses,
)
from drci_ros.training.data.photometric import (
    apply_photometric_augmentation,
    sample_photometric_parameters,
)
from drci_ros.training.data.pool import PairPool
from drci_ros.training.data.random_generator import BatchRandomGenerator, reshape_per_image
from drci_ros.training.recipe import AugmentationSettings

FULL_OCCLUSION_PROBABILITY = 0.04
# A negative pair uses the search crop this many rows earlier. Adjacent rows exchange distractors.
NEGATIVE_ROW_OFFSET = 3


class TrainingBatch(NamedTuple):
    """Standardised crops and their labels.

    Attributes:
        positive_template: A template from the pair's second frame: the positive sample for
            `template` in the contrastive loss.
        box: The centre, relative to the search crop's centre, and the size of the object in the
            search crop, in pixels.
        is_target_visible: Whether that object is the template's target, and is not occluded.
        target_ids: A number that is unique to the template's target.
    """

    template: Tensor
    positive_template: Tensor
    search: Tensor
    box: Tensor
    is_target_visible: Tensor
    target_ids: Tensor


def augment_pairs(
    pairs: PairPool, geometry: CropGeometry, settings: AugmentationSettings
) -> TrainingBatch:
    """Applies geometric, clutter and photometric augmentation, and creates negative pairs."""
    rng = BatchRandomGenerator(pairs.clip_indices)
    backgrounds = crop_centre(pairs.background_images, geometry.search_side) / 255
    template, positive_template, search = _render_crops(pairs, backgrounds, geometry, settings)
    is_visible = torch.ones_like(pairs.is_still_image)
    if settings.clutter:
        template, search, is_visible = _add_clutter(template, search, pairs, backgrounds)

    rows = torch.arange(len(is_visible), device=is_visible.device)
    negative_rows = rows.roll(min(NEGATIVE_ROW_OFFSET, len(rows) - 1))
    is_other_clip = pairs.clip_indices != pairs.clip_indices[negative_rows]
    is_negative = rng.sample_bernoulli(settings.negatives) & is_other_clip
    search_rows = torch.where(is_negative, negative_rows, rows)

    crops = [template.pixels, positive_template.pixels, search.pixels.index_select(0, search_rows)]
    if settings.light:
        parameters = sample_photometric_parameters(rng)
        crops = [apply_photometric_augmentation(pixels, parameters) for pixels in crops]
    return TrainingBatch(
        template=standardise_pixels(crops[0]),
        positive_template=standardise_pixels(crops[1]),
        search=standardise_pixels(crops[2]),
        box=search.box[search_rows],
        is_target_visible=is_visible & ~is_negative,
        target_ids=pairs.target_ids,
    )


def standardise_pixels(pixels: Tensor) -> Tensor:
    """Standardises RGB from 0 to 1 with ImageNet's statistics, in channels-last memory format."""
    planes = [
        plane * (255 / deviation) - mean / deviation
        for plane, mean, deviation in zip(
            pixels.unbind(1), RGB_MEAN, RGB_STANDARD_DEVIATION, strict=True
        )
    ]
    return torch.stack(planes, dim=3).permute(0, 3, 1, 2)


def _render_crops(
    pairs: PairPool, backgrounds: Tensor, geometry: CropGeometry, settings: AugmentationSettings
) -> tuple[AugmentedCrop, AugmentedCrop, AugmentedCrop]:
    """Returns the template, the positive template and the search crop."""
    rng, template_side = BatchRandomGenerator(backgrounds), geometry.template_side
    # Either patch of a pair may be the template.
    rows = torch.arange(len(backgrounds), device=backgrounds.device)
    template_indices = 2 * rows + rng.sample_bernoulli(0.5)
    search_indices = template_indices ^ 1
    padding_colours = pairs.padding_colours.view(-1, 3, 1, 1)[template_indices] / 255
    padding = padding_colours.expand_as(backgrounds)
    if settings.clutter:
        # Still images are small, so constant padding would reveal the target's position.
        padding = padding.lerp(backgrounds, reshape_per_image(rng.sample_bernoulli(0.8)))
    patches, sizes = pairs.patches.flatten(0, 1), pairs.target_sizes.flatten(0, 1)
    template_patches = patches.index_select(0, template_indices)
    search_patches = patches.index_select(0, search_indices)
    template_sizes, search_sizes = sizes[template_indices], sizes[search_indices]
    template_pose, positive_pose, search_pose = sample_poses(
        pairs.is_still_image, geometry, settings
    )

    def render_template(source: Tensor, target_sizes: Tensor, pose: TargetPose) -> AugmentedCrop:
        region = crop_centre(source, template_side + 2 * (template_side // 2))
        template_padding = crop_centre(padding, template_side)
        return render_crop(region, target_sizes, pose, template_side, template_padding)

    return (
        render_template(template_patches, template_sizes, template_pose),
        render_template(search_patches, search_sizes, positive_pose),
        render_crop(search_patches, search_sizes, search_pose, geometry.search_side, padding),
    )


def _add_clutter(
    template: AugmentedCrop, search: AugmentedCrop, pairs: PairPool, backgrounds: Tensor
) -> tuple[AugmentedCrop, AugmentedCrop, Tensor]:
    """Returns both crops, and whether the target is still visible in the search crop."""
    rng = BatchRandomGenerator(backgrounds)
    is_previous_distinct = pairs.target_ids != pairs.target_ids.roll(1)
    has_new_background = pairs.has_outline & rng.sample_bernoulli(0.55)

    template = clutter.replace_background(
        template,
        crop_centre(backgrounds, template.pixels.shape[-1]),
        has_new_background & rng.sample_bernoulli(0.6),
    )
    template = clutter.add_adjacent_distractor(
        template, is_previous_distinct, probability=0.18, max_occlusion=0.2
    )
    template = clutter.add_shadows(template, pairs.has_outline, foliage_probability=0.05)

    search = clutter.replace_background(search, backgrounds, has_new_background)
    search = clutter.add_adjacent_distractor(
        search, is_previous_distinct, probability=0.45, max_occlusion=0.5
    )
    search = clutter.add_shadows(search, pairs.has_outline, foliage_probability=0.12)
    search = clutter.add_independent_distractor(search, is_previous_distinct)
    is_occluded = rng.sample_bernoulli(FULL_OCCLUSION_PROBABILITY)
    return template, clutter.occlude_target(search, backgrounds.flip(2), is_occluded), ~is_occluded
