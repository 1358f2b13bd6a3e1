"""Replaces ONNX Runtime's native session by one that has TensorRT and CUDA providers.

ONNX Runtime's own Python layer, which contains its fallbacks, stays in use. The behaviour follows
the source of ONNX Runtime, and has not been compared with a GPU. The graphs run on the CPU.
"""

from pathlib import Path

import onnx
import onnxruntime
from onnxruntime.capi import _pybind_state as native

TENSORRT, CUDA, CPU = (f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU"))
ENGINE_DATA = b"engine"


class MockTensorRt:
    """Attributes:
    loadable_providers: The others are omitted from a session, with no exception.
    supports_graph: If False, TensorRT leaves every operator to CUDA.
    has_run_error: Whether `run` fails on TensorRT.
    """

    def __init__(self, monkeypatch):
        self.loadable_providers = {TENSORRT, CUDA}
        self.supports_graph, self.has_run_error = True, False
        self.build_count, self.session_providers = 0, []
        session_class = native.InferenceSession
        for module in (native, onnxruntime):
            monkeypatch.setattr(module, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
        monkeypatch.setattr(
            native, "register_tensorrt_plugins_as_custom_ops", lambda *_: None, raising=False
        )
        monkeypatch.setattr(
            native, "InferenceSession", lambda *arguments: _Session(self, session_class, *arguments)
        )

    def load_engine(self, graph, options):
        operators = {node.op_type for node in onnx.load_model_from_string(graph).graph.node}
        if "QuantizeLinear" in operators or not self.supports_graph:
            return
        assert options["trt_engine_cache_enable"] == "True"
        # The real name does not depend on the weights either.
        path = Path(options["trt_engine_cache_path"], "TRTKernel_graph_main_graph_0_0_sm87.engine")
        if not path.exists():
            self.build_count += 1
            path.write_bytes(ENGINE_DATA)
        elif path.read_bytes() != ENGINE_DATA:
            raise native.EPFail(f"TensorRT EP could not deserialize engine from cache: {path}")


class _Session:
    def __init__(self, gpu, session_class, options, graph, *arguments):
        self._gpu, self._options, self._graph = gpu, options, graph
        cpu_options = onnxruntime.SessionOptions()
        cpu_options.intra_op_num_threads = 1
        self._cpu_session = session_class(cpu_options, graph, *arguments)

    def __getattr__(self, name):
        return getattr(self._cpu_session, name)

    def initialize_session(self, providers, provider_options, disabled_optimizers):
        self._providers = [name for name in providers if name in self._gpu.loadable_providers]
        if not self._providers:
            # This raises ONNX Runtime's own error if the options forbid the CPU.
            self._cpu_session = type(self._cpu_session)(self._options, self._graph, False, False)
        if TENSORRT in self._providers:
            self._gpu.load_engine(self._graph, provider_options[providers.index(TENSORRT)])
        self._cpu_session.initialize_session([], [], disabled_optimizers)
        self._gpu.session_providers.append(self._providers)

    def get_providers(self):
        return [*self._providers, CPU]

    def run(self, *arguments):
        if self._gpu.has_run_error and TENSORRT in self._providers:
            raise native.EPFail("TensorRT EP execution context enqueue failed.")
        return self._cpu_session.run(*arguments)
