"""Detects commands to the mount that do not take primary control, and restores their effect.

ArduPilot obeys the most recent command from any source. A setpoint that is in transit therefore
undoes the operator's command, which has to be repeated.
"""

from typing import NamedTuple

from drci_ros.core.faults import Fault, FaultCode
from drci_ros.mavlink.commands import build_command_message
from drci_ros.mavlink.gimbal_arbiter import RC_OVERRIDE
from drci_ros.mavlink.gimbal_selector import GimbalDeviceSelector
from drci_ros.vehicle.dialect import ComponentIdentity, MavlinkMessage, mav
from drci_ros.vehicle.parameters import ParameterRequest, ParameterSource

RC_OPTION_NAMES = [f"RC{channel}_OPTION" for channel in range(1, 17)]
# The RCn_OPTION values for roll, pitch and yaw, and then for the retract switch.
FIRST_MOUNT_RC_OPTIONS = (212, 213, 214, 27)
SECOND_MOUNT_RC_OPTIONS = (215, 216, 217, 113)
# On an axis from -1 to 1; well above jitter.
RC_MOVEMENT_THRESHOLD = 0.1
SWITCH_HIGH_THRESHOLD = 0.6
# ArduPilot's MAV_CMD_DO_AUX_FUNCTION, which the common dialect lacks.
AUX_FUNCTION_COMMAND = 218
SWITCH_LOW = 0
SECOND_MOUNT_PARAMETER_NAMES = ("MNT1_TYPE", "MNT2_DEFLT_MODE")


class MountOverride(NamedTuple):
    """`mode` is the MAV_MOUNT_MODE that the operator chose; None if it is unknown."""

    reason: Fault
    mode: int | None = None


RETRACTED = Fault(FaultCode.GIMBAL_RETRACTED, "the gimbal is retracted")
RETRACT_OVERRIDE = MountOverride(RETRACTED, mav.MAV_MOUNT_MODE_RETRACT)
STICK_OVERRIDE = MountOverride(RC_OVERRIDE, mav.MAV_MOUNT_MODE_RC_TARGETING)
# By the device flag that becomes set. This node's setpoints set none of them.
FLAG_OVERRIDES = {
    mav.GIMBAL_DEVICE_FLAGS_RETRACT: RETRACT_OVERRIDE,
    mav.GIMBAL_DEVICE_FLAGS_NEUTRAL: MountOverride(
        Fault(FaultCode.GIMBAL_OWNED_BY_OTHER, "the gimbal was set to neutral", "neutral"),
        mav.MAV_MOUNT_MODE_NEUTRAL,
    ),
    mav.GIMBAL_DEVICE_FLAGS_YAW_LOCK: MountOverride(
        Fault(FaultCode.GIMBAL_OWNED_BY_OTHER, "the gimbal got an ROI or a yaw lock", "yaw lock")
    ),
}
MANAGER_FLAGS_BY_MODE = {
    mav.MAV_MOUNT_MODE_RETRACT: mav.GIMBAL_MANAGER_FLAGS_RETRACT,
    mav.MAV_MOUNT_MODE_NEUTRAL: mav.GIMBAL_MANAGER_FLAGS_NEUTRAL,
}


class MountOverrideDetector:
    """Monitors the gimbal's flags, and on ArduPilot its RC channels."""

    def __init__(self, source: ParameterSource, selector: GimbalDeviceSelector) -> None:
        self._source = source
        self._selector = selector
        self._parameters: dict[str, float] = {}
        self._options_by_index: dict[int, float] = {}
        self._reference_axes: dict[int, float] = {}
        self._request = ParameterRequest(source, ())
        self._request_connected_at = 0.0
        self._device_flags: int | None = None

    @property
    def is_retracted(self) -> bool:
        return bool((self._device_flags or 0) & mav.GIMBAL_DEVICE_FLAGS_RETRACT)

    @property
    def channel_indices(self) -> list[int]:
        """The zero-based indices of the channels that control the selected gimbal."""
        options = self._rc_options
        return [index for index, option in self._options_by_index.items() if option in options]

    @property
    def _rc_options(self) -> tuple[int, ...]:
        return SECOND_MOUNT_RC_OPTIONS if self._selector.device_id == 2 else FIRST_MOUNT_RC_OPTIONS

    def request_rc_options(self, connected_at: float, now: float) -> None:
        """Reads ArduPilot's parameters once per connection. Call it periodically."""
        if connected_at != self._request_connected_at:
            mount_names = SECOND_MOUNT_PARAMETER_NAMES if self._selector.device_id == 2 else ()
            self._request = ParameterRequest(self._source, (*RC_OPTION_NAMES, *mount_names))
            self._request_connected_at = connected_at
        self._request.retry_request(now)

    def retry_unread_parameters(self) -> None:
        self._request = ParameterRequest(self._source, self._request.pending_names)

    def receive_parameter(self, name: str, value: float) -> None:
        self._request.receive_value(name, value)
        if name in RC_OPTION_NAMES:
            self._options_by_index[RC_OPTION_NAMES.index(name)] = value
        elif name in SECOND_MOUNT_PARAMETER_NAMES:
            self._parameters[name] = value

    def detect_flag_override(self, device_flags: int) -> MountOverride | None:
        previous_flags, self._device_flags = self._device_flags, device_flags
        if previous_flags is None or not (new_flags := device_flags & ~previous_flags):
            return None
        return next((item for flag, item in FLAG_OVERRIDES.items() if flag & new_flags), None)

    def detect_rc_override(self, axes: list[float]) -> MountOverride | None:
        """Compares the gimbal's channels with their values at the previous detection."""
        current = {index: axes[index] for index in self.channel_indices if index < len(axes)}
        reference = current | self._reference_axes
        moved_indices = [
            index
            for index, value in current.items()
            if abs(value - reference[index]) > RC_MOVEMENT_THRESHOLD
        ]
        self._reference_axes = current if moved_indices else reference
        override = None
        for index in moved_indices:
            if self._options_by_index[index] != self._rc_options[-1]:
                override = STICK_OVERRIDE
            elif current[index] > SWITCH_HIGH_THRESHOLD:
                return RETRACT_OVERRIDE
        # As in ArduPilot, a stick does not deploy a retracted mount.
        return None if self.is_retracted else override

    def build_mode_message(self, autopilot: ComponentIdentity, mode: int) -> MavlinkMessage | None:
        """Returns the message that sets ArduPilot's mount to `mode`; None if there is none."""
        device_id = self._selector.device_id
        if flags := MANAGER_FLAGS_BY_MODE.get(mode):
            unset = float("nan")
            return mav.MAVLink_gimbal_manager_set_attitude_message(
                *autopilot, flags, device_id, [unset] * 4, unset, unset, unset
            )
        # This command reaches only the first configured mount.
        if device_id != 2 or self._parameters.get("MNT1_TYPE") == 0:
            return build_command_message(autopilot, mav.MAV_CMD_DO_MOUNT_CONTROL, *[0] * 6, mode)
        # The low position of the retract switch selects the default mode.
        if self._parameters.get("MNT2_DEFLT_MODE") == mode:
            retract_option = SECOND_MOUNT_RC_OPTIONS[-1]
            return build_command_message(
                autopilot, AUX_FUNCTION_COMMAND, retract_option, SWITCH_LOW
            )
        return None
