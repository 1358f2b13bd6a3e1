"""Fine-tunes a model on labelled or unlabelled video, and keeps the result only if it is better."""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

from drci_ros.core.errors import ModelError, TrainingError
from drci_ros.core.files import resolve_path, write_file_atomically
from drci_ros.datasets.clips import Clip
from drci_ros.evaluation.metrics import Accuracy
from drci_ros.images.video import ImageFile
from drci_ros.inference.model_file import Model, load_model, locate_model, save_model
from drci_ros.training.checkpoints import load_network
from drci_ros.training.comparison import Gain, compute_gain, validate_models
from drci_ros.training.data.split import DatasetSplit
from drci_ros.training.export.model import export_model
from drci_ros.training.finetuning_data import create_finetuning_split, find_finetuning_data
from drci_ros.training.migrations import find_checkpoint, find_legacy_finetuning_recipe
from drci_ros.training.mining.cache import is_mined_clip
from drci_ros.training.monitor import PREVIEW_FILE_NAME
from drci_ros.training.recipe import Recipe, RunOptions, apply_overrides, parse_recipe
from drci_ros.training.score_calibration import extract_labelled_tracks
from drci_ros.training.trainer import CHECKPOINT_FILE_NAME, run_training

ItemT = TypeVar("ItemT")

# Every layer of `fast` is trained, because the early ones must adapt to a sensor's artefacts.
# Those of `paper` are too expensive to train on a CPU.
PAPER_OVERRIDES = (
    "optimisation.pairs=6400",
    "optimisation.rate=0.0002",
    "rates.trunk=0.4",
    *(f"frozen.trunk.conv{index}=1" for index in range(1, 5)),
)
MAX_QUANTISATION_SOURCE_COUNT = 32
# Without held-out clips, this many training clips are compared.
MAX_TRAINING_COMPARISON_COUNT = 8
REJECTED_FILE_NAME = "rejected.drci"
REPLACED_FILE_NAME = "replaced.drci"


class FinetuningOutcome(NamedTuple):
    """The comparison of the models, and where they are.

    Attributes:
        tuned_path: The output path, or a file in the run directory if the model was rejected.
        earlier_path: Where the model that was at the output path is now, if it was preserved.
        earlier_accuracy: That of the model which was at the output path, if it was a model.
        gain: That of the fine-tuned model over the original.
        is_held_out: Whether the comparison used clips that were excluded from training.
        is_model_labelled: Whether it used mined tracks.
    """

    tuned_path: Path
    earlier_path: Path | None
    original_accuracy: Accuracy
    tuned_accuracy: Accuracy
    earlier_accuracy: Accuracy | None
    gain: Gain
    is_held_out: bool
    is_model_labelled: bool


