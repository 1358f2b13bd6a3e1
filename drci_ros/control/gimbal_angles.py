"""Splits a gimbal's attitude into pan, pitch and roll, without a singularity at nadir."""

import math

from drci_ros.control.limits import clamp_value
from drci_ros.core.rotations import Quaternion, Vector3, compute_body_axes, rotate_in_plane

# A roll of 180 degrees is detected only while the camera's up axis is this close to the vertical.
MIN_ROLL_DETECTION_COSINE = math.cos(math.radians(45))


def compute_gimbal_angles(axes: tuple[Vector3, Vector3, Vector3], is_rolled_over: bool) -> Vector3:
    """Returns (pan, pitch, roll) for the camera's `axes`. The roll excludes a roll-over."""
    forward, (left_x, left_y, left_z), _ = axes
    if is_rolled_over:
        left_x, left_y, left_z = -left_x, -left_y, -left_z
    # The tilt axis stays horizontal, so it defines the pan even when the camera points down.
    pan = math.atan2(-left_x, left_y)
    pitch = math.atan2(-forward[2], rotate_in_plane(forward[0], forward[1], -pan)[0])
    return pan, pitch, math.asin(clamp_value(left_z, -1, 1))


class GimbalAngleDecoder:
    """`is_rolled_over` is whether the attitudes include a roll of 180 degrees."""

    def __init__(self) -> None:
        self.is_rolled_over = False

    def decode_rotation(self, rotation: Quaternion) -> Vector3:
        """Returns (pan, pitch, roll)."""
        axes = compute_body_axes(rotation)
        # Near the vertical, a roll of 180 degrees is indistinguishable from a tilt past 90 degrees,
        # so the previous result is kept.
        if abs(up_z := axes[2][2]) > MIN_ROLL_DETECTION_COSINE:
            self.is_rolled_over = up_z < 0
        return compute_gimbal_angles(axes, self.is_rolled_over)
