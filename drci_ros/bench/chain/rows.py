"""The rows of the table: the program that each one runs, and what it must be seen to do."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path

from drci_ros.core.boxes import Box
from drci_ros.evaluation.baseline_trackers import find_model_files
from drci_ros.inference.settings import ModelOptions

DECODE_ROW, SCRIPT_ROW = "decode", "script"
GIMBAL_ROW, CONSOLE_ROW = "gimbal", "console"
SCRIPT_DIRECTORY = Path(__file__).with_name("scripts")
FOLLOW_CHANNEL = 7


class Task(Enum):
    DECODE = auto()
    IDLE = auto()
    STEER = auto()
    RECORD = auto()
    FOLLOW = auto()
    VIEW = auto()


@dataclass(frozen=True)
class RowInputs:
    """What a row's program connects to.

    Attributes:
        directory: A temporary directory.
        box: The target in the first frames, in pixels.
    """

    directory: Path
    sdp_path: Path
    stream_url: str
    mavlink_url: str
    box: Box

    @property
    def record_directory(self) -> Path:
        return self.directory / "bags"


@dataclass(frozen=True)
class Row:
    """`build_command` returns the command line of the root of the measured process tree."""

    task: Task
    build_command: Callable[[RowInputs], list[str]]


# The launch description, and the task, of each row that `drci run` starts.
RUN_ROWS = {
    GIMBAL_ROW: ("gimbal", Task.STEER),
    "idle": ("gimbal", Task.IDLE),
    "record": ("gimbal", Task.RECORD),
    CONSOLE_ROW: ("gimbal", Task.VIEW),
    "follow": ("follow", Task.FOLLOW),
}
ROW_NAMES = (DECODE_ROW, SCRIPT_ROW, *RUN_ROWS)


def build_row(name: str, options: ModelOptions, baseline_directory: Path | None) -> Row:
    """SCRIPT_ROW requires `baseline_directory`. Raises ModelError."""
    if name == DECODE_ROW:
        return Row(Task.DECODE, partial(_build_script_command, "decode_only.py"))
    if name == SCRIPT_ROW:
        assert baseline_directory
        model_paths = find_model_files("TrackerNano", baseline_directory).values()
        return Row(
            Task.STEER,
            lambda inputs: _build_script_command(
                "plain_tracker.py",
                inputs,
                inputs.mavlink_url,
                *model_paths,
                *map(round, inputs.box),
            ),
        )
    launch_name, task = RUN_ROWS[name]
    return Row(task, partial(_build_run_command, launch_name, task is Task.RECORD, options))


def write_parameter_file(inputs: RowInputs, options: ModelOptions) -> Path:
    parameters = asdict(options) | {
        "field_of_view": 60.0,
        "fixed_lens": True,
        "follow_channel": FOLLOW_CHANNEL,
        # At the default limit, the first command after a step could be too small to detect.
        "max_gimbal_acceleration": 3600.0,
        # Feed-forward amplifies jitter, which could be taken for a step. It is still computed.
        "gimbal_feed_forward": 0.01,
        "record_folder": str(inputs.record_directory),
        "record_free_megabytes": 0,
    }
    lines = [
        f"    {name}: {json.dumps(value, ensure_ascii=False)}\n"
        for name, value in parameters.items()
    ]
    path = inputs.directory / "parameters.yaml"
    path.write_text("".join(["/**:\n  ros__parameters:\n", *lines]), encoding="utf-8")
    return path


def _build_script_command(file_name: str, inputs: RowInputs, *arguments: object) -> list[str]:
    script_path = SCRIPT_DIRECTORY / file_name
    return [sys.executable, *map(str, (script_path, inputs.sdp_path, *arguments))]


def _build_run_command(
    launch_name: str, is_recording: bool, options: ModelOptions, inputs: RowInputs
) -> list[str]:
    arguments = {
        "source": inputs.stream_url,
        "url": inputs.mavlink_url,
        "record": json.dumps(is_recording),
        "params_file": write_parameter_file(inputs, options),
        # A unique namespace isolates the commands from any real aircraft.
        "namespace": f"drci_bench_{os.getpid()}",
    }
    command = [sys.executable, "-m", "drci_ros", "run", launch_name]
    return command + [f"{name}:={value}" for name, value in arguments.items()]
