import pytest

from drci_ros.core.errors import ModelError
from drci_ros.inference.click_model import FILE_NAME, ClickModel, save_click_model


def test_shipped_click_model_is_small_and_contains_no_source_paths(repository_root):
    contents = (repository_root / "models" / FILE_NAME).read_bytes()
    assert len(contents) < 10**6
    assert b".py" not in contents


def test_invalid_click_model_is_rejected(repository_root, tmp_path):
    path, contents = tmp_path / "invalid", (repository_root / "models" / FILE_NAME).read_bytes()
    for invalid_contents, expected_message in [
        (contents[:-9], "damaged"),
        (contents[:-9] + b"9 changed", "checksum"),
        ((repository_root / "models" / "fast.drci").read_bytes(), "missing or invalid"),
    ]:
        path.write_bytes(invalid_contents)
        with pytest.raises(ModelError, match=expected_message):
            ClickModel(path)
    save_click_model(b"no graph", path)
    with pytest.raises(ModelError, match="cannot run"):
        ClickModel(path)
