"""Runs a model's weights on an NVIDIA GPU, by replaying CUDA graphs."""

import torch
from torch import Tensor, nn

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.errors import DeviceError
from drci_ros.inference.model_file import Model
from drci_ros.networks.crop_geometry import create_blank_crop
from drci_ros.networks.deployed import SearchModule, TemplateModule
from drci_ros.networks.loading import build_network

WARM_UP_RUN_COUNT = 3


class CapturedModule:
    """A forward pass captured as a CUDA graph, because kernel launches would dominate its time."""

    def __init__(self, module: nn.Module, *example_inputs: FloatArray) -> None:
        # The graph stores only addresses, so the module must outlive it.
        self._module = module.cuda()
        self._inputs = [torch.from_numpy(array).cuda() for array in example_inputs]
        self._graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        # cuDNN selects kernels and allocates memory in the first runs, which a capture forbids.
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUN_COUNT):
                self._module(*self._inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(self._graph):
            self._output: Tensor = self._module(*self._inputs)

    def __call__(self, *arrays: FloatArray) -> FloatArray:
        for input_buffer, array in zip(self._inputs, arrays, strict=True):
            input_buffer.copy_(torch.from_numpy(array))
        self._graph.replay()
        return self._output.cpu().numpy()


class CudaBackend:
    device = "cuda"

    def __init__(self, model: Model) -> None:
        if not torch.cuda.is_available():
            raise DeviceError(f"PyTorch {torch.__version__} finds no CUDA GPU")
        network = build_network(model.network, model.shape, model.weights)
        template_crop = create_blank_crop(model.geometry.template_side)
        self._template_module = CapturedModule(TemplateModule(network), template_crop[None])
        template_features = self.encode_template(template_crop)
        self._search_modules = {
            side: CapturedModule(
                SearchModule(network, geometry), create_blank_crop(side)[None], template_features
            )
            for side, geometry in model.geometry.get_search_geometries().items()
        }

    def encode_template(self, crop: ImageArray) -> FloatArray:
        return self._template_module(crop[None])

    def predict_candidates(self, crop: ImageArray, template_features: FloatArray) -> FloatArray:
        return self._search_modules[len(crop)](crop[None], template_features)
