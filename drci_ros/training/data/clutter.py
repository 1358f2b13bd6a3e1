"""Copy-paste augmentation: backgrounds, shadows, distractors and occluders.

In drone video, these cause oversized boxes and identity switches.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from drci_ros.training.data.geometric import (
    AugmentedCrop,
    compute_pixel_offsets,
    stack_matrices,
    warp_images,
)
from drci_ros.training.data.random_generator import BatchRandomGenerator, reshape_per_image

SHADOW_NOISE_CELL_PIXELS = 16


def replace_background(
    crop: AugmentedCrop, background: Tensor, is_selected: Tensor
) -> AugmentedCrop:
    """Replaces all but the target, so that a still image cannot be matched by its background."""
    alpha = reshape_per_image(is_selected) * (1 - crop.target_mask)
    return crop._replace(pixels=crop.pixels.lerp(background, alpha))


def add_shadows(
    crop: AugmentedCrop, has_outline: Tensor, foliage_probability: float
) -> AugmentedCrop:
    """Adds the target's cast shadow, and low-frequency noise that simulates shadows of foliage."""
    rng, side = BatchRandomGenerator(has_outline), crop.pixels.shape[-1]
    x, y, _, height = crop.box.T
    ground_point = torch.stack([x, y + 0.4 * height], dim=1)
    angle, inverse_length = rng.sample_uniform(0, 2 * math.pi), rng.sample_uniform(0.6, 1.6)
    cos, sin = angle.cos(), angle.sin()
    matrix = stack_matrices(cos, sin, -sin * inverse_length, cos * inverse_length)
    shadow = warp_images(crop.target_mask, side, matrix, ground_point, ground_point, None)
    shadow_opacity = rng.sample_uniform(0.4, 0.85) * (has_outline & rng.sample_bernoulli(0.3))
    shadow = shadow * (1 - crop.target_mask) * reshape_per_image(shadow_opacity)

    cell_count = side // SHADOW_NOISE_CELL_PIXELS
    noise = rng.sample_normal(1, cell_count, cell_count) + 0.6 * rng.sample_normal(1, 1, 1)
    foliage = functional.interpolate(3 * noise, (side, side), mode="bilinear").clamp(0, 1)
    foliage_opacity = rng.sample_uniform(0.3, 0.7) * rng.sample_bernoulli(foliage_probability)
    foliage = foliage * reshape_per_image(foliage_opacity)
    return crop._replace(pixels=crop.pixels * ((1 - shadow) * (1 - foliage)))


def add_adjacent_distractor(
    crop: AugmentedCrop, is_previous_distinct: Tensor, probability: float, max_occlusion: float
) -> AugmentedCrop:
    """Pastes the previous row's target, or a recoloured copy of this row's, next to the target.

    Args:
        is_previous_distinct: Whether the previous row has a different target.
        max_occlusion: A distractor that covers a larger fraction of the target goes behind it.
    """
    rng = BatchRandomGenerator(is_previous_distinct)
    rows = torch.arange(len(is_previous_distinct), device=is_previous_distinct.device)
    is_copy = rng.sample_bernoulli(0.4) | ~is_previous_distinct
    source_rows = torch.where(is_copy, rows, rows.roll(1))
    target_size, source_box = crop.box[:, 2:], crop.box[source_rows]
    size_ratio = (source_box[:, 2:] / target_size).prod(1).sqrt()
    downscale = size_ratio * (0.12 * rng.sample_normal()).exp()
    angle = rng.sample_uniform(0, 2 * math.pi)
    direction = torch.stack([angle.cos(), angle.sin()], dim=1)
    contact_distance = (target_size + source_box[:, 2:] / downscale[:, None]) / 2
    contact_offset = direction / direction.abs().amax(1, keepdim=True) * contact_distance
    offset = contact_offset * rng.sample_uniform(0.4, 1.2, 1)
    distractor = warp_images(
        torch.cat([crop.pixels, crop.target_mask], dim=1).index_select(0, source_rows),
        crop.pixels.shape[-1],
        stack_matrices(downscale * rng.sample_sign(0.5), 0 * downscale, 0 * downscale, downscale),
        source_box[:, :2],
        crop.box[:, :2] + offset,
        None,
    )
    log_gamma = 0.3 * rng.sample_normal(3, 1, 1) + reshape_per_image(
        rng.sample_sign(0.5) * rng.sample_uniform(0.2, 0.7)
    )
    gamma = (log_gamma * reshape_per_image(is_copy)).exp()
    colours = (distractor[:, :3].clamp(min=1e-3).log() * gamma).exp()
    alpha = distractor[:, 3:] * reshape_per_image(rng.sample_bernoulli(probability))
    is_behind = (_compute_occlusion(crop, alpha) > max_occlusion) | rng.sample_bernoulli(0.55)
    alpha = alpha * (1 - crop.target_mask * reshape_per_image(is_behind))
    return crop._replace(pixels=crop.pixels.lerp(colours, alpha))


def add_independent_distractor(crop: AugmentedCrop, is_previous_distinct: Tensor) -> AugmentedCrop:
    """Pastes the previous row's target at its own position, if it occludes little of the target."""
    alpha = crop.target_mask.roll(1, 0)
    is_sampled = BatchRandomGenerator(is_previous_distinct).sample_bernoulli(0.3)
    is_selected = is_previous_distinct & is_sampled & (_compute_occlusion(crop, alpha) < 0.4)
    pixels = crop.pixels.lerp(crop.pixels.roll(1, 0), alpha * reshape_per_image(is_selected))
    return crop._replace(pixels=pixels)


def occlude_target(crop: AugmentedCrop, occluder: Tensor, is_selected: Tensor) -> AugmentedCrop:
    """Covers the whole target with a soft-edged region of the image `occluder`."""
    x, y = compute_pixel_offsets(crop.box[:, :2], crop.pixels.shape[-1])
    radius_x, radius_y = (reshape_per_image(0.75 * length) for length in crop.box[:, 2:].T)
    alpha = (2.5 - 2 * (x / radius_x) ** 4 - 2 * (y / radius_y) ** 4).clamp(0, 1)
    return crop._replace(pixels=crop.pixels.lerp(occluder, alpha * reshape_per_image(is_selected)))


def _compute_occlusion(crop: AugmentedCrop, alpha: Tensor) -> Tensor:
    """Returns the fraction of each target that `alpha` covers."""
    target_area = crop.target_mask.sum((1, 2, 3)).clamp(min=1)
    return (alpha * crop.target_mask).sum((1, 2, 3)) / target_area
