"""Photometric augmentation: exposure, colour, defocus, motion blur and sensor noise."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from drci_ros.training.data.random_generator import BatchRandomGenerator, reshape_per_image

BLUR_RADIUS_PIXELS = 4


class PhotometricParameters(NamedTuple):
    """The camera properties that are common to the three crops of a pair."""

    has_colour: Tensor
    log_exposure: Tensor
    blur_sigma: Tensor


def sample_photometric_parameters(rng: BatchRandomGenerator) -> PhotometricParameters:
    return PhotometricParameters(
        has_colour=rng.sample_bernoulli(0.94),
        log_exposure=rng.sample_uniform(-1.3, 0) * rng.sample_bernoulli(0.1),
        blur_sigma=rng.sample_uniform(0, 1.8) * rng.sample_bernoulli(0.25),
    )


def apply_photometric_augmentation(pixels: Tensor, parameters: PhotometricParameters) -> Tensor:
    """Applies `parameters` and per-crop jitter. The input and output are RGB from 0 to 1."""
    rng = BatchRandomGenerator(pixels)
    saturation = (0.2 * rng.sample_normal()).exp() * parameters.has_colour
    pixels = pixels.mean(1, keepdim=True).lerp(pixels, reshape_per_image(saturation))
    gamma = (0.15 * rng.sample_normal(1, 1, 1)).exp()
    log_gain = 0.035 * rng.sample_normal(3, 1, 1) + reshape_per_image(
        0.17 * rng.sample_normal() + parameters.log_exposure
    )
    pixels = torch.addcmul(log_gain, pixels.clamp(1e-3, 1).log(), gamma).exp()
    pixels = _blur_images(pixels, parameters.blur_sigma) + 0.025 * rng.sample_normal(1, 1, 1)
    # The batch uses one noise image, since generating noise is the most expensive step here.
    noise = torch.randn_like(pixels[:1])
    noise_sigma = 0.03 * rng.sample_uniform(0, 1, 1, 1, 1) ** 3
    return torch.addcmul(pixels, noise, noise_sigma).clamp(0, 1)


def _blur_images(pixels: Tensor, base_sigma: Tensor) -> Tensor:
    """Convolves each image with its own Gaussian, which is anisotropic for motion blur."""
    rng = BatchRandomGenerator(pixels)
    minor_sigma = reshape_per_image(
        0.1 + base_sigma + rng.sample_uniform(0, 1.2) * rng.sample_bernoulli(0.2)
    )
    motion_sigma = reshape_per_image(rng.sample_uniform(0, 3) * rng.sample_bernoulli(0.15))
    major_sigma = minor_sigma + motion_sigma
    angle = rng.sample_uniform(0, math.pi, 1, 1, 1)
    x = torch.arange(-BLUR_RADIUS_PIXELS, BLUR_RADIUS_PIXELS + 1, device=pixels.device)
    y = x[:, None]
    major, minor = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
    squared_distances = (major / major_sigma) ** 2 + (minor / minor_sigma) ** 2
    # The clamp avoids denormal weights, which a CPU multiplies very slowly.
    log_weights = (-squared_distances / 2).clamp(min=-30)
    kernels = log_weights.flatten(1).softmax(1).view_as(log_weights)
    images_as_channels = pixels.transpose(0, 1).contiguous()
    padded = functional.pad(images_as_channels, [BLUR_RADIUS_PIXELS] * 4, "replicate")
    return functional.conv2d(padded, kernels, groups=len(pixels)).transpose(0, 1)
