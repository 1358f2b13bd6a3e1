"""The choice of model and device. This module imports no large library."""

from dataclasses import dataclass

from drci_ros.core.settings import Settings, define_setting


@dataclass(frozen=True)
class ModelOptions(Settings):
    """The model and the device. The library, the commands and the node share these options."""

    model: str = define_setting("Name of a shipped model, or the path of a model file", "fast")
    device: str = define_setting(
        "Device that runs the network; auto selects CUDA if it is available",
        "cpu",
        choices=("cpu", "cuda", "auto", "tensorrt", "openvino"),
    )
    threads: int = define_setting("Number of CPU threads for inference", 1, (1, 64))
