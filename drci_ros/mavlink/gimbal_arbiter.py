"""Primary control of the gimbal, in the MAVLink gimbal protocol v2."""

import math

from drci_ros.core.faults import Fault, FaultCode
from drci_ros.mavlink.autopilot import AutopilotMonitor
from drci_ros.mavlink.commands import build_command_message
from drci_ros.mavlink.gimbal_selector import GimbalDeviceSelector
from drci_ros.vehicle.dialect import ComponentIdentity, SendCallback, WarnCallback, mav
from drci_ros.vehicle.received_message import ReceivedMessage

CONFIGURE_COMMAND = mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE
# Special ids in the parameters of CONFIGURE_COMMAND.
LEAVE_UNCHANGED = -1
RELEASE_CONTROL = -3
NO_OWNER = ComponentIdentity(0, 0)
REJECTION_RESULTS = (mav.MAV_RESULT_DENIED, mav.MAV_RESULT_UNSUPPORTED, mav.MAV_RESULT_FAILED)
RETRY_INTERVAL_SECONDS = 1.0
# How long an unacknowledged request is repeated while another component has control.
TAKEOVER_TIMEOUT_SECONDS = 3.0
# A status may still report the previous owner for this long after a request was accepted.
STATUS_LATENCY_SECONDS = 0.5
FIRST_STATUS_TIMEOUT_SECONDS = 1.0

RC_OVERRIDE = Fault(FaultCode.GIMBAL_RC_OVERRIDE, "the pilot's sticks moved the gimbal")


class GimbalControlArbiter:
    """Acquires, yields and releases primary control of the gimbal.

    The operator's most recent action has priority: selecting a target, or taking the gimbal.

    Attributes:
        owner: The component with primary control; None before the first status.
        yield_reason: Why commands are suspended until the next target selection; None if not.
    """

    def __init__(
        self,
        monitor: AutopilotMonitor,
        selector: GimbalDeviceSelector,
        send_message: SendCallback,
        warn: WarnCallback,
    ) -> None:
        self.owner: ComponentIdentity | None = None
        self.has_control = False
        self.yield_reason: Fault | None = None
        self._monitor = monitor
        self._selector = selector
        self._send_message = send_message
        self._warn = warn
        self._is_control_requested = False
        self._requested_at = self._status_received_at = -math.inf
        # Until this time, control may be taken from another owner.
        self._takeover_deadline = -math.inf

    @property
    def has_other_owner(self) -> bool:
        return self.owner not in (None, NO_OWNER, self._monitor.companion)

    def allow_takeover(self) -> None:
        """Lets the next request take control from another owner. Call it on a target selection."""
        self.yield_reason, self._takeover_deadline = None, math.inf

    def acquire_control(self, now: float) -> bool:
        """Requests control if a request is due. Returns whether setpoints may be sent."""
        if self.yield_reason:
            return False
        if not self._is_control_requested and now > self._takeover_deadline:
            connected_at = self._monitor.connected_at
            is_owner_unknown = self._status_received_at < connected_at
            if is_owner_unknown and now - connected_at < FIRST_STATUS_TIMEOUT_SECONDS:
                return False
            if self.has_other_owner:
                self._yield_to_owner()
                return False
        if not self._is_control_requested or now - self._requested_at >= RETRY_INTERVAL_SECONDS:
            self._request_control(now)
        return True

    def release_control(self) -> None:
        self._is_control_requested = self.has_control = False
        # PX4 would clear the system id of another owner on the same vehicle.
        if not self.has_other_owner:
            self._send_configure_command(RELEASE_CONTROL, RELEASE_CONTROL)

    def receive_status(self, status: ReceivedMessage, now: float) -> None:
        """Handles a GIMBAL_MANAGER_STATUS message."""
        owner = ComponentIdentity(status.primary_control_sysid, status.primary_control_compid)
        previous_owner, self.owner = self.owner, owner if all(owner) else NO_OWNER
        self._status_received_at = now
        self.has_control = self.owner == self._monitor.companion and self._is_control_requested
        if self.has_control or (self.has_other_owner and previous_owner not in (None, self.owner)):
            self._takeover_deadline = -math.inf
        if self._is_control_requested and self.has_other_owner and now > self._takeover_deadline:
            self._yield_to_owner()

    def receive_acknowledgement(self, ack: ReceivedMessage, now: float) -> None:
        """Handles a COMMAND_ACK message."""
        target = ComponentIdentity(ack.target_system, ack.target_component)
        # Firmware that omits the target fields sends them as zero.
        is_for_this_node = target in ((0, 0), self._monitor.companion)
        if not (ack.command == CONFIGURE_COMMAND and is_for_this_node):
            return
        if self._is_control_requested and ack.result == mav.MAV_RESULT_ACCEPTED:
            self.has_control = True
            self._takeover_deadline = min(self._takeover_deadline, now + STATUS_LATENCY_SECONDS)
        elif self._is_control_requested and ack.result in REJECTION_RESULTS:
            result_name = mav.enums["MAV_RESULT"][ack.result].name
            detail = f"the autopilot refused control of the gimbal with {result_name}"
            self.yield_control(Fault(FaultCode.GIMBAL_CONTROL_DENIED, detail, ack.result))

    def yield_control(self, reason: Fault) -> None:
        if not self.yield_reason:
            self.yield_reason = reason.replace_detail(
                f"{reason}; select a target to steer it again"
            )
            self._is_control_requested = self.has_control = False
            self._warn(self.yield_reason)

    def _request_control(self, now: float) -> None:
        self._is_control_requested = True
        if not self.has_control:
            self._requested_at = now
            self._takeover_deadline = min(self._takeover_deadline, now + TAKEOVER_TIMEOUT_SECONDS)
            # The ids are explicit, because PX4 interprets -2 ("the sender") as the autopilot.
            self._send_configure_command(*self._monitor.companion)

    def _yield_to_owner(self) -> None:
        # PX4 makes itself the owner when a stick takes the gimbal.
        if self.owner == self._monitor.autopilot:
            self.yield_control(RC_OVERRIDE)
        else:
            detail = f"{self.owner} controls the gimbal"
            self.yield_control(Fault(FaultCode.GIMBAL_OWNED_BY_OTHER, detail))

    def _send_configure_command(self, system_id: int, component_id: int) -> None:
        secondary_ids = LEAVE_UNCHANGED, LEAVE_UNCHANGED
        parameters = (system_id, component_id, *secondary_ids, 0, 0, self._selector.device_id)
        self._send_message(
            build_command_message(self._monitor.autopilot, CONFIGURE_COMMAND, *parameters)
        )
