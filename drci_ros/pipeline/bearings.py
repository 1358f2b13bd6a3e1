"""Converts tracked boxes to bearings: unit vectors in the camera's optical frame."""

from collections import deque
from collections.abc import Hashable
from typing import Any

import numpy as np

from drci_ros.core.boxes import Box
from drci_ros.core.errors import CameraModelError
from drci_ros.core.faults import FaultCode
from drci_ros.core.rotations import Vector3
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.camera_model import CameraModel
from drci_ros.pipeline.field_of_view import FieldOfView, FieldOfViewHistory
from drci_ros.pipeline.pipeline import TrackingReport
from drci_ros.pipeline.settings import LensSettings

CAMERA_INFO_BUFFER_LENGTH = 16
# A CameraInfo is current if its stamp is this close to the image's.
MAX_CAMERA_INFO_OFFSET_NANOSECONDS = NANOSECONDS_PER_SECOND


class CameraModelProvider:
    """Provides each image's camera model, from the first of these sources that exists.

    1. A CameraInfo that follows the zoom.
    2. The camera's reported field of view, with the distortion of a constant CameraInfo.
    3. A constant CameraInfo.
    4. The setting `field_of_view`.

    The model is rebuilt only when its source or the image's size changes.
    """

    def __init__(self, settings: LensSettings, is_rectified: bool = False) -> None:
        self.reports = FieldOfViewHistory()
        self._field_of_view = settings.field_of_view
        self._is_rectified = is_rectified
        self._stamped_infos: deque[tuple[int, Any]] = deque(maxlen=CAMERA_INFO_BUFFER_LENGTH)
        self._cache_key: Hashable = None
        self._cached_model: tuple[CameraModel, bool] | None = None
        self._has_reported_zoom = False

    @property
    def has_zoom_source(self) -> bool:
        """Whether the zoom has ever been known."""
        return self._has_reported_zoom or self.reports.has_reports

    def update_settings(self, settings: LensSettings) -> None:
        self._field_of_view, self._cached_model = settings.field_of_view, None

    def add_camera_info(self, info: Any, stamp: int) -> None:
        if self._stamped_infos and not self._has_reported_zoom:
            self._has_reported_zoom = _is_zoom_step(self._stamped_infos[0][1], info)
        self._stamped_infos.appendleft((stamp, info))

    def is_driver_zoom_current(self, stamp: int) -> bool:
        """Whether CameraInfo follows the zoom in the image with `stamp`.

        Drivers publish a calibration file with every image, so a current CameraInfo is not
        sufficient. Its focal length must also have changed once.
        """
        if not self._has_reported_zoom:
            return False
        info_stamp, info = self._find_camera_info(stamp)
        return bool(info.k[0] > 0 and abs(info_stamp - stamp) < MAX_CAMERA_INFO_OFFSET_NANOSECONDS)

    def get_camera_model(self, stamp: int, size: tuple[int, int]) -> tuple[CameraModel, bool]:
        """Returns the model, and whether it follows the lens's zoom. Raises CameraModelError."""
        _, info = self._find_camera_info(stamp)
        is_from_driver, field_of_view = self.is_driver_zoom_current(stamp), None
        if self.reports.has_reports and not is_from_driver:
            field_of_view = self.reports.get_field_of_view(stamp)
        cache_key = size, field_of_view, _get_calibration_key(info)
        if self._cached_model is None or cache_key != self._cache_key:
            self._cached_model = self._build_camera_model(info, size, field_of_view)
            self._cache_key = cache_key
        camera_model, is_calibrated = self._cached_model
        if field_of_view:
            return camera_model, self.reports.is_current(stamp)
        return camera_model, is_calibrated and is_from_driver

    def _find_camera_info(self, stamp: int) -> tuple[int, Any]:
        """While the lens zooms, each frame has its own CameraInfo."""
        return min(self._stamped_infos, key=lambda entry: abs(entry[0] - stamp), default=(0, None))

    def _build_camera_model(
        self, info: Any, size: tuple[int, int], field_of_view: FieldOfView | None
    ) -> tuple[CameraModel, bool]:
        """Returns the model, and whether it is from `info`."""
        calibration = None
        try:
            if info is None:
                raise CameraModelError(
                    "no camera_info has been received", code=FaultCode.NO_CAMERA_INFO
                )
            calibration = CameraModel.from_camera_info(info, size, self._is_rectified)
        except CameraModelError as error:
            if not (self._field_of_view or field_of_view):
                message = f"{error}, and field_of_view is not set"
                raise CameraModelError(message, code=error.code) from error
        if field_of_view:
            return field_of_view.build_camera_model(size, calibration), False
        if calibration:
            return calibration, True
        return CameraModel.from_field_of_view(self._field_of_view, size), False


class BearingCalculator:
    """Computes the bearing of the target's centre.

    While the feed is frozen, the box is not updated, so the bearing repeats exactly. A controller
    that has rotated the camera in the meantime detects the frozen feed from that.
    """

    def __init__(self) -> None:
        self._box: Box | None = None
        self._camera_model: CameraModel | None = None
        self.has_target = False

    def update_target(self, report: TrackingReport) -> None:
        """Call this with every report."""
        result = report.result
        self.has_target = result is not None and result.found
        if result is not None and result.found and not report.is_feed_frozen:
            self._box, self._camera_model = result.box, None

    def compute_bearing(self, camera_model: CameraModel) -> Vector3 | None:
        """Returns None unless the last report found the target. Raises CameraModelError."""
        if not self.has_target or self._box is None:
            return None
        # A zoom must not change the bearing of a frozen image.
        self._camera_model = self._camera_model or camera_model
        return self._camera_model.unproject_pixel(*self._box.centre)


def _is_zoom_step(previous: Any, current: Any) -> bool:
    """Whether two calibrated CameraInfo messages for one image size differ in focal length."""
    has_same_size = (previous.width, previous.height) == (current.width, current.height)
    is_calibrated = previous.k[0] > 0 and current.k[0] > 0
    return bool(has_same_size and is_calibrated and previous.k[0] != current.k[0])


def _get_calibration_key(info: Any) -> Hashable:
    """Returns the fields of a CameraInfo that determine its camera model."""
    if info is None:
        return None
    roi = info.roi
    return (
        (info.width, info.height, info.binning_x, info.binning_y),
        (roi.x_offset, roi.y_offset, roi.width, roi.height),
        info.distortion_model,
        *(np.asarray(values).tobytes() for values in (info.k, info.p, info.d)),
    )
