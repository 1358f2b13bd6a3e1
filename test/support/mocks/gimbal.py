"""The gimbal manager of a mock autopilot, with its mount.

It reproduces ArduCopter 4.7 and PX4 1.16. Angles are (roll, pitch, yaw) in radians about MAVLink's
axes: positive pitch is up, and positive yaw is right.
"""

import math
from collections import namedtuple

import numpy as np
from pymavlink.dialects.v20 import common as mav

NO_OWNER = (0, 0)
MANAGER_STATUS = mav.MAVLINK_MSG_ID_GIMBAL_MANAGER_STATUS
MANAGER_INFORMATION = mav.MAVLINK_MSG_ID_GIMBAL_MANAGER_INFORMATION
GIMBAL_MESSAGE_IDS = (MANAGER_STATUS, mav.MAVLINK_MSG_ID_GIMBAL_DEVICE_ATTITUDE_STATUS)
GIMBAL_COMMANDS = (
    mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE,
    mav.MAV_CMD_DO_MOUNT_CONTROL,
    mav.MAV_CMD_REQUEST_MESSAGE,
)
RETRACT, NEUTRAL, MAVLINK_TARGETING, RC_TARGETING, GPS_POINT = range(5)
LOCK_FLAGS = (4, 8, 16)
ZEROS = (0.0, 0.0, 0.0)
CYCLE_SECONDS = 0.02

FACTORY_PARAMETERS = {
    "ardupilot": {
        "MNT1_RC_RATE": 0,
        "MNT1_ROLL_MIN": -30,
        "MNT1_ROLL_MAX": 30,
        "MNT1_PITCH_MIN": -90,
        "MNT1_PITCH_MAX": 20,
        "MNT1_YAW_MIN": -180,
        "MNT1_YAW_MAX": 180,
    },
    "px4": {
        "MNT_MODE_IN": 4,
        "MNT_MODE_OUT": 0,
        "MNT_DO_STAB": 0,
        "MNT_RC_IN_MODE": 1,
        "MNT_RATE_PITCH": 30.0,
        "MNT_RANGE_ROLL": 90.0,
        "MNT_RANGE_PITCH": 90.0,
        "MNT_RANGE_YAW": 360.0,
        "MNT_OFF_PITCH": 0.0,
        "MNT_OFF_YAW": 0.0,
    },
}
# `time_constant_seconds` is the lag of a gimbal that measures its angles. The others have none.
MountSpec = namedtuple("MountSpec", "firmware_name parameters time_constant_seconds", defaults=[0])
MOUNTS = {
    "ardupilot-servo": MountSpec("ardupilot", {"MNT1_TYPE": 1}),
    "ardupilot-mavlink": MountSpec("ardupilot", {"MNT1_TYPE": 6}, 0.06),
    "ardupilot-pwm": MountSpec("ardupilot", {"MNT1_TYPE": 7}),
    "ardupilot-siyi": MountSpec("ardupilot", {"MNT1_TYPE": 8}, 1 / 1.5),
    "px4-pwm": MountSpec("px4", {}),
    "px4-pwm-yaw-stabilised": MountSpec("px4", {"MNT_DO_STAB": 2}),
    "px4-servo": MountSpec("px4", {"MNT_DO_STAB": 1}),
    "px4-servo-sticks": MountSpec("px4", {"MNT_DO_STAB": 1, "MNT_MODE_IN": 0}),
    "px4-mavlink": MountSpec("px4", {"MNT_MODE_OUT": 2}, 0.06),
}
DEFAULT_MOUNTS = {"ardupilot": "ardupilot-pwm", "px4": "px4-mavlink"}
# PX4's MAVLink gimbal pans without limit.
MAVLINK_GIMBAL_LIMITS = ((-math.inf, math.inf), (-math.pi / 2, math.pi / 4), (-math.inf, math.inf))

AngleSetpoint = namedtuple("AngleSetpoint", "time yaw pitch")


