"""Reads the mount's type, limits and stabilisation from the autopilot."""

import math
from dataclasses import replace

from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.mavlink.autopilot import AutopilotMonitor
from drci_ros.mavlink.commands import build_command_message
from drci_ros.mavlink.gimbal_selector import MIN_COMPONENT_DEVICE_ID, GimbalDeviceSelector
from drci_ros.mavlink.mount import (
    EULER_ANGLE_LIMITS,
    OUTPUT_MAVLINK_V2,
    PX4_MODE_NAMES,
    PX4_OUTPUT_NAMES,
    Mount,
    build_ardupilot_mount,
    build_px4_mount,
)
from drci_ros.vehicle.dialect import SendCallback, mav
from drci_ros.vehicle.parameters import ParameterRequest, ParameterSource
from drci_ros.vehicle.received_message import ReceivedMessage

INFORMATION_NAME = "GIMBAL_MANAGER_INFORMATION"
# A new value of these takes effect only after a reboot.
BOOT_PARAMETER_NAMES = ("MNT1_TYPE", "MNT2_TYPE", *PX4_MODE_NAMES)


class MountReader:
    """Reads the mount after each connection, and again on `refresh_mount`.

    Attributes:
        mount: None until the parameters that define its frames have been received.
        fault: Names the missing parameters once their request has timed out.
    """

    def __init__(
        self,
        monitor: AutopilotMonitor,
        selector: GimbalDeviceSelector,
        source: ParameterSource,
        send_message: SendCallback,
    ) -> None:
        self.mount: Mount | None = None
        self.fault: Fault | None = None
        self._monitor = monitor
        self._selector = selector
        self._source = source
        self._send_message = send_message
        self._connection_key: object = None
        self._names: tuple[str, ...] = ()
        self._values: dict[str, float] = {}
        self._reported_limits: GimbalLimits | None = None
        self._has_timed_out = False
        self.refresh_mount()

    def refresh_mount(self) -> None:
        """Requests everything again. The current mount stays valid meanwhile."""
        self._request = ParameterRequest(self._source, self._names)
        self._request_information_again()

    def send_due_requests(self, now: float) -> None:
        """Call it periodically while the autopilot is connected."""
        monitor = self._monitor
        if monitor.firmware is None or not self._selector.has_gimbal:
            return
        key = monitor.connected_at, monitor.firmware, self._selector.device_id
        if key != self._connection_key:
            self._connection_key, self._names = key, self._get_parameter_names()
            self._values, self._reported_limits = {}, None
            self.fault, self._has_timed_out = None, False
            self.refresh_mount()
            self._update_mount()
        self._information_request.retry_request(now)
        if not self._request.retry_request(now) and (pending_names := self._request.pending_names):
            self._request = ParameterRequest(self._source, ())
            self._has_timed_out = True
            self._update_mount()
            if not self.mount:
                detail = f"the gimbal's type is unknown: no reply for {pending_names[0]}"
                self.fault = Fault(FaultCode.MOUNT_UNKNOWN, detail)
                self.refresh_mount()

    def receive_parameter(self, name: str, value: float) -> None:
        """Also accepts the value that the autopilot broadcasts after a change."""
        self._request.receive_value(name, value)
        is_fixed = name in BOOT_PARAMETER_NAMES and name in self._values
        if name in self._names and math.isfinite(value) and not is_fixed:
            self._values[name] = value
            self._update_mount()

    def receive_information(self, information: ReceivedMessage) -> None:
        """Handles a GIMBAL_MANAGER_INFORMATION message."""
        if information.gimbal_device_id in (0, self._selector.device_id):
            self._information_request.receive_value(INFORMATION_NAME, 0)
            self._reported_limits = _parse_limits(information)
            self._update_mount()

    def _request_information_again(self) -> None:
        source = self._source._replace(request_parameters=self._request_information)
        self._information_request = ParameterRequest(source, (INFORMATION_NAME,))

    def _request_information(self, _: list[str]) -> None:
        message_id = mav.MAVLINK_MSG_ID_GIMBAL_MANAGER_INFORMATION
        self._send_message(
            build_command_message(self._monitor.autopilot, mav.MAV_CMD_REQUEST_MESSAGE, message_id)
        )

    def _get_parameter_names(self) -> tuple[str, ...]:
        firmware, device_id = self._monitor.firmware, self._selector.device_id
        if firmware == mav.MAV_AUTOPILOT_PX4:
            return PX4_MODE_NAMES + PX4_OUTPUT_NAMES
        if firmware == mav.MAV_AUTOPILOT_ARDUPILOTMEGA and device_id < MIN_COMPONENT_DEVICE_ID:
            return (f"MNT{device_id or 1}_TYPE",)
        return ()

    def _update_mount(self) -> None:
        self.mount = mount = self._build_mount()
        if mount:
            self.fault = None
            # For its own outputs, PX4 reports twice the range, in degrees.
            if self._reported_limits and not mount.is_px4_output:
                self.mount = replace(mount, limits=mount.limits.intersect(self._reported_limits))

    def _build_mount(self) -> Mount | None:
        values, names = self._values, self._names
        if not names:
            return Mount() if self._connection_key else None
        if self._monitor.firmware != mav.MAV_AUTOPILOT_PX4:
            return build_ardupilot_mount(names[0], values[names[0]]) if values else None
        is_complete = (
            values.get("MNT_MODE_OUT") == OUTPUT_MAVLINK_V2
            or len(values) == len(names)
            or (self._has_timed_out and "MNT_DO_STAB" in values)
        )
        has_modes = all(name in values for name in PX4_MODE_NAMES)
        return build_px4_mount(values) if has_modes and is_complete else None


def _parse_limits(information: ReceivedMessage) -> GimbalLimits:
    angles: dict[str, float] = {}
    for axis, axis_flag, minimum, maximum in (
        (
            "pan",
            mav.GIMBAL_MANAGER_CAP_FLAGS_HAS_YAW_AXIS,
            -information.yaw_max,
            -information.yaw_min,
        ),
        (
            "tilt",
            mav.GIMBAL_MANAGER_CAP_FLAGS_HAS_PITCH_AXIS,
            information.pitch_min,
            information.pitch_max,
        ),
    ):
        # Fields that a gimbal does not fill in are zero.
        if information.cap_flags and not information.cap_flags & axis_flag:
            angles |= {f"min_{axis}": 0.0, f"max_{axis}": 0.0}
        elif minimum or maximum:
            angles |= {f"min_{axis}": minimum, f"max_{axis}": maximum}
    limits = GimbalLimits.from_named_angles(angles)
    if not limits.has_pan_limits:
        return limits
    # A quaternion cannot tell on which side of the tail a wider range is.
    return EULER_ANGLE_LIMITS._replace(min_tilt=-math.inf, max_tilt=math.inf).intersect(limits)
