"""Scales the track by the known zoom, live and in replay."""

import math
from collections import deque
from typing import NamedTuple

from drci_ros.control.limits import clamp_value
from drci_ros.core.errors import CameraModelError
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.camera_model import CameraModel
from drci_ros.images.frame import Frame
from drci_ros.pipeline.bearings import CameraModelProvider
from drci_ros.pipeline.pipeline import TrackingPipeline, TrackingReport
from drci_ros.pipeline.zoom_verifier import ZoomVerifier

# A zoom that the images do not show within this time is not applied to the track.
MAX_REPORT_LEAD_NANOSECONDS = int(0.6 * NANOSECONDS_PER_SECOND)
# The box of this long ago is the reference. The reports for its image have all arrived.
REFERENCE_AGE_NANOSECONDS = int(1.5 * NANOSECONDS_PER_SECOND)
# The error of a box's size, as a log ratio.
BOX_SIZE_TOLERANCE = 0.1


class _BoxSize(NamedTuple):
    """`log_size` is of the box's mean side, in image widths."""

    stamp: int
    track_id: int
    log_size: float


class TrackScaler:
    """Call `scale_track` before each image, and `add_report` with that image's report."""

    def __init__(self, camera_models: CameraModelProvider, pipeline: TrackingPipeline) -> None:
        self._camera_models = camera_models
        self._pipeline = pipeline
        self._verifier = ZoomVerifier()
        # To which the track is scaled, in image widths; 0 while the zoom is unknown.
        self._focal_length = 0.0
        self._scaled_stamp = 0
        self._is_from_driver = False
        self._box_sizes: deque[_BoxSize] = deque()

    def scale_track(self, frame: Frame, stamp: int) -> None:
        models, frames = self._camera_models, self._pipeline.history.frames
        if not (models.has_zoom_source and frames):
            return
        previous_frame, (width, height) = frames[-1], frame.size
        model = self._get_zoom_model(stamp, frame.size)
        is_from_driver = models.is_driver_zoom_current(stamp)
        # A change of the source or of the resolution is no zoom.
        if not model or is_from_driver != self._is_from_driver or frame.size != previous_frame.size:
            self._focal_length, self._is_from_driver = 0.0, is_from_driver
        if not model:
            return
        if not self._focal_length:
            # A driver's zoom becomes known at its first step, which must be applied too.
            previous_model = self._get_zoom_model(previous_frame.stamp, frame.size)
            self._restart_scale(previous_model if previous_model and is_from_driver else model)
        focal_length = model.focal_length[0] / width
        change = math.log(focal_length / self._focal_length)
        if change and self._verifier.is_zoom_absent(frame, focal_length):
            if abs(stamp - self._scaled_stamp) > MAX_REPORT_LEAD_NANOSECONDS:
                self._restart_scale(model)
            return
        self._focal_length, self._scaled_stamp = focal_length, stamp
        self._verifier.add_frame(frame, stamp, focal_length)
        if change and not is_from_driver:
            change = self._remove_tracked_change(change, stamp)
        if change:
            x, y = model.principal_point
            self._pipeline.apply_zoom(math.exp(change), (x / width, y / height))

    def add_report(self, report: TrackingReport) -> None:
        sizes, frame, result = self._box_sizes, report.stamped_frame, report.result
        if not (self._focal_length and result and result.found):
            sizes.clear()
            return
        if sizes and (sizes[-1].track_id != report.track_id or frame.stamp <= sizes[-1].stamp):
            sizes.clear()
        log_size = math.log(math.sqrt(result.box.w * result.box.h) / frame.size[0])
        sizes.append(_BoxSize(frame.stamp, report.track_id, log_size))
        while frame.stamp - sizes[0].stamp > REFERENCE_AGE_NANOSECONDS:
            sizes.popleft()

    def _get_zoom_model(self, stamp: int, size: tuple[int, int]) -> CameraModel | None:
        """Returns None if the zoom is unknown."""
        try:
            model, follows_zoom = self._camera_models.get_camera_model(stamp, size)
        except CameraModelError:
            return None
        return model if follows_zoom else None

    def _restart_scale(self, model: CameraModel) -> None:
        """Takes `model` as that of the previous frame, and leaves the track unchanged."""
        previous = self._pipeline.history.frames[-1]
        self._focal_length = model.focal_length[0] / model.size[0]
        self._scaled_stamp = previous.stamp
        self._box_sizes.clear()
        self._verifier.clear_references()
        self._verifier.add_frame(previous.frame, previous.stamp, self._focal_length)

    def _remove_tracked_change(self, change: float, stamp: int) -> float:
        """A report can be later than its images, in which the tracker has resized the box itself.

        Returns the part of `change` that the box still lacks. Both are log ratios.
        """
        if not self._box_sizes:
            return change
        reference, newest = self._box_sizes[0], self._box_sizes[-1]
        get_log_focal_length = self._camera_models.reports.get_log_focal_length
        zoom = get_log_focal_length(stamp) - get_log_focal_length(reference.stamp)
        missing_change = zoom - (newest.log_size - reference.log_size)
        if abs(missing_change - change) < BOX_SIZE_TOLERANCE:
            return change
        return clamp_value(missing_change, min(change, 0), max(change, 0))
