"""The mock autopilot's flight model: the documented multicopter behaviour of PX4 and ArduPilot.

All values use MAVLink's axes: north, east and down, with positive yaw to the right.
"""

import math
import struct
from collections import namedtuple

from pymavlink.dialects.v20 import common as mav

from drci_ros.core.geodesy import offset_coordinates
from drci_ros.simulation.vehicle import (
    FACTORY_DYNAMICS,
    PX4_POSITION_MODE_DYNAMICS,
    VelocityModel,
    compute_tilt_angles,
)

# The first three are the manual, velocity and return modes.
CUSTOM_MODES = {
    "px4": {
        "POSCTL": 3 << 16,
        "OFFBOARD": 6 << 16,
        "AUTO.RTL": 4 << 16 | 5 << 24,
        "AUTO.LOITER": 4 << 16 | 3 << 24,
    },
    "ardupilot": {"LOITER": 5, "GUIDED": 4, "RTL": 6},
}
STICK_NAMES = ("ROLL", "PITCH", "THROTTLE", "YAW")
SUPPORTED_FRAMES = {"px4": (1, 8), "ardupilot": (1, 7, 8, 9)}
BODY_FRAMES = (8, 9)
FACTORY_PARAMETERS = {
    "px4": {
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
        **{f"RC_MAP_{name}": channel for channel, name in enumerate(STICK_NAMES, 1)},
        **{f"RC{channel}_TRIM": 1500.0 for channel in range(1, 9)},
    },
    "ardupilot": {
        "FLTMODE_CH": 5,
        "RC_OPTIONS": 32,
        "RC_OVERRIDE_TIME": 3.0,
        "FS_THR_ENABLE": 1,
        "FS_OPTIONS": 16,
        "GUID_TIMEOUT": 3.0,
        "GUID_OPTIONS": 0,
        "SYSID_MYGCS": 255,
        "WPNAV_ACCEL": 250.0,
        "PSC_JERK_XY": 5.0,
        "PSC_ANGLE_MAX": 0.0,
        "ANGLE_MAX": 3000,
        "ATC_ACCEL_R_MAX": 110000.0,
        "ATC_ACCEL_P_MAX": 110000.0,
        **{f"RCMAP_{name}": channel for channel, name in enumerate(STICK_NAMES, 1)},
        **{f"RC{channel}_TRIM": 1500 for channel in range(1, 9)},
        **{f"RC{channel}_OPTION": 0 for channel in range(1, 17)},
    },
}
# The changes to the factory parameters without which following is refused.
REQUIRED_PARAMETERS = {"px4": {}, "ardupilot": {"GUID_TIMEOUT": 1.0}}
TELEMETRY_MESSAGE_IDS = (
    mav.MAVLINK_MSG_ID_POSITION_TARGET_LOCAL_NED,
    mav.MAVLINK_MSG_ID_POSITION_TARGET_GLOBAL_INT,
    mav.MAVLINK_MSG_ID_SYS_STATUS,
    mav.MAVLINK_MSG_ID_LOCAL_POSITION_NED,
    mav.MAVLINK_MSG_ID_GLOBAL_POSITION_INT,
    mav.MAVLINK_MSG_ID_RC_CHANNELS,
    mav.MAVLINK_MSG_ID_EXTENDED_SYS_STATE,
)
LOCATION_MESSAGE_IDS = {
    name: (mav.MAVLINK_MSG_ID_GPS_RAW_INT, mav.MAVLINK_MSG_ID_DISTANCE_SENSOR, terrain_id)
    for name, terrain_id in (
        ("px4", mav.MAVLINK_MSG_ID_ALTITUDE),
        ("ardupilot", mav.MAVLINK_MSG_ID_TERRAIN_REPORT),
    )
}
VELOCITY_AND_YAW_RATE_MASK = 0b0101_1100_0111
RC_RECEIVER_BIT = mav.MAV_SYS_STATUS_SENSOR_RC_RECEIVER
ZERO_VELOCITY = (0.0, 0.0, 0.0, 0.0)
# The height of home above the estimator's origin.
HOME_HEIGHT_METRES = 30.0
MAX_SETPOINT_GAP_SECONDS = 0.5
POSITION_MASK = 0b1101_1111_1000
GO_TO_SPEED = 3.0
# For a go-to, home is at latitude 0 and longitude 0, and a unit of either is 1e-7 degrees.
METRES_PER_UNIT = 0.011132
HOME_ALTITUDE_METRES = 500.0
# The height of mean sea level above the ellipsoid.
GEOID_HEIGHT_METRES = 47.0
GPS_ERROR_METRES = 1.5
MAX_RANGE_METRES = 40.0

