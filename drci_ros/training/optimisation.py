"""The optimiser, the learning rate schedule and layer freezing."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import nn

from drci_ros.core.errors import SettingError
from drci_ros.training.muon import Muon
from drci_ros.training.objective import Student
from drci_ros.training.recipe import OptimisationSettings, Recipe

SGD_MOMENTUM = 0.9
ADAM_BETAS = (0.9, 0.99)


def compute_learning_rate_factor(
    step: int, step_count: int, settings: OptimisationSettings
) -> float:
    """Returns the fraction of the peak learning rate: linear warm-up, then cosine decay."""
    warm_up_steps = round(settings.warm_up * step_count)
    if step < warm_up_steps:
        return (step + 1) / warm_up_steps
    decay_steps = max(step_count - warm_up_steps, 1)
    decay = (1 + math.cos(math.pi * (step - warm_up_steps) / decay_steps)) / 2
    return settings.final_rate + (1 - settings.final_rate) * decay


def create_optimiser(student: Student, recipe: Recipe) -> torch.optim.Optimizer:
    """Creates an optimiser whose parameter groups each have a `peak_lr`.

    Checkpoints store the optimiser's state by parameter index, so the order must not change.

    Raises:
        SettingError: If `recipe.rates` or `recipe.frozen` names an unknown layer.
    """
    _check_layer_names(student.network, [*recipe.rates, *recipe.frozen])
    settings = recipe.optimisation
    grouped_parameters = defaultdict(list)
    for name, parameter in student.named_parameters():
        multiplier = _get_learning_rate_multiplier(name.removeprefix("network."), recipe.rates)
        grouped_parameters[multiplier, parameter.ndim > 1].append(parameter)
    parameter_groups = [
        {
            "params": parameters,
            "peak_lr": settings.rate * multiplier,
            "weight_decay": settings.weight_decay * has_weight_decay,
        }
        for (multiplier, has_weight_decay), parameters in grouped_parameters.items()
    ]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(parameter_groups, momentum=SGD_MOMENTUM, foreach=True)
    if settings.optimiser == "muon":
        return Muon(parameter_groups, ADAM_BETAS)
    return torch.optim.AdamW(parameter_groups, betas=ADAM_BETAS, fused=True)


def get_frozen_layers(recipe: Recipe, step: int) -> list[str]:
    return [name for name, fraction in recipe.frozen.items() if step < fraction * recipe.step_count]


def freeze_layers(
    network: nn.Module, layer_names: Iterable[str], *, freeze_all_statistics: bool
) -> None:
    """Freezes the weights and batch statistics of `layer_names`, and unfreezes other layers."""
    network.train(not freeze_all_statistics).requires_grad_(True)
    for name in layer_names:
        network.get_submodule(name).eval().requires_grad_(False)


def _get_learning_rate_multiplier(parameter_name: str, multipliers: Mapping[str, float]) -> float:
    """Returns the multiplier of the innermost layer that contains the parameter, or 1."""
    parent_names = [name for name in multipliers if parameter_name.startswith(f"{name}.")]
    return multipliers[max(parent_names, key=len)] if parent_names else 1


def _check_layer_names(network: nn.Module, layer_names: Iterable[str]) -> None:
    valid_names = [name for name, _ in network.named_modules() if name]
    for layer_name in layer_names:
        if layer_name not in valid_names:
            outer_names = ", ".join(name for name in valid_names if name.count(".") < 2)
            raise SettingError(
                f"the network has no layer '{layer_name}'; its outer layers are {outer_names}"
            )
