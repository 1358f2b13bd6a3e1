"""Resuming runs: those of earlier releases, those with changed inputs, and the final calibration.

release_checkpoints.json has the headers of runs that each release wrote before it was interrupted,
with a digest of their tensors' names and shapes. The tensors themselves are too large to store.
"""

import hashlib
import json
import os
import shutil
import signal
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock, call

import numpy as np
import pytest
import yaml
from support.builders.synthetic_clips import (
    SINGLE_THREAD_OPTIONS,
    TINY_PAPER_SHAPE,
    write_recipe,
    write_synthetic_dataset,
)
from support.harnesses.cli import run_cli, run_cli_expecting_error

from drci_ros.core.files import write_file_atomically
from drci_ros.inference.model_file import compute_model_hash, load_model, locate_model, save_model
from drci_ros.inference.tensor_file import read_tensors, write_tensor_file
from drci_ros.training import callbacks, checkpoints
from drci_ros.training.checkpoints import CHECKPOINT_KEY, load_checkpoint
from drci_ros.training.state import TrainingState

pytestmark = pytest.mark.timeout(600)

CHECKPOINT_PATH = Path("run/checkpoint.safetensors")
TRAIN_COMMAND = ("train", "recipe.yaml", "--out", "run", *SINGLE_THREAD_OPTIONS)
RELEASE_RUNS = json.loads(Path(__file__).with_name("release_checkpoints.json").read_text())
RELEASES = ("0.2.0", "0.3.0", "0.4.0")
# The recipe file of the `train` runs in RELEASE_RUNS.
RELEASE_RECIPE = {
    "data": [{"path": "data"}],
    "start": {"weights": "fast"},
    "loss": {"teacher": "fast"},
    "frozen": {"trunk.0": 1, "trunk.1": 0.5},
    "rates": {"trunk": 0.4},
    "optimisation": {"pairs": 6, "batch": 2},
    "validation": {"frames": 8, "times": 1},
}
TINY_SECTIONS = {
    "start": {"network": "paper"},
    "shape": TINY_PAPER_SHAPE,
    "optimisation": {"pairs": 4, "batch": 2},
}
CALIBRATED_FRAME_COUNT = 77


@pytest.fixture(scope="module")
def release_dataset(tmp_path_factory):
    return write_synthetic_dataset(tmp_path_factory.mktemp("release_dataset"), 5, frame_count=30)


@pytest.fixture(autouse=True)
def enter_project_directory(tmp_path, release_dataset, monkeypatch):
    shutil.copytree(release_dataset, tmp_path / "data")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stub_calibration(monkeypatch):
    def calibrate_score(_backend, _geometry, tracking, _tracks):
        return replace(tracking, chance_frames=CALIBRATED_FRAME_COUNT)

    monkeypatch.setattr(callbacks, "calibrate_score", calibrate_score)


@contextmanager
def raise_signal_before(owner, function_name, call_count=1, signal_number=signal.SIGINT):
    """Raises a signal in this process at the start of the function's call number `call_count`."""
    function, calls = getattr(owner, function_name), []

    def call_function(*arguments):
        calls.append(arguments)
        if len(calls) == call_count:
            signal.raise_signal(signal_number)
        return function(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, function_name, call_function)
        yield


def interrupt_command(command, step_count):
    with raise_signal_before(TrainingState, "run_step", step_count):
        assert "the same command resumes" in run_cli_expecting_error(*command)


def read_checkpoint_file(path=CHECKPOINT_PATH):
    tensors, metadata = read_tensors(path)
    header = json.loads(metadata[CHECKPOINT_KEY])
    del header["sha256"]
    return header, tensors


def write_checkpoint_file(header, tensors, path=CHECKPOINT_PATH):
    """Leaves no record of the command that wrote the file, like the earlier releases."""
    path.parent.mkdir(exist_ok=True)
    write_tensor_file(path, CHECKPOINT_KEY, header, tensors)


