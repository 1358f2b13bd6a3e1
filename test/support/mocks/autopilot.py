"""A mock PX4 or ArduPilot autopilot, with a gimbal and an aircraft.

All angles are in radians about MAVLink's axes: positive yaw is right, and positive pitch is up.
"""

import math
import select
import socket
import threading
import time
from collections import namedtuple

from pymavlink.dialects.v20 import common as mav
from support.mocks.aircraft import LOCATION_MESSAGE_IDS, TELEMETRY_MESSAGE_IDS, MockAircraft
from support.mocks.gimbal import (
    GIMBAL_COMMANDS,
    GIMBAL_MESSAGE_IDS,
    build_quaternion,
    create_gimbal,
)

GROUND_STATION = (255, 190)
HEARTBEAT = mav.MAVLINK_MSG_ID_HEARTBEAT
ATTITUDE = mav.MAVLINK_MSG_ID_ATTITUDE
ATTITUDE_QUATERNION = mav.MAVLINK_MSG_ID_ATTITUDE_QUATERNION
MANAGER_STATUS = mav.MAVLINK_MSG_ID_GIMBAL_MANAGER_STATUS
GIMBAL_ATTITUDE = mav.MAVLINK_MSG_ID_GIMBAL_DEVICE_ATTITUDE_STATUS
SET_INTERVAL_COMMAND = mav.MAV_CMD_SET_MESSAGE_INTERVAL
CONFIGURE_COMMAND = mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE
DEFAULT_INTERVALS = {HEARTBEAT: 1.0, ATTITUDE: 0.25, MANAGER_STATUS: 2.0, GIMBAL_ATTITUDE: 0.2}
# The rates in Hz of PX4's Onboard mode that were seen on a multicopter, by message name.
PX4_ONBOARD_RATES = {
    "ALTITUDE": 10,
    "ATTITUDE": 100,
    "ATTITUDE_QUATERNION": 50,
    "ATTITUDE_TARGET": 10,
    "GLOBAL_POSITION_INT": 50,
    "HIGHRES_IMU": 50,
    "LOCAL_POSITION_NED": 30,
    "ODOMETRY": 30,
    "RC_CHANNELS": 20,
    "SERVO_OUTPUT_RAW": 10,
    "VFR_HUD": 10,
}
PACKET_OVERHEAD_BYTES = 12
# Everything that drci_ros may send. None of it arms, takes off, changes mode or sets a parameter.
ALLOWED_COMMANDS = (SET_INTERVAL_COMMAND, mav.MAV_CMD_REQUEST_MESSAGE, *GIMBAL_COMMANDS)
ALLOWED_MESSAGE_TYPES = (
    "CAMERA_INFORMATION",
    "CAMERA_TRACKING_GEO_STATUS",
    "CAMERA_TRACKING_IMAGE_STATUS",
    "COMMAND_ACK",
    "GIMBAL_MANAGER_SET_ATTITUDE",
    "HEARTBEAT",
    "PARAM_REQUEST_LIST",
    "PARAM_REQUEST_READ",
    "SET_POSITION_TARGET_LOCAL_NED",
    "STATUSTEXT",
)

ReceivedMessage = namedtuple("ReceivedMessage", "time message")
Setpoint = namedtuple("Setpoint", "time velocity")


def open_udp_socket(port=0):
    udp_socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    udp_socket.bind(("127.0.0.1", port))
    udp_socket.settimeout(5)
    return udp_socket


def pack_message(message, sender, key=None, timestamp=None):
    """Encodes `message` with pymavlink only, independently of the codec under test."""
    encoder = mav.MAVLink(None, *sender)
    if key:
        encoder.signing.secret_key, encoder.signing.sign_outgoing = key, True
        encoder.signing.timestamp = timestamp or int((time.time() - 1420070400) * 1e5)
    return message.pack(encoder)


