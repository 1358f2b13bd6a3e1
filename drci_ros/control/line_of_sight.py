"""The target's direction in the world frame, compensated for the camera's latency."""

import math

from drci_ros.control.latency import LatencyEstimator
from drci_ros.control.settings import (
    MAX_CAMERA_DELAY_SECONDS,
    MIN_CAMERA_DELAY_SECONDS,
    LineOfSightSettings,
    MountSettings,
)
from drci_ros.control.state_history import AttitudeHistory
from drci_ros.control.velocity_filter import ConstantVelocityFilter
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.rotations import Vector3, convert_optical_to_body
from drci_ros.core.time import ClockReading, Watchdog

# A measured latency replaces the current one only if they differ by more than this.
LATENCY_TOLERANCE_SECONDS = 0.025

# Bearing validation and filtering
MAX_STAMP_AGE_SECONDS = 0.6
MAX_STAMP_LEAD_SECONDS = 0.1
# Outside this range of a stamp's age, no latency makes it valid.
MIN_MEASURABLE_AGE_SECONDS = -MAX_STAMP_LEAD_SECONDS - MAX_CAMERA_DELAY_SECONDS
MAX_MEASURABLE_AGE_SECONDS = MAX_STAMP_AGE_SECONDS - MIN_CAMERA_DELAY_SECONDS
MAX_FRAMES_WITHOUT_BEARING = 2
DIRECTION_TIME_CONSTANTS_SECONDS = (0.03, 0.12)
# The video counts as frozen if the camera rotates further than this while the bearing is constant.
MAX_FROZEN_ROTATION_RADIANS = math.radians(0.5)

# The texts are short because the pilot receives them in a 50-character STATUSTEXT.
NO_TARGET = Fault(FaultCode.NO_TARGET, "no target in view")
NO_BEARINGS = Fault(FaultCode.NO_BEARINGS, "no camera_info or field_of_view")
VIDEO_FROZEN = Fault(FaultCode.VIDEO_FROZEN, "video is frozen")
DETECTION_TIMEOUT = Fault(FaultCode.DETECTION_TIMEOUT, "detections have stopped")


