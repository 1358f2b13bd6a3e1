"""What each firmware's mount reports and accepts, derived from the autopilot's parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.core.faults import Fault, FaultCode

# The firmware converts a setpoint to Euler angles. Those wrap at a pan of 180 degrees, and are
# singular at a tilt of 90 degrees.
MAX_SETPOINT_PAN = math.radians(179.5)
MAX_SETPOINT_TILT = math.radians(89.8)
EULER_ANGLE_LIMITS = GimbalLimits(
    -MAX_SETPOINT_PAN, MAX_SETPOINT_PAN, -MAX_SETPOINT_TILT, MAX_SETPOINT_TILT
)

# Values of ArduPilot's MNTn_TYPE
SERVO_TYPE = 1
SIYI_TYPE = 8
# These report roll and tilt from the horizon, and pan from the vehicle's heading.
SELF_STABILISED_TYPES = (2, 4, 6, 7, SIYI_TYPE, 9, 10, 11, 12, 13, 14)
# Alexmos and serial SToRM32 gimbals report the yaw of their own IMU. Each has another interface.
REPLACEMENT_TYPES = {3: 7, 5: 4}
# ArduPilot turns a Siyi gimbal at 1.5 times its angle error per second.
SIYI_TIME_CONSTANT_SECONDS = 1 / 1.5

# Values of PX4's MNT_MODE_IN, MNT_MODE_OUT, MNT_DO_STAB and MNT_RC_IN_MODE
INPUT_AUTO, INPUT_MAVLINK_V2 = 0, 4
OUTPUT_AUX, OUTPUT_MAVLINK_V2 = 0, 2
STABILISE_ALL_AXES = 1
RC_INPUT_RATE = 1
PX4_MODE_NAMES = ("MNT_MODE_IN", "MNT_MODE_OUT")
PX4_OUTPUT_NAMES = (
    "MNT_DO_STAB",
    "MNT_RC_IN_MODE",
    "MNT_RANGE_PITCH",
    "MNT_RANGE_YAW",
    "MNT_OFF_PITCH",
    "MNT_OFF_YAW",
)
# With INPUT_AUTO, PX4 reads the sticks only after 20 ms without a setpoint.
PX4_RC_SETPOINT_INTERVAL_SECONDS = 0.035


class Stabilisation(Enum):
    """What compensates for the vehicle's roll and pitch. All but GIMBAL report joint angles."""

    GIMBAL = auto()
    # The autopilot, which rotates the vehicle's roll and pitch by the pan angle.
    AUTOPILOT = auto()
    # The autopilot, which is correct only at zero pan. This node adds the difference.
    AUTOPILOT_WITHOUT_PAN = auto()
    # This node, with setpoints that are relative to the vehicle's body.
    COMPANION = auto()

    @property
    def needs_companion(self) -> bool:
        return self in (Stabilisation.AUTOPILOT_WITHOUT_PAN, Stabilisation.COMPANION)


@dataclass(frozen=True)
class Mount:
    """The defaults describe a gimbal that follows the MAVLink gimbal protocol.

    Attributes:
        is_px4_output: Whether PX4 computes the angles itself, and reports its output.
        is_siyi: Whether the reported angles are mirrored while the gimbal is upside down.
        time_constant_seconds: The known lag of its angle control, which setpoints compensate for.
        attitude_fault: Why its reports do not give the camera's attitude.
        steering_fault: Why it does not accept setpoints.
    """

    limits: GimbalLimits = GimbalLimits()  # noqa: RUF009
    stabilisation: Stabilisation = Stabilisation.GIMBAL
    is_px4_output: bool = False
    is_siyi: bool = False
    time_constant_seconds: float = 0.0
    min_setpoint_interval_seconds: float = 0.0
    attitude_fault: Fault | None = None
    steering_fault: Fault | None = None


def build_ardupilot_mount(type_name: str, mount_type: float) -> Mount:
    """`mount_type` is the value of the parameter `type_name`."""
    mount = Mount(EULER_ANGLE_LIMITS)
    if mount_type == SERVO_TYPE:
        return replace(mount, stabilisation=Stabilisation.AUTOPILOT)
    if mount_type == SIYI_TYPE:
        return replace(mount, is_siyi=True, time_constant_seconds=SIYI_TIME_CONSTANT_SECONDS)
    if mount_type in SELF_STABILISED_TYPES:
        return mount
    expected = REPLACEMENT_TYPES.get(int(mount_type), "1, 2, 4 or 6 to 14")
    fault = _build_fault("the camera's heading is unknown", type_name, mount_type, expected)
    return replace(mount, attitude_fault=fault)


def build_px4_mount(parameters: Mapping[str, float]) -> Mount:
    """`parameters` has PX4_MODE_NAMES, and those of PX4_OUTPUT_NAMES that the firmware has."""
    input_mode, output_mode = (parameters[name] for name in PX4_MODE_NAMES)
    mount = Mount()
    if input_mode == INPUT_AUTO:
        mount = Mount(min_setpoint_interval_seconds=PX4_RC_SETPOINT_INTERVAL_SECONDS)
    elif input_mode != INPUT_MAVLINK_V2:
        fault = _build_fault("PX4 ignores gimbal setpoints", "MNT_MODE_IN", input_mode, "0 or 4")
        mount = Mount(steering_fault=fault)
    if output_mode == OUTPUT_MAVLINK_V2:
        return mount

    min_yaw, max_yaw = _get_px4_range(parameters, "YAW", output_mode)
    limits = GimbalLimits(-max_yaw, -min_yaw, *_get_px4_range(parameters, "PITCH", output_mode))
    mount = replace(mount, limits=EULER_ANGLE_LIMITS.intersect(limits), is_px4_output=True)
    if parameters["MNT_DO_STAB"] != STABILISE_ALL_AXES:
        return mount
    # A MAVLink gimbal may stabilise itself too. A PX4 without the range has other output code.
    if output_mode != OUTPUT_AUX or "MNT_RANGE_PITCH" not in parameters:
        fault = _build_fault("the camera's tilt is unknown", "MNT_DO_STAB", 1, "0 or 2")
        return replace(mount, attitude_fault=fault)
    # PX4 keeps a setpoint's lock flags for the pilot's rate commands, and then subtracts the
    # vehicle's attitude in every cycle, which drives the mount to its limits.
    has_rate_sticks = input_mode == INPUT_AUTO and parameters.get("MNT_RC_IN_MODE") == RC_INPUT_RATE
    if has_rate_sticks:
        return replace(mount, stabilisation=Stabilisation.COMPANION)
    return replace(mount, stabilisation=Stabilisation.AUTOPILOT_WITHOUT_PAN)


def _get_px4_range(
    parameters: Mapping[str, float], axis: str, output_mode: float
) -> tuple[float, float]:
    """Returns radians. An AUX output is clamped both before and after its offset is added."""
    half_range = math.radians(abs(parameters.get(f"MNT_RANGE_{axis}", math.inf))) / 2
    offset = math.radians(parameters.get(f"MNT_OFF_{axis}", 0)) * (output_mode == OUTPUT_AUX)
    minimum = min(-half_range - min(offset, 0), half_range)
    return minimum, max(half_range - max(offset, 0), minimum)


def _build_fault(problem: str, name: str, value: float, expected: object) -> Fault:
    detail = f"{problem} with {name} {value:g}; set it to {expected}"
    return Fault(FaultCode.MOUNT_UNSUPPORTED, detail, name)