def compute_layout_digest(tensors):
    layout = sorted((name, tensor.shape) for name, tensor in tensors.items())
    return hashlib.sha256(json.dumps(layout).encode()).hexdigest()


def get_release_header(release, command_name, completed_steps):
    """Shortens the stored run to three steps."""
    header = json.loads(json.dumps(RELEASE_RUNS[release][command_name]["header"]))
    header["recipe"]["optimisation"]["pairs"] = 6
    return header | {"steps_done": completed_steps}


@pytest.mark.usefixtures("stub_calibration")
def test_train_resumes_each_release_to_uninterrupted_weights():
    Path("recipe.yaml").write_text(yaml.safe_dump(RELEASE_RECIPE))
    run_cli(*TRAIN_COMMAND, "--out", "uninterrupted")
    _, expected = read_checkpoint_file(Path("uninterrupted", CHECKPOINT_PATH.name))
    interrupt_command(TRAIN_COMMAND, 2)
    _, tensors = read_checkpoint_file()
    for release in RELEASES:
        assert compute_layout_digest(tensors) == RELEASE_RUNS[release]["train"]["layout"]
        header = get_release_header(release, "train", 2)
        assert header["inputs"]["starting weights"] != compute_model_hash("fast")
        write_checkpoint_file(header, tensors)
        output = run_cli_expecting_error(*TRAIN_COMMAND, "--set", "optimisation.rate=0.5")
        assert "differs in optimisation.rate (0.001 in the checkpoint, 0.5 now);" in output
        assert "after 4 pairs" in run_cli(*TRAIN_COMMAND)
        np.testing.assert_equal(read_checkpoint_file()[1], expected, err_msg=release)


def test_finetune_resumes_each_release_with_its_recipe():
    headers = {release: get_release_header(release, "finetune", 1) for release in RELEASES}
    for header in headers.values():
        header["recipe"]["data"][0]["path"] = str(Path("data").resolve())
    Path("recipe.yaml").write_text(yaml.safe_dump(headers["0.4.0"]["recipe"]))
    interrupt_command(TRAIN_COMMAND, 1)
    _, tensors = read_checkpoint_file()
    interrupt_command(TRAIN_COMMAND, 1)
    _, expected = read_checkpoint_file()
    overrides = "--set", "optimisation.pairs=6", "--set", "optimisation.batch=2"
    command = "finetune", "data", "--out", "new.drci", *overrides, *SINGLE_THREAD_OPTIONS
    path = Path("new.drci.run", CHECKPOINT_PATH.name)
    for release, header in headers.items():
        assert compute_layout_digest(tensors) == RELEASE_RUNS[release]["finetune"]["layout"]
        write_checkpoint_file(header, tensors, path)
        interrupt_command(command, 1)
        np.testing.assert_equal(read_checkpoint_file(path)[1], expected, err_msg=release)
    assert "start.seed (0 in" in run_cli_expecting_error(*command, "--set", "start.seed=1")
    # The checkpoint now has today's format, and still has the earlier recipe.
    interrupt_command(command, 1)
    assert load_checkpoint(path).completed_steps == 3


def test_resumed_finetune_reads_checkpoint_once(monkeypatch):
    # With a label format that earlier releases ignored, the checkpoint also selects the clips.
    shutil.move("data/clip0/groundtruth.txt", "data/clip0/video.txt")
    overrides = "--set", "optimisation.pairs=6", "--set", "optimisation.batch=2"
    command = "finetune", "data", "--out", "new.drci", *overrides, *SINGLE_THREAD_OPTIONS
    interrupt_command(command, 1)
    monkeypatch.setattr(checkpoints, "read_tensors", read_spy := Mock(wraps=read_tensors))
    interrupt_command(command, 1)
    path = Path("new.drci.run", CHECKPOINT_PATH.name)
    assert read_spy.call_args_list.count(call(path)) == 1
    assert load_checkpoint(path).completed_steps == 2


