"""Times trackers through the Python interface."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import islice
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from drci_ros.bench.cases import FRAME_RATE, RESOLUTIONS, WARM_UP_FRAME_COUNT, BenchmarkClip
from drci_ros.bench.conversion import convert_message_to_bgr
from drci_ros.bench.measurements import FrameTiming, StartupCost, measure_script_cost
from drci_ros.core.boxes import Box
from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.evaluation.runs import ArrayTracker, compute_frame_orders, track_images
from drci_ros.inference.settings import ModelOptions

RESIZED_FRAME_COUNT = 30
LIBRARY_SCRIPT = """
import sys, numpy
from drci_ros import Tracker
image_path, box, model, device, threads = sys.argv[1:]
tracker, image = Tracker(model, device, int(threads)), numpy.load(image_path)
tracker.init(image, [float(value) for value in box.split(",")])
tracker.update(image)
"""


def time_updates(
    tracker: ArrayTracker,
    convert_message: Callable[[Any], Any],
    clip: BenchmarkClip,
    frame_count: int,
) -> FrameTiming:
    """Each time includes `convert_message`, which turns a message into the tracker's input."""
    first_message, *messages = clip.get_looped_images(1 + WARM_UP_FRAME_COUNT + frame_count)
    tracker.init(convert_message(first_message), clip.box, 0.0)
    latencies_seconds, cpu_seconds, found_count = [], 0.0, 0
    for index, message in enumerate(messages, 1):
        start_time, start_cpu_time = time.perf_counter(), time.process_time()
        result = tracker.update(convert_message(message), index / FRAME_RATE)
        if index > WARM_UP_FRAME_COUNT:
            latencies_seconds.append(time.perf_counter() - start_time)
            cpu_seconds += time.process_time() - start_cpu_time
            found_count += result.found
    return FrameTiming.from_latencies(
        latencies_seconds, cpu_seconds / frame_count, found_count / frame_count
    )


def measure_library_startup(options: ModelOptions, clip: BenchmarkClip) -> StartupCost:
    """Measures a new process that imports `Tracker` and tracks one BGR image."""
    with NamedTemporaryFile(suffix=".npy") as image_file:
        np.save(image_file.name, convert_message_to_bgr(clip.images[0]))
        arguments = image_file.name, clip.box, *asdict(options).values()
        return measure_script_cost(LIBRARY_SCRIPT, *map(str, arguments))


def time_resolutions(
    tracker: ArrayTracker, sequences: Iterable[LabelledSequence]
) -> dict[str, float]:
    """Returns the mean milliseconds per update at each of RESOLUTIONS.

    It tracks the first RESIZED_FRAME_COUNT frames of each sequence, resized.
    """
    times: dict[str, list[float]] = {name: [] for name in RESOLUTIONS}
    for sequence in sequences:
        frame_order = compute_frame_orders(sequence.can_initialise)[1][:RESIZED_FRAME_COUNT]
        frames = list(sequence.read_frames(frame_order))
        box = Box(*sequence.ground_truth[frame_order[0]])
        for name, size in RESOLUTIONS.items():
            stamped_images = [(frame.to_bgr(size), None) for frame in frames]
            outputs = track_images(
                tracker, stamped_images, box.scale_to_resolution(frames[0].size, size)
            )
            times[name] += (elapsed_seconds for _, elapsed_seconds in islice(outputs, 1, None))
    return {name: 1000 * sum(values) / max(len(values), 1) for name, values in times.items()}
