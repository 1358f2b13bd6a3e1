"""Detects a go-to in ArduPilot's Guided mode, and keeps our setpoints from cancelling it.

A go-to arrives on another link and leaves the flight mode unchanged. Our next velocity setpoint
erases it without a trace. However, ArduPilot sends POSITION_TARGET_GLOBAL_INT only while it has a
destination, so a very fast stream of it costs nothing until a go-to arrives.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from drci_ros.vehicle.dialect import mav
from drci_ros.vehicle.message_intervals import DEFAULT_RATE

DESTINATION_MESSAGE_ID = mav.MAVLINK_MSG_ID_POSITION_TARGET_GLOBAL_INT
# Every second cycle of ArduPilot's main loop.
DESTINATION_RATE_HZ = 200.0
# The stream is normally silent, so a lost rate request cannot be detected.
RATE_REQUEST_INTERVAL_SECONDS = 2.0
RATE_RESET_COUNT = 3
DESTINATION_FRAME = mav.MAV_FRAME_GLOBAL_INT
DESTINATION_TYPE_MASK = 0b1101_1111_1000
POSITION_IGNORED_MASK = 0b111

# Reports of a destination that our first setpoint replaced can arrive for this long after it.
MAX_ROUND_TRIP_SECONDS = 0.3
# The stream is monitored for this long after each setpoint.
MONITOR_SECONDS = 0.6
# If the reports stop for this long, a setpoint that was in transit has erased the go-to.
MAX_REPORT_GAP_SECONDS = 0.15


class Destination(NamedTuple):
    """Degrees times 10^7, and metres above mean sea level."""

    latitude: int
    longitude: int
    altitude: float


class GoToMonitor:
    """Monitors the autopilot's position target while velocity setpoints are being sent.

    Args:
        request_rate: Called with a message id and a rate in Hz, or DEFAULT_RATE.
        send_destination: Sends the pilot's own destination back to the autopilot.
    """

    def __init__(
        self,
        request_rate: Callable[[int, float], None],
        send_destination: Callable[[Destination], None],
    ) -> None:
        self._request_rate = request_rate
        self._send_destination = send_destination
        self._destination: Destination | None = None
        self._replaced_destination: Destination | None = None
        self._started_at = self._reported_at = self._requested_at = -math.inf
        # Only `run_cycle` changes it, so a go-to that arrives during a process stall is detected.
        self._is_monitoring = False
        # A process that was killed may have left the stream at its fast rate.
        self._pending_reset_count = 1

    def receive_target(self, destination: Destination | None, now: float) -> bool:
        """Returns whether the position target came from someone else during our setpoints.

        Args:
            destination: None if the report does not give it, or was read late.
        """
        is_foreign = self._is_monitoring and now - self._started_at > MAX_ROUND_TRIP_SECONDS
        if destination and not is_foreign:
            self._replaced_destination = destination
        # A destination from before our setpoints is never sent back.
        elif destination and destination != self._replaced_destination:
            self._destination, self._reported_at = destination, now
        return is_foreign

    def restore_default_rate(self) -> None:
        """Call it at shutdown. The fast stream would saturate a serial link in RTL or Auto."""
        if self._is_monitoring:
            self._is_monitoring = False
            self._request_rate(DESTINATION_MESSAGE_ID, DEFAULT_RATE)

    def run_cycle(self, is_guided: bool, setpoint_sent_at: float, now: float) -> None:
        is_monitoring = is_guided and now - setpoint_sent_at <= MONITOR_SECONDS
        if is_monitoring != self._is_monitoring:
            self._is_monitoring, self._started_at, self._destination = is_monitoring, now, None
            self._requested_at, self._pending_reset_count = -math.inf, RATE_RESET_COUNT
        if self._destination and now - self._reported_at > MAX_REPORT_GAP_SECONDS:
            if self._reported_at - setpoint_sent_at < MAX_ROUND_TRIP_SECONDS:
                self._send_destination(self._destination)
            self._replaced_destination, self._destination = self._destination, None
        if self._pending_reset_count and now - self._requested_at >= RATE_REQUEST_INTERVAL_SECONDS:
            self._pending_reset_count -= not is_monitoring
            self._requested_at = now
            rate_hz = DESTINATION_RATE_HZ if is_monitoring else DEFAULT_RATE
            self._request_rate(DESTINATION_MESSAGE_ID, rate_hz)
