"""Throttled warnings in the log, and a node's status on /diagnostics."""

import math
import time

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.node import Node

from drci_ros.core.faults import Fault
from drci_ros.core.log_throttle import LogThrottle
from drci_ros.nodes.common.endpoints import create_publisher
from drci_ros.nodes.common.messages import build_key_values
from drci_ros.nodes.common.simulation_guard import get_simulation_guard
from drci_ros.ros import topics

DIAGNOSTICS_PERIOD_SECONDS = 1.0
WARNING_DISPLAY_SECONDS = 3.0


def format_fault_code(fault: Fault | None) -> str:
    """Returns the value of a key such as `reason_code`, which is empty without a fault."""
    return fault.code.name.lower() if fault else ""


class DiagnosticsPublisher:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = create_publisher(node, topics.DIAGNOSTICS)
        self._throttle = LogThrottle()
        self._last_warning = ""
        self._last_warning_time = -math.inf

    def report_fault(self, fault: Fault) -> None:
        """Logs `fault` as a warning, unless its key is throttled, and shows it in the status."""
        self._last_warning, self._last_warning_time = fault.detail, time.monotonic()
        if self._throttle.should_log(fault, self._last_warning_time):
            self._node.get_logger().warning(fault.detail)

    def publish_status(self, summary: str, level: bytes, values: dict[str, str]) -> None:
        """A fault reported in the last WARNING_DISPLAY_SECONDS overrides an OK `level`."""
        if not self._publisher.get_subscription_count():
            return
        has_recent_warning = time.monotonic() - self._last_warning_time < WARNING_DISPLAY_SECONDS
        if level == DiagnosticStatus.OK and has_recent_warning:
            level, summary = DiagnosticStatus.WARN, self._last_warning
        if fault := get_simulation_guard().fault:
            level, summary = DiagnosticStatus.ERROR, fault.detail
        status = DiagnosticStatus(
            level=level,
            name=self._node.get_fully_qualified_name().lstrip("/"),
            message=summary,
            hardware_id=values.get("device", ""),
            values=build_key_values(values),
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)
