"""The MAVROS bridge's outputs: its publishers to MAVROS and its service calls."""

import struct
from collections.abc import Callable
from typing import Any

from mavros_msgs.msg import GlobalPositionTarget, Mavlink, PositionTarget, StatusText, VehicleInfo
from mavros_msgs.srv import MessageInterval, VehicleInfoGet
from rcl_interfaces.msg import ParameterType
from rcl_interfaces.srv import GetParameters
from rclpy.client import Client
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile, ReliabilityPolicy

from drci_ros.control.vehicle_state import BodyVelocity
from drci_ros.core.geodesy import DEGREES_SCALE
from drci_ros.nodes.common.endpoints import build_qos_profile
from drci_ros.ros.topics import OUTPUT_QOS, RELIABLE_LATEST_QOS
from drci_ros.vehicle.autopilot_interface import SETPOINT_FRAME, SETPOINT_TYPE_MASK
from drci_ros.vehicle.dialect import ComponentIdentity, MavlinkMessage, mav
from drci_ros.vehicle.go_to import DESTINATION_FRAME, DESTINATION_TYPE_MASK, Destination
from drci_ros.vehicle.parameter_cache import MAX_BATCH_SIZE
from drci_ros.vehicle.parameters import build_parameter_request


class MavrosClient:
    """Publishes to MAVROS and calls its services, without blocking."""

    def __init__(self, node: Node, namespace: str) -> None:
        self._node = node
        self._clock = node.get_clock()
        self._raw_publishers: dict[int, Publisher] = {}
        self._parameter_names: set[str] = set()
        self._setpoint_publisher = node.create_publisher(
            PositionTarget,
            f"{namespace}/setpoint_raw/local",
            build_qos_profile(RELIABLE_LATEST_QOS),
        )
        self._destination_publisher = node.create_publisher(
            GlobalPositionTarget,
            f"{namespace}/setpoint_raw/global",
            build_qos_profile(RELIABLE_LATEST_QOS),
        )
        self._text_publisher = node.create_publisher(
            StatusText, f"{namespace}/statustext/send", build_qos_profile(OUTPUT_QOS)
        )
        self._info_client = node.create_client(VehicleInfoGet, f"{namespace}/vehicle_info_get")
        self._interval_client = node.create_client(
            MessageInterval, f"{namespace}/set_message_interval"
        )
        self._parameter_client = node.create_client(
            GetParameters, f"{namespace}/param/get_parameters"
        )

    def has_setpoint_subscriber(self) -> bool:
        return bool(self._setpoint_publisher.get_subscription_count())

    def send_velocity(self, velocity: BodyVelocity) -> None:
        """In a body frame, MAVROS expects ROS's axes and converts them to MAVLink's itself."""
        target = PositionTarget(coordinate_frame=SETPOINT_FRAME, type_mask=SETPOINT_TYPE_MASK)
        target.header.stamp, target.header.frame_id = self._clock.now().to_msg(), "base_link"
        linear = target.velocity
        linear.x, linear.y, linear.z, target.yaw_rate = map(float, velocity)
        self._setpoint_publisher.publish(target)

    def send_destination(self, destination: Destination) -> None:
        target = GlobalPositionTarget(
            coordinate_frame=DESTINATION_FRAME,
            type_mask=DESTINATION_TYPE_MASK,
            latitude=destination.latitude / DEGREES_SCALE,
            longitude=destination.longitude / DEGREES_SCALE,
            altitude=destination.altitude,
        )
        self._destination_publisher.publish(target)

    def send_status_text(self, severity: int, text: str) -> None:
        self._text_publisher.publish(StatusText(severity=severity, text=text))

    def request_rate(self, message_id: int, rate_hz: float) -> None:
        request = MessageInterval.Request(message_id=message_id, message_rate=rate_hz)
        _call_service(self._interval_client, request, lambda _: None)

    def request_vehicle_info(self, callback: Callable[[VehicleInfo], None]) -> None:
        def on_response(response: VehicleInfoGet.Response) -> None:
            if response.vehicles:
                callback(response.vehicles[0])

        _call_service(self._info_client, VehicleInfoGet.Request(), on_response)

    def request_parameters(
        self, system_id: int, names: list[str], callback: Callable[[str, float], None]
    ) -> None:
        """Refreshes `names` in MAVROS's cache, and reads every name so far from that cache.

        MAVROS has no service that reads one parameter from the autopilot, so the requests go
        through its router.
        """
        if system_id not in self._raw_publishers:
            qos_profile = QoSProfile(
                depth=MAX_BATCH_SIZE, reliability=ReliabilityPolicy.BEST_EFFORT
            )
            self._raw_publishers[system_id] = self._node.create_publisher(
                Mavlink, f"/uas{system_id}/mavlink_sink", qos_profile
            )
        autopilot = ComponentIdentity(system_id, mav.MAV_COMP_ID_AUTOPILOT1)
        for name in names:
            request = build_parameter_request(autopilot, name)
            self._raw_publishers[system_id].publish(_build_raw_message(request, system_id))
        self._parameter_names.update(names)
        all_names = list(self._parameter_names)

        def on_response(response: GetParameters.Response) -> None:
            for name, value in zip(all_names, response.values, strict=False):
                if value.type == ParameterType.PARAMETER_INTEGER:
                    callback(name, value.integer_value)
                elif value.type == ParameterType.PARAMETER_DOUBLE:
                    callback(name, value.double_value)

        _call_service(self._parameter_client, GetParameters.Request(names=all_names), on_response)


def _call_service(client: Client, request: Any, on_response: Callable[[Any], None]) -> None:
    """Drops `request` if the service is unavailable. A caller that needs the response retries."""
    if client.service_is_ready():
        client.call_async(request).add_done_callback(lambda future: on_response(future.result()))


def _build_raw_message(message: MavlinkMessage, system_id: int) -> Mavlink:
    """Encodes `message` as MAVROS's own component."""
    sender = ComponentIdentity(system_id, mav.MAV_COMP_ID_ONBOARD_COMPUTER)
    packet = message.pack(mav.MAVLink(None, *sender))
    payload = packet[mav.HEADER_LEN_V2 : -2]
    word_count = len(payload) // 8 + 1
    return Mavlink(
        framing_status=1,
        magic=packet[0],
        len=len(payload),
        sysid=sender.system,
        compid=sender.component,
        msgid=message.get_msgId(),
        checksum=message.get_crc(),
        payload64=struct.unpack(f"<{word_count}Q", payload.ljust(8 * word_count, b"\0")),
    )
