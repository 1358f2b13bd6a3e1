"""`drci replay`"""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from drci_ros.bags.settings import InitSettings, PlaybackRange
from drci_ros.cli.optional_imports import guard_optional_imports
from drci_ros.cli.options import PATH_TYPE, add_settings_options, bag_argument, build_settings
from drci_ros.cli.outputs import claim_outputs, force_option
from drci_ros.core.allocator import configure_allocator
from drci_ros.images.runtime import configure_image_processing
from drci_ros.inference.model_file import locate_model
from drci_ros.inference.settings import ModelOptions
from drci_ros.pipeline.settings import CandidateSettings, HistorySettings
from drci_ros.replay.settings import ReplaySettings

MAX_PRINTED_INTERVAL_COUNT = 5


@click.command()
@bag_argument
@click.option(
    "--out", "output_directory", required=True, type=PATH_TYPE, help="The output directory."
)
@click.option("--video", "video_path", type=PATH_TYPE, help="Also write an annotated video.")
@click.option(
    "--repair", is_flag=True, help="First repair a recorded flight in place, for other tools."
)
@force_option
@add_settings_options(PlaybackRange)
@add_settings_options(InitSettings)
@add_settings_options(CandidateSettings)
@add_settings_options(ReplaySettings)
@add_settings_options(ModelOptions)
@add_settings_options(HistorySettings)
def replay(
    bag: tuple[Path, ...],
    output_directory: Path,
    video_path: Path | None,
    repair: bool,
    **options: Any,
) -> None:
    """Run the tracker node's pipeline on every image of a bag, and write a report.

    BAG is a ROS 2 bag directory, or one or more .mcap, .db3 or ROS 1 .bag files.
    """
    with guard_optional_imports():
        from drci_ros.bags.camera import RecordedCamera
        from drci_ros.bags.reader import BagReader
        from drci_ros.recording.repair import repair_flight
        from drci_ros.replay.flight.summary import describe_flight
        from drci_ros.replay.runner import (
            DETECTIONS_BAG_NAME,
            OUTPUT_NAMES,
            REPORT_FILENAME,
            ReplayConfig,
            ReplayRunner,
            write_flight_only_report,
        )
    playback_range = build_settings(PlaybackRange, options)
    config = ReplayConfig(
        build_settings(ReplaySettings, options),
        build_settings(InitSettings, options),
        build_settings(ModelOptions, options),
        build_settings(HistorySettings, options),
        build_settings(CandidateSettings, options),
    )
    # As in the tracker node. The replay's stages already run on separate threads.
    configure_image_processing()
    configure_allocator()
    if repair:
        for directory in bag:
            repair_flight(directory)
    report_path = output_directory / REPORT_FILENAME
    start_seconds = time.perf_counter()
    with closing(BagReader(bag)) as reader:
        file_names = (name for name in OUTPUT_NAMES if name != DETECTIONS_BAG_NAME)
        labels_path = Path(config.settings.truth) if config.settings.truth else None
        claim_outputs(
            [*(output_directory / name for name in file_names), video_path],
            directories=[output_directory / DETECTIONS_BAG_NAME],
            inputs=[*bag, *reader.files, labels_path, locate_model(config.model.model)],
        )
        results = write_flight_only_report(reader, playback_range, output_directory)
        if results is None:
            runner = ReplayRunner(RecordedCamera(reader, playback_range), config)
            results = runner.run(output_directory, video_path)
    for warning in results["warnings"]:
        click.echo(f"Warning: {warning}", err=True)
    if "flight" in results:
        click.echo("\n  ".join(["The flight, as recorded:", *describe_flight(results)]))
    if "frames" in results:
        lines = list(_format_summary(results, time.perf_counter() - start_seconds))
        click.echo(
            "\n  ".join(["The replay:", *lines]) if "flight" in results else "\n".join(lines)
        )
    else:
        click.echo("The flight has no video to replay.")
    click.echo(f"Wrote {report_path}")


def _format_summary(results: Mapping[str, Any], elapsed_seconds: float) -> Iterator[str]:
    yield (
        "{frames:,} images on {topic} ({dropped_frames:,} dropped, {rejected_frames:,} unreadable) "
        "at {frame_rate:.0f} frames/s, {real_time_factor:.1f}x real time{damage_suffix}"
    ).format(
        frame_rate=results["frames"] / elapsed_seconds,
        real_time_factor=results["seconds"] / elapsed_seconds,
        damage_suffix="; PARTIAL: the bag is incomplete" if results["partial"] else "",
        **results,
    )
    if results["skipped_frames"]:
        yield "Skipped {skipped_frames:,} video frames while waiting for a keyframe".format(
            **results
        )
    if "recorded_topic" in results:
        yield f"Evaluated the detections on {results['recorded_topic']}"
    yield (
        "Found for {found_seconds:.1f} of {target_seconds:.1f} s; "
        "losses: {losses}, the longest {longest_loss_seconds:.1f} s"
    ).format(**results)
    if "truth" in results:
        yield (
            "Precision {precision:.1f}, AUC {auc:.1f}, F-score {f_score:.1f}, found but off target "
            "{off_target:.1f}%, on {scored_frames:,} images with labels in {truth}"
        ).format(**results)
    for interval in results["moments"][:MAX_PRINTED_INTERVAL_COUNT]:
        yield "  at {at:.2f} s, for {seconds:.2f} s: {kind}".format(**interval)
