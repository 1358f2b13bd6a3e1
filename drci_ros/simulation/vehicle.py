"""A multicopter with velocity control, which tilts to accelerate."""

import math
from typing import NamedTuple

import numpy as np

from drci_ros.control.estimates import GeodeticFix, build_diagonal_covariance
from drci_ros.control.limits import compute_limiting_scale, limit_vector_change
from drci_ros.control.vehicle_state import (
    ARDUPILOT,
    PX4,
    VELOCITY_CONTROL_MODES,
    BodyVelocity,
    VehicleState,
)
from drci_ros.core.arrays import FloatArray
from drci_ros.core.geodesy import offset_coordinates
from drci_ros.core.rotations import rotate_in_plane

GRAVITY_ACCELERATION = 9.81  # m/s^2

CLIMB_TIME_CONSTANT_SECONDS = 0.5
YAW_TIME_CONSTANT_SECONDS = 0.2
MAX_INTEGRATION_STEP_SECONDS = 0.025

# The latitude, the longitude and the height above the ellipsoid of the world's origin.
ORIGIN_COORDINATES = (47.3977, 8.5456, 535.0)
GPS_COVARIANCE = build_diagonal_covariance(0.3, 0.5)


class VehicleDynamics(NamedTuple):
    """An autopilot's response to a horizontal velocity setpoint.

    Attributes:
        proportional_gain: Acceleration per velocity error, in 1/s.
        integral_gain: Acceleration per integrated velocity error, in 1/s^2. It causes overshoot.
        max_acceleration: In m/s^2.
        max_jerk: In m/s^3.
        tilt_time_constant: The lag of the attitude loop, in seconds.
        drag_coefficient: Linear drag, in m/s^2 per m/s. The integral term cancels it slowly.
            Without an integral term, it is cancelled at once, as by a position loop.
    """

    proportional_gain: float
    integral_gain: float
    max_acceleration: float
    max_jerk: float
    tilt_time_constant: float
    drag_coefficient: float = 0.25


# Fitted to ArduCopter 4.7.0-dev and PX4 1.16.0 in their simulators, with factory parameters.
# ArduPilot shapes the setpoint by WPNAV_ACCEL and PSC_JERK_XY. PX4 passes it to its PID controller
# unshaped, so only the tilt and its rate are limited.
FACTORY_DYNAMICS = {
    ARDUPILOT: VehicleDynamics(2.0, 0.0, 2.5, 5.0, 0.1),
    PX4: VehicleDynamics(1.5, 0.33, 9.8, 30.0, 0.1),
}
# After COM_OF_LOSS_T, PX4 brakes in Position mode, which is gentler than a zero setpoint.
PX4_POSITION_MODE_DYNAMICS = VehicleDynamics(1.0, 0.0, 3.0, 8.0, 0.15)
# What an autopilot with SimulatedVehicle's default dynamics reports.
AIRBORNE_STATE = VehicleState(
    ARDUPILOT,
    VELOCITY_CONTROL_MODES[ARDUPILOT],
    armed=True,
    airborne=True,
    command_timeout=1.0,
    braking_deceleration=FACTORY_DYNAMICS[ARDUPILOT].max_acceleration,
    braking_jerk=FACTORY_DYNAMICS[ARDUPILOT].max_jerk,
)


class VelocityModel:
    """Tracks a horizontal velocity setpoint. Vectors are complex numbers in any world frame.

    Attributes:
        velocity: In m/s.
        thrust_acceleration: The thrust's horizontal part, in m/s^2. It determines the tilt.
    """

    def __init__(self, dynamics: VehicleDynamics) -> None:
        self.dynamics = dynamics
        self.velocity = self.thrust_acceleration = 0j
        self._thrust_setpoint = self._integral_term = 0j

    def advance_time(self, setpoint: complex, elapsed_seconds: float) -> complex:
        """Returns the displacement in metres."""
        step_count = math.ceil(elapsed_seconds / MAX_INTEGRATION_STEP_SECONDS)
        steps = (self._integrate(setpoint, elapsed_seconds / step_count) for _ in range(step_count))
        return sum(steps, 0j)

    def _integrate(self, setpoint: complex, step_seconds: float) -> complex:
        dynamics, error = self.dynamics, setpoint - self.velocity
        drag = dynamics.drag_coefficient * self.velocity
        if dynamics.integral_gain:
            self._integral_term += dynamics.integral_gain * error * step_seconds
        else:
            self._integral_term = drag
        desired = dynamics.proportional_gain * error
        desired *= compute_limiting_scale(abs(desired), dynamics.max_acceleration)
        self._thrust_setpoint = limit_vector_change(
            self._thrust_setpoint, desired + self._integral_term, dynamics.max_jerk * step_seconds
        )
        tilt_response = -math.expm1(-step_seconds / dynamics.tilt_time_constant)
        self.thrust_acceleration += (
            self._thrust_setpoint - self.thrust_acceleration
        ) * tilt_response
        self.velocity += (self.thrust_acceleration - drag) * step_seconds
        return self.velocity * step_seconds


def compute_tilt_angles(thrust_acceleration: complex, heading: float) -> tuple[float, float]:
    """Returns the tilt towards `heading`, and towards `heading` + 90 degrees, in radians."""
    along, across = rotate_in_plane(thrust_acceleration.real, thrust_acceleration.imag, -heading)
    return math.atan2(along, GRAVITY_ACCELERATION), math.atan2(across, GRAVITY_ACCELERATION)


class SimulatedVehicle:
    """Executes `command` with no timeout. The world frame is east, north, up, in metres."""

    def __init__(
        self,
        position: FloatArray,
        heading: float = 0.0,
        dynamics: VehicleDynamics = FACTORY_DYNAMICS[ARDUPILOT],
    ) -> None:
        self.position = position
        self.heading = heading
        self.command = BodyVelocity()
        self._horizontal = VelocityModel(dynamics)
        self._climb_rate = self._yaw_rate = 0.0

    @property
    def velocity(self) -> FloatArray:
        velocity = self._horizontal.velocity
        return np.array([velocity.real, velocity.imag, self._climb_rate])

    @property
    def euler_angles(self) -> tuple[float, float, float]:
        """Yaw, pitch and roll about the REP 103 axes, in radians."""
        forward, left = compute_tilt_angles(self._horizontal.thrust_acceleration, self.heading)
        return self.heading, forward, -left

    def advance_time(self, elapsed_seconds: float) -> None:
        command = self.command
        setpoint = complex(*rotate_in_plane(command.forward, command.left, self.heading))
        displacement = self._horizontal.advance_time(setpoint, elapsed_seconds)
        climb_response = -math.expm1(-elapsed_seconds / CLIMB_TIME_CONSTANT_SECONDS)
        yaw_response = -math.expm1(-elapsed_seconds / YAW_TIME_CONSTANT_SECONDS)
        self._climb_rate += (command.up - self._climb_rate) * climb_response
        self._yaw_rate += (command.yaw - self._yaw_rate) * yaw_response
        climb = self._climb_rate * elapsed_seconds
        self.position = self.position + np.array([displacement.real, displacement.imag, climb])
        self.heading += self._yaw_rate * elapsed_seconds

    def compute_fix(self) -> GeodeticFix:
        east, north, up = self.position.tolist()
        latitude, longitude = offset_coordinates(*ORIGIN_COORDINATES, (east, north, 0))
        return GeodeticFix(latitude, longitude, ORIGIN_COORDINATES[2] + up, GPS_COVARIANCE)
