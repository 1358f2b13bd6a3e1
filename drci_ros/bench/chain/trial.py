"""Runs one row's program against the stream and the autopilot stub, and measures it."""

import math
import select
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from drci_ros.bench.chain.analysis import (
    compute_on_target_fraction,
    compute_step_latencies,
    compute_yaw_rates,
)
from drci_ros.bench.chain.autopilot import AutopilotStub
from drci_ros.bench.chain.rows import Row, RowInputs, Task
from drci_ros.bench.chain.rtp_sender import RtpSender, SentFrame
from drci_ros.bench.chain.video import EncodedVideo
from drci_ros.bench.chain.viewer import ConsoleViewer
from drci_ros.console.address import find_printed_links
from drci_ros.control.follow_state_machine import MIN_RC_SWITCH_OFF_SECONDS
from drci_ros.core.boxes import Box
from drci_ros.core.errors import DrciError
from drci_ros.core.process_usage import (
    MemoryUsage,
    list_process_tree,
    read_cpu_seconds,
    read_memory_usage,
    read_process_name,
)
from drci_ros.nodes.launch.supervisor import start_process
from drci_ros.vehicle.dialect import MavlinkMessage, mav

STARTUP_TIMEOUT_SECONDS = 60.0
SHUTDOWN_TIMEOUT_SECONDS = 10.0
RETRY_INTERVAL_SECONDS = 0.5
# A switch counts as on only after a later SYS_STATUS has confirmed that the receiver is healthy.
SWITCH_HOLD_SECONDS = 1.5
SWITCH_OFF_SECONDS = MIN_RC_SWITCH_OFF_SECONDS + RETRY_INTERVAL_SECONDS
# Long enough to fill the tracker's frame history.
WARM_UP_SECONDS = 2.5
MIN_FRAME_FRACTION = 0.8
MIN_RESPONSE_FRACTION = 0.5
MAX_SETPOINT_GAP_SECONDS = 0.5
LOG_TAIL_LINE_COUNT = 10
GIMBAL_COMMAND, SETPOINT = "GIMBAL_MANAGER_SET_ATTITUDE", "SET_POSITION_TARGET_LOCAL_NED"


@dataclass
class TrialResult:
    """A value that the row's task does not have is NaN or empty.

    Attributes:
        core_fractions: Each process's CPU load, by its name.
        frame_fraction: The fraction of frames that were decoded, or tracked on the target.
        latencies_seconds: One for each step of the target; None if no command responded to it.
        command_rate: Gimbal commands per second.
        setpoint_rate: Non-zero velocity setpoints per second.
        view_rate: The console's images per second.
        view_delay_seconds: The median time from a frame's stamp until the viewer has decoded it.
    """

    core_fractions: dict[str, float]
    memory_usages: dict[str, MemoryUsage]
    frame_fraction: float = math.nan
    latencies_seconds: list[float | None] = field(default_factory=list)
    command_rate: float = math.nan
    setpoint_rate: float = math.nan
    view_rate: float = math.nan
    view_delay_seconds: float = math.nan


