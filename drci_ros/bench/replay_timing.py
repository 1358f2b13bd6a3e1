"""`drci bench --bag`: times each stage of a replay separately, and then the complete replay."""

import resource
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.image_record import ImageRecord
from drci_ros.bags.playback import create_playback_events
from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import InitSettings, PlaybackRange
from drci_ros.bags.tracker_inputs import InitEvent
from drci_ros.core.allocator import configure_allocator
from drci_ros.images.compressed import DecodeHint
from drci_ros.inference.settings import ModelOptions
from drci_ros.pipeline.pipeline import TrackingPipeline
from drci_ros.pipeline.selection_result import SelectionRequest
from drci_ros.pipeline.settings import HistorySettings
from drci_ros.replay.input_frames import InputFrame, decode_input_frame
from drci_ros.replay.runner import ReplayConfig, ReplayRunner
from drci_ros.replay.settings import ReplaySettings
from drci_ros.tracking.tracker import Tracker

STAGES = ("reading", "decoding", "tracking")
COMPLETE_REPLAY = "replay"


def run_replay_benchmark(bag_path: Path, options: ModelOptions) -> None:
    """Prints the frame rate of each stage, and the peak memory. Raises DrciError."""
    configure_allocator()
    config = ReplayConfig(ReplaySettings(), InitSettings(), options, HistorySettings())
    with closing(BagReader([bag_path])) as bag:
        frame_rates = measure_stage_frame_rates(RecordedCamera(bag, PlaybackRange()), config)
    min_frame_rate = min(frame_rates[stage] for stage in STAGES)
    click.echo(f"{'stage':12}{'frames a second':>16}{'rate / slowest':>16}")
    for stage, frame_rate in frame_rates.items():
        click.echo(f"{stage:12}{frame_rate:16.0f}{frame_rate / min_frame_rate:16.2f}")
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    click.echo(f"peak memory {peak_megabytes:.0f} MB")


def measure_stage_frame_rates(camera: RecordedCamera, config: ReplayConfig) -> dict[str, float]:
    """Times each of STAGES on one thread, and the complete replay with its output files."""
    elapsed_seconds = dict.fromkeys((*STAGES, COMPLETE_REPLAY), 0.0)

    @contextmanager
    def time_stage(stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        elapsed_seconds[stage] += time.perf_counter() - start_time

    pipeline = TrackingPipeline(Tracker(**asdict(config.model)), config.history, lambda _: None)
    pipeline.history.disable_retention()
    events = create_playback_events(camera, config.init_settings).events
    decode_hint = DecodeHint()
    while True:
        with time_stage("reading"):
            event = next(events, None)
        if event is None:
            break
        if isinstance(event, InitEvent):
            pipeline.select_target(SelectionRequest(event.selection))
        if not isinstance(event, ImageRecord):
            continue
        with time_stage("decoding"):
            frame = decode_input_frame(InputFrame(event), decode_hint).frame
        if frame:
            with time_stage("tracking"):
                pipeline.add_image(frame, event.stamp)
    with TemporaryDirectory() as output_directory, time_stage(COMPLETE_REPLAY):
        frame_count = ReplayRunner(camera, config).run(Path(output_directory), None)["frames"]
    return {stage: frame_count / seconds for stage, seconds in elapsed_seconds.items()}
