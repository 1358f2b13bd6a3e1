"""`drci finetune`: fine-tunes a model on video, and keeps the result only if it is better."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from drci_ros.cli.optional_imports import guard_training_imports
from drci_ros.cli.options import PATH_TYPE, add_settings_options, recipe_override_option
from drci_ros.cli.outputs import claim_outputs, force_option
from drci_ros.inference.settings import ModelOptions
from drci_ros.training.recipe import RunOptions

if TYPE_CHECKING:
    from drci_ros.training.finetuning import FinetuningOutcome


@click.command()
@click.argument("data_paths", metavar="DATA...", nargs=-1, required=True, type=PATH_TYPE)
@click.option("--out", "output_path", required=True, type=PATH_TYPE, help="Model file to write.")
@click.option(
    "--model",
    "model_name",
    default=ModelOptions.model,
    show_default=True,
    help="Model to fine-tune.",
)
@click.option("--topic", default="", help="The image topic in a bag, if it has several cameras.")
@recipe_override_option
@force_option
@add_settings_options(RunOptions)
def finetune(
    data_paths: tuple[Path, ...],
    output_path: Path,
    model_name: str,
    topic: str,
    overrides: tuple[str, ...],
    **option_values: Any,
) -> None:
    """Fine-tune a model on your own video, with or without labels.

    DATA is a video, a bag or a directory. If it has labels, `drci inspect DATA` shows how they are
    read. If it has none, the tracker labels it. The starting model is kept unless the result is
    more accurate on held-out data.
    """
    options = RunOptions(**option_values)
    with guard_training_imports():
        from drci_ros.training.finetuning import finetune_model, get_run_directory

        outcome = finetune_model(
            model_name,
            data_paths,
            topic,
            output_path,
            overrides,
            options,
            lambda output_paths, input_paths: claim_outputs(output_paths, inputs=input_paths),
        )
    for line in _describe_outcome(outcome, model_name, output_path):
        click.echo(line)
    click.echo(f"TensorBoard logs and sample pairs are in {get_run_directory(output_path)}")


def _describe_outcome(
    outcome: "FinetuningOutcome", model_name: str, output_path: Path
) -> Iterator[str]:
    if not outcome.is_held_out:
        yield "No clip was held out, so the validation uses training data and overstates a gain"
    if outcome.is_model_labelled:
        yield "The validation uses model-labelled tracks; `drci eval` on labelled clips is exact"
    for name, accuracy in (
        (model_name, outcome.original_accuracy),
        (f"the earlier {output_path}", outcome.earlier_accuracy),
        ("the fine-tuned model", outcome.tuned_accuracy),
    ):
        if accuracy:
            precision, auc = accuracy
            yield f"Validation of {name}: precision {precision:.1f}, AUC {auc:.1f}"
    gain = outcome.gain
    yield (
        f"Fine-tuning {'improved' if gain.is_significant else 'did not improve'} on {model_name}: "
        f"the AUC changed by {gain.auc:+.1f}, and up to {gain.required_auc:+.1f} can be noise"
    )
    if outcome.tuned_path == output_path:
        yield f"Wrote the fine-tuned model to {output_path}"
        return
    if outcome.earlier_path == output_path:
        yield f"Kept the earlier {output_path}, because it is at least as accurate"
    else:
        yield f"Kept the starting model: {output_path} is a copy of {model_name}"
        if outcome.earlier_path:
            yield f"Moved the earlier {output_path} to {outcome.earlier_path}"
    yield f"Wrote the rejected fine-tuned model to {outcome.tuned_path}"
