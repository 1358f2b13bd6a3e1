"""Derives from the autopilot's parameters how the aircraft stops. See docs/mavlink.md."""

import math

from drci_ros.control.vehicle_state import ARDUPILOT, BRAKING_KEYS, PX4
from drci_ros.vehicle.parameter_cache import ParameterAliases, ParameterValues

GRAVITY_ACCELERATION = 9.81  # m/s^2
# The lower bound of each result, so that an invalid parameter value cannot cause a division by 0.
MIN_LIMIT = 0.1

# Each maps the names of one ArduPilot parameter to their factors to SI units.
ACCELERATION = {"WPNAV_ACCEL": 0.01, "WP_ACC": 1.0}
JERK = {"PSC_JERK_XY": 1.0, "PSC_JERK_NE": 1.0, "PSC_NE_JERK": 1.0}
LEAN_ANGLE = {"ANGLE_MAX": math.radians(0.01), "ATC_ANGLE_MAX": math.radians(1)}
POSITION_LEAN_ANGLE = {"PSC_ANGLE_MAX": math.radians(1)}
ANGULAR_ACCELERATIONS = [
    {f"ATC_ACCEL_{axis}_MAX": math.radians(0.01), f"ATC_ACC_{axis}_MAX": math.radians(1)}
    for axis in "RP"
]
# ArduPilot uses it when the parameter is not positive.
DEFAULT_ACCELERATION = 2.5
# The attitude loop limits a faster response.
MIN_TIME_CONSTANT_SECONDS = 0.5

PX4_POSITION_MODE_ACTION = 0
# PX4's commander checks for the loss of setpoints at 10 Hz.
PX4_TIMEOUT_DELAY_SECONDS = 0.1
# Both are fitted to measured stops. The velocity loop's integrator keeps pushing against the drag.
PX4_INTEGRATOR_LAG_SECONDS = 0.8
PX4_VELOCITY_ERROR_METRES_PER_SECOND = 1.5

BRAKING_PARAMETERS: dict[str, list[ParameterAliases]] = {
    ARDUPILOT: [
        tuple(aliases)
        for aliases in (ACCELERATION, JERK, LEAN_ANGLE, POSITION_LEAN_ANGLE, *ANGULAR_ACCELERATIONS)
    ],
    PX4: [
        (name,)
        for name in (
            "MPC_ACC_HOR",
            "MPC_ACC_HOR_MAX",
            "MPC_JERK_AUTO",
            "MPC_JERK_MAX",
            "MPC_XY_VEL_P_ACC",
            "MPC_TILTMAX_AIR",
        )
    ],
}


def compute_braking_limits(autopilot: str, values: ParameterValues) -> dict[str, float]:
    """Returns keyword arguments of VehicleState. `values` must have every required parameter."""
    compute = _compute_px4_limits if autopilot == PX4 else _compute_ardupilot_limits
    limits = (round(max(limit, MIN_LIMIT), 3) for limit in compute(values))
    return dict(zip(BRAKING_KEYS, limits, strict=True))


def keep_lower_limits(limits: dict[str, float], previous: dict[str, float]) -> dict[str, float]:
    """Returns `limits`, with a deceleration and a jerk that do not exceed `previous`."""
    keys = previous.keys() - {"command_timeout"}
    return limits | {key: min(limits[key], previous[key]) for key in keys}


def _compute_ardupilot_limits(values: ParameterValues) -> tuple[float, float, float]:
    """A zero setpoint and a timeout both pass through the position controller's input shaping."""

    def get_value(factors: dict[str, float]) -> float:
        return next(max(values[name], 0) * factors[name] for name in factors if name in values)

    acceleration, jerk = get_value(ACCELERATION) or DEFAULT_ACCELERATION, get_value(JERK)
    if angular_acceleration := min(map(get_value, ANGULAR_ACCELERATIONS)):
        jerk = min(jerk, math.sqrt(acceleration * angular_acceleration * GRAVITY_ACCELERATION) / 2)
    lean_angle = get_value(LEAN_ANGLE)
    lean_angle = min(lean_angle, get_value(POSITION_LEAN_ANGLE) or lean_angle)
    # The speed decays with the time constant acceleration / jerk. Above the factory value of 0.5 s,
    # that lengthens a stop more than a jerk limit alone would.
    time_constant = max(acceleration / max(jerk, MIN_LIMIT), MIN_TIME_CONSTANT_SECONDS)
    ramp_seconds = max(time_constant, 3 * time_constant - 1)
    deceleration = min(acceleration, _compute_max_acceleration(lean_angle))
    return values["GUID_TIMEOUT"], deceleration, deceleration / ramp_seconds


def _compute_px4_limits(values: ParameterValues) -> tuple[float, float, float]:
    """A zero setpoint goes to the velocity controller, and a timeout starts another flight mode."""
    acceleration, jerk = values["MPC_ACC_HOR"], values["MPC_JERK_AUTO"]
    if values["COM_OBL_RC_ACT"] == PX4_POSITION_MODE_ACTION:
        # The Auto limits still apply, because RC loss leads from Position mode to Hold mode.
        acceleration = min(acceleration, values["MPC_ACC_HOR_MAX"])
        jerk = min(jerk, values["MPC_JERK_MAX"])
    acceleration = min(
        acceleration,
        values["MPC_XY_VEL_P_ACC"] * PX4_VELOCITY_ERROR_METRES_PER_SECOND,
        _compute_max_acceleration(math.radians(values["MPC_TILTMAX_AIR"])),
    )
    ramp_seconds = max(acceleration, 0) / max(jerk, MIN_LIMIT) + PX4_INTEGRATOR_LAG_SECONDS
    timeout_seconds = values["COM_OF_LOSS_T"] + PX4_TIMEOUT_DELAY_SECONDS
    return timeout_seconds, acceleration, acceleration / ramp_seconds


def _compute_max_acceleration(lean_angle: float) -> float:
    return GRAVITY_ACCELERATION * math.tan(min(lean_angle, math.pi / 3))
