"""Converts the autopilot's telemetry to vehicle state, position and RC channels."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple, Protocol

from drci_ros.control.estimates import GeodeticFix, VectorEstimate
from drci_ros.control.limits import clamp_value
from drci_ros.control.vehicle_state import (
    ARDUPILOT,
    PX4,
    VEHICLE_STATE_TIMEOUT_SECONDS,
    VehicleState,
)
from drci_ros.core.faults import Fault
from drci_ros.core.rotations import Vector3
from drci_ros.core.time import Watchdog
from drci_ros.vehicle.dialect import mav
from drci_ros.vehicle.received_message import ReceivedMessage
from drci_ros.vehicle.telemetry_health import TelemetryHealth

# Autopilot and flight mode names
OTHER_AUTOPILOT = "other"
AUTOPILOT_NAMES = {mav.MAV_AUTOPILOT_PX4: PX4, mav.MAV_AUTOPILOT_ARDUPILOTMEGA: ARDUPILOT}
# Older pymavlink releases do not define it.
MAV_TYPE_GENERIC_MULTIROTOR = 43
MULTICOPTER_TYPES = (
    mav.MAV_TYPE_COAXIAL,
    mav.MAV_TYPE_TRICOPTER,
    mav.MAV_TYPE_QUADROTOR,
    mav.MAV_TYPE_HEXAROTOR,
    mav.MAV_TYPE_OCTOROTOR,
    mav.MAV_TYPE_DECAROTOR,
    mav.MAV_TYPE_DODECAROTOR,
    MAV_TYPE_GENERIC_MULTIROTOR,
)
# Keyed by (main mode, sub-mode). The names are those of MAVROS, which differ from pymavlink's.
PX4_MODE_NAMES = {
    (1, 0): "MANUAL",
    (2, 0): "ALTCTL",
    (3, 0): "POSCTL",
    (4, 2): "AUTO.TAKEOFF",
    (4, 3): "AUTO.LOITER",
    (4, 4): "AUTO.MISSION",
    (4, 5): "AUTO.RTL",
    (4, 6): "AUTO.LAND",
    (4, 8): "AUTO.FOLLOW_TARGET",
    (5, 0): "ACRO",
    (6, 0): "OFFBOARD",
    (7, 0): "STABILIZED",
}
# The common dialect does not define them, and pymavlink.mavutil imports a much larger dialect.
ARDUPILOT_MODE_NAMES = {
    0: "STABILIZE",
    1: "ACRO",
    2: "ALT_HOLD",
    3: "AUTO",
    4: "GUIDED",
    5: "LOITER",
    6: "RTL",
    7: "CIRCLE",
    8: "POSITION",
    9: "LAND",
    10: "OF_LOITER",
    11: "DRIFT",
    13: "SPORT",
    14: "FLIP",
    15: "AUTOTUNE",
    16: "POSHOLD",
    17: "BRAKE",
    18: "THROW",
    19: "AVOID_ADSB",
    20: "GUIDED_NOGPS",
    21: "SMART_RTL",
    22: "FLOWHOLD",
    23: "FOLLOW",
    24: "ZIGZAG",
    25: "SYSTEMID",
    26: "AUTOROTATE",
    27: "AUTO_RTL",
    28: "TURTLE",
    29: "RATE_ACRO",
}
CUSTOM_MODE_NAMES: dict[str, dict[int, str]] = {
    ARDUPILOT: ARDUPILOT_MODE_NAMES,
    PX4: {main << 16 | sub << 24: name for (main, sub), name in PX4_MODE_NAMES.items()},
}

# State and position
LANDED_STATE_TIMEOUT_SECONDS = 1.5
HOME_HEIGHT_TIMEOUT_SECONDS = 1.5
LOCAL_POSITION_TIMEOUT_SECONDS = 0.3

# RC input
MAX_RC_CHANNEL_COUNT = 18
PWM_CENTRE_MICROSECONDS = 1500
PWM_HALF_RANGE_MICROSECONDS = 500
# A pulse width further than this from the centre marks an unused channel.
MAX_PWM_DEVIATION_MICROSECONDS = 750
RC_HEALTH_TIMEOUT_SECONDS = 1.5
# PX4 forwards a receiver's failsafe values for 0.5 s before it reports the signal loss.
RC_CONFIRMATION_SECONDS = 0.6
MAX_RC_SAMPLE_COUNT = 1000


def get_autopilot_name(autopilot: int, vehicle_type: int) -> str:
    """Maps a heartbeat's MAV_AUTOPILOT and MAV_TYPE to PX4, ARDUPILOT or OTHER_AUTOPILOT.

    Only multicopters get a name, because planes and rovers have different modes and mode numbers.
    """
    if vehicle_type not in MULTICOPTER_TYPES:
        return OTHER_AUTOPILOT
    return AUTOPILOT_NAMES.get(autopilot, OTHER_AUTOPILOT)


def get_mode_name(autopilot: str, custom_mode: int) -> str:
    """Returns "CMODE(number)" for an unknown `custom_mode`, as MAVROS does."""
    return CUSTOM_MODE_NAMES.get(autopilot, {}).get(custom_mode, f"CMODE({custom_mode})")


class TelemetryOutputs(Protocol):
    def publish_state(self, vehicle_state: VehicleState, /) -> None: ...

    def publish_position(self, position: Sequence[float], /) -> None:
        """`position` is in metres east and north of the estimator's origin, and above home."""

    def publish_rc_channels(self, axes: Sequence[float], /) -> None:
        """`axes` range from -1 to 1, and are empty while the RC signal is lost."""

    def publish_fix(self, fix: GeodeticFix | None, /) -> None: ...

    def publish_ground(self, ground: VectorEstimate, /) -> None: ...

    def is_fix_needed(self) -> bool: ...

    def is_ground_needed(self) -> bool: ...


