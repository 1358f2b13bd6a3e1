"""The `--force` option, and the call with which each command declares its outputs."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import click

from drci_ros.cli.unrecorded_outputs import recognise_output
from drci_ros.core.output_guard import OutputGuard
from drci_ros.datasets.sequences import LabelledSequence

_FORCE_KEY = "drci.force"


def _store_force(context: click.Context, _: click.Parameter, force: bool) -> None:
    context.meta[_FORCE_KEY] = force


force_option = click.option(
    "--force",
    is_flag=True,
    expose_value=False,
    callback=_store_force,
    help="Replace files that this command did not write. An input is never replaced.",
)


def claim_outputs(
    files: Iterable[Path | None] = (),
    *,
    directories: Iterable[Path | None] = (),
    inputs: Iterable[Path | None],
) -> OutputGuard:
    """Checks the outputs before the work starts, and guards each write until the command ends.

    The command needs `force_option`. None stands for an omitted option. Raises OutputError.

    Args:
        directories: Outputs that `write_directory_atomically` writes.
        inputs: The files that the command reads, and the directories that contain them.
    """
    context = click.get_current_context()
    guard = OutputGuard(str(context.command.name), context.meta[_FORCE_KEY])
    output_files = list(filter(None, files))
    guard.check_outputs(
        output_files,
        list(filter(None, directories)),
        filter(None, inputs),
        partial(recognise_output, guard.command_name, output_files),
    )
    return context.with_resource(guard.activate())


def list_dataset_inputs(root: Path, sequences: Iterable[LabelledSequence] = ()) -> Iterator[Path]:
    """Yields the inputs of labelled data. If `root` is a video, its labels are beside it."""
    yield root
    yield from (sequence.frame_source.path for sequence in sequences)
    if root.is_file():
        yield from root.parent.glob("*.[tT][xX][tT]")
        yield from root.parent.glob("*.[xX][mM][lL]")
        yield from root.parent.glob("[gG]round[tT]ruth*.[cC][sS][vV]")
        yield from (root.with_suffix(suffix) for suffix in (".csv", ".tsv"))
        yield root.parent / "gt"
