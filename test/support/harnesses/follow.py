"""An open-loop harness for FollowSupervisor: commands do not move the aircraft."""

from dataclasses import replace
from functools import partial

import numpy as np
from support.harnesses.follow_loop import OFFBOARD_STATE
from support.harnesses.gimbal_loop import IMAGE_SIZE, ROS_EPOCH_SECONDS

from drci_ros.control.follow import FOLLOW_PERIOD_SECONDS, FollowSupervisor
from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.settings import FollowSettings, LineOfSightSettings
from drci_ros.core.boxes import Box
from drci_ros.core.rotations import convert_euler_to_matrix, convert_euler_to_quaternion
from drci_ros.core.time import ClockReading
from drci_ros.images.camera_model import CameraModel
from drci_ros.simulation.camera import SimulatedCamera, concatenate_corners
from drci_ros.simulation.world import build_person_polygons

CAMERA_MODEL = CameraModel.from_field_of_view(70, IMAGE_SIZE)
# The inputs whose timeout is a hold reason.
SENSOR_INPUTS = ["camera", "gimbal", "attitude", "position"]


def build_zoomed_model(zoom):
    focal_length = tuple(zoom * value for value in CAMERA_MODEL.focal_length)
    return replace(CAMERA_MODEL, focal_length=focal_length)


class FollowHarness:
    """Change the attributes, and then call `run_for`.

    Attributes:
        stopped_inputs: Names from SENSOR_INPUTS, "state" or "rc" that are not delivered.
        is_video_frozen: Whether the previous box is repeated.
        zoom, reported_zoom: The true magnification, and the one in the camera model.
        box_scale: The box's size divided by the target's.
        commands: The result of each control cycle.
        events: The texts for the pilot.
    """

    def __init__(self, **settings):
        self.events, self.commands = [], []
        settings = FollowSettings(**settings)
        self.supervisor = FollowSupervisor(
            settings,
            LineOfSightEstimator.from_settings(LineOfSightSettings(0.0), settings),
            lambda text, _: self.events.append(text),
        )
        self.time, self.epoch = 0.0, ROS_EPOCH_SECONDS
        self.vehicle_state, self.rc_axes = OFFBOARD_STATE, []
        self.position = np.array([0.0, 0.0, 7.0])
        self.heading, self.pan, self.pitch = 0.0, 0.0, 0.45
        self.target, self.target_height, self.track_id = np.array([12.0, 0.0]), 1.8, "1"
        self.zoom = self.reported_zoom = self.box_scale = 1.0
        self.stopped_inputs = set()
        self.is_camera_info_live, self.is_bearing_first, self.is_video_frozen = True, False, False
        self._random = np.random.default_rng(0)

    @property
    def now(self):
        return ClockReading(self.epoch + self.time, self.time)

    @property
    def follow_state(self):
        return self.supervisor.state_machine.state.value

    def update_vehicle_state(self, **changes):
        self.vehicle_state = replace(self.vehicle_state, **changes)

    def enable_following(self):
        return self.supervisor.enable_following(self.now)

    def run_for(self, duration_seconds=FOLLOW_PERIOD_SECONDS):
        """Returns the last command."""
        for _ in range(round(duration_seconds / FOLLOW_PERIOD_SECONDS)):
            self.time += FOLLOW_PERIOD_SECONDS
            self._deliver_telemetry(self.now)
            if "camera" not in self.stopped_inputs:
                self._deliver_frame(self.now)
            self.commands.append(self.supervisor.compute_command(self.now))
        return self.commands[-1]

    def _deliver_telemetry(self, now):
        supervisor, attitudes = self.supervisor, self.supervisor.attitudes
        gimbal_rotation = convert_euler_to_quaternion(self.pan, self.pitch)
        for name, add_input, value in (
            ("gimbal", attitudes.add_gimbal_attitude, gimbal_rotation),
            ("attitude", attitudes.add_vehicle_attitude, convert_euler_to_quaternion(self.heading)),
            ("position", supervisor.target_locator.position_history.add_sample, self.position),
            ("state", supervisor.add_vehicle_state, self.vehicle_state),
            ("rc", supervisor.add_rc_channels, self.rc_axes),
        ):
            if name not in self.stopped_inputs:
                add_input(now.ros_seconds, value, now)

    def _deliver_frame(self, now):
        supervisor, stamp = self.supervisor, now.ros_seconds
        info_stamp = stamp if self.is_camera_info_live else 0
        reported_model = build_zoomed_model(self.reported_zoom)
        supervisor.target_locator.set_camera_model(info_stamp, reported_model, now)
        supervisor.line_of_sight.add_tracking_result(stamp, self.track_id, now)
        if not self.track_id:
            return
        if not self.is_video_frozen:
            rotation = convert_euler_to_matrix(self.heading + self.pan, self.pitch)
            camera = SimulatedCamera(self.position, rotation, build_zoomed_model(self.zoom))
            polygons = build_person_polygons(self.target, self.position, self.target_height)
            box = camera.project_box(concatenate_corners(polygons))
            box = Box.from_centre(*box.centre, box.w * self.box_scale, box.h * self.box_scale)
            self._box = Box(*np.add(box, self._random.normal(0, 0.01, 4)))
        bearing = reported_model.unproject_pixel(*self._box.centre)
        deliveries = [
            partial(supervisor.add_detection, stamp, self._box, self.track_id, now),
            partial(supervisor.line_of_sight.add_bearing, stamp, bearing, now),
        ]
        for deliver in deliveries[:: -1 if self.is_bearing_first else 1]:
            deliver()


def build_moving_harness(autopilot="px4", mode="OFFBOARD", **settings):
    """Returns a harness that is following, with a forward command above 1 m/s."""
    harness = FollowHarness(**settings)
    harness.update_vehicle_state(autopilot=autopilot, mode=mode)
    harness.run_for(0.5)
    assert harness.enable_following() is None
    harness.run_for()
    harness.target = np.array([14.5, 0])
    assert harness.run_for(1.5).forward > 1
    return harness
