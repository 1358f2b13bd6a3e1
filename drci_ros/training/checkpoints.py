"""Checkpoints: safetensors files with a run's averaged weights and the state needed to resume it.

docs/models.md specifies the format. Loading a checkpoint executes no code from it.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from torch import Tensor

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import ModelError, TrainingError
from drci_ros.inference.model_file import METADATA_KEY, load_model, locate_model
from drci_ros.inference.tensor_file import (
    parse_header,
    read_tensors,
    translate_parse_errors,
    write_tensor_file,
)
from drci_ros.inference.tracking_settings import TrackingSettings, parse_tracking_settings
from drci_ros.networks.loading import build_network
from drci_ros.networks.siamese import SiameseNetwork
from drci_ros.training.recipe import Recipe, parse_recipe

FORMAT_VERSION = 4
# The first format in which `refresh_frames` counts only the frames that run the network.
NETWORK_FRAMES_FORMAT_VERSION = 4
# The first format whose runs end with a score calibration.
CALIBRATION_FORMAT_VERSION = 2
CHECKPOINT_KEY = "drci_checkpoint"
AVERAGE_PREFIX = "average."


@dataclass(frozen=True)
class Checkpoint:
    """A run after `completed_steps` steps.

    Attributes:
        averaged_network: The exponential moving average (EMA) of the weights.
        input_digests: Hashes of the labels and weights that the recipe gives by path.
        state: The tensors of `TrainingState.collect_tensors`.
        is_calibration_pending: Whether the score calibration after the last step has yet to finish.
            It is None for an older file, where this is so only if the run has validation clips.
    """

    averaged_network: SiameseNetwork
    tracking: TrackingSettings
    recipe: Recipe
    input_digests: Mapping[str, str]
    completed_steps: int
    state: Mapping[str, Tensor]
    is_calibration_pending: bool | None = False


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    """Replaces `path` atomically. Raises TrainingError instead if a weight is not finite."""
    network = checkpoint.averaged_network
    weights = {AVERAGE_PREFIX + name: tensor for name, tensor in network.state_dict().items()}
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise TrainingError("the weights are no longer finite; lower optimisation.rate")
    tensors = {
        name: tensor.cpu().contiguous().numpy()
        for name, tensor in {**weights, **checkpoint.state}.items()
    }
    header = {
        "format": FORMAT_VERSION,
        "network": network.name,
        "shape": asdict(network.shape),
        "tracking": asdict(checkpoint.tracking),
        "recipe": asdict(checkpoint.recipe),
        "inputs": dict(checkpoint.input_digests),
        "steps_done": checkpoint.completed_steps,
        "calibration_pending": checkpoint.is_calibration_pending,
    }
    write_tensor_file(path, CHECKPOINT_KEY, header, tensors)


def load_checkpoint(path: Path) -> Checkpoint:
    """Reads a checkpoint of any format up to FORMAT_VERSION. Raises ModelError."""
    tensors, metadata = read_tensors(path)
    if CHECKPOINT_KEY not in metadata:
        raise ModelError(f"{path} is not a checkpoint of `drci train`")
    return _parse_checkpoint(path, tensors, metadata[CHECKPOINT_KEY])


def load_network(
    source: str | Path, *, allow_unfinished: bool = False
) -> tuple[SiameseNetwork, TrackingSettings]:
    """Reads a checkpoint, a model file or a shipped model.

    Raises:
        ModelError: If `source` is invalid, or is an unfinished run without `allow_unfinished`.
    """
    path = locate_model(source)
    tensors, metadata = read_tensors(path)
    with translate_parse_errors(path):
        if CHECKPOINT_KEY in metadata:
            checkpoint = _parse_checkpoint(path, tensors, metadata[CHECKPOINT_KEY])
            if not allow_unfinished:
                _check_finished(path, checkpoint)
            return checkpoint.averaged_network, checkpoint.tracking
        if METADATA_KEY in metadata:
            model = load_model(path)
            return build_network(model.network, model.shape, model.weights), model.tracking
    raise ModelError(f"{path} is neither a drci checkpoint nor a drci model")


def _check_finished(path: Path, checkpoint: Checkpoint) -> None:
    step_count = checkpoint.recipe.step_count
    if checkpoint.completed_steps < step_count:
        status = f"has completed {checkpoint.completed_steps:,} of its {step_count:,} steps"
    elif checkpoint.is_calibration_pending:
        status = "has not completed its final calibration"
    else:
        return
    raise ModelError(
        f"{path} {status}; resume its run, or accept it with `--unfinished` or `start.unfinished`"
    )


def _parse_checkpoint(
    path: Path, tensors: Mapping[str, FloatArray], header_json: str
) -> Checkpoint:
    with translate_parse_errors(path):
        header = parse_header(path, header_json, tensors, FORMAT_VERSION)
        averaged_weights, state = {}, {}
        for name, tensor in tensors.items():
            if name.startswith(AVERAGE_PREFIX):
                averaged_weights[name.removeprefix(AVERAGE_PREFIX)] = tensor
            else:
                state[name] = torch.tensor(tensor)
        tracking = parse_tracking_settings(
            header["network"],
            header["tracking"],
            counts_matched_frames=header["format"] < NETWORK_FRAMES_FORMAT_VERSION,
        )
        is_uncalibrated = (
            header["format"] >= CALIBRATION_FORMAT_VERSION and not tracking.chance_frames
        )
        return Checkpoint(
            averaged_network=build_network(header["network"], header["shape"], averaged_weights),
            tracking=tracking,
            recipe=parse_recipe(header["recipe"]),
            input_digests=dict(header.get("inputs", {})),
            completed_steps=int(header["steps_done"]),
            state=state,
            is_calibration_pending=header.get(
                "calibration_pending", None if is_uncalibrated else False
            ),
        )
