"""The ROS 2 nodes, one module each. Run one with `python -m drci_ros.nodes.NAME`.

A node's imports fail before its `main` runs if ROS 2 is missing. This package therefore installs
an exception hook that replaces the traceback of that one uncaught error with instructions.
"""

import sys
from importlib.util import find_spec
from types import TracebackType

RCLPY_MODULES = ("rclpy", "_rclpy_pybind11")
INTERFACE_PACKAGE_SUFFIXES = ("_msgs", "_srvs", "_interfaces")

_previous_exception_hook = sys.excepthook


def explain_import_error(error: ImportError) -> str | None:
    """Returns how to install the missing ROS package, or None if `error` has another cause."""
    package = (error.name or "").partition(".")[0]
    if package not in RCLPY_MODULES and not package.endswith(INTERFACE_PACKAGE_SUFFIXES):
        return None
    if package in RCLPY_MODULES or find_spec("rclpy") is None:
        return (
            f"this node needs ROS 2, which {sys.executable} cannot import ({error}). "
            "Run `source /opt/ros/DISTRIBUTION/setup.bash` and use that distribution's Python, "
            "or start the node with scripts/run in a checkout."
        )
    return (
        f"this node needs a recent {package} ({error}): "
        f"sudo apt install ros-$ROS_DISTRO-{package.replace('_', '-')}"
    )


def _handle_uncaught_exception(
    error_type: type[BaseException], error: BaseException, traceback: TracebackType | None
) -> None:
    if isinstance(error, ImportError) and (explanation := explain_import_error(error)):
        print(f"Error: {explanation}", file=sys.stderr)
    else:
        _previous_exception_hook(error_type, error, traceback)


sys.excepthook = _handle_uncaught_exception
