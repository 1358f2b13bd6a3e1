"""The Muon optimiser (Jordan et al., 2024) for convolutions.

`torch.optim.Muon` accepts only matrices, and computes in bfloat16, which is slow on most CPUs.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
MIN_FILTER_COUNT = 16
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_ITERATIONS = 5
# The typical RMS of an AdamW update. With it, one learning rate suits both kinds of parameter.
UPDATE_RMS = 0.2


class Muon(torch.optim.AdamW):
    """Updates dense hidden convolutions with orthogonalised momentum, and the rest with AdamW."""

    def __init__(self, parameter_groups: Iterable[Any], betas: tuple[float, float]) -> None:
        super().__init__(parameter_groups, betas=betas, foreach=True)
        self.register_step_pre_hook(lambda *_: self._update_convolutions())

    @torch.no_grad()
    def _update_convolutions(self) -> None:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None or not _is_dense_hidden_convolution(weight):
                    continue
                state = self.state[weight]
                if not state:
                    # AdamW's load_state_dict requires `step`.
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                update = orthogonalise(weight.grad.lerp(state["momentum"], MOMENTUM).flatten(1))
                step_size = group["lr"] * UPDATE_RMS * max(update.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update.reshape_as(weight), alpha=step_size)
                # AdamW skips parameters that have no gradient.
                weight.grad = None


def orthogonalise(matrix: Tensor) -> Tensor:
    """Moves the singular values of `matrix` close to 1, and keeps its singular vectors."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(NEWTON_SCHULZ_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def _is_dense_hidden_convolution(weight: Tensor) -> bool:
    return weight.ndim == 4 and weight.shape[0] >= MIN_FILTER_COUNT and weight.shape[1] > 1
