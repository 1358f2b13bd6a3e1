"""A mock of MAVROS 2.12 with its topic names, QoS and axes. It exchanges real MAVLink."""

import math
import struct
from contextlib import suppress

from geometry_msgs.msg import Point, PoseStamped, Quaternion
from mavros_msgs.msg import (
    Altitude,
    ExtendedState,
    GlobalPositionTarget,
    Mavlink,
    PositionTarget,
    RCIn,
    State,
    StatusText,
    SysStatus,
    TerrainReport,
    VehicleInfo,
)
from mavros_msgs.srv import MessageInterval, VehicleInfoGet
from pymavlink.dialects.v20 import common as mav
from pymavlink.quaternion import QuaternionBase
from rcl_interfaces.srv import GetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy, qos_profile_sensor_data
from sensor_msgs.msg import Imu, NavSatFix, Range
from std_msgs.msg import Float64
from support.mocks.aircraft import CUSTOM_MODES, GEOID_HEIGHT_METRES
from support.mocks.autopilot import (
    build_quaternion,
    get_sender,
    open_udp_socket,
    pack_message,
    unpack_messages,
)

LATCHED_QOS = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
TOPICS = {
    State: ("state", LATCHED_QOS),
    ExtendedState: ("extended_state", LATCHED_QOS),
    SysStatus: ("sys_status", LATCHED_QOS),
    Imu: ("imu/data", qos_profile_sensor_data),
    PoseStamped: ("local_position/pose", qos_profile_sensor_data),
    Float64: ("global_position/rel_alt", qos_profile_sensor_data),
    NavSatFix: ("global_position/global", qos_profile_sensor_data),
    Range: ("rangefinder_pub", qos_profile_sensor_data),
    Altitude: ("altitude", qos_profile_sensor_data),
    TerrainReport: ("terrain/report", 10),
    RCIn: ("rc/in", 10),
    PositionTarget: ("setpoint_raw/target_local", qos_profile_sensor_data),
    GlobalPositionTarget: ("setpoint_raw/target_global", qos_profile_sensor_data),
}


