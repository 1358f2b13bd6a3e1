"""`drci eval`: runs trackers on a benchmark, and stores and scores their results."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from drci_ros.cli.optional_imports import guard_optional_imports
from drci_ros.cli.options import (
    PATH_TYPE,
    add_settings_options,
    add_starts_option,
    baseline_trackers_option,
    benchmark_option,
    build_settings,
)
from drci_ros.cli.outputs import claim_outputs, force_option, list_dataset_inputs
from drci_ros.core.files import write_text
from drci_ros.datasets.benchmarks import find_benchmark
from drci_ros.evaluation.baseline_trackers import MODEL_FILE_PATTERNS
from drci_ros.evaluation.benchmark_summary import (
    read_sequence_runs,
    summarise_benchmark,
    write_sequence_csv,
)
from drci_ros.evaluation.provenance import PROVENANCE_FILENAME
from drci_ros.evaluation.results import write_results_json
from drci_ros.evaluation.runner import run_benchmark
from drci_ros.evaluation.tracker_specs import (
    BaselineSpec,
    ModelSpec,
    TrackerSpec,
    check_unique_names,
)
from drci_ros.inference.model_file import locate_model
from drci_ros.inference.settings import ModelOptions

# The metrics that the command prints, and their headings.
SUMMARY_COLUMNS = {
    "precision": "precision",
    "normalised_precision": "normalised",
    "auc": "AUC",
    "f_score": "F-score",
    "off_target": "off target",
}


@click.command("eval")
@click.argument("root", type=PATH_TYPE)
@click.option(
    "--out", required=True, type=PATH_TYPE, help="The output directory. An existing one is resumed."
)
@benchmark_option
@click.option("--only", multiple=True, metavar="PATTERN", help="Use only the matching sequences.")
@add_starts_option(default=1)
@add_settings_options(ModelOptions)
@click.option("--versus", multiple=True, metavar="MODEL", help="Also run this model.")
@baseline_trackers_option
@click.option("--kcf", is_flag=True, help="Also run OpenCV's KCF.")
@click.option("--csrt", is_flag=True, help="Also run OpenCV's CSRT.")
@click.option(
    "--results",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Also score this directory of a tracker's result files.",
)
@click.option("--no-model", is_flag=True, help="Omit --model, and score only the other trackers.")
@click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    help="Sequences to run in parallel.  [default: all cores]",
)
@force_option
def evaluate(root: Path, out: Path, starts: int, jobs: int | None, **option_values: Any) -> None:
    """Score trackers on a benchmark, or on directories of video with groundtruth.txt.

    --only, --versus and --results may be repeated.
    """
    with guard_optional_imports():
        from drci_ros.evaluation.report.benchmark_page import render_benchmark_page
    specs, results_directory = _build_tracker_specs(option_values), out / "results"
    generated = [(spec.name, results_directory / spec.name) for spec in specs]
    imported = [(Path(os.path.abspath(path)).name, path) for path in option_values["results"]]
    if not generated and not imported:
        raise click.UsageError(
            "--no-model leaves no tracker; add --versus, --peers, --kcf, --csrt or --results"
        )
    check_unique_names(name for name, _ in generated + imported)

    benchmark = find_benchmark(root, option_values["benchmark"], option_values["only"])
    sequences = benchmark.sequences
    summary_paths = [out / name for name in ("results.json", "sequences.csv", "report.html")]
    claim_outputs(
        [*summary_paths, *(directory / PROVENANCE_FILENAME for _, directory in generated)],
        inputs=[
            *list_dataset_inputs(root, sequences),
            *option_values["results"],
            option_values["peers"],
            *(locate_model(spec.options.model) for spec in specs if isinstance(spec, ModelSpec)),
        ],
    )
    labelled = [sequence for sequence in sequences if not sequence.is_ground_truth_withheld]
    frame_count = sum(len(sequence.ground_truth) for sequence in sequences)
    click.echo(f"{benchmark.name}: {len(sequences)} sequences, {frame_count:,} frames")
    # Validate the imported files now, because tracking can take hours.
    read_sequence_runs(labelled, dict(imported), starts)

    thread_count = option_values["threads"]
    process_count = jobs or max(len(os.sched_getaffinity(0)) // thread_count, 1)
    run_count = run_benchmark(
        specs, sequences, results_directory, starts, process_count, thread_count
    )
    if specs and run_count < len(sequences):
        click.echo(f"Kept the stored results of {len(sequences) - run_count} sequences")
    if withheld_count := len(sequences) - len(labelled):
        click.echo(
            f"{withheld_count} have no public labels; submit their results from {results_directory}"
        )
    if not labelled:
        return

    sequence_runs = read_sequence_runs(labelled, dict(generated + imported), starts)
    results = summarise_benchmark(benchmark._replace(sequences=labelled), sequence_runs, starts)
    json_path, csv_path, report_path = summary_paths
    write_results_json(json_path, results)
    write_sequence_csv(csv_path, results)
    write_text(report_path, render_benchmark_page(results, sequence_runs))
    _print_summary(results["trackers"])
    click.echo(f"Wrote {report_path}")


def _build_tracker_specs(option_values: Mapping[str, Any]) -> list[TrackerSpec]:
    options = build_settings(ModelOptions, option_values)
    models = option_values["versus"]
    if not option_values["no_model"]:
        models = options.model, *models
    specs: list[TrackerSpec] = [ModelSpec(replace(options, model=model)) for model in models]
    if baseline_directory := option_values["peers"]:
        specs += (BaselineSpec(name, baseline_directory) for name in MODEL_FILE_PATTERNS)
    specs += (
        BaselineSpec(f"Tracker{name.upper()}") for name in ("kcf", "csrt") if option_values[name]
    )
    return specs


def _print_summary(trackers: Mapping[str, Any]) -> None:
    name_width = max(map(len, ["tracker", *trackers]))
    headings = "".join(f"{heading:>12}" for heading in (*SUMMARY_COLUMNS.values(), "ms"))
    click.echo(f"{'tracker':{name_width}}{headings}")
    for name, entry in trackers.items():
        metric_cells = "".join(f"{entry[metric]:12.1f}" for metric in SUMMARY_COLUMNS)
        time_cell = f"{entry['milliseconds']:12.2f}" if entry["milliseconds"] else ""
        click.echo(f"{name:{name_width}}{metric_cells}{time_cell}")