# `has_velocity` marks a position and velocity target, which only the local message reports.
GoTo = namedtuple("GoTo", "north east down has_velocity", defaults=[False])


class MockAircraft:
    """Starts disarmed on the ground. Only the test, acting as the pilot, changes that.

    Attributes:
        position: North, east and down from home.
        commanded_velocity: North, east, down and yaw rate. The last two apply without lag.
        go_to: The position target, or None.
        drag_coefficient: In 1/s. A change applies from the next mode switch.
        pwm_microseconds: The RC receiver's output.
        has_rc_signal: Whether the autopilot reports the receiver as healthy.
        get_surface_level: Takes north and east. Returns the height above home of the ground, or of
            an obstacle. It is what a rangefinder measures.
        terrain_level: The terrain database's height above home; None without data.
    """

    def __init__(self, firmware_name):
        self.firmware_name = firmware_name
        self.parameters = FACTORY_PARAMETERS[firmware_name] | REQUIRED_PARAMETERS[firmware_name]
        self.manual_mode, self.velocity_mode, self.return_mode, *_ = CUSTOM_MODES[firmware_name]
        self.mode, self.type = self.manual_mode, mav.MAV_TYPE_QUADROTOR
        self.armed, self.landed_state = False, mav.MAV_LANDED_STATE_ON_GROUND
        self.position, self.heading = (0.0, 0.0, 0.0), 0.0
        self.commanded_velocity, self.go_to = ZERO_VELOCITY, None
        self.drag_coefficient = FACTORY_DYNAMICS[firmware_name].drag_coefficient
        self._model = VelocityModel(FACTORY_DYNAMICS[firmware_name])
        self.pwm_microseconds = [1500] * 4 + [1000] * 4
        self.has_rc_signal = self.has_position = True
        self.home_coordinates, self.gps_fix_type = (0.0, 0.0), mav.GPS_FIX_TYPE_3D_FIX
        self.has_rangefinder, self.terrain_level = False, None
        self.get_surface_level = lambda north, east: 0.0
        self._now = self._stream_started_at = self._setpoint_received_at = -math.inf

    @property
    def velocity(self):
        """The true velocity north, east and down, which lags `commanded_velocity`."""
        return self._model.velocity.real, self._model.velocity.imag, self.commanded_velocity[2]

    @property
    def lean(self):
        """The (roll, pitch) that produces the current acceleration and cancels the drag."""
        forward, right = compute_tilt_angles(self._model.thrust_acceleration, self.heading)
        return right, -forward

    def take_off(self, height=8.0):
        self.armed, self.landed_state = True, mav.MAV_LANDED_STATE_IN_AIR
        self.position = (*self.position[:2], -height)

    def switch_mode(self, mode):
        """Returns whether `mode` is accepted. Offboard needs 1 s of setpoints at over 2 Hz."""
        is_streaming = (
            self._now - self._setpoint_received_at < MAX_SETPOINT_GAP_SECONDS
            and self._now - self._stream_started_at > 1
        )
        if mode != self.mode and (mode != "OFFBOARD" or is_streaming):
            self.mode, self.commanded_velocity, self.go_to = mode, ZERO_VELOCITY, None
            dynamics = self._select_dynamics()
            self._model.dynamics = dynamics._replace(drag_coefficient=self.drag_coefficient)
        return self.mode == mode

    def _select_dynamics(self):
        if self.firmware_name == "px4":
            return (
                FACTORY_DYNAMICS["px4"] if self.mode == "OFFBOARD" else PX4_POSITION_MODE_DYNAMICS
            )
        return FACTORY_DYNAMICS["ardupilot"]._replace(
            max_acceleration=self.parameters["WPNAV_ACCEL"] / 100,
            max_jerk=self.parameters["PSC_JERK_XY"],
        )

    def send_go_to(self, *target):
        """The pilot's DO_REPOSITION, on another link. PX4 leaves Offboard, and ArduPilot stays."""
        self.switch_mode("AUTO.LOITER" if self.firmware_name == "px4" else "GUIDED")
        self.go_to = GoTo(*target)

    def receive_global_setpoint(self, setpoint):
        if self.mode == "GUIDED" and setpoint.type_mask == POSITION_MASK:
            north, east = setpoint.lat_int * METRES_PER_UNIT, setpoint.lon_int * METRES_PER_UNIT
            self.go_to = GoTo(north, east, HOME_ALTITUDE_METRES - setpoint.alt)

    def receive_setpoint(self, setpoint, now):
        frame = setpoint.coordinate_frame
        is_frame_supported = frame in SUPPORTED_FRAMES[self.firmware_name]
        if not is_frame_supported or setpoint.type_mask != VELOCITY_AND_YAW_RATE_MASK:
            return
        if now - self._setpoint_received_at >= MAX_SETPOINT_GAP_SECONDS:
            self._stream_started_at = now
        self._setpoint_received_at = now
        if self.mode == self.velocity_mode and self.armed:
            heading = self.heading if frame in BODY_FRAMES else 0.0
            rotation = complex(math.cos(heading), math.sin(heading))
            horizontal = complex(setpoint.vx, setpoint.vy) * rotation
            vertical_and_yaw = setpoint.vz, setpoint.yaw_rate
            self.commanded_velocity = (horizontal.real, horizontal.imag, *vertical_and_yaw)
            self.go_to = None

    def advance_time(self, elapsed_seconds, now):
        north, east, down = self.position
        if self.go_to:
            offset = complex(self.go_to.north - north, self.go_to.east - east) / 2
            offset *= GO_TO_SPEED / max(abs(offset), GO_TO_SPEED)
            self.commanded_velocity = (offset.real, offset.imag, self.go_to.down - down, 0.0)
        self._now, (*horizontal, descent_rate, yaw_rate) = now, self.commanded_velocity
        step = self._model.advance_time(complex(*horizontal), elapsed_seconds)
        self.position = (north + step.real, east + step.imag, down + descent_rate * elapsed_seconds)
        self.heading += yaw_rate * elapsed_seconds
        setpoint_age = now - self._setpoint_received_at
        if self.mode == "OFFBOARD" and setpoint_age > self.parameters["COM_OF_LOSS_T"]:
            self.switch_mode("POSCTL")
        elif self.mode == "GUIDED" and setpoint_age > self.parameters["GUID_TIMEOUT"]:
            self.commanded_velocity = ZERO_VELOCITY

    def build_heartbeat(self):
        autopilot = {"px4": 12, "ardupilot": 3}[self.firmware_name]
        base_mode, custom_mode = 1 + 128 * self.armed, CUSTOM_MODES[self.firmware_name][self.mode]
        return mav.MAVLink_heartbeat_message(self.type, autopilot, base_mode, custom_mode, 3, 3)

    def build_telemetry(self, message_id, boot_ms):
        """Returns one of TELEMETRY_MESSAGE_IDS, or None if its data is unavailable."""
        north, east, down = self.position
        if message_id == mav.MAVLINK_MSG_ID_POSITION_TARGET_GLOBAL_INT:
            return self._build_global_target(boot_ms)
        if message_id == mav.MAVLINK_MSG_ID_POSITION_TARGET_LOCAL_NED:
            mask = POSITION_MASK if self.go_to else 0b1100_0000_0111
            target = mav.MAVLink_position_target_local_ned_message(boot_ms, 1, mask, *[0] * 11)
            return target if self.mode == "GUIDED" else None
        if message_id == mav.MAVLINK_MSG_ID_SYS_STATUS:
            # A lost receiver is absent but healthy on PX4, and present but unhealthy on ArduPilot.
            bits = [RC_RECEIVER_BIT, RC_RECEIVER_BIT * self.has_rc_signal]
            present, healthy = bits[::-1] if self.firmware_name == "px4" else bits
            return mav.MAVLink_sys_status_message(present, present, healthy, *[0] * 10)
        if message_id == mav.MAVLINK_MSG_ID_RC_CHANNELS:
            padded = [*self.pwm_microseconds, *[2**16 - 1] * 18][:18]
            channel_count = len(self.pwm_microseconds)
            return mav.MAVLink_rc_channels_message(boot_ms, channel_count, *padded, 255)
        if message_id == mav.MAVLINK_MSG_ID_EXTENDED_SYS_STATE:
            return mav.MAVLink_extended_sys_state_message(0, self.landed_state)
        if message_id == mav.MAVLINK_MSG_ID_GLOBAL_POSITION_INT:
            height = round(-1000 * down)
            position = self._get_global_position()
            return mav.MAVLink_global_position_int_message(boot_ms, *position, height, 0, 0, 0, 0)
        if not self.has_position:
            return None
        return mav.MAVLink_local_position_ned_message(
            boot_ms, north, east, down - HOME_HEIGHT_METRES, *self.velocity
        )

    def build_location_message(self, message_id, boot_ms):
        """Returns one of LOCATION_MESSAGE_IDS, or None if the firmware would not send it."""
        north, east, down = self.position
        clearance = -down - self.get_surface_level(north, east)
        if message_id == mav.MAVLINK_MSG_ID_GPS_RAW_INT:
            position, error = self._get_global_position(), round(1000 * GPS_ERROR_METRES)
            ellipsoid_height = position[2] + round(1000 * GEOID_HEIGHT_METRES)
            return mav.MAVLink_gps_raw_int_message(
                0, self.gps_fix_type, *position, 70, 110, 0, 0, 12, ellipsoid_height, error, error
            )
        if message_id == mav.MAVLINK_MSG_ID_ALTITUDE:
            is_valid = self.has_rangefinder and clearance < MAX_RANGE_METRES
            return mav.MAVLink_altitude_message(0, *[0] * 5, clearance if is_valid else math.nan)
        if message_id == mav.MAVLINK_MSG_ID_TERRAIN_REPORT:
            # Without data, `current_height` is the altitude above mean sea level.
            spacing, level = 100, self.terrain_level
            if level is None:
                spacing, level = 0, -HOME_ALTITUDE_METRES
            return mav.MAVLink_terrain_report_message(
                0, 0, spacing, HOME_ALTITUDE_METRES + level, -down - level, 0, 0
            )
        if not self.has_rangefinder:
            return None
        distance = round(100 * max(clearance, 0) / math.prod(map(math.cos, self.lean)))
        limits, orientation = (20, round(100 * MAX_RANGE_METRES)), mav.MAV_SENSOR_ROTATION_PITCH_270
        return mav.MAVLink_distance_sensor_message(boot_ms, *limits, distance, 0, 0, orientation, 0)

    def _get_global_position(self):
        north, east, down = self.position
        latitude, longitude = offset_coordinates(*self.home_coordinates, 0, (east, north, 0))
        return (
            round(latitude * 1e7),
            round(longitude * 1e7),
            round(1000 * (HOME_ALTITUDE_METRES - down)),
        )

    def _build_global_target(self, boot_ms):
        """ArduPilot reports a destination in any mode that has one, and otherwise nothing."""
        go_to = GoTo(0, 0, -15) if self.mode == "RTL" else self.go_to
        if not go_to or go_to.has_velocity:
            return None
        latitude, longitude = (round(metres / METRES_PER_UNIT) for metres in go_to[:2])
        position = latitude, longitude, HOME_ALTITUDE_METRES - go_to.down
        return mav.MAVLink_position_target_global_int_message(
            boot_ms, 0, 0xF000 | POSITION_MASK, *position, *[0] * 8
        )

    def build_parameter_value(self, name):
        """Returns a PARAM_VALUE message, or None if `name` is unknown."""
        if (value := self.parameters.get(name)) is None:
            return None
        is_integer = isinstance(value, int)
        value_type = mav.MAV_PARAM_TYPE_INT32 if is_integer else mav.MAV_PARAM_TYPE_REAL32
        if self.firmware_name == "px4" and is_integer:
            (value,) = struct.unpack("<f", struct.pack("<i", value))
        index = list(self.parameters).index(name)
        return mav.MAVLink_param_value_message(
            name.encode(), value, value_type, len(self.parameters), index
        )
