"""Reports the target's position on the ground to a ground station that requests it."""

import math

from drci_ros.control.estimates import CHI_SQUARED_95, ErrorEllipse, TargetEstimate
from drci_ros.core.geodesy import DEGREES_SCALE
from drci_ros.core.rotations import Vector3
from drci_ros.core.time import Watchdog
from drci_ros.mavlink.tracking_status import ACTIVE_STATUS, convert_requested_interval
from drci_ros.vehicle.dialect import MavlinkMessage, SendCallback, mav
from drci_ros.vehicle.received_message import ReceivedMessage

# The locator and its telemetry start only on request, so the reply to a single request is late.
REQUEST_TIMEOUT_SECONDS = 5.0
GLOBAL_POSITION_TIMEOUT_SECONDS = 1.5
# The course is unknown unless the speed exceeds this many standard deviations.
MIN_COURSE_SIGNIFICANCE = 2.0


class GeoStatusSender:
    """Sends CAMERA_TRACKING_GEO_STATUS for a new estimate with a fix, and otherwise nothing.

    Args:
        rate_hz: The rate until a ground station requests another; 0 for no stream.
    """

    def __init__(self, rate_hz: float, send_message: SendCallback) -> None:
        self._send_message = send_message
        self._interval_seconds = 1 / rate_hz if rate_hz else math.inf
        self._due_at = -math.inf
        self._request_watchdog = Watchdog(REQUEST_TIMEOUT_SECONDS)
        self._is_reply_pending = False
        self._global_position: ReceivedMessage | None = None
        self._global_position_watchdog = Watchdog(GLOBAL_POSITION_TIMEOUT_SECONDS)

    def is_requested(self, now: float) -> bool:
        """Returns whether `send_estimate` must be called."""
        return self._interval_seconds < math.inf or self._request_watchdog.is_fresh(now)

    def set_interval(self, microseconds: float) -> None:
        self._interval_seconds, self._due_at = convert_requested_interval(microseconds), -math.inf

    def request_message(self, now: float) -> None:
        self._request_watchdog.feed(now)
        self._is_reply_pending = True

    def receive_global_position(self, position: ReceivedMessage, now: float) -> None:
        """Handles GLOBAL_POSITION_INT, which gives home's altitude above mean sea level."""
        self._global_position = position
        self._global_position_watchdog.feed(now)

    def send_estimate(
        self, estimate: TargetEstimate, vehicle_position: Vector3, now: float
    ) -> None:
        """Sends the status if it is due. `vehicle_position` is in the estimate's frame."""
        is_reply = self._is_reply_pending and self._request_watchdog.is_fresh(now)
        is_due = self._interval_seconds < math.inf and now >= self._due_at
        if estimate.fix and (is_reply or is_due):
            self._is_reply_pending = False
            if is_due:
                # Estimates are not in step with the interval, so a late one shortens the next wait.
                interval = self._interval_seconds
                self._due_at = max(self._due_at + interval, now + interval / 2)
            self._send_message(self._build_status(estimate, vehicle_position, now))

    def _build_status(
        self, estimate: TargetEstimate, vehicle_position: Vector3, now: float
    ) -> MavlinkMessage:
        position, velocity, fix = estimate
        assert fix
        home_altitude = math.nan
        if self._global_position and self._global_position_watchdog.is_fresh(now):
            home_altitude = (self._global_position.alt - self._global_position.relative_alt) / 1000
        east, north, up = velocity.mean
        speed, speed_error = math.hypot(east, north), _compute_max_error(velocity.covariance)
        has_course = speed > MIN_COURSE_SIGNIFICANCE * speed_error
        return mav.MAVLink_camera_tracking_geo_status_message(
            tracking_status=ACTIVE_STATUS,
            lat=round(fix.latitude * DEGREES_SCALE),
            lon=round(fix.longitude * DEGREES_SCALE),
            alt=home_altitude + position.mean[2],
            h_acc=_compute_max_error(fix.covariance),
            v_acc=math.sqrt(fix.covariance[8]),
            vel_n=north,
            vel_e=east,
            vel_d=0.0 - up,
            vel_acc=speed_error,
            dist=math.dist(position.mean, vehicle_position),
            hdg=math.atan2(east, north) % math.tau if has_course else math.nan,
            hdg_acc=speed_error / speed if has_course else math.nan,
        )


def _compute_max_error(covariance: tuple[float, ...]) -> float:
    """Returns the standard deviation in the horizontal direction in which it is largest."""
    return ErrorEllipse.from_covariance(covariance).semi_major_axis / math.sqrt(CHI_SQUARED_95)