def unpack_messages(data, key=None):
    decoder = mav.MAVLink(None)
    decoder.robust_parsing, decoder.signing.secret_key = True, key
    messages = decoder.parse_buffer(data) or ()
    return [message for message in messages if message.get_type() != "BAD_DATA"]


def build_empty_message(message_id):
    definition = mav.mavlink_map[message_id]
    lengths = dict(zip(definition.ordered_fieldnames, definition.lengths, strict=True))
    return definition(**{name: 0 if size == 1 else [0] * size for name, size in lengths.items()})


def get_sender(message):
    return message.get_srcSystem(), message.get_srcComponent()


def get_destination(message):
    return message.lat_int, message.lon_int, round(message.alt, 2)


class MockFirmware:
    """The firmware's logic, without I/O or a clock.

    `receive_message` and `run_cycle` return the outgoing (sender, message) pairs.

    Attributes:
        received: Each delivered message, as a ReceivedMessage.
        gimbal: The gimbal manager and its mount. `mount` is a key of `gimbal.MOUNTS`.
        attitude: The vehicle's (roll, pitch, heading).
        aircraft: The flight modes, motion, RC input and parameters.
        cameras: The MockZoomCamera instances on the vehicle.
        is_transmit_disabled, is_receive_disabled: Set both to simulate a link loss.
        parameter_replies_to_drop: The number of PARAM_VALUE messages that will be lost.
        max_bytes_per_second: PX4's MAV_n_RATE, to which it scales down all streams equally.
    """

    def __init__(self, firmware_name="px4", system=1, mount=None):
        self.firmware_name, self.system = firmware_name, system
        self.received, self.cameras = [], []
        self.aircraft = MockAircraft(firmware_name)
        self.gimbal = create_gimbal(self, mount)
        self.is_transmit_disabled = self.is_receive_disabled = False
        self.parameter_replies_to_drop = 0
        self.max_bytes_per_second = math.inf
        self._roll_and_pitch = (0.0, 0.0)
        self._reported_destinations = set()
        self._last_cycle_at = None
        self.reboot()

    def reboot(self):
        self.gimbal.reboot()
        self.intervals, self._due_times = dict(DEFAULT_INTERVALS), {}

    @property
    def attitude(self):
        """The roll and pitch that a test has set are added to the aircraft's lean."""
        roll, pitch = map(sum, zip(self._roll_and_pitch, self.aircraft.lean, strict=True))
        return roll, pitch, math.remainder(self.aircraft.heading, math.tau)

    @attitude.setter
    def attitude(self, angles):
        *self._roll_and_pitch, self.aircraft.heading = angles

    def start_onboard_streams(self, max_bytes_per_second):
        self.max_bytes_per_second = max_bytes_per_second
        for name, rate_hz in PX4_ONBOARD_RATES.items():
            self.intervals[getattr(mav, f"MAVLINK_MSG_ID_{name}")] = 1 / rate_hz

    def get_received(self, message_type):
        return [entry for entry in list(self.received) if entry.message.get_type() == message_type]

    def get_commands(self, command_id):
        entries = self.get_received("COMMAND_LONG")
        return [entry for entry in entries if entry.message.command == command_id]

    @property
    def setpoints(self):
        """Each received (forward, right, down, yaw rate) setpoint, including ignored ones."""
        return [
            Setpoint(received_at, (message.vx, message.vy, message.vz, message.yaw_rate))
            for received_at, message in self.get_received("SET_POSITION_TARGET_LOCAL_NED")
        ]

    @property
    def texts(self):
        return [entry.message.text for entry in self.get_received("STATUSTEXT")]

    @property
    def control_requests(self):
        entries = self.get_commands(CONFIGURE_COMMAND)
        return [entry for entry in entries if entry.message.param1 != -3]

    @property
    def control_releases(self):
        entries = self.get_commands(CONFIGURE_COMMAND)
        return [entry for entry in entries if entry.message.param1 == -3]

    def assert_only_allowed_messages(self):
        for _, message in list(self.received):
            if message.get_type() == "COMMAND_LONG":
                assert message.command in ALLOWED_COMMANDS, message
            elif message.get_type() == "SET_POSITION_TARGET_GLOBAL_INT":
                # Only the pilot's own destination may be sent back.
                assert get_destination(message) in self._reported_destinations, message
            else:
                assert message.get_type() in ALLOWED_MESSAGE_TYPES, message
            if message.get_type() == "SET_POSITION_TARGET_LOCAL_NED":
                assert (message.coordinate_frame, message.type_mask) == (8, 1479), message

    def receive_message(self, message, now):
        if self.is_receive_disabled:
            return []
        self.received.append(ReceivedMessage(now, message))
        if getattr(message, "target_system", None) != self.system:
            return []
        component = message.target_component
        if [camera for camera in self.cameras if camera.receive_message(message, now)]:
            return []
        if message.get_type() == "GIMBAL_MANAGER_SET_ATTITUDE" and component == 1:
            self.gimbal.receive_setpoint(message, now)
        elif message.get_type() == "SET_POSITION_TARGET_LOCAL_NED" and component == 1:
            self.aircraft.receive_setpoint(message, now)
        elif message.get_type() == "SET_POSITION_TARGET_GLOBAL_INT" and component == 1:
            self.aircraft.receive_global_setpoint(message)
        elif message.get_type() == "PARAM_REQUEST_READ" and component == 1:
            return self._build_parameter_replies([message.param_id] * (message.param_index == -1))
        elif message.get_type() == "PARAM_REQUEST_LIST" and component == 1:
            return self._build_parameter_replies(self.aircraft.parameters)
        elif message.get_type() == "COMMAND_LONG" and component in (1, self.gimbal.device_id):
            result = self._execute_command(message)
            ack = mav.MAVLink_command_ack_message(
                message.command, result, 0, 0, *get_sender(message)
            )
            return [] if self.is_transmit_disabled else [((self.system, component), ack)]
        return []

    def run_cycle(self, now):
        elapsed_seconds, self._last_cycle_at = now - (self._last_cycle_at or now), now
        self.aircraft.advance_time(elapsed_seconds, now)
        outgoing = self.gimbal.advance_time(elapsed_seconds, now)
        for camera in self.cameras:
            outgoing += [((self.system, camera.component), item) for item in camera.run_cycle(now)]
        slowdown = self._compute_slowdown()
        for message_id, interval in list(self.intervals.items()):
            if now >= (due_time := self._due_times.get(message_id, now)) - 1e-9:
                factor = 1 if message_id == HEARTBEAT else slowdown
                self._due_times[message_id] = max(due_time + interval * factor, now)
                if message := self._build_telemetry(message_id, now):
                    sender = self.system, self._get_source_component(message_id)
                    outgoing.append((sender, message))
                    if message.get_type() == "POSITION_TARGET_GLOBAL_INT":
                        self._reported_destinations.add(get_destination(message))
        return [] if self.is_transmit_disabled else outgoing

    def _compute_slowdown(self):
        if self.max_bytes_per_second == math.inf:
            return 1
        bytes_per_second = sum(
            (mav.mavlink_map[message_id].unpacker.size + PACKET_OVERHEAD_BYTES) / interval
            for message_id, interval in self.intervals.items()
        )
        return min(max(bytes_per_second / self.max_bytes_per_second, 1), 20)

    def _build_parameter_replies(self, names):
        replies = list(filter(None, map(self.aircraft.build_parameter_value, names)))
        drop_count = min(self.parameter_replies_to_drop, len(replies))
        self.parameter_replies_to_drop -= drop_count
        if self.is_transmit_disabled:
            return []
        return [((self.system, 1), reply) for reply in replies[drop_count:]]

    def _get_source_component(self, message_id):
        return self.gimbal.attitude_component if message_id == GIMBAL_ATTITUDE else 1

    def _build_telemetry(self, message_id, now):
        boot_ms = int(now * 1000) % 2**32
        if message_id == HEARTBEAT:
            return self.aircraft.build_heartbeat()
        if message_id in TELEMETRY_MESSAGE_IDS:
            return self.aircraft.build_telemetry(message_id, boot_ms)
        if message_id in LOCATION_MESSAGE_IDS[self.firmware_name]:
            return self.aircraft.build_location_message(message_id, boot_ms)
        if message_id == ATTITUDE_QUATERNION:
            quaternion = build_quaternion(*self.attitude)
            return mav.MAVLink_attitude_quaternion_message(boot_ms, *quaternion, 0, 0, 0)
        if message_id in GIMBAL_MESSAGE_IDS:
            return self.gimbal.build_telemetry(message_id, boot_ms)
        if message_id == ATTITUDE:
            return mav.MAVLink_attitude_message(boot_ms, *self.attitude, 0, 0, 0)
        return build_empty_message(message_id)

    def _execute_command(self, command):
        if command.command == SET_INTERVAL_COMMAND:
            message_id = int(command.param1)
            known_ids = (
                *DEFAULT_INTERVALS,
                *self.intervals,
                *TELEMETRY_MESSAGE_IDS,
                *LOCATION_MESSAGE_IDS[self.firmware_name],
                ATTITUDE_QUATERNION,
            )
            has_fixed_rate = message_id == HEARTBEAT and self.firmware_name == "px4"
            is_source = command.target_component == self._get_source_component(message_id)
            if message_id not in known_ids or has_fixed_rate or not is_source:
                return mav.MAV_RESULT_FAILED
            # -1 disables the stream, and 0 restores its default.
            default_interval = DEFAULT_INTERVALS.get(message_id, -1)
            self.intervals[message_id] = command.param2 / 1e6 or default_interval
            if self.intervals[message_id] < 0:
                del self.intervals[message_id]
            self._due_times.pop(message_id, None)
        elif command.command in GIMBAL_COMMANDS:
            return self.gimbal.execute_command(command)
        else:
            return mav.MAV_RESULT_UNSUPPORTED
        return mav.MAV_RESULT_ACCEPTED


