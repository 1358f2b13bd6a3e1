"""The node `drci_simulator`: simulates an aircraft, a gimbal and a camera. See docs/gimbal.md."""

import sys
from collections import deque

from rclpy.node import Node
from std_msgs.msg import Header

from drci_ros.core.boxes import parse_box
from drci_ros.core.rotations import convert_euler_to_matrix, convert_euler_to_quaternion
from drci_ros.images.runtime import configure_image_processing
from drci_ros.nodes.common.channels import ChannelSubscription
from drci_ros.nodes.common.clock import read_stamp
from drci_ros.nodes.common.endpoints import create_publisher, flush_publisher
from drci_ros.nodes.common.messages import (
    build_camera_info_message,
    build_detection_message,
    build_header,
    build_image_message,
)
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.process import NodeFinished, run_node
from drci_ros.nodes.common.subscriber_barrier import SubscriberBarrier, has_other_subscriber
from drci_ros.nodes.common.transport import IMAGE_PUBLISHER_PROFILE, get_transport_environment
from drci_ros.nodes.common.vehicle_publisher import VehiclePublisher
from drci_ros.ros import topics
from drci_ros.ros.samples import Sample, Twist
from drci_ros.ros.topics import RELIABLE_LATEST_QOS
from drci_ros.simulation.camera import SimulatedCamera
from drci_ros.simulation.scenarios import RoadScenario, WalkScenario
from drci_ros.simulation.settings import SceneSettings, SimulatorSettings
from drci_ros.simulation.vehicle import AIRBORNE_STATE, SimulatedVehicle


class SimulatorNode(Node):  # type: ignore[misc]
    """Selects the target in the first frame, and exits at the end of the scenario.

    An image, its camera_info and its telemetry all carry the stamp of the capture.
    """

    def __init__(self) -> None:
        super().__init__("drci_simulator")
        configure_image_processing()
        settings = declare_settings(self, SimulatorSettings)
        scene_settings = declare_settings(self, SceneSettings)
        self._scenario = scenario = (
            RoadScenario(scene_settings)
            if settings.stage == "road"
            else WalkScenario(scene_settings)
        )
        self._gimbal = scenario.create_gimbal()
        self._vehicle = SimulatedVehicle(scenario.start_position)
        camera = self._get_camera()
        self._initial_box = (
            parse_box(settings.box) if settings.box else scenario.get_target_box(0, camera)
        )
        self._frame_index = 0
        self._latency_frame_count = round(settings.latency * scenario.frame_rate)
        self._pending_frames: deque[tuple[int, Header, SimulatedCamera]] = deque()
        scenario.render_image(0, camera)  # Builds the ground texture before the timer starts.

        self._image_publisher = create_publisher(self, topics.IMAGE)
        self._info_publisher = create_publisher(self, topics.CAMERA_INFO)
        self._box_publisher = create_publisher(self, topics.TRACKER_INIT_BOX)
        self._vehicle_publisher = VehiclePublisher(self)
        ChannelSubscription(self, topics.GIMBAL_RATES, self._on_gimbal_rates, RELIABLE_LATEST_QOS)
        ChannelSubscription(self, topics.FOLLOW_CMD_VEL, self._on_velocity, RELIABLE_LATEST_QOS)
        self._barrier = SubscriberBarrier(
            [self._image_publisher, self._box_publisher],
            lambda: (
                not settings.wait_for_info or has_other_subscriber(self, topics.CAMERA_INFO.name)
            ),
        )
        self.create_timer(1 / scenario.frame_rate, self._advance_simulation)

    def _on_gimbal_rates(self, sample: Sample[Twist]) -> None:
        _, pitch_rate, yaw_rate = sample.value.angular
        self._gimbal.set_rate_command((yaw_rate, pitch_rate))

    def _on_velocity(self, sample: Sample[Twist]) -> None:
        self._vehicle.command = sample.value.to_body_velocity()

    def _get_camera(self) -> SimulatedCamera:
        rotation = convert_euler_to_matrix(self._vehicle.heading) @ self._gimbal.rotation
        return SimulatedCamera(self._vehicle.position, rotation, self._scenario.camera_model)

    def _advance_simulation(self) -> None:
        if not self._barrier.is_ready():
            return
        if self._frame_index - self._latency_frame_count == self._scenario.frame_count:
            flush_publisher(self._image_publisher)
            raise NodeFinished
        period_seconds = 1 / self._scenario.frame_rate
        self._gimbal.advance_time(period_seconds)
        self._vehicle.advance_time(period_seconds)
        stamp = read_stamp(self)
        vehicle_rotation = convert_euler_to_quaternion(*self._vehicle.euler_angles)
        self._vehicle_publisher.publish_gimbal_attitude(self._gimbal.attitude, stamp)
        self._vehicle_publisher.publish_vehicle_attitude(vehicle_rotation, stamp)
        self._vehicle_publisher.publish_position(self._vehicle.position.tolist(), stamp)
        if self._vehicle_publisher.is_fix_needed():
            self._vehicle_publisher.publish_fix(self._vehicle.compute_fix(), stamp)
        self._vehicle_publisher.publish_state(AIRBORNE_STATE, stamp)
        header = build_header(stamp, "camera_optical_frame")
        self._pending_frames.append((self._frame_index, header, self._get_camera()))
        self._frame_index += 1
        if len(self._pending_frames) > self._latency_frame_count:
            self._publish_frame(*self._pending_frames.popleft())

    def _publish_frame(self, frame_index: int, header: Header, camera: SimulatedCamera) -> None:
        if frame_index == 0:
            self._box_publisher.publish(build_detection_message(header, self._initial_box))
        info = build_camera_info_message(header, self._scenario.size, camera.camera_model)
        self._info_publisher.publish(info)
        image = self._scenario.render_image(frame_index, camera)
        self._image_publisher.publish(build_image_message(header, image))


def main() -> int:
    return run_node(SimulatorNode, get_transport_environment(IMAGE_PUBLISHER_PROFILE))


if __name__ == "__main__":
    sys.exit(main())
