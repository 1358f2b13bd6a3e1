"""`drci export`: writes a model file from a checkpoint or another model."""

from pathlib import Path

import click

from drci_ros.cli.optional_imports import guard_training_imports
from drci_ros.cli.options import PATH_TYPE
from drci_ros.cli.outputs import claim_outputs, force_option, list_dataset_inputs
from drci_ros.datasets.benchmarks import find_benchmark
from drci_ros.inference.model_file import locate_model, save_model
from drci_ros.training.export.overrides import parse_tracking_overrides


@click.command()
@click.argument("checkpoint")
@click.argument("quantisation_sources", metavar="[SOURCE]...", nargs=-1, type=PATH_TYPE)
@click.option("--out", "output_path", required=True, type=PATH_TYPE, help="Model file to write.")
@click.option(
    "--clips", "clips_path", type=PATH_TYPE, help="Labelled videos to calibrate the score on."
)
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="NAME=VALUE",
    help="Override a tracking setting; docs/models.md lists them. May be repeated.",
)
@click.option(
    "--unfinished",
    "allow_unfinished",
    is_flag=True,
    help="Accept the checkpoint of an unfinished run.",
)
@force_option
def export(
    checkpoint: str,
    quantisation_sources: tuple[Path, ...],
    output_path: Path,
    clips_path: Path | None,
    assignments: tuple[str, ...],
    allow_unfinished: bool,
) -> None:
    """Export a model file from a checkpoint, or from another model's weights.

    Each SOURCE is an unlabelled video or image directory. With a SOURCE, the network is quantised
    to int8, which is faster on a CPU. Without one it is float32, even if CHECKPOINT is an int8
    model.
    """
    sequences = find_benchmark(clips_path).sequences if clips_path else []
    tracks = [sequence for sequence in sequences if not sequence.is_ground_truth_withheld]
    clip_paths = list_dataset_inputs(clips_path, sequences) if clips_path else ()
    input_paths = [locate_model(checkpoint), *quantisation_sources, *clip_paths]
    claim_outputs([output_path], inputs=input_paths)
    with guard_training_imports():
        from drci_ros.training.checkpoints import load_network
        from drci_ros.training.export.model import export_model
    network, tracking = load_network(checkpoint, allow_unfinished=allow_unfinished)
    overrides = parse_tracking_overrides(assignments, network.name)
    model = export_model(network, tracking, quantisation_sources, tracks, overrides)
    save_model(model, output_path)
    click.echo(f"Wrote {output_path}: network {model.network}, {model.precision}")
