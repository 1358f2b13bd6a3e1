"""Geometric augmentation: samples each target's pose, and warps patches into crops.

Positions are in pixels from the centre of their image.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.training.data.pool import IMAGE_ALPHA
from drci_ros.training.data.random_generator import BatchRandomGenerator, reshape_per_image
from drci_ros.training.recipe import AugmentationSettings

DISPLACEMENT_GRID_SIDE = 9


class TargetPose(NamedTuple):
    """The transform of each target from its patch to a crop.

    Attributes:
        position: The target's x and y in the crop.
        scale: Crop pixels for each patch pixel, in x and y.
        angle: The rotation, in radians.
        flip_sign: -1 for a horizontal flip, otherwise 1.
        displacement: A coarse displacement field for elastic deformation, or None.
    """

    position: Tensor
    scale: Tensor
    angle: Tensor
    flip_sign: Tensor
    displacement: Tensor | None = None


class AugmentedCrop(NamedTuple):
    """A batch of crops: RGB and the target's mask, both from 0 to 1, and its centre and size."""

    pixels: Tensor
    target_mask: Tensor
    box: Tensor


def sample_poses(
    is_still_image: Tensor, geometry: CropGeometry, settings: AugmentationSettings
) -> tuple[TargetPose, TargetPose, TargetPose]:
    """Returns the poses in the template, the positive template and the search crop."""
    rng, search_side = BatchRandomGenerator(is_still_image), geometry.search_side
    position = rng.sample_uniform(-settings.shift, settings.shift, 2) * search_side
    scale = 1 / rng.sample_uniform(1 / settings.zoom, settings.zoom, 1).expand(-1, 2)
    ones = torch.ones_like(position)
    identity = TargetPose(0 * ones, ones, 0 * ones[:, 0], ones[:, 0])
    if not settings.pose:
        return identity, identity, identity._replace(position=position, scale=scale)

    # A transform of all three crops simulates a new object. Aerial views have any orientation.
    quarter_turns = rng.sample_uniform(0, 4).floor() * rng.sample_bernoulli(0.15)
    common_pose = TargetPose(
        identity.position,
        _compute_aspect_scale(rng.sample_normal() * 0.08),
        quarter_turns * math.pi / 2,
        rng.sample_sign(0.5),
    )

    def sample_template_pose(shift_sigma: float, log_scale_sigma: float) -> TargetPose:
        return common_pose._replace(
            position=rng.sample_normal(2) * shift_sigma * geometry.template_side,
            scale=common_pose.scale * (rng.sample_normal(1) * log_scale_sigma).exp(),
        )

    extra_scale = (rng.sample_normal() * (0.08 + 0.28 * rng.sample_bernoulli(0.4))).exp()[:, None]
    search_pose = common_pose._replace(
        position=position, scale=common_pose.scale * scale * extra_scale
    )
    return (
        sample_template_pose(0.012, 0.05),
        _perturb_pose(sample_template_pose(0.02, 0.08), is_still_image, search_side),
        _perturb_pose(search_pose, is_still_image, search_side),
    )


def render_crop(
    patches: Tensor, target_size: Tensor, pose: TargetPose, side: int, padding: Tensor
) -> AugmentedCrop:
    """Warps each patch into a `side` x `side` crop in which its target has `pose`.

    Args:
        target_size: The target's width and height in the patch.
        padding: The colour or image that fills the area outside the source image and the patch.
    """
    cos, sin = pose.angle.cos(), pose.angle.sin()
    rotation = stack_matrices(cos * pose.flip_sign, -sin, sin * pose.flip_sign, cos)
    matrix = rotation / pose.scale[:, None]
    origin = torch.zeros_like(pose.position)
    rgba = warp_images(patches.float(), side, matrix, origin, pose.position, pose.displacement)
    alpha = rgba[:, 3:]
    pixels = torch.addcmul(rgba[:, :3] / 255, padding, (1 - alpha / IMAGE_ALPHA).clamp(min=0))
    target_mask = ((alpha - IMAGE_ALPHA) / (255 - IMAGE_ALPHA)).clamp(min=0)

    # A rotated object's box is between the bounds of its inscribed ellipse and of its corners.
    cos_extent = target_size * cos.abs()[:, None]
    sin_extent = target_size.flip(1) * sin.abs()[:, None]
    extent = torch.lerp(torch.hypot(cos_extent, sin_extent), cos_extent + sin_extent, 0.25)
    box = torch.cat([pose.position, extent * pose.scale], dim=1)
    return AugmentedCrop(pixels, target_mask, box)


def warp_images(
    images: Tensor,
    side: int,
    matrix: Tensor,
    source: Tensor,
    destination: Tensor,
    displacement: Tensor | None,
) -> Tensor:
    """Samples `images` at source + matrix (p - destination) + displacement for each output pixel p.

    Samples outside `images` are zero.
    """
    grid_scale = 2 / images.shape[-1]
    matrix, source = (matrix * grid_scale)[..., None, None], (source * grid_scale)[..., None, None]
    x, y = compute_pixel_offsets(destination, side)
    grid = matrix[:, :, 0] * x + (matrix[:, :, 1] * y + source)
    if displacement is not None:
        field = functional.interpolate(displacement * grid_scale, (side, side), mode="bilinear")
        grid = grid + field
    return functional.grid_sample(images, grid.permute(0, 2, 3, 1), align_corners=False)


def compute_pixel_offsets(position: Tensor, side: int) -> tuple[Tensor, Tensor]:
    """Returns each column's x and each row's y relative to `position`, shaped to broadcast."""
    axis = torch.arange(side, device=position.device) - (side - 1) / 2
    x, y = (axis - position[..., None]).unbind(1)
    return x[:, None, None, :], y[:, None, :, None]


def stack_matrices(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """Returns the batch of matrices [[a, b], [c, d]]."""
    return torch.stack([a, b, c, d], dim=1).view(-1, 2, 2)


def crop_centre(images: Tensor, side: int) -> Tensor:
    margin = (images.shape[-1] - side) // 2
    return images[..., margin : margin + side, margin : margin + side]


def _perturb_pose(pose: TargetPose, is_still_image: Tensor, search_side: int) -> TargetPose:
    """Simulates motion between frames, more strongly for still images, which have none."""
    rng = BatchRandomGenerator(is_still_image)
    rotation = rng.sample_normal() * (
        0.05 + 0.13 * is_still_image + 0.55 * rng.sample_bernoulli(0.1)
    )
    displacement_sigma = reshape_per_image(is_still_image * rng.sample_uniform(0, search_side / 80))
    return TargetPose(
        pose.position,
        pose.scale * _compute_aspect_scale(rng.sample_normal() * (0.04 + 0.08 * is_still_image)),
        pose.angle + rotation,
        pose.flip_sign * rng.sample_sign(0.2),
        rng.sample_normal(2, DISPLACEMENT_GRID_SIDE, DISPLACEMENT_GRID_SIDE) * displacement_sigma,
    )


def _compute_aspect_scale(log_scale_x: Tensor) -> Tensor:
    """Returns x and y scale factors that preserve area."""
    return torch.stack([log_scale_x, -log_scale_x], dim=1).exp()
