"""Environment variables that configure Fast DDS's transports. See docs/cameras.md."""

import os

from rclpy.utilities import get_rmw_implementation_identifier

from drci_ros.core.resources import find_data_directory

# Fast DDS profiles in config/.
IMAGE_PUBLISHER_PROFILE = "fastdds_camera.xml"
IMAGE_SUBSCRIBER_PROFILE = "fastdds_tracker.xml"
PERCEPTION_PROFILE = "fastdds_perception.xml"
LOOPBACK_PROFILE = "fastdds_loopback.xml"

# Fast DDS 2 reads only the first variable. Fast DDS 3, from Kilted on, reads the second, and ROS
# logs a deprecation warning if the first is set.
FASTDDS_2_PROFILE_VARIABLE = "FASTRTPS_DEFAULT_PROFILES_FILE"
FASTDDS_3_PROFILE_VARIABLE = "FASTDDS_DEFAULT_PROFILES_FILE"
PROFILE_VARIABLES = (FASTDDS_2_PROFILE_VARIABLE, FASTDDS_3_PROFILE_VARIABLE)
FASTDDS_2_DISTRIBUTIONS = ("humble", "iron", "jazzy")

BUILTIN_TRANSPORTS_VARIABLE = "FASTDDS_BUILTIN_TRANSPORTS"
DISCOVERY_RANGE_VARIABLE = "ROS_AUTOMATIC_DISCOVERY_RANGE"
LOCALHOST_ONLY_VARIABLE = "ROS_LOCALHOST_ONLY"
STATIC_PEER_VARIABLES = ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER")


def get_transport_environment(profile_name: str) -> dict[str, str]:
    """Returns variables that select config/`profile_name`, or none if the user set a profile."""
    if any(os.environ.get(variable) for variable in PROFILE_VARIABLES):
        return {}
    path = str(find_data_directory("config") / profile_name)
    distribution = os.environ.get("ROS_DISTRO")
    if not distribution:
        # The version is unknown. A deprecation warning is better than an ignored profile.
        return dict.fromkeys(PROFILE_VARIABLES, path)
    if distribution in FASTDDS_2_DISTRIBUTIONS:
        return {FASTDDS_2_PROFILE_VARIABLE: path}
    return {FASTDDS_3_PROFILE_VARIABLE: path}


def get_control_transport_environment() -> dict[str, str]:
    """Returns variables that select UDP only, unless the user's settings conflict.

    A frozen peer can block Fast DDS's shared-memory transport for seconds, and the control nodes
    must be able to stop the aircraft when another node hangs.
    """
    supports_discovery_range = os.environ.get("ROS_DISTRO") != "humble"
    is_range_localhost = (
        supports_discovery_range and os.environ.get(DISCOVERY_RANGE_VARIABLE) == "LOCALHOST"
    )
    is_localhost_only = os.environ.get(LOCALHOST_ONLY_VARIABLE) == "1"
    if not (is_range_localhost or is_localhost_only):
        return {BUILTIN_TRANSPORTS_VARIABLE: os.environ.get(BUILTIN_TRANSPORTS_VARIABLE, "UDPv4")}
    # ROS's localhost modes enable shared memory, so a loopback-only profile replaces them.
    environment = get_transport_environment(LOOPBACK_PROFILE)
    is_profile_used = environment and "fastrtps" in get_rmw_implementation_identifier()
    if not is_profile_used or any(map(os.environ.get, STATIC_PEER_VARIABLES)):
        return {}
    if is_localhost_only:
        environment[LOCALHOST_ONLY_VARIABLE] = ""
    return environment | {DISCOVERY_RANGE_VARIABLE: "SYSTEM_DEFAULT"}
