"""Reports the target's box to the ground station."""

import math

from drci_ros.mavlink.tracker_snapshot import TrackerSnapshot
from drci_ros.vehicle.dialect import MavlinkMessage, SendCallback, mav

DEFAULT_STATUS_INTERVAL_SECONDS = 0.2
MIN_STATUS_INTERVAL_SECONDS = 0.02
# A status that clears the box is repeated in case one is lost.
STATUS_REPEAT_COUNT = 5

IDLE_STATUS = mav.CAMERA_TRACKING_STATUS_FLAGS_IDLE
ACTIVE_STATUS = mav.CAMERA_TRACKING_STATUS_FLAGS_ACTIVE
# QGroundControl 5.2 answers a status without the active flag with a stop command, which would end
# the search for a lost target.
LOST_STATUS = ACTIVE_STATUS | mav.CAMERA_TRACKING_STATUS_FLAGS_COASTING


def convert_requested_interval(microseconds: float) -> float:
    """Returns seconds. A negative interval disables the stream, and zero selects the default."""
    if microseconds < 0:
        return math.inf
    return max(microseconds / 1e6 or DEFAULT_STATUS_INTERVAL_SECONDS, MIN_STATUS_INTERVAL_SECONDS)


class TrackingStatusSender:
    """Streams the target's box as CAMERA_TRACKING_IMAGE_STATUS.

    QGroundControl does not always request the stream. Without a request, it therefore runs while
    there is a box, and for STATUS_REPEAT_COUNT messages after each change of the status.
    """

    def __init__(self, snapshot: TrackerSnapshot, send_message: SendCallback) -> None:
        self._snapshot = snapshot
        self._send_message = send_message
        # None if no interval was requested, and infinite if the stream was disabled.
        self._requested_interval_seconds: float | None = None
        self._sent_at = -math.inf
        self._sent_status = IDLE_STATUS
        self._remaining_repeat_count = 0

    def set_interval(self, microseconds: float) -> None:
        self._requested_interval_seconds = convert_requested_interval(microseconds)

    def resume_stream(self) -> None:
        """QGroundControl disables the stream at each stop, and may not enable it again."""
        if self._requested_interval_seconds == math.inf:
            self._requested_interval_seconds = None

    def run_cycle(self, now: float) -> None:
        interval_seconds = self._requested_interval_seconds or DEFAULT_STATUS_INTERVAL_SECONDS
        if interval_seconds == math.inf:
            return
        status = self._get_status(now)
        if has_changed := status != self._sent_status:
            self._sent_status, self._remaining_repeat_count = status, STATUS_REPEAT_COUNT
        is_needed = (
            status == ACTIVE_STATUS
            or self._remaining_repeat_count
            or self._requested_interval_seconds
        )
        # The removal of the box is sent at once.
        is_urgent = has_changed and status != ACTIVE_STATUS
        if is_urgent or (is_needed and now - self._sent_at >= interval_seconds):
            self._sent_at = now
            self._remaining_repeat_count = max(self._remaining_repeat_count - 1, 0)
            self._send_message(self.build_status(now))

    def build_status(self, now: float) -> MavlinkMessage:
        status = self._get_status(now)
        # Also after a point selection, because QGroundControl reads the corners only in this mode.
        mode, target_data = mav.CAMERA_TRACKING_MODE_RECTANGLE, 0
        if box := self._snapshot.get_normalised_box(now):
            target_data = mav.CAMERA_TRACKING_TARGET_DATA_IN_STATUS
            unclipped = (*box.centre, box.w / 2, box.x, box.y, box.x + box.w, box.y + box.h)
            coordinates = [max(0.0, min(coordinate, 1.0)) for coordinate in unclipped]
        elif status == LOST_STATUS:
            # QGroundControl 5.1 draws every active status. An empty rectangle is invisible.
            coordinates = [0.0] * 7
        else:
            mode, coordinates = mav.CAMERA_TRACKING_MODE_NONE, [math.nan] * 7
        return mav.MAVLink_camera_tracking_image_status_message(
            status, mode, target_data, *coordinates
        )

    def _get_status(self, now: float) -> int:
        if self._snapshot.has_box(now):
            return int(ACTIVE_STATUS)
        return int(LOST_STATUS if self._snapshot.has_target else IDLE_STATUS)
