"""A mock zoom camera: a MAVLink camera, or one of ArduPilot's camera drivers if `component` is 1.

ArduPilot sends neither message by default. Its CAMERA_FOV_STATUS has the constant CAM1_HFOV, and
its zoom level is linear in the magnification. No message has a camera id.
"""

import math
from collections import deque

from pymavlink.dialects.v20 import common as mav

WIDEST_DEGREES = 70.0
MAX_MAGNIFICATION = 10
MESSAGE_IDS = (mav.MAVLINK_MSG_ID_CAMERA_FOV_STATUS, mav.MAVLINK_MSG_ID_CAMERA_SETTINGS)
INT32_MAX = 2**31 - 1


def compute_field_of_view(magnification):
    """Returns degrees."""
    return math.degrees(2 * math.atan(math.tan(math.radians(WIDEST_DEGREES) / 2) / magnification))


ZOOM_RANGE_SETTINGS = {
    "max_field_of_view": WIDEST_DEGREES,
    "min_field_of_view": compute_field_of_view(MAX_MAGNIFICATION),
}


class MockZoomCamera:
    """Append it to `MockFirmware.cameras`. Its sensor is 4:3.

    Attributes:
        get_magnification: Takes the firmware's time.
        max_rate_hz: Limits the streams and the replies.
        is_silent: Whether its messages are lost.
    """

    def __init__(
        self,
        get_magnification=lambda now: 1.0,
        component=100,
        latency_seconds=0.05,
        max_rate_hz=50,
        supports_intervals=True,
    ):
        self.get_magnification, self.component = get_magnification, component
        self.max_rate_hz, self.is_silent = max_rate_hz, False
        self._latency_seconds, self._supports_intervals = latency_seconds, supports_intervals
        self._intervals = {} if component == 1 else {mav.MAVLINK_MSG_ID_HEARTBEAT: 1.0}
        self._sent_times, self._requested_ids, self._queue = {}, set(), deque()

    def receive_message(self, message, now):
        """Returns whether `message` is a request for one of this camera's messages."""
        if not (
            message.get_type() == "COMMAND_LONG"
            and message.target_component == self.component
            and message.param1 in MESSAGE_IDS
        ):
            return False
        message_id = int(message.param1)
        if message.command == mav.MAV_CMD_REQUEST_MESSAGE:
            self._requested_ids.add(message_id)
        elif message.command == mav.MAV_CMD_SET_MESSAGE_INTERVAL and self._supports_intervals:
            self._intervals[message_id] = message.param2 / 1e6 if message.param2 > 0 else math.inf
        return True

    def run_cycle(self, now):
        for message_id in self._intervals.keys() | self._requested_ids:
            interval = 0 if message_id in self._requested_ids else self._intervals[message_id]
            elapsed_seconds = now - self._sent_times.get(message_id, -1e9)
            if elapsed_seconds >= max(interval, 1 / self.max_rate_hz) - 1e-6:
                self._sent_times[message_id] = now
                self._requested_ids.discard(message_id)
                message = self._build_message(message_id, now)
                self._queue.append((now + self._latency_seconds, message))
        messages = []
        while self._queue and self._queue[0][0] <= now + 1e-6:
            messages.append(self._queue.popleft()[1])
        return [] if self.is_silent else messages

    def _build_message(self, message_id, now):
        boot_ms, magnification = int(now * 1000) % 2**32, self.get_magnification(now)
        if message_id == mav.MAVLINK_MSG_ID_HEARTBEAT:
            return mav.MAVLink_heartbeat_message(
                mav.MAV_TYPE_CAMERA, mav.MAV_AUTOPILOT_INVALID, 0, 0, 4, 3
            )
        if message_id == mav.MAVLINK_MSG_ID_CAMERA_SETTINGS:
            level = 100 * (magnification - 1) / (MAX_MAGNIFICATION - 1)
            return mav.MAVLink_camera_settings_message(boot_ms, 1, level, math.nan)
        if self.component == 1:
            magnification = 1
        angles = compute_field_of_view(magnification), compute_field_of_view(magnification * 4 / 3)
        return mav.MAVLink_camera_fov_status_message(
            boot_ms, *[INT32_MAX] * 6, [1, 0, 0, 0], *angles
        )
