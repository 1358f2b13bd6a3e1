"""Compares initialisation from a click with the labelled box and with fixed-size squares."""

import zlib
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box, Point
from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.evaluation.benchmark_summary import compare_trackers
from drci_ros.evaluation.runs import ArrayTracker
from drci_ros.tracking.result import Result
from drci_ros.tracking.tracker import Tracker

# The standard deviation of a click around the labelled centre, relative to the width and height.
CLICK_JITTER_FRACTION = 0.1
SQUARE_SIDES_PIXELS = (24, 32, 48, 64, 96)


class ClickAccuracy(NamedTuple):
    """The AUC for each way of initialising. `square_aucs` is keyed by side length in pixels."""

    box_auc: float
    click_auc: float
    square_aucs: dict[int, float]


def measure_click_accuracy(
    create_tracker: Callable[[], Tracker],
    sequences: Iterable[LabelledSequence],
    start_count: int = 4,
    square_sides: Collection[int] = SQUARE_SIDES_PIXELS,
    seed: int = 0,
) -> ClickAccuracy:
    """Tracks from boxes, clicks, and squares centred on the same clicks. Raises DrciError."""
    trackers: dict[str, ArrayTracker] = {
        "box": create_tracker(),
        "click": _ClickInitialisedTracker(create_tracker(), seed),
    }
    for side in square_sides:
        trackers[str(side)] = _ClickInitialisedTracker(create_tracker(), seed, side)
    summaries = compare_trackers(trackers, sequences, start_count)
    aucs = {name: summary.metrics["auc"] for name, summary in summaries.items()}
    return ClickAccuracy(
        aucs["box"], aucs["click"], {side: aucs[str(side)] for side in square_sides}
    )


def sample_click(box: Box, image_size: tuple[int, int], seed: int = 0) -> Point:
    """Returns a point in the image near the centre of `box`, deterministic in the arguments."""
    generator = np.random.default_rng([seed, zlib.crc32(str(box).encode())])
    point = box.centre + generator.normal(0, CLICK_JITTER_FRACTION, 2) * (box.w, box.h)
    return Point(*point.clip(0, image_size).tolist())


class _ClickInitialisedTracker:
    """Replaces the initial box by a simulated click, or by a square of `square_side` around it."""

    def __init__(self, tracker: Tracker, seed: int, square_side: int | None = None) -> None:
        self._tracker = tracker
        self._seed = seed
        self._square_side = square_side

    def init(self, image: ImageArray, box: Iterable[float], stamp: float | None = None) -> Result:
        point = sample_click(Box(*box), (image.shape[1], image.shape[0]), self._seed)
        if self._square_side is None:
            return self._tracker.init_point(image, point, stamp)
        square = Box.from_centre(*point, self._square_side, self._square_side)
        return self._tracker.init(image, square, stamp)

    def update(self, image: ImageArray, stamp: float | None = None) -> Result:
        return self._tracker.update(image, stamp)
