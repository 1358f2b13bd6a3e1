"""`drci train` in subprocesses: interrupted by signals, and distributed by torchrun."""

import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
from support.builders.synthetic_clips import SINGLE_THREAD_OPTIONS, write_recipe
from support.harnesses.cli import run_cli
from support.harnesses.waiting import wait_until

from drci_ros.inference.tensor_file import read_tensors
from drci_ros.training.checkpoints import load_checkpoint, load_network

pytestmark = pytest.mark.timeout(600)

CHECKPOINT_FILE_NAME = "checkpoint.safetensors"
TRAINING_TIMEOUT_SECONDS = 240


def build_python_command(*arguments):
    return [sys.executable, "-m", "drci_ros", *arguments]


def build_torchrun_command(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = ["env", "GLOO_SOCKET_IFNAME=lo", sys.executable, "-m", "torch.distributed.run"]
    launcher += ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return [*launcher, "-m", "drci_ros", *arguments]


def interrupt_training(
    recipe_path,
    run_directory,
    min_step,
    signal_number,
    build_command=build_python_command,
    checkpoint_seconds=0,
):
    """Signals a run once it has saved `min_step`. Returns its last saved step and its stderr."""
    options = *SINGLE_THREAD_OPTIONS, "--checkpoint-seconds", str(checkpoint_seconds)
    command = build_command("train", recipe_path, "--out", run_directory, *options)
    path = run_directory / CHECKPOINT_FILE_NAME

    def has_saved_min_step():
        return path.exists() and load_checkpoint(path).completed_steps >= min_step

    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            wait_until(
                lambda: process.poll() is not None or has_saved_min_step(), TRAINING_TIMEOUT_SECONDS
            )
        finally:
            process.send_signal(signal_number)
            stderr = process.communicate()[1].decode()
    assert path.exists(), stderr
    return load_checkpoint(path).completed_steps, stderr


def test_resumed_run_equals_uninterrupted_run(tmp_path, synthetic_dataset):
    recipe_path = write_recipe(
        tmp_path / "recipe.yaml",
        synthetic_dataset,
        optimisation={"pairs": 200, "batch": 4, "average": 0.5},
        sampling={"pool_megabytes": 4, "reuse": 2},
        loss={"teacher": "fast"},
        frozen={"trunk": 0.3},
    )

    def train_to_end(run_name):
        run_cli("train", recipe_path, "--out", tmp_path / run_name, *SINGLE_THREAD_OPTIONS)
        return read_tensors(tmp_path / run_name / CHECKPOINT_FILE_NAME)[0]

    expected = train_to_end("uninterrupted")
    directory = tmp_path / "interrupted"
    kill_step, _ = interrupt_training(recipe_path, directory, 5, signal.SIGKILL)
    stop_step, stderr = interrupt_training(recipe_path, directory, kill_step + 11, signal.SIGINT)
    assert 5 <= kill_step < stop_step < 50
    assert f"stopped after {4 * stop_step} pairs; the same command resumes" in stderr
    np.testing.assert_equal(train_to_end("interrupted"), expected)


def test_sigterm_to_torchrun_saves_current_step(tmp_path, synthetic_dataset):
    # The only other checkpoints are at each eighth of the run.
    recipe_path = write_recipe(
        tmp_path / "recipe.yaml",
        synthetic_dataset,
        optimisation={"pairs": 640, "batch": 8},
        validation={"videos": 0, "times": 8},
    )
    step, stderr = interrupt_training(
        recipe_path,
        tmp_path / "run",
        10,
        signal.SIGTERM,
        build_torchrun_command,
        checkpoint_seconds=1000,
    )
    assert f"stopped after {8 * step} pairs" in stderr


def test_gradients_of_two_processes_equal_those_of_one(tmp_path, synthetic_dataset):
    # SGD's momentum buffers accumulate the gradients. The backbone is unfrozen at the second step.
    sgd = {"pairs": 16, "batch": 8, "optimiser": "sgd", "rate": 1e-3, "warm_up": 0, "clip": 0}
    recipe_path = write_recipe(
        tmp_path / "recipe.yaml",
        synthetic_dataset,
        start={"weights": "fast"},
        shape={},
        optimisation=sgd | {"weight_decay": 0, "freeze_statistics": True},
        sampling={"streams": 2},
        augmentation={"negatives": 0.3},
        loss={"drl_weight": 1, "teacher": "fast"},
        frozen={"trunk": 0.5},
    )
    arguments = "train", recipe_path, *SINGLE_THREAD_OPTIONS, "--out"
    run_cli(*arguments, tmp_path / "single")
    subprocess.run(build_torchrun_command(*arguments, tmp_path / "distributed"), check=True)
    expected = load_checkpoint(tmp_path / "single" / CHECKPOINT_FILE_NAME).state
    actual = load_checkpoint(tmp_path / "distributed" / CHECKPOINT_FILE_NAME).state
    buffer_names = [name for name in expected if name.endswith("momentum_buffer")]
    # These include the projection, whose only gradient is from the gathered contrastive loss.
    assert len(buffer_names) > len(list(load_network("fast")[0].parameters()))
    for name in buffer_names:
        assert expected[name].norm() > 0
        assert (expected[name] - actual[name]).norm() < 1e-3 * expected[name].norm() + 1e-6, name
    torch.testing.assert_close(expected, actual, atol=1e-3, rtol=1e-3)
