"""The attitudes of the vehicle and the camera, from MAVLink telemetry."""

import math
from typing import NamedTuple

from drci_ros.control.state_history import MIN_SAMPLE_INTERVAL_SECONDS, TELEMETRY_TIMEOUT_SECONDS
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.rotations import (
    Quaternion,
    apply_yaw,
    convert_euler_to_quaternion,
    normalise_quaternion,
)
from drci_ros.core.time import Watchdog
from drci_ros.mavlink.mount import Mount, Stabilisation
from drci_ros.mavlink.mount_kinematics import MountAngles, MountReportDecoder, VehicleTilt
from drci_ros.vehicle.dialect import (
    WarnCallback,
    mav,
)
from drci_ros.vehicle.received_message import ReceivedMessage

HEADING_TIMEOUT_SECONDS = 0.5
MAX_EXTRAPOLATION_SECONDS = 0.1
# Either flag means that the gimbal's yaw is relative to north.
EARTH_FRAME_YAW_FLAGS = (
    mav.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME | mav.GIMBAL_DEVICE_FLAGS_YAW_LOCK
)


def mirror_rotation(rotation: Quaternion) -> Quaternion:
    """Converts between MAVLink's axes and REP 103's, whose y and z are opposite."""
    w, x, y, z = rotation
    return Quaternion(w, x, -y, -z)


class ReceivedAttitude(NamedTuple):
    """`age_seconds` is that of its ReceivedMessage."""

    rotation: Quaternion
    age_seconds: float


class AttitudeQueue:
    """The attitudes of one read. Of those that arrived together, only the last is kept."""

    def __init__(self) -> None:
        self._attitudes: list[ReceivedAttitude] = []

    def add_attitude(self, rotation: Quaternion, age_seconds: float) -> None:
        attitudes = self._attitudes
        if attitudes and attitudes[-1].age_seconds - age_seconds < MIN_SAMPLE_INTERVAL_SECONDS:
            attitudes.pop()
        attitudes.append(ReceivedAttitude(rotation, age_seconds))

    def pop_attitudes(self) -> list[ReceivedAttitude]:
        """Returns those received since the previous call, oldest first."""
        attitudes, self._attitudes = self._attitudes, []
        return attitudes


class AttitudeReceiver:
    """Converts the vehicle's and the gimbal's attitudes to REP 103 axes.

    Attributes:
        vehicle: The body's rotations in east-north-up.
        gimbal: The camera's rotations in `level_heading`.
    """

    def __init__(self, warn: WarnCallback) -> None:
        self.vehicle, self.gimbal = AttitudeQueue(), AttitudeQueue()
        self._warn = warn
        self._decoder = MountReportDecoder()
        self._vehicle_attitude: ReceivedMessage | None = None
        self._heading = 0.0
        self._heading_watchdog = Watchdog(HEADING_TIMEOUT_SECONDS)

    def receive_vehicle_attitude(self, attitude: ReceivedMessage, now: float) -> None:
        """Handles an ATTITUDE message."""
        if math.isfinite(attitude.roll + attitude.pitch + attitude.yaw):
            self._vehicle_attitude, self._heading = attitude, attitude.yaw
            self._heading_watchdog.feed(now)
            rotation = convert_euler_to_quaternion(
                math.pi / 2 - attitude.yaw, -attitude.pitch, attitude.roll
            )
            self.vehicle.add_attitude(rotation, attitude.age_seconds)

    def predict_tilt(self, time: float) -> VehicleTilt:
        """Extrapolates the vehicle's roll and pitch to a monotonic `time`."""
        if not (attitude := self._vehicle_attitude):
            return VehicleTilt()
        horizon = time - self._heading_watchdog.fed_at + attitude.age_seconds
        horizon = min(horizon, MAX_EXTRAPOLATION_SECONDS)
        roll_rate, pitch_rate = attitude.rollspeed, attitude.pitchspeed
        if not math.isfinite(roll_rate + pitch_rate):
            roll_rate = pitch_rate = 0.0
        return VehicleTilt(
            attitude.roll + roll_rate * horizon, -attitude.pitch - pitch_rate * horizon
        )

    def receive_gimbal_attitude(
        self, status: ReceivedMessage, mount: Mount, now: float
    ) -> MountAngles | None:
        """Handles a GIMBAL_DEVICE_ATTITUDE_STATUS message. Returns None if it is ignored."""
        rotation = normalise_quaternion(*status.q)
        heading = 0.0 if mount.is_px4_output else self._get_heading_in_gimbal_frame(status, now)
        has_joint_angles = mount.stabilisation is not Stabilisation.GIMBAL
        if rotation is None:
            detail = "ignored a gimbal attitude that is not a unit quaternion"
            self._warn(Fault(FaultCode.QUATERNION_NOT_NORMALISED, detail))
        elif heading is None:
            detail = "ignored an earth-frame gimbal attitude: the vehicle's heading is unknown"
            self._warn(Fault(FaultCode.VEHICLE_HEADING_UNKNOWN, detail))
        elif has_joint_angles and now - self._heading_watchdog.fed_at > TELEMETRY_TIMEOUT_SECONDS:
            detail = "ignored a servo mount's angles: the vehicle's attitude is unknown"
            self._warn(Fault(FaultCode.VEHICLE_HEADING_UNKNOWN, detail, "servo"))
        else:
            report = mirror_rotation(apply_yaw(rotation, -heading))
            tilt = (
                self.predict_tilt(now - status.age_seconds) if has_joint_angles else VehicleTilt()
            )
            camera_rotation, angles = self._decoder.decode_report(mount, report, tilt)
            if not mount.attitude_fault:
                self.gimbal.add_attitude(camera_rotation, status.age_seconds)
            return angles
        return None

    def _get_heading_in_gimbal_frame(self, status: ReceivedMessage, now: float) -> float | None:
        """Returns the vehicle's yaw in the reference frame of `status.q`; None if it is unknown."""
        flags = status.flags
        is_vehicle_frame = flags & mav.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME
        if is_vehicle_frame or not flags & EARTH_FRAME_YAW_FLAGS:
            return 0.0
        # The gimbal's north may differ from the vehicle's. An omitted delta_yaw decodes as zero.
        is_earth_frame = flags & mav.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME
        if is_earth_frame and math.isfinite(status.delta_yaw) and status.delta_yaw:
            return float(status.delta_yaw)
        return self._heading if self._heading_watchdog.is_fresh(now) else None
