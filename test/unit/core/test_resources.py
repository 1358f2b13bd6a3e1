import pytest

from drci_ros.core import resources
from drci_ros.core.errors import DrciError


def test_source_tree_is_found_in_editable_install(repository_root, monkeypatch):
    assert (resources.PACKAGE_DIRECTORY / "py.typed").is_file()
    monkeypatch.setattr(resources, "PACKAGE_DIRECTORY", repository_root / "drci_ros")
    assert resources.find_data_directory("models") == repository_root / "models"


@pytest.mark.parametrize(
    ("prefix", "library_directory"),
    [
        ("venv", "lib/python3.14/site-packages"),
        ("install/drci_ros", "local/lib/python3.10/dist-packages"),
    ],
    ids=["pip", "colcon"],
)
def test_share_directory_is_found_in_install_prefix(
    tmp_path, monkeypatch, prefix, library_directory
):
    package_directory = tmp_path / prefix / library_directory / "drci_ros"
    monkeypatch.setattr(resources, "PACKAGE_DIRECTORY", package_directory)
    (expected := tmp_path / prefix / "share" / "drci_ros" / "config").mkdir(parents=True)
    assert resources.find_data_directory("config") == expected
    with pytest.raises(DrciError, match="share/drci_ros/absent"):
        resources.find_data_directory("absent")
