"""The process `drci_perception`: the camera and tracker nodes. See docs/running.md."""

import sys

from drci_ros.nodes.camera import CameraNode
from drci_ros.nodes.common.process import run_nodes
from drci_ros.nodes.common.transport import (
    IMAGE_SUBSCRIBER_PROFILE,
    PERCEPTION_PROFILE,
    get_transport_environment,
)
from drci_ros.nodes.tracker import TrackerNode


def get_environment(node_names: list[str]) -> dict[str, str]:
    has_camera = "camera" in node_names
    return get_transport_environment(PERCEPTION_PROFILE if has_camera else IMAGE_SUBSCRIBER_PROFILE)


def main() -> int:
    factories = {"camera": CameraNode, "tracker": TrackerNode}
    return run_nodes(factories, get_environment, "perception")


if __name__ == "__main__":
    sys.exit(main())