class MockAutopilot(MockFirmware):
    """A context manager that runs MockFirmware in a thread, in real time, on a loopback UDP port.

    Like a real autopilot, it routes each peer's packets to the other peers. Connect to `url`.
    """

    def __init__(self, firmware_name="px4", system=1, key=None, mount=None):
        super().__init__(firmware_name, system, mount)
        self._key, self._peers, self._stop_event = key, set(), threading.Event()
        self._socket = open_udp_socket()
        self.port = self._socket.getsockname()[1]
        self.url = f"udpout:127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._run_loop, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        was_alive = self._thread.is_alive()
        self._stop_event.set()
        self._thread.join()
        self._socket.close()
        assert was_alive, "the mock autopilot's thread crashed"

    def send_message(self, message, sender=GROUND_STATION):
        self.send_bytes(pack_message(message, sender, self._key))

    def send_bytes(self, data, excluded_peer=None):
        for peer in self._peers - {excluded_peer}:
            self._socket.sendto(data, peer)

    def _run_loop(self):
        while not self._stop_event.is_set():
            outgoing = self.run_cycle(time.monotonic())
            if select.select([self._socket], [], [], 0.005)[0]:
                data, peer = self._socket.recvfrom(2**16)
                self._peers = self._peers | {peer}
                if not (self.is_transmit_disabled or self.is_receive_disabled):
                    self.send_bytes(data, excluded_peer=peer)
                for message in unpack_messages(data, self._key):
                    outgoing += self.receive_message(message, time.monotonic())
            for sender, message in outgoing:
                self.send_message(message, sender)
