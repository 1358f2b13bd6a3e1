"""Reads and writes a model file: one safetensors file with graphs, weights, geometry and settings.

docs/models.md specifies the format. Reading a file executes no code from it.
"""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import ModelError
from drci_ros.core.files import check_file_size
from drci_ros.core.output_records import compute_file_digest
from drci_ros.core.resources import find_data_directory
from drci_ros.inference.tensor_file import (
    MAX_FILE_BYTES,
    parse_header,
    read_tensors,
    translate_parse_errors,
    write_tensor_file,
)
from drci_ros.inference.tracking_settings import TrackingSettings, parse_tracking_settings
from drci_ros.networks.crop_geometry import CropGeometry

FORMAT_VERSION = 5
# The first format in which `refresh_frames` counts only the frames that run the network.
NETWORK_FRAMES_FORMAT_VERSION = 5
MODEL_SUFFIX = ".drci"
METADATA_KEY = "drci"
WEIGHTS_PREFIX = "weights."
# The prefix of a weight's name in an ONNX graph that uses it as an external initialiser.
EXTERNAL_WEIGHT_PREFIX = "network."
# The header key that lists each graph's external weights.
EXTERNAL_WEIGHTS_KEY = "borrowed"
# The key of the file's hash in the tracker's diagnostics, and in a bag's parameters.
MODEL_HASH_KEY = "model_sha256"


class OnnxGraph(NamedTuple):
    """A serialised ONNX graph, and the names of the model's weights that it uses by reference."""

    onnx: bytes
    external_weight_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Model:
    """The contents of a model file, which are sufficient for either backend.

    Attributes:
        network: The architecture's name.
        shape: The architecture's hyperparameters; see `NetworkShape`.
        search_graphs: One graph for each side of the search crop, in pixels.
        origin: The model's name in error messages.
    """

    network: str
    shape: Mapping[str, int]
    precision: str
    geometry: CropGeometry
    tracking: TrackingSettings
    template_graph: OnnxGraph
    search_graphs: Mapping[int, OnnxGraph]
    weights: Mapping[str, FloatArray]
    origin: str = field(default="this model", compare=False)


def list_shipped_models() -> dict[str, Path]:
    """Returns the file of each shipped model, by name."""
    paths = sorted(find_data_directory("models").glob(f"*{MODEL_SUFFIX}"))
    return {path.stem: path for path in paths}


def locate_model(model: str | Path) -> Path:
    """Returns the file of `model`, a shipped model's name or a path. Raises ModelError."""
    shipped_paths = list_shipped_models()
    path = shipped_paths.get(str(model)) or Path(os.path.expanduser(model))
    if not os.path.isfile(path):
        raise ModelError(
            f"model '{model}' is neither a file nor a shipped model ({', '.join(shipped_paths)})"
        )
    return check_file_size(path, MAX_FILE_BYTES, ModelError)


def compute_model_hash(model: str | Path) -> str:
    """Returns the SHA-256 of `model`, a shipped model's name or a path. Raises ModelError."""
    return compute_file_digest(locate_model(model))


def load_model(model: str | Path) -> Model:
    """Reads `model`, a shipped model's name or a path. Raises ModelError."""
    path = locate_model(model)
    tensors, metadata = read_tensors(path)
    if METADATA_KEY not in metadata:
        raise ModelError(f"{path} is not a drci model; `drci export` creates one from a checkpoint")
    with translate_parse_errors(path):
        header = parse_header(path, metadata[METADATA_KEY], tensors, FORMAT_VERSION)
        geometry = CropGeometry(**header["geometry"])
        external_weight_names = dict(header.get(EXTERNAL_WEIGHTS_KEY, {}))

        def read_graph(name: str) -> OnnxGraph:
            return OnnxGraph(tensors[name].tobytes(), tuple(external_weight_names.get(name, ())))

        return Model(
            network=header["network"],
            shape=header["shape"],
            precision=header["precision"],
            geometry=geometry,
            tracking=parse_tracking_settings(
                header["network"],
                header["tracking"],
                counts_matched_frames=header["format"] < NETWORK_FRAMES_FORMAT_VERSION,
            ),
            template_graph=read_graph("graph.template"),
            search_graphs={
                side: read_graph(f"graph.search.{side}")
                for side in geometry.get_search_geometries()
            },
            weights={
                name.removeprefix(WEIGHTS_PREFIX): tensor
                for name, tensor in tensors.items()
                if name.startswith(WEIGHTS_PREFIX)
            },
            origin=str(path),
        )


def save_model(model: Model, path: Path) -> None:
    tensors = {WEIGHTS_PREFIX + name: tensor for name, tensor in model.weights.items()}
    graphs = {f"graph.search.{side}": graph for side, graph in model.search_graphs.items()}
    graphs["graph.template"] = model.template_graph
    tensors |= {name: np.frombuffer(graph.onnx, np.uint8) for name, graph in graphs.items()}
    header: dict[str, Any] = {
        "format": FORMAT_VERSION,
        "network": model.network,
        "shape": dict(model.shape),
        "precision": model.precision,
        "geometry": asdict(model.geometry),
        "tracking": asdict(model.tracking),
        EXTERNAL_WEIGHTS_KEY: {name: graphs[name].external_weight_names for name in sorted(graphs)},
    }
    write_tensor_file(path, METADATA_KEY, header, tensors)
