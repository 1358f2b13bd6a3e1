"""`drci bench`: measures speed and accuracy."""

from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from itertools import product, starmap
from pathlib import Path
from typing import Any

import click
import cv2

from drci_ros.bench.cases import ENCODINGS, RESOLUTIONS, TARGET_SIZE_FRACTIONS, BenchmarkCase
from drci_ros.bench.chain.rows import ROW_NAMES
from drci_ros.bench.clips import run_clip_benchmark
from drci_ros.bench.matrix import INTERFACES, run_matrix_benchmark
from drci_ros.cli.optional_imports import guard_optional_imports
from drci_ros.cli.options import (
    PATH_TYPE,
    CommandT,
    add_settings_options,
    add_starts_option,
    baseline_trackers_option,
    build_settings,
)
from drci_ros.cli.outputs import claim_outputs, force_option, list_dataset_inputs
from drci_ros.cli.replay import replay
from drci_ros.cli.track import track
from drci_ros.inference.model_file import locate_model
from drci_ros.inference.settings import ModelOptions

CHAIN_INTERFACE = "chain"
FILTER_CHOICES: dict[str, Iterable[str]] = {
    "interface": (*INTERFACES, CHAIN_INTERFACE),
    "resolution": RESOLUTIONS,
    "encoding": ENCODINGS,
    "target": TARGET_SIZE_FRACTIONS,
    "row": ROW_NAMES,
}
DEFAULT_FRAME_COUNT = 60
# The options that only the chain has, and those that only the other interfaces have.
CHAIN_OPTIONS, MATRIX_OPTIONS = ("row", "seconds", "rounds"), ("encoding", "frames")
DEFAULT_CHAIN_SECONDS, DEFAULT_ROUND_COUNT = 10, 3


def _add_filter_option(name: str) -> Callable[[CommandT], CommandT]:
    return click.option(
        f"--{name}",
        multiple=True,
        type=click.Choice(list(FILTER_CHOICES[name]), case_sensitive=False),
        help=f"Time only this {name}. May be repeated.",
    )


@click.command()
@click.argument("clips", required=False, type=PATH_TYPE)
@baseline_trackers_option
@add_starts_option(default=4)
@click.option(
    "--bag", type=PATH_TYPE, help="Time the replay of this bag, which needs one camera and a box."
)
@click.option(
    "--splices",
    default=0,
    type=click.IntRange(0, 100),
    help="Rounds of the re-detection test, which removes the target for two seconds.",
)
@click.option(
    "--absences",
    is_flag=True,
    help="Count false finds in 40 s of other scenes, and targets that are found again after 10 s.",
)
@click.option(
    "--faults",
    is_flag=True,
    help="Also track with a burnt-in crosshair, a frozen feed and a change of thermal polarity.",
)
@click.option(
    "--detector",
    is_flag=True,
    help="Also track with the candidates of detectors that are simulated from the labels.",
)
@click.option(
    "--plot", type=PATH_TYPE, help="Write the score's reliability diagram to this SVG file."
)
@click.option("--clicks", is_flag=True, help="Also initialise from clicks and fixed-size squares.")
@click.option(
    "--seeking",
    is_flag=True,
    help="Time only the page of `drci track`: opening and seeking in long 1080p videos.",
)
@_add_filter_option("interface")
@_add_filter_option("resolution")
@_add_filter_option("encoding")
@_add_filter_option("target")
@click.option(
    "--frames",
    type=click.IntRange(1, 10_000),
    help=f"Frames timed in each case.  [default: {DEFAULT_FRAME_COUNT}]",
)
@_add_filter_option("row")
@click.option(
    "--seconds",
    type=click.IntRange(3, 600),
    help=f"Seconds measured in each round of a chain row.  [default: {DEFAULT_CHAIN_SECONDS}]",
)
@click.option(
    "--rounds",
    type=click.IntRange(1, 100),
    help=f"Repetitions of the chain's rows.  [default: {DEFAULT_ROUND_COUNT}]",
)
@force_option
@add_settings_options(ModelOptions)
def bench(
    clips: Path | None,
    peers: Path | None,
    starts: int,
    bag: Path | None,
    splices: int,
    absences: bool,
    faults: bool,
    detector: bool,
    plot: Path | None,
    clicks: bool,
    **option_values: Any,
) -> None:
    """Measure speed and accuracy, and compare with OpenCV's trackers.

    Without CLIPS or --bag, it times each interface on the built-in scene, for each resolution,
    encoding and target size. That takes about ten minutes.

    The interface `chain` is all of `drci run`, from an H.264 stream to gimbal commands. Its
    default is 1080p with a small target, and it can also stream CLIPS.

    CLIPS contains directories, each with groundtruth.txt and either a video or images.
    """
    if option_values["seeking"]:
        with guard_optional_imports():
            from drci_ros.bench.page_timing import run_page_benchmark
        run_page_benchmark()
        return
    options = build_settings(ModelOptions, option_values)
    cv2.setNumThreads(options.threads)
    interfaces = _select_interfaces(option_values)
    is_chain_only = interfaces == [CHAIN_INTERFACE]
    if not bag and (not clips or is_chain_only):
        if splices or absences or faults or detector or plot or clicks:
            raise click.UsageError(
                "--splices, --absences, --faults, --detector, --plot and --clicks require CLIPS, "
                "without the chain"
            )
        if not is_chain_only:
            _run_matrix(interfaces, option_values, options, peers)
        if CHAIN_INTERFACE in interfaces:
            _run_chain(clips, option_values, options, peers)
        return
    _reject_scene_options(option_values)
    clip_paths = list_dataset_inputs(clips) if clips else ()
    claim_outputs([plot], inputs=[*clip_paths, bag, peers, locate_model(options.model)])
    if bag:
        with guard_optional_imports():
            from drci_ros.bench.replay_timing import run_replay_benchmark
        run_replay_benchmark(bag, options)
    if clips:
        if plot:
            # A missing matplotlib must fail before the measurements, not after them.
            with guard_optional_imports():
                import_module("drci_ros.evaluation.report.plots")
        run_clip_benchmark(
            clips,
            options,
            peers,
            start_count=starts,
            splice_round_count=splices,
            plot_path=plot,
            include_clicks=clicks,
            include_absences=absences,
            include_faults=faults,
            include_detectors=detector,
        )