def build_quaternion(roll=0.0, pitch=0.0, yaw=0.0):
    (cr, sr), (cp, sp), (cy, sy) = ((math.cos(a / 2), math.sin(a / 2)) for a in (roll, pitch, yaw))
    return [
        cr * cp * cy + sr * sp * sy,
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
    ]


def compute_euler_angles(quaternion):
    w, x, y, z = quaternion
    return (
        math.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y)),
        math.asin(clamp_angle(2 * (w * y - z * x), (-1, 1))),
        math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)),
    )


def build_rotation_matrix(*axes_and_angles):
    """Composes (axis index, angle) pairs, from the outermost to the innermost."""
    matrix = np.eye(3)
    for axis, angle in axes_and_angles:
        i, j, factor = (axis + 1) % 3, (axis + 2) % 3, np.eye(3)
        factor[i, i] = factor[j, j] = math.cos(angle)
        factor[j, i], factor[i, j] = math.sin(angle), -math.sin(angle)
        matrix = matrix @ factor
    return matrix


def clamp_angle(angle, limits):
    return min(max(angle, limits[0]), limits[1])


def create_gimbal(firmware, mount=None):
    """`mount` is a key of MOUNTS."""
    spec = MOUNTS[mount or DEFAULT_MOUNTS[firmware.firmware_name]]
    assert spec.firmware_name == firmware.firmware_name
    return {"ardupilot": ArduPilotGimbal, "px4": Px4Gimbal}[spec.firmware_name](firmware, spec)


