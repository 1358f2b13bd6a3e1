"""Measures a network's accuracy on the validation clips, with the deployed tracking algorithm."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.datasets.clips import Clip
from drci_ros.evaluation.metrics import Accuracy, average_accuracies, compute_accuracy
from drci_ros.evaluation.runs import track_images
from drci_ros.images.frame import Frame, ensure_frame
from drci_ros.inference.backends import Backend
from drci_ros.inference.tracking_settings import TrackingSettings
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.networks.deployed import SearchModule, TemplateModule
from drci_ros.networks.siamese import SiameseNetwork
from drci_ros.tracking.result import Result
from drci_ros.tracking.tracker import TrackedObject


class TorchBackend:
    """Runs a torch network directly, so that validation needs no ONNX export."""

    def __init__(self, network: SiameseNetwork) -> None:
        self._device = next(network.parameters()).device
        self.device = self._device.type
        self._template_module = TemplateModule(network)
        self._search_modules = {
            side: SearchModule(network, geometry).to(self._device)
            for side, geometry in network.shape.geometry.get_search_geometries().items()
        }

    def encode_template(self, crop: ImageArray) -> FloatArray:
        return self._run_module(self._template_module, crop[None])

    def predict_candidates(self, crop: ImageArray, template_features: FloatArray) -> FloatArray:
        return self._run_module(self._search_modules[len(crop)], crop[None], template_features)

    def _run_module(self, module: nn.Module, *arrays: FloatArray) -> FloatArray:
        inputs = (torch.from_numpy(array).to(self._device) for array in arrays)
        output: FloatArray = module(*inputs).cpu().numpy()
        return output


class BackendTracker:
    """A tracker on any backend, for a network that has no model file yet.

    Attributes:
        tracked_object: The state of the current target. It exists after `init`.
    """

    tracked_object: TrackedObject

    def __init__(
        self, backend: Backend, geometry: CropGeometry, settings: TrackingSettings
    ) -> None:
        self._backend = backend
        self._geometry = geometry
        self._settings = settings

    def init(
        self, image: ImageArray | Frame, box: Iterable[float], stamp: float | None = None
    ) -> Result:
        initial_box = Box(*map(float, box))
        self.tracked_object = TrackedObject(
            self._backend, self._geometry, self._settings, ensure_frame(image), initial_box, stamp
        )
        return Result(initial_box, 1.0, True)

    def update(self, image: ImageArray | Frame, stamp: float | None = None) -> Result:
        return self.tracked_object.update(ensure_frame(image), stamp)


def measure_tracking_accuracy(
    backend: Backend,
    geometry: CropGeometry,
    tracking: TrackingSettings,
    clips: Sequence[Clip],
    max_frame_count: int,
) -> Accuracy:
    """Tracks each clip's longest target for up to `max_frame_count` frames. Raises DrciError."""
    return average_accuracies(
        [
            _measure_clip_accuracy(
                BackendTracker(backend, geometry, tracking), clip, max_frame_count
            )
            for clip in clips
        ]
    )


def _measure_clip_accuracy(tracker: BackendTracker, clip: Clip, max_frame_count: int) -> Accuracy:
    target = clip.longest_target
    first_index = target.frame_indices[0]
    target = target.select_rows(target.frame_indices < first_index + max_frame_count)
    frames = clip.frame_source.read_frames(range(first_index, target.frame_indices[-1] + 1))
    outputs = track_images(tracker, ((frame, None) for frame in frames), target.boxes[0])
    boxes = np.array([result.box for result, _ in outputs])
    return compute_accuracy(boxes[target.frame_indices - first_index], target.boxes)