class MockMavros:
    """Runs in the harness's executor. The caller must call `close`."""

    def __init__(self, harness, autopilot, namespace="mavros"):
        node = harness.node
        self._firmware_name = autopilot.firmware_name
        self._target = (autopilot.system, 1)
        self._clock, self._socket = node.get_clock(), open_udp_socket()
        self._socket.connect(("127.0.0.1", autopilot.port))
        self._socket.setblocking(False)
        self._heartbeat, self._parameters, self._has_quaternion = None, {}, False
        self._gps_status = -1
        self._publishers = {
            interface_class: node.create_publisher(interface_class, f"{namespace}/{topic}", qos)
            for interface_class, (topic, qos) in TOPICS.items()
        }
        for interface_class, topic, callback in [
            (PositionTarget, "setpoint_raw/local", self._on_setpoint),
            (GlobalPositionTarget, "setpoint_raw/global", self._on_global_setpoint),
            (StatusText, "statustext/send", self._on_text),
        ]:
            node.create_subscription(
                interface_class, f"{namespace}/{topic}", callback, qos_profile_sensor_data
            )
        for interface_class, name, callback in [
            (VehicleInfoGet, "vehicle_info_get", self._on_vehicle_info),
            (MessageInterval, "set_message_interval", self._on_interval),
            (GetParameters, "param/get_parameters", self._on_parameters),
        ]:
            node.create_service(interface_class, f"{namespace}/{name}", callback)
        raw_qos = QoSProfile(depth=1000, reliability=ReliabilityPolicy.BEST_EFFORT)
        raw_topic = f"/uas{autopilot.system}/mavlink_sink"
        node.create_subscription(Mavlink, raw_topic, self._on_raw_message, raw_qos)
        node.create_timer(0.02, self._poll_socket)
        self._send_message(mav.MAVLink_param_request_list_message(*self._target))

    def close(self):
        self._socket.close()

    def _send_message(self, message):
        self._socket.send(pack_message(message, (self._target[0], 191)))

    def _poll_socket(self):
        with suppress(BlockingIOError):
            while True:
                for message in unpack_messages(self._socket.recv(2**16)):
                    if get_sender(message) != self._target:
                        continue
                    converted = self._convert_to_ros(message), self._convert_location(message)
                    for ros_message in filter(None, converted):
                        if hasattr(ros_message, "header"):
                            ros_message.header.stamp = self._clock.now().to_msg()
                        self._publishers[type(ros_message)].publish(ros_message)

    def _convert_location(self, message):
        match message.get_type():
            case "GPS_RAW_INT":
                self._gps_status = 0 if message.fix_type > 2 else -1
            case "GLOBAL_POSITION_INT":
                fix = NavSatFix(latitude=message.lat / 1e7, longitude=message.lon / 1e7)
                fix.altitude = message.alt / 1000 + GEOID_HEIGHT_METRES
                fix.status.status = self._gps_status
                return fix
            # Only ArduPilot's configuration file has a topic for this sensor.
            case "DISTANCE_SENSOR" if self._firmware_name == "ardupilot":
                return Range(
                    min_range=message.min_distance / 100,
                    max_range=message.max_distance / 100,
                    range=message.current_distance / 100,
                )
            case "ALTITUDE":
                return Altitude(bottom_clearance=message.bottom_clearance)
            case "TERRAIN_REPORT":
                return TerrainReport(spacing=message.spacing, current_height=message.current_height)
        return None

    def _convert_to_ros(self, message):  # noqa: C901
        match message.get_type():
            case "HEARTBEAT":
                self._heartbeat, mode = message, f"CMODE({message.custom_mode})"
                if self._firmware_name == "px4" or message.type == mav.MAV_TYPE_QUADROTOR:
                    mode = {
                        number: name for name, number in CUSTOM_MODES[self._firmware_name].items()
                    }[message.custom_mode]
                return State(connected=True, armed=bool(message.base_mode & 128), mode=mode)
            case "EXTENDED_SYS_STATE":
                return ExtendedState(landed_state=message.landed_state)
            case "SYS_STATUS":
                return SysStatus(
                    sensors_present=message.onboard_control_sensors_present,
                    sensors_health=message.onboard_control_sensors_health,
                )
            case "ATTITUDE" if not self._has_quaternion:
                return _build_imu_message(message.roll, message.pitch, message.yaw)
            case "ATTITUDE_QUATERNION":
                self._has_quaternion = True
                return _build_imu_message(
                    *QuaternionBase([message.q1, message.q2, message.q3, message.q4]).euler
                )
            case "LOCAL_POSITION_NED":
                pose = PoseStamped()
                pose.pose.position = Point(x=message.y, y=message.x, z=-message.z)
                return pose
            case "GLOBAL_POSITION_INT":
                return Float64(data=message.relative_alt / 1000)
            case "RC_CHANNELS":
                return RCIn(
                    channels=[
                        getattr(message, f"chan{n + 1}_raw") for n in range(message.chancount)
                    ]
                )
            case "POSITION_TARGET_LOCAL_NED":
                return PositionTarget(type_mask=message.type_mask)
            case "POSITION_TARGET_GLOBAL_INT":
                return GlobalPositionTarget(
                    latitude=message.lat_int / 1e7,
                    longitude=message.lon_int / 1e7,
                    altitude=message.alt,
                )
            case "PARAM_VALUE":
                value = message.param_value
                if message.param_type == mav.MAV_PARAM_TYPE_INT32:
                    (reinterpreted_value,) = struct.unpack("<i", struct.pack("<f", value))
                    value = reinterpreted_value if self._firmware_name == "px4" else int(value)
                self._parameters[message.param_id] = value
        return None

    def _on_setpoint(self, target):
        x, y, z = target.velocity.x, target.velocity.y, target.velocity.z
        velocity = (x, -y, -z) if target.coordinate_frame in (8, 9) else (y, x, -z)
        header = (0, *self._target, target.coordinate_frame, target.type_mask)
        self._send_message(
            mav.MAVLink_set_position_target_local_ned_message(
                *header, 0, 0, 0, *velocity, 0, 0, 0, 0, -target.yaw_rate
            )
        )

    def _on_global_setpoint(self, target):
        header = (0, *self._target, target.coordinate_frame, target.type_mask)
        position = round(target.latitude * 1e7), round(target.longitude * 1e7), target.altitude
        self._send_message(
            mav.MAVLink_set_position_target_global_int_message(*header, *position, *[0] * 8)
        )

    def _on_raw_message(self, raw):
        """The router forwards the packet unchanged, with the sender's checksum."""
        flags = raw.incompat_flags, raw.compat_flags
        header = bytes((raw.magic, raw.len, *flags, raw.seq, raw.sysid, raw.compid))
        payload = struct.pack(f"<{len(raw.payload64)}Q", *raw.payload64)[: raw.len]
        checksum = raw.checksum.to_bytes(2, "little")
        self._socket.send(header + raw.msgid.to_bytes(3, "little") + payload + checksum)

    def _on_text(self, text):
        self._send_message(mav.MAVLink_statustext_message(text.severity, text.text.encode()[:49]))

    def _on_vehicle_info(self, _, response):
        if heartbeat := self._heartbeat:
            info = VehicleInfo(
                sysid=self._target[0], autopilot=heartbeat.autopilot, type=heartbeat.type
            )
            response.success, response.vehicles = True, [info]
        return response

    def _on_interval(self, request, response):
        interval = request.message_rate and 1e6 / request.message_rate
        command_parameters = (request.message_id, interval, 0, 0, 0, 0, 0)
        self._send_message(
            mav.MAVLink_command_long_message(*self._target, 511, 0, *command_parameters)
        )
        response.success = True
        return response

    def _on_parameters(self, request, response):
        parameters = (Parameter(name, value=self._parameters.get(name)) for name in request.names)
        response.values = [parameter.get_parameter_value() for parameter in parameters]
        return response


def _build_imu_message(roll, pitch, heading):
    w, x, y, z = build_quaternion(roll, -pitch, math.pi / 2 - heading)
    return Imu(orientation=Quaternion(w=w, x=x, y=y, z=z))
