import json

import pytest
from support.builders.legacy_settings import LEGACY_TRACKING_SETTINGS
from support.builders.synthetic_clips import SINGLE_THREAD_OPTIONS, write_recipe
from support.harnesses.cli import run_cli

from drci_ros.inference.model_file import load_model
from drci_ros.inference.tensor_file import read_tensors, write_tensor_file
from drci_ros.training.checkpoints import CHECKPOINT_KEY, load_checkpoint


@pytest.mark.timeout(300)
def test_export_keeps_training_calibration_unless_clips_are_given(tmp_path, synthetic_dataset):
    recipe = write_recipe(
        tmp_path / "recipe.yaml", synthetic_dataset, validation={"videos": 2, "times": 1}
    )
    run_cli("train", recipe, "--out", tmp_path / "run", *SINGLE_THREAD_OPTIONS)
    checkpoint_path, model_path = tmp_path / "run" / "checkpoint.safetensors", tmp_path / "new.drci"
    tracking = load_checkpoint(checkpoint_path).tracking
    assert tracking.chance_frames > 300
    assert tracking.chance_slope != load_model("fast").tracking.chance_slope
    run_cli("export", checkpoint_path, "--out", model_path)
    assert load_model(model_path).tracking == tracking

    run_cli("export", checkpoint_path, "--clips", synthetic_dataset / "clip0", "--out", model_path)
    assert 100 < load_model(model_path).tracking.chance_frames < 300


def test_format_1_checkpoint_loads_and_is_calibrated_on_export(tmp_path, synthetic_dataset):
    recipe = write_recipe(tmp_path / "recipe.yaml", synthetic_dataset)
    run_cli("train", recipe, "--out", tmp_path, *SINGLE_THREAD_OPTIONS)
    path = tmp_path / "checkpoint.safetensors"
    current, (tensors, metadata) = load_checkpoint(path), read_tensors(path)
    header = json.loads(metadata[CHECKPOINT_KEY])
    header |= {"format": 1, "tracking": LEGACY_TRACKING_SETTINGS}
    del header["sha256"]
    write_tensor_file(path, CHECKPOINT_KEY, header, tensors)

    legacy = load_checkpoint(path)
    assert (legacy.recipe, legacy.completed_steps) == (current.recipe, 2)
    assert legacy.state.keys() == current.state.keys()
    run_cli("export", path, "--out", tmp_path / "new.drci")
    tracking = load_model(tmp_path / "new.drci").tracking
    assert tracking.chance_frames > 0
    assert vars(tracking).items() >= LEGACY_TRACKING_SETTINGS.items()
