"""A single-object tracker for drones."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# ONNX Runtime sends telemetry unless this is set before it is first imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from drci_ros.core.errors import DrciError

if TYPE_CHECKING:
    from drci_ros.core.boxes import Box
    from drci_ros.tracking.result import Result
    from drci_ros.tracking.tracker import Tracker

__all__ = ["Box", "DrciError", "Result", "Tracker"]

# Imported on first use, so that the flight process loads neither OpenCV nor ONNX Runtime, and the
# supervisor does not load NumPy.
_LAZY_MODULES = {
    "Box": "drci_ros.core.boxes",
    "Result": "drci_ros.tracking.result",
    "Tracker": "drci_ros.tracking.tracker",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*globals(), *_LAZY_MODULES]
