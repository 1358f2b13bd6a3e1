import subprocess
import sys

import pytest

READ_NATIVE_AND_BRIDGED_SCRIPT = """
from types import SimpleNamespace
from drci_ros.ros.images import parse_image_frame

fields = dict(width=2, height=1, step=8, is_bigendian=0, data=bytes(8))
print(parse_image_frame(SimpleNamespace(encoding="bgr8", **fields)).size)
parse_image_frame(SimpleNamespace(encoding="32FC1", **fields))
"""


@pytest.mark.parametrize(
    "import_error",
    ["ImportError('numpy.core.multiarray failed')", "AttributeError('_ARRAY_API not found')"],
)
def test_incompatible_cv_bridge_affects_only_non_native_encodings(tmp_path, import_error):
    (tmp_path / "cv_bridge.py").write_text(f"raise {import_error}")
    command = [sys.executable, "-c", READ_NATIVE_AND_BRIDGED_SCRIPT]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "(2, 1)\n"
    error_line = result.stderr.splitlines()[-1]
    assert "ImageError: cannot read the encoding '32FC1'" in error_line
    assert "built for another NumPy" in error_line
    assert "nv21" in error_line
