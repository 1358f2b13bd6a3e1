"""Starts the tracker, the follow node and, unless the camera is fixed, the gimbal node."""

from launch import LaunchDescription

from drci_ros.nodes.launch.ros_actions import build_launch_description


def generate_launch_description() -> LaunchDescription:
    return build_launch_description("follow")
