import hashlib
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.builders.legacy_settings import LEGACY_TRACKING_SETTINGS
from support.harnesses.tracking import track_images

from drci_ros import Tracker
from drci_ros.core.errors import ModelError
from drci_ros.inference.model_file import OnnxGraph, load_model, locate_model, save_model
from drci_ros.inference.tensor_file import read_tensors


@pytest.fixture
def model_path(tmp_path):
    return tmp_path / "custom.drci"


def write_model_file(model_path, header, tensors):
    """Writes a model file, with the checksum computed as docs/models.md specifies."""
    del header["sha256"]
    parts = (name.encode() + tensors[name].tobytes() for name in sorted(tensors))
    contents = json.dumps(header, sort_keys=True).encode() + b"".join(parts)
    header["sha256"] = hashlib.sha256(contents).hexdigest()
    save_file(tensors, str(model_path), {"drci": json.dumps(header)})


def test_load_and_save_reproduce_the_file(model_path):
    save_model(load_model("fast"), model_path)
    assert model_path.read_bytes() == locate_model("fast").read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_legacy_format_loads_completely_and_reacquires_a_lost_target(
    model_path, scene, scene_images, version
):
    tensors, metadata = read_tensors(locate_model("fast"))
    header = json.loads(metadata["drci"]) | {
        "format": version,
        "tracking": LEGACY_TRACKING_SETTINGS,
    }
    if version == 1:
        del header["borrowed"], header["geometry"]["margin"], header["geometry"]["mean_padding"]
    write_model_file(model_path, header, tensors)
    legacy_model, current_model = load_model(model_path), load_model("fast")
    assert legacy_model.tracking == replace(
        current_model.tracking, chance_frames=0, **LEGACY_TRACKING_SETTINGS
    )
    shifted_images = [np.roll(image, -200, axis=1) for image in scene_images[10:30]]
    results = track_images(
        [*scene_images[:10], 0 * scene_images[0], *shifted_images],
        scene.get_target_box(0),
        model=model_path,
    )
    assert (results[10].found, results[-1].found) == (False, True)
    save_model(replace(legacy_model, tracking=current_model.tracking), model_path)
    assert model_path.read_bytes() == locate_model("fast").read_bytes()


@pytest.mark.parametrize("version", [3, 4])
def test_formats_3_and_4_load_completely(model_path, version):
    tensors, metadata = read_tensors(locate_model("fast"))
    header = json.loads(metadata["drci"]) | {"format": version}
    del header["tracking"]["glide_match"]
    write_model_file(model_path, header, tensors)
    save_model(load_model(model_path), model_path)
    assert model_path.read_bytes() == locate_model("fast").read_bytes()


@pytest.mark.parametrize(
    ("version", "glide_match", "stored_count", "expected_count"),
    [(4, 0.8, 7, 5), (3, 0.8, 20, 14), (4, 0.8, 1, 1), (4, 1.0, 7, 7), (5, 0.8, 7, 7)],
)
def test_refresh_frames_of_an_older_format_is_converted_once(
    model_path, version, glide_match, stored_count, expected_count
):
    tensors, metadata = read_tensors(locate_model("fast"))
    header = json.loads(metadata["drci"]) | {"format": version}
    header["tracking"] |= {"glide_match": glide_match, "refresh_frames": stored_count}
    write_model_file(model_path, header, tensors)
    assert load_model(model_path).tracking.refresh_frames == expected_count
    save_model(load_model(model_path), model_path)
    assert load_model(model_path).tracking.refresh_frames == expected_count


def test_format_4_with_two_crops_and_no_widths_tracks(model_path, scene, scene_images):
    tensors, metadata = read_tensors(locate_model("fast"))
    header = json.loads(metadata["drci"])
    header |= {"format": 4, "shape": {"search": 160, "rounds": 3, "extra": 0}}
    header["geometry"]["trim"] = 1
    del tensors["graph.search.96"], header["borrowed"]["graph.search.96"]
    write_model_file(model_path, header, tensors)
    assert sorted(load_model(model_path).search_graphs) == [128, 160]
    assert track_images(scene_images[:10], scene.get_target_box(0), model=model_path)[-1].found


def test_tracking_settings_are_read_from_the_file(model_path, scene, scene_images):
    model = load_model("fast")
    save_model(replace(model, tracking=replace(model.tracking, lose_score=1.0)), model_path)
    assert track_images(scene_images[:2], scene.get_target_box(0))[1].found
    assert not track_images(scene_images[:2], scene.get_target_box(0), model=model_path)[1].found


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"format": 6}, "format version 6.*upgrade"),
        ({"borrowed": 7}, "invalid contents"),
        ({"geometry": {}}, "invalid contents"),
        ({"tracking": {"size_rate": 7}}, "size_rate is 7"),
        ({"tracking": {"size_rate": "fast"}}, "size_rate must be"),
        ({"tracking": {"size_rate": float("nan")}}, "size_rate is nan"),
    ],
)
def test_invalid_header_error_names_the_file(model_path, overrides, expected_message):
    tensors, metadata = read_tensors(locate_model("fast"))
    write_model_file(model_path, json.loads(metadata["drci"]) | overrides, tensors)
    with pytest.raises(ModelError, match=rf"custom\.drci.*{expected_message}"):
        Tracker(model_path)


@pytest.mark.parametrize(
    "corrupt_bytes",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-999] + bytes([data[-999] ^ 1]) + data[-998:],
        lambda data: data.replace(b'context\\": 2.0', b'context\\": 6.0'),
        lambda data: pickle.dumps({"weights": [1.0]}),
    ],
)
def test_corrupted_file_error_names_the_file(model_path, corrupt_bytes):
    model_path.write_bytes(corrupt_bytes(locate_model("fast").read_bytes()))
    with pytest.raises(ModelError, match=r"custom\.drci is damaged"):
        Tracker(model_path)


def test_safetensors_file_without_model_metadata_is_rejected(model_path):
    save_file({"weight": np.zeros(3)}, str(model_path))
    with pytest.raises(ModelError, match="not a drci model"):
        Tracker(model_path)


def test_invalid_onnx_graph_error_names_the_file(model_path):
    save_model(replace(load_model("fast"), template_graph=OnnxGraph(b"invalid graph")), model_path)
    with pytest.raises(ModelError, match=r"cannot run .*custom\.drci"):
        Tracker(model_path)


@pytest.mark.parametrize("overrides", [{"search_side": 192}, {"cells": 11}])
def test_graphs_that_mismatch_the_geometry_are_rejected(model_path, overrides):
    model = load_model("fast")
    save_model(replace(model, geometry=replace(model.geometry, **overrides)), model_path)
    with pytest.raises(ModelError, match=r"custom\.drci"):
        Tracker(model_path)


def test_unknown_model_error_lists_the_shipped_models():
    with pytest.raises(ModelError, match=r"'fastest'.*\(fast, paper\)"):
        Tracker("fastest")
