"""A fake tracker and a test driver, for flying the real follow node against MockAutopilot."""

import math
import re
import time

import numpy as np
from geometry_msgs.msg import Vector3, Vector3Stamped
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header, String
from std_srvs.srv import SetBool
from vision_msgs.msg import Detection2DArray

from drci_ros.core.boxes import Box
from drci_ros.core.rotations import OPTICAL_TO_BODY, convert_euler_to_matrix
from drci_ros.images.camera_model import CameraModel
from drci_ros.nodes.common import messages
from drci_ros.nodes.common.endpoints import build_qos_profile
from drci_ros.ros import topics

LATCHED_QOS = build_qos_profile(topics.LATCHED_QOS)
IMAGE_SIZE = (640, 480)
CAMERA_TILT_DEGREES = 30.0
TARGET_HEIGHT_METRES = 1.8
CAMERA_MODEL = CameraModel.from_field_of_view(70, IMAGE_SIZE)
FIXED_CAMERA_PARAMETERS = {
    "mount": "fixed",
    "mount_tilt": -CAMERA_TILT_DEGREES,
    "fixed_lens": True,
    "camera_delay": 0.0,
}
FOLLOW_SWITCH_CHANNEL = 8
# Over twice the documented limit, to allow for load, and below PX4's own one-second timeout.
MAX_STOP_SECONDS = 0.8


class FakeTracker:
    """Publishes the tracker's topics for a fixed camera and a person 17 m east of the aircraft."""

    def __init__(self, harness, aircraft):
        self.track_id, self.is_target_visible = "1", True
        self._aircraft, self._clock = aircraft, harness.node.get_clock()
        aircraft.heading = math.pi / 2
        create_publisher = harness.node.create_publisher
        self._bearing_publisher = create_publisher(Vector3Stamped, "drci_tracker/bearing", 5)
        self._detections_publisher = create_publisher(
            Detection2DArray, "drci_tracker/detections", 5
        )
        create_publisher(CameraInfo, "drci_tracker/optics", LATCHED_QOS).publish(
            messages.build_camera_info_message(Header(), IMAGE_SIZE, CAMERA_MODEL)
        )
        self.position = np.array([17.0, 0, 0])
        self.velocity = (0, 0, 0)
        self._last_update_time = math.inf
        harness.node.create_timer(0.05, self._publish_result)

    def _publish_result(self):
        now, (north, east, down) = time.monotonic(), self._aircraft.position
        self.position += np.multiply(self.velocity, max(now - self._last_update_time, 0))
        self._last_update_time = now
        roll, pitch = self._aircraft.lean
        camera_rotation = (
            convert_euler_to_matrix(math.pi / 2 - self._aircraft.heading, -pitch, roll)
            @ convert_euler_to_matrix(0, math.radians(CAMERA_TILT_DEGREES))
            @ OPTICAL_TO_BODY
        )
        # Adds jitter, because identical boxes would be detected as a frozen video feed.
        offset = (
            self.position - (east, north, -down) + 0.05 * math.sin(2 * now) * np.array([1, 1, 0])
        )
        bottom_ray, centre_ray, top_ray = (
            (offset + np.array([0, 0, TARGET_HEIGHT_METRES * fraction])) @ camera_rotation
            for fraction in (0, 0.5, 1)
        )
        (x, bottom, _), (_, top, _) = (
            CAMERA_MODEL.matrix @ ray / ray[2] for ray in (bottom_ray, top_ray)
        )
        header = Header(stamp=self._clock.now().to_msg())
        detections = []
        if self.is_target_visible:
            right, below, forward = (centre_ray / np.linalg.norm(centre_ray)).tolist()
            bearing = Vector3(x=right, y=below, z=forward)
            self._bearing_publisher.publish(Vector3Stamped(header=header, vector=bearing))
            box = Box(x - 8, top, 16, bottom - top)
            detections = [messages.build_detection_message(header, box, track_id=self.track_id)]
        self._detections_publisher.publish(Detection2DArray(header=header, detections=detections))


