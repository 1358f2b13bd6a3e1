"""A detector that is simulated from a clip's labels, and a tracker that receives its candidates."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.core.candidates import DetectorCandidate
from drci_ros.core.errors import BoxError
from drci_ros.core.faults import Fault
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.frame import Frame, ensure_frame
from drci_ros.pipeline.pipeline import TrackingPipeline
from drci_ros.pipeline.selection_result import SelectionRequest
from drci_ros.pipeline.settings import HistorySettings
from drci_ros.tracking.box_offsets import apply_offset
from drci_ros.tracking.result import Result
from drci_ros.tracking.tracker import Tracker

# Runs start at a stamp of 0, which the pipeline would take for an unknown one.
FIRST_STAMP = NANOSECONDS_PER_SECOND
FALSE_BOX_LOG_SIZE_SIGMA = 0.4
# Half of the false boxes are near the target, at a distance within these multiples of its size.
NEAR_FALSE_BOX_DISTANCES = (0.75, 3.0)


@dataclass(frozen=True)
class DetectorModel:
    """How a simulated detector errs.

    Attributes:
        jitter: The standard deviation of each element of the box's offset from the label.
        bias: The mean of that offset. See `tracking.box_offsets`.
        false_box_count: The mean number in each message.
    """

    period_seconds: float = 0.2
    latency_seconds: float = 0.15
    miss_probability: float = 0.2
    jitter: float = 0.05
    bias: tuple[float, float, float, float] = (0, 0, 0, 0)
    false_box_count: float = 2.0

    def simulate_candidates(
        self, label: Box, is_visible: bool, image_size: tuple[int, int], random: np.random.Generator
    ) -> list[DetectorCandidate]:
        """`label` is the target's last visible box. Scores do not reveal which box is right."""
        boxes = []
        if is_visible and random.random() >= self.miss_probability:
            boxes.append(apply_offset(label, random.normal(self.bias, self.jitter)))
        for _ in range(random.poisson(self.false_box_count)):
            centre = random.uniform(0, image_size)
            if random.random() < 0.5:
                angle = random.uniform(0, 2 * np.pi)
                direction = np.array([np.cos(angle), np.sin(angle)])
                shift = random.uniform(*NEAR_FALSE_BOX_DISTANCES) * direction * label[2:]
                centre = label.centre + shift
            size = label[2:] * np.exp(random.normal(0, FALSE_BOX_LOG_SIZE_SIGMA, 2))
            boxes.append(Box.from_centre(*centre.tolist(), *size.tolist()))
        return [DetectorCandidate(box, random.uniform(0.3, 1)) for box in boxes]


class AssistedTracker:
    """A `TrackerProtocol` for one run, whose pipeline receives the simulated candidates.

    Args:
        ground_truth: One row for each image, in the order of the run.
    """

    def __init__(
        self, tracker: Tracker, model: DetectorModel, ground_truth: FloatArray, seed: Sequence[int]
    ) -> None:
        self._faults: deque[Fault] = deque(maxlen=1)
        self._pipeline = TrackingPipeline(tracker, HistorySettings(), self._faults.append)
        self._model = model
        self._labels = iter(ground_truth.tolist())
        self._last_label = Box(*ground_truth[0].tolist())
        self._random = np.random.default_rng(seed)
        self._detection_seconds = self._random.uniform(0, model.period_seconds)
        self._in_flight: deque[tuple[float, list[DetectorCandidate], int]] = deque()

    def init(
        self, image: ImageArray | Frame, box: Iterable[float], stamp: float | None = None
    ) -> Result:
        self._pipeline.select_target(SelectionRequest(Box(*box)))
        return self.update(image, stamp)

    def update(self, image: ImageArray | Frame, stamp: float | None = None) -> Result:
        seconds, model, frame = stamp or 0.0, self._model, ensure_frame(image)
        image_stamp = FIRST_STAMP + round(seconds * NANOSECONDS_PER_SECOND)
        while self._in_flight and self._in_flight[0][0] <= seconds:
            self._pipeline.add_candidates(*self._in_flight.popleft()[1:])
        label = Box(*next(self._labels))
        if is_visible := label.w >= 1 and label.h >= 1:
            self._last_label = label
        if seconds >= self._detection_seconds:
            self._detection_seconds += model.period_seconds
            candidates = model.simulate_candidates(
                self._last_label, is_visible, frame.size, self._random
            )
            self._in_flight.append((seconds + model.latency_seconds, candidates, image_stamp))
        result = self._pipeline.add_image(frame, image_stamp).result
        if result is None:
            raise BoxError(self._faults[0].detail)
        return result
