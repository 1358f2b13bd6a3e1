"""Reads, writes and runs the click model: a file with one ONNX graph, which runs on the CPU."""

from functools import cache
from pathlib import Path

import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.errors import ModelError
from drci_ros.core.resources import find_data_directory
from drci_ros.inference.model_file import OnnxGraph
from drci_ros.inference.onnx_backend import open_session
from drci_ros.inference.tensor_file import (
    parse_header,
    read_tensors,
    translate_parse_errors,
    write_tensor_file,
)

FORMAT_VERSION = 1
FILE_NAME = "click.safetensors"
METADATA_KEY = "drci_click"
CLICK_CROP_SIDE = 96  # In pixels.
# As stored in the graph. `reaches` holds the edge distances.
OUTPUT_NAMES = ["quality", "reaches"]


class ClickModel:
    """Loads the file at `path`, without executing any code from it. Raises ModelError."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise ModelError(f"the click model {path} is missing; reinstall drci_ros")
        tensors, metadata = read_tensors(path)
        with translate_parse_errors(path):
            parse_header(path, metadata[METADATA_KEY], tensors, FORMAT_VERSION)
            graph = OnnxGraph(tensors["graph"].tobytes())
        try:
            self._session = open_session(graph, thread_count=1)
            blank_crops = np.zeros((1, CLICK_CROP_SIDE, CLICK_CROP_SIDE, 3), np.uint8)
            self.predict_edge_distances(blank_crops)
        except Exception as error:  # ONNX Runtime's errors have no narrower common base class.
            raise ModelError(f"ONNX Runtime cannot run {path}: {error}") from error

    def predict_edge_distances(self, crops: ImageArray) -> tuple[FloatArray, FloatArray]:
        """Returns a quality from 0 to 1, and four edge distances, for each RGB crop.

        The distances are from the crop's centre to the left, top, right and bottom edges of the
        object there, as fractions of the crop's side.
        """
        outputs = [self._session.run(OUTPUT_NAMES, {"crop": crop[None]}) for crop in crops]
        qualities, edge_distances = map(np.concatenate, zip(*outputs, strict=True))
        return qualities, edge_distances


@cache
def load_shipped_click_model() -> ClickModel:
    """Loads the model on the first call; all trackers share it. Raises DrciError."""
    return ClickModel(find_data_directory("models") / FILE_NAME)


def save_click_model(graph: bytes, path: Path) -> None:
    tensors = {"graph": np.frombuffer(graph, np.uint8)}
    write_tensor_file(path, METADATA_KEY, {"format": FORMAT_VERSION}, tensors)
