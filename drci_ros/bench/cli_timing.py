"""Times `drci track` and `drci replay` on a benchmark clip that is written to disk."""

import io
import math
import time
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from drci_ros.bench.cases import (
    FRAME_PERIOD_NANOSECONDS,
    FRAME_RATE,
    WARM_UP_FRAME_COUNT,
    BenchmarkClip,
)
from drci_ros.bench.conversion import convert_message_to_bgr
from drci_ros.bench.measurements import FrameTiming, StartupCost, measure_script_cost
from drci_ros.images.video import open_video_writer
from drci_ros.inference.settings import ModelOptions
from drci_ros.ros.images import is_compressed
from drci_ros.ros.topics import COMPRESSED_IMAGE_TYPE, IMAGE_TYPE

CLI_SCRIPT = "from drci_ros.cli.main import main\nmain(standalone_mode=False)"
BAG_IMAGE_TOPIC = "/image"

# Writes a number of frames of a clip at a path, and returns the path to pass to the command.
InputWriter = Callable[[BenchmarkClip, int, Path], Path]


def time_command(
    command: click.Command,
    write_input: InputWriter,
    options: ModelOptions,
    clip: BenchmarkClip,
    frame_count: int,
    *,
    measure_startup: bool,
) -> tuple[FrameTiming, StartupCost | None]:
    """Subtracts a short run's time from a long run's, to exclude start-up and shutdown."""
    with TemporaryDirectory(prefix="drci_bench_") as directory:
        flags = [f"--box={clip.box}", f"--out={directory}/out"]
        flags += [f"--{name}={value}" for name, value in asdict(options).items()]

        def prepare_arguments(input_frame_count: int) -> list[str]:
            path = Path(directory, str(input_frame_count))
            return [str(write_input(clip, input_frame_count, path)), *flags]

        short_arguments = prepare_arguments(WARM_UP_FRAME_COUNT)
        long_arguments = prepare_arguments(WARM_UP_FRAME_COUNT + frame_count)
        # Twice, because the first run includes imports.
        short_times = min(_run_command(command, short_arguments) for _ in range(2))
        long_times = _run_command(command, long_arguments)
        timing = FrameTiming(
            *(
                (long - short) / frame_count if long > short else math.nan
                for long, short in zip(long_times, short_times, strict=True)
            )
        )
        if not measure_startup:
            return timing, None
        minimal_run = measure_script_cost(CLI_SCRIPT, str(command.name), *prepare_arguments(2))
        long_run = measure_script_cost(CLI_SCRIPT, str(command.name), *long_arguments)
        return timing, StartupCost(minimal_run.startup_seconds, long_run.peak_megabytes)


def write_frame_source(clip: BenchmarkClip, frame_count: int, path: Path) -> Path:
    """Writes a compressed clip as a directory of JPEG files, and any other as an MP4 video."""
    messages = clip.get_looped_images(frame_count)
    if is_compressed(clip.images[0]):
        path.mkdir()
        for index, message in enumerate(messages):
            (path / f"{index}.jpg").write_bytes(message.data)
        return path
    video_path = path.with_suffix(".mp4")
    with open_video_writer(video_path, FRAME_RATE) as write_image:
        for message in messages:
            write_image(convert_message_to_bgr(message))
    return video_path


def write_bag(clip: BenchmarkClip, frame_count: int, path: Path) -> Path:
    # Imported here, because a colcon install may lack rosbags.
    from drci_ros.bags.serialisation import build_header, build_message
    from drci_ros.bags.writer import open_bag_writer

    message_type = COMPRESSED_IMAGE_TYPE if is_compressed(clip.images[0]) else IMAGE_TYPE
    with open_bag_writer(path, {BAG_IMAGE_TOPIC: message_type}) as write_message:
        for index, image in enumerate(clip.get_looped_images(frame_count), 1):
            fields = vars(image) | {"data": np.frombuffer(image.data, np.uint8)}
            stamp = index * FRAME_PERIOD_NANOSECONDS
            message = build_message(message_type, build_header(stamp, "camera"), *fields.values())
            write_message(BAG_IMAGE_TOPIC, stamp, message)
    return path


def _run_command(command: click.Command, arguments: list[str]) -> tuple[float, float]:
    """Runs `command` in this process. Returns the elapsed seconds and the CPU seconds."""
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        command.main(arguments, standalone_mode=False)
    return time.perf_counter() - start_time, time.process_time() - start_cpu_time
