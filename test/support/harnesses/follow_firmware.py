"""The flight process's logic in closed loop with a mock firmware, in simulated time.

Horizontal vectors are complex numbers: east is real, and north is imaginary.
"""

import cmath
import math
from collections import deque, namedtuple
from dataclasses import dataclass, field

import numpy as np
from support.harnesses.follow_loop import clip_visible_box
from support.harnesses.gimbal_loop import IMAGE_SIZE, ROS_EPOCH_SECONDS
from support.harnesses.mavlink import MavlinkHarness
from support.mocks.gimbal import DEFAULT_MOUNTS, MOUNTS

from drci_ros.control.follow import FollowSupervisor
from drci_ros.control.gimbal import GimbalController
from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.settings import FollowSettings, GimbalSettings, LineOfSightSettings
from drci_ros.core.boxes import Box
from drci_ros.core.rotations import convert_euler_to_matrix
from drci_ros.core.time import ClockReading
from drci_ros.images.camera_model import CameraModel
from drci_ros.simulation.camera import SimulatedCamera
from drci_ros.simulation.world import PERSON_HEIGHT_METRES, compute_billboard_corners

CAMERA_MODEL = CameraModel.from_field_of_view(70, IMAGE_SIZE)
STEP_SECONDS = 0.02
FIXED_MOUNT = "fixed"
# Each pair of a firmware and a mount.
AIRFRAMES = [
    *((spec.firmware_name, mount) for mount, spec in MOUNTS.items()),
    *((firmware_name, FIXED_MOUNT) for firmware_name in DEFAULT_MOUNTS),
]
TIMEOUT_PARAMETERS = {"px4": "COM_OF_LOSS_T", "ardupilot": "GUID_TIMEOUT"}
MAX_SETUP_SECONDS = 10
REST_SPEED_METRES_PER_SECOND = 0.3
# After these, the aircraft cannot retreat.
STOPPING_FAILURES = (
    "target lost",
    "perception frozen",
    "video frozen",
    "telemetry lost",
    "flight process killed",
    "link lost",
)
RANGE_FAILURES = ("legs occluded", "crouch", "zoom unknown")

FlightSample = namedtuple("FlightSample", "time distance velocity pan")


