"""Locates the shipped models and configuration under pip, editable and colcon installs."""

from pathlib import Path

from drci_ros.core.errors import DrciError

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]


def find_data_directory(name: str) -> Path:
    """Returns the data directory `name`: `models`, `config` or `launch`. Raises DrciError."""
    # Installers put share/ in the install prefix, which is an ancestor of the package.
    roots = [prefix / "share" / "drci_ros" for prefix in PACKAGE_DIRECTORY.parents]
    is_source_tree = (PACKAGE_DIRECTORY.parent / "resource" / "drci_ros").exists()
    if is_source_tree:
        roots.insert(0, PACKAGE_DIRECTORY.parent)
    for root in roots:
        if (root / name).is_dir():
            return root / name
    raise DrciError(
        f"share/drci_ros/{name} is not in any parent directory of {PACKAGE_DIRECTORY}; "
        "reinstall drci_ros"
    )