class MockGimbal:
    """The logic that both firmwares share. Its parameters are in `firmware.aircraft.parameters`.

    Attributes:
        angles: What the mount reports: joint angles if it has servos, and else the camera's.
        setpoints: Each received angle setpoint, including ignored ones.
        owner: The component with primary control. Set it to take over the gimbal.
        is_jammed: The gimbal accepts commands, but does not move.
        moved_at: When `angles` last changed faster than 1 deg/s.
    """

    def __init__(self, firmware, spec):
        self._firmware, self._aircraft = firmware, firmware.aircraft
        self._aircraft.parameters |= FACTORY_PARAMETERS[spec.firmware_name] | spec.parameters
        self.time_constant_seconds = spec.time_constant_seconds
        self.angles, self._target, self._outputs = list(ZEROS), list(ZEROS), ZEROS
        self.setpoints, self.is_jammed = [], False
        self.moved_at = self._now = -math.inf
        self._replies = []

    @property
    def _parameters(self):
        return self._aircraft.parameters

    @property
    def pitch(self):
        return self.angles[1]

    @property
    def yaw(self):
        return self.angles[2]

    @property
    def is_moving(self):
        return self._now - self.moved_at < 0.15

    @property
    def is_commanded(self):
        """Whether setpoints are arriving."""
        return bool(self.setpoints) and self._now - self.setpoints[-1].time < 0.15

    @property
    def camera_rotation(self):
        """The camera's true rotation matrix, in level axes: forward, right and down."""
        roll, pitch, yaw = self.angles
        if not self.has_servos:
            return build_rotation_matrix((2, yaw), (1, pitch), (0, roll))
        body_roll, body_pitch, _ = self._firmware.attitude
        return build_rotation_matrix(
            (1, body_pitch), (0, body_roll), (2, yaw), (0, roll), (1, pitch)
        )

    @property
    def camera_attitude(self):
        """`camera_rotation` as (roll, pitch, yaw from the heading)."""
        matrix = self.camera_rotation
        roll, yaw = math.atan2(matrix[2, 1], matrix[2, 2]), math.atan2(matrix[1, 0], matrix[0, 0])
        return roll, -math.asin(clamp_angle(matrix[2, 0], (-1, 1))), yaw

    def jam_at(self, pitch, yaw=0.0):
        self.point_at(pitch, yaw)
        self.is_jammed = True

    def point_at(self, pitch, yaw=0.0):
        """Moves the gimbal at once, as if the operator had left it there."""
        self.angles, self._target = [0.0, pitch, yaw], [0.0, pitch, yaw]
        self._command_angles(self._target, 12)

    def reboot(self):
        self.owner, self._rates = NO_OWNER, ZEROS

    def advance_time(self, elapsed_seconds, now):
        """Returns the outgoing (sender, message) pairs that belong to no stream."""
        self._now, previous_angles = now, self.angles
        outputs = self._compute_outputs(elapsed_seconds)
        lag = self.time_constant_seconds
        fraction = (-math.expm1(-elapsed_seconds / lag) if lag else 1) * (not self.is_jammed)
        errors = [output - angle for output, angle in zip(outputs, self.angles, strict=True)]
        if math.isinf(self.limits[2][1]):
            errors[2] = math.remainder(errors[2], math.tau)
        self.angles = [a + fraction * error for a, error in zip(self.angles, errors, strict=True)]
        if math.dist(self.angles, previous_angles) > math.radians(1) * elapsed_seconds:
            self.moved_at = now
        replies, self._replies = self._replies, []
        return [((self._firmware.system, 1), reply) for reply in replies]

    def build_telemetry(self, message_id, boot_ms):
        if message_id == MANAGER_STATUS:
            ids = (self.device_id, *self.owner, 0, 0)
            return mav.MAVLink_gimbal_manager_status_message(boot_ms, 12, *ids)
        device_id = self.device_id if self.attitude_component == 1 else 0
        quaternion, nan = build_quaternion(*self._get_reported_angles()), math.nan
        return mav.MAVLink_gimbal_device_attitude_status_message(
            0, 0, boot_ms, self._get_flags(), quaternion, nan, nan, nan, 0, nan, nan, device_id
        )

    def execute_command(self, command):
        if command.command == mav.MAV_CMD_REQUEST_MESSAGE:
            if command.param1 != MANAGER_INFORMATION:
                return mav.MAV_RESULT_DENIED
            limits = [limit for pair in self._get_reported_limits() for limit in pair]
            capabilities = (
                mav.GIMBAL_MANAGER_CAP_FLAGS_HAS_PITCH_AXIS
                | mav.GIMBAL_MANAGER_CAP_FLAGS_HAS_YAW_AXIS
            )
            self._replies.append(
                mav.MAVLink_gimbal_manager_information_message(
                    0, capabilities, self.device_id, *limits
                )
            )
        elif command.command == mav.MAV_CMD_DO_MOUNT_CONTROL:
            self.set_mode(int(command.param7))
        elif self._is_own_gimbal(command.param7):
            sender = command.get_srcSystem(), command.get_srcComponent()
            self._configure_owner((int(command.param1), int(command.param2)), sender)
        else:
            return mav.MAV_RESULT_FAILED
        return mav.MAV_RESULT_ACCEPTED

    def receive_setpoint(self, command, now):
        rates = (command.angular_velocity_x, command.angular_velocity_y, command.angular_velocity_z)
        angles = None if any(map(math.isnan, command.q)) else compute_euler_angles(command.q)
        if angles:
            self.setpoints.append(AngleSetpoint(now, angles[2], angles[1]))
        if self._is_own_gimbal(command.gimbal_device_id):
            self._apply_setpoint(command, angles, rates, now)

    def _get_reported_angles(self):
        return self.angles

    def _integrate_rates(self, angles, elapsed_seconds):
        return [
            clamp_angle(angle + rate * elapsed_seconds, limits)
            for angle, rate, limits in zip(angles, self._rates, self.limits, strict=True)
        ]


