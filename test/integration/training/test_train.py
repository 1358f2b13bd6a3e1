"""`drci train`, from labelled videos to a working tracker."""

from functools import partial

import cv2
import numpy as np
import pytest
import torch
from support.builders.files import write_images
from support.builders.synthetic_clips import (
    SINGLE_THREAD_OPTIONS,
    TINY_PAPER_SHAPE,
    create_synthetic_clip,
    format_rows,
    write_recipe,
)
from support.harnesses.cli import invoke_cli, run_cli, run_cli_expecting_error
from support.harnesses.tracking import track_images
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from drci_ros.evaluation.metrics import compute_ious
from drci_ros.inference.tensor_file import read_tensors
from drci_ros.training.checkpoints import load_checkpoint, load_network

CHECKPOINT_FILE_NAME = "checkpoint.safetensors"
MINIMAL_AUGMENTATION = {"shift": 0.25, "pose": False, "clutter": False, "light": False}


@pytest.fixture
def run_train(tmp_path, synthetic_dataset):
    """Writes a recipe with `sections`, and trains it in `tmp_path / run_name`."""

    def run_train(*options, run_name="run", runner=run_cli, **sections):
        recipe_path = write_recipe(tmp_path / "recipe.yaml", synthetic_dataset, **sections)
        options = "--out", tmp_path / run_name, *SINGLE_THREAD_OPTIONS, *options
        return runner("train", recipe_path, *options)

    return run_train


@pytest.fixture
def checkpoint_path(tmp_path):
    """The checkpoint of `run_train` with its default `run_name`."""
    return tmp_path / "run" / CHECKPOINT_FILE_NAME


