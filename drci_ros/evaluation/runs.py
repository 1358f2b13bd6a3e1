"""The tracking loop that evaluation, calibration and validation share, and its per-frame output."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray, IntegerArray
from drci_ros.core.errors import BoxError
from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.images.video_file import VideoFile
from drci_ros.tracking.result import Result

# A start is one pass over a sequence, with its own first frame and direction. results.json stores
# these names.
START_NAMES = ("forwards", "backwards", "on from one third", "back from two thirds")
# Trackers alternate in batches of decoded images. Alternating exposes them to the same system
# load, and a large batch keeps the CPU caches warm.
BATCH_SIZE_BYTES = 256 * 2**20

ImageT = TypeVar("ImageT", contravariant=True)
ImageReader = Callable[[range], Iterator[ImageArray]]


class TrackerProtocol(Protocol[ImageT]):
    """The methods of `Tracker` that the tracking loop calls."""

    def init(self, image: ImageT, box: Iterable[float], stamp: float | None = None) -> Result: ...

    def update(self, image: ImageT, stamp: float | None = None) -> Result: ...


ArrayTracker = TrackerProtocol[ImageArray]


class TrackingRun(NamedTuple):
    """One tracker's output, with one row per frame. Unknown values are NaN."""

    boxes: FloatArray
    scores: FloatArray
    found: IntegerArray
    elapsed_seconds: FloatArray

    @classmethod
    def create_empty(cls, frame_count: int) -> "TrackingRun":
        return cls(
            boxes=np.full((frame_count, 4), np.nan),
            scores=np.full(frame_count, np.nan),
            found=np.zeros(frame_count, bool),
            elapsed_seconds=np.full(frame_count, np.nan),
        )

    def select_frames(self, indices: IntegerArray | range) -> "TrackingRun":
        """Returns a copy of the rows that an index array, a range or a mask selects."""
        return TrackingRun(*(column[indices] for column in self))


def track_images(
    tracker: TrackerProtocol[ImageT],
    stamped_images: Iterable[tuple[ImageT, float | None]],
    initial_box: Iterable[float] | None,
) -> Iterator[tuple[Result, float]]:
    """Yields the result and the tracker's elapsed seconds for each (image, stamp) pair.

    The tracker is initialised on the first image with `initial_box`. If that is None, it
    continues with its current target.
    """
    for image, stamp in stamped_images:
        start_time = time.perf_counter()
        if initial_box is None:
            result = tracker.update(image, stamp)
        else:
            result, initial_box = tracker.init(image, initial_box, stamp), None
        yield result, time.perf_counter() - start_time


def track_sequence(
    trackers: Mapping[str, ArrayTracker],
    sequence: LabelledSequence,
    frame_order: range,
    read_images: ImageReader,
) -> dict[str, TrackingRun]:
    """Runs all trackers on the same decoded images, starting on `frame_order[0]`.

    Rows of frames outside `frame_order` stay empty. Raises DrciError.
    """
    runs = {name: TrackingRun.create_empty(len(sequence.ground_truth)) for name in trackers}
    first_index = frame_order[0]
    first_box = sequence.ground_truth[first_index]
    for batch in _batch_images(zip(frame_order, read_images(frame_order), strict=True)):
        initial_box = first_box if first_index in batch else None
        stamps = [abs(index - first_index) / sequence.frame_rate for index in batch]
        for name, run in runs.items():
            stamped_images = zip(batch.values(), stamps, strict=True)
            outputs = track_images(trackers[name], stamped_images, initial_box)
            for index in batch:
                try:
                    result, run.elapsed_seconds[index] = next(outputs)
                except BoxError as error:
                    raise BoxError(f"{sequence.name}, frame {index + 1}: {error}") from error
                run.boxes[index] = first_box if index == first_index else result.box
                run.scores[index], run.found[index] = result.score, result.found
    return runs


def compute_frame_orders(
    can_initialise: IntegerArray, start_count: int = len(START_NAMES)
) -> dict[int, range]:
    """Returns the frame indices of the first `start_count` starts, keyed by start number from 1.

    Each order begins on a frame where `can_initialise` is true; a start with no such frame is
    omitted. One frame can decide a whole run, so averaging four starts reduces the variance.
    """
    indices = range(len(can_initialise))
    frame_orders = (
        indices,
        indices[::-1],
        indices[len(indices) // 3 :],
        indices[: 2 * len(indices) // 3][::-1],
    )
    return {
        start_number: order[can_initialise[order].argmax() :]
        for start_number, order in enumerate(frame_orders[:start_count], start=1)
        if order and can_initialise[order].any()
    }


@contextmanager
def open_image_reader(
    sequence: LabelledSequence, frame_orders: Iterable[range], temporary_directory: Path | None
) -> Iterator[ImageReader]:
    """Yields a function that returns the BGR images of any of `frame_orders`.

    A video cannot be decoded backwards. If an order is reversed, the decoded video is cached in a
    file in `temporary_directory`, or in the system's temporary directory if that is None.
    """

    def decode_images(frame_order: range) -> Iterator[ImageArray]:
        return (frame.to_bgr() for frame in sequence.read_frames(frame_order))

    is_video = isinstance(sequence.frame_source, VideoFile)
    if not is_video or all(order.step > 0 for order in frame_orders):
        yield decode_images
        return
    with TemporaryFile(dir=temporary_directory) as cache_file:
        offsets_and_shapes = []
        for image in decode_images(range(len(sequence.ground_truth))):
            offsets_and_shapes.append((cache_file.tell(), image.shape))
            cache_file.write(image.data)

        def read_cached_images(frame_order: range) -> Iterator[ImageArray]:
            for offset, shape in (offsets_and_shapes[index] for index in frame_order):
                image = np.empty(shape, np.uint8)
                cache_file.seek(offset)
                cache_file.readinto(image.data)
                yield image

        yield read_cached_images


def _batch_images(
    indexed_images: Iterable[tuple[int, ImageArray]],
) -> Iterator[dict[int, ImageArray]]:
    """Yields images by frame index. One dict is reused, so only one batch is in memory."""
    batch, size_bytes = {}, 0
    for index, image in indexed_images:
        batch[index] = image
        size_bytes += image.nbytes
        if size_bytes >= BATCH_SIZE_BYTES:
            yield batch
            batch.clear()
            size_bytes = 0
    yield batch
