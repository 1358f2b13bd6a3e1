"""Detects that the pilot moves a flight stick, which the autopilot ignores during following."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from drci_ros.control.vehicle_state import ARDUPILOT, PX4
from drci_ros.vehicle.parameter_cache import ParameterAliases, ParameterValues
from drci_ros.vehicle.telemetry import (
    MAX_PWM_DEVIATION_MICROSECONDS,
    MAX_RC_CHANNEL_COUNT,
    PWM_CENTRE_MICROSECONDS,
)

CHANNEL_MAP_PREFIXES = {PX4: "RC_MAP_", ARDUPILOT: "RCMAP_"}
THROTTLE = "throttle"
STICK_NAMES = ("roll", "pitch", THROTTLE, "yaw")
# 30% of a stick's travel from its centre, as in PX4's own stick override.
MIN_DEFLECTION_MICROSECONDS = 150
# Guided obeys the yaw stick outside its dead zone, and following would turn the aircraft back.
MIN_DEFLECTION_OVERRIDES = {(ARDUPILOT, "yaw"): 50}
# A larger change between two samples is a movement, not jitter.
MAX_JITTER_MICROSECONDS = 20
# Failsafe values are a step, of which a sample can catch one intermediate value.
MIN_MOVEMENT_COUNT = 2


class FlightStick(NamedTuple):
    """`trim_microseconds` is None for the throttle, which may have no centring spring."""

    name: str
    channel_index: int
    trim_microseconds: float | None
    min_deflection_microseconds: int


def get_stick_parameters(autopilot: str, values: ParameterValues) -> list[ParameterAliases]:
    """Returns the channel map, and the trims of the channels that `values` maps so far."""
    if not (prefix := CHANNEL_MAP_PREFIXES.get(autopilot)):
        return []
    channels = _get_channels(autopilot, values)
    names = [prefix + name.upper() for name in STICK_NAMES]
    names += [f"RC{channel}_TRIM" for name, channel in channels.items() if name != THROTTLE]
    return [(name,) for name in names]


def find_flight_sticks(autopilot: str, values: ParameterValues) -> list[FlightStick]:
    """`values` must have each parameter that `get_stick_parameters` names."""
    return [
        FlightStick(
            name,
            channel - 1,
            None if name == THROTTLE else values[f"RC{channel}_TRIM"],
            MIN_DEFLECTION_OVERRIDES.get((autopilot, name), MIN_DEFLECTION_MICROSECONDS),
        )
        for name, channel in _get_channels(autopilot, values).items()
    ]


def _get_channels(autopilot: str, values: ParameterValues) -> dict[str, int]:
    prefix = CHANNEL_MAP_PREFIXES[autopilot]
    channels = {name: int(values.get(prefix + name.upper(), 0)) for name in STICK_NAMES}
    return {name: number for name, number in channels.items() if 0 < number <= MAX_RC_CHANNEL_COUNT}


class StickMonitor:
    """Distinguishes the pilot's hand from jitter and from a receiver's failsafe values.

    Failsafe values are constant, and end in a reported signal loss. A deflected stick therefore
    counts as soon as it keeps moving, or else once the link is confirmed to have been healthy.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """The next sample sets the throttle's reference position."""
        self._throttle_reference: int | None = None
        self._previous_widths: dict[str, int] = {}
        self._deflected_at, self._movement_count = math.inf, 0

    def detect_movement(
        self,
        sticks: Sequence[FlightStick],
        pwm_microseconds: Sequence[int],
        confirmed_until: float,
        now: float,
    ) -> str | None:
        """Returns the name of a stick that the pilot has deflected.

        Args:
            confirmed_until: Samples up to this time are known not to be failsafe values.
        """
        widths = {}
        for name, index, trim, min_deflection in sticks:
            width = pwm_microseconds[index] if index < len(pwm_microseconds) else 0
            if abs(width - PWM_CENTRE_MICROSECONDS) <= MAX_PWM_DEVIATION_MICROSECONDS:
                if trim is None:
                    self._throttle_reference = trim = self._throttle_reference or width
                if abs(width - trim) >= min_deflection:
                    widths[name] = width
        previous_widths, self._previous_widths = self._previous_widths, widths
        if not widths:
            self._deflected_at, self._movement_count = math.inf, 0
            return None
        self._deflected_at = min(self._deflected_at, now)
        self._movement_count += any(
            abs(width - previous_widths.get(name, width)) > MAX_JITTER_MICROSECONDS
            for name, width in widths.items()
        )
        if self._movement_count >= MIN_MOVEMENT_COUNT or self._deflected_at <= confirmed_until:
            self.reset()
            return next(iter(widths))
        return None
