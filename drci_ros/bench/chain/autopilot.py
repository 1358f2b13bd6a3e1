"""A stub of a hovering PX4 multicopter and its ground station, on a loopback UDP port.

The video is encoded beforehand and cannot respond to commands, so neither does the stub.
"""

import math
import random
import socket
import struct
import time
from collections import defaultdict
from typing import NamedTuple

from drci_ros.bench.chain.rows import FOLLOW_CHANNEL
from drci_ros.bench.chain.rtp_sender import LOOPBACK_ADDRESS
from drci_ros.core.boxes import Box
from drci_ros.vehicle.dialect import ComponentIdentity, MavlinkMessage, get_sender, mav

AUTOPILOT = ComponentIdentity(1, mav.MAV_COMP_ID_AUTOPILOT1)
GIMBAL = ComponentIdentity(1, mav.MAV_COMP_ID_GIMBAL)
GROUND_STATION = ComponentIdentity(255, mav.MAV_COMP_ID_MISSIONPLANNER)
# The rates in Hz until the companion requests others. It does not use those of the second part.
TELEMETRY_RATES = {
    "ATTITUDE": 50,
    "GIMBAL_DEVICE_ATTITUDE_STATUS": 50,
    "GIMBAL_MANAGER_STATUS": 5,
    "HEARTBEAT": 1,
    "SYS_STATUS": 1,
    "EXTENDED_SYS_STATE": 1,
    "GLOBAL_POSITION_INT": 5,
    "LOCAL_POSITION_NED": 1,
    "RC_CHANNELS": 5,
} | {
    "ATTITUDE_QUATERNION": 10,
    "ATTITUDE_TARGET": 2,
    "GPS_RAW_INT": 5,
    "VFR_HUD": 4,
    "ALTITUDE": 1,
    "BATTERY_STATUS": 1,
    "ESTIMATOR_STATUS": 1,
    "SERVO_OUTPUT_RAW": 1,
}
# PX4's factory values, with a MAVLink gimbal and a calibrated RC transmitter.
PARAMETERS: dict[str, float] = {
    "MNT_MODE_IN": 4,
    "MNT_MODE_OUT": 2,
    "COM_RC_OVERRIDE": 1,
    "COM_RC_IN_MODE": 3,
    "COM_RC_LOSS_T": 0.5,
    "COM_RCL_EXCEPT": 0,
    "NAV_RCL_ACT": 2,
    "COM_OF_LOSS_T": 1.0,
    "COM_OBL_RC_ACT": 0,
    "COM_HOME_EN": 1,
    "MPC_ACC_HOR": 3.0,
    "MPC_ACC_HOR_MAX": 5.0,
    "MPC_JERK_AUTO": 4.0,
    "MPC_JERK_MAX": 8.0,
    "MPC_XY_VEL_P_ACC": 1.8,
    "MPC_TILTMAX_AIR": 45.0,
    "RC_MAP_ROLL": 1,
    "RC_MAP_PITCH": 2,
    "RC_MAP_THROTTLE": 3,
    "RC_MAP_YAW": 4,
    **{f"RC{channel}_TRIM": 1500.0 for channel in range(1, 5)},
}
HEIGHT_METRES = 20
GIMBAL_PITCH_RADIANS = math.radians(-35)
OFFBOARD_MODE = 6 << 16
# Linux's option for the kernel's receive time, which the socket module does not name.
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("ll")


class ReceivedMessage(NamedTuple):
    """`received_at` is the kernel's Unix time, which does not depend on this process's load."""

    received_at: float
    message: MavlinkMessage


