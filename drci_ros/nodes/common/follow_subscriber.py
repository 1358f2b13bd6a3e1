"""Passes the follow node's commands and events to the autopilot, over MAVLink or MAVROS."""

import time
from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node

from drci_ros.core.faults import Fault, FaultCode
from drci_ros.nodes.common.channels import ChannelSubscription
from drci_ros.nodes.common.clock import compute_message_age
from drci_ros.nodes.common.endpoints import create_subscription
from drci_ros.ros import topics
from drci_ros.ros.samples import Sample, Twist
from drci_ros.vehicle.autopilot_interface import AutopilotInterface

TELEMETRY_FAULT_CODES = (FaultCode.TELEMETRY_TOO_SLOW, FaultCode.PROCESS_OVERLOADED)
SHUTDOWN_CYCLE_COUNT = 5
SHUTDOWN_CYCLE_INTERVAL_SECONDS = 0.05
DUPLICATE_PUBLISHER_FAULT = Fault(
    FaultCode.DUPLICATE_STATE_PUBLISHER,
    "another node also publishes vehicle_state; "
    "set mavros:=true on drci_mavlink when drci_mavros also runs",
)


class FollowSubscriber:
    """Subscribes to the follow node on behalf of an AutopilotInterface.

    Args:
        get_queue_delay: Returns the maximum seconds that a message can have waited for this
            process.
    """

    def __init__(
        self, node: Node, autopilot: AutopilotInterface, get_queue_delay: Callable[[], float]
    ) -> None:
        self._node = node
        self._autopilot = autopilot
        self._get_queue_delay = get_queue_delay
        self._subscription = ChannelSubscription(node, topics.FOLLOW_CMD_VEL, self._on_velocity)
        create_subscription(node, topics.FOLLOW_EVENTS, self._on_event)

    def discover_follow_node(self) -> None:
        """Enables the autopilot interface once velocity commands have a publisher."""
        if self._node.count_publishers(self._subscription.topic_name):
            self._autopilot.is_enabled = True

    def is_commanding_motion(self) -> bool:
        """Also covers a user's own controller, which has no follow state."""
        return self._autopilot.gate.get_state(time.monotonic()) == "moving"

    def get_diagnostic_values(self) -> dict[str, str]:
        state = self._autopilot.published_state
        return {
            "inhibit_reason": str((state and state.inhibit_reason) or "none"),
            "setpoints": self._autopilot.gate.get_state(time.monotonic()),
            "preflight": self._autopilot.preflight.summary,
        }

    def get_warning(self) -> Fault | None:
        state_topic = self._node.resolve_topic_name(topics.VEHICLE_STATE.name)
        if self._node.count_publishers(state_topic) > 1:
            return DUPLICATE_PUBLISHER_FAULT
        state = self._autopilot.published_state
        reason = state.inhibit_reason if state and self._autopilot.is_enabled else None
        if reason and reason.code in TELEMETRY_FAULT_CODES:
            return reason
        if self._autopilot.preflight.warnings:
            return Fault(FaultCode.PREFLIGHT_WARNINGS, self._autopilot.preflight.summary)
        return None

    def stop_motion(self) -> None:
        """Sends zero setpoints at shutdown if the gate is active. Blocks while it does so."""
        gate = self._autopilot.gate
        reason = Fault(FaultCode.NODE_SHUTDOWN, f"{self._node.get_name()} shut down")
        # In this process, the follow node has already sent zeros, but its event never arrives.
        if gate.get_state(time.monotonic()) == "zeros":
            self._autopilot.status_texts.enqueue_text(f"Follow stopped: {reason}", True)
        gate.stop_motion(reason, time.monotonic())
        self._autopilot.disable_requests()
        if gate.get_state(time.monotonic()) != "silent":
            for _ in range(SHUTDOWN_CYCLE_COUNT):
                time.sleep(SHUTDOWN_CYCLE_INTERVAL_SECONDS)
                self._autopilot.run_cycle(time.monotonic())

    def _on_velocity(self, sample: Sample[Twist]) -> None:
        # Read first, so that a stall after this line cannot extend the command's lifetime.
        now = time.monotonic()
        age_seconds = compute_message_age(sample.header.stamp, self._node, self._get_queue_delay())
        self._autopilot.gate.submit_command(sample.value.to_body_velocity(), age_seconds, now)

    def _on_event(self, event: DiagnosticStatus) -> None:
        is_warning = event.level != DiagnosticStatus.OK
        self._autopilot.status_texts.enqueue_text(event.message, is_warning)
