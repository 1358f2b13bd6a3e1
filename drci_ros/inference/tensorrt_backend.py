"""Runs a model's graphs in float32 with ONNX Runtime's TensorRT provider, and caches engines."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import DeviceError
from drci_ros.core.state_directory import create_private_directory, find_state_directory
from drci_ros.inference.model_file import OnnxGraph
from drci_ros.inference.onnx_backend import EXECUTION_PROVIDERS, OnnxBackend, open_session

CACHE_DIRECTORY_NAME = "tensorrt"
ENGINE_PATTERN = "*.engine"


class TensorRtBackend(OnnxBackend):
    """CUDA runs the operators that TensorRT does not support."""

    def _open_session(
        self, graph: OnnxGraph, weights: Mapping[str, FloatArray], thread_count: int
    ) -> onnxruntime.InferenceSession:
        try:
            from drci_ros.inference.float_graph import build_float_graph
        except ImportError as error:
            raise DeviceError(f"install the package onnx ({error})") from error
        float_graph = build_float_graph(graph, weights)
        directory = _create_cache_directory(float_graph)
        try:
            return _open_engine_session(float_graph, thread_count, directory)
        except DeviceError:
            if not any(directory.glob(ENGINE_PATTERN)):
                raise
        # A power loss can truncate an engine, and a newer TensorRT rejects an older one. The cached
        # engine stays until it has a replacement, because the GPU may be the cause instead.
        with TemporaryDirectory(dir=directory) as build_directory:
            session = _open_engine_session(float_graph, thread_count, Path(build_directory))
            for path in Path(build_directory).glob(ENGINE_PATTERN):
                path.replace(directory / path.name)
        return session


def _open_engine_session(
    graph: OnnxGraph, thread_count: int, cache_directory: Path
) -> onnxruntime.InferenceSession:
    """The graph's shapes are static, so the session loads or builds its engines at once."""
    options = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache_directory)}
    providers = {EXECUTION_PROVIDERS["tensorrt"].name: options, "CUDAExecutionProvider": {}}
    session = open_session(graph, None, thread_count, providers)
    # The session lists the provider even if TensorRT has left every operator to CUDA.
    if not any(cache_directory.glob(ENGINE_PATTERN)):
        raise DeviceError(f"TensorRT wrote no engine to {cache_directory}; try device cuda")
    return session


def _create_cache_directory(graph: OnnxGraph) -> Path:
    """An engine contains the weights and executable code, so no other user may replace it.

    ONNX Runtime names an engine after the graph's node names, which all models of one network
    share. Each graph therefore has its own directory.
    """
    if not (state_directory := find_state_directory()):
        raise DeviceError("the engine cache needs an absolute HOME or XDG_STATE_HOME")
    digest = hashlib.sha256(onnxruntime.__version__.encode() + graph.onnx).hexdigest()
    directory = state_directory / CACHE_DIRECTORY_NAME / digest
    try:
        for path in (state_directory, directory.parent, directory):
            create_private_directory(path)
    except OSError as error:
        raise DeviceError(f"cannot use the engine cache: {error}") from error
    return directory
