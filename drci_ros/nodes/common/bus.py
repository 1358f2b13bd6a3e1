"""Routes samples to subscribers in this process and in its group, without DDS."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from drci_ros.nodes.common.process_link import Announcement, ProcessLink
from drci_ros.ros.samples import Sample

SampleCallback = Callable[[Sample[Any]], object]


class MessageBus:
    """Topic names are resolved names. The group is this process and those linked to it.

    Attributes:
        batch_seconds: How long other processes may collect samples for this one.
        source_callbacks: Called whenever the group's publishers may have changed.
    """

    def __init__(self) -> None:
        self.batch_seconds = 0.0
        self.source_callbacks: list[Callable[[], None]] = []
        self._publisher_counts: Counter[str] = Counter()
        self._callbacks: dict[str, list[SampleCallback]] = defaultdict(list)
        self._subscriber_nodes: dict[str, list[str]] = defaultdict(list)
        self._links: list[ProcessLink] = []
        self._is_coalescing = False

    def add_publisher(self, topic_name: str) -> None:
        self._publisher_counts[topic_name] += 1
        self._announce_endpoints()

    def remove_publisher(self, topic_name: str) -> None:
        self._publisher_counts[topic_name] -= 1
        self._announce_endpoints()

    def add_subscriber(self, topic_name: str, node_name: str, callback: SampleCallback) -> None:
        self._callbacks[topic_name].append(callback)
        self._subscriber_nodes[topic_name].append(node_name)
        self._announce_endpoints()

    def remove_subscriber(self, topic_name: str, node_name: str, callback: SampleCallback) -> None:
        self._callbacks[topic_name].remove(callback)
        self._subscriber_nodes[topic_name].remove(node_name)
        if not self._subscriber_nodes[topic_name]:
            del self._subscriber_nodes[topic_name]
        self._announce_endpoints()

    def count_publishers(self, topic_name: str) -> int:
        """Counts the publishers in the group."""
        linked_count = sum(link.peer.publisher_counts.get(topic_name, 0) for link in self._links)
        return self._publisher_counts[topic_name] + linked_count

    def get_subscriber_nodes(self, topic_name: str) -> list[str]:
        """Returns the names of the nodes in the group that subscribe to the topic."""
        tables = (self._subscriber_nodes, *(link.peer.subscriber_nodes for link in self._links))
        return [name for table in tables for name in table.get(topic_name, ())]

    def publish_sample(self, topic_name: str, sample: Sample[Any]) -> None:
        for link in self._links:
            if topic_name in link.peer.subscriber_nodes:
                link.queue_sample(topic_name, sample)
        if not self._is_coalescing:
            self._flush_immediate_links()
        self.deliver_sample(topic_name, sample)

    def deliver_sample(self, topic_name: str, sample: Sample[Any]) -> None:
        """Calls the subscribers in this process."""
        for callback in self._callbacks.get(topic_name, ()):
            callback(sample)

    @contextmanager
    def coalesce_samples(self) -> Iterator[None]:
        """Sends the block's samples in one write, so that the receiving process wakes once."""
        self._is_coalescing = True
        try:
            yield
        finally:
            self._is_coalescing = False
            self._flush_immediate_links()

    def send_last_samples(self) -> None:
        """Sends every pending batch. Call it before the process exits."""
        for link in self._links:
            link.send_last_samples()

    def add_link(self, link: ProcessLink) -> None:
        self._links.append(link)
        self._announce_endpoints()

    def remove_link(self, link: ProcessLink) -> None:
        if link in self._links:
            self._links.remove(link)
            self.update_sources()

    def update_sources(self) -> None:
        # A callback may add or remove others.
        for callback in list(self.source_callbacks):
            callback()

    def _flush_immediate_links(self) -> None:
        for link in self._links:
            if not link.peer.batch_seconds:
                link.flush_samples()

    def _announce_endpoints(self) -> None:
        announcement = Announcement(
            self._publisher_counts, self._subscriber_nodes, self.batch_seconds
        )
        for link in self._links:
            link.send_announcement(announcement)


@cache
def get_bus() -> MessageBus:
    return MessageBus()