def read_scalars(run_directory):
    events = EventAccumulator(str(run_directory)).Reload()
    return {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


@pytest.mark.timeout(600)
def test_short_run_learns_to_track_unseen_target(run_train, tmp_path, checkpoint_path):
    output = run_train(
        augmentation=MINIMAL_AUGMENTATION,
        optimisation={"pairs": 1600, "batch": 8, "rate": 4e-3},
        validation={"videos": 3, "times": 1},
    )
    run_cli("export", checkpoint_path, "--out", tmp_path / "new.drci")
    images, ground_truth = create_synthetic_clip(seed=1000, frame_count=60)
    results = track_images(images, ground_truth[0], model=tmp_path / "new.drci")
    assert compute_ious(np.array([result.box for result in results]), ground_truth).min() > 0.4
    assert compute_ious(ground_truth[[0] * 60], ground_truth).mean() < 0.2

    initial_auc, final_auc = read_scalars(tmp_path / "run")["validation/auc"]
    assert initial_auc < 40 < 55 < final_auc
    assert f"after 1,600 pairs: precision 100.0, AUC {final_auc:.1f}" in output
    assert cv2.imread(str(tmp_path / "run" / "pairs.jpg")).std() > 20


@pytest.mark.parametrize("method", ["fisher", "rank"])
def test_paper_is_distilled_pruned_and_retrained(run_train, tmp_path, checkpoint_path, method):
    common = {"optimisation": {"pairs": 4, "batch": 2}, "augmentation": MINIMAL_AUGMENTATION}
    start = {"network": "paper"}
    run_train(start=start, shape=TINY_PAPER_SHAPE, loss={"teacher": "fast"}, **common)
    assert 0.5 < read_scalars(tmp_path / "run")["loss/teacher"][-1] < 1.5
    start["weights"] = str(checkpoint_path)
    pruning = {"method": method, "pairs": 2}
    run_train(run_name="pruned", start=start, shape={}, pruning=pruning, **common)
    shape = load_network(tmp_path / "pruned" / CHECKPOINT_FILE_NAME)[0].shape
    assert (shape.conv5, shape.neck, shape.reg3) == (4, 2, 3)


def test_narrow_paper_trains_with_muon_on_small_crops(run_train, tmp_path, checkpoint_path):
    sections = {
        "start": {"network": "paper"},
        "shape": TINY_PAPER_SHAPE | {"conv2": 16, "conv3": 16, "kernel1": 5, "kernel2": 3},
        "sampling": {"search": 207, "half_resolution": True},
        "augmentation": MINIMAL_AUGMENTATION,
        "loss": {"teacher": "fast"},
        "optimisation": {"pairs": 6, "batch": 2, "optimiser": "muon"},
        "validation": {"videos": 1, "frames": 3, "times": 1},
    }
    run_train(**sections)
    checkpoint = load_checkpoint(checkpoint_path)
    momenta = [value for name, value in checkpoint.state.items() if name.endswith(".momentum")]
    assert (16, 16, 3, 3) in [momentum.shape for momentum in momenta if momentum.any()]
    assert checkpoint.averaged_network.shape.geometry.search_side == 303
    assert "already finished" in run_train(**sections)


def test_fast_is_pruned_and_distilled_on_each_crop_size(run_train, tmp_path, checkpoint_path):
    def train_distillation_loss(run_name, **shape):
        run_train(
            run_name=run_name,
            start={"weights": "fast"},
            shape=shape,
            pruning={"method": "obs", "trunk": 1, "neck": 1, "head": 1, "pairs": 4},
            augmentation=MINIMAL_AUGMENTATION | {"trim": 2},
            loss={"teacher": "fast", "teacher_target": "outputs"},
            optimisation={"pairs": 6, "batch": 2, "rate": 1e-8, "freeze_statistics": True},
            validation={"videos": 0},
        )
        return read_scalars(tmp_path / run_name)["loss/teacher"][-1]

    assert train_distillation_loss("unpruned") == pytest.approx(0, abs=1e-3)
    assert 0.01 < train_distillation_loss("run", conv2=16, refine=96) < 3
    shape = load_network(checkpoint_path)[0].shape
    assert (shape.conv2, shape.conv3, shape.refine) == (16, 32, 96)


def test_seed_determines_weights(run_train, tmp_path):
    def train_weights(run_name, seed):
        run_train(run_name=run_name, start={"seed": seed})
        return read_tensors(tmp_path / run_name / CHECKPOINT_FILE_NAME)[0]["average.neck.0.weight"]

    weights = train_weights("first", seed=1)
    assert np.array_equal(weights, train_weights("same_seed", seed=1))
    assert not np.allclose(weights, train_weights("other_seed", seed=2), atol=0.01)


def test_layers_unfreeze_on_schedule_and_weights_are_averaged(run_train, checkpoint_path):
    run_train(
        start={"weights": "fast"},
        shape={},
        frozen={"trunk": 1, "neck": 0.5},
        optimisation={"pairs": 8, "batch": 4, "average": 1},
    )
    initial, checkpoint = load_network("fast")[0].state_dict(), load_checkpoint(checkpoint_path)
    final = {name: checkpoint.state[f"student.network.{name}"] for name in initial}
    changed = {key.split(".")[0] for key in initial if not torch.equal(initial[key], final[key])}
    assert changed == {"neck", "rounds", "cls", "reg", "project"}
    # The neck changed only in the second of two steps, which has a weight of 1/2 in the average.
    expected = (initial["neck.0.weight"] + final["neck.0.weight"]) / 2
    actual = checkpoint.averaged_network.neck[0].weight
    torch.testing.assert_close(actual, expected, atol=1e-7, rtol=1e-6)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_gradient_approximates_float32(run_train, tmp_path, precision, monkeypatch):
    # With the default initial loss scale, float16 would overflow and skip the only step.
    monkeypatch.setattr(torch, "GradScaler", partial(torch.GradScaler, init_scale=16))
    one_step = {"pairs": 2, "batch": 2, "optimiser": "sgd", "clip": 0, "freeze_statistics": True}
    sections = {"start": {"weights": "fast"}, "shape": {}, "optimisation": one_step}
    run_train(run_name="float32", **sections)
    run_train("--precision", precision, **sections)
    expected, actual = (
        load_checkpoint(tmp_path / name / CHECKPOINT_FILE_NAME).state["optimiser.0.momentum_buffer"]
        for name in ("float32", "run")
    )
    assert 0 < (actual - expected).norm() < 0.6 * expected.norm()
    assert "already finished" in run_train("--precision", precision, **sections)


@pytest.mark.timeout(600)
def test_compile_has_no_graph_breaks_and_matches_eager(run_train, tmp_path, monkeypatch):
    # Generating kernels takes minutes, so the eager backend runs the traced graphs.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    run_train(run_name="eager", loss={"teacher": "fast"})
    run_train("--compile", run_name="compiled", loss={"teacher": "fast"})
    expected = load_checkpoint(tmp_path / "eager" / CHECKPOINT_FILE_NAME).state
    actual = load_checkpoint(tmp_path / "compiled" / CHECKPOINT_FILE_NAME).state
    torch.testing.assert_close(expected, actual)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"frozen": {"backbone": 1}}, "no layer 'backbone'; its outer layers are trunk,"),
        ({"shape": {"cls1": 5}}, "'cls1' is not one of search"),
        ({"shape": {"conv1": 16}, "start": {"weights": "imagenet"}}, "default of shape.conv1"),
        ({"augmentation": {"trim": 3}}, "augmentation.trim is 3; expected at most 1"),
        ({"sampling": {"search": 70}}, "sampling.search is 70; expected one of [96, 64]"),
        ({"sampling": {"search": 32}}, "sampling.search is 32; expected one of [96, 64]"),
        ({"sampling": {"half_resolution": True}}, "half_resolution needs crops with odd sides"),
        ({"start": {"network": "paper"}, "shape": {"kernel1": 6}}, "6; expected an odd number"),
        ({"loss": {"teacher": "paper", "teacher_target": "outputs"}}, "differs from the student"),
        ({"start": {"weights": "paper"}}, "start.network is fast, but paper contains paper"),
        ({"start": {"weights": "missing.drci"}}, "neither a file nor a shipped model"),
        ({"start": {"weights": "fast"}}, "shape is too small for tensor"),
        ({"pruning": {"method": "rank"}}, "pruning needs trained weights"),
        ({"sampling": {"streams": 3}}, "a batch of 8 does not divide into 3 streams"),
    ],
)
def test_invalid_recipe_writes_nothing(run_train, tmp_path, sections, message):
    result = run_train(runner=invoke_cli, **sections)
    assert (result.exit_code, (tmp_path / "run").exists()) == (1, False)
    assert message in result.output


