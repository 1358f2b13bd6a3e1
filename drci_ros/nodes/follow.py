"""The node `drci_follow`: publishes follow-me velocity commands. See docs/follow.md."""

import math
import sys
from collections.abc import Sequence

from diagnostic_msgs.msg import DiagnosticStatus
from std_msgs.msg import String
from std_srvs.srv import SetBool

from drci_ros.control.follow import FOLLOW_PERIOD_SECONDS, FollowSupervisor
from drci_ros.control.follow_state_machine import FollowState
from drci_ros.control.settings import FollowSettings, LineOfSightSettings
from drci_ros.control.vehicle_state import VehicleState
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.rotations import Vector3
from drci_ros.nodes.common.bus import get_bus
from drci_ros.nodes.common.channels import ChannelSubscription
from drci_ros.nodes.common.clock import read_clocks
from drci_ros.nodes.common.control_timer import IDLE_PERIOD_SECONDS, ControlTimer
from drci_ros.nodes.common.controller_io import (
    TwistPublisher,
    get_line_of_sight_inputs,
    subscribe_to_range_inputs,
)
from drci_ros.nodes.common.diagnostics import (
    DIAGNOSTICS_PERIOD_SECONDS,
    DiagnosticsPublisher,
    format_fault_code,
)
from drci_ros.nodes.common.endpoints import create_publisher, create_subscription
from drci_ros.nodes.common.gimbal_limits import subscribe_to_gimbal_limits
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.process import run_node
from drci_ros.nodes.common.restart_detector import RestartDetector
from drci_ros.nodes.common.transport import get_control_transport_environment
from drci_ros.nodes.common.tunable_node import TunableNode
from drci_ros.pipeline.state import TrackingState
from drci_ros.ros import topics
from drci_ros.ros.samples import Detection, Sample, Twist

# In these states, a hold, abort or range fault raises the diagnostic level to WARN.
WARNING_STATES = (FollowState.FOLLOWING, FollowState.HOLDING, FollowState.PARKED)