@pytest.mark.usefixtures("stub_calibration")
def test_run_of_earlier_release_omits_labels_that_it_ignored():
    Path("recipe.yaml").write_text(yaml.safe_dump(RELEASE_RECIPE))
    interrupt_command(TRAIN_COMMAND, 1)
    write_checkpoint_file(get_release_header("0.4.0", "train", 1), read_checkpoint_file()[1])
    shutil.copy("data/clip0/video.mp4", "data/extra.mp4")
    shutil.copy("data/clip0/groundtruth.txt", "data/extra.txt")
    interrupt_command(TRAIN_COMMAND, 1)
    shutil.move("data/clip0", "clip0")
    assert "differs in labels" in run_cli_expecting_error(*TRAIN_COMMAND)
    shutil.move("clip0", "data/clip0")
    assert "only the labels that it started with" in run_cli(*TRAIN_COMMAND)


def test_resume_compares_weights_instead_of_files():
    model = load_model("fast")
    other_model = replace(
        model, weights=model.weights | {"neck.0.weight": model.weights["neck.0.weight"] * 2}
    )
    for name in ("initial.drci", "teacher.drci"):
        save_model(model, Path(name))
    sections = {"start": {"weights": "initial.drci"}, "loss": {"teacher": "teacher.drci"}}
    optimisation = {"pairs": 2, "batch": 2}
    write_recipe(Path("recipe.yaml"), "data", shape={}, optimisation=optimisation, **sections)
    run_cli(*TRAIN_COMMAND)
    for name, key in (("initial.drci", "starting weights"), ("teacher.drci", "teacher weights")):
        save_model(other_model, Path(name))
        assert f"differs in {key};" in run_cli_expecting_error(*TRAIN_COMMAND)
        save_model(replace(model, precision="float32"), Path(name))
        assert "was already finished" in run_cli(*TRAIN_COMMAND)

    header, tensors = read_checkpoint_file()
    header["inputs"]["starting weights"] = compute_model_hash("initial.drci")
    write_checkpoint_file(header | {"format": 3}, tensors)
    assert "was already finished" in run_cli(*TRAIN_COMMAND)
    shutil.copy(locate_model("fast"), "initial.drci")
    assert "differs in starting weights" in run_cli_expecting_error(*TRAIN_COMMAND)
    Path("initial.drci").unlink()
    assert "was already finished" in run_cli(*TRAIN_COMMAND)


def test_resume_accepts_upgraded_shipped_model_given_by_path():
    model = load_model("fast")
    earlier_weights = model.weights | {"neck.0.weight": model.weights["neck.0.weight"] * 2}
    save_model(replace(model, weights=earlier_weights), Path("models/fast.drci"))
    sections = {"start": {"weights": "models/fast.drci"}, "optimisation": {"pairs": 4, "batch": 2}}
    write_recipe(Path("recipe.yaml"), "data", shape={}, **sections)
    interrupt_command(TRAIN_COMMAND, 1)
    shutil.copy(locate_model("fast"), "models")
    assert "is finished" in run_cli(*TRAIN_COMMAND)


def test_second_run_in_one_directory_is_refused(monkeypatch):
    write_recipe(Path("recipe.yaml"), "data", **TINY_SECTIONS)
    outputs = []

    def start_second_run(*_):
        monkeypatch.setattr(callbacks.TrainingCallbacks, "on_train_start", lambda *_: None)
        outputs.append(run_cli_expecting_error(*TRAIN_COMMAND))

    monkeypatch.setattr(callbacks.TrainingCallbacks, "on_train_start", start_second_run)
    run_cli(*TRAIN_COMMAND)
    assert "another run is writing to run" in outputs[0]