class ArduPilotGimbal(MockGimbal):
    """Obeys any sender, and has no timeout on rates. RCn_OPTION 213 selects the tilt stick.

    Attributes:
        mode: The MAV_MOUNT_MODE.
    """

    device_id = attitude_component = 1

    def reboot(self):
        super().reboot()
        self.mode, self._reference_pwm = RC_TARGETING, None

    @property
    def has_servos(self):
        return self._parameters["MNT1_TYPE"] == 1

    @property
    def limits(self):
        return [
            [math.radians(self._parameters[f"MNT1_{axis}_{end}"]) for end in ("MIN", "MAX")]
            for axis in ("ROLL", "PITCH", "YAW")
        ]

    def set_mode(self, mode):
        self.mode = mode

    def _get_reported_limits(self):
        return self.limits

    def _get_flags(self):
        # The lock flags are set for joint angles too. YAW_IN_VEHICLE_FRAME overrides YAW_LOCK.
        return 12 | 32 | {RETRACT: 1, NEUTRAL: 2, GPS_POINT: 16}.get(self.mode, 0)

    def _is_own_gimbal(self, device_id):
        return device_id in (0, self.device_id)

    def _configure_owner(self, requested_owner, sender):
        """-1 leaves the owner unchanged, -2 means the sender, and -3 releases control."""
        released_owner = NO_OWNER if self.owner == sender else self.owner
        special_owners = {-1: self.owner, -2: sender, -3: released_owner}
        self.owner = special_owners.get(requested_owner[0], requested_owner)

    def _apply_setpoint(self, command, angles, rates, now):
        if command.flags & 3:
            self.mode = RETRACT if command.flags & 1 else NEUTRAL
        elif not angles:
            self.mode, self._rates = MAVLINK_TARGETING, rates
        elif any(map(math.isnan, rates)):
            self._command_angles(angles, command.flags)

    def _command_angles(self, angles, flags):
        self.mode, self._target, self._rates = MAVLINK_TARGETING, list(angles), ZEROS

    def _apply_tilt_stick(self):
        """A change of the stick selects RC targeting, but a stick that is held does not."""
        pwms = enumerate(self._aircraft.pwm_microseconds, 1)
        pwm = next((pwm for n, pwm in pwms if self._parameters.get(f"RC{n}_OPTION") == 213), None)
        if pwm is None:
            return
        self._reference_pwm = self._reference_pwm or pwm
        if self.mode != RETRACT and abs(pwm - self._reference_pwm) > 10:
            self.mode = RC_TARGETING
        if self.mode in (RC_TARGETING, RETRACT):
            self._reference_pwm = pwm
        if self.mode == RC_TARGETING:
            deflection, max_rate = (
                (pwm - 1500) / 500,
                math.radians(self._parameters["MNT1_RC_RATE"]),
            )
            self._rates = (0.0, deflection * max_rate, 0.0)
            if not max_rate:
                self._target[1] = np.interp(deflection, (-1, 1), self.limits[1])

    def _compute_outputs(self, elapsed_seconds):
        self._apply_tilt_stick()
        if self.mode in (RETRACT, NEUTRAL):
            self._target, self._rates = list(ZEROS), ZEROS
            return ZEROS
        roll, pitch, yaw = self._target = self._integrate_rates(self._target, elapsed_seconds)
        if self.has_servos:
            body_roll, body_pitch, _ = self._firmware.attitude
            roll -= body_roll * math.cos(yaw) + body_pitch * math.sin(yaw)
            pitch -= body_pitch * math.cos(yaw) - body_roll * math.sin(yaw)
        return list(map(clamp_angle, (roll, pitch, yaw), self.limits))


