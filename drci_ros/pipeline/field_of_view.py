"""A camera's reported field of view, at the time of each image. Stamps are in nanoseconds."""

import math
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from drci_ros.core.errors import CameraModelError
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.camera_model import CameraModel

REPORT_BUFFER_LENGTH = 128
# Longer than the period of a camera that reports at 1 Hz.
REPORT_TIMEOUT_NANOSECONDS = int(1.3 * NANOSECONDS_PER_SECOND)
# Reports that arrive in a burst give no usable rate.
MIN_RATE_INTERVAL_NANOSECONDS = NANOSECONDS_PER_SECOND // 50
MAX_EXTRAPOLATION_NANOSECONDS = NANOSECONDS_PER_SECOND // 2
# A smaller relative change is noise, which would rebuild the camera model for every image.
MIN_FOCAL_LENGTH_CHANGE = 0.003
FIELD_OF_VIEW_LIMITS_RADIANS = (math.radians(0.05), math.radians(170))
ASPECT_RATIO_TOLERANCE = 1.05
CALIBRATION_FIT_ITERATION_COUNT = 6


class FieldOfView(NamedTuple):
    """In radians. `vertical` is 0 if it is unknown."""

    horizontal: float
    vertical: float = 0.0

    def build_camera_model(
        self, size: tuple[int, int], calibration: CameraModel | None
    ) -> CameraModel:
        """Assumes that an image of `size` is the largest centred crop of the camera's view.

        Only the focal length of `calibration` is replaced.
        """
        # The image may be rotated by 90 degrees.
        axis, angle = int(size[1] > size[0]), self.horizontal
        # The ratio of the angles is a lower bound on the view's aspect ratio, even if the camera
        # scales the angle and not its tangent.
        if 0 < self.vertical * ASPECT_RATIO_TOLERANCE * max(size) / min(size) < angle:
            axis, angle = 1 - axis, self.vertical
        focal_length = size[axis] / 2 / math.tan(angle / 2)
        if calibration:
            with suppress(CameraModelError):
                return _fit_calibration(calibration, axis, angle, focal_length)
        return CameraModel(size, (focal_length, focal_length), (size[0] / 2, size[1] / 2))


class FieldOfViewHistory:
    """Interpolates between reports, which are slower than the images."""

    def __init__(self) -> None:
        self._stamps: deque[int] = deque(maxlen=REPORT_BUFFER_LENGTH)
        # Of the focal length in half image widths. A zoom is roughly linear in this quantity.
        self._log_focal_lengths: deque[float] = deque(maxlen=REPORT_BUFFER_LENGTH)
        self._height_ratio = 0.0

    @property
    def has_reports(self) -> bool:
        return bool(self._stamps)

    def add_report(self, field_of_view: FieldOfView, stamp: int) -> None:
        """Ignores an implausible angle. `stamp` is that of an image with `field_of_view`."""
        min_angle, max_angle = FIELD_OF_VIEW_LIMITS_RADIANS
        horizontal, vertical = field_of_view
        if not min_angle <= horizontal <= max_angle:
            return
        stamps, values = self._stamps, self._log_focal_lengths
        if stamps and abs(stamp - stamps[-1]) >= REPORT_TIMEOUT_NANOSECONDS:
            stamps.clear()
            values.clear()
        value = -math.log(math.tan(horizontal / 2))
        if values and abs(value - values[-1]) < MIN_FOCAL_LENGTH_CHANGE:
            value = values[-1]
        else:
            is_valid = min_angle <= vertical <= max_angle
            self._height_ratio = math.tan(vertical / 2) * math.exp(value) if is_valid else 0.0
        if stamps and stamp - stamps[-1] < MIN_RATE_INTERVAL_NANOSECONDS:
            values[-1] = value
        else:
            stamps.append(stamp)
            values.append(value)

    def is_current(self, stamp: int) -> bool:
        """Whether the reports cover the image with `stamp`."""
        stamps, timeout = self._stamps, REPORT_TIMEOUT_NANOSECONDS
        return bool(stamps) and stamps[0] - timeout < stamp < stamps[-1] + timeout

    def get_field_of_view(self, stamp: int) -> FieldOfView:
        """Valid only if `has_reports`."""
        tangent = math.exp(-self.get_log_focal_length(stamp))
        return FieldOfView(2 * math.atan(tangent), 2 * math.atan(tangent * self._height_ratio))

    def get_log_focal_length(self, stamp: int) -> float:
        """Valid only if `has_reports`. Returns the last report's value once they have stopped."""
        stamps, values = self._stamps, self._log_focal_lengths
        if not self.is_current(stamp):
            return values[-1]
        if stamp >= stamps[-1]:
            return values[-1] + self._extrapolate_change(stamp - stamps[-1])
        for index in range(len(stamps) - 2, -1, -1):
            if stamps[index] <= stamp:
                fraction = (stamp - stamps[index]) / (stamps[index + 1] - stamps[index])
                return values[index] + fraction * (values[index + 1] - values[index])
        return values[0]

    def _extrapolate_change(self, elapsed_nanoseconds: int) -> float:
        """Uses the median of 0 and the last two rates, so that a step is not continued."""
        stamps, values = self._stamps, self._log_focal_lengths
        if len(stamps) < 3 or values[-1] == values[-2]:
            return 0.0
        rates = [(values[i] - values[i - 1]) / (stamps[i] - stamps[i - 1]) for i in (-1, -2)]
        max_nanoseconds = min(stamps[-1] - stamps[-3], MAX_EXTRAPOLATION_NANOSECONDS)
        return sorted([0.0, *rates])[1] * min(elapsed_nanoseconds, max_nanoseconds)


def _fit_calibration(
    model: CameraModel, axis: int, angle: float, pinhole_focal_length: float
) -> CameraModel:
    """Scales the focal length until the image spans `angle` on `axis`. Raises CameraModelError."""
    # Starts from the longer focal length, at which the distortion is invertible.
    factor = max(pinhole_focal_length / model.focal_length[axis], 1)
    for _ in range(CALIBRATION_FIT_ITERATION_COUNT):
        fx, fy = model.focal_length
        model = replace(model, focal_length=(fx * factor, fy * factor))
        x, y = model.principal_point
        edges = ((x, 0), (x, model.size[1])) if axis else ((0, y), (model.size[0], y))
        rays = [model.unproject_pixel(*edge) for edge in edges]
        factor = sum(abs(math.atan2(ray[axis], ray[2])) for ray in rays) / angle
    return model