class LineOfSightEstimator:
    """Rotates each bearing by the camera's attitude at capture time, and filters the result.

    Attributes:
        delay_seconds: The latency in use: the configured one, until a measurement differs from it.
        measured_delay_seconds: The latest measured latency; None before the first measurement.
        is_bearing_repeated: Whether the last two bearings were identical, as for a frozen video.
    """

    def __init__(self, attitudes: AttitudeHistory, delay_seconds: float) -> None:
        self.attitudes = attitudes
        self.delay_seconds = self._configured_delay_seconds = delay_seconds
        self.measured_delay_seconds: float | None = None
        self.track_id: str | None = None
        self.is_bearing_repeated = False
        self._latency_estimator = LatencyEstimator(attitudes)
        self._bearing_watchdog = Watchdog()
        self._fault: Fault | None = NO_TARGET
        self._frames_without_bearing = 0
        self._filter: ConstantVelocityFilter | None = None
        self._bearing_stamp = self._loss_stamp = -math.inf
        # The last bearing, and its world-frame direction when that value first arrived.
        self._last_bearing = self._initial_direction = (0.0, 0.0, 0.0)

    @classmethod
    def from_settings(
        cls, settings: LineOfSightSettings, mount: MountSettings | None = None
    ) -> "LineOfSightEstimator":
        """Without `mount`, the camera is on a gimbal."""
        attitudes = AttitudeHistory(settings.inverted, mount.fixed_mount_pitch if mount else None)
        return cls(attitudes, settings.camera_delay)

    @property
    def direction_filter(self) -> ConstantVelocityFilter:
        """The filter of the world-frame unit vector. Valid only if `get_fault` returns None."""
        assert self._filter
        return self._filter

    def update_settings(self, settings: LineOfSightSettings) -> None:
        """A new `camera_delay` replaces the measured one, until the next measurement."""
        if (delay_seconds := settings.camera_delay) != self._configured_delay_seconds:
            # A reset of the filter would stop the gimbal until the next bearing.
            if self._filter:
                self._filter.shift_time(self.delay_seconds - delay_seconds)
            self.delay_seconds = self._configured_delay_seconds = delay_seconds

    def add_bearing(self, stamp: float, bearing: Vector3, now: ClockReading) -> None:
        """Adds a unit vector in the optical frame. A zero `stamp` means `now`."""
        self._frames_without_bearing = 0
        stamp, norm = stamp or now.ros_seconds, math.hypot(*bearing)
        age_seconds = now.ros_seconds - stamp
        if not MIN_MEASURABLE_AGE_SECONDS < age_seconds < MAX_MEASURABLE_AGE_SECONDS:
            self._set_fault(_build_stamp_fault(age_seconds))
        elif not 0.5 < norm < 2:
            detail = "a bearing is not a unit vector"
            self._set_fault(Fault(FaultCode.BEARING_NOT_NORMALISED, detail))
        elif not self._is_out_of_order(stamp):
            is_fresh = self._bearing_watchdog.is_fresh(now.monotonic_seconds)
            if not (is_fresh and 0 < stamp - self._bearing_stamp < MAX_STAMP_AGE_SECONDS):
                self._reset_filters()
            self._bearing_watchdog.feed(now.monotonic_seconds)
            self._bearing_stamp = stamp
            forward, left, up = convert_optical_to_body(bearing)
            bearing = forward / norm, left / norm, up / norm
            # Also while the stamps are out of range: only a measurement shows that they are wrong.
            self._update_delay(stamp, bearing, age_seconds)
            if self._is_age_valid(age_seconds):
                self._update_direction(stamp, bearing)
            else:
                self._fault, self._filter = _build_stamp_fault(age_seconds), None

    def add_tracking_result(self, stamp: float, track_id: str | None, now: ClockReading) -> None:
        """Records a frame's result. `track_id` is None if the target was not found."""
        if track_id is None:
            self._loss_stamp = stamp or now.ros_seconds
            self._frames_without_bearing = 0
            self._set_fault(NO_TARGET)
            return
        self._frames_without_bearing += 1
        if track_id != self.track_id:
            self.track_id = track_id
            self._reset_filters()

    def get_fault(self, now: ClockReading) -> Fault | None:
        """Returns why the direction is unknown, or None if it is known."""
        if not self._bearing_watchdog.is_fresh(now.monotonic_seconds):
            if self._frames_without_bearing > MAX_FRAMES_WITHOUT_BEARING:
                return NO_BEARINGS
            return self._fault or DETECTION_TIMEOUT
        return self._fault or (None if self._filter else NO_TARGET)

    def _is_out_of_order(self, stamp: float) -> bool:
        """Bearings and results use separate topics, so a bearing can arrive after a later loss."""
        return 0 <= max(self._loss_stamp, self._bearing_stamp) - stamp < MAX_STAMP_AGE_SECONDS

    def _reset_filters(self) -> None:
        self._filter = None
        self._latency_estimator.clear_samples()

    def _set_fault(self, fault: Fault) -> None:
        self._fault = fault
        self._reset_filters()

    def _is_age_valid(self, stamp_age_seconds: float) -> bool:
        """Whether the frame is recent, and its capture time is not in the future."""
        capture_age_seconds = stamp_age_seconds + self.delay_seconds
        is_recent = min(stamp_age_seconds, capture_age_seconds) < MAX_STAMP_AGE_SECONDS
        return is_recent and capture_age_seconds > -MAX_STAMP_LEAD_SECONDS

    def _update_delay(self, stamp: float, bearing: Vector3, age_seconds: float) -> None:
        estimator = self._latency_estimator
        latency = estimator.update_estimate(stamp, bearing, age_seconds, self.delay_seconds)
        if latency is not None:
            self.measured_delay_seconds = latency
            if abs(latency - self.delay_seconds) > LATENCY_TOLERANCE_SECONDS:
                self.delay_seconds, self._filter = latency, None
        if age_seconds + self.delay_seconds <= -MAX_STAMP_LEAD_SECONDS:
            # The measurement is obsolete: the driver's stamps are no longer early.
            self.delay_seconds, self._filter = self._configured_delay_seconds, None

    def _update_direction(self, stamp: float, bearing: Vector3) -> None:
        """`bearing` is a unit vector in the camera's body axes."""
        self._fault = None
        capture_time = stamp - self.delay_seconds
        (direction,) = self.attitudes.rotate_to_world(capture_time, (bearing,))
        self.is_bearing_repeated = bearing == self._last_bearing
        if not self.is_bearing_repeated:
            self._last_bearing, self._initial_direction = bearing, direction
        if math.dist(direction, self._initial_direction) > MAX_FROZEN_ROTATION_RADIANS:
            self._set_fault(VIDEO_FROZEN)
        elif self._filter:
            self._filter.add_measurement(capture_time, direction)
        else:
            self._filter = ConstantVelocityFilter(
                capture_time, direction, DIRECTION_TIME_CONSTANTS_SECONDS
            )


def _build_stamp_fault(age_seconds: float) -> Fault:
    detail = f"images are stamped {age_seconds:.1f} s ago"
    return Fault(FaultCode.BEARING_STAMP_OUT_OF_RANGE, detail)
