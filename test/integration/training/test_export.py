"""`drci export`: the exported graphs against the torch network, and `--set`."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from support.builders.files import write_video
from support.builders.networks import create_random_paper_network
from support.harnesses.cli import invoke_cli, run_cli, run_cli_expecting_error
from support.harnesses.tracking import compute_iou, track_images

from drci_ros.images.frame import ensure_frame
from drci_ros.inference.model_file import load_model, locate_model, save_model
from drci_ros.inference.onnx_backend import OnnxBackend
from drci_ros.inference.tensor_file import read_tensors, write_tensor_file
from drci_ros.inference.tracking_settings import LongTermSettings, SiamFcSettings
from drci_ros.networks.fast import FastNetwork, FastShape
from drci_ros.networks.siamese import RGB_MEAN, RGB_STANDARD_DEVIATION
from drci_ros.tracking.crops import extract_crop
from drci_ros.training.checkpoints import CHECKPOINT_KEY, Checkpoint, load_network, save_checkpoint
from drci_ros.training.export import model as model_export
from drci_ros.training.export.model import export_model
from drci_ros.training.recipe import parse_recipe
from drci_ros.training.score_calibration import calibrate_score


def save_network_checkpoint(network, path, **shape_overrides):
    recipe = parse_recipe({"data": [{"path": "clips"}]})
    save_checkpoint(
        Checkpoint(network, LongTermSettings(), recipe, {}, recipe.step_count, {}), path
    )
    tensors, metadata = read_tensors(path)
    header = json.loads(metadata[CHECKPOINT_KEY])
    del header["sha256"]
    header["shape"] |= shape_overrides
    write_tensor_file(path, CHECKPOINT_KEY, header, tensors)
    return path


def predict_with_onnx_and_torch(path, scene, scene_images):
    """Returns the candidates from a model's graphs, and from its network called as in training."""
    model, network = load_model(path), load_network(path)[0]
    geometry, box = model.geometry, scene.get_target_box(0)
    step = geometry.compute_sampling_step(box.w, box.h)
    template = extract_crop(ensure_frame(scene_images[0]), box.centre, step, geometry.template_side)
    search = extract_crop(ensure_frame(scene_images[9]), box.centre, step, geometry.search_side)

    def standardise_crop(pixels):
        rgb = (pixels[None, ..., 2::-1] - np.array(RGB_MEAN)) / RGB_STANDARD_DEVIATION
        return torch.tensor(rgb, dtype=torch.float32).permute(0, 3, 1, 2)

    with torch.no_grad():
        features = network.encode_template(network.extract_features(standardise_crop(template)))
        logits, edge_distances = network(standardise_crop(search), features)
    left, top, right, bottom = edge_distances[0].numpy()
    axis = (np.arange(geometry.cells) + 0.5 - geometry.cells / 2) * geometry.stride
    expected = [
        logits[0].sigmoid().prod(dim=0).numpy(),
        axis + (right - left) / 2,
        axis[:, None] + (bottom - top) / 2,
        np.maximum(left + right, 2),
        np.maximum(top + bottom, 2),
    ]
    backend = OnnxBackend(model, threads=1)
    actual = backend.predict_candidates(search, backend.encode_template(template))
    return actual, np.reshape(expected, (5, -1))


def assert_best_candidate_matches(actual, expected):
    best_index = expected[0].argmax()
    assert expected[0, best_index] > 0.5
    # The int8 error of a score is largest near 0.5, where the sigmoid is steepest.
    np.testing.assert_allclose(actual[0], expected[0], atol=0.1)
    np.testing.assert_allclose(actual[1:, best_index], expected[1:, best_index], atol=1.5)


def test_float32_export_of_custom_shape_matches_network(tmp_path, scene, scene_images):
    torch.manual_seed(0)
    network = FastNetwork(FastShape(search=128, rounds=2, extra=1))
    # One forward pass in training mode gives batch normalisation realistic statistics.
    for layer in network.modules():
        layer.momentum = None
    search, template = torch.randn(4, 3, 128, 128), torch.randn(4, 3, 64, 64)
    network(search, network.encode_template(network.extract_features(template)))
    path = tmp_path / "new.drci"
    run_cli("export", save_network_checkpoint(network, tmp_path / "checkpoint"), "--out", path)
    actual, expected = predict_with_onnx_and_torch(path, scene, scene_images)
    np.testing.assert_allclose(actual, expected, atol=2e-3)
    # Without labelled videos, the score is calibrated on the synthetic scene.
    assert load_model(path).tracking.chance_frames > 300


