"""Starts a track on a past frame, and tracks it to the newest one."""

from collections.abc import Sequence
from itertools import pairwise

from drci_ros.core.boxes import Point, TargetSelection, clip_box_to_image, validate_point_in_image
from drci_ros.core.errors import BoxError
from drci_ros.core.faults import FaultCode
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.pipeline.frame_history import (
    STAMP_TOLERANCE_NANOSECONDS,
    FrameHistory,
    StampedFrame,
    sample_frames,
)
from drci_ros.tracking.result import Result
from drci_ros.tracking.tracker import Tracker
from drci_ros.tracking.zoom import Zoom

MIN_DOWNSCALED_BOX_SIDE_PIXELS = 2
# Catching up delays live frames, so a longer history is subsampled.
MAX_CATCH_UP_FRAME_COUNT = 32


def track_selection(
    tracker: Tracker, selection: TargetSelection, frames: Sequence[StampedFrame]
) -> list[Result]:
    """Initialises `tracker` on the first of `frames`, and returns each frame's result.

    Raises BoxError or ModelError. The tracker then keeps its target.
    """
    results = [_initialise_tracker(tracker, selection, frames[0])]
    for previous, current in pairwise(frames):
        previous.frame.release_decoded_pixels()
        results.append(update_tracker(tracker, previous, current))
    return results


def update_tracker(tracker: Tracker, previous: StampedFrame, current: StampedFrame) -> Result:
    """Tracks from `previous` to `current`, through any known zoom between them."""
    if current.zoom.factor != previous.zoom.factor:
        factor = current.zoom.factor / previous.zoom.factor
        tracker.apply_zoom(Zoom(factor, current.zoom.principal_point))
    return tracker.update(current.frame, current.stamp_seconds)


def restrict_to_image(selection: TargetSelection, size: tuple[int, int]) -> TargetSelection:
    """Clips a box to an image of `size`. Raises BoxError if `selection` is outside the image."""
    if isinstance(selection, Point):
        return validate_point_in_image(selection, size)
    return clip_box_to_image(selection, size)


def extend_frames(
    history: FrameHistory, earlier_frames: Sequence[StampedFrame]
) -> list[StampedFrame]:
    """Returns `earlier_frames`, continued to the newest frame; empty if there are none."""
    if not earlier_frames:
        return []
    last, frames = earlier_frames[-1], history.frames
    later_frames = [entry for entry in frames if entry.stamp > last.stamp]
    if not later_frames and frames[-1].frame is not last.frame:
        later_frames = frames[-1:]
    return [*earlier_frames, *sample_frames(later_frames, MAX_CATCH_UP_FRAME_COUNT)]


def find_frames(
    history: FrameHistory, stamp: int, is_before_images: bool = False
) -> list[StampedFrame]:
    """Returns the frames from that of `stamp` to the newest. Raises BoxError."""
    newest = history.frames[-1]
    if not stamp or not newest.stamp:
        return [newest]
    frames = history.get_frames_since(stamp)
    if abs(frames[0].stamp - stamp) <= STAMP_TOLERANCE_NANOSECONDS:
        return sample_frames(frames, MAX_CATCH_UP_FRAME_COUNT)
    if is_before_images:
        return [newest]
    age_seconds = (newest.stamp - stamp) / NANOSECONDS_PER_SECOND
    if age_seconds < 0:
        raise BoxError(
            f"its stamp is {-age_seconds:.1f} s ahead of the images; copy the image's stamp, "
            "or send zero for the newest frame",
            code=FaultCode.SELECTION_STAMP_IN_FUTURE,
        )
    raise BoxError(
        f"its stamp is {age_seconds:.1f} s old, and the history has no frame from then: "
        "it never arrived, or is older than history_seconds",
        code=FaultCode.SELECTION_STAMP_NOT_IN_HISTORY,
    )


def _initialise_tracker(
    tracker: Tracker, selection: TargetSelection, stamped_frame: StampedFrame
) -> Result:
    frame, camera_size = stamped_frame.frame, stamped_frame.size
    scaled = restrict_to_image(selection, camera_size).scale_to_resolution(camera_size, frame.size)
    if isinstance(scaled, Point):
        return tracker.init_point(frame, scaled, stamped_frame.stamp_seconds)
    if stamped_frame.is_downscaled and min(scaled.w, scaled.h) < MIN_DOWNSCALED_BOX_SIDE_PIXELS:
        raise BoxError(
            f"the box {selection} is too small for its frame, which the history downscaled to "
            f"{frame.width}x{frame.height}; select it in a newer frame, or raise "
            "history_megabytes",
            code=FaultCode.BOX_TOO_SMALL,
        )
    return tracker.init(frame, scaled, stamped_frame.stamp_seconds)
