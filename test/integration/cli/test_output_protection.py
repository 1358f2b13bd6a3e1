"""Which existing files each command replaces."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import click
import cv2
import pytest
from support.builders.synthetic_clips import write_recipe, write_synthetic_dataset
from support.harnesses.cli import run_cli, run_cli_expecting_error
from support.harnesses.waiting import TIMEOUT_SECONDS, wait_until

from drci_ros.cli.main import main
from drci_ros.core.errors import OutputError
from drci_ros.core.files import write_text
from drci_ros.core.output_guard import OutputGuard
from drci_ros.images.video import open_frame_source
from drci_ros.inference.model_file import locate_model
from drci_ros.tracking.drawing import draw_result

VIDEO, LABELS, BAG_FILE = "data/clip0/video.mp4", "data/clip0/groundtruth.txt", "bag/bag.mcap"
TRACK = f"track {VIDEO} --box 20,20,30,30 --out boxes.csv"
# The arguments of each command, and some of the files that it then reads.
COMMANDS = {
    "track": (f"{TRACK} --model model.drci", [VIDEO, "model.drci"]),
    "demo": (f"demo {VIDEO} --box 20,20,30,30 --model model.drci", [VIDEO, "model.drci"]),
    "replay": (f"replay bag --out out --truth {LABELS}", [BAG_FILE, "bag/metadata.yaml", LABELS]),
    "eval": ("eval data --model model.drci", [VIDEO, LABELS, "model.drci"]),
    "bench": ("bench data --model model.drci", [VIDEO, LABELS, "model.drci"]),
    "to-bag": (f"to-bag {VIDEO}", [VIDEO, LABELS]),
    "inspect": ("inspect data", [VIDEO, LABELS]),
    "to-clip": ("to-clip bag", [BAG_FILE, "bag/metadata.yaml"]),
    "train": ("train recipe.yaml", ["recipe.yaml", VIDEO, LABELS]),
    "train-click": ("train-click recipe.yaml", ["recipe.yaml", VIDEO, LABELS]),
    "finetune": ("finetune data --model model.drci", [VIDEO, LABELS, "model.drci"]),
    "export": ("export model.drci --clips data", [VIDEO, LABELS, "model.drci"]),
}
# For each output option: its value, and the files that it writes if they differ from the value.
OUTPUT_OPTIONS = {
    ("track", "--out"): ["a.csv"],
    ("track", "--video"): ["a.mp4"],
    ("track", "--labels"): ["a", "a/video.mp4"],
    ("demo", "--out"): ["a.mp4"],
    ("replay", "--out"): [
        "a",
        *("a/detections.csv", "a/results.json", "a/report.html", "a/detections/metadata.yaml"),
    ],
    ("replay", "--video"): ["a.mp4"],
    ("eval", "--out"): ["a", "a/results.json", "a/sequences.csv", "a/report.html"],
    ("inspect", "--out"): ["a", "a/boxes.csv", "a/index.html"],
    ("bench", "--plot"): ["a.svg"],
    ("to-bag", "--out"): ["a", "a/metadata.yaml", "a/a.mcap"],
    ("to-clip", "--out"): ["a", "a/video.mp4", "a/gt/gt.txt"],
    ("train", "--out"): ["a", "a/checkpoint.safetensors", "a/pairs.jpg"],
    ("train-click", "--out"): ["a.safetensors"],
    ("finetune", "--out"): ["a.drci", "a.drci", "a.drci.run/pairs.jpg"],
    ("export", "--out"): ["a.drci"],
}
INPUT_OPTIONS = {
    "--bag",
    "--clips",
    "--data",
    "--detections",
    "--peers",
    "--results",
    "--selections",
}
PATH_OPTIONS = [
    (name, option.opts[0])
    for name, command in main.commands.items()
    for option in command.params
    if isinstance(option, click.Option) and isinstance(option.type, click.Path)
]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_synthetic_dataset(directory / "data", 2, frame_count=12)
    write_recipe(directory / "recipe.yaml", Path("data"))
    shutil.copy(locate_model("fast"), directory / "model.drci")
    run_cli("to-bag", directory / "data" / "clip0", "--out", directory / "bag")
    return directory


@pytest.fixture(autouse=True)
def enter_copy_of_inputs(input_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(input_directory, tmp_path / "work"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.mark.parametrize(
    ("name", "option"), [each for each in PATH_OPTIONS if each[1] not in INPUT_OPTIONS]
)
def test_every_output_option_is_guarded(name, option, monkeypatch):
    """A new path option fails here until it is in OUTPUT_OPTIONS or INPUT_OPTIONS."""

    def stop_command(_):
        raise OutputError("passed the check")

    monkeypatch.setattr(OutputGuard, "activate", stop_command)
    value, *file_names = OUTPUT_OPTIONS[name, option]
    command_line, input_names = COMMANDS[name]
    arguments = *command_line.split(), option, value
    for path in map(Path, file_names or [value]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("the user's file")
        assert f"{path} already exists" in run_cli_expecting_error(*arguments)
        assert "passed the check" in run_cli_expecting_error(*arguments, "--force")
        assert path.read_text() == "the user's file"
        path.unlink()
    for input_name in input_names:
        for create_link in (os.symlink, os.link):
            create_link(Path(input_name).absolute(), path)
            assert "is an input" in run_cli_expecting_error(*arguments, "--force")
            path.unlink()


@pytest.mark.parametrize("has_attributes", [True, False])
def test_replaces_only_own_unmodified_output(monkeypatch, has_attributes):
    def reject_attribute(*_):
        raise OSError(errno.ENOTSUP, "Operation not supported")

    if not has_attributes:
        monkeypatch.setattr(os, "setxattr", reject_attribute)
    arguments, path = [*TRACK.split(), "--video", "a.mp4"], Path("boxes.csv")
    run_cli(*arguments)
    run_cli(*arguments)
    output = run_cli_expecting_error("replay", "bag", "--out", "out", "--video", "a.mp4")
    assert "written by `drci track`" in output
    path.write_text(path.read_text().replace("20.000", "21.000"))
    assert "was modified" in run_cli_expecting_error(*arguments)
    run_cli(*arguments, "--force")
    run_cli(*arguments)


def test_replaces_outputs_of_release_0_4_0(tracker):
    frames = list(open_frame_source(Path(VIDEO)))
    result = tracker.init(frames[0], (20, 20, 30, 30))
    for name, image in (("old", draw_result(frames[0], result)), ("user", frames[0].to_bgr())):
        writer = cv2.VideoWriter(f"{name}.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 30, frames[0].size)
        writer.write(image)
        writer.release()
    contents = "frame,x,y,w,h,score,found\n0,20.000,20.000,30.000,30.000,1.0000,1\n"
    Path("boxes.csv").write_text(contents.replace("20.000", "21"))
    assert "already exists" in run_cli_expecting_error(*TRACK.split())
    Path("boxes.csv").write_text(contents)
    assert "already exists" in run_cli_expecting_error(*TRACK.split(), "--video", "user.mp4")
    run_cli(*TRACK.split(), "--video", "old.mp4")


def test_keeps_both_files_if_output_appears_during_command():
    Path("a.txt").write_text("user")
    with OutputGuard("track").activate(), pytest.raises(OutputError, match="new output is in"):
        write_text(Path("a.txt"), "command")
    assert sorted(path.read_text() for path in Path().glob("a.*")) == ["command", "user"]


def test_force_keeps_other_files_in_output_directory():
    Path("bag/notes.txt").write_text("user")
    run_cli("to-bag", VIDEO, "--out", "bag", "--force")
    assert sorted(os.listdir("bag")) == ["bag.mcap", "metadata.yaml", "notes.txt"]


# Blocks in the tracker until a signal arrives.
BLOCKED_TRACK_SCRIPT = """
import pathlib, time
from drci_ros.cli.main import main
from drci_ros.tracking.tracker import Tracker
def block(*_):
    pathlib.Path("blocked").touch()
    while True:
        time.sleep(0.05)
Tracker.update = block
main()
"""


@pytest.mark.parametrize(
    ("prefix", "signals"), [([], [signal.SIGHUP]), (["nohup"], [signal.SIGHUP, signal.SIGTERM])]
)
def test_signal_removes_temporary_files(prefix, signals):
    command = [*prefix, sys.executable, "-c", BLOCKED_TRACK_SCRIPT, *TRACK.split()]
    process = subprocess.Popen([*command, "--video", "a.mp4"], stdout=subprocess.DEVNULL)
    try:
        wait_until(Path("blocked").exists)
        for number in signals:
            process.send_signal(number)
        assert process.wait(TIMEOUT_SECONDS) == 128 + signals[-1]
    finally:
        process.kill()
    assert sorted(os.listdir()) == ["bag", "blocked", "data", "model.drci", "recipe.yaml"]
