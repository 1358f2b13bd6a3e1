"""Starts the tracker and, if `source` is given, the camera node."""

from launch import LaunchDescription

from drci_ros.nodes.launch.ros_actions import build_launch_description


def generate_launch_description() -> LaunchDescription:
    return build_launch_description("tracker")
