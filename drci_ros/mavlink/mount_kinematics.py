"""Converts between a mount's own angles and the camera's. All use REP 103 axes and radians."""

import math
from typing import NamedTuple

from drci_ros.control.gimbal_angles import GimbalAngleDecoder, compute_gimbal_angles
from drci_ros.control.limits import clamp_value
from drci_ros.core.rotations import (
    Quaternion,
    apply_yaw,
    compute_body_axes,
    convert_euler_to_quaternion,
    multiply_quaternions,
    rotate_in_plane,
    wrap_angle,
)
from drci_ros.mavlink.mount import MAX_SETPOINT_PAN, MAX_SETPOINT_TILT, Mount, Stabilisation

# Below this cosine of the tilt, a quaternion does not separate the roll joint from the pan joint.
MIN_TILT_COSINE = 1e-3
# An upright Siyi gimbal reports a pitch below 90 degrees, and an inverted one above.
SIYI_INVERSION_MARGIN = math.radians(5)
# The pan that is reported at a stop behind the vehicle. Unlike 180 degrees, it has a sign.
TAIL_PAN = math.radians(179.99)


class MountAngles(NamedTuple):
    """The angles that a setpoint controls: pan to the left, and pitch below the horizon."""

    pan: float
    pitch: float


class VehicleTilt(NamedTuple):
    roll: float = 0.0
    pitch: float = 0.0

    def rotate_to_pan(self, pan: float) -> "VehicleTilt":
        return VehicleTilt(*rotate_in_plane(self.roll, self.pitch, -pan))


class MountReportDecoder:
    """Interprets the rotations that a mount reports, with pan relative to the vehicle."""

    def __init__(self) -> None:
        self._angle_decoder = GimbalAngleDecoder()
        self._joint_roll = 0.0
        self._is_siyi_inverted = False

    def decode_report(
        self, mount: Mount, report: Quaternion, tilt: VehicleTilt
    ) -> tuple[Quaternion, MountAngles]:
        """Returns the camera's rotation in `level_heading`, and the setpoint that would hold it."""
        if mount.stabilisation is not Stabilisation.GIMBAL:
            return self._decode_joint_report(mount, report, tilt)
        if mount.is_siyi:
            report = self._correct_siyi_report(report)
        pan, pitch, roll = self._angle_decoder.decode_rotation(report)
        angles = _limit_reported_angles(mount, report, pan, pitch)
        if angles != (pan, pitch):
            report = convert_euler_to_quaternion(*angles, roll)
        return report, angles

    def _decode_joint_report(
        self, mount: Mount, report: Quaternion, tilt: VehicleTilt
    ) -> tuple[Quaternion, MountAngles]:
        """The firmware packs the joints as z-y-x Euler angles, whatever their physical order."""
        _, (_, _, left_z), (_, _, up_z) = compute_body_axes(report)
        if math.hypot(left_z, up_z) > MIN_TILT_COSINE:
            self._joint_roll = math.remainder(math.atan2(left_z, up_z), math.pi)
        roll = self._joint_roll
        without_roll = multiply_quaternions(report, convert_euler_to_quaternion(roll=-roll))
        pan, pitch = _limit_reported_angles(mount, report, *_get_pan_and_pitch(without_roll))
        # Both firmwares' stabilisation is correct only if the tilt joint is the innermost.
        joints = multiply_quaternions(
            convert_euler_to_quaternion(pan, 0, roll), convert_euler_to_quaternion(pitch=pitch)
        )
        body = convert_euler_to_quaternion(0, tilt.pitch, tilt.roll)
        angles = MountAngles(pan, pitch + tilt.rotate_to_pan(pan).pitch)
        return multiply_quaternions(body, joints), angles

    def _correct_siyi_report(self, report: Quaternion) -> Quaternion:
        """ArduPilot mirrors an inverted gimbal's angles for control, but not for its report."""
        pan, pitch = _get_pan_and_pitch(report)
        if abs(abs(pitch) - math.pi / 2) > SIYI_INVERSION_MARGIN:
            self._is_siyi_inverted = abs(pitch) > math.pi / 2
        if not self._is_siyi_inverted:
            return report
        return apply_yaw(convert_euler_to_quaternion(pitch=wrap_angle(math.pi - pitch)), -pan)


def build_setpoint_rotation(mount: Mount, angles: MountAngles, tilt: VehicleTilt) -> Quaternion:
    """Returns the setpoint that turns the camera to `angles` and keeps it level."""
    if not mount.stabilisation.needs_companion:
        return convert_euler_to_quaternion(*angles)
    required = tilt.rotate_to_pan(angles.pan)
    applied = VehicleTilt() if mount.stabilisation is Stabilisation.COMPANION else tilt
    pitch = angles.pitch + applied.pitch - required.pitch
    pitch = clamp_value(pitch, -MAX_SETPOINT_TILT, MAX_SETPOINT_TILT)
    return convert_euler_to_quaternion(angles.pan, pitch, applied.roll - required.roll)


def _get_pan_and_pitch(rotation: Quaternion) -> MountAngles:
    """Valid at any pitch, if the roll is small."""
    return MountAngles(*compute_gimbal_angles(compute_body_axes(rotation), False)[:2])


def _limit_reported_angles(
    mount: Mount, report: Quaternion, pan: float, pitch: float
) -> MountAngles:
    limits = mount.limits
    if limits.has_pan_limits and abs(pan) > TAIL_PAN:
        # The firmware builds `report` from the pan angle, so its sign tells the two stops apart.
        pan = math.copysign(TAIL_PAN, report.z)
    if mount.is_px4_output:
        # PX4 reports its output before the offset is added and the sum is clamped.
        if limits.max_pan - limits.min_pan < 2 * MAX_SETPOINT_PAN:
            pan = clamp_value(pan, limits.min_pan, limits.max_pan)
        if limits.max_tilt - limits.min_tilt < 2 * MAX_SETPOINT_TILT:
            pitch = clamp_value(pitch, -limits.max_tilt, -limits.min_tilt)
    return MountAngles(pan, pitch)