class FollowNode(TunableNode):
    def __init__(self) -> None:
        super().__init__("follow", reads_follow_state=False)
        settings = declare_settings(self, FollowSettings)
        self._diagnostics = DiagnosticsPublisher(self)
        inputs = get_line_of_sight_inputs(
            self,
            declare_settings(self, LineOfSightSettings),
            settings,
            self._diagnostics.report_fault,
        )
        self._supervisor = FollowSupervisor(settings, inputs.estimator, self._publish_event)
        self._published_state: FollowState | None = None
        self._last_event = ""

        self._velocity_publisher = TwistPublisher(
            self, topics.FOLLOW_CMD_VEL.to_private(), topics.LEVEL_FRAME_ID
        )
        self._event_publisher = create_publisher(self, topics.FOLLOW_EVENTS.to_private())
        self._state_publisher = create_publisher(self, topics.FOLLOW_STATE.to_private())
        inputs.detections_callbacks.append(self._on_detections)
        subscribe_to_range_inputs(self, self._supervisor.target_locator)
        subscribe_to_gimbal_limits(
            self, topics.GIMBAL_EFFECTIVE_LIMITS, self._supervisor.set_gimbal_limits
        )
        create_subscription(self, topics.TRACKER_STATE, self._on_tracker_state)
        ChannelSubscription(self, topics.VEHICLE_POSITION, self._on_vehicle_position)
        ChannelSubscription(self, topics.VEHICLE_STATE, self._on_vehicle_state)
        ChannelSubscription(self, topics.VEHICLE_RC, self._on_rc_channels)
        self._detections_topic = self.resolve_topic_name(topics.TRACKER_DETECTIONS.name)
        self._restart_detector = RestartDetector(self, self._detections_topic)
        self._has_linked_tracker = False
        get_bus().source_callbacks.append(self._check_tracker_link)
        self.create_service(SetBool, "~/enable", self._on_enable)
        self.watch_settings(LineOfSightSettings, inputs.estimator.update_settings)
        self.watch_settings(FollowSettings, self._supervisor.update_settings)
        self._timer = ControlTimer(FOLLOW_PERIOD_SECONDS, self._run_control_cycle)
        ControlTimer(DIAGNOSTICS_PERIOD_SECONDS, self._publish_diagnostics)

    def close(self) -> None:
        self._disable_following(Fault(FaultCode.NODE_SHUTDOWN, "follow node shut down"))
        self._velocity_publisher.stop_motion()

    def is_following_enabled(self) -> bool:
        return self._supervisor.state_machine.is_enabled

    def _on_detections(self, sample: Sample[Detection | None]) -> None:
        if self._restart_detector.detect_restart():
            self._disable_following(Fault(FaultCode.TRACKING_STOPPED, "tracker restarted"))
        if detection := sample.value:
            self._supervisor.add_detection(
                sample.stamp_seconds, detection.box, detection.track_id, read_clocks(self)
            )

    def _on_tracker_state(self, message: String) -> None:
        # A restarted tracker numbers its tracks from 1 again, so the track id is not sufficient.
        if message.data == TrackingState.IDLE.value:
            self._disable_following(Fault(FaultCode.TRACKING_STOPPED, "tracking stopped"))

    def _check_tracker_link(self) -> None:
        """A restarted tracker's detections can arrive before DDS has delivered its idle state."""
        had_linked_tracker = self._has_linked_tracker
        self._has_linked_tracker = get_bus().count_publishers(self._detections_topic) > 0
        if had_linked_tracker and not self._has_linked_tracker:
            self._disable_following(Fault(FaultCode.TRACKING_STOPPED, "tracker exited"))

    def _on_vehicle_position(self, sample: Sample[Vector3]) -> None:
        history = self._supervisor.target_locator.position_history
        history.add_sample(sample.stamp_seconds, sample.value, read_clocks(self))

    def _on_vehicle_state(self, sample: Sample[VehicleState]) -> None:
        self._supervisor.add_vehicle_state(sample.stamp_seconds, sample.value, read_clocks(self))

    def _on_rc_channels(self, sample: Sample[Sequence[float]]) -> None:
        self._supervisor.add_rc_channels(sample.stamp_seconds, sample.value, read_clocks(self))
        # At once, because the other nodes accept looser limits until they see an enabled state.
        if self.is_following_enabled():
            self._publish_state()
        self._update_period()

    def _on_enable(self, request: SetBool.Request, response: SetBool.Response) -> SetBool.Response:
        inhibit_reason = None
        if request.data:
            inhibit_reason = self._supervisor.enable_following(read_clocks(self))
        else:
            self._disable_following(Fault(FaultCode.DISABLED_BY_SERVICE, "disabled"))
        self._run_control_cycle()
        response.success = inhibit_reason is None
        response.message = str(inhibit_reason or self._supervisor.state_machine.state.value)
        return response

    def _disable_following(self, reason: Fault) -> None:
        self._supervisor.disable_following(reason, read_clocks(self))

    def _run_control_cycle(self) -> None:
        velocity = self._supervisor.compute_command(read_clocks(self))
        self._velocity_publisher.publish_command(
            velocity and Twist(velocity[:3], (0, 0, velocity.yaw))
        )
        self._publish_state()
        self._update_period()

    def _publish_state(self) -> None:
        state = self._supervisor.state_machine.state
        if state is not self._published_state:
            self._published_state = state
            self._state_publisher.publish(String(data=state.value))

    def _update_period(self) -> None:
        is_idle = self._supervisor.state_machine.state is self._published_state is FollowState.OFF
        self._timer.set_period(IDLE_PERIOD_SECONDS if is_idle else FOLLOW_PERIOD_SECONDS)

    def _publish_event(self, text: str, is_warning: bool) -> None:
        self._last_event = text
        level = DiagnosticStatus.WARN if is_warning else DiagnosticStatus.OK
        event = DiagnosticStatus(level=level, name=self.get_name(), message=text)
        self._event_publisher.publish(event)
        self.get_logger().info(text)
        self._publish_diagnostics()

    def _publish_diagnostics(self) -> None:
        supervisor, now = self._supervisor, read_clocks(self)
        state, controller = supervisor.state_machine.state, supervisor.controller
        reason = supervisor.state_machine.reason or (controller.range_fault if controller else None)
        inhibit_reason = supervisor.get_inhibit_reason(now)
        values = {
            "state": state.value,
            "last_event": self._last_event,
            # This public key holds the inhibit reason: why enabling would be rejected now.
            "hindrance": str(inhibit_reason or "none"),
            "hindrance_code": format_fault_code(inhibit_reason),
            "reason_code": format_fault_code(reason),
        }
        observation = supervisor.target_locator.observation
        if observation and not supervisor.target_locator.get_hold_reason(now):
            azimuth = supervisor.compute_relative_azimuth(observation, now)
            depression = math.atan(observation.bottom_depression_slope)
            values |= {
                "distance": f"{observation.distance:.1f}",
                "height": f"{observation.vehicle_position[2]:.1f}",
                "degrees_left_of_nose": f"{math.degrees(azimuth):.0f}",
                "degrees_below_horizon": f"{math.degrees(depression):.0f}",
            }
        level = DiagnosticStatus.WARN if reason and state in WARNING_STATES else DiagnosticStatus.OK
        summary = f"{state.value}: {reason}" if reason else state.value
        self._diagnostics.publish_status(summary, level, values)


def main() -> int:
    return run_node(FollowNode, get_control_transport_environment())


if __name__ == "__main__":
    sys.exit(main())