@pytest.mark.timeout(600)
def test_int8_export_is_smaller_and_tracks(tmp_path, scene, scene_images, repository_root):
    path = tmp_path / "new.drci"
    video_path = write_video(tmp_path / "flight.mp4", scene_images[::8])
    run_cli("export", "fast", video_path, "--out", path)
    model = load_model(path)
    weight_bytes = sum(tensor.nbytes for tensor in model.weights.values())
    assert len(model.search_graphs[160].onnx) < 0.6 * weight_bytes
    assert_best_candidate_matches(*predict_with_onnx_and_torch(path, scene, scene_images))
    results = track_images(scene_images[:30], scene.get_target_box(0), model=path)
    assert compute_iou(results[-1].box, scene.get_target_box(29)) > 0.6
    assert str(repository_root).encode() not in path.read_bytes()


def test_shipped_fast_graphs_match_weights(scene, scene_images):
    path = locate_model("fast")
    assert_best_candidate_matches(*predict_with_onnx_and_torch(path, scene, scene_images))


def test_shipped_paper_graphs_match_weights(scene, scene_images):
    actual, expected = predict_with_onnx_and_torch("paper", scene, scene_images)
    assert (np.abs(actual - expected).mean(axis=1) < 0.1 * expected.std(axis=1)).all()


@pytest.mark.parametrize(("is_int8", "tolerance"), [(False, 1e-4), (True, 0.2)])
def test_paper_export_matches_network(tmp_path, scene, scene_images, is_int8, tolerance):
    sources = [write_video(tmp_path / "flight.mp4", scene_images[::30])] if is_int8 else []
    model = export_model(create_random_paper_network(), SiamFcSettings(), sources)
    save_model(model, tmp_path / "new.drci")
    actual, expected = predict_with_onnx_and_torch(tmp_path / "new.drci", scene, scene_images)
    assert (np.abs(actual - expected).mean(axis=1) < tolerance * expected.std(axis=1)).all()
    # The contrastive projection is stored for further training, but no graph contains it.
    assert "project.0.weight" in model.weights
    assert b"project" not in model.template_graph.onnx + model.search_graphs[303].onnx


@pytest.mark.parametrize(
    ("shape", "message"),
    [({"rounds": 2}, "do not fit"), ({"search": 10**6}, "search is"), ({"depth": 1}, "depth")],
)
def test_export_rejects_incorrect_shape_metadata(tmp_path, shape, message):
    path = save_network_checkpoint(FastNetwork(FastShape()), tmp_path / "checkpoint", **shape)
    result = invoke_cli("export", path, "--out", tmp_path / "new.drci")
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [path])
    assert message in result.output


def test_export_rejects_bare_state_dict(tmp_path):
    path = tmp_path / "weights.safetensors"
    save_file(load_model("fast").weights, str(path), {"net": json.dumps(asdict(FastShape()))})
    output = run_cli_expecting_error("export", path, "--out", tmp_path / "new.drci")
    assert "neither a drci checkpoint nor a drci model" in output


def test_export_rejects_pickled_checkpoint(tmp_path):
    torch.save(FastNetwork(FastShape()).state_dict(), tmp_path / "net.pt")
    output = run_cli_expecting_error("export", tmp_path / "net.pt", "--out", tmp_path / "new")
    assert "not a safetensors file" in output


def test_set_changes_only_named_settings_and_tracker_uses_them(tmp_path, scene, scene_images):
    path = tmp_path / "new.drci"
    overrides = {"lose_chance": 1, "find_chance": 1, "refresh_frames": 12}
    options = [f"--set={name}={value}" for name, value in overrides.items()]
    run_cli("export", "fast", "--out", path, *options)
    assert load_model(path).tracking == replace(load_model("fast").tracking, **overrides)
    images, box = scene_images[:5], scene.get_target_box(0)
    assert track_images(images, box)[-1].found
    assert not track_images(images, box, model=path)[-1].found


def test_set_applies_during_calibration_and_overrides_result(
    tmp_path, synthetic_dataset, monkeypatch
):
    calibration_inputs = []

    def record_calibration(backend, geometry, tracking, tracks):
        calibration_inputs.append(tracking)
        return calibrate_score(backend, geometry, tracking, tracks)

    monkeypatch.setattr(model_export, "calibrate_score", record_calibration)
    path = tmp_path / "new.drci"
    options = "--set", "glide_match=1", "--set", "chance_slope=0.1234"
    run_cli("export", "fast", "--clips", synthetic_dataset / "clip0", "--out", path, *options)
    tracking = load_model(path).tracking
    assert [settings.glide_match for settings in calibration_inputs] == [1]
    assert (tracking.glide_match, tracking.chance_slope) == (1, 0.1234)
    assert tracking.chance_frames != load_model("fast").tracking.chance_frames


@pytest.mark.parametrize(
    ("model_name", "assignment", "message"),
    [
        ("fast", "loose_chance=0.4", "the nearest valid setting is 'lose_chance'"),
        ("fast", "lose_chance=2", "lose_chance is 2.0"),
        ("paper", "glide_match=1", "the `paper` network has no tracking setting 'glide_match'"),
    ],
)
def test_invalid_set_writes_nothing(tmp_path, model_name, assignment, message):
    result = invoke_cli("export", model_name, "--set", assignment, "--out", tmp_path / "new.drci")
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert message in result.output
