"""Exports a click network as an ONNX graph with float16 weights."""

import numpy as np
import onnx
import torch

from drci_ros.inference.click_model import CLICK_CROP_SIDE
from drci_ros.networks.click import ClickNetwork
from drci_ros.training.export.graphs import (
    serialise_graph,
    suppress_exporter_warnings,
    trace_module,
)

# A tensor with more elements is stored as float16.
MAX_FLOAT32_ELEMENT_COUNT = 256


def export_click_graph(network: ClickNetwork) -> bytes:
    """Returns the serialised graph. Its output `reaches` has the edge distances."""
    inputs = (torch.zeros(1, CLICK_CROP_SIDE, CLICK_CROP_SIDE, 3, dtype=torch.uint8),)
    with suppress_exporter_warnings():
        model = trace_module(
            network.eval(), inputs, ["crop"], ["quality", "reaches"], optimise=True
        )
    _convert_weights_to_float16(model.graph)
    del model.graph.value_info[:]
    return serialise_graph(model)


def _convert_weights_to_float16(graph: onnx.GraphProto) -> None:
    """Adds a Cast for each weight. ONNX Runtime folds it at load time, and computes in float32."""
    for tensor in graph.initializer:
        is_float32 = tensor.data_type == onnx.TensorProto.FLOAT
        if is_float32 and np.prod(tensor.dims) > MAX_FLOAT32_ELEMENT_COUNT:
            name, values = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(values, f"{name}.half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
