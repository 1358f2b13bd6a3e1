"""The inference backend interface, and the selection of a backend by device."""

import ctypes
from typing import Protocol

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.errors import DeviceError
from drci_ros.inference.model_file import Model
from drci_ros.inference.onnx_backend import EXECUTION_PROVIDERS, OnnxBackend
from drci_ros.inference.settings import ModelOptions
from drci_ros.inference.tensorrt_backend import TensorRtBackend


class Backend(Protocol):
    """The two forward passes of a Siamese network. Crops are square and BGRA, with alpha 255."""

    device: str

    def encode_template(self, crop: ImageArray) -> FloatArray:
        """Returns the template features of `crop`."""

    def predict_candidates(self, crop: ImageArray, template_features: FloatArray) -> FloatArray:
        """Returns the rows score, x, y, width and height, with a column for each cell."""


def open_backend(model: Model, options: ModelOptions) -> Backend:
    """Raises DeviceError if `options.device` is unavailable. `auto` falls back to the CPU."""
    if options.device == "tensorrt":
        return TensorRtBackend(model, options.threads, options.device)
    if options.device in EXECUTION_PROVIDERS:
        return OnnxBackend(model, options.threads, options.device)
    try:
        return _open_cuda_backend(model)
    except DeviceError as error:
        if options.device == "cuda":
            raise DeviceError(f"device cuda is not available: {error}; use cpu or auto") from error
    return OnnxBackend(model, options.threads)


def _open_cuda_backend(model: Model) -> Backend:
    # Check the driver first, so that `auto` does not import torch on a machine without a GPU.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DeviceError("no NVIDIA driver is installed") from error
    try:
        from drci_ros.inference.cuda_backend import CudaBackend
    except (ImportError, OSError) as error:
        raise DeviceError(f"cannot import PyTorch ({error})") from error
    try:
        return CudaBackend(model)
    except RuntimeError as error:  # Includes a GPU that is out of memory, or unsupported.
        raise DeviceError(str(error)) from error
