"""`drci bench --interface chain`: runs the rows in turn on each video, and prints the tables."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import click
from tqdm import tqdm

from drci_ros.bench.chain.rows import RUN_ROWS, SCRIPT_ROW, Row, build_row
from drci_ros.bench.chain.tables import format_chain_tables
from drci_ros.bench.chain.trial import TrialResult, run_trial
from drci_ros.bench.chain.video import (
    EncodedVideo,
    encode_video,
    read_clip_images,
    render_scene_images,
)
from drci_ros.core.errors import DrciError
from drci_ros.datasets.benchmarks import find_benchmark
from drci_ros.inference.settings import ModelOptions


def build_available_rows(
    row_names: Iterable[str], options: ModelOptions, baseline_directory: Path | None
) -> dict[str, Row]:
    """Prints a notice for each row that cannot run. Raises ModelError."""
    rows = {}
    for name in row_names:
        if name == SCRIPT_ROW and not baseline_directory:
            click.echo(f"Skipped the row {name}, which requires TrackerNano's models in --peers")
        elif name in RUN_ROWS and not find_spec("rclpy"):
            click.echo(f"Skipped the row {name}, which requires ROS 2's rclpy")
        else:
            rows[name] = build_row(name, options, baseline_directory)
    return rows


def run_chain_benchmark(
    rows: Mapping[str, Row],
    clips_directory: Path | None,
    resolutions: Iterable[str],
    targets: Iterable[str],
    duration_seconds: float,
    round_count: int,
) -> None:
    """Raises DrciError, after printing the other rows, if a row did not do its task."""
    if not rows:
        return
    if clips_directory:
        source = read_clip_images(find_benchmark(clips_directory).sequences)
    else:
        source = render_scene_images()
    failures = []
    for resolution, target in product(resolutions, targets):
        video = encode_video(source, resolution, target)
        results, errors = _run_rounds(rows, video, duration_seconds, round_count)
        case = f"{resolution}, {target} target"
        failures += [f"the row {name} failed at {case}: {error}" for name, error in errors.items()]
        title = (
            f"chain: {source.name}, {case}, H.264 at {video.bit_rate / 1e6:.1f} Mbit/s over RTP, "
            f"{round_count} x {duration_seconds:g} s"
        )
        if results:
            click.echo("\n\n".join(format_chain_tables(title, results)) + "\n")
    if failures:
        raise DrciError("\n".join(failures))


def _run_rounds(
    rows: Mapping[str, Row], video: EncodedVideo, duration_seconds: float, round_count: int
) -> tuple[dict[str, list[TrialResult]], dict[str, DrciError]]:
    """Interleaves the rows, so that a change in the computer's speed affects all of them."""
    results: dict[str, list[TrialResult]] = {name: [] for name in rows}
    errors = {}
    for name in tqdm([*rows] * round_count, unit="row", disable=None, leave=False):
        if name in results:
            try:
                results[name].append(run_trial(rows[name], video, duration_seconds))
            except DrciError as error:
                errors[name] = error
                del results[name]
    return results, errors
