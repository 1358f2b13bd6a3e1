"""`drci to-bag`"""

from pathlib import Path

import click

from drci_ros.cli.optional_imports import guard_optional_imports
from drci_ros.cli.options import PATH_TYPE, benchmark_option
from drci_ros.cli.outputs import claim_outputs, force_option, list_dataset_inputs
from drci_ros.datasets.benchmarks import find_benchmark


@click.command("to-bag")
@click.argument("source", type=PATH_TYPE)
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=PATH_TYPE,
    help="The bag directory to write.",
)
@benchmark_option
@click.option(
    "--only", "sequence_name", metavar="NAME", help="The sequence, if SOURCE contains several."
)
@click.option(
    "--jpeg",
    "jpeg_quality",
    type=click.IntRange(1, 100),
    metavar="QUALITY",
    help="Compress the images. Raw images give exactly the same boxes as SOURCE, but are large.",
)
@click.option(
    "--storage",
    type=click.Choice(["mcap", "sqlite3"], case_sensitive=False),
    default="mcap",
    show_default=True,
    help="The storage format.",
)
@force_option
def to_bag(
    source: Path,
    output_directory: Path,
    benchmark: str,
    sequence_name: str | None,
    jpeg_quality: int | None,
    storage: str,
) -> None:
    """Convert a labelled video or sequence to a ROS 2 bag, with its first box and ground truth."""
    with guard_optional_imports():
        from drci_ros.bags.from_sequence import write_sequence_bag
    sequence_names = [sequence_name] if sequence_name else []
    sequence, *other_sequences = find_benchmark(source, benchmark, sequence_names).sequences
    if other_sequences:
        raise click.UsageError(
            f"{source} contains {1 + len(other_sequences)} sequences; "
            f"select one, for example with --only {sequence.name}"
        )
    claim_outputs(directories=[output_directory], inputs=list_dataset_inputs(source, [sequence]))
    write_sequence_bag(sequence, output_directory, storage, jpeg_quality)
    frame_count = len(sequence.ground_truth)
    click.echo(f"Wrote {frame_count:,} images at {sequence.frame_rate:g} Hz to {output_directory}")