class Heartbeat(NamedTuple):
    autopilot: str
    mode: str
    armed: bool


class VehicleTelemetry:
    """Keeps the vehicle's mode and landed state, and publishes its position."""

    def __init__(self, outputs: TelemetryOutputs) -> None:
        self.health = TelemetryHealth()
        self._outputs = outputs
        self._heartbeat: Heartbeat | None = None
        self._is_in_air = False
        self._position: Vector3 | None = None
        # Both are in metres above the estimator's origin.
        self._local_height = self._home_height = 0.0
        self._heartbeat_watchdog = Watchdog(VEHICLE_STATE_TIMEOUT_SECONDS)
        self._landed_state_watchdog = Watchdog(LANDED_STATE_TIMEOUT_SECONDS)
        self._position_watchdog = Watchdog(LOCAL_POSITION_TIMEOUT_SECONDS)
        self._home_height_watchdog = Watchdog(HOME_HEIGHT_TIMEOUT_SECONDS)

    def get_heartbeat(self, now: float) -> Heartbeat | None:
        """Returns None after a timeout, unless `find_fault` attributes that to this process."""
        is_known = self._heartbeat_watchdog.is_fresh(now) or self.health.is_overloaded(now)
        return self._heartbeat if is_known else None

    def is_airborne(self, now: float) -> bool:
        return self._is_in_air and self._landed_state_watchdog.is_fresh(now)

    def get_position(self, now: float) -> Vector3 | None:
        """Returns the last published position, or None if it is stale."""
        return self._position if self._position_watchdog.is_fresh(now) else None

    def find_fault(self, rate_remedy: str, now: float) -> Fault | None:
        """`rate_remedy` is what the user must change if the link is too slow."""
        has_timed_out = not (
            self._landed_state_watchdog.is_fresh(now) and self._heartbeat_watchdog.is_fresh(now)
        )
        return self.health.find_fault(has_timed_out, rate_remedy, now)

    def receive_heartbeat(self, autopilot: str, mode: str, armed: bool, now: float) -> None:
        self._heartbeat = Heartbeat(autopilot, mode, armed)
        self._heartbeat_watchdog.feed(now)

    def receive_landed_state(self, landed_state: int, now: float) -> None:
        self._is_in_air = landed_state == mav.MAV_LANDED_STATE_IN_AIR
        self._landed_state_watchdog.feed(now)

    def receive_local_position(self, east: float, north: float, up: float, now: float) -> None:
        """The coordinates are in metres from the estimator's origin, which need not be home."""
        if math.isfinite(east + north + up):
            self._local_height = up
            self._position_watchdog.feed(now)
            self.health.record_position(now)
            self._position = None
            if self._home_height_watchdog.is_fresh(now):
                self._position = east, north, up - self._home_height
                self._outputs.publish_position(self._position)

    def receive_relative_altitude(self, height_above_home: float, now: float) -> None:
        if math.isfinite(height_above_home) and self._position_watchdog.is_fresh(now):
            self._home_height = self._local_height - height_above_home
            self._home_height_watchdog.feed(now)


