import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders import vehicle_motion as motion

from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.settings import LineOfSightSettings, MountSettings
from drci_ros.core.rotations import (
    compute_body_axes,
    convert_axes_to_quaternion,
    convert_euler_to_quaternion,
)
from drci_ros.core.time import ClockReading
from drci_ros.ros.frame_sampler import FrameSampler
from drci_ros.ros.transforms import Pose

ANGLES = st.integers(-12, 12).map(lambda step: step * np.pi / 12)


def create_sampler(mount_tilt=None, **settings):
    mount = None if mount_tilt is None else MountSettings("fixed", mount_tilt)
    estimator = LineOfSightEstimator.from_settings(LineOfSightSettings(**settings), mount)
    sampler = FrameSampler(estimator)
    sampler.camera_frame_id = "optical"
    return sampler, estimator


def sample_flight(sampler, estimator, has_position=True, has_gimbal=True):
    """Returns the poses of 4 s at 50 Hz, by the stamp in milliseconds and the child frame."""
    poses, attitudes = {}, estimator.attitudes
    for index, time in enumerate(np.arange(10, 14, 0.02).tolist()):
        now = ClockReading(time, time)
        rotation = convert_euler_to_quaternion(*motion.compute_vehicle_angles(time))
        attitudes.add_vehicle_attitude(time, rotation, now)
        if has_gimbal:
            rotation = convert_euler_to_quaternion(*motion.compute_gimbal_angles(time))
            attitudes.add_gimbal_attitude(time, rotation, now)
        if has_position:
            sampler.positions.add_sample(time, motion.compute_position(time), now)
        # As in a process that stalls.
        if index % 8 == 7:
            for stamp, _, child, pose in itertools.chain(*sampler.sample_transforms(time)):
                poses.setdefault(round(stamp / 1e6), {})[child] = pose
    return poses


@pytest.mark.parametrize("mount_tilt", [None, -35.0])
@pytest.mark.parametrize(
    ("settings", "measured_delay", "true_delay"),
    [
        ({}, None, 0),
        ({"inverted": True}, None, 0),
        ({"camera_delay": 0.2}, None, 0.2),
        ({"camera_delay": -0.4}, None, -0.4),
        ({}, 0.11, 0.1),
        ({"camera_delay": 0.01}, 0.01, 0),
    ],
)
def test_transforms_at_the_image_stamp_give_the_ray_to_the_target(
    mount_tilt, settings, measured_delay, true_delay
):
    sampler, estimator = create_sampler(mount_tilt, **settings)
    estimator.measured_delay_seconds = measured_delay
    poses = sample_flight(sampler, estimator)
    chain = ["base_link", *["level_heading"] * (mount_tilt is None), "optical"]
    for milliseconds in range(11000, 13500, 100):
        camera_pose = functools.reduce(Pose.compose, map(poses[milliseconds].get, chain))
        capture_time = milliseconds / 1000 - true_delay
        bearing = motion.compute_bearing(capture_time, mount_tilt, "inverted" in settings)
        distance = np.linalg.norm(motion.TARGET_POSITION - motion.compute_position(capture_time))
        point = camera_pose.compose(Pose(tuple(distance * bearing))).position
        assert point == pytest.approx(motion.TARGET_POSITION, abs=1e-6)


@pytest.mark.parametrize(
    ("camera_frame_id", "inputs", "expected"),
    [
        ("/optical", {"has_position": False}, {"level_heading", "optical"}),
        ("optical", {"has_gimbal": False}, {"base_link", "level_heading"}),
        ("", {}, {"base_link", "level_heading"}),
        ("map", {}, {"base_link", "level_heading"}),
    ],
)
def test_frame_without_its_input_is_omitted(camera_frame_id, inputs, expected):
    sampler, estimator = create_sampler()
    sampler.camera_frame_id = camera_frame_id
    assert set().union(*sample_flight(sampler, estimator, **inputs).values()) == expected
    assert not list(sampler.sample_transforms(14))


@given(ANGLES, ANGLES, ANGLES)
def test_axes_convert_to_the_same_rotation(yaw, pitch, roll):
    rotation = convert_euler_to_quaternion(yaw, pitch, roll)
    converted = convert_axes_to_quaternion(compute_body_axes(rotation))
    assert abs(np.dot(converted, rotation)) == pytest.approx(1)
