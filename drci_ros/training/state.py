"""The mutable state of a run (weights, optimiser and weight average), and the training step."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from drci_ros.core.errors import ModelError, SettingError
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.networks.siamese import SiameseNetwork
from drci_ros.training.data.augmentation import TrainingBatch
from drci_ros.training.distillation import OutputTeacher, Teacher, load_teacher
from drci_ros.training.distributed import DistributedContext
from drci_ros.training.losses import CRITERIA
from drci_ros.training.objective import (
    DISTILLATION_INTERVAL,
    Student,
    StudentOutputs,
    compute_feature_distillation_loss,
    compute_output_distillation_loss,
    compute_total_loss,
)
from drci_ros.training.optimisation import (
    compute_learning_rate_factor,
    create_optimiser,
    freeze_layers,
    get_frozen_layers,
)
from drci_ros.training.recipe import Recipe, RunOptions

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class TrainingState:
    """Trains `network` in place, on this process's device.

    Args:
        geometry: That of the training crops.

    Attributes:
        averaged_network: The exponential moving average (EMA) of the weights: the run's result.
        completed_steps: The number of steps so far, and so the index of the next.
    """

    def __init__(
        self,
        network: SiameseNetwork,
        geometry: CropGeometry,
        recipe: Recipe,
        context: DistributedContext,
        options: RunOptions,
    ) -> None:
        self._recipe, self._context, self._should_compile = recipe, context, options.compile
        self._geometry = geometry
        self._criterion = CRITERIA[network.name]
        device = context.device
        teacher: nn.Module | None = None
        if recipe.loss.teacher and recipe.loss.teacher_target == "outputs":
            teacher = OutputTeacher(recipe.loss.teacher, network)
        elif recipe.loss.teacher:
            teacher = load_teacher(recipe.loss.teacher, self._geometry)
        torch.manual_seed(recipe.start.seed)
        student = Student(network, teacher.channel_count if isinstance(teacher, Teacher) else None)
        self.student = _move_to_device(student, device)
        self._teacher = self._compile_module(_move_to_device(teacher, device)) if teacher else None
        self.averaged_network = copy.deepcopy(network).eval().requires_grad_(False)
        self._averaged_tensors = _get_float_tensors(self.averaged_network)
        self._current_tensors = _get_float_tensors(network)
        self._optimiser = create_optimiser(self.student, recipe)
        self._dtype = _select_dtype(options.precision, device)
        self._scaler = torch.GradScaler(device.type, enabled=self._dtype == torch.half)
        self._frozen_layers: list[str] | None = None
        self.completed_steps = 0

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next step, before the layers' multipliers."""
        settings, step_count = self._recipe.optimisation, self._recipe.step_count
        factor = compute_learning_rate_factor(self.completed_steps, step_count, settings)
        return settings.rate * factor

    def run_step(self, batch: TrainingBatch) -> Tensor:
        """Trains on this process's part of a batch. Returns METRIC_NAMES' values, on the device."""
        settings = self._recipe.optimisation
        self._apply_schedule()
        loss, metrics = self._compute_loss(batch)
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimiser)
        if settings.clip:
            nn.utils.clip_grad_norm_(self.student.parameters(), settings.clip, foreach=True)
        self._scaler.step(self._optimiser)
        self._scaler.update()
        ema_weight = 1 / max(settings.average * self._recipe.step_count, 1)
        torch._foreach_lerp_(self._averaged_tensors, self._current_tensors, ema_weight)
        self.completed_steps += 1
        return metrics

    def collect_tensors(self) -> dict[str, Tensor]:
        """Returns the state of the student, optimiser and gradient scaler, for a checkpoint."""
        tensors = {f"student.{name}": value for name, value in self.student.state_dict().items()}
        for index, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser.{index}.{name}": value for name, value in moments.items()}
        for name, value in self._scaler.state_dict().items():
            tensors[f"scaler.{name}"] = torch.tensor(value)
        return tensors

    def restore_tensors(self, tensors: Mapping[str, Tensor], completed_steps: int) -> None:
        """Reverses `collect_tensors`. `network` must have been the checkpoint's averaged one."""
        try:
            self.student.load_state_dict(_select_by_prefix(tensors, "student."))
        except RuntimeError as error:
            raise ModelError(
                f"its layers do not fit the network and loss.teacher: {error}"
            ) from error
        optimiser_state = self._optimiser.state_dict()
        parameters = [item for group in self._optimiser.param_groups for item in group["params"]]
        for key, value in _select_by_prefix(tensors, "optimiser.").items():
            index, name = key.split(".")
            # The fused optimiser needs each moment in the same memory layout as its parameter.
            moment = torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
            optimiser_state["state"].setdefault(int(index), {})[name] = moment
        self._optimiser.load_state_dict(optimiser_state)
        if scaler_state := _select_by_prefix(tensors, "scaler."):
            self._scaler.load_state_dict({key: value.item() for key, value in scaler_state.items()})
        self.completed_steps = completed_steps

    def _apply_schedule(self) -> None:
        settings = self._recipe.optimisation
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak_lr"] * self.learning_rate / settings.rate
        frozen_layers = get_frozen_layers(self._recipe, self.completed_steps)
        if frozen_layers == self._frozen_layers:
            return
        freeze_layers(
            self.student.network, frozen_layers, freeze_all_statistics=settings.freeze_statistics
        )
        if not any(parameter.requires_grad for parameter in self.student.parameters()):
            raise SettingError("every layer is frozen; remove a layer from the `frozen` section")
        # DistributedDataParallel reduces only the parameters that were trainable at its creation.
        is_distributed = self._context.world_size > 1
        module = DistributedDataParallel(self.student) if is_distributed else self.student
        self._forward: Callable[..., StudentOutputs] = self._compile_module(module)
        self._frozen_layers = frozen_layers

    def _compute_loss(self, batch: TrainingBatch) -> tuple[Tensor, Tensor]:
        with self._autocast():
            outputs = self._forward(batch.template, batch.positive_template, batch.search)
        terms = self._criterion(
            outputs.logits,
            outputs.edge_distances,
            batch.box,
            batch.is_target_visible,
            self._geometry.resize_search_crop(batch.search.shape[-1]),
        )
        distillation_loss = self._compute_distillation_loss(batch, outputs)
        return compute_total_loss(
            outputs, terms, distillation_loss, batch, self._recipe.loss, self._context
        )

    def _compute_distillation_loss(self, batch: TrainingBatch, outputs: StudentOutputs) -> Tensor:
        if self._teacher is None:
            return outputs.logits.new_zeros(())
        features = outputs.distillation_features
        if features is None:
            with self._autocast():
                teacher_outputs = self._teacher(batch.template, batch.search)
            return compute_output_distillation_loss(outputs, teacher_outputs)
        with self._autocast():
            teacher_features = self._teacher(
                batch.search[::DISTILLATION_INTERVAL], features.shape[-1], self._geometry.stride
            )
        return compute_feature_distillation_loss(features, teacher_features, self._context)

    def _autocast(self) -> torch.autocast:
        is_mixed_precision = self._dtype != torch.float32
        return torch.autocast(self._context.device.type, self._dtype, enabled=is_mixed_precision)

    def _compile_module(self, module: nn.Module) -> Callable[..., Any]:
        return torch.compile(module, dynamic=False) if self._should_compile else module


def _move_to_device(module: ModuleT, device: torch.device) -> ModuleT:
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return module


def _select_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision != "auto":
        dtype: torch.dtype = getattr(torch, precision)
        return dtype
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.half


def _get_float_tensors(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]


def _select_by_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Returns the tensors whose names start with `prefix`, with the prefix removed."""
    return {key[len(prefix) :]: value for key, value in tensors.items() if key.startswith(prefix)}