def test_resume_deletes_temporary_checkpoint_of_killed_run():
    write_recipe(Path("recipe.yaml"), "data", **TINY_SECTIONS)
    interrupt_command(TRAIN_COMMAND, 1)
    with write_file_atomically(CHECKPOINT_PATH.absolute()) as temporary_path:
        shutil.copy(CHECKPOINT_PATH, temporary_path)
    stale_path = temporary_path.with_name(temporary_path.name.replace(str(os.getpid()), "0"))
    stale_path.write_bytes(b"incomplete")
    run_cli(*TRAIN_COMMAND)
    assert not stale_path.exists()


def test_resume_names_teacher_that_does_not_fit_checkpoint():
    write_recipe(Path("recipe.yaml"), "data", loss={"teacher": "fast"}, **TINY_SECTIONS)
    interrupt_command(TRAIN_COMMAND, 1)
    header, tensors = read_checkpoint_file()
    write_checkpoint_file(header, tensors | {"student.imitate.0.bias": np.zeros(3, np.float32)})
    assert "do not fit the network and loss.teacher" in run_cli_expecting_error(*TRAIN_COMMAND)


def test_resume_without_recipe_uses_stored_recipe():
    command = "train", "--out", "run", *SINGLE_THREAD_OPTIONS
    assert f"{CHECKPOINT_PATH} does not exist" in run_cli_expecting_error(*command)
    write_recipe(Path("recipe.yaml"), "data", **TINY_SECTIONS)
    interrupt_command(TRAIN_COMMAND, 1)
    write_recipe(Path("recipe.yaml"), "other", rates={"trunk": 2}, **TINY_SECTIONS)
    output = run_cli_expecting_error(*TRAIN_COMMAND)
    assert "data[0].path (data in the checkpoint, other now), rates.trunk (unset in" in output
    assert "Without RECIPE" in output
    assert "--set is given" in run_cli_expecting_error(*command, "--set", "start.seed=1")
    assert "is finished" in run_cli(*command)


@pytest.mark.usefixtures("stub_calibration")
@pytest.mark.parametrize(
    "interruption",
    [
        (TrainingState, "run_step", 2),
        (callbacks, "calibrate_score", 1, signal.SIGINT),
        (callbacks, "calibrate_score", 1, signal.SIGTERM),
    ],
)
def test_run_interrupted_before_calibration_ends_resumes_to_same_result(interruption):
    write_recipe(Path("recipe.yaml"), "data", validation={"frames": 2, "times": 1}, **TINY_SECTIONS)
    run_cli(*TRAIN_COMMAND, "--out", "uninterrupted")
    expected = read_checkpoint_file(Path("uninterrupted", CHECKPOINT_PATH.name))
    with raise_signal_before(*interruption):
        assert "the same command resumes" in run_cli_expecting_error(*TRAIN_COMMAND)
    output = run_cli_expecting_error("export", CHECKPOINT_PATH, "--out", "new.drci")
    assert "has not completed its final calibration; resume its run" in output
    assert "is finished" in run_cli(*TRAIN_COMMAND)
    np.testing.assert_equal(read_checkpoint_file(), expected)
    assert "was already finished" in run_cli(*TRAIN_COMMAND)


@pytest.mark.usefixtures("stub_calibration")
def test_uncalibrated_last_step_is_unfinished_from_format_2():
    write_recipe(Path("recipe.yaml"), "data", validation={"frames": 2, "times": 1}, **TINY_SECTIONS)
    interrupt_command(TRAIN_COMMAND, 2)
    header, tensors = read_checkpoint_file()
    del header["calibration_pending"]
    for version, expected_count in (
        (1, 0),
        (2, CALIBRATED_FRAME_COUNT),
        (3, CALIBRATED_FRAME_COUNT),
    ):
        write_checkpoint_file(header | {"format": version}, tensors)
        run_cli(*TRAIN_COMMAND)
        assert load_checkpoint(CHECKPOINT_PATH).tracking.chance_frames == expected_count
