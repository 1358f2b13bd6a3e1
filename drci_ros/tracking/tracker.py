"""The public `Tracker`, and the per-target state that decides between found and lost."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import (
    Box,
    clip_box_to_image,
    validate_box,
    validate_point,
    validate_point_in_image,
)
from drci_ros.core.errors import BoxError
from drci_ros.images.frame import Frame, ensure_frame
from drci_ros.inference.backends import Backend, open_backend
from drci_ros.inference.click_model import load_shipped_click_model
from drci_ros.inference.model_file import load_model
from drci_ros.inference.settings import ModelOptions
from drci_ros.inference.tracking_settings import SiamFcSettings, TrackingSettings
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.tracking.box_offsets import compute_offsets
from drci_ros.tracking.clicks import estimate_box_at_point
from drci_ros.tracking.frozen_frame_detector import (
    FrameComparison,
    FrozenFrameDetector,
    FrozenFrameTimer,
)
from drci_ros.tracking.local_search import LocalSearch
from drci_ros.tracking.long_term import LongTermTracker
from drci_ros.tracking.motion_model import MAX_FRAME_GAP_SECONDS, FrameClock
from drci_ros.tracking.result import Result, TrackEstimate
from drci_ros.tracking.siamfc import SiamFcTracker
from drci_ros.tracking.zoom import Zoom

# The target is reported lost once the feed has been frozen for longer than this.
FROZEN_FEED_TIMEOUT_SECONDS = 2.0


class Tracker:
    """A single-object tracker. An instance is not thread-safe.

    Args:
        model: The name of a shipped model, or the path of a model file.
        device: `cpu`, `cuda`, `tensorrt`, `openvino`, or `auto` for CUDA if it is available.
        threads: The number of CPU threads for inference.

    Raises:
        DrciError: If `model` cannot be read, or `device` is unknown or unavailable.
    """

    def __init__(
        self,
        model: str | Path = ModelOptions.model,
        device: str = ModelOptions.device,
        threads: int = ModelOptions.threads,
    ) -> None:
        options = ModelOptions(str(model), device, threads)
        loaded_model = load_model(options.model)
        self._backend = open_backend(loaded_model, options)
        self._geometry = loaded_model.geometry
        self._settings = loaded_model.tracking
        self._tracked_object: TrackedObject | None = None

    @property
    def device(self) -> str:
        """The device that runs the network; never `auto`."""
        return self._backend.device

    @property
    def frame_comparison(self) -> FrameComparison | None:
        """The frozen-frame check of the last `update`, for the pipeline. None before the first."""
        return self._tracked_object.frame_comparison if self._tracked_object else None

    def init(
        self, image: ImageArray | Frame, box: Iterable[float], stamp: float | None = None
    ) -> Result:
        """Starts tracking the object in `box`, (x, y, w, h), which is clipped to the image.

        Raises:
            DrciError: If `image` or `box` is invalid. The previous target is then kept.
        """
        frame = _get_full_resolution_frame(image)
        initial_box = clip_box_to_image(validate_box(box), frame.size)
        self._tracked_object = TrackedObject(
            self._backend, self._geometry, self._settings, frame, initial_box, stamp
        )
        return Result(initial_box, 1.0, True)

    def init_point(
        self, image: ImageArray | Frame, point: Iterable[float], stamp: float | None = None
    ) -> Result:
        """Starts tracking the object at `point`, (x, y). The result contains the estimated box.

        Raises:
            DrciError: If `image` or `point` is invalid. The previous target is then kept.
        """
        frame = _get_full_resolution_frame(image)
        click = validate_point_in_image(validate_point(point), frame.size)
        box = estimate_box_at_point(load_shipped_click_model(), frame, click)
        return self.init(frame, box, stamp)

    def update(self, image: ImageArray | Frame, stamp: float | None = None) -> Result:
        """Locates the target in the next frame, whose resolution may differ from the last.

        Args:
            image: A BGR or grayscale array, or a `Frame`.
            stamp: The capture time in seconds. Without stamps, 30 frames per second is assumed.

        Raises:
            DrciError: If `image` is invalid, or `init` has not been called.
        """
        if self._tracked_object is None:
            raise BoxError("there is no target yet; call init or init_point before update")
        return self._tracked_object.update(ensure_frame(image), stamp)

    def apply_zoom(self, zoom: Zoom) -> None:
        """Scales the track to the field of view of the next image."""
        if self._tracked_object is not None:
            self._tracked_object.apply_zoom(zoom)

    def propose_boxes(self, frames: Sequence[Frame], boxes: Sequence[Box]) -> None:
        """Offers a detector's boxes for a lost target. See `ProposalScreener.select_proposal`."""
        if self._tracked_object is not None:
            self._tracked_object.propose_boxes(frames, boxes)

    def compute_fit_error(self, frame: Frame, box: Box) -> float:
        """Returns how far the network moves `box` when `box` is also its template.

        It is near 0 for a tight box around an object. It is always 0 for the paper's tracker.
        """
        if isinstance(self._settings, SiamFcSettings):
            return 0.0
        settings = replace(self._settings, size_correction=0.0)
        local_search = LocalSearch(self._backend, self._geometry, settings, frame, box)
        measured_box, _ = local_search.evaluate_proposal(frame, box)
        return float(np.linalg.norm(compute_offsets(np.array(measured_box), box)))


