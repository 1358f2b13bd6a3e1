"""`drci demo`: tracks a target through the ROS 2 nodes and writes an annotated video."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

import click
import numpy as np
from click.core import ParameterSource
from tqdm import tqdm

from drci_ros.cli.options import PATH_TYPE, add_settings_options, build_settings
from drci_ros.cli.outputs import claim_outputs, force_option
from drci_ros.cli.run import exec_configuration
from drci_ros.core.boxes import Box, clip_box_to_image, parse_box
from drci_ros.evaluation.metrics import compute_ious
from drci_ros.images.frame import Frame, ensure_frame
from drci_ros.images.video import FrameSource, open_frame_source, open_video_writer
from drci_ros.inference.model_file import locate_model
from drci_ros.inference.settings import ModelOptions
from drci_ros.nodes.common.settings import CameraSettings
from drci_ros.simulation.camera import SimulatedCamera
from drci_ros.simulation.scenarios import RoadScenario
from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings, SimulatorSettings
from drci_ros.tracking.drawing import annotate_frame

if TYPE_CHECKING:
    from drci_ros.bench.demo_run import DemoRun

DemoSource = FrameSource | SyntheticScene | RoadScenario


@click.command()
@click.argument("source", required=False, type=PATH_TYPE)
@click.option("--box", metavar="X,Y,W,H", help="The target in the first frame of SOURCE.")
@click.option(
    "--out",
    "output_path",
    default="demo-output/demo.mp4",
    show_default=True,
    type=PATH_TYPE,
    help="The annotated video to write.",
)
@click.option(
    "--no-gimbal", is_flag=True, help="Play the built-in scene with no gimbal or camera latency."
)
@click.option(
    "--console",
    is_flag=True,
    help="Keep running until Ctrl-C, and print the link of the operator's page. Writes no video.",
)
@click.option(
    "--console-address", metavar="HOST:PORT", help="The page's address. Implies --console."
)
@force_option
@add_settings_options(SceneSettings)
@add_settings_options(ModelOptions)
def demo(
    source: Path | None,
    box: str | None,
    output_path: Path,
    no_gimbal: bool,
    console: bool,
    console_address: str | None,
    **flags: Any,
) -> None:
    """Track a target in SOURCE with the ROS 2 nodes. Without SOURCE, steer a simulated gimbal."""
    if console or console_address:
        _exec_console_demo(source, box, console_address, flags)
    if source and not box:
        raise click.UsageError("SOURCE requires --box X,Y,W,H: the target in its first frame")
    model_options = build_settings(ModelOptions, flags)
    scene_settings = build_settings(SceneSettings, flags)
    frame_source: DemoSource
    if source:
        frame_source = open_frame_source(source)
    else:
        frame_source = SyntheticScene(scene_settings) if no_gimbal else RoadScenario(scene_settings)
    claim_outputs([output_path], inputs=[source, locate_model(model_options.model)])
    source_settings = _build_source_settings(frame_source, source, box)
    try:
        from drci_ros.bench.demo_run import run_demo
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"the demo needs ROS 2's {error.name}; scripts/demo installs it"
        ) from error

    with open_video_writer(
        output_path,
        frame_source.frame_rate,
        frame_source if isinstance(frame_source, FrameSource) else None,
        lambda warning: click.echo(f"Warning: {warning}", err=True),
    ) as write_frame:
        frame_count = frame_source.frame_count or None
        with tqdm(desc="tracking", total=frame_count, unit="frame", disable=None) as progress_bar:
            run = run_demo(model_options, source_settings, scene_settings, progress_bar.update)
        if not any(run.results.values()):
            raise click.ClickException("the tracker published no detection")
        # Drawn afterwards, so that video encoding does not compete with the nodes for the CPU.
        stamps = tqdm(run.frame_stamps, desc="drawing", unit="frame", disable=None)
        timed_frames = _read_timed_frames(run, frame_source)
        for index, (stamp, (frame, seconds)) in enumerate(zip(stamps, timed_frames, strict=False)):
            caption = "lost" if stamp in run.results else "dropped"
            image = annotate_frame(
                frame, run.results.get(stamp), index, seconds, default_caption=caption
            )
            write_frame(image, seconds)
    # With --box, the target may not be the one for which the scene has ground truth.
    summary = ", ".join(_summarise_run(run, None if box else frame_source))
    click.echo(f"{summary}; wrote {output_path}")


def _exec_console_demo(
    source: Path | None, box: str | None, address: str | None, flags: dict[str, Any]
) -> None:
    """Replaces this process with `drci run`."""
    context = click.get_current_context()

    def is_given(name: str) -> bool:
        return context.get_parameter_source(name) is not ParameterSource.DEFAULT

    if is_given("output_path") or is_given("no_gimbal"):
        raise click.UsageError("--console cannot be combined with --out or --no-gimbal")
    values = asdict(build_settings(ModelOptions, flags)) | {
        # A unique namespace isolates the demo from any real aircraft.
        "namespace": f"drci_demo_{os.getpid()}",
        "console_address": address or "",
        "box": box or "",
    }
    # Without --seconds, the simulation has the launch file's duration.
    scene_values = asdict(build_settings(SceneSettings, flags))
    values |= {name: value for name, value in scene_values.items() if is_given(name)}
    values |= {"source": source} if source else {"simulate": True}
    click.echo("Open the link below in a browser. Ctrl-C ends the demo.")
    arguments = {name: str(value) for name, value in values.items()}
    exec_configuration("tracker" if source else "gimbal", arguments)


def _build_source_settings(
    frame_source: DemoSource, source_path: Path | None, box: str | None
) -> CameraSettings | SimulatorSettings:
    initial_box = str(clip_box_to_image(parse_box(box), frame_source.size)) if box else ""
    if isinstance(frame_source, RoadScenario):
        return SimulatorSettings(box=initial_box)
    if isinstance(frame_source, SyntheticScene):
        return CameraSettings(box=initial_box or str(frame_source.get_target_box(0)))
    return CameraSettings(source=str(source_path), box=initial_box)


def _read_timed_frames(run: "DemoRun", frame_source: DemoSource) -> Iterable[tuple[Frame, float]]:
    if isinstance(frame_source, FrameSource):
        return frame_source.read_timed_frames()
    frames = _read_frames(run, frame_source)
    return ((frame, index / frame_source.frame_rate) for index, frame in enumerate(frames))


def _read_frames(run: "DemoRun", frame_source: DemoSource) -> Iterable[Frame]:
    """Reads the published frames again, or renders them from the recorded gimbal attitudes."""
    if not isinstance(frame_source, RoadScenario):
        return frame_source
    return (
        ensure_frame(frame_source.render_image(index, camera))
        for index, camera in enumerate(_reconstruct_cameras(run, frame_source))
    )


def _reconstruct_cameras(run: "DemoRun", scenario: RoadScenario) -> list[SimulatedCamera]:
    return [
        SimulatedCamera(scenario.start_position, run.gimbal_attitudes[stamp], scenario.camera_model)
        for stamp in run.frame_stamps
    ]


def _summarise_run(run: "DemoRun", scene: DemoSource | None) -> Iterator[str]:
    """Yields the summary's clauses. Accuracy is included if `scene` has ground truth."""
    boxes = {
        index: result.box
        for index, stamp in enumerate(run.frame_stamps)
        if (result := run.results.get(stamp))
    }
    frame_count = len(run.frame_stamps)
    dropped_count = sum(stamp not in run.results for stamp in run.frame_stamps)
    yield f"Found the target in {len(boxes)} of {frame_count} frames ({dropped_count} dropped)"
    if isinstance(scene, SyntheticScene):
        yield _format_mean_iou(boxes, [scene.get_target_box(index) for index in boxes])
    elif isinstance(scene, RoadScenario):
        cameras = _reconstruct_cameras(run, scene)
        ground_truth = [scene.get_target_box(index, cameras[index]) for index in boxes]
        yield _format_mean_iou(boxes, ground_truth)
        errors_degrees = [
            scene.compute_pointing_error_degrees(index, camera)
            for index, camera in enumerate(cameras)
        ]
        yield (
            f"off centre by {errors_degrees[0]:.1f} degrees at first "
            f"and a median of {median(errors_degrees):.1f}"
        )
    latency = f"median latency {1000 * median(run.latencies_seconds):.1f} ms"
    if run.gimbal_attitudes:
        latency += f" with the camera's {1000 * SimulatorSettings.latency:g}"
    yield latency
    yield f"first detection after {run.startup_seconds:.1f} s"
    yield f"peak memory {run.peak_megabytes:.0f} MB"


def _format_mean_iou(boxes: dict[int, Box], ground_truth: list[Box]) -> str:
    ious = compute_ious(np.array(list(boxes.values())), np.array(ground_truth))
    return f"mean overlap {ious.mean():.2f}"
