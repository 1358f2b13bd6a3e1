"""Post-training int8 quantisation of a graph's convolutions, calibrated on unlabelled images.

The correlation and the output layers stay float32.
"""

import copy
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.images.frame import Frame
from drci_ros.images.video import open_frame_source
from drci_ros.inference.model_file import OnnxGraph
from drci_ros.inference.onnx_backend import open_session
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.tracking.crops import extract_crop
from drci_ros.training.progress import create_progress_bar

# Equal to 512 search crops of the `fast` network. A network with larger crops uses fewer of them.
CALIBRATION_PIXEL_COUNT = 512 * 160**2
# In image pixels for each crop pixel.
MIN_SAMPLING_STEP = 0.4

QUANTISED_OPERATORS = ["Conv", "Relu", "Add"]
# Each activation range contains this percentage of the crops, so that outliers do not widen it.
RANGE_PERCENTILE = 95

InputFeed = dict[str, FloatArray]


class _FeedReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: list[InputFeed]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> InputFeed | None:
        return next(self._feeds, None)


def sample_calibration_pairs(
    sources: Sequence[Path], geometry: CropGeometry
) -> list[tuple[ImageArray, ImageArray]]:
    """Returns template and search crops, equally many from each video or image directory."""
    rng = np.random.default_rng(0)
    pairs_per_source = -(-CALIBRATION_PIXEL_COUNT // (geometry.search_side**2 * len(sources)))
    frames = create_progress_bar(
        (frame for source in sources for frame in _read_spaced_frames(source, pairs_per_source)),
        total=pairs_per_source * len(sources),
        desc="sampling crops for int8",
        unit="crop",
        leave=False,
        delay=2,
    )
    return [_sample_crop_pair(frame, geometry, rng) for frame in frames]


def quantise_graph(graph: onnx.ModelProto, feeds: list[InputFeed]) -> onnx.ModelProto:
    """Returns `graph` in quantise-dequantise (QDQ) form, with ranges measured on `feeds`."""
    nodes = _find_quantisable_nodes(graph)
    ranges = _measure_activation_ranges(graph, [node.output[0] for node in nodes], feeds)
    # A ReLU with equal input and output ranges is fused into the preceding convolution.
    ranges |= {node.input[0]: ranges[node.output[0]] for node in nodes if node.op_type == "Relu"}
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory) / "quantised.onnx"
        quantization.quantize_static(
            graph,
            path,
            _FeedReader(feeds),
            op_types_to_quantize=QUANTISED_OPERATORS,
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={"TensorQuantOverrides": {name: [ranges[name]] for name in ranges}},
        )
        quantised_graph = onnx.load(path)
    _mark_input_quantised(quantised_graph)
    return quantised_graph


def _read_spaced_frames(path: Path, sample_count: int) -> Iterator[Frame]:
    """Yields `sample_count` evenly spaced frames, with repeats if there are fewer."""
    frame_source = open_frame_source(path)
    frame_count = frame_source.frame_count or sum(1 for _ in frame_source)
    repeat_counts = np.bincount(np.arange(sample_count) * frame_count // sample_count)
    for frame, repeat_count in zip(frame_source, repeat_counts, strict=False):
        yield from [frame] * repeat_count


def _sample_crop_pair(
    frame: Frame, geometry: CropGeometry, rng: np.random.Generator
) -> tuple[ImageArray, ImageArray]:
    side = geometry.search_side
    # The crop stays inside the frame. Constant padding raises some activations to 30 times their
    # typical range, which would leave few quantisation levels for image content.
    max_step = min(frame.size) / side
    step = np.exp(rng.uniform(*np.log([min(MIN_SAMPLING_STEP, max_step), max_step])))
    half_span = step * side / 2
    x, y = (half_span + rng.random() * (length - 2 * half_span) for length in frame.size)
    offset_x, offset_y = rng.uniform(-0.25, 0.25, 2) * half_span
    template = extract_crop(frame, (x + offset_x, y + offset_y), step, geometry.template_side)
    return template, extract_crop(frame, (x, y), step, side)


def _find_quantisable_nodes(graph: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Returns the QUANTISED_OPERATORS nodes that precede a ReLU or a normalisation, in order."""
    nodes = list(graph.graph.node)
    last_operators = "Relu", "LpNormalization"
    upstream_names = {node.output[0] for node in nodes if node.op_type in last_operators}
    for node in reversed(nodes):
        if node.output[0] in upstream_names:
            upstream_names.update(node.input)
    # A depthwise correlation is also a Conv node, but its weights are not constant.
    constant_names = {tensor.name for tensor in graph.graph.initializer}
    return [
        node
        for node in nodes
        if node.op_type in QUANTISED_OPERATORS
        and node.output[0] in upstream_names
        and (node.op_type != "Conv" or node.input[1] in constant_names)
    ]


def _mark_input_quantised(graph: onnx.ModelProto) -> None:
    """Replaces the uint8 crop's Cast by DequantizeLinear, which avoids a float32 conversion."""
    (cast,) = (node for node in graph.graph.node if "crop" in node.input)
    graph.graph.initializer.extend(
        [
            onnx.numpy_helper.from_array(np.array(1, np.float32), "crop_scale"),
            onnx.numpy_helper.from_array(np.array(0, np.uint8), "crop_zero"),
        ]
    )
    input_names = ["crop", "crop_scale", "crop_zero"]
    cast.CopyFrom(onnx.helper.make_node("DequantizeLinear", input_names, list(cast.output)))


def _measure_activation_ranges(
    graph: onnx.ModelProto, tensor_names: list[str], feeds: list[InputFeed]
) -> dict[str, dict[str, np.float32]]:
    instrumented = copy.deepcopy(graph)
    instrumented.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensor_names)
    session = open_session(OnnxGraph(instrumented.SerializeToString()))
    extrema = [
        [(-output.min(), output.max()) for output in session.run(tensor_names, feed)]
        for feed in feeds
    ]
    limits = np.percentile(extrema, RANGE_PERCENTILE, axis=0).astype(np.float32)
    return {
        name: {"rmin": -negated_min, "rmax": maximum}
        for name, (negated_min, maximum) in zip(tensor_names, limits, strict=True)
    }