@dataclass
class FirmwareFlight:
    """The aircraft hovers `distance` metres west of a person.

    Attributes:
        mount: A key of `mocks.gimbal.MOUNTS`, FIXED_MOUNT, or None for the firmware's default.
        initial_pan: The person's direction, in radians left of the heading.
        parameters: Changes to the autopilot's parameters.
        failure: None, or a name from STOPPING_FAILURES or RANGE_FAILURES. Set it at any time.
        person_level: The height of the person's ground above home.
        samples: A FlightSample for each control cycle since following started.
    """

    firmware_name: str
    mount: str | None = None
    distance: float = 15.0
    height: float = 8.0
    initial_pan: float = 0.0
    camera_delay: float = 0.1
    frame_rate: float = 15.0
    command_timeout: float = 1.0
    drag_coefficient: float = 0.25
    parameters: dict = field(default_factory=dict)
    settings: dict = field(default_factory=dict)

    def __post_init__(self):
        self._has_gimbal = self.mount != FIXED_MOUNT
        self._link = link = MavlinkHarness(
            self.firmware_name, mount=self.mount if self._has_gimbal else None
        ).attach_follow_node()
        link.has_location_subscriber = True
        self.firmware, self.aircraft = link.autopilot, link.aircraft
        self.aircraft.parameters |= {
            TIMEOUT_PARAMETERS[self.firmware_name]: self.command_timeout,
            **self.parameters,
        }
        self.aircraft.drag_coefficient = self.drag_coefficient
        self.aircraft.take_off(self.height)
        self.aircraft.heading = math.pi / 2 + self.initial_pan
        self._depression = math.atan2(self.height - PERSON_HEIGHT_METRES / 2, self.distance)
        self.firmware.gimbal.point_at(-self._depression, -self.initial_pan)

        self.person, self.failure = complex(self.distance), None
        self.events, self.samples, self.person_level = [], [], 0.0
        settings = FollowSettings(
            "gimbal" if self._has_gimbal else "fixed",
            -math.degrees(self._depression),
            **self.settings,
        )
        line_of_sight_settings = LineOfSightSettings(self.camera_delay)
        self.supervisor = FollowSupervisor(
            settings,
            LineOfSightEstimator.from_settings(line_of_sight_settings, settings),
            lambda text, _: self.events.append(text),
        )
        self._gimbal_controller = GimbalController(
            GimbalSettings(), LineOfSightEstimator.from_settings(line_of_sight_settings)
        )
        self._random, self._pending_boxes = np.random.default_rng(0), deque()
        self._next_frame_at, self._box = link.now, None

    @property
    def position(self):
        north, east, _ = self.aircraft.position
        return complex(east, north)

    @property
    def velocity(self):
        north, east, *_ = self.aircraft.velocity
        return complex(east, north)

    @property
    def follow_state(self):
        return self.supervisor.state_machine.state.value

    @property
    def distances(self):
        return np.array([sample.distance for sample in self.samples])

    def enable_following(self):
        """Waits for the connection and the preflight check. Returns the refusal, if any."""
        for _ in range(MAX_SETUP_SECONDS * 4):
            self.run_for(0.25)
            fault = self.supervisor.enable_following(self._read_clocks())
            if not fault or fault.code.name == "TARGET_TOO_NEAR":
                break
        return fault

    def start_following(self):
        assert self.enable_following() is None, self.events
        for _ in range(MAX_SETUP_SECONDS * 4):
            self.aircraft.switch_mode(self.aircraft.velocity_mode)
            self.run_for(0.25)
            if self.follow_state == "following":
                break
        assert self.follow_state == "following", self.events
        self.events.clear()
        self.samples.clear()
        return self

    def run_for(self, duration_seconds, person_velocity=0j):
        for _ in range(round(duration_seconds / STEP_SECONDS)):
            self.person += person_velocity * STEP_SECONDS
            self._run_cycle()
        return self

    def run_until_stopped(self, timeout_seconds, person_velocity):
        """Ends early if a failure or an abort has brought the aircraft to rest."""
        for _ in range(round(timeout_seconds / STEP_SECONDS)):
            if not self._has_stopped():
                self.run_for(STEP_SECONDS, person_velocity)

    def approach_aircraft(self, timeout_seconds, speed):
        """Like `run_until_stopped`, while the person walks straight at the aircraft."""
        for _ in range(round(timeout_seconds / STEP_SECONDS)):
            direction = cmath.phase(self.position - self.person)
            self.run_until_stopped(STEP_SECONDS, cmath.rect(speed, direction))
        return self

    def _has_stopped(self):
        """An aircraft that passes through zero speed as it reverses has not stopped."""
        is_stopping = self.failure in STOPPING_FAILURES or self.follow_state in ("parked", "off")
        speeds = abs(self.velocity), math.hypot(*self.aircraft.commanded_velocity[:2])
        return is_stopping and max(speeds) < REST_SPEED_METRES_PER_SECOND

    def _read_clocks(self):
        return ClockReading(ROS_EPOCH_SECONDS + self._link.now, self._link.now)

    def _run_cycle(self):
        link, firmware = self._link, self.firmware
        firmware.is_receive_disabled = self.failure in ("link lost", "flight process killed")
        firmware.is_transmit_disabled = self.failure in ("link lost", "telemetry lost")
        link.run_for(STEP_SECONDS)
        now = self._read_clocks()
        self._deliver_telemetry(now)
        if link.now >= self._next_frame_at:
            self._next_frame_at += 1 / self.frame_rate
            self._box = self._box if self.failure == "video frozen" else self._capture_box()
            self._pending_boxes.append((now.ros_seconds + self.camera_delay, self._box))
        while self._pending_boxes and self._pending_boxes[0][0] <= now.ros_seconds + 1e-6:
            self._deliver_box(*self._pending_boxes.popleft(), now)
        if self._has_gimbal and (rates := self._gimbal_controller.compute_command(now)):
            link.companion.gimbal.submit_rates(*rates, 0.0, link.now)
        if command := self.supervisor.compute_command(now):
            link.interface.gate.submit_command(command, 0.0, link.now)
        distance, azimuth = cmath.polar(self.person - self.position)
        pan = math.remainder(azimuth - math.pi / 2 + self.aircraft.heading, math.tau)
        self.samples.append(FlightSample(link.now, distance, self.velocity, pan))

    def _deliver_telemetry(self, now):
        link, supervisor = self._link, self.supervisor
        receiver = link.companion.attitudes
        histories = supervisor.attitudes, self._gimbal_controller.attitudes
        for rotation, age_seconds in receiver.vehicle.pop_attitudes():
            for history in histories:
                history.add_vehicle_attitude(now.ros_seconds - age_seconds, rotation, now)
        for rotation, age_seconds in receiver.gimbal.pop_attitudes():
            for history in histories:
                history.add_gimbal_attitude(now.ros_seconds - age_seconds, rotation, now)
        if mount := link.companion.gimbal.mount_reader.mount:
            self._gimbal_controller.set_mount_limits(mount.limits)
            supervisor.set_gimbal_limits(self._gimbal_controller.limits)
        while link.positions:
            supervisor.target_locator.position_history.add_sample(0, link.positions.pop(0), now)
        while link.grounds:
            supervisor.target_locator.add_ground(0, link.grounds.pop(0), now)
        while link.states:
            supervisor.add_vehicle_state(0, link.states.pop(0), now)

    def _capture_box(self):
        """Returns the person's box with noise, or None if the tracker would not find it."""
        roll, pitch, heading = self.firmware.attitude
        if self._has_gimbal:
            roll, pitch, pan = self.firmware.gimbal.camera_attitude
            rotation = convert_euler_to_matrix(math.pi / 2 - heading - pan, -pitch, roll)
        else:
            rotation = convert_euler_to_matrix(math.pi / 2 - heading, -pitch, roll)
            rotation = rotation @ convert_euler_to_matrix(0, self._depression)
        position = np.array([self.position.real, self.position.imag, -self.aircraft.position[2]])
        camera = SimulatedCamera(position, rotation, CAMERA_MODEL)
        bottom = PERSON_HEIGHT_METRES / 2 * (self.failure == "legs occluded")
        top = PERSON_HEIGHT_METRES / (2 if self.failure == "crouch" else 1)
        outline = np.array([(-0.3, bottom), (0.3, bottom), (0.3, top), (-0.3, top)])
        person = np.array([self.person.real, self.person.imag])
        corners = compute_billboard_corners(outline, person, position)
        corners[:, 2] += self.person_level
        if self.failure == "target lost" or camera.compute_off_axis_degrees(corners[0]) > 80:
            return None
        box = np.add(camera.project_box(corners), self._random.normal(0, 0.4, 4))
        return clip_visible_box(Box(*box.tolist()))

    def _deliver_box(self, stamp, box, now):
        if self.failure == "perception frozen":
            return
        supervisor = self.supervisor
        info_stamp = 0 if self.failure == "zoom unknown" else stamp
        supervisor.target_locator.set_camera_model(info_stamp, CAMERA_MODEL, now)
        for line_of_sight in (supervisor.line_of_sight, self._gimbal_controller.line_of_sight):
            line_of_sight.add_tracking_result(stamp, box and "1", now)
            if box:
                line_of_sight.add_bearing(stamp, CAMERA_MODEL.unproject_pixel(*box.centre), now)
        if box:
            supervisor.add_detection(stamp, box, "1", now)