def _reject_scene_options(option_values: Mapping[str, Any]) -> None:
    for name in filter(option_values.get, (*CHAIN_OPTIONS, *FILTER_CHOICES, *MATRIX_OPTIONS)):
        raise click.UsageError(
            f"--{name} applies only to the built-in scene, not to CLIPS or --bag; "
            "only --interface chain can also use CLIPS"
        )


def _select_choices(name: str, selected: Iterable[str]) -> list[str]:
    """Returns the choices of a filter option in their standard order; all if none is selected."""
    return [choice for choice in FILTER_CHOICES[name] if not selected or choice in selected]


def _select_interfaces(option_values: Mapping[str, Any]) -> list[str]:
    """Without --interface, an option of only some interfaces selects those interfaces."""
    groups = {CHAIN_OPTIONS: (CHAIN_INTERFACE,), MATRIX_OPTIONS: INTERFACES}
    selected, implied = option_values["interface"], list[str]()
    for names, interfaces in groups.items():
        for name in filter(option_values.get, names):
            if selected and set(selected).isdisjoint(interfaces):
                raise click.UsageError(f"--{name} requires --interface {' or '.join(interfaces)}")
            implied += interfaces
    return _select_choices("interface", selected or implied)


def _run_matrix(
    interfaces: list[str],
    option_values: Mapping[str, Any],
    options: ModelOptions,
    baseline_directory: Path | None,
) -> None:
    choices = (_select_choices(name, option_values[name]) for name in BenchmarkCase._fields)
    run_matrix_benchmark(
        list(starmap(BenchmarkCase, product(*choices))),
        [interface for interface in interfaces if interface != CHAIN_INTERFACE],
        option_values["frames"] or DEFAULT_FRAME_COUNT,
        options,
        baseline_directory,
        commands={"track": track, "replay": replay},
    )


def _run_chain(
    clips_directory: Path | None,
    option_values: Mapping[str, Any],
    options: ModelOptions,
    baseline_directory: Path | None,
) -> None:
    # Imported here, because pymavlink is slow to import.
    from drci_ros.bench.chain.runner import build_available_rows, run_chain_benchmark

    row_names = _select_choices("row", option_values["row"])
    run_chain_benchmark(
        build_available_rows(row_names, options, baseline_directory),
        clips_directory,
        _select_choices("resolution", option_values["resolution"] or ["1080p"]),
        _select_choices("target", option_values["target"] or ["small"]),
        option_values["seconds"] or DEFAULT_CHAIN_SECONDS,
        option_values["rounds"] or DEFAULT_ROUND_COUNT,
    )