def finetune_model(
    model_name: str,
    data_paths: Sequence[Path],
    topic: str,
    output_path: Path,
    overrides: Sequence[str],
    options: RunOptions,
    claim_outputs: Callable[[list[Path], list[Path]], object],
) -> FinetuningOutcome:
    """Fine-tunes a model, and exports it with the same precision. Raises DrciError.

    `output_path` receives the fine-tuned model if it is significantly more accurate, and otherwise
    the original. A model that is already there stays if it is more accurate than that one.

    Args:
        model_name: A shipped model's name, or the path of a model file.
        topic: The camera's topic in bags. If it is empty, each bag must have one camera.
        overrides: SECTION.NAME=VALUE assignments to the fine-tuning recipe.
        claim_outputs: Receives the output paths and the input paths, before the training.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise TrainingError("fine-tuning runs in one process; under torchrun, use `drci train`")
    original, run_directory = load_model(model_name), get_run_directory(output_path)
    checkpoint = find_checkpoint(run_directory)
    legacy_recipe = find_legacy_finetuning_recipe(checkpoint, model_name, data_paths, overrides)
    recipe = legacy_recipe or create_finetuning_recipe(model_name, data_paths, overrides)
    data = find_finetuning_data(recipe, topic, run_directory, checkpoint)
    run_names = CHECKPOINT_FILE_NAME, PREVIEW_FILE_NAME, REJECTED_FILE_NAME, REPLACED_FILE_NAME
    claim_outputs(
        [output_path, *(run_directory / name for name in run_names)],
        [locate_model(model_name), *filter(Path.is_file, data_paths), *data.list_input_paths()],
    )
    split = data.labelled_split
    if not legacy_recipe or data.unlabelled_sources:
        split = create_finetuning_split(data, recipe, model_name, run_directory)

    # The run skips validation: the exported models are compared below, on the inference backend.
    checkpoint_path, _ = run_training(
        recipe, lambda: split._replace(validation_clips=[]), run_directory, options, checkpoint
    )
    tuned = _export_tuned_model(checkpoint_path, original, split)
    outcome = _write_best_model(model_name, tuned, split, recipe.validation.frames, output_path)
    # The model has the weights, and a leftover checkpoint would block another run to output_path.
    checkpoint_path.unlink()
    return outcome


def get_run_directory(output_path: Path) -> Path:
    return output_path.with_name(f"{output_path.name}.run")


def create_finetuning_recipe(
    model_name: str, data_paths: Sequence[Path], overrides: Iterable[str]
) -> Recipe:
    model = load_model(model_name)
    mapping = {
        "data": [{"path": str(resolve_path(path))} for path in data_paths],
        "start": {"network": model.network, "weights": model_name},
        "sampling": {"pool_megabytes": 512},
        "augmentation": {"trim": model.geometry.trim},
        # A higher weight would also preserve the starting model's errors in a shifted domain.
        "loss": {"teacher": model_name, "teacher_target": "outputs", "teacher_weight": 0.1},
        "optimisation": {
            "pairs": 9600,
            "batch": 16,
            "rate": 4e-4,
            "average": 0.15,
            "freeze_statistics": True,
        },
    }
    if model.network == "paper":
        mapping = apply_overrides(mapping, PAPER_OVERRIDES)
    return parse_recipe(apply_overrides(mapping, overrides))


def _export_tuned_model(checkpoint_path: Path, original: Model, split: DatasetSplit) -> Model:
    """Mined tracks are only the easy ones, so without labels the score's calibration is kept."""
    training_clips = list(chain(*split.training_datasets))
    paths = sorted(set(map(_get_quantisation_source, training_clips)))
    sources = _subsample_items(paths, MAX_QUANTISATION_SOURCE_COUNT)
    validation_tracks, training_tracks = (
        extract_labelled_tracks(clip for clip in clips if not is_mined_clip(clip))
        for clips in (split.validation_clips, training_clips)
    )
    return export_model(
        load_network(checkpoint_path)[0],
        original.tracking,
        sources if original.precision == "int8" else [],
        validation_tracks or training_tracks,
    )


def _write_best_model(
    model_name: str, tuned: Model, split: DatasetSplit, max_frame_count: int, output_path: Path
) -> FinetuningOutcome:
    run_directory, earlier = get_run_directory(output_path), _load_earlier_model(output_path)
    clips = split.validation_clips or _subsample_items(
        list(chain(*split.training_datasets)), MAX_TRAINING_COMPARISON_COUNT
    )
    models = [load_model(model_name), tuned, *([earlier] if earlier else [])]
    original_result, tuned_result, *earlier_results = validate_models(
        models, clips, max_frame_count
    )
    is_model_labelled = any(map(is_mined_clip, clips))
    gain = compute_gain(tuned_result, original_result, is_model_labelled=is_model_labelled)
    best_auc = (tuned_result if gain.is_significant else original_result).accuracy.auc
    earlier_accuracy = earlier_results[0].accuracy if earlier else None

    tuned_path, earlier_path = run_directory / REJECTED_FILE_NAME, None
    if earlier_accuracy and earlier_accuracy.auc >= best_auc:
        earlier_path = output_path
    elif gain.is_significant:
        tuned_path = output_path
    else:
        if earlier:
            # The user can restore the original at any time, but not an earlier run's result.
            earlier_path = run_directory / REPLACED_FILE_NAME
            _copy_file(output_path, earlier_path)
        _copy_file(locate_model(model_name), output_path)
    save_model(tuned, tuned_path)
    return FinetuningOutcome(
        tuned_path,
        earlier_path,
        original_result.accuracy,
        tuned_result.accuracy,
        earlier_accuracy,
        gain,
        is_held_out=bool(split.validation_clips),
        is_model_labelled=is_model_labelled,
    )


def _load_earlier_model(path: Path) -> Model | None:
    try:
        # Absolute, so that a file named "fast" is not taken for the shipped model.
        return load_model(path.absolute())
    except ModelError:
        return None


def _copy_file(source_path: Path, destination_path: Path) -> None:
    with write_file_atomically(destination_path) as temporary_path:
        temporary_path.write_bytes(source_path.read_bytes())


def _get_quantisation_source(clip: Clip) -> Path:
    source = clip.frame_source
    return source.path.parent if isinstance(source, ImageFile) else source.path


def _subsample_items(items: list[ItemT], max_count: int) -> list[ItemT]:
    return items[:: -(-len(items) // max_count)]
