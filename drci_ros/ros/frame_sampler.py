"""Computes the transforms of the vehicle and its camera from the histories of their poses."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import chain

from drci_ros.control.line_of_sight import LATENCY_TOLERANCE_SECONDS, LineOfSightEstimator
from drci_ros.control.settings import LineOfSightSettings
from drci_ros.control.state_history import StateHistory
from drci_ros.core.rotations import (
    OPTICAL_TO_BODY,
    convert_axes_to_quaternion,
    convert_euler_to_quaternion,
)
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.ros.topics import BODY_FRAME_ID, LEVEL_FRAME_ID, LOCAL_FRAME_ID, MAP_FRAME_ID
from drci_ros.ros.transforms import Pose, Transform

# Limits the rate, and so the CPU time, with faster attitudes than 50 Hz.
MIN_INTERVAL_SECONDS = 0.015
# After a stall, every attitude is published, because tf2 would interpolate across the gap.
MAX_BACKLOG_SECONDS = 1.0
OPTICAL_AXES = [tuple(axis) for axis in OPTICAL_TO_BODY.T.tolist()]
# A driver that gives its images one of these frame ids names no optical frame.
NON_CAMERA_FRAME_IDS = ("", MAP_FRAME_ID, LOCAL_FRAME_ID, BODY_FRAME_ID, LEVEL_FRAME_ID)


class _StampCursor:
    """Reads each stamp of some histories once, up to the time that all of them have reached."""

    def __init__(self, histories: list[StateHistory]) -> None:
        self._histories = histories
        self._last_time = -math.inf

    def take_stamps(self) -> list[float]:
        stamp_lists = [history.stamps for history in self._histories]
        if not all(stamp_lists):
            return []
        end_time = min(stamps[-1] for stamps in stamp_lists)
        if not 0 <= end_time - self._last_time < MAX_BACKLOG_SECONDS:
            self._last_time = end_time
            return [end_time]
        times = []
        new_stamps = (stamps[bisect_right(stamps, self._last_time) :] for stamps in stamp_lists)
        for time in sorted(chain(*new_stamps)):
            if self._last_time + MIN_INTERVAL_SECONDS < time <= end_time:
                times.append(time)
                self._last_time = time
        return times


class FrameSampler:
    """The owner adds the vehicle's `positions`, and sets `camera_frame_id` from the images."""

    def __init__(self, estimator: LineOfSightEstimator) -> None:
        self.positions = StateHistory()
        self.camera_frame_id = ""
        self._estimator = estimator
        self._attitudes = estimator.attitudes
        histories = [self._attitudes.vehicle]
        self._vehicle_cursor = _StampCursor(histories)
        if self._attitudes.fixed_mount_pitch is None:
            histories = [*histories, self._attitudes.gimbal]
        self._camera_cursor = _StampCursor(histories)

    def sample_transforms(self, now: float) -> Iterator[list[Transform]]:
        """Yields the transforms of each new attitude. `now` is in monotonic seconds."""
        for time in self._vehicle_cursor.take_stamps():
            stamp = round(time * NANOSECONDS_PER_SECOND)
            body_pose = self._compute_vehicle_pose(time, BODY_FRAME_ID)
            level_pose = self._compute_vehicle_pose(time, LEVEL_FRAME_ID)
            level_pose = Pose(rotation=body_pose.invert().compose(level_pose).rotation)
            body = Transform(stamp, LOCAL_FRAME_ID, BODY_FRAME_ID, body_pose)
            level = Transform(stamp, BODY_FRAME_ID, LEVEL_FRAME_ID, level_pose)
            yield [body, level] if self.positions.watchdog.is_fresh(now) else [level]
        frame_id = self.camera_frame_id.removeprefix("/")
        for time in self._camera_cursor.take_stamps():
            if frame_id not in NON_CAMERA_FRAME_IDS:
                yield [self._compute_camera_transform(time, frame_id)]

    def _get_camera_delay(self) -> float:
        """The default camera_delay is a guess, which would displace correctly stamped images."""
        delay_seconds = self._estimator.delay_seconds
        if self._estimator.measured_delay_seconds is None:
            return 0.0 if delay_seconds == LineOfSightSettings.camera_delay else delay_seconds
        return delay_seconds if abs(delay_seconds) > LATENCY_TOLERANCE_SECONDS else 0.0

    def _compute_vehicle_pose(self, time: float, frame_id: str) -> Pose:
        angles = self._attitudes.vehicle.interpolate_at(time)
        rotation = convert_euler_to_quaternion(*angles[: 1 if frame_id == LEVEL_FRAME_ID else 3])
        return Pose(self.positions.interpolate_at(time), rotation)

    def _compute_camera_transform(self, last_time: float, frame_id: str) -> Transform:
        """A lookup at an image's stamp gives the camera's pose when it captured that image."""
        delay_seconds = self._get_camera_delay()
        time = last_time + min(delay_seconds, 0)
        capture_time = time - delay_seconds
        axes = self._attitudes.rotate_to_world(capture_time, OPTICAL_AXES)
        pose = Pose(self.positions.interpolate_at(capture_time), convert_axes_to_quaternion(axes))
        parent = LEVEL_FRAME_ID if self._attitudes.fixed_mount_pitch is None else BODY_FRAME_ID
        pose = self._compute_vehicle_pose(time, parent).invert().compose(pose)
        return Transform(round(time * NANOSECONDS_PER_SECOND), parent, frame_id, pose)
