"""The MAVLink camera protocol: discovery, and the dispatch of a ground station's commands."""

import math

from drci_ros.mavlink.autopilot import AutopilotMonitor
from drci_ros.mavlink.commands import MavlinkCommand
from drci_ros.mavlink.geo_status import GeoStatusSender
from drci_ros.mavlink.settings import MavlinkSettings
from drci_ros.mavlink.tracker_snapshot import TrackerSnapshot
from drci_ros.mavlink.tracking_commands import TrackingCommandHandler
from drci_ros.mavlink.tracking_status import TrackingStatusSender
from drci_ros.mavlink.video_stream import STREAM_ID, VideoStreamReporter
from drci_ros.mavlink.video_url import parse_video_url
from drci_ros.vehicle.dialect import ComponentIdentity, MavlinkMessage, SendCallback, mav
from drci_ros.vehicle.received_message import ReceivedMessage

HEARTBEAT_INTERVAL_SECONDS = 1.0
VENDOR_NAME = b"drci_ros"
MODEL_NAME = b"DRCI tracker"
CAPABILITY_FLAGS = (
    mav.CAMERA_CAP_FLAGS_HAS_TRACKING_POINT
    | mav.CAMERA_CAP_FLAGS_HAS_TRACKING_RECTANGLE
    # With this flag, and without CAPTURE_VIDEO, QGroundControl 5.1 records its video locally.
    | mav.CAMERA_CAP_FLAGS_HAS_VIDEO_STREAM
    # QGroundControl 5.0 hides the tracking button without a capture flag. The camera always reports
    # video mode, in which it has no photo capability, so QGroundControl requests no photograph.
    | mav.CAMERA_CAP_FLAGS_CAPTURE_IMAGE
)
CAPTURE_COMMANDS = (mav.MAV_CMD_IMAGE_START_CAPTURE, mav.MAV_CMD_VIDEO_START_CAPTURE)
CAPTURE_WARNING = b"Not saved: DRCI tracker takes no photos or video"

# The message that each deprecated request command stands for.
LEGACY_REQUESTS = {
    mav.MAV_CMD_REQUEST_CAMERA_INFORMATION: mav.MAVLINK_MSG_ID_CAMERA_INFORMATION,
    mav.MAV_CMD_REQUEST_CAMERA_SETTINGS: mav.MAVLINK_MSG_ID_CAMERA_SETTINGS,
    mav.MAV_CMD_REQUEST_CAMERA_CAPTURE_STATUS: mav.MAVLINK_MSG_ID_CAMERA_CAPTURE_STATUS,
    mav.MAV_CMD_REQUEST_VIDEO_STREAM_INFORMATION: mav.MAVLINK_MSG_ID_VIDEO_STREAM_INFORMATION,
    mav.MAV_CMD_REQUEST_VIDEO_STREAM_STATUS: mav.MAVLINK_MSG_ID_VIDEO_STREAM_STATUS,
}
STREAM_MESSAGE_IDS = (
    mav.MAVLINK_MSG_ID_VIDEO_STREAM_INFORMATION,
    mav.MAVLINK_MSG_ID_VIDEO_STREAM_STATUS,
)
TRACKING_STATUS_ID = mav.MAVLINK_MSG_ID_CAMERA_TRACKING_IMAGE_STATUS
GEO_STATUS_ID = mav.MAVLINK_MSG_ID_CAMERA_TRACKING_GEO_STATUS
# The index of the parameter that holds the target camera id.
CAMERA_ID_PARAMETER_INDICES = {
    mav.MAV_CMD_CAMERA_TRACK_POINT: 3,
    mav.MAV_CMD_CAMERA_TRACK_RECTANGLE: 4,
    mav.MAV_CMD_CAMERA_STOP_TRACKING: 0,
    mav.MAV_CMD_RESET_CAMERA_SETTINGS: 1,
}


