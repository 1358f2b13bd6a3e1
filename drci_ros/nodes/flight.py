"""The process `drci_flight`: the MAVLink, gimbal, follow and locator nodes. See docs/running.md."""

import sys

from drci_ros.nodes.common.process import run_nodes
from drci_ros.nodes.common.transport import get_control_transport_environment
from drci_ros.nodes.follow import FollowNode
from drci_ros.nodes.gimbal import GimbalNode
from drci_ros.nodes.locator import LocatorNode
from drci_ros.nodes.mavlink import MavlinkNode


def main() -> int:
    # The MAVLink node is destroyed last, so that it still sends the other nodes' stop commands.
    factories = {
        "mavlink": MavlinkNode,
        "gimbal": GimbalNode,
        "follow": FollowNode,
        "locator": LocatorNode,
    }
    return run_nodes(factories, lambda _: get_control_transport_environment(), "flight")


if __name__ == "__main__":
    sys.exit(main())
