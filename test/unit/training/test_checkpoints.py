"""The checkpoint header's keys and validation."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders.mutations import mutate_json

from drci_ros.core.errors import ModelError
from drci_ros.inference import tensor_file
from drci_ros.inference.tensor_file import read_tensors, write_tensor_file
from drci_ros.training.checkpoints import (
    CHECKPOINT_KEY,
    Checkpoint,
    load_checkpoint,
    load_network,
    save_checkpoint,
)
from drci_ros.training.recipe import parse_recipe


@pytest.fixture(scope="module")
def saved_checkpoint(tmp_path_factory):
    """The path, the header without its checksum, and the tensors of a valid checkpoint."""
    path = tmp_path_factory.mktemp("run") / "saved_checkpoint"
    recipe = parse_recipe({"data": [{"path": "clips"}]})
    save_checkpoint(Checkpoint(*load_network("fast"), recipe, {}, 1, {}), path)
    tensors, metadata = read_tensors(path)
    header = json.loads(metadata[CHECKPOINT_KEY])
    del header["sha256"]
    return path, header, tensors


def test_header_has_documented_keys(saved_checkpoint):
    _, header, _ = saved_checkpoint
    expected = {"format", "network", "shape", "tracking", "recipe", "inputs", "steps_done"}
    assert header.keys() == expected | {"calibration_pending"}


@pytest.mark.parametrize(
    ("header_overrides", "message"),
    [
        ({"format": 99}, "format version 99.*upgrade"),
        ({"network": "faster"}, "no network called 'faster'; upgrade"),
        ({"steps_done": float("inf")}, "invalid contents"),
    ],
)
def test_newer_or_corrupt_checkpoint_error_names_file(saved_checkpoint, header_overrides, message):
    path, header, tensors = saved_checkpoint
    write_tensor_file(path, CHECKPOINT_KEY, header | header_overrides, tensors)
    with pytest.raises(ModelError, match=f"saved_checkpoint.*{message}"):
        load_checkpoint(path)


@pytest.mark.parametrize(("version", "expected_count"), [(3, 5), (4, 7)])
def test_refresh_frames_of_an_older_format_is_converted(saved_checkpoint, version, expected_count):
    path, header, tensors = saved_checkpoint
    overrides = {"format": version, "tracking": header["tracking"] | {"refresh_frames": 7}}
    write_tensor_file(path, CHECKPOINT_KEY, header | overrides, tensors)
    assert load_checkpoint(path).tracking.refresh_frames == expected_count


def test_checkpoint_too_large_to_read_is_not_written(saved_checkpoint, tmp_path, monkeypatch):
    _, header, tensors = saved_checkpoint
    monkeypatch.setattr(tensor_file, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(ModelError, match="larger than the limit of 1 MiB"):
        write_tensor_file(tmp_path / "checkpoint", CHECKPOINT_KEY, header, tensors)
    assert not list(tmp_path.iterdir())


@settings(max_examples=20)
@given(st.data())
def test_mutated_header_loads_or_error_names_file(saved_checkpoint, data):
    path, header, tensors = saved_checkpoint
    write_tensor_file(path, CHECKPOINT_KEY, data.draw(mutate_json(header)), tensors)
    try:
        load_checkpoint(path)
    except ModelError as error:
        if not str(error).startswith(str(path)):
            raise
