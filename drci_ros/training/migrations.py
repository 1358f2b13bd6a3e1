"""Reconstructs the recipe and the data of a run that release 0.2.0, 0.3.0 or 0.4.0 started."""

import re
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

from drci_ros.core.errors import ModelError
from drci_ros.core.files import resolve_path
from drci_ros.datasets.clips import Clip
from drci_ros.training.checkpoints import Checkpoint, load_checkpoint
from drci_ros.training.data.split import DatasetSplit, load_dataset_split
from drci_ros.training.progress import print_message
from drci_ros.training.recipe import Recipe, apply_overrides, parse_recipe
from drci_ros.training.resume_checks import LABELS_KEY
from drci_ros.training.trainer import CHECKPOINT_FILE_NAME

# The label files that those releases found in a directory, as `parent/name` in lower case.
LEGACY_LABEL_PATTERN = re.compile(
    r".*/(gt|groundtruth(_rect(\.\d+)?)?)\.txt"
    r"|.*/(annotations|_annotations\.coco|instances_.*)\.json"
    r"|(anno|annotations)/.*\.txt"
)
LEGACY_FROZEN_LAYERS = {
    "fast": [f"trunk.{index}" for index in range(5)],
    "paper": [f"trunk.conv{index}" for index in range(1, 5)],
}


def find_checkpoint(run_directory: Path) -> Checkpoint | None:
    """Returns None for a missing or invalid file, which `run_training` replaces or reports."""
    try:
        return load_checkpoint(run_directory / CHECKPOINT_FILE_NAME)
    except (ModelError, FileNotFoundError, NotADirectoryError):
        return None


def find_legacy_finetuning_recipe(
    checkpoint: Checkpoint | None,
    model_name: str,
    data_paths: Sequence[Path],
    overrides: Iterable[str],
) -> Recipe | None:
    """Returns the recipe that those releases made for these arguments, if the run has it."""
    if not checkpoint:
        return None
    network_name = checkpoint.averaged_network.name
    mapping = {
        "data": [{"path": str(resolve_path(path))} for path in data_paths],
        "start": {"network": network_name, "weights": model_name},
        "sampling": {"pool_megabytes": 512},
        "optimisation": {
            "pairs": 6400,
            "batch": 16,
            "rate": 2e-4,
            "average": 0.3,
            "freeze_statistics": True,
        },
        "rates": {"trunk": 0.4},
        "frozen": dict.fromkeys(LEGACY_FROZEN_LAYERS[network_name], 1),
    }
    recipe = parse_recipe(apply_overrides(mapping, overrides))
    return recipe if recipe == checkpoint.recipe else None


def load_resumed_split(
    recipe: Recipe, data_directory: Path, run_directory: Path, checkpoint: Checkpoint | None = None
) -> DatasetSplit:
    """Like `load_dataset_split`, but omits label formats that the run's release did not read.

    Args:
        checkpoint: That of `run_directory`, if the caller has already loaded it.
    """
    split = load_dataset_split(recipe, data_directory)
    clips = chain(*split.training_datasets, split.validation_clips)
    if all(map(_has_legacy_labels, clips)):
        return split
    checkpoint = checkpoint or find_checkpoint(run_directory)
    if not checkpoint or _has_same_labels(checkpoint, split):
        return split
    legacy_split = load_dataset_split(recipe, data_directory, _has_legacy_labels)
    if not _has_same_labels(checkpoint, legacy_split):
        return split
    print_message(f"The run in {run_directory} continues on only the labels that it started with")
    return legacy_split


def _has_legacy_labels(clip: Clip) -> bool:
    path = clip.label_path.absolute()
    return bool(LEGACY_LABEL_PATTERN.fullmatch(f"{path.parent.name}/{path.name}".lower()))


def _has_same_labels(checkpoint: Checkpoint, split: DatasetSplit) -> bool:
    # The digest of a fine-tuning run excludes the validation clips.
    splits = split, split._replace(validation_clips=[])
    return any(each.compute_digest() == checkpoint.input_digests.get(LABELS_KEY) for each in splits)
