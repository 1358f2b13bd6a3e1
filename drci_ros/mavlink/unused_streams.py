"""The autopilot's default streams that are disabled to leave bandwidth for the required ones."""

from drci_ros.mavlink.address import LinkAddress, SerialAddress
from drci_ros.vehicle.dialect import mav
from drci_ros.vehicle.message_intervals import DISABLED

# PX4 slows all streams of a port equally when their sum exceeds MAV_n_RATE. These are the large
# default streams of its Normal and Onboard modes.
PX4_DEFAULT_STREAMS = {
    getattr(mav, f"MAVLINK_MSG_ID_{name}"): DISABLED
    for name in (
        "ALTITUDE",
        "ATTITUDE_QUATERNION",
        "ATTITUDE_TARGET",
        "DISTANCE_SENSOR",
        "GLOBAL_POSITION_INT",
        "GPS2_RAW",
        "GPS_RAW_INT",
        "HIGHRES_IMU",
        "LOCAL_POSITION_NED",
        "MOUNT_ORIENTATION",
        "NAV_CONTROLLER_OUTPUT",
        "OBSTACLE_DISTANCE",
        "ODOMETRY",
        "OPTICAL_FLOW_RAD",
        "POSITION_TARGET_GLOBAL_INT",
        "POSITION_TARGET_LOCAL_NED",
        "RC_CHANNELS",
        "SERVO_OUTPUT_RAW",
        "TIMESYNC",
        "VFR_HUD",
        "WIND_COV",
    )
}


def get_disabled_streams(address: LinkAddress, firmware: int | None) -> dict[int, float]:
    """Returns rates by message id, which the required rates override.

    A UDP link may lead to a router, whose other clients need these streams.
    """
    is_px4_port = isinstance(address, SerialAddress) and firmware == mav.MAV_AUTOPILOT_PX4
    return PX4_DEFAULT_STREAMS if is_px4_port else {}
