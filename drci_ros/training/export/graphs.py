"""Exports torch modules as ONNX graphs, in float32 or int8."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnxscript import rewriter

from drci_ros.inference.model_file import EXTERNAL_WEIGHT_PREFIX, OnnxGraph
from drci_ros.networks.deployed import DeployedModule
from drci_ros.training.export.gptq import round_weights
from drci_ros.training.export.quantisation import InputFeed, quantise_graph

OPSET_VERSION = 18


def export_graph(
    module: DeployedModule, feeds: list[InputFeed], output_name: str, *, is_int8: bool
) -> OnnxGraph:
    """Exports `module`. An int8 graph embeds its weights; a float32 one references the model's.

    Args:
        feeds: Example inputs. float32 uses the first; int8 is calibrated on all.
        is_int8: Whether to quantise, which rounds the weights of `module` in place.
    """
    inputs = [tuple(map(torch.from_numpy, feed.values())) for feed in feeds]
    if is_int8:
        round_weights(module, inputs)
    with suppress_exporter_warnings():
        # Constant folding would change the external weights. ONNX Runtime folds them at load time.
        graph = trace_module(module, inputs[0], list(feeds[0]), [output_name], optimise=is_int8)
        if is_int8:
            graph = quantise_graph(_fuse_normalisation(graph), feeds)
    external_weight_names = () if is_int8 else _externalise_weights(graph, module)
    return OnnxGraph(serialise_graph(graph), external_weight_names)


def trace_module(
    module: torch.nn.Module,
    example_inputs: tuple[torch.Tensor, ...],
    input_names: list[str],
    output_names: list[str],
    *,
    optimise: bool,
) -> onnx.ModelProto:
    program = torch.onnx.export(
        module,
        example_inputs,
        input_names=input_names,
        output_names=output_names,
        opset_version=OPSET_VERSION,
        dynamo=True,
        optimize=optimise,
        verbose=False,
    )
    assert program is not None
    graph: onnx.ModelProto = program.model_proto
    return graph


def serialise_graph(graph: onnx.ModelProto) -> bytes:
    """Serialises `graph` without the exporter's metadata, whose stack traces have local paths."""
    body = graph.graph
    for item in (body, *body.node, *body.input, *body.output, *body.value_info, *body.initializer):
        item.ClearField("metadata_props")
    contents: bytes = graph.SerializeToString()
    return contents


@contextmanager
def suppress_exporter_warnings() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            yield
    finally:
        logging.disable(logging.NOTSET)


def _fuse_normalisation(graph: onnx.ModelProto) -> onnx.ModelProto:
    """Replaces each L2 normalisation of the last axis, three operators, by one."""

    def build_pattern(op: Any, vectors: Any, axes: Any, min_norm: Any) -> Any:
        return op.Div(vectors, op.Clip(op.ReduceL2(vectors, axes), min_norm))

    def build_replacement(op: Any, vectors: Any, **_: Any) -> Any:
        return op.LpNormalization(vectors, axis=-1, p=2)

    rule = rewriter.pattern.RewriteRule(build_pattern, build_replacement)
    return rewriter.rewrite(graph, [rule])


def _externalise_weights(graph: onnx.ModelProto, module: DeployedModule) -> tuple[str, ...]:
    """Replaces initialisers that equal the model's weights by references. Returns their names."""
    filter_names = {name for name, weight in module.network.named_parameters() if weight.ndim > 1}
    # The deployed stem differs from the stored one: input standardisation is folded into it.
    filter_names.remove(f"{module.network.stem}.weight")
    external_names = []
    for tensor in graph.graph.initializer:
        if (name := tensor.name.removeprefix(EXTERNAL_WEIGHT_PREFIX)) in filter_names:
            onnx.external_data_helper.set_external_data(tensor, location="weights")
            tensor.ClearField("raw_data")
            external_names.append(name)
    return tuple(external_names)
