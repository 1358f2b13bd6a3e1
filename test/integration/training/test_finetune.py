"""`drci finetune`."""

import shutil
from dataclasses import replace

import pytest
from support.builders.datasets import build_dataset
from support.builders.synthetic_clips import SINGLE_THREAD_OPTIONS, write_synthetic_dataset
from support.harnesses.cli import run_cli, run_cli_expecting_error
from support.harnesses.tracking import compute_iou, track_images

from drci_ros.inference.model_file import load_model, locate_model, save_model
from drci_ros.training import finetuning

SHORT_RUN_OPTIONS = "--set", "optimisation.pairs=4", "--set", "optimisation.batch=4"


@pytest.mark.timeout(600)
def test_finetune_exports_calibrated_model_that_tracks(tmp_path, scene, scene_images):
    dataset = write_synthetic_dataset(tmp_path / "flights", 2, frame_count=40)
    options = "--out", tmp_path / "tuned.drci", *SHORT_RUN_OPTIONS, *SINGLE_THREAD_OPTIONS
    output = run_cli("finetune", dataset / "clip0", dataset / "clip1" / "video.mp4", *options)
    assert "Validation of the fine-tuned model: precision 100.0" in output
    assert "exporting" in output
    is_rejected = "did not improve" in output
    path = tmp_path / ("tuned.drci.run/rejected.drci" if is_rejected else "tuned.drci")
    original, tuned = load_model("fast"), load_model(path)
    assert tuned.precision == original.precision
    changed = {name for name, _ in vars(tuned.tracking).items() - vars(original.tracking).items()}
    assert changed == {"chance_slope", "chance_if_held", "chance_if_not_held", "chance_frames"}
    assert any((tuned.weights[name] != value).any() for name, value in original.weights.items())
    results = track_images(scene_images[:30], scene.get_target_box(0), model=path)
    assert compute_iou(results[-1].box, scene.get_target_box(29)) > 0.6
    assert not list(tmp_path.rglob("checkpoint*"))


@pytest.fixture
def models(tmp_path):
    """The paths of an accurate model and of an inaccurate one, which always loses its target."""
    model, path = load_model("fast"), tmp_path / "inaccurate.drci"
    tracking = replace(model.tracking, follow_score=1.0, lose_score=1.0)
    save_model(replace(model, tracking=tracking), path)
    return {"accurate": locate_model("fast"), "inaccurate": path}


@pytest.mark.parametrize(
    ("start", "tuned", "earlier", "message"),
    [
        ("inaccurate", "accurate", None, "Wrote the fine-tuned model"),
        ("accurate", "inaccurate", None, "Kept the starting model"),
        ("accurate", "accurate", None, "Kept the starting model"),
        ("inaccurate", "inaccurate", "accurate", "Kept the earlier"),
        ("accurate", "inaccurate", "inaccurate", "Moved the earlier"),
    ],
)
def test_output_is_most_accurate_model(
    tmp_path, monkeypatch, models, start, tuned, earlier, message
):
    monkeypatch.setattr(finetuning, "export_model", lambda *_: load_model(models[tuned]))
    dataset = write_synthetic_dataset(tmp_path / "flights", 2, frame_count=50)
    path = tmp_path / "best.drci"
    if earlier:
        path.write_bytes(models[earlier].read_bytes())
    options = "--model", models[start], "--force", *SHORT_RUN_OPTIONS, *SINGLE_THREAD_OPTIONS
    assert message in run_cli("finetune", dataset, "--out", path, *options)
    assert load_model(path).tracking == load_model("fast").tracking
    run_directory = tmp_path / "best.drci.run"
    assert (run_directory / "rejected.drci").exists() == ("Wrote" not in message)
    assert (run_directory / "replaced.drci").exists() == ("Moved" in message)


@pytest.mark.timeout(600)
def test_finetune_mines_unlabelled_videos(tmp_path, monkeypatch, caplog):
    def export_original(network, tracking, quantisation_sources, labelled_tracks):
        assert quantisation_sources
        assert not labelled_tracks
        return replace(load_model("fast"), tracking=tracking)

    monkeypatch.setattr(finetuning, "export_model", export_original)
    dataset = write_synthetic_dataset(tmp_path / "flights", 6, frame_count=16)
    for label_path in dataset.rglob("groundtruth.txt"):
        label_path.unlink()
    options = "--out", dataset / "tuned.drci", *SHORT_RUN_OPTIONS, *SINGLE_THREAD_OPTIONS
    output = run_cli("finetune", dataset, *options)
    assert "model-labelled tracks, in" in output
    assert "No clip was held out" not in output
    assert "Kept the starting model" in output
    assert "no groundtruth.txt" not in output + caplog.text
    video_path = dataset / "clip0" / "video.mp4"
    assert "is an input" in run_cli_expecting_error("finetune", dataset, "--out", video_path)


def test_finetune_does_not_overwrite_input(synthetic_dataset):
    input_path = synthetic_dataset / "clip3" / "video.mp4"
    output = run_cli_expecting_error("finetune", synthetic_dataset, "--out", input_path)
    assert "is an input" in output


@pytest.mark.parametrize("data_name", ["export.zip", "."])
def test_finetune_does_not_overwrite_archive(tmp_path, synthetic_dataset, data_name):
    path = shutil.make_archive(tmp_path / "export", "zip", synthetic_dataset / "clip0")
    options = "--out", path, "--force", *SHORT_RUN_OPTIONS, *SINGLE_THREAD_OPTIONS
    assert "is an input" in run_cli_expecting_error("finetune", tmp_path / data_name, *options)


def test_finetune_does_not_overwrite_data_yaml(tmp_path):
    build_dataset(tmp_path, {"images/{}.jpg": range(1), "labels/0.txt": "0 0.5 0.5 0.3 0.3"})
    path = tmp_path / "data.yaml"
    path.write_text("train: images")
    options = "--out", path, "--force", *SHORT_RUN_OPTIONS, *SINGLE_THREAD_OPTIONS
    assert "is an input" in run_cli_expecting_error("finetune", path, *options)
