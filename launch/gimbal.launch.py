"""Starts the tracker, the gimbal node and, if `url` is given, the MAVLink node."""

from launch import LaunchDescription

from drci_ros.nodes.launch.ros_actions import build_launch_description


def generate_launch_description() -> LaunchDescription:
    return build_launch_description("gimbal")
