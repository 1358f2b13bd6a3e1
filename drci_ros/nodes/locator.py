"""The node `drci_locator`: publishes the target's position, and TF. See docs/geolocation.md."""

import math
import sys
from contextlib import ExitStack

from diagnostic_msgs.msg import DiagnosticStatus

from drci_ros.control.estimates import ErrorEllipse, GeodeticFix, TargetEstimate
from drci_ros.control.geolocation import TargetGeolocator
from drci_ros.control.settings import LineOfSightSettings, LocatorSettings
from drci_ros.core.rotations import Vector3
from drci_ros.nodes.common.bus import get_bus
from drci_ros.nodes.common.channels import ChannelPublisher, ChannelSubscription
from drci_ros.nodes.common.clock import read_clocks, read_stamp
from drci_ros.nodes.common.control_timer import ControlTimer
from drci_ros.nodes.common.controller_io import get_line_of_sight_inputs, subscribe_to_range_inputs
from drci_ros.nodes.common.diagnostics import (
    DIAGNOSTICS_PERIOD_SECONDS,
    DiagnosticsPublisher,
    format_fault_code,
)
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.process import run_node
from drci_ros.nodes.common.settings import TransformSettings
from drci_ros.nodes.common.transform_publisher import TransformPublisher
from drci_ros.nodes.common.transport import get_control_transport_environment
from drci_ros.nodes.common.tunable_node import TunableNode
from drci_ros.ros import topics
from drci_ros.ros.samples import Detection, Sample, SampleHeader


class LocatorNode(TunableNode):
    """Subscribes to the vehicle's position only while one of its own topics has a subscriber.

    The MAVLink node, in turn, requests that telemetry only while it has a subscriber.
    """

    def __init__(self) -> None:
        super().__init__("locator")
        self._settings = declare_settings(self, LocatorSettings)
        self._diagnostics = DiagnosticsPublisher(self)
        self._inputs = get_line_of_sight_inputs(
            self,
            declare_settings(self, LineOfSightSettings),
            self._settings,
            self._diagnostics.report_fault,
        )
        self._geolocator: TargetGeolocator | None = None
        self._input_stack = ExitStack()
        self._image_stamp = 0
        self._position_publisher = ChannelPublisher(self, topics.TARGET_POSITION)
        self._velocity_publisher = ChannelPublisher(self, topics.TARGET_VELOCITY)
        self._fix_publisher = ChannelPublisher(self, topics.TARGET_FIX)
        if (tf_scope := declare_settings(self, TransformSettings).tf_scope) != "none":
            transform_publisher = TransformPublisher(self, self._inputs, tf_scope == "global")
            get_bus().source_callbacks.append(transform_publisher.update_demand)
        get_bus().source_callbacks.append(self._update_subscriptions)
        self.watch_settings(LineOfSightSettings, self._inputs.estimator.update_settings)
        self.watch_settings(LocatorSettings, self._update_settings)
        ControlTimer(DIAGNOSTICS_PERIOD_SECONDS, self._publish_diagnostics)

    def _update_settings(self, settings: LocatorSettings) -> None:
        self._settings = settings
        if self._geolocator:
            self._geolocator.update_settings(settings)

    def _update_subscriptions(self) -> None:
        publishers = self._position_publisher, self._velocity_publisher, self._fix_publisher
        is_needed = any(publisher.get_subscription_count() for publisher in publishers)
        if is_needed and not self._geolocator:
            self._geolocator = TargetGeolocator(self._settings, self._inputs.estimator)
            self._subscribe_to_inputs(self._geolocator)
        elif self._geolocator and not is_needed:
            self._input_stack.close()
            self._geolocator = None

    def _subscribe_to_inputs(self, geolocator: TargetGeolocator) -> None:
        def on_position(sample: Sample[Vector3]) -> None:
            geolocator.add_vehicle_position(sample.stamp_seconds, sample.value, read_clocks(self))

        def on_fix(sample: Sample[GeodeticFix | None]) -> None:
            geolocator.add_vehicle_fix(sample.stamp_seconds, sample.value, read_clocks(self))

        def on_detections(sample: Sample[Detection | None]) -> None:
            if detection := sample.value:
                self._image_stamp = sample.header.stamp or read_stamp(self)
                geolocator.add_detection(
                    sample.stamp_seconds, detection.box, detection.track_id, read_clocks(self)
                )
                publish_estimate()

        def publish_estimate() -> None:
            if estimate := geolocator.update_estimate(read_clocks(self)):
                header = SampleHeader(self._image_stamp, topics.LOCAL_FRAME_ID)
                self._position_publisher.publish(header, estimate.position)
                self._velocity_publisher.publish(header, estimate.velocity)
                if estimate.fix:
                    frame_id = topics.get_target_frame_id(self.get_namespace())
                    self._fix_publisher.publish(header._replace(frame_id=frame_id), estimate.fix)

        stack, inputs = self._input_stack, self._inputs
        stack.enter_context(subscribe_to_range_inputs(self, geolocator.locator))
        stack.callback(ChannelSubscription(self, topics.VEHICLE_POSITION, on_position).destroy)
        stack.callback(ChannelSubscription(self, topics.VEHICLE_FIX, on_fix).destroy)
        inputs.detections_callbacks.append(on_detections)
        stack.callback(inputs.detections_callbacks.remove, on_detections)
        inputs.bearing_callbacks.append(publish_estimate)
        stack.callback(inputs.bearing_callbacks.remove, publish_estimate)

    def _publish_diagnostics(self) -> None:
        summary, values = "no subscriber", {}
        if geolocator := self._geolocator:
            now, locator = read_clocks(self), geolocator.locator
            fault = geolocator.get_fault(now)
            summary = str(fault or "locating")
            values = {
                "reason_code": format_fault_code(fault),
                "gps": "fix" if geolocator.has_fix(now) else "no fix",
                "ground": "measured" if locator.is_ground_fresh(now) else "home",
            }
            if geolocator.estimate and locator.observation and not fault:
                values |= _format_estimate(
                    geolocator.estimate, locator.observation.vehicle_position
                )
        self._diagnostics.publish_status(summary, DiagnosticStatus.OK, values)


def _format_estimate(estimate: TargetEstimate, vehicle_position: Vector3) -> dict[str, str]:
    position, velocity, fix = estimate
    ellipse = ErrorEllipse.from_covariance((fix or position).covariance)
    values = {
        "east": f"{position.mean[0]:.1f}",
        "north": f"{position.mean[1]:.1f}",
        "distance": f"{math.dist(position.mean[:2], vehicle_position[:2]):.1f}",
        "position_error": f"{ellipse.semi_major_axis:.1f}",
        "speed": f"{math.hypot(*velocity.mean):.1f}",
    }
    if fix:
        values |= {"latitude": f"{fix.latitude:.6f}", "longitude": f"{fix.longitude:.6f}"}
    return values


def main() -> int:
    return run_node(LocatorNode, get_control_transport_environment())


if __name__ == "__main__":
    sys.exit(main())
