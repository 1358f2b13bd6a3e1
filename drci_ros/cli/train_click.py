"""`drci train-click`: trains and exports the click network."""

from pathlib import Path

import click

from drci_ros.cli.optional_imports import guard_training_imports
from drci_ros.cli.options import PATH_TYPE, data_directory_option
from drci_ros.cli.outputs import claim_outputs, force_option
from drci_ros.cli.train import list_recipe_inputs
from drci_ros.inference.click_model import save_click_model


@click.command("train-click")
@click.argument("recipe_path", metavar="RECIPE", type=PATH_TYPE)
@click.option(
    "--out", "output_path", required=True, type=PATH_TYPE, help="Click model file to write."
)
@data_directory_option
@click.option(
    "--clicks",
    "click_count",
    type=click.IntRange(min=1),
    default=60_000,
    show_default=True,
    help="Number of clicks to sample. Each uses 28 kB of memory.",
)
@click.option(
    "--epochs",
    "epoch_count",
    type=click.IntRange(min=1),
    default=4,
    show_default=True,
    help="Number of passes over the clicks.",
)
@force_option
def train_click(
    recipe_path: Path, output_path: Path, data: Path, click_count: int, epoch_count: int
) -> None:
    """Train the network that predicts a box from a click, on a CPU.

    RECIPE specifies the data, the seed and the initial `fast` weights.
    """
    with guard_training_imports():
        from drci_ros.training.clicks.export import export_click_graph
        from drci_ros.training.clicks.trainer import train_click_network
        from drci_ros.training.recipe import read_recipe
    recipe = read_recipe(recipe_path)
    claim_outputs([output_path], inputs=list_recipe_inputs(recipe_path, recipe, data))
    network, loss = train_click_network(recipe, data, click_count, epoch_count)
    save_click_model(export_click_graph(network), output_path)
    click.echo(f"Wrote {output_path}; the last epoch's loss was {loss:.3f}")
