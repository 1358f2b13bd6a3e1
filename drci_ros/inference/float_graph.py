"""Converts a model's graph to a self-contained float32 graph, for TensorRT.

TensorRT accepts only symmetric int8, and the int8 graphs have uint8 activations with a zero point.
"""

from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper

from drci_ros.core.arrays import FloatArray
from drci_ros.inference.model_file import EXTERNAL_WEIGHT_PREFIX, OnnxGraph


def build_float_graph(graph: OnnxGraph, weights: Mapping[str, FloatArray]) -> OnnxGraph:
    """Embeds the external weights, and replaces each quantisation operator.

    Raises:
        ValueError: The graph has a non-standard operator, which TensorRT would run as a plugin.
    """
    model = onnx.load_model_from_string(graph.onnx)
    body = model.graph
    constants = {
        EXTERNAL_WEIGHT_PREFIX + name: weights[name].astype(np.float32)
        for name in graph.external_weight_names
    }
    for tensor in body.initializer:
        if tensor.name not in constants:
            # `to_array` would read the file that the tensor names.
            if onnx.external_data_helper.uses_external_data(tensor):
                raise ValueError(f"the tensor {tensor.name} refers to another file")
            constants[tensor.name] = numpy_helper.to_array(tensor)
    nodes = []
    for node in body.node:
        if node.domain or any(attribute.HasField("g") for attribute in node.attribute):
            raise ValueError(f"the operator {node.op_type} has a custom domain or a subgraph")
        if node.op_type == "QuantizeLinear":
            nodes.append(_replace_by_clip(node, constants))
        elif node.op_type != "DequantizeLinear":
            nodes.append(node)
        elif node.input[0] in constants:
            constants[node.output[0]] = _dequantise_constant(node, constants)
        else:  # A clipped activation, or the uint8 crop, whose scale is 1 and zero point is 0.
            nodes.append(
                helper.make_node("Cast", node.input[:1], node.output, to=onnx.TensorProto.FLOAT)
            )
    used_names = {name for node in nodes for name in node.input}
    tensors = [
        numpy_helper.from_array(array, name)
        for name, array in constants.items()
        if name in used_names
    ]
    float_body = helper.make_graph(nodes, body.name, body.input, body.output, tensors)
    float_model = helper.make_model(
        float_body, opset_imports=model.opset_import, ir_version=model.ir_version
    )
    # TensorRT needs the shape of each tensor that it exchanges with CUDA.
    return OnnxGraph(onnx.shape_inference.infer_shapes(float_model).SerializeToString())


def _replace_by_clip(node: onnx.NodeProto, constants: dict[str, FloatArray]) -> onnx.NodeProto:
    """Keeps the saturation, because the quantiser has fused each ReLU into it."""
    scale, zero_point = (constants[name] for name in node.input[1:])
    limits, (output_name,) = np.iinfo(zero_point.dtype), node.output
    bounds = {
        f"{output_name}.{suffix}": np.array((limit - int(zero_point)) * scale, np.float32)
        for suffix, limit in (("min", limits.min), ("max", limits.max))
    }
    constants |= bounds
    return helper.make_node("Clip", [node.input[0], *bounds], [output_name])


def _dequantise_constant(node: onnx.NodeProto, constants: Mapping[str, FloatArray]) -> FloatArray:
    values, scale, zero_point = (constants[name].astype(np.float32) for name in node.input)
    shape = [1] * values.ndim
    if scale.size > 1:
        shape[next((item.i for item in node.attribute if item.name == "axis"), 1)] = -1
    return (values - zero_point.reshape(shape)) * scale.reshape(shape)
