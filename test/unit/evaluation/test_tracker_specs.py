import re
from pathlib import Path

import pytest

import drci_ros
from drci_ros.evaluation.tracker_specs import TRACKING_CODE, find_tracking_code

PACKAGE_DIRECTORY = Path(drci_ros.__file__).parent
# File handling and error reporting cannot change a box.
UNHASHED_MODULES = {
    *(f"core/{name}" for name in ("errors", "faults", "redaction", "resources", "yaml")),
    *(f"core/{name}" for name in ("files", "output_guard", "output_records", "state_directory")),
}


@pytest.mark.parametrize("pattern", TRACKING_CODE)
def test_tracking_code_pattern_matches_a_file(pattern):
    assert list(PACKAGE_DIRECTORY.glob(pattern))


def test_tracking_code_includes_every_module_that_the_tracker_imports():
    visited, pending = set(), {"tracking/tracker"}
    while pending:
        visited.add(module := pending.pop())
        source = (PACKAGE_DIRECTORY / f"{module}.py").read_text()
        imported = re.findall(r"from drci_ros\.(\w+\.[\w.]+) import", source)
        pending |= {name.replace(".", "/") for name in imported} - visited
    paths = {PACKAGE_DIRECTORY / f"{module}.py" for module in visited - UNHASHED_MODULES}
    assert PACKAGE_DIRECTORY / "networks" / "crop_geometry.py" in paths
    assert paths <= set(find_tracking_code())