def test_finished_run_is_not_overwritten(run_train, checkpoint_path):
    run_train()
    contents = checkpoint_path.read_bytes()
    assert "was already finished" in run_train()
    output = run_train("--set", "loss.drl_weight=0.5", runner=run_cli_expecting_error)
    assert "differs in loss" in output
    assert checkpoint_path.read_bytes() == contents


def test_divergence_stops_run_and_keeps_finite_checkpoint(run_train, tmp_path, checkpoint_path):
    unstable = {"pairs": 80, "batch": 4, "optimiser": "sgd", "rate": 10, "clip": 0, "warm_up": 0}
    output = run_train(
        runner=run_cli_expecting_error, optimisation=unstable, rates={"trunk": 1000, "reg": 1000}
    )
    assert "no longer finite; lower optimisation.rate" in output
    assert load_checkpoint(checkpoint_path).completed_steps < 20
    output = run_cli_expecting_error("export", checkpoint_path, "--out", tmp_path / "new.drci")
    assert "of its 20 steps; resume its run" in output
    run_train(run_name="next", start={"weights": str(checkpoint_path), "unfinished": True})


def test_corrupt_image_error_names_image_and_label_line(tmp_path):
    images, boxes = create_synthetic_clip(0, frame_count=3)
    directory = write_images(tmp_path / "clip", images)
    (directory / "groundtruth.txt").write_text("x,y,w,h\n" + format_rows(boxes))
    (directory / "1.png").write_bytes(b"not an image")
    optimisation = {"pairs": 64, "batch": 16}
    recipe_path = write_recipe(tmp_path / "recipe.yaml", directory, optimisation=optimisation)
    output = run_cli_expecting_error("train", recipe_path, "--out", tmp_path / "run")
    assert f"{directory / 'groundtruth.txt'}, line 3: {directory / '1.png'}" in output


@pytest.mark.gpu
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("options", [(), ("--compile",)])
def test_cuda_run_learns_to_track(run_train, tmp_path, options):
    run_train(
        "--device",
        "cuda",
        *options,
        augmentation=MINIMAL_AUGMENTATION,
        loss={"teacher": "fast"},
        optimisation={"pairs": 9600, "rate": 4e-3},
        validation={"times": 1},
    )
    assert read_scalars(tmp_path / "run")["validation/auc"][-1] > 55