def run_trial(row: Row, video: EncodedVideo, duration_seconds: float) -> TrialResult:
    """Raises DrciError if the program exits or does not do its task."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory(prefix="drci_bench_")))
        autopilot = stack.enter_context(closing(AutopilotStub()))
        sender = stack.enter_context(closing(RtpSender(video)))
        sdp_path, log_path = directory / "stream.sdp", directory / "log"
        sdp_path.write_text(sender.sdp)
        inputs = RowInputs(directory, sdp_path, sender.url, autopilot.url, video.lead_in[0].box)
        output_path = directory / "output" if row.task is Task.DECODE else log_path
        command = row.build_command(inputs)
        process = stack.enter_context(_run_program(command, output_path, log_path))
        trial = _Trial(row.task, video, inputs, sender, autopilot, process, output_path)
        try:
            trial.start_task(stack)
            return trial.measure_task(duration_seconds)
        except DrciError as error:
            lines = log_path.read_text(errors="replace").splitlines()[-LOG_TAIL_LINE_COUNT:]
            raise DrciError("\n    ".join([str(error), *lines])) from None


@contextmanager
def _run_program(
    command: list[str], output_path: Path, log_path: Path
) -> Iterator["subprocess.Popen[bytes]"]:
    with (
        output_path.open("ab") as output,
        log_path.open("ab") as log,
        start_process(command, stdout=output, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(SHUTDOWN_TIMEOUT_SECONDS)
            process.kill()


@dataclass
class _Trial:
    task: Task
    video: EncodedVideo
    inputs: RowInputs
    sender: RtpSender
    autopilot: AutopilotStub
    process: "subprocess.Popen[bytes]"
    output_path: Path
    viewer: ConsoleViewer | None = None

    def start_task(self, stack: ExitStack) -> None:
        autopilot = self.autopilot
        if self.task is Task.DECODE:
            self._wait_until(self._count_output_bytes, "decoded frame")
        elif self.task is Task.IDLE:
            replies = autopilot.received["CAMERA_INFORMATION"]
            self._wait_until(
                lambda: any(reply.message.resolution_h for reply in replies),
                "image size in CAMERA_INFORMATION",
                autopilot.request_camera_information,
            )
        else:
            self._select_target()
        self.sender.is_looping = True
        if self.task is Task.FOLLOW:
            self._enable_following()
        elif self.task is Task.RECORD:
            self._wait_until(self._count_output_bytes, "recorded data")
        elif self.task is Task.VIEW:
            link = find_printed_links(self.output_path.read_text(errors="replace"))[0]
            self.viewer = viewer = stack.enter_context(closing(ConsoleViewer(link)))
            self._wait_until(lambda: viewer.delays, "image from the console")
        self._run_for(WARM_UP_SECONDS)

    def measure_task(self, duration_seconds: float) -> TrialResult:
        first_frame_index, start_byte_count = (
            len(self.sender.sent_frames),
            self._count_output_bytes(),
        )
        start_time = time.time()
        result = self._measure_usage(duration_seconds)
        elapsed_seconds = time.time() - start_time
        frames = self.sender.sent_frames[first_frame_index:]
        byte_count = self._count_output_bytes() - start_byte_count
        if self.task is Task.IDLE:
            # This succeeds only if the tracker still receives images.
            self.sender.is_looping = False
            self._select_target()
            return result
        if self.task is Task.DECODE:
            result.frame_fraction = min(byte_count / len(frames), 1)
            _check_fraction(result.frame_fraction, MIN_FRAME_FRACTION, "frames were decoded")
            return result
        self._measure_steering(result, frames, start_time, elapsed_seconds)
        if self.task is Task.RECORD:
            fraction = byte_count / sum(len(sent.frame.data) for sent in frames)
            _check_fraction(fraction, MIN_RESPONSE_FRACTION, "stream's bytes were recorded")
        if self.viewer:
            delays = [delay for shown_at, delay in self.viewer.delays if shown_at >= start_time]
            if not delays:
                raise DrciError("the console stopped sending images")
            result.view_rate = len(delays) / elapsed_seconds
            result.view_delay_seconds = float(np.median(delays))
        if self.task is Task.FOLLOW:
            times = self._get_setpoint_times(start_time)
            result.setpoint_rate = len(times) / elapsed_seconds
            gaps = np.diff([start_time, *times, start_time + elapsed_seconds])
            fraction = gaps[gaps < MAX_SETPOINT_GAP_SECONDS].sum() / elapsed_seconds
            _check_fraction(fraction, MIN_FRAME_FRACTION, "time had non-zero setpoints")
        return result

    def _measure_usage(self, duration_seconds: float) -> TrialResult:
        pids = list_process_tree(self.process.pid)
        try:
            start_time, start_cpu_times = time.monotonic(), list(map(read_cpu_seconds, pids))
            self._run_for(duration_seconds)
            elapsed_seconds = time.monotonic() - start_time
            end_cpu_times = list(map(read_cpu_seconds, pids))
            result = TrialResult({}, {})
            for pid, start, end in zip(pids, start_cpu_times, end_cpu_times, strict=True):
                name = read_process_name(pid)
                if name in result.core_fractions:
                    name += f" {len(result.core_fractions)}"
                result.core_fractions[name] = (end - start) / elapsed_seconds
                result.memory_usages[name] = read_memory_usage(pid)
        except OSError as error:
            raise DrciError(f"a process exited during the measurement: {error}") from error
        if list_process_tree(self.process.pid) != pids:
            raise DrciError("a process started during the measurement")
        return result

    def _measure_steering(
        self,
        result: TrialResult,
        frames: list[SentFrame],
        start_time: float,
        elapsed_seconds: float,
    ) -> None:
        received = self.autopilot.received
        boxes = [
            (received_at, self._parse_tracking_status(status))
            for received_at, status in received["CAMERA_TRACKING_IMAGE_STATUS"]
        ]
        result.frame_fraction = compute_on_target_fraction(frames, boxes)
        _check_fraction(result.frame_fraction, MIN_FRAME_FRACTION, "frames were on the target")
        rates = compute_yaw_rates(received[GIMBAL_COMMAND])
        command_count = sum(received_at >= start_time for received_at, _ in rates)
        result.command_rate = command_count / elapsed_seconds
        result.latencies_seconds = latencies = compute_step_latencies(frames, rates)
        fraction = sum(latency is not None for latency in latencies) / max(len(latencies), 1)
        _check_fraction(
            fraction, MIN_RESPONSE_FRACTION, "steps had a response before the next step"
        )

    def _parse_tracking_status(self, status: MavlinkMessage) -> Box | None:
        if status.tracking_status != mav.CAMERA_TRACKING_STATUS_FLAGS_ACTIVE:
            return None
        x, y = status.rec_top_x, status.rec_top_y
        box = Box(x, y, status.rec_bottom_x - x, status.rec_bottom_y - y)
        return box.scale_to_resolution((1, 1), self.video.size)

    def _select_target(self) -> None:
        box = self.inputs.box.scale_to_resolution(self.video.size, (1, 1))
        commands = self.autopilot.received[GIMBAL_COMMAND]
        self._wait_until(
            lambda: any(rate for _, rate in compute_yaw_rates(commands)),
            "gimbal command",
            lambda: self.autopilot.select_target(box),
        )

    def _enable_following(self) -> None:
        """Only a rising edge enables following, and it is refused until the target is ranged."""

        def cycle_switch() -> None:
            self.autopilot.is_follow_switch_on = False
            self._run_for(SWITCH_OFF_SECONDS)
            self.autopilot.is_follow_switch_on = True
            self._run_for(SWITCH_HOLD_SECONDS)

        self._wait_until(
            lambda: self._get_setpoint_times(time.time() - MAX_SETPOINT_GAP_SECONDS),
            "non-zero velocity setpoint",
            cycle_switch,
        )

    def _get_setpoint_times(self, start_time: float) -> list[float]:
        """Returns the times of the non-zero setpoints since `start_time`."""
        return [
            received_at
            for received_at, setpoint in self.autopilot.received[SETPOINT]
            if received_at >= start_time and any((setpoint.vx, setpoint.vy, setpoint.yaw_rate))
        ]

    def _count_output_bytes(self) -> int:
        """Returns the size of the bag, or of the decoder's output of one byte for each frame."""
        if self.task is Task.RECORD:
            return sum(path.stat().st_size for path in self.inputs.record_directory.rglob("*.mcap"))
        return self.output_path.stat().st_size

    def _wait_until(
        self,
        condition: Callable[[], object],
        description: str,
        send_request: Callable[[], None] = lambda: None,
    ) -> None:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise DrciError(f"there was no {description} within {STARTUP_TIMEOUT_SECONDS:g} s")
            send_request()
            self._run_for(RETRY_INTERVAL_SECONDS)

    def _run_for(self, duration_seconds: float) -> None:
        """Sends the video and the telemetry, and receives the program's messages."""
        sender, autopilot = self.sender, self.autopilot
        deadline = time.monotonic() + duration_seconds
        while (now := time.monotonic()) < deadline:
            autopilot.send_telemetry(now)
            if now >= sender.due_at:
                if (status := self.process.poll()) is not None:
                    raise DrciError(f"the program exited with status {status}")
                sender.send_frame()
            timeout_seconds = min(sender.due_at, autopilot.due_at, deadline) - time.monotonic()
            if select.select([autopilot.socket], [], [], max(timeout_seconds, 0))[0]:
                autopilot.receive_datagram()


def _check_fraction(fraction: float, min_fraction: float, description: str) -> None:
    if fraction < min_fraction:
        raise DrciError(
            f"only {fraction:.0%} of the {description}; expected at least {min_fraction:.0%}"
        )
