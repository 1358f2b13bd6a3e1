"""Plays a bag into the live tracker on simulated time, and exits at the end of the bag."""

from launch import LaunchDescription

from drci_ros.nodes.launch.ros_actions import build_launch_description


def generate_launch_description() -> LaunchDescription:
    return build_launch_description("replay")
