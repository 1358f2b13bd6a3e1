"""The autopilot parameter values that refuse following, and those that only give a warning.

A value refuses if it defeats a documented guarantee: that the aircraft stops when commands stop,
that the pilot can take over, that a receiver's failsafe values are ignored, or the minimum height.
"""

from collections.abc import Callable
from typing import NamedTuple

from drci_ros.control.vehicle_state import ARDUPILOT, PX4
from drci_ros.vehicle.parameter_cache import ParameterValues

MAX_COMMAND_TIMEOUT_SECONDS = 1.0
PX4_JOYSTICK_ONLY = 1


class PreflightRule(NamedTuple):
    """A check of one parameter.

    Attributes:
        get_required_value: Maps an unsafe value to the text of a safe one. None for a warning.
        legacy_parameter: The equivalent parameter in older firmware, if there is one.
    """

    parameter: str
    is_unsafe: Callable[[float], bool]
    consequence: str
    get_required_value: Callable[[float], str] | None = None
    legacy_parameter: str = ""

    def describe_violation(self, value: float) -> str:
        if self.get_required_value:
            return f"set {self.parameter} to {self.get_required_value(value)} ({self.consequence})"
        return f"Check {self.parameter}: {self.consequence}"


def get_preflight_rules(
    autopilot: str, system_id: int, values: ParameterValues
) -> tuple[PreflightRule, ...]:
    """`system_id` is the id with which this computer sends its heartbeats."""
    if autopilot == PX4:
        return _get_px4_rules(values.get("COM_RC_IN_MODE") == PX4_JOYSTICK_ONLY)
    return _get_ardupilot_rules(system_id) if autopilot == ARDUPILOT else ()


def _get_px4_rules(is_joystick_only: bool) -> tuple[PreflightRule, ...]:
    rule, no_override = PreflightRule, "sticks cannot take over"
    # RC_CHANNELS does not report a joystick, so only PX4 itself can react to one.
    return (
        rule(
            "COM_RC_OVERRIDE",
            lambda value: not int(value) & 2,
            no_override,
            (lambda value: str(int(value) | 2)) if is_joystick_only else None,
        ),
        rule(
            "MAN_OVERRIDE_SPD",
            lambda value: value < 0,
            no_override,
            (lambda _: "a positive value") if is_joystick_only else None,
            "COM_RC_OVERRIDE",
        ),
        rule("COM_RC_IN_MODE", lambda value: value == PX4_JOYSTICK_ONLY, "the RC radio is ignored"),
        rule("COM_RC_IN_MODE", lambda value: value == 4, "all sticks are ignored", lambda _: "3"),
        _require_at_most("COM_RC_LOSS_T", 0.5, "RC loss is noticed late"),
        _require_clear_bit("COM_RCL_EXCEPT", 2, "no RC failsafe in Offboard"),
        rule("NAV_RCL_ACT", lambda value: value <= 0, "no RC failsafe", lambda _: "1, 2 or 3"),
        rule("NAV_RCL_ACT", lambda value: value > 3, "unsafe action on RC loss"),
        _require_at_most("COM_OF_LOSS_T", MAX_COMMAND_TIMEOUT_SECONDS, "flies on if commands stop"),
        rule(
            "COM_OBL_RC_ACT",
            lambda value: value not in (0, 3, 4, 5),
            "unsafe if commands stop",
            lambda _: "0, 3, 4 or 5",
        ),
        rule("COM_HOME_EN", lambda value: not value, "height above home is unknown", lambda _: "1"),
    )


def _get_ardupilot_rules(system_id: int) -> tuple[PreflightRule, ...]:
    rule, no_gcs_failsafe = PreflightRule, "GCS failsafe cannot trigger"
    return (
        rule("FLTMODE_CH", lambda value: value == 0, "no mode switch to take over"),
        rule("RC_OPTIONS", _match_bit(0), "the RC radio is ignored"),
        _require_clear_bit("RC_OPTIONS", 2, "receiver failsafe is ignored"),
        rule("RC_OVERRIDE_TIME", lambda value: value < 0, "overrides never expire", lambda _: "3"),
        rule("FS_THR_ENABLE", lambda value: value == 0, "no RC failsafe", lambda _: "1"),
        _require_clear_bit("FS_OPTIONS", 2, "no RC failsafe in Guided"),
        _require_at_most("GUID_TIMEOUT", MAX_COMMAND_TIMEOUT_SECONDS, "flies on if commands stop"),
        rule("GUID_OPTIONS", _match_bit(2), "the yaw stick is ignored"),
        rule("GUID_OPTIONS", _match_bit(4), "may drift when stopped"),
        _require_clear_bit("GUID_OPTIONS", 5, "a stop is ignored"),
        rule("SYSID_MYGCS", lambda value: value == system_id, no_gcs_failsafe),
        rule(
            "MAV_GCS_SYSID", lambda value: value == system_id, no_gcs_failsafe, None, "SYSID_MYGCS"
        ),
    )


def _match_bit(bit_index: int) -> Callable[[float], bool]:
    return lambda value: bool(int(value) >> bit_index & 1)


def _require_clear_bit(parameter: str, bit_index: int, consequence: str) -> PreflightRule:
    mask = ~(1 << bit_index)
    return PreflightRule(
        parameter, _match_bit(bit_index), consequence, lambda value: str(int(value) & mask)
    )


def _require_at_most(parameter: str, limit: float, consequence: str) -> PreflightRule:
    return PreflightRule(
        parameter, lambda value: value > limit, consequence, lambda _: f"{limit:g} or less"
    )
