"""DDS discovery: a workaround for a Fast DDS race, and a readiness report for a parent process."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from rclpy.node import Node
from std_msgs.msg import String

from drci_ros.nodes.common.endpoints import create_publisher
from drci_ros.nodes.common.event_loop import MonotonicTimer
from drci_ros.ros import topics

# Internal: set by `drci demo` for its child processes. The value is a JSON list of TopicLinks.
REQUIRED_LINKS_VARIABLE = "DRCI_REQUIRED_LINKS"
LINK_POLL_PERIOD_SECONDS = 0.05


@contextmanager
def defer_new_threads() -> Iterator[None]:
    """Pins threads that start in the block to this thread's core, where they cannot preempt it.

    A Fast DDS participant announces itself just before it can handle replies. Its receive threads
    discard a reply that arrives in between, which delays discovery by up to three seconds. While
    those threads are deferred, early replies wait in their sockets. Scheduling is restored on exit.
    """
    original_cores = os.sched_getaffinity(0)
    has_default_policy = os.sched_getscheduler(0) == os.SCHED_OTHER

    def set_scheduling(thread_id: int, cores: set[int], policy: int) -> None:
        # The thread may have ended, or a sandbox may forbid this. Discovery is then only slower.
        with suppress(OSError):
            os.sched_setaffinity(thread_id, cores)
            if has_default_policy:
                os.sched_setscheduler(thread_id, policy, os.sched_param(0))

    set_scheduling(0, {max(original_cores)}, os.SCHED_BATCH)
    try:
        yield
    finally:
        for thread_id in os.listdir("/proc/self/task"):
            set_scheduling(int(thread_id), original_cores, os.SCHED_OTHER)


class TopicLink(NamedTuple):
    """A topic that connects two nodes of one namespace."""

    topic_name: str
    publisher_node: str
    subscriber_node: str


def has_discovered_links(node: Node, links: Iterable[TopicLink]) -> bool:
    """Whether `node` has discovered the remote endpoint of each link that it is part of."""
    for link in links:
        topic_name = node.resolve_topic_name(link.topic_name)
        if node.get_name() == link.publisher_node:
            remote_node = link.subscriber_node
            endpoints = node.get_subscriptions_info_by_topic(topic_name)
        elif node.get_name() == link.subscriber_node:
            remote_node = link.publisher_node
            endpoints = node.get_publishers_info_by_topic(topic_name)
        else:
            continue
        if all(endpoint.node_name != remote_node for endpoint in endpoints):
            return False
    return True


def start_readiness_report(node: Node) -> None:
    """Publishes the node's name once it has discovered the links in REQUIRED_LINKS_VARIABLE.

    Each process discovers its peers independently, so a third process cannot observe whether a
    link is matched. Does nothing if the variable is not set.
    """
    if not (encoded_links := os.environ.get(REQUIRED_LINKS_VARIABLE)):
        return
    links = [TopicLink(*fields) for fields in json.loads(encoded_links)]
    publisher = create_publisher(node, topics.DEMO_READY_NODES)

    def poll_links() -> None:
        if has_discovered_links(node, links):
            publisher.publish(String(data=node.get_name()))
            timer.cancel()

    timer = MonotonicTimer(LINK_POLL_PERIOD_SECONDS, poll_links)
