"""The true poses of a manoeuvring aircraft and its camera, as functions of time in seconds."""

import math

import numpy as np

from drci_ros.core.rotations import convert_euler_to_matrix
from drci_ros.simulation.camera import SimulatedCamera

TARGET_POSITION = np.array([330.0, -180.0, 0.0])


def compute_position(time):
    return np.array([300 + 4 * math.sin(time), -200 + 3 * math.cos(time), 30.0])


def compute_vehicle_angles(time):
    """Returns the yaw, which crosses 180 degrees, and a pitch and a roll of 6 to 29 degrees."""
    return 3 + 0.5 * math.sin(time), 0.3 + 0.2 * math.sin(2 * time), -0.3 + 0.2 * math.cos(2 * time)


def compute_gimbal_angles(time):
    """Returns the pan, and a pitch that passes the vertical. The rates reach 50 deg/s."""
    return -2.3 + 0.6 * math.sin(1.5 * time), 1.2 + 0.6 * math.cos(1.2 * time)


def compute_bearing(time, mount_tilt=None, is_inverted=False):
    """Returns the target's direction in the optical frame. `mount_tilt` is None with a gimbal."""
    angles = compute_vehicle_angles(time)
    if mount_tilt is None:
        parent, mount = angles[:1], compute_gimbal_angles(time)
    else:
        parent, mount = angles, (0, -math.radians(mount_tilt))
    rotation = convert_euler_to_matrix(*parent) @ convert_euler_to_matrix(
        *mount, roll=math.pi * is_inverted
    )
    camera = SimulatedCamera(compute_position(time), rotation, None)
    offset = camera.transform_to_optical_frame(TARGET_POSITION)
    return offset / np.linalg.norm(offset)


def compute_angle_degrees(first, second):
    return math.degrees(math.atan2(np.linalg.norm(np.cross(first, second)), np.dot(first, second)))