def get_pwm_microseconds(rc_channels: ReceivedMessage) -> list[int]:
    """Returns the pulse widths in an RC_CHANNELS message."""
    channel_count = min(rc_channels.chancount, MAX_RC_CHANNEL_COUNT)
    return [getattr(rc_channels, f"chan{index + 1}_raw") for index in range(channel_count)]


def convert_pwm_to_axes(pwm_microseconds: Iterable[int]) -> list[float]:
    """Scales pulse widths to the range -1 to 1. The result ends at the first unused channel."""
    deviations = (width - PWM_CENTRE_MICROSECONDS for width in pwm_microseconds)
    used = takewhile(lambda deviation: abs(deviation) <= MAX_PWM_DEVIATION_MICROSECONDS, deviations)
    return [clamp_value(deviation / PWM_HALF_RANGE_MICROSECONDS, -1, 1) for deviation in used]


class RcInputFilter:
    """Rejects the failsafe values that an RC receiver outputs after a signal loss.

    Each channel is the minimum over the samples since RC_CONFIRMATION_SECONDS before the last
    healthy report. A switch therefore turns off at once, and a failsafe value cannot turn it on.
    """

    def __init__(self, publish_axes: Callable[[list[float]], None]) -> None:
        self._publish_axes = publish_axes
        self._health_watchdog = Watchdog(RC_HEALTH_TIMEOUT_SECONDS)
        self._samples: deque[tuple[float, list[float]]] = deque(maxlen=MAX_RC_SAMPLE_COUNT)

    def receive_health(self, sensors_present: int, sensors_health: int, now: float) -> None:
        """Takes the SYS_STATUS bit masks. PX4 reports a lost receiver as healthy but absent."""
        if sensors_present & sensors_health & mav.MAV_SYS_STATUS_SENSOR_RC_RECEIVER:
            self._health_watchdog.feed(now)
        elif self._health_watchdog.was_ever_fed:
            self._report_signal_loss()

    def receive_pwm(self, pwm_microseconds: Iterable[int], now: float) -> float | None:
        """Returns the time up to which samples are not failsafe values; None without a signal."""
        if not self._health_watchdog.is_fresh(now):
            self._report_signal_loss()
            return None
        samples = self._samples
        samples.append((now, convert_pwm_to_axes(pwm_microseconds)))
        confirmed_until = self._health_watchdog.fed_at - RC_CONFIRMATION_SECONDS
        while len(samples) > 1 and samples[1][0] <= confirmed_until:
            samples.popleft()
        channels = zip(*(axes for _, axes in samples), strict=False)
        self._publish_axes([min(values) for values in channels])
        return confirmed_until

    def _report_signal_loss(self) -> None:
        self._health_watchdog.reset()
        self._samples.clear()
        self._publish_axes([])
