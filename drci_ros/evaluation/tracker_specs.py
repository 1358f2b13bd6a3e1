"""Picklable descriptions of the trackers in a benchmark, from which workers create them."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cv2

import drci_ros
from drci_ros.core.errors import ModelError, SettingError
from drci_ros.core.files import check_file_size
from drci_ros.evaluation.baseline_trackers import OpenCvTracker, find_model_files
from drci_ros.evaluation.runs import ArrayTracker
from drci_ros.inference.model_file import compute_model_hash
from drci_ros.inference.settings import ModelOptions
from drci_ros.inference.tensor_file import MAX_FILE_BYTES
from drci_ros.tracking.tracker import Tracker

# The source files that determine the boxes, as glob patterns relative to the package directory.
TRACKING_CODE = (
    "core/arrays.py",
    "core/boxes.py",
    "core/settings.py",
    "evaluation/runs.py",
    "images/*.py",
    "inference/*.py",
    "networks/*.py",
    "tracking/*.py",
)
DIGEST_LENGTH = 16


class TrackerSpec(Hashable, Protocol):
    @property
    def name(self) -> str:
        """The name in tables, and of the result directory."""

    def create_tracker(self) -> ArrayTracker: ...

    def compute_fingerprint(self) -> str:
        """Returns a text that changes whenever the tracker's boxes may change."""


@dataclass(frozen=True)
class ModelSpec:
    """`Tracker` with one of this package's models."""

    options: ModelOptions

    @property
    def name(self) -> str:
        return f"drci-{Path(self.options.model).stem}"

    def create_tracker(self) -> ArrayTracker:
        return Tracker(self.options.model, self.options.device, self.options.threads)

    def compute_fingerprint(self) -> str:
        options = self.options
        code_digest = _compute_digest(find_tracking_code())
        model_digest = compute_model_hash(options.model)[:DIGEST_LENGTH]
        return (
            f"drci_ros code {code_digest}, model {model_digest}, "
            f"{options.device} x{options.threads}"
        )


@dataclass(frozen=True)
class BaselineSpec:
    """An OpenCV tracker. The fields are the arguments of `OpenCvTracker`."""

    class_name: str
    model_directory: Path | None = None

    @property
    def name(self) -> str:
        return self.class_name if self.model_directory else self.class_name.removeprefix("Tracker")

    def create_tracker(self) -> ArrayTracker:
        return OpenCvTracker(self.class_name, self.model_directory)

    def compute_fingerprint(self) -> str:
        if not self.model_directory:
            return f"OpenCV {cv2.__version__}"
        model_paths = find_model_files(self.class_name, self.model_directory).values()
        return f"OpenCV {cv2.__version__}, model {_compute_digest(model_paths)}"


def check_unique_names(names: Iterable[str]) -> None:
    """Raises SettingError if two tracker names are equal, ignoring case."""
    for name, count in Counter(name.lower() for name in names).items():
        if count > 1:
            raise SettingError(
                f"duplicate tracker name {name}; rename a model file or a --results directory"
            )


def find_tracking_code() -> list[Path]:
    """Returns the sorted paths of the files that match TRACKING_CODE."""
    package_directory = Path(drci_ros.__file__).parent
    return sorted(path for pattern in TRACKING_CODE for path in package_directory.glob(pattern))


def _compute_digest(paths: Iterable[Path]) -> str:
    contents = (check_file_size(path, MAX_FILE_BYTES, ModelError).read_bytes() for path in paths)
    return hashlib.sha256(b"".join(contents)).hexdigest()[:DIGEST_LENGTH]
