"""Rounds convolution weights to quantisation levels with GPTQ (Frantar et al., 2023).

Round-to-nearest is the largest source of error in an int8 network. GPTQ rounds a filter's weights
one at a time, and adjusts the remaining weights and the bias to compensate for each rounding error,
using the second moments of the layer's inputs.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

# Seven bits, as with ONNX Runtime's `reduce_range`. With eight, accumulators saturate on x86
# processors without VNNI, and a model's boxes would depend on the processor.
MAX_LEVEL = 64
DAMPING_FRACTION = 0.01


def round_weights(module: nn.Module, calibration_inputs: Iterable[Sequence[Tensor]]) -> None:
    """Folds batch normalisation into the convolutions of `module`, and rounds them in place.

    Args:
        calibration_inputs: Representative arguments of `module`. A convolution that none of them
            executes is not rounded.
    """
    convolutions = [
        _fold_batch_norm(block) for block in list(module.modules()) if _is_conv_block(block)
    ]
    hessians: dict[nn.Module, Tensor] = {}

    def accumulate_hessian(convolution: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        assert isinstance(convolution, nn.Conv2d)
        hessian = compute_hessian(convolution, arguments[0])
        hessians[convolution] = hessians.get(convolution, 0) + hessian

    hooks = [layer.register_forward_pre_hook(accumulate_hessian) for layer in convolutions]
    with torch.no_grad():
        for arguments in calibration_inputs:
            module(*arguments)
        for hook in hooks:
            hook.remove()
        for convolution in convolutions:
            if convolution in hessians:
                _round_convolution(convolution, hessians[convolution])


def _is_conv_block(module: nn.Module) -> bool:
    return isinstance(module, nn.Sequential) and isinstance(
        dict(module.named_children()).get("1"), nn.BatchNorm2d
    )


def _fold_batch_norm(block: nn.Module) -> nn.Conv2d:
    convolution, batch_norm, *_ = block.children()
    assert isinstance(convolution, nn.Conv2d)
    assert isinstance(batch_norm, nn.BatchNorm2d)
    folded = nn.utils.fuse_conv_bn_eval(convolution, batch_norm)
    block.add_module("0", folded)
    block.add_module("1", nn.Identity())
    return folded


def compute_hessian(convolution: nn.Conv2d, inputs: Tensor) -> Tensor:
    """Returns X X^T for each group, where a column of X is an input patch and a 1 for the bias."""
    patches = functional.unfold(
        inputs,
        convolution.kernel_size,
        padding=int(convolution.padding[0]),
        stride=convolution.stride,
    )
    grouped = patches.transpose(0, 1).flatten(1).unflatten(0, (convolution.groups, -1))
    augmented = functional.pad(grouped, (0, 0, 0, 1), value=1)
    return (augmented @ augmented.mT).double()


def _round_convolution(convolution: nn.Conv2d, hessian: Tensor) -> None:
    assert convolution.bias is not None
    weights = convolution.weight.flatten(1)
    filters = torch.cat([weights, convolution.bias[:, None]], dim=1).double()
    filters = filters.unflatten(0, (convolution.groups, -1))
    original = filters[..., :-1].clone()
    max_magnitude, max_index = original.abs().max(dim=-1)
    scale = max_magnitude.clamp(min=1e-12) / MAX_LEVEL

    diagonal = hessian.diagonal(dim1=1, dim2=2)
    mean_diagonal = diagonal[:, :-1].mean(dim=1, keepdim=True).expand_as(diagonal).clone()
    damping = DAMPING_FRACTION * mean_diagonal + 1e-6
    damping[:, -1] = 0
    inverse_hessian = torch.linalg.inv(hessian + torch.diag_embed(damping))
    cholesky = torch.linalg.cholesky(inverse_hessian, upper=True)

    for index in range(original.shape[-1]):
        level = (filters[..., index] / scale).round().clamp(-MAX_LEVEL, MAX_LEVEL)
        # The quantiser derives a filter's scale from its largest weight, which must not change.
        rounded = torch.where(max_index == index, original[..., index], level * scale)
        error = (filters[..., index] - rounded) / cholesky[:, index, index, None]
        filters -= error[..., None] * cholesky[:, None, index]

    filters = filters.flatten(0, 1).float()
    convolution.weight.copy_(filters[:, :-1].view_as(convolution.weight))
    convolution.bias.copy_(filters[:, -1])
