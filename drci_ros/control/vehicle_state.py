"""The vehicle's state and velocity command, independent of the transport (MAVLink or MAVROS)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from drci_ros.core.faults import Fault, FaultCode

PX4 = "px4"
ARDUPILOT = "ardupilot"
# The flight mode in which each autopilot accepts velocity setpoints.
VELOCITY_CONTROL_MODES = {PX4: "OFFBOARD", ARDUPILOT: "GUIDED"}
# Two heartbeat periods. The attitude and position timeouts detect a link loss much sooner.
VEHICLE_STATE_TIMEOUT_SECONDS = 2.2
BRAKING_KEYS = ("command_timeout", "braking_deceleration", "braking_jerk")


class BodyVelocity(NamedTuple):
    """Velocity in m/s along the level body axes, and yaw rate in rad/s, positive to the left."""

    forward: float = 0.0
    left: float = 0.0
    up: float = 0.0
    yaw: float = 0.0


@dataclass(frozen=True)
class VehicleState:
    """The numeric defaults are conservative, for a publisher that omits those keys.

    Attributes:
        autopilot: PX4 or ARDUPILOT only on a multicopter. No other vehicle is controlled.
        command_timeout: Seconds from the last setpoint until the autopilot brakes by itself.
        braking_deceleration: In m/s^2, after a zero setpoint or the timeout, whichever is lower.
        braking_jerk: In m/s^3, likewise.
        inhibit_reason: Why following must be refused or ended, such as an unsafe autopilot
            parameter, slow telemetry or the pilot's own command.
    """

    autopilot: str
    mode: str
    armed: bool
    airborne: bool
    command_timeout: float = 3.0
    braking_deceleration: float = 2.0
    braking_jerk: float = 4.0
    inhibit_reason: Fault | None = None

    @classmethod
    def from_key_values(cls, values: Mapping[str, str]) -> "VehicleState":
        """Parses the key-value pairs of the `vehicle_state` topic."""
        armed, airborne = (values.get(key, "").lower() == "true" for key in ("armed", "airborne"))
        inhibit_reason = None
        if detail := values.get("inhibit_reason"):
            code = FaultCode.__members__.get(values.get("inhibit_code", "").upper())
            inhibit_reason = Fault(code or FaultCode.UNCLASSIFIED, detail)
        numbers = {}
        for key in filter(values.get, BRAKING_KEYS):
            if number := _parse_positive_number(values[key]):
                numbers[key] = number
            else:
                detail = f"vehicle_state has {key} {values[key]!r}; expected a positive number"
                inhibit_reason = Fault(FaultCode.PARAMETER_UNSAFE, detail)
        autopilot, mode = values.get("autopilot", "").lower(), values.get("mode", "").upper()
        return cls(autopilot, mode, armed, airborne, inhibit_reason=inhibit_reason, **numbers)

    def to_key_values(self) -> dict[str, str]:
        flags = {"armed": str(self.armed).lower(), "airborne": str(self.airborne).lower()}
        values = {"autopilot": self.autopilot, "mode": self.mode, **flags}
        values |= {key: str(getattr(self, key)) for key in BRAKING_KEYS}
        if reason := self.inhibit_reason:
            values |= {"inhibit_code": reason.code.name.lower(), "inhibit_reason": reason.detail}
        return values

    def find_fault(self) -> Fault | None:
        """Returns why the vehicle must not follow, in any flight mode."""
        if self.autopilot not in VELOCITY_CONTROL_MODES:
            return Fault(FaultCode.UNSUPPORTED_VEHICLE, "not a PX4 or ArduPilot copter")
        if self.inhibit_reason or self.is_flying:
            return self.inhibit_reason
        return Fault(FaultCode.NOT_AIRBORNE, "not airborne")

    @property
    def is_flying(self) -> bool:
        return self.armed and self.airborne

    @property
    def is_in_velocity_mode(self) -> bool:
        return self.mode == VELOCITY_CONTROL_MODES.get(self.autopilot)

    @property
    def requires_setpoint_stream(self) -> bool:
        """PX4 enters Offboard only while setpoints arrive, and triggers a failsafe if they stop."""
        return self.autopilot == PX4


def _parse_positive_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
