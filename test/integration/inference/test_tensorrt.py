"""`device: tensorrt`, against a mock of the provider. The float32 graphs really run, on the CPU."""

import stat
import sys
from dataclasses import replace

import onnx
import pytest
from support.harnesses.tracking import compute_iou, track_images
from support.mocks.tensorrt import CUDA, TENSORRT, MockTensorRt

from drci_ros import Tracker
from drci_ros.core.errors import DeviceError, ModelError
from drci_ros.inference.backends import open_backend
from drci_ros.inference.model_file import OnnxGraph, load_model
from drci_ros.inference.settings import ModelOptions

GRAPH_COUNT = 4


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "drci_ros" / "tensorrt"


@pytest.fixture
def gpu(cache_directory, monkeypatch):
    return MockTensorRt(monkeypatch)


def open_modified_model(modify_graph, device="tensorrt"):
    model = load_model("fast")
    graph = onnx.load_model_from_string(model.template_graph.onnx)
    modify_graph(graph.graph)
    model = replace(model, template_graph=OnnxGraph(graph.SerializeToString()))
    return open_backend(model, ModelOptions(device=device))


@pytest.mark.usefixtures("cache_directory")
@pytest.mark.parametrize(("model", "frame_count"), [("fast", 30), ("paper", 3)])
def test_int8_model_tracks_in_float32_with_cuda_behind_tensorrt(
    monkeypatch, scene, scene_images, model, frame_count
):
    images, box = scene_images[:frame_count], scene.get_target_box(0)
    expected_results = track_images(images, box, model=model)
    gpu = MockTensorRt(monkeypatch)
    actual_results = track_images(images, box, model=model, device="tensorrt")
    for expected, actual in zip(expected_results, actual_results, strict=True):
        assert compute_iou(expected.box, actual.box) > 0.85
    assert gpu.session_providers == [[TENSORRT, CUDA]] * gpu.build_count


def test_engines_are_private_and_reused_only_for_the_same_weights(gpu, cache_directory):
    for _ in range(2):
        assert Tracker(device="tensorrt").device == "tensorrt"
        assert gpu.build_count == GRAPH_COUNT
    for directory in (cache_directory, *cache_directory.iterdir()):
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700

    def zero_weights(graph):
        tensor = max(graph.initializer, key=lambda tensor: len(tensor.raw_data))
        tensor.raw_data = bytes(len(tensor.raw_data))

    open_modified_model(zero_weights)
    assert gpu.build_count == GRAPH_COUNT + 1

    cache_directory.chmod(0o777)
    with pytest.raises(DeviceError, match="engine cache: other users can write to"):
        Tracker(device="tensorrt")


def test_truncated_engine_is_rebuilt_and_a_gpu_failure_keeps_the_cache(gpu, cache_directory):
    Tracker(device="tensorrt")
    next(cache_directory.glob("*/*.engine")).write_bytes(b"")
    Tracker(device="tensorrt")
    gpu.loadable_providers = set()
    with pytest.raises(DeviceError):
        Tracker(device="tensorrt")
    gpu.loadable_providers = {TENSORRT, CUDA}
    Tracker(device="tensorrt")
    assert gpu.build_count == GRAPH_COUNT + 1


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({"loadable_providers": set()}, f"{TENSORRT} cannot load its libraries"),
        ({"loadable_providers": {CUDA}}, f"cannot load the libraries of {TENSORRT}"),
        ({"supports_graph": False}, "TensorRT wrote no engine"),
    ],
)
def test_start_fails_if_another_provider_would_run_the_network(gpu, attributes, cause):
    vars(gpu).update(attributes)
    with pytest.raises(DeviceError, match=f"device tensorrt is not available: {cause}"):
        Tracker(device="tensorrt")


def test_error_at_run_time_does_not_switch_the_provider(gpu, scene, scene_images):
    tracker = Tracker(device="tensorrt")
    gpu.has_run_error = True
    with pytest.raises(Exception, match="TensorRT EP"):
        tracker.init(scene_images[0], scene.get_target_box(0))
    assert gpu.session_providers == [[TENSORRT, CUDA]] * GRAPH_COUNT


@pytest.mark.usefixtures("gpu")
def test_missing_onnx_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "drci_ros.inference.float_graph", raising=False)
    with pytest.raises(DeviceError, match="tensorrt is not available: install the package onnx"):
        Tracker(device="tensorrt")


@pytest.mark.parametrize(
    ("device", "operator", "domain"),
    [
        ("cpu", "EPContext", "com.microsoft"),
        ("tensorrt", "EPContext", "com.microsoft"),
        ("tensorrt", "EPContext", ""),
        ("tensorrt", "Plugin", "trt.plugins"),
    ],
)
def test_graph_with_an_engine_or_a_plugin_is_refused(gpu, device, operator, domain):
    node = onnx.helper.make_node(operator, ["crop"], ["unused"], domain=domain)
    with pytest.raises(ModelError, match=operator):
        open_modified_model(lambda graph: graph.node.append(node), device)
    assert not gpu.session_providers


@pytest.mark.usefixtures("gpu")
def test_tensor_in_another_file_is_refused():
    def move_tensor(graph):
        tensor = max(graph.initializer, key=lambda tensor: len(tensor.raw_data))
        onnx.external_data_helper.set_external_data(tensor, "weights.bin")

    with pytest.raises(ModelError, match="refers to another file"):
        open_modified_model(move_tensor)