class Px4Gimbal(MockGimbal):
    """Obeys only the owner. Rates time out after 2 s.

    Attributes:
        tilt_stick: The deflection from -1 to 1, which applies with MNT_MODE_IN 0.
    """

    def reboot(self):
        super().reboot()
        self._locks, self._commanded_at = [True, True, False], -math.inf
        self._has_angle_target, self._is_rc_active = True, False
        self.tilt_stick = self._reference_stick = 0.0

    @property
    def _is_aux_output(self):
        return self._parameters["MNT_MODE_OUT"] != 2

    @property
    def device_id(self):
        return 1 if self._is_aux_output else 154

    attitude_component = device_id

    @property
    def has_servos(self):
        return self._is_aux_output and self._parameters["MNT_DO_STAB"] == 1

    @property
    def limits(self):
        if not self._is_aux_output:
            return MAVLINK_GIMBAL_LIMITS
        ranges = (self._parameters[f"MNT_RANGE_{axis}"] for axis in ("ROLL", "PITCH", "YAW"))
        return [(-math.radians(size / 2), math.radians(size / 2)) for size in ranges]

    def set_mode(self, mode):
        if mode in (RETRACT, NEUTRAL):
            self._command_angles(ZEROS, 12)
        self._locks[2] = mode == GPS_POINT

    def _get_reported_limits(self):
        if not self._is_aux_output:
            return [(math.nan, math.nan), self.limits[1], (math.nan, math.nan)]
        # The whole range on each side, and in degrees.
        return [(2 * math.degrees(low), 2 * math.degrees(high)) for low, high in self.limits]

    def _get_flags(self):
        return sum(flag for flag, is_set in zip(LOCK_FLAGS, self._locks, strict=True) if is_set)

    def _get_reported_angles(self):
        roll, pitch, yaw = self.angles
        is_from_north = self._locks[2] and not self._is_aux_output
        return roll, pitch, yaw + is_from_north * self._firmware.attitude[2]

    def _is_own_gimbal(self, device_id):
        return True

    def _configure_owner(self, requested_owner, sender):
        """Each id is handled separately, and -2 means the autopilot."""
        ids = zip(requested_owner, self.owner, sender, (self._firmware.system, 1), strict=True)
        self.owner = tuple(
            {-1: current, -2: own, -3: 0 if current == sender_id else current}.get(new, new)
            for new, current, sender_id, own in ids
        )

    def _apply_setpoint(self, command, angles, rates, now):
        is_owner = (command.get_srcSystem(), command.get_srcComponent()) == self.owner
        if is_owner and self._parameters["MNT_MODE_IN"] in (0, 4):
            self._commanded_at, self._is_rc_active = now, False
            self._command_angles(angles or self._target, command.flags)
            self._has_angle_target = bool(angles)
            self._rates = [0.0 if math.isnan(rate) else rate for rate in rates]

    def _command_angles(self, angles, flags):
        self._target, self._rates, self._has_angle_target = list(angles), ZEROS, True
        self._locks = [bool(flags & flag) for flag in LOCK_FLAGS]

    def _apply_tilt_stick(self):
        """The stick is read only after a whole cycle without a setpoint."""
        if self._parameters["MNT_MODE_IN"] or self._now - self._commanded_at < CYCLE_SECONDS * 1.25:
            return
        if abs(self.tilt_stick - self._reference_stick) > 0.25:
            self.owner, self._is_rc_active = (self._firmware.system, 1), True
        if self._is_rc_active:
            self._reference_stick, self._has_angle_target = self.tilt_stick, False
            self._rates = (0, self.tilt_stick * math.radians(self._parameters["MNT_RATE_PITCH"]), 0)

    def _compute_outputs(self, elapsed_seconds):
        if self._now - self._commanded_at > 2:
            self._rates = ZEROS
        self._apply_tilt_stick()
        is_stabilised = {1: (1, 1, 1), 2: (0, 0, 1)}.get(self._parameters["MNT_DO_STAB"], ZEROS)
        # The vehicle's angles are not rotated by the pan angle.
        corrections = [
            angle * is_enabled * is_locked * self._is_aux_output
            for angle, is_enabled, is_locked in zip(
                self._firmware.attitude, is_stabilised, self._locks, strict=True
            )
        ]
        if self._has_angle_target:
            pairs = zip(self._target, corrections, strict=True)
            self._outputs = self._integrate_rates([a - b for a, b in pairs], CYCLE_SECONDS)
        else:
            # Without an angle, each cycle subtracts the vehicle's attitude from the last output.
            pairs, cycle_count = (
                zip(self._outputs, corrections, strict=True),
                elapsed_seconds / CYCLE_SECONDS,
            )
            self._outputs = self._integrate_rates(
                [a - b * cycle_count for a, b in pairs], elapsed_seconds
            )
        return self._outputs
