"""Runs a model's graphs with ONNX Runtime."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnxruntime

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.errors import DeviceError, ModelError
from drci_ros.inference.model_file import EXTERNAL_WEIGHT_PREFIX, Model, OnnxGraph
from drci_ros.networks.crop_geometry import create_blank_crop


class ExecutionProvider(NamedTuple):
    """An ONNX Runtime execution provider, and the Python package that contains it."""

    name: str
    package: str


EXECUTION_PROVIDERS = {
    "cpu": ExecutionProvider("CPUExecutionProvider", "onnxruntime"),
    "tensorrt": ExecutionProvider("TensorrtExecutionProvider", "onnxruntime-gpu"),
    "openvino": ExecutionProvider("OpenVINOExecutionProvider", "onnxruntime-openvino"),
}
# The name of the template features in the stored graphs.
TEMPLATE_FEATURES_NAME = "keys"
# This operator embeds or names a provider's binary, which the provider would execute.
COMPILED_OPERATOR_NAME = b"EPContext"


class OnnxBackend:
    def __init__(self, model: Model, threads: int, device: str = "cpu") -> None:
        self.device = device
        provider, geometry = EXECUTION_PROVIDERS[device], model.geometry
        if provider.name not in onnxruntime.get_available_providers():
            raise DeviceError(
                f"device {device} is not available: "
                f"install {provider.package} instead of onnxruntime"
            )
        try:
            self._template_session = self._open_session(
                model.template_graph, model.weights, threads
            )
            self._search_sessions = {
                side: self._open_session(graph, model.weights, threads)
                for side, graph in model.search_graphs.items()
            }
            # A test run detects a mismatch between the graphs and the geometry before a flight.
            template_features = self.encode_template(create_blank_crop(geometry.template_side))
            test_outputs = {
                side: self.predict_candidates(create_blank_crop(side), template_features)
                for side in self._search_sessions
            }
        except DeviceError as error:
            raise DeviceError(f"device {device} is not available: {error}") from error
        except Exception as error:  # ONNX Runtime's errors have no narrower common base class.
            raise ModelError(f"ONNX Runtime cannot run {model.origin}: {error}") from error
        for side, search_geometry in geometry.get_search_geometries().items():
            candidates, expected_shape = test_outputs[side], (5, search_geometry.cells**2)
            if candidates.shape != expected_shape or not np.isfinite(candidates).all():
                raise ModelError(
                    f"{model.origin} does not output one finite box per cell: expected finite "
                    f"values of shape {expected_shape}, and the shape is {candidates.shape}"
                )

    def encode_template(self, crop: ImageArray) -> FloatArray:
        inputs = {"crop": crop[None]}
        template_features: FloatArray = self._template_session.run(
            [TEMPLATE_FEATURES_NAME], inputs
        )[0]
        return template_features

    def predict_candidates(self, crop: ImageArray, template_features: FloatArray) -> FloatArray:
        inputs = {"crop": crop[None], TEMPLATE_FEATURES_NAME: template_features}
        candidates: FloatArray = self._search_sessions[len(crop)].run(["candidates"], inputs)[0]
        return candidates

    def _open_session(
        self, graph: OnnxGraph, weights: Mapping[str, FloatArray], thread_count: int
    ) -> onnxruntime.InferenceSession:
        name, is_cpu = EXECUTION_PROVIDERS[self.device].name, self.device == "cpu"
        return open_session(graph, weights, thread_count, None if is_cpu else {name: {}})


def open_session(
    graph: OnnxGraph,
    weights: Mapping[str, FloatArray] | None = None,
    thread_count: int = 0,
    providers: Mapping[str, Mapping[str, object]] | None = None,
) -> onnxruntime.InferenceSession:
    """Creates an ONNX Runtime session for `graph`.

    Args:
        weights: The source of `graph.external_weight_names`.
        thread_count: The number of intra-op threads; 0 selects ONNX Runtime's default.
        providers: The options of each execution provider, in order of priority. None selects the
            CPU. Otherwise no operator runs on ONNX Runtime's own CPU provider.

    Raises:
        DeviceError: The first of `providers` cannot run the graph.
    """
    if COMPILED_OPERATOR_NAME in graph.onnx:
        raise ValueError("the graph contains compiled code (an EPContext operator)")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    # Otherwise each worker thread busy-waits between frames.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    names, weights = graph.external_weight_names, weights or {}
    # The arrays and their values must stay referenced until the session has been created.
    arrays = [weights[name].astype(np.float32) for name in names]
    values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, arrays))
    if values:
        options.add_external_initializers([EXTERNAL_WEIGHT_PREFIX + name for name in names], values)
    if not providers:
        return onnxruntime.InferenceSession(graph.onnx, options, [EXECUTION_PROVIDERS["cpu"].name])
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    main_provider = next(iter(providers))
    try:
        session = onnxruntime.InferenceSession(
            graph.onnx, options, list(providers), list(providers.values()), enable_fallback=False
        )
    except Exception as error:  # ONNX Runtime's errors have no narrower common base class.
        raise DeviceError(
            f"{main_provider} cannot load its libraries, or run the graph: {error}"
        ) from error
    # ONNX Runtime omits a provider whose shared libraries it cannot load.
    if main_provider not in session.get_providers():
        raise DeviceError(f"cannot load the libraries of {main_provider}")
    # After a provider's error, `run` would continue on another one. Older releases of ONNX Runtime
    # ignore the argument `enable_fallback`.
    session.disable_fallback()
    return session
