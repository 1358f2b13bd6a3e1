"""Adapts OpenCV's trackers to the interface of `Tracker`, as baselines for comparison."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box, clip_box_to_image
from drci_ros.core.errors import BoxError, ModelError
from drci_ros.tracking.result import Result

# For each tracker that needs models: its OpenCV parameters, and the file name pattern of each.
MODEL_FILE_PATTERNS = {
    "TrackerNano": {"backbone": "nanotrack_backbone*.onnx", "neckhead": "nanotrack_head*.onnx"},
    "TrackerVit": {"net": "*vittrack_2023sep.onnx"},
}


class OpenCvTracker:
    """An OpenCV tracker, which repeats its last box while it reports failure. Raises ModelError.

    Args:
        class_name: The OpenCV class, such as `TrackerKCF`.
        model_directory: Searched recursively for the ONNX files, if the tracker needs any.
    """

    def __init__(self, class_name: str, model_directory: Path | None = None) -> None:
        if not hasattr(cv2, f"{class_name}_create"):
            hint = (
                "it requires OpenCV 4.9 or later"
                if class_name in MODEL_FILE_PATTERNS
                else "install opencv-contrib-python-headless instead of opencv-python-headless"
            )
            raise ModelError(f"OpenCV {cv2.__version__} has no {class_name}; {hint}")
        # OpenCV 5 logs a harmless warning each time that it loads a network.
        if hasattr(cv2.utils, "logging"):
            cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        self._class_name = class_name
        self._model_paths = find_model_files(class_name, model_directory) if model_directory else {}
        self._tracker = self._create_tracker()
        self._box = Box(0, 0, 0, 0)

    def init(self, image: ImageArray, box: Iterable[float], stamp: float | None = None) -> Result:
        self._box = clip_box_to_image(Box(*box), (image.shape[1], image.shape[0]))
        self._tracker = self._create_tracker()
        try:
            self._tracker.init(image, tuple(round(value) for value in self._box))
        except cv2.error as error:
            raise BoxError(f"{self._class_name} cannot initialise on box {self._box}") from error
        return Result(self._box, 1.0, True)

    def update(self, image: ImageArray, stamp: float | None = None) -> Result:
        try:
            found, box = self._tracker.update(image)
        except cv2.error:  # Raised once the box has left the image.
            found = False
        if found:
            self._box = Box(*box)
        score = self._tracker.getTrackingScore() if self._model_paths else float(found)
        return Result(self._box, score, found)

    def _create_tracker(self) -> Any:
        parameters = getattr(cv2, f"{self._class_name}_Params")()
        for name, path in self._model_paths.items():
            setattr(parameters, name, str(path))
        try:
            return getattr(cv2, f"{self._class_name}_create")(parameters)
        except cv2.error as error:
            paths = " and ".join(map(str, self._model_paths.values()))
            raise ModelError(f"OpenCV cannot load {self._class_name} from {paths}") from error


def create_baseline_trackers(model_directory: Path | None) -> dict[str, OpenCvTracker]:
    """Creates each tracker of MODEL_FILE_PATTERNS, or none if `model_directory` is None."""
    if model_directory is None:
        return {}
    return {name: OpenCvTracker(name, model_directory) for name in MODEL_FILE_PATTERNS}


def find_model_files(class_name: str, directory: Path) -> dict[str, Path]:
    """Returns the tracker's model paths by OpenCV parameter name. Raises ModelError."""
    paths = {}
    for parameter_name, pattern in MODEL_FILE_PATTERNS[class_name].items():
        matches = list(directory.rglob(pattern))
        if len(matches) != 1:
            raise ModelError(
                f"expected one file matching {pattern} in {directory}, found {len(matches)}"
            )
        paths[parameter_name] = matches[0]
    return paths
