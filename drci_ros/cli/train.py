"""`drci train`: starts or resumes a training run."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click

from drci_ros.cli.optional_imports import guard_training_imports
from drci_ros.cli.options import (
    PATH_TYPE,
    add_settings_options,
    data_directory_option,
    recipe_override_option,
)
from drci_ros.cli.outputs import claim_outputs, force_option, list_dataset_inputs
from drci_ros.core.errors import ModelError, TrainingError
from drci_ros.inference.model_file import locate_model
from drci_ros.training.progress import is_main_process
from drci_ros.training.recipe import Recipe, RunOptions, read_recipe


@click.command()
@click.argument("recipe_path", metavar="[RECIPE]", required=False, type=PATH_TYPE)
@click.option(
    "--out",
    "run_directory",
    required=True,
    type=PATH_TYPE,
    help="Directory for the checkpoint and logs.",
)
@data_directory_option
@recipe_override_option
@force_option
@add_settings_options(RunOptions)
def train(
    recipe_path: Path | None,
    run_directory: Path,
    data: Path,
    overrides: tuple[str, ...],
    **option_values: Any,
) -> None:
    """Train a network from a YAML recipe. The same command resumes an interrupted run.

    Without RECIPE, the run in --out resumes with the recipe that its checkpoint stores.

    For several GPUs or machines, start it with `torchrun ... -m drci_ros train`.
    """
    options = RunOptions(**option_values)
    with guard_training_imports():
        from drci_ros.training.checkpoints import load_checkpoint
        from drci_ros.training.migrations import load_resumed_split
        from drci_ros.training.monitor import PREVIEW_FILE_NAME
        from drci_ros.training.resume_checks import RecipeMismatchError
        from drci_ros.training.trainer import CHECKPOINT_FILE_NAME, run_training

        checkpoint_path = run_directory / CHECKPOINT_FILE_NAME
        checkpoint = None
        if recipe_path:
            recipe = read_recipe(recipe_path, overrides)
        elif overrides or not checkpoint_path.exists():
            reason = "--set is given" if overrides else f"{checkpoint_path} does not exist"
            raise click.UsageError(f"RECIPE is required, because {reason}")
        else:
            checkpoint = load_checkpoint(checkpoint_path)
            recipe = checkpoint.recipe
        claim_outputs(
            [checkpoint_path, run_directory / PREVIEW_FILE_NAME],
            inputs=list_recipe_inputs(recipe_path, recipe, data),
        )
        load_split = partial(load_resumed_split, recipe, data, run_directory, checkpoint)
        try:
            outcome = run_training(recipe, load_split, run_directory, options, checkpoint)
        except RecipeMismatchError as error:
            raise TrainingError(
                f"{error}. Without RECIPE and --set, the run resumes with its stored recipe"
            ) from error
    if is_main_process():
        status = "was already finished" if outcome.was_finished else "is finished"
        click.echo(f"{outcome.checkpoint_path} {status}; `drci export` converts it to a model file")


def list_recipe_inputs(
    recipe_path: Path | None, recipe: Recipe, data_directory: Path
) -> Iterator[Path | None]:
    yield recipe_path
    for weights_source in (recipe.start.weights, recipe.loss.teacher):
        # The source may also be the name of a pretrained backbone.
        with suppress(ModelError):
            yield locate_model(weights_source)
    for source in recipe.data:
        yield from list_dataset_inputs(data_directory / os.path.expanduser(source.path))