class FollowTestDriver:
    """Acts as the pilot, and checks the setpoints and texts that the autopilot receives."""

    def __init__(self, harness, autopilot):
        self.harness, self.autopilot, self.aircraft = harness, autopilot, autopilot.aircraft
        self._enable_client = harness.node.create_client(SetBool, "drci_follow/enable")
        self._read_text_count, self._states = 0, []
        harness.node.create_subscription(
            String, "drci_follow/state", self._states.append, LATCHED_QOS
        )

    @property
    def state(self):
        return self._states[-1].data if self._states else ""

    def request_enable(self, is_enabled=True):
        """Returns the response, or None after a timeout, which can occur during discovery."""
        self.harness.wait_until(self._enable_client.service_is_ready)
        future = self._enable_client.call_async(SetBool.Request(data=is_enabled))
        start_time = time.monotonic()
        self.harness.wait_until(lambda: future.done() or time.monotonic() - start_time > 2)
        return future.result()

    def retry_until(self, attempt):
        """Retries `attempt`, because CPU load correctly makes the follow node hold."""
        self.harness.wait_until(lambda: attempt() or self.harness.spin_for(0.2))

    def wait_until_not_inhibited(self):
        def is_not_inhibited():
            status = self.harness.get_status("drci_follow")
            return status and ("hindrance", "none") in [
                (pair.key, pair.value) for pair in status.values
            ]

        self.harness.received["diagnostics"].clear()
        self.harness.wait_until(is_not_inhibited)

    def start_following(self):
        """Enables following and switches the flight mode until the aircraft moves."""
        start_time = time.monotonic()

        def is_moving():
            latest_setpoints = self.get_setpoints_since(start_time)[-3:]
            is_commanded = len(latest_setpoints) == 3 and all(
                any(setpoint.velocity) for setpoint in latest_setpoints
            )
            if is_commanded and any(self.aircraft.commanded_velocity):
                return True
            self.request_enable()
            self.aircraft.switch_mode(self.aircraft.velocity_mode)
            return False

        self.retry_until(is_moving)

    def wait_for_status_text(self, pattern):
        """Waits for a STATUSTEXT that matches `pattern`, after the last one that was read."""

        def has_matching_text():
            texts = enumerate(
                self.autopilot.texts[self._read_text_count :], self._read_text_count + 1
            )
            read_count = next((count for count, text in texts if re.search(pattern, text)), 0)
            self._read_text_count = read_count or self._read_text_count
            return read_count

        try:
            self.harness.wait_until(has_matching_text)
        except AssertionError as error:
            raise AssertionError(f"no {pattern!r} in {self.autopilot.texts}") from error

    def get_setpoints_since(self, start_time):
        return [setpoint for setpoint in self.autopilot.setpoints if setpoint.time > start_time]

    def expect_zero_setpoints(self, label, inject_fault):
        self.assert_zero_setpoints(label, self.inject_fault_while_moving(inject_fault))

    def inject_fault_while_moving(self, inject_fault):
        """Returns the monotonic time of the fault."""
        self.start_following()
        self._read_text_count, fault_time = len(self.autopilot.texts), time.monotonic()
        inject_fault()
        return fault_time

    def assert_zero_setpoints(self, label, fault_time):
        """`pytest -rP` shows the delay from the fault to the first zero setpoint."""
        self.harness.wait_until(
            lambda: (
                self.get_setpoints_since(fault_time + MAX_STOP_SECONDS)
                or self.has_setpoint_stream_ended(1)
            )
        )
        later_setpoints = self.get_setpoints_since(fault_time)
        last_motion_time = max(
            (setpoint.time for setpoint in later_setpoints if any(setpoint.velocity)),
            default=fault_time,
        )
        zero_setpoints = self.get_setpoints_since(last_motion_time)
        assert len(zero_setpoints) >= 3, label
        stop_seconds = zero_setpoints[0].time - fault_time
        print(f"{self.aircraft.firmware_name}, {label}: {1000 * stop_seconds:.0f} ms")
        assert stop_seconds < MAX_STOP_SECONDS, label
        assert not any(self.aircraft.commanded_velocity), label

    def has_setpoint_stream_ended(self, idle_seconds=0.4):
        return not self.get_setpoints_since(time.monotonic() - idle_seconds)
