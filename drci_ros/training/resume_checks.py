"""Checks that a command has the same recipe and inputs as the run that it resumes."""

import filecmp
import hashlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from drci_ros.core.errors import ModelError, TrainingError
from drci_ros.inference.model_file import compute_model_hash, list_shipped_models, locate_model
from drci_ros.training.checkpoints import load_network
from drci_ros.training.data.split import DatasetSplit
from drci_ros.training.recipe import Recipe

LABELS_KEY = "labels"


class RecipeMismatchError(TrainingError):
    """The run directory has a checkpoint of another recipe."""


def check_recipe_unchanged(checkpoint_path: Path, stored: Recipe, current: Recipe) -> None:
    """Raises RecipeMismatchError, which names each setting that differs and both of its values."""
    stored_values, current_values = (dict(_flatten_recipe(each)) for each in (stored, current))
    differences = [
        f"{name} ({stored_values.get(name, 'unset')} in the checkpoint, "
        f"{current_values.get(name, 'unset')} now)"
        for name in stored_values | current_values
        if stored_values.get(name) != current_values.get(name)
    ]
    if differences:
        raise RecipeMismatchError(_format_mismatch(checkpoint_path, differences))


def compute_input_digests(recipe: Recipe, split: DatasetSplit) -> dict[str, str]:
    """Hashes the labels, and the weights in each file that `recipe` names. Raises ModelError."""
    weights_digests = {
        key: _compute_weights_digest(path) for key, path in _locate_weights(recipe).items()
    }
    return {LABELS_KEY: split.compute_digest()} | weights_digests


def check_inputs_unchanged(
    checkpoint_path: Path, stored: Mapping[str, str], current: Mapping[str, str], recipe: Recipe
) -> None:
    """Raises TrainingError if two results of `compute_input_digests` are of different inputs."""
    changed_keys = [key for key in stored if current.get(key, stored[key]) != stored[key]]
    for key, path in _locate_weights(recipe).items():
        # An upgrade replaces the shipped models. Checkpoint formats 1 to 3 hash the whole file.
        if key in changed_keys and (_is_shipped(path) or compute_model_hash(path) == stored[key]):
            changed_keys.remove(key)
    if changed_keys:
        raise TrainingError(_format_mismatch(checkpoint_path, changed_keys))


def _flatten_recipe(recipe: Recipe) -> Iterator[tuple[str, object]]:
    sections = asdict(recipe)
    entries = {f"data[{index}]": entry for index, entry in enumerate(sections.pop("data"))}
    for section, values in (entries | sections).items():
        yield from ((f"{section}.{name}", value) for name, value in values.items())


def _format_mismatch(checkpoint_path: Path, differences: Collection[str]) -> str:
    return (
        f"{checkpoint_path} is from a run that differs in {', '.join(differences)}; undo the "
        "change to resume it, or use another --out for a new run. A new run starts from this "
        f"run's weights with `--set start.weights={checkpoint_path} --set start.unfinished=true`"
    )


def _locate_weights(recipe: Recipe) -> dict[str, Path]:
    """Omits a source that is not a file, such as `imagenet`, or a file that was moved."""
    sources = {"starting weights": recipe.start.weights, "teacher weights": recipe.loss.teacher}
    paths = {}
    for key, source in sources.items():
        with suppress(ModelError):
            paths[key] = locate_model(source).absolute()
    return paths


def _compute_weights_digest(path: Path) -> str:
    """Excludes graphs and tracking settings, which another export or a calibration changes."""
    try:
        network, _ = load_network(path, allow_unfinished=True)
    except ModelError:
        # A resumed run does not need to load its initial weights.
        return compute_model_hash(path)
    digest = hashlib.sha256()
    for name, tensor in sorted(network.state_dict().items()):
        digest.update(name.encode() + tensor.numpy().tobytes())
    return digest.hexdigest()


def _is_shipped(path: Path) -> bool:
    """Whether `path` has a shipped model's name and contents, as in a checkout's `models/`."""
    shipped_path = list_shipped_models().get(path.stem)
    return bool(shipped_path and filecmp.cmp(path, shipped_path, shallow=False))
