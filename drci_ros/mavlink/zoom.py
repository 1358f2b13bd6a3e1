"""Requests and receives the field of view of a zoom camera. See docs/zoom.md."""

import math
from typing import NamedTuple

from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import Watchdog
from drci_ros.mavlink.autopilot import AutopilotMonitor
from drci_ros.mavlink.commands import build_command_message
from drci_ros.mavlink.settings import MavlinkSettings
from drci_ros.vehicle.dialect import ComponentIdentity, SendCallback, WarnCallback, mav
from drci_ros.vehicle.message_intervals import MessageStream
from drci_ros.vehicle.received_message import ReceivedMessage

CAMERA_COMPONENTS = range(mav.MAV_COMP_ID_CAMERA, mav.MAV_COMP_ID_CAMERA6 + 1)
REPORT_RATE_HZ = 10.0
# A camera need not support MAV_CMD_SET_MESSAGE_INTERVAL, so a missing report is also requested.
POLL_INTERVAL_SECONDS = 0.15
# For a camera that has sent no valid report within this time.
BACKOFF_POLL_INTERVAL_SECONDS = 3.0
# ArduPilot sends the levels of all its cameras within this time, and without a camera id.
MAX_BURST_MILLISECONDS = 2
AMBIGUITY_TIMEOUT_SECONDS = 3.0


class ZoomReport(NamedTuple):
    """Angles are in radians, and `vertical` is 0 if unknown.

    Attributes:
        image_time: The monotonic time at which an image with this field of view gets its stamp.
    """

    horizontal: float
    vertical: float
    image_time: float


class ZoomReceiver:
    """Selects one component as the camera, and converts its messages to ZoomReports.

    Attributes:
        stream: The message that has the zoom; None while no camera is selected.
    """

    def __init__(
        self,
        settings: MavlinkSettings,
        monitor: AutopilotMonitor,
        send_message: SendCallback,
        warn: WarnCallback,
    ) -> None:
        self.stream: MessageStream | None = None
        self._settings = settings
        self._monitor = monitor
        self._send_message = send_message
        self._warn = warn
        self._is_enabled = not settings.fixed_lens and settings.zoom_component >= 0
        self._camera_components: set[int] = set()
        self._reports: list[ZoomReport] = []
        self._report_watchdog = Watchdog(BACKOFF_POLL_INTERVAL_SECONDS)
        self._ambiguity_watchdog = Watchdog(AMBIGUITY_TIMEOUT_SECONDS)
        self._polled_at = -math.inf
        self._last_level: tuple[float, float] = (-math.inf, 0.0)
        self._has_nonzero_level = False

    def update_settings(self, settings: MavlinkSettings) -> None:
        self._settings = settings
        # Without `max_field_of_view`, a zoom level can no longer be converted.
        self._select_stream()

    def receive_message(self, message: ReceivedMessage, now: float) -> None:
        """Takes a message from any other component of the vehicle."""
        component = message.sender.component
        if component in CAMERA_COMPONENTS and component not in self._camera_components:
            self._add_camera(component)
        if self.stream != (component, message.type_id):
            return
        if message.type_id == mav.MAVLINK_MSG_ID_CAMERA_SETTINGS:
            horizontal, vertical = self._convert_zoom_level(message, now), 0.0
        else:
            horizontal, vertical = math.radians(message.hfov), math.radians(message.vfov)
        # NaN is the protocol's value for unknown, and 0 is that of an unset field.
        if 0 < horizontal < math.pi:
            self._report_watchdog.feed(now)
            delay_seconds = self._settings.camera_delay - self._settings.zoom_delay
            image_time = now - message.age_seconds + delay_seconds
            vertical = vertical if 0 < vertical < math.pi else 0.0
            self._reports.append(ZoomReport(horizontal, vertical, image_time))

    def pop_reports(self) -> list[ZoomReport]:
        reports, self._reports = self._reports, []
        return reports

    def send_due_requests(self, now: float) -> None:
        """Call it periodically while the autopilot is connected."""
        self._select_stream()
        if self.stream is None:
            return
        watchdog = self._report_watchdog
        interval = (
            POLL_INTERVAL_SECONDS if watchdog.is_fresh(now) else BACKOFF_POLL_INTERVAL_SECONDS
        )
        if now - max(self._polled_at, watchdog.fed_at) > interval:
            self._polled_at = now
            target = ComponentIdentity(self._monitor.autopilot.system, self.stream.component)
            self._send_message(
                build_command_message(target, mav.MAV_CMD_REQUEST_MESSAGE, self.stream.message_id)
            )

    def _add_camera(self, component: int) -> None:
        self._camera_components.add(component)
        self._select_stream()
        if self._is_enabled and not self.stream:
            detail = (
                f"the vehicle has the cameras {sorted(self._camera_components)}, so the zoom is "
                "unknown; set zoom_component to the one that sends the video, or set fixed_lens"
            )
            self._warn(Fault(FaultCode.MULTIPLE_CAMERAS, detail))

    def _select_stream(self) -> None:
        settings, cameras = self._settings, self._camera_components
        component = settings.zoom_component
        if not component and len(cameras) == 1:
            (component,) = cameras
        elif not (component or cameras) and settings.max_field_of_view:
            # ArduPilot reports the zoom level of a camera that does not use MAVLink.
            is_ardupilot = self._monitor.firmware == mav.MAV_AUTOPILOT_ARDUPILOTMEGA
            component = mav.MAV_COMP_ID_AUTOPILOT1 if is_ardupilot else 0
        stream = None
        if self._is_enabled and component:
            # The settings rule out an autopilot's CAMERA_FOV_STATUS.
            has_range = settings.max_field_of_view > 0
            stream = MessageStream(
                component,
                mav.MAVLINK_MSG_ID_CAMERA_SETTINGS
                if has_range
                else mav.MAVLINK_MSG_ID_CAMERA_FOV_STATUS,
            )
        if stream != self.stream:
            self.stream, self._has_nonzero_level = stream, False

    def _convert_zoom_level(self, message: ReceivedMessage, now: float) -> float:
        """Returns the horizontal field of view in radians, or NaN if it is unknown."""
        level = message.zoomLevel
        if not 0 <= level <= 100:
            return math.nan
        previous_milliseconds, previous_level = self._last_level
        self._last_level = message.time_boot_ms, level
        is_burst = abs(message.time_boot_ms - previous_milliseconds) <= MAX_BURST_MILLISECONDS
        is_from_autopilot = message.sender == self._monitor.autopilot
        if is_from_autopilot and is_burst and level != previous_level:
            self._ambiguity_watchdog.feed(now)
            self._reports.clear()
            detail = "the autopilot reports two zoom levels without a camera id; both are ignored"
            self._warn(Fault(FaultCode.MULTIPLE_CAMERAS, detail))
        # Some drivers always send 0, and an omitted extension field is also read as 0.
        self._has_nonzero_level |= level > 0
        if self._ambiguity_watchdog.is_fresh(now) or not self._has_nonzero_level:
            return math.nan
        # MAVLink does not define the scale. In ArduPilot, the focal length is linear in the level.
        shortest, longest = (
            1 / math.tan(math.radians(degrees) / 2)
            for degrees in (self._settings.max_field_of_view, self._settings.min_field_of_view)
        )
        return 2 * math.atan2(1, shortest + (longest - shortest) * level / 100)
