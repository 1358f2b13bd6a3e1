"""`drci inspect`: shows what the readers make of labelled data."""

from pathlib import Path

import click

from drci_ros.cli.options import PATH_TYPE
from drci_ros.cli.outputs import claim_outputs, force_option
from drci_ros.core.files import write_text
from drci_ros.datasets.layouts import create_no_labels_error
from drci_ros.evaluation.inspection import inspect_data, write_boxes_csv
from drci_ros.evaluation.report.inspection_page import render_inspection_page


@click.command()
@click.argument("data_path", metavar="DATA", type=PATH_TYPE)
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=PATH_TYPE,
    help="The directory for boxes.csv and index.html.",
)
@force_option
def inspect(data_path: Path, output_directory: Path) -> None:
    """Show how labelled data is read: every box in a CSV file, and samples on a page.

    DATA is a directory, a ZIP file, a label file, a data.yaml, or a video beside its labels.
    """
    inspection = inspect_data(data_path)
    for warning in inspection.warnings:
        click.echo(f"Warning: {warning}", err=True)
    if not any(clip.targets for clip in inspection.clips):
        reasons = [f"skipped {n:,}: {reason}" for reason, n in inspection.count_skipped().items()]
        errors = inspection.errors or [str(create_no_labels_error(data_path)), *reasons]
        raise click.ClickException("\n".join(errors))
    csv_path, page_path = output_directory / "boxes.csv", output_directory / "index.html"
    inputs = {
        path for clip in inspection.clips for path in (clip.label_path, clip.frame_source.path)
    }
    claim_outputs([csv_path, page_path], inputs=[data_path, *inputs])
    page = render_inspection_page(inspection)
    write_boxes_csv(inspection, csv_path)
    write_text(page_path, page)
    for name, (clip_count, box_count) in inspection.count_formats().items():
        click.echo(f"{name}: {box_count:,} boxes in {clip_count:,} videos or still images")
    for reason, count in inspection.count_skipped().items():
        click.echo(f"Skipped {count:,}: {reason}")
    click.echo(f"Wrote {csv_path} and {page_path}")
    if inspection.errors:
        raise click.ClickException("\n".join(inspection.errors))
