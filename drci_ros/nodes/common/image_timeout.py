"""Determines from the ROS graph why no image arrives."""

import os
from difflib import get_close_matches

from rclpy.node import Node

from drci_ros.core.faults import Fault, FaultCode
from drci_ros.nodes.common.topic_input import is_message_type_installed
from drci_ros.ros.topics import IMAGE_MESSAGE_TYPES

MAX_SUGGESTED_TOPIC_COUNT = 5


def explain_image_timeout(node: Node, topic_names: list[str]) -> Fault:
    """`topic_names` has the primary topic, then its transport sub-topics."""
    topic = topic_names[0]
    for name in filter(node.count_publishers, topic_names):
        publishers = node.get_publishers_info_by_topic(name)
        published_types = sorted({publisher.topic_type for publisher in publishers})
        image_types = [item for item in published_types if item in IMAGE_MESSAGE_TYPES]
        if any(map(is_message_type_installed, image_types)):
            node_names = ", ".join(sorted({publisher.node_name for publisher in publishers}))
            return Fault(
                FaultCode.IMAGE_TIMEOUT,
                f"no image on {name}, though {node_names} advertises it: the camera is paused, or "
                "its images are too large for its transport (see docs/cameras.md)",
                name,
            )
        if image_types:
            package = image_types[0].partition("/")[0].replace("_", "-")
            return Fault(
                FaultCode.IMAGE_TOPIC_TYPE_MISMATCH,
                f"no image on {name}: its type, {image_types[0]}, is not installed; run "
                f"`sudo apt install ros-{os.environ.get('ROS_DISTRO', '$ROS_DISTRO')}-{package}` "
                "and restart the node",
                (name, package),
            )
        if published_types:
            return Fault(
                FaultCode.IMAGE_TOPIC_TYPE_MISMATCH,
                f"no image on {name}: its type is {', '.join(published_types)}, "
                f"not one of {', '.join(IMAGE_MESSAGE_TYPES)}{_suggest_topics(node, topic)}",
                name,
            )
    return Fault(
        FaultCode.NO_IMAGE_PUBLISHER,
        f"no image on {topic}: there is no publisher of it or of a sub-topic such as "
        f"{topic_names[1]}{_suggest_topics(node, topic)}",
    )


def _suggest_topics(node: Node, topic: str) -> str:
    """Returns a message suffix that lists the published image topics most similar to `topic`."""
    excluded_names = {topic, *(publisher.topic_name for publisher in node.publishers)}
    image_topics = [
        name
        for name, message_types in node.get_topic_names_and_types()
        if set(IMAGE_MESSAGE_TYPES) & set(message_types)
        and name not in excluded_names
        and node.count_publishers(name)
    ]
    matches = get_close_matches(topic, image_topics, MAX_SUGGESTED_TOPIC_COUNT, cutoff=0)
    return f"; set image_topic to one that exists: {', '.join(matches)}" if matches else ""