class AutopilotStub:
    """Call `send_telemetry` at `due_at`, and `receive_datagram` when `socket` is readable.

    Attributes:
        received: The companion's messages, by type.
        is_follow_switch_on: The position of the RC switch on FOLLOW_CHANNEL.
    """

    def __init__(self) -> None:
        self.received: dict[str, list[ReceivedMessage]] = defaultdict(list)
        self.is_follow_switch_on = False
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        self.socket.bind((LOOPBACK_ADDRESS, 0))
        self.url = f"udpout:{LOOPBACK_ADDRESS}:{self.socket.getsockname()[1]}"
        self._peer_address = None
        self._companion = self._gimbal_owner = ComponentIdentity(0, 0)
        self._codecs = {
            sender: mav.MAVLink(None, *sender) for sender in (AUTOPILOT, GIMBAL, GROUND_STATION)
        }
        self._intervals = {name: 1 / rate for name, rate in TELEMETRY_RATES.items()}
        # With equal phases, the companion would receive several messages in each wake-up.
        phases, self._started_at = random.Random(0), time.monotonic()
        self._due_times = {
            name: self._started_at + phases.uniform(0, interval)
            for name, interval in self._intervals.items()
        }

    @property
    def due_at(self) -> float:
        return min(self._due_times.values())

    def close(self) -> None:
        self.socket.close()

    def send_telemetry(self, now: float) -> None:
        for name, due_at in self._due_times.items():
            if now >= due_at:
                interval = self._intervals[name]
                self._due_times[name] += interval * (1 + (now - due_at) // interval)
                sender = GIMBAL if name == "GIMBAL_DEVICE_ATTITUDE_STATUS" else AUTOPILOT
                fields = self._get_telemetry_fields(name, now - self._started_at)
                self._send_message(name, sender, **fields)

    def select_target(self, box: Box) -> None:
        """`box` is in fractions of the image size."""
        corners = box.x, box.y, box.x + box.w, box.y + box.h
        self._send_command(mav.MAV_CMD_CAMERA_TRACK_RECTANGLE, *corners)

    def request_camera_information(self) -> None:
        self._send_command(mav.MAV_CMD_REQUEST_MESSAGE, mav.MAVLINK_MSG_ID_CAMERA_INFORMATION)

    def receive_datagram(self) -> None:
        data, ancillary, _, self._peer_address = self.socket.recvmsg(
            2**16, socket.CMSG_SPACE(TIMESPEC.size)
        )
        seconds, nanoseconds = TIMESPEC.unpack(ancillary[0][2])
        for message in self._codecs[AUTOPILOT].parse_buffer(data) or ():
            self._companion = get_sender(message)
            entry = ReceivedMessage(seconds + nanoseconds / 1e9, message)
            self.received[message.get_type()].append(entry)
            if message.get_type() == "COMMAND_LONG":
                self._execute_command(message)
            elif message.get_type() == "PARAM_REQUEST_READ" and message.param_id in PARAMETERS:
                self._send_parameter(message.param_id)

    def _send_parameter(self, name: str) -> None:
        value, value_type = PARAMETERS[name], mav.MAV_PARAM_TYPE_REAL32
        if isinstance(value, int):
            # PX4 sends an integer's bytes in the float field.
            (value,) = struct.unpack("<f", struct.pack("<i", value))
            value_type = mav.MAV_PARAM_TYPE_INT32
        self._send_message(
            "PARAM_VALUE",
            AUTOPILOT,
            param_id=name.encode(),
            param_value=value,
            param_type=value_type,
        )

    def _execute_command(self, command: MavlinkMessage) -> None:
        result = mav.MAV_RESULT_UNSUPPORTED
        if command.command == mav.MAV_CMD_DO_GIMBAL_MANAGER_CONFIGURE:
            # Negative ids release control.
            owner_ids = (max(int(value), 0) for value in (command.param1, command.param2))
            self._gimbal_owner, result = ComponentIdentity(*owner_ids), mav.MAV_RESULT_ACCEPTED
        elif command.command == mav.MAV_CMD_SET_MESSAGE_INTERVAL:
            name = mav.mavlink_map[int(command.param1)].msgname
            if name in self._intervals and command.param2 > 0:
                self._intervals[name], result = command.param2 / 1e6, mav.MAV_RESULT_ACCEPTED
        self._send_message(
            "COMMAND_ACK",
            GIMBAL if command.target_component == GIMBAL.component else AUTOPILOT,
            command=command.command,
            result=result,
            target_system=self._companion.system,
            target_component=self._companion.component,
        )

    def _get_telemetry_fields(self, name: str, uptime_seconds: float) -> dict[str, object]:
        receiver = mav.MAV_SYS_STATUS_SENSOR_RC_RECEIVER
        # Sensor noise, so that no two attitudes are equal.
        noise = 1e-4 * math.sin(7 * uptime_seconds)
        half_pitch = (GIMBAL_PITCH_RADIANS + noise) / 2
        fields_by_name: dict[str, dict[str, object]] = {
            "HEARTBEAT": {
                "type": mav.MAV_TYPE_QUADROTOR,
                "autopilot": mav.MAV_AUTOPILOT_PX4,
                "base_mode": mav.MAV_MODE_FLAG_SAFETY_ARMED | mav.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED,
                "custom_mode": OFFBOARD_MODE,
                "system_status": mav.MAV_STATE_ACTIVE,
            },
            "ATTITUDE": {"roll": noise, "pitch": noise, "yaw": noise},
            "GIMBAL_DEVICE_ATTITUDE_STATUS": {
                "flags": mav.GIMBAL_DEVICE_FLAGS_ROLL_LOCK | mav.GIMBAL_DEVICE_FLAGS_PITCH_LOCK,
                "q": [math.cos(half_pitch), 0, math.sin(half_pitch), 0],
            },
            "GIMBAL_MANAGER_STATUS": {
                "gimbal_device_id": GIMBAL.component,
                "primary_control_sysid": self._gimbal_owner.system,
                "primary_control_compid": self._gimbal_owner.component,
            },
            "SYS_STATUS": {
                f"onboard_control_sensors_{suffix}": receiver
                for suffix in ("present", "enabled", "health")
            },
            "EXTENDED_SYS_STATE": {"landed_state": mav.MAV_LANDED_STATE_IN_AIR},
            "GLOBAL_POSITION_INT": {"relative_alt": 1000 * HEIGHT_METRES},
            "LOCAL_POSITION_NED": {"z": -HEIGHT_METRES},
            "RC_CHANNELS": {f"chan{channel}_raw": 1500 for channel in range(1, 9)}
            | {"chancount": 8, f"chan{FOLLOW_CHANNEL}_raw": 1000 + 1000 * self.is_follow_switch_on},
        }
        return fields_by_name.get(name, {}) | {"time_boot_ms": int(1000 * uptime_seconds)}

    def _send_command(self, command_id: int, *parameters: float) -> None:
        self._send_message(
            "COMMAND_LONG",
            GROUND_STATION,
            target_system=self._companion.system,
            target_component=self._companion.component,
            command=command_id,
            **{f"param{number}": value for number, value in enumerate(parameters, 1)},
        )

    def _send_message(self, name: str, sender: ComponentIdentity, /, **fields: object) -> None:
        """Sends nothing until the companion has sent a message. Omitted fields are zero."""
        if self._peer_address is None:
            return
        message_class = mav.mavlink_map[getattr(mav, f"MAVLINK_MSG_ID_{name}")]
        lengths = zip(message_class.ordered_fieldnames, message_class.array_lengths, strict=True)
        values = {key: fields.get(key, [0] * length if length else 0) for key, length in lengths}
        codec = self._codecs[sender]
        self.socket.sendto(message_class(**values).pack(codec), self._peer_address)
        codec.seq = (codec.seq + 1) % 256
