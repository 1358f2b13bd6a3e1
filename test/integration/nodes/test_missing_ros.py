"""A node's error message when ROS 2, or one of its packages, cannot be imported."""

import subprocess
import sys

import pytest
from support.harnesses.waiting import TIMEOUT_SECONDS

from drci_ros.nodes.common.settings import NODE_SETTINGS

ROS_PACKAGES = ("rclpy", "builtin_interfaces", "diagnostic_msgs", "geometry_msgs", "vision_msgs")


def run_node_without(packages, node_name):
    """Runs the node as `python -m` does. A None in sys.modules makes that import fail."""
    script = (
        f"import runpy, sys; sys.modules.update(dict.fromkeys({packages!r})); "
        f"runpy.run_module('drci_ros.nodes.{node_name}', run_name='__main__')"
    )
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


@pytest.mark.parametrize("node_name", NODE_SETTINGS)
def test_node_without_ros_exits_with_instructions(node_name):
    result = run_node_without(ROS_PACKAGES, node_name)
    assert result.returncode == 1
    assert "this node needs ROS 2" in result.stderr
    assert "Traceback" not in result.stderr


def test_missing_message_package_names_its_apt_package():
    result = run_node_without(("vision_msgs",), "tracker")
    assert result.returncode == 1
    assert "sudo apt install ros-$ROS_DISTRO-vision-msgs" in result.stderr
    assert "Traceback" not in result.stderr


def test_other_import_errors_keep_their_traceback():
    result = run_node_without(("cv2",), "tracker")
    assert result.returncode == 1
    assert "Traceback" in result.stderr
    assert "needs ROS 2" not in result.stderr