class CameraProtocolServer:
    """Presents this node as a camera: sends its heartbeat, and dispatches commands."""

    def __init__(
        self,
        settings: MavlinkSettings,
        monitor: AutopilotMonitor,
        snapshot: TrackerSnapshot,
        tracking_handler: TrackingCommandHandler,
        geo_status: GeoStatusSender,
        send_message: SendCallback,
        now: float,
    ) -> None:
        self._monitor = monitor
        self._snapshot = snapshot
        self._tracking_handler = tracking_handler
        self._geo_status = geo_status
        self._send_message = send_message
        self._status_sender = TrackingStatusSender(snapshot, send_message)
        address = parse_video_url(settings.video_stream_url)
        self._stream = VideoStreamReporter(address, snapshot, send_message) if address else None
        self._is_always_announced = settings.announce_camera == "always"
        self._is_armed = False
        self._started_at = now
        self._heartbeat_sent_at = -math.inf
        self._heartbeat_identity: ComponentIdentity | None = None

    @property
    def _is_announced(self) -> bool:
        # While there is a target, the operator needs the button that stops tracking.
        return self._is_always_announced or self._is_armed or self._snapshot.has_target

    def receive_autopilot_heartbeat(self, heartbeat: ReceivedMessage) -> None:
        self._is_armed = bool(heartbeat.base_mode & mav.MAV_MODE_FLAG_SAFETY_ARMED)

    def run_cycle(self, now: float) -> None:
        """Sends the heartbeat and the status messages, if they are due. Call it periodically."""
        identity = self._monitor.companion
        is_heartbeat_due = now - self._heartbeat_sent_at >= HEARTBEAT_INTERVAL_SECONDS
        if is_heartbeat_due or identity != self._heartbeat_identity:
            self._heartbeat_sent_at, self._heartbeat_identity = now, identity
            self._send_message(self._build_keepalive())
        self._status_sender.run_cycle(now)
        if self._stream:
            self._stream.run_cycle()

    def receive_command(
        self, command: MavlinkCommand, queue_delay_seconds: float, now: float
    ) -> None:
        """Handles any command on the link, and ignores those for other components."""
        identity = self._monitor.companion
        request = _parse_message_request(command)
        # The only broadcast command that gets a reply is discovery.
        if request and request[0] == mav.MAVLINK_MSG_ID_CAMERA_INFORMATION:
            id_pairs = zip(command.target, identity, strict=True)
            is_addressed = self._is_announced and all(
                target_id in (0, own_id) for target_id, own_id in id_pairs
            )
        else:
            is_addressed = command.target == identity
        if not is_addressed:
            return
        if request:
            result, reply = self._answer_request(*request, now)
        else:
            result, reply = self._execute_command(command, queue_delay_seconds, now), None
        self._send_message(command.build_acknowledgement(result))
        if reply:
            self._send_message(reply)

    def _answer_request(
        self, message_id: float, stream_id: float, now: float
    ) -> tuple[int, MavlinkMessage | None]:
        """Returns the MAV_RESULT, and the requested message if it is available."""
        time_boot_ms = int((now - self._started_at) * 1000) % 2**32
        if message_id == mav.MAVLINK_MSG_ID_CAMERA_INFORMATION:
            reply = self._build_camera_information(time_boot_ms)
        elif message_id == mav.MAVLINK_MSG_ID_CAMERA_SETTINGS:
            reply = mav.MAVLink_camera_settings_message(
                time_boot_ms, mav.CAMERA_MODE_VIDEO, zoomLevel=math.nan, focusLevel=math.nan
            )
        elif message_id == mav.MAVLINK_MSG_ID_CAMERA_CAPTURE_STATUS:
            # Always idle. QGroundControl 5.1 disables its local recording in any other state.
            reply = mav.MAVLink_camera_capture_status_message(time_boot_ms, 0, 0, 0, 0, 0)
        elif message_id == TRACKING_STATUS_ID:
            reply = self._status_sender.build_status(now)
        elif message_id == GEO_STATUS_ID:
            if not self._snapshot.has_box(now):
                return mav.MAV_RESULT_TEMPORARILY_REJECTED, None
            self._geo_status.request_message(now)
            return mav.MAV_RESULT_ACCEPTED, None
        elif self._stream and message_id in STREAM_MESSAGE_IDS and stream_id in (0, STREAM_ID):
            reply = self._stream.build_reply(int(message_id))
        else:
            return mav.MAV_RESULT_DENIED, None
        return mav.MAV_RESULT_ACCEPTED if reply else mav.MAV_RESULT_TEMPORARILY_REJECTED, reply

    def _execute_command(
        self, command: MavlinkCommand, queue_delay_seconds: float, now: float
    ) -> int:
        if command.command_id in CAMERA_ID_PARAMETER_INDICES:
            return self._execute_tracking_command(command, queue_delay_seconds, now)
        if command.command_id in CAPTURE_COMMANDS:
            # Some ground stations do not show a rejection, and the operator would expect a file.
            self._send_message(
                mav.MAVLink_statustext_message(mav.MAV_SEVERITY_WARNING, CAPTURE_WARNING)
            )
        if command.command_id != mav.MAV_CMD_SET_MESSAGE_INTERVAL:
            return int(mav.MAV_RESULT_UNSUPPORTED)
        message_id, microseconds = command.parameters[:2]
        if message_id not in (TRACKING_STATUS_ID, GEO_STATUS_ID) or not math.isfinite(microseconds):
            return int(mav.MAV_RESULT_DENIED)
        sender = self._geo_status if message_id == GEO_STATUS_ID else self._status_sender
        sender.set_interval(microseconds)
        return int(mav.MAV_RESULT_ACCEPTED)

    def _execute_tracking_command(
        self, command: MavlinkCommand, queue_delay_seconds: float, now: float
    ) -> int:
        camera_id = command.parameters[CAMERA_ID_PARAMETER_INDICES[command.command_id]]
        if not math.isnan(camera_id) and camera_id not in (0, self._monitor.companion.component):
            return int(mav.MAV_RESULT_DENIED)
        if command.command_id == mav.MAV_CMD_CAMERA_STOP_TRACKING:
            return self._tracking_handler.stop_tracking()
        # QGroundControl 5.0.0 to 5.0.6 never send a stop command, but they can send a reset.
        if command.command_id == mav.MAV_CMD_RESET_CAMERA_SETTINGS:
            if command.parameters[0] != 1:
                return int(mav.MAV_RESULT_DENIED)
            return self._tracking_handler.stop_tracking()
        result = self._tracking_handler.start_tracking(command, queue_delay_seconds, now)
        if result == mav.MAV_RESULT_ACCEPTED:
            self._status_sender.resume_stream()
        return result

    def _build_keepalive(self) -> MavlinkMessage:
        if self._is_announced:
            return mav.MAVLink_heartbeat_message(
                mav.MAV_TYPE_CAMERA, mav.MAV_AUTOPILOT_INVALID, 0, 0, mav.MAV_STATE_ACTIVE, 3
            )
        # QGroundControl takes any heartbeat from this component id for a camera. A UDP peer still
        # needs a packet, from which it learns this node's address.
        return mav.MAVLink_ping_message(0, 0, *self._monitor.autopilot)

    def _build_camera_information(self, time_boot_ms: int) -> MavlinkMessage:
        return mav.MAVLink_camera_information_message(
            time_boot_ms=time_boot_ms,
            vendor_name=VENDOR_NAME.ljust(32, b"\0"),
            model_name=MODEL_NAME.ljust(32, b"\0"),
            firmware_version=0,
            focal_length=math.nan,
            sensor_size_h=math.nan,
            sensor_size_v=math.nan,
            **self._snapshot.get_resolution_fields(),
            lens_id=0,
            flags=CAPABILITY_FLAGS,
            cam_definition_version=0,
            cam_definition_uri=b"",
        )


def _parse_message_request(command: MavlinkCommand) -> tuple[float, float] | None:
    """Returns the requested message id and instance, or None if `command` is not a request."""
    first, second = command.parameters[:2]
    if command.command_id == mav.MAV_CMD_REQUEST_MESSAGE:
        message_id, instance = first, second
    elif command.command_id in LEGACY_REQUESTS:
        message_id, instance = LEGACY_REQUESTS[command.command_id], first
    else:
        return None
    return message_id, 0 if math.isnan(instance) else instance
