"""The node `drci_gimbal`: publishes the gimbal rates that centre the target. See docs/gimbal.md."""

import sys
import time

from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import String

from drci_ros.control.gimbal import GIMBAL_PERIOD_SECONDS, GimbalController
from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.control.settings import GimbalSettings, LineOfSightSettings
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.log_throttle import LogThrottle
from drci_ros.nodes.common.clock import read_clocks
from drci_ros.nodes.common.control_timer import IDLE_PERIOD_SECONDS, ControlTimer
from drci_ros.nodes.common.controller_io import (
    TwistPublisher,
    get_line_of_sight_inputs,
)
from drci_ros.nodes.common.diagnostics import (
    DIAGNOSTICS_PERIOD_SECONDS,
    DiagnosticsPublisher,
    format_fault_code,
)
from drci_ros.nodes.common.endpoints import create_publisher, create_subscription
from drci_ros.nodes.common.gimbal_limits import GimbalLimitsPublisher, subscribe_to_gimbal_limits
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.process import run_node
from drci_ros.nodes.common.transport import get_control_transport_environment
from drci_ros.nodes.common.tunable_node import TunableNode
from drci_ros.pipeline.state import TrackingState
from drci_ros.ros import topics
from drci_ros.ros.samples import Twist

NO_ATTITUDE_FAULT = Fault(
    FaultCode.NO_GIMBAL_ATTITUDE,
    "no gimbal_attitude has been received, so steering is slow and lags behind the target",
)


class GimbalNode(TunableNode):
    def __init__(self) -> None:
        super().__init__("gimbal")
        self._diagnostics = DiagnosticsPublisher(self)
        inputs = get_line_of_sight_inputs(
            self, declare_settings(self, LineOfSightSettings), None, self._diagnostics.report_fault
        )
        self._controller = GimbalController(
            declare_settings(self, GimbalSettings), inputs.estimator
        )
        self._rate_publisher = TwistPublisher(
            self, topics.GIMBAL_RATES.to_private(), topics.LEVEL_FRAME_ID
        )
        self._timer = ControlTimer(IDLE_PERIOD_SECONDS, self._run_control_cycle)
        inputs.detections_callbacks.append(
            lambda _: self._controller.frame_watchdog.feed(time.monotonic())
        )
        inputs.bearing_callbacks.append(self._on_bearing)
        self._event_publisher = create_publisher(self, topics.GIMBAL_EVENTS.to_private())
        self._event_throttle = LogThrottle()
        self._limits_publisher = GimbalLimitsPublisher(
            self, topics.GIMBAL_EFFECTIVE_LIMITS.to_private()
        )
        self._limits_publisher.publish_limits(self._controller.limits)
        subscribe_to_gimbal_limits(self, topics.GIMBAL_LIMITS, self._on_mount_limits)
        create_subscription(self, topics.TRACKER_STATE, self._on_tracker_state)
        self.watch_settings(LineOfSightSettings, inputs.estimator.update_settings)
        self.watch_settings(GimbalSettings, self._update_settings)
        ControlTimer(DIAGNOSTICS_PERIOD_SECONDS, self._publish_diagnostics)

    def close(self) -> None:
        self._rate_publisher.stop_motion()

    def _update_settings(self, settings: GimbalSettings) -> None:
        self._controller.update_settings(settings)
        self._limits_publisher.publish_limits(self._controller.limits)

    def _on_mount_limits(self, limits: GimbalLimits) -> None:
        self._controller.set_mount_limits(limits)
        self._limits_publisher.publish_limits(self._controller.limits)

    def _on_tracker_state(self, message: String) -> None:
        if message.data == TrackingState.IDLE.value:
            self._controller.end_track()

    def _on_bearing(self) -> None:
        self._timer.set_period(GIMBAL_PERIOD_SECONDS)
        self._timer.fire_early()

    def _run_control_cycle(self) -> None:
        previous_fault, previous_limit_fault = self._controller.fault, self._controller.limit_fault
        rates = self._controller.compute_command(read_clocks(self))
        self._rate_publisher.publish_command(rates and Twist(angular=(0, rates.pitch, rates.yaw)))
        self._timer.set_period(IDLE_PERIOD_SECONDS if rates is None else GIMBAL_PERIOD_SECONDS)
        fault = self._controller.fault
        if fault and fault.code is not FaultCode.NO_TARGET and fault != previous_fault:
            self._diagnostics.report_fault(fault.replace_detail(f"not steering: {fault}"))
        limit_fault = self._controller.limit_fault
        if limit_fault and limit_fault != previous_limit_fault:
            self._report_limit_fault(limit_fault)

    def _report_limit_fault(self, fault: Fault) -> None:
        self._diagnostics.report_fault(fault)
        if self._event_throttle.should_log(fault, time.monotonic()):
            self._event_publisher.publish(
                DiagnosticStatus(
                    level=DiagnosticStatus.WARN, name=self.get_name(), message=str(fault)
                )
            )

    def _publish_diagnostics(self) -> None:
        fault = self._controller.fault or self._controller.limit_fault
        line_of_sight = self._controller.line_of_sight
        if not fault and self._controller.lacks_gimbal_attitude:
            self._diagnostics.report_fault(NO_ATTITUDE_FAULT)
        measured_seconds = line_of_sight.measured_delay_seconds
        values = {
            "reason_code": format_fault_code(fault),
            "camera_delay": f"{line_of_sight.delay_seconds:.2f}",
            "measured_delay": "unknown" if measured_seconds is None else f"{measured_seconds:.2f}",
        }
        is_nominal = fault is None or fault.code is FaultCode.NO_TARGET
        level = DiagnosticStatus.OK if is_nominal else DiagnosticStatus.WARN
        self._diagnostics.publish_status(str(fault or "steering"), level, values)


def main() -> int:
    return run_node(GimbalNode, get_control_transport_environment())


if __name__ == "__main__":
    sys.exit(main())