class TrackingAlgorithm(Protocol):
    def update(self, frame: Frame, elapsed_seconds: float) -> TrackEstimate:
        """Locates the target in `frame`, captured `elapsed_seconds` after the previous one."""

    def apply_zoom(self, zoom: Zoom) -> None:
        """Scales the state to the field of view of the next frame."""


class TrackedObject:
    """The state of one target. Runs the algorithm that `settings` selects, and calibrates it.

    Attributes:
        estimate: The uncalibrated estimate behind the last result; None if the feed was frozen.
        frame_comparison: The frozen-frame check of the last update; None before the first.
    """

    def __init__(
        self,
        backend: Backend,
        geometry: CropGeometry,
        settings: TrackingSettings,
        frame: Frame,
        box: Box,
        stamp: float | None = None,
    ) -> None:
        self._algorithm: TrackingAlgorithm = (
            SiamFcTracker(backend, geometry, settings, frame, box)
            if isinstance(settings, SiamFcSettings)
            else LongTermTracker(backend, geometry, settings, frame, box)
        )
        self._geometry = geometry
        self._settings = settings
        self._clock = FrameClock(stamp)
        self._image_size = frame.size
        self._frozen_frame_detector = FrozenFrameDetector(frame, box)
        self._frozen_timer = FrozenFrameTimer(FROZEN_FEED_TIMEOUT_SECONDS)
        self._result = Result(box, 1.0, True)
        self.estimate: TrackEstimate | None = None
        self.frame_comparison: FrameComparison | None = None

    def apply_zoom(self, zoom: Zoom) -> None:
        self._algorithm.apply_zoom(zoom)
        self._result = replace(
            self._result, box=zoom.transform_box(self._result.box, self._image_size)
        )

    def propose_boxes(self, frames: Sequence[Frame], boxes: Sequence[Box]) -> None:
        """The paper's tracker cannot verify a box, so it ignores them."""
        if isinstance(self._algorithm, LongTermTracker):
            self._algorithm.propose_boxes(frames, boxes)

    def update(self, frame: Frame, stamp: float | None) -> Result:
        """Returns the result for the next frame.

        The target is reported lost (`found` is False) in three cases:

        - The feed has been frozen for longer than `FROZEN_FEED_TIMEOUT_SECONDS`.
        - The algorithm has lost it: see `LongTermTracker._mark_lost` and `SiamFcTracker.update`.
        - The calibrated probability fell below `lose_chance`, and has not reached `find_chance`.
        """
        frame.set_min_sampling_step(self._geometry.compute_sampling_step(*self._result.box[2:]))
        self._image_size = frame.size
        elapsed_seconds = self._clock.advance_to_stamp(stamp)
        timer = self._frozen_timer
        previous_frozen_seconds = timer.frozen_seconds
        comparison = self._frozen_frame_detector.compare_frame(
            frame, self._result.box, elapsed_seconds
        )
        self.frame_comparison = timer.update_duration(frame, comparison)
        if timer.has_timed_out:
            self.estimate = None
            self._result = Result(self._result.box, 0.0, found=False)
            return self._result
        # The scene kept moving while the feed was frozen, so the prediction is no longer valid.
        has_resumed = not (comparison.is_unchanged or comparison.is_stalled)
        if has_resumed and previous_frozen_seconds > MAX_FRAME_GAP_SECONDS:
            elapsed_seconds = math.inf
        box, log_odds, is_tracking = self.estimate = self._algorithm.update(frame, elapsed_seconds)
        probability = self._settings.compute_probability(log_odds, is_tracking)
        is_found = is_tracking and self._settings.is_found(probability, self._result.found)
        self._result = Result(box, probability, is_found)
        return self._result


def _get_full_resolution_frame(image: ImageArray | Frame) -> Frame:
    """Undoes any reduced-resolution decoding that the previous target's size allowed."""
    frame = ensure_frame(image)
    frame.set_min_sampling_step(1)
    return frame
