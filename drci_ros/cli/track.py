"""`drci track`: tracks a target through a video or an image directory, and writes a CSV file."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from drci_ros.cli.options import PATH_TYPE, add_settings_options
from drci_ros.cli.outputs import claim_outputs, force_option
from drci_ros.cli.track_page import run_page
from drci_ros.console.address import DEFAULT_ADDRESS
from drci_ros.console.file.frame_range import parse_frame_range
from drci_ros.console.file.outputs import OutputPaths, write_outputs
from drci_ros.console.file.selections import Selection, read_selections
from drci_ros.console.file.tracking_loop import track_frames
from drci_ros.core.allocator import configure_allocator
from drci_ros.core.boxes import parse_box, parse_point
from drci_ros.images.runtime import configure_image_processing
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.images.video import open_frame_source
from drci_ros.inference.model_file import locate_model
from drci_ros.inference.settings import ModelOptions
from drci_ros.tracking.tracker import Tracker

# Unlike the exact range, it needs no frame count, for which some videos must be decoded.
WHOLE_SOURCE_RANGE = range(sys.maxsize)


@click.command()
@click.argument("source", type=PATH_TYPE)
@click.option("--box", metavar="X,Y,W,H", help="The target's box in the first frame, in pixels.")
@click.option("--point", metavar="X,Y", help="A point on the target, instead of --box.")
@click.option(
    "--selections",
    "selections_path",
    type=PATH_TYPE,
    help="Repeat the selections that the page saved in this file, without a browser.",
)
@click.option(
    "--start",
    default="",
    metavar="TIME",
    help="The first frame: seconds (83.5), minutes and seconds (1:23.5) or a frame number (2505f).",
)
@click.option("--end", default="", metavar="TIME", help="Stop before this time or frame.")
@click.option("--out", type=PATH_TYPE, help="The CSV file to write.  [default: NAME.boxes.csv]")
@click.option(
    "--video",
    type=PATH_TYPE,
    help="Also write an annotated video.  [default for the page: NAME.annotated.mp4]",
)
@click.option(
    "--labels",
    type=PATH_TYPE,
    help="Also write model-labelled clips for `drci finetune` to this directory.",
)
@click.option(
    "--console-address",
    default=DEFAULT_ADDRESS,
    show_default=True,
    metavar="HOST:PORT",
    help="Where the page is served.",
)
@click.option("--no-browser", is_flag=True, help="Print the page's link, but do not open it.")
@force_option
@add_settings_options(ModelOptions)
def track(
    source: Path,
    box: str | None,
    point: str | None,
    selections_path: Path | None,
    start: str,
    end: str,
    out: Path | None,
    video: Path | None,
    labels: Path | None,
    console_address: str,
    no_browser: bool,
    **options: Any,
) -> None:
    """Track a target through a video file or a directory of images.

    Without --box, --point or --selections, it serves a page on which you select the target in any
    frame and correct the track.
    """
    if sum(value is not None for value in (box, point, selections_path)) > 1:
        raise click.UsageError("specify either --box or --point or --selections, not several")
    target = parse_box(box) if box is not None else None if point is None else parse_point(point)
    # The same configuration as in the tracker node. Decoding runs on the prefetch thread.
    configure_image_processing()
    configure_allocator()
    seekable_source = SeekableSource(open_frame_source(source))
    inputs = [source, locate_model(options["model"]), selections_path]
    source_name = source.resolve().name if source.is_dir() else source.stem
    paths = OutputPaths(out or Path(f"{source_name}.boxes.csv"), video, labels)
    if not (target or selections_path):
        run_page(
            seekable_source,
            parse_frame_range(start, end, seekable_source),
            paths,
            inputs,
            Tracker(**options),
            address_text=console_address,
            can_open_browser=not no_browser,
        )
        return
    frame_range = WHOLE_SOURCE_RANGE
    if start or end or selections_path:
        frame_range = parse_frame_range(start, end, seekable_source)
    selections = [Selection(frame_range.start, target)] if target else []
    if selections_path:
        selections = read_selections(selections_path, seekable_source)
        if not any(each.frame_index < frame_range.stop and each.has_target for each in selections):
            raise click.ClickException(
                f"{selections_path} has no box or point before frame {frame_range.stop}"
            )
    claim_outputs([paths.csv, paths.video], directories=[paths.labels], inputs=inputs)
    _track_selections(seekable_source, frame_range, selections, Tracker(**options), paths)


def _track_selections(
    source: SeekableSource,
    frame_range: range,
    selections: list[Selection],
    tracker: Tracker,
    paths: OutputPaths,
) -> None:
    warnings: list[str] = []
    is_whole_source = frame_range is WHOLE_SOURCE_RANGE
    frame_count = source.frame_source.frame_count if is_whole_source else len(frame_range)
    with closing(track_frames(source, frame_range, selections, tracker, warnings.append)) as frames:
        progress = tqdm(frames, total=frame_count or None, unit="frame", disable=None)
        summary = write_outputs(progress, source.frame_source, paths, warnings.append)
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(summary)
