"""`drci to-clip`"""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from drci_ros.bags.settings import PlaybackRange
from drci_ros.cli.optional_imports import guard_optional_imports
from drci_ros.cli.options import PATH_TYPE, add_settings_options, bag_argument
from drci_ros.cli.outputs import claim_outputs, force_option


@click.command("to-clip")
@bag_argument
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=PATH_TYPE,
    help="The clip directory to write.",
)
@click.option(
    "--detections",
    "detections_path",
    type=PATH_TYPE,
    help="The output directory of a replay, or another bag.  [default: BAG]",
)
@click.option("--recorded-topic", default="", help="The detection topic, if not the tracker's.")
@force_option
@add_settings_options(PlaybackRange)
def to_clip(
    bag: tuple[Path, ...],
    output_directory: Path,
    detections_path: Path | None,
    recorded_topic: str,
    **range_options: Any,
) -> None:
    """Convert a bag and its detections to a model-labelled video, for correction and training."""
    with guard_optional_imports():
        from drci_ros.bags.camera import RecordedCamera
        from drci_ros.bags.detections import read_recorded_detections
        from drci_ros.bags.reader import BagReader
        from drci_ros.bags.to_clip import write_clip
        from drci_ros.replay.runner import DETECTIONS_BAG_NAME
    if detections_path and (detections_path / DETECTIONS_BAG_NAME).is_dir():
        detections_path /= DETECTIONS_BAG_NAME
    with ExitStack() as stack:
        sources = [bag, [detections_path]] if detections_path else [bag]
        readers = [stack.enter_context(closing(BagReader(paths))) for paths in sources]
        bag_files = (path for reader in readers for path in reader.files)
        claim_outputs(directories=[output_directory], inputs=[*bag, detections_path, *bag_files])
        camera = RecordedCamera(readers[0], PlaybackRange(**range_options))
        detections = read_recorded_detections(readers[-1], recorded_topic)
        counts = write_clip(camera, detections, output_directory)
    warnings = [warning for reader in readers for warning in reader.warnings]
    if counts.unreadable_count:
        warnings.append(f"{counts.unreadable_count:,} images are unreadable, and have no label")
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(
        f"Wrote {counts.frame_count:,} frames with {counts.box_count:,} model-labelled boxes to "
        f"{output_directory}; correct them before you train"
    )
