"""`drci bench` without input: times each interface on each case of the built-in scene."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click
import cv2
from tqdm import tqdm

from drci_ros.bench.cases import JPEG_ENCODING, WARM_UP_FRAME_COUNT, BenchmarkCase, BenchmarkClip
from drci_ros.bench.cli_timing import InputWriter, time_command, write_bag, write_frame_source
from drci_ros.bench.conversion import convert_message_to_bgr
from drci_ros.bench.library_timing import measure_library_startup, time_updates
from drci_ros.bench.tables import DRCI_TRACKER_NAME, InterfaceResults, format_tables
from drci_ros.core.allocator import configure_allocator
from drci_ros.evaluation.baseline_trackers import create_baseline_trackers
from drci_ros.images.compressed import DecodeHint
from drci_ros.inference.settings import ModelOptions
from drci_ros.ros.images import parse_image_frame
from drci_ros.tracking.tracker import Tracker

if TYPE_CHECKING:
    from drci_ros.bench.node_timing import NodeLatencyProbe

INTERFACES = ("library", "track", "replay", "node")
# An interface is skipped if its module cannot be imported.
OPTIONAL_MODULES = {"replay": "drci_ros.replay.runner", "node": "drci_ros.bench.node_timing"}
# `drci track` reads files, so it supports only these encodings. The values label the table rows.
FILE_ENCODING_LABELS = {"bgr8": "video", JPEG_ENCODING: JPEG_ENCODING}
# The temporary directory may be in RAM.
MAX_BAG_BYTES = 600 * 10**6


def run_matrix_benchmark(
    cases: list[BenchmarkCase],
    interfaces: Iterable[str],
    frame_count: int,
    options: ModelOptions,
    baseline_directory: Path | None,
    commands: Mapping[str, click.Command],
) -> None:
    """Prints the tables. `commands` has the "track" and "replay" commands. Raises DrciError."""
    configure_allocator()
    runner = _MatrixRunner(frame_count, options, baseline_directory, commands)
    available_interfaces = []
    for interface in interfaces:
        if requirement := _find_missing_requirement(interface, cases):
            click.echo(f"Skipped {interface}, which requires {requirement}")
        else:
            available_interfaces.append(interface)
    with tqdm(total=len(cases), unit="case", disable=None, leave=False) as progress_bar:
        # Each group gets new nodes: the tracker node is slow to switch to compressed images.
        groups = groupby(cases, lambda case: (case.resolution, case.encoding == JPEG_ENCODING))
        for _, group in groups:
            with closing(runner):
                for case in group:
                    runner.time_case(case, available_interfaces)
                    progress_bar.update()
    click.echo("\n\n".join(format_tables(runner.results)) + "\n")


def _find_missing_requirement(interface: str, cases: list[BenchmarkCase]) -> str | None:
    if interface == "track" and not any(case.encoding in FILE_ENCODING_LABELS for case in cases):
        return f"the encoding {' or '.join(FILE_ENCODING_LABELS)}"
    if interface in OPTIONAL_MODULES:
        try:
            import_module(OPTIONAL_MODULES[interface])
        except ModuleNotFoundError as error:
            return f"ROS 2's {error.name}" if interface == "node" else str(error.name)
    return None


class _MatrixRunner:
    """Collects `results` by interface. Start-up is measured on each resolution's first case."""

    def __init__(
        self,
        frame_count: int,
        options: ModelOptions,
        baseline_directory: Path | None,
        commands: Mapping[str, click.Command],
    ) -> None:
        self.results: dict[str, InterfaceResults] = defaultdict(InterfaceResults)
        self._frame_count = frame_count
        self._options = options
        self._baseline_directory = baseline_directory
        self._commands = commands
        self._tracker = Tracker(**asdict(options))
        self._baseline_trackers = create_baseline_trackers(baseline_directory)
        self._node_stack = ExitStack()
        self._node_environment: dict[str, str] = {}
        self._probes: dict[str, NodeLatencyProbe] = {}

    def time_case(self, case: BenchmarkCase, interfaces: list[str]) -> None:
        clip = BenchmarkClip.from_case(case)
        methods = {
            "library": self._time_library,
            "track": self._time_track,
            "replay": self._time_replay,
            "node": self._time_nodes,
        }
        for interface in interfaces:
            methods[interface](case, clip)

    def close(self) -> None:
        """Stops the nodes. The next case starts new ones."""
        self._probes.clear()
        self._node_stack.close()

    def _time_library(self, case: BenchmarkCase, clip: BenchmarkClip) -> None:
        results, frame_count = self.results["library"], self._frame_count
        cv2.setNumThreads(self._options.threads)
        parse_frame = partial(parse_image_frame, decode_hint=DecodeHint())
        timings = {DRCI_TRACKER_NAME: time_updates(self._tracker, parse_frame, clip, frame_count)}
        for name, tracker in self._baseline_trackers.items():
            timings[name] = time_updates(tracker, convert_message_to_bgr, clip, frame_count)
        results.timings[case] = timings
        if not results.has_startup_cost(case.resolution):
            cost = measure_library_startup(self._options, clip)
            results.startup_costs[case._replace(encoding="bgr8")] = {DRCI_TRACKER_NAME: cost}

    def _time_track(self, case: BenchmarkCase, clip: BenchmarkClip) -> None:
        if label := FILE_ENCODING_LABELS.get(case.encoding):
            case = case._replace(encoding=label)
            self._time_command("track", write_frame_source, case, clip, self._frame_count)

    def _time_replay(self, case: BenchmarkCase, clip: BenchmarkClip) -> None:
        # The short bag and the long bag both start with the warm-up frames.
        max_frame_count = MAX_BAG_BYTES // len(clip.images[0].data) - 2 * WARM_UP_FRAME_COUNT
        self._time_command("replay", write_bag, case, clip, min(self._frame_count, max_frame_count))

    def _time_command(
        self,
        interface: str,
        write_input: InputWriter,
        case: BenchmarkCase,
        clip: BenchmarkClip,
        frame_count: int,
    ) -> None:
        results = self.results[interface]
        timing, cost = time_command(
            self._commands[interface],
            write_input,
            self._options,
            clip,
            frame_count,
            measure_startup=not results.has_startup_cost(case.resolution),
        )
        results.timings[case] = {DRCI_TRACKER_NAME: timing}
        if cost:
            results.startup_costs[case] = {DRCI_TRACKER_NAME: cost}

    def _time_nodes(self, case: BenchmarkCase, clip: BenchmarkClip) -> None:
        # Imported here, because the other interfaces work without ROS.
        from drci_ros.bench.node_timing import start_probed_node
        from drci_ros.nodes.common.subprocesses import open_ros_session

        # The console would print its link between the tables.
        parameters: dict[str, object] = {**asdict(self._options), "console": False}
        node_specs = {DRCI_TRACKER_NAME: ("tracker", parameters)}
        if self._baseline_directory:
            parameters = {"models": str(self._baseline_directory)}
            node_specs["baseline"] = "drci_ros.bench.baseline_node", parameters
        if not self._probes:
            session = open_ros_session("fastdds_camera.xml")
            self._node_environment = self._node_stack.enter_context(session)
        results, timings = self.results["node"], {}
        for name, node_spec in node_specs.items():
            # Started one at a time, so that neither slows the start-up of the other.
            if name not in self._probes:
                probe = start_probed_node(
                    *node_spec, self._node_environment, is_compressed=case.encoding == JPEG_ENCODING
                )
                self._probes[name] = self._node_stack.enter_context(probe)
            timings[name] = self._probes[name].time_clip(clip, self._frame_count)
        results.timings[case] = timings
        if not results.has_startup_cost(case.resolution):
            results.startup_costs[case] = {
                name: probe.read_startup_cost() for name, probe in self._probes.items()
            }
