"""A model of QGroundControl's camera controls, written from the behaviour of its source code.

It covers 5.0.0 to 5.0.8, 5.1.0 to 5.1.5, and the development version of 5.2. It runs in the
simulated time of a MavlinkHarness.
"""

from dataclasses import dataclass, field

from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import build_command
from support.mocks.autopilot import get_sender

CAMERA_TIMEOUT_SECONDS = 5
STATUS_ID = mav.MAVLINK_MSG_ID_CAMERA_TRACKING_IMAGE_STATUS
USER_VIDEO_URL = "rtsp://127.0.0.1/configured-by-the-user"


@dataclass
class Camera:
    """`flags` is None until CAMERA_INFORMATION arrives. `messages` has the last of each type."""

    heartbeat_at: float
    flags: int | None = None
    messages: dict = field(default_factory=dict)

    def has_flag(self, name):
        return bool(self.flags & getattr(mav, f"CAMERA_CAP_FLAGS_{name}"))

    def get_field(self, message_type, name):
        return getattr(self.messages.get(message_type), name, None)


class MockQGroundControl:
    """Attributes:
    cameras: The discovered cameras by identity. Without one, a built-in camera is current.
    box: The corners of the rectangle on the video, or None.
    errors: The commands whose rejection opened an error dialog.
    """

    def __init__(self, harness, version):
        self.harness, self.version = harness, version
        self.cameras, self.current_identity = {}, None
        self.video_url, self.aspect_ratio = USER_VIDEO_URL, None
        self.is_tracking_enabled = self.is_recording_locally = False
        self.box, self.errors, self.screenshot_count = None, [], 0
        self._has_active_status = False
        self._read_index = len(harness.autopilot.received)

    @property
    def camera(self):
        return self.cameras.get(self.current_identity)

    @property
    def shows_panel(self):
        """Whether the panel with the record button and the camera chooser is visible."""
        camera = self.camera
        if camera is None or self.version >= (5, 1):
            return True
        return camera.has_flag("CAPTURE_VIDEO") or camera.has_flag("CAPTURE_IMAGE")

    @property
    def shows_tracking_button(self):
        return self.shows_panel and self._has_flag("HAS_TRACKING_RECTANGLE")

    @property
    def shows_recording(self):
        if self.camera is None:
            return self.is_recording_locally
        is_local = self.is_recording_locally and self.version >= (5, 1)
        return is_local or self.camera.get_field("CAMERA_CAPTURE_STATUS", "video_status") == 1

    def run_for(self, duration_seconds):
        for _ in range(round(duration_seconds / 0.1)):
            received = self.harness.run_for(0.1).autopilot.received
            while self._read_index < len(received):
                self._read_index += 1
                self.receive_message(received[self._read_index - 1].message)
            for identity, camera in list(self.cameras.items()):
                if self.harness.now - camera.heartbeat_at > CAMERA_TIMEOUT_SECONDS:
                    del self.cameras[identity]
                    self.current_identity = next(iter(self.cameras), None)
        return self

    def receive_message(self, message):
        identity, message_type = get_sender(message), message.get_type()
        camera = self.cameras.get(identity)
        if message_type == "HEARTBEAT" and camera:
            camera.heartbeat_at = self.harness.now
        elif message_type == "HEARTBEAT":
            self.cameras[identity] = Camera(self.harness.now)
            self._request_message(identity, "CAMERA_INFORMATION")
        elif camera and message_type == "CAMERA_INFORMATION" and camera.flags is None:
            self._initialise_camera(identity, message.flags)
        elif camera:
            camera.messages[message_type] = message
            if camera is self.camera and message_type.startswith("VIDEO_STREAM"):
                self._apply_stream(message)
            elif camera is self.camera and message.get_msgId() == STATUS_ID:
                self._apply_tracking_status(message)

    def choose_camera(self, identity):
        assert self.shows_panel
        self.current_identity = identity

    def press_record_button(self):
        assert self.shows_panel
        if self._has_flag("CAPTURE_VIDEO"):
            self._send_command(mav.MAV_CMD_VIDEO_START_CAPTURE)
        elif self.camera is None or (self._has_local_capture() and self._is_photo_idle()):
            self.is_recording_locally = not self.is_recording_locally

    def press_photo_button(self):
        is_video_mode = self.camera.get_field("CAMERA_SETTINGS", "mode_id") == mav.CAMERA_MODE_VIDEO
        is_allowed = not is_video_mode or self._has_flag("CAN_CAPTURE_IMAGE_IN_VIDEO_MODE")
        if self._has_flag("CAPTURE_IMAGE") and is_allowed:
            self._send_command(mav.MAV_CMD_IMAGE_START_CAPTURE, 0, 0, 1)
        elif self._has_local_capture() and self._is_photo_idle():
            self.screenshot_count += 1

    def press_tracking_button(self):
        assert self.shows_tracking_button
        if self.is_tracking_enabled and self.version >= (5, 0, 7):
            self._stop_tracking()
        else:
            self.is_tracking_enabled, self.box = not self.is_tracking_enabled, None

    def drag_rectangle(self, *corners):
        assert self.is_tracking_enabled
        self._send_command(mav.MAV_CMD_CAMERA_TRACK_RECTANGLE, *corners)
        if self.version >= (5, 1):
            self._send_command(mav.MAV_CMD_SET_MESSAGE_INTERVAL, STATUS_ID, 500_000)

    def reset_camera(self):
        assert self.shows_panel
        self._send_command(mav.MAV_CMD_RESET_CAMERA_SETTINGS, 1)

    def _has_flag(self, name):
        return self.camera is not None and self.camera.has_flag(name)

    def _has_local_capture(self):
        return self.version >= (5, 1) and self._has_flag("HAS_VIDEO_STREAM")

    def _is_photo_idle(self):
        return self.camera.get_field("CAMERA_CAPTURE_STATUS", "image_status") == 0

    def _initialise_camera(self, identity, flags):
        self.cameras[identity].flags = flags
        self.current_identity = self.current_identity or identity
        for name in ("CAMERA_SETTINGS", "CAMERA_CAPTURE_STATUS", "STORAGE_INFORMATION"):
            self._request_message(identity, name)
        if self.cameras[identity].has_flag("HAS_VIDEO_STREAM"):
            self._request_message(identity, "VIDEO_STREAM_INFORMATION")

    def _apply_stream(self, message):
        # Earlier versions store the stream, but do not pass it to the video receiver.
        if self.version < (5, 0, 5):
            return
        width, height = message.resolution_h, message.resolution_v
        self.aspect_ratio = width / height if height else 1
        # Even an empty or unreachable address replaces the user's.
        self.video_url = getattr(message, "uri", self.video_url)

    def _apply_tracking_status(self, status):
        flags, was_active = status.tracking_status, self._has_active_status
        is_active = bool(flags & 1) if self.version >= (5, 1) else flags == 1
        self._has_active_status = is_active
        corners = status.rec_top_x, status.rec_top_y, status.rec_bottom_x, status.rec_bottom_y
        is_visible = is_active and self.is_tracking_enabled and corners[:2] != corners[2:]
        self.box = corners if is_visible else None
        if self.version >= (5, 2) and self.is_tracking_enabled and was_active and not is_active:
            self._stop_tracking()

    def _stop_tracking(self):
        self.is_tracking_enabled, self.box = False, None
        self._send_command(mav.MAV_CMD_CAMERA_STOP_TRACKING)
        self._send_command(mav.MAV_CMD_SET_MESSAGE_INTERVAL, STATUS_ID, -1)

    def _request_message(self, identity, name):
        message_id = getattr(mav, f"MAVLINK_MSG_ID_{name}")
        self.harness.deliver_message(
            build_command(mav.MAV_CMD_REQUEST_MESSAGE, message_id, to=identity)
        )

    def _send_command(self, command_id, *parameters):
        command = build_command(command_id, *parameters, to=self.current_identity)
        if self.harness.execute_command(command) != mav.MAV_RESULT_ACCEPTED:
            self.errors.append(command_id)
