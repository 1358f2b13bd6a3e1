"""Random numbers for a batch, generated on its device."""

import torch
from torch import Tensor

NORMAL_CLIP_SIGMAS = 2.5


class BatchRandomGenerator:
    """Samples from torch's global generator, with one row for each row of `reference`.

    A method's `shape` gives the dimensions after the batch dimension.
    """

    def __init__(self, reference: Tensor) -> None:
        self._batch_size, self._device = len(reference), reference.device

    def sample_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(self._batch_size, *shape, device=self._device)

    def sample_normal(self, *shape: int) -> Tensor:
        """Samples a standard normal distribution, clipped at NORMAL_CLIP_SIGMAS."""
        values = torch.randn(self._batch_size, *shape, device=self._device)
        return values.clamp(-NORMAL_CLIP_SIGMAS, NORMAL_CLIP_SIGMAS)

    def sample_bernoulli(self, probability: float) -> Tensor:
        return self.sample_uniform(0, 1) < probability

    def sample_sign(self, negative_probability: float) -> Tensor:
        return 1.0 - 2.0 * self.sample_bernoulli(negative_probability)


def reshape_per_image(values: Tensor) -> Tensor:
    """Reshapes one value for each pair to (batch, 1, 1, 1), to broadcast over images."""
    return values.float().view(-1, 1, 1, 1)
