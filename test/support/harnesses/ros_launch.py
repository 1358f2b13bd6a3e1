"""Replaces `ros2 launch PACKAGE FILE NAME:=VALUE...` where that command is not installed."""

import sys
from pathlib import Path

from ament_index_python import get_package_share_directory
from launch import LaunchDescription, LaunchService
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import AnyLaunchDescriptionSource

package, name, *arguments = sys.argv[1:]
path = Path(get_package_share_directory(package)) / "launch" / name
include = IncludeLaunchDescription(
    AnyLaunchDescriptionSource(str(path)),
    launch_arguments=[argument.split(":=", 1) for argument in arguments],
)
service = LaunchService()
service.include_launch_description(LaunchDescription([include]))
sys.exit(service.run())
