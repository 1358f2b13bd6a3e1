"""Keeps simulated data away from the nodes of a real link. See docs/running.md.

Before any other endpoint, a simulated process creates a publisher on a hidden marker topic, and a
real process creates a subscription to it. DDS announces a process's publishers in order, and
likewise its subscriptions. A process therefore knows its peer's marker before the two can exchange
data, and a check at each message has no discovery race.
"""

import hashlib
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn

from rclpy.node import Node
from std_msgs.msg import Empty, String

from drci_ros.core.errors import SettingError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.nodes.common.event_loop import MonotonicTimer
from drci_ros.nodes.launch.data_origin import DataOrigin
from drci_ros.pipeline.state import TrackingState
from drci_ros.ros import topics

MARKER_NAME = "_drci_simulation"
POLL_PERIOD_SECONDS = 0.25
# A simulated process keeps its marker for this long after its last message, which may be queued.
EXIT_DELAY_SECONDS = 1.0

MessageCallback = Callable[[Any], object]


class SimulationGuard:
    """One process's guard. It is inactive until `enable` is called.

    A process with no origin, such as a tracker that runs alone, becomes simulated when it accepts
    a message during a simulation.

    Attributes:
        fault: Set while this process discards its input.
    """

    def __init__(self) -> None:
        self.fault: Fault | None = None
        self._is_enabled = False
        self._origin: DataOrigin | None = None
        self._node: Any = None
        self._marker_topics: list[str] = []
        self._sockets: list[socket.socket] = []
        self._resume_callbacks: set[Callable[[], object]] = set()

    def enable(self, origin: DataOrigin | None) -> None:
        self._is_enabled, self._origin = True, origin

    def guard_output(self, node: Node, create_publisher: Callable[[], Any]) -> Any:
        """Returns the new publisher, which drops simulated messages while a real link exists."""
        self._announce_origin(node)
        publisher = create_publisher()
        if self._is_enabled and self._origin is not DataOrigin.REAL:
            publish = publisher.publish

            def publish_unless_linked(message: Any) -> None:
                if self._origin is None or not self._has_real_link():
                    publish(message)

            publisher.publish = publish_unless_linked
        return publisher

    def guard_input(
        self, node: Node, callback: MessageCallback, on_resume: Callable[[], object] | None
    ) -> MessageCallback:
        """Returns a callback that discards messages while a simulation is next to a real link.

        `on_resume` is called when that ends, if a message was discarded. The tracker's idle state
        is never discarded: it may be the operator's stop, and it cannot start any motion.
        """
        self._announce_origin(node)
        if not self._is_enabled:
            return callback

        def on_message(message: Any) -> None:
            if self._accept_message() or _is_idle_state(message):
                callback(message)
            elif on_resume:
                self._resume_callbacks.add(on_resume)

        return on_message

    def _announce_origin(self, node: Node) -> None:
        """Raises SettingError if this process is simulated and this computer has a real link."""
        if not self._is_enabled or self._node:
            return
        self._node = node
        # The image topic is often outside the namespace.
        image_topic = topics.get_base_topic(node.resolve_topic_name(topics.IMAGE.name))
        scopes = node.get_namespace().rstrip("/"), image_topic
        self._marker_topics = [f"{scope}/{MARKER_NAME}" for scope in scopes]
        if self._origin is DataOrigin.REAL:
            for topic_name in self._marker_topics:
                node.create_subscription(Empty, topic_name, lambda _: None, 1)
                self._sockets.append(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
                # Another real process may already have the address.
                with suppress(OSError):
                    self._sockets[-1].bind(self._build_socket_address(topic_name))
        elif self._origin is DataOrigin.SIMULATED:
            # Unlike discovery, this is immediate, so the real nodes discard nothing.
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
                for topic_name in self._marker_topics:
                    if probe.connect_ex(self._build_socket_address(topic_name)) == 0:
                        _raise_real_link_error(topic_name)
            self._start_simulation()

    def _build_socket_address(self, topic_name: str) -> str:
        key = f"{self._node.context.get_domain_id()}{topic_name}"
        return f"\0drci_real_link/{hashlib.sha256(key.encode()).hexdigest()}"

    def _start_simulation(self) -> None:
        self._origin = DataOrigin.SIMULATED
        for topic_name in self._marker_topics:
            self._node.create_publisher(Empty, topic_name, 1)
        MonotonicTimer(POLL_PERIOD_SECONDS, self._exit_if_linked)

    def _exit_if_linked(self) -> None:
        for topic_name in filter(self._node.count_subscribers, self._marker_topics):
            time.sleep(EXIT_DELAY_SECONDS)
            _raise_real_link_error(topic_name)

    def _has_real_link(self) -> bool:
        # The handle skips the expansion and validation of the name.
        return any(map(self._node.handle.get_count_subscribers, self._marker_topics))

    def _has_simulation(self) -> bool:
        return any(map(self._node.handle.get_count_publishers, self._marker_topics))

    def _accept_message(self) -> bool:
        if self._origin is DataOrigin.SIMULATED or not self._has_simulation():
            return True
        if self._origin is None and not self._has_real_link():
            self._start_simulation()
            return True
        if not self.fault:
            self._report_simulation()
        return False

    def _report_simulation(self) -> None:
        # The simulation's node names are unknown until later in DDS discovery.
        detail = (
            "simulated data from another process must not reach a real link; "
            "ignoring ROS topics until the simulation exits"
        )
        self.fault = Fault(FaultCode.SIMULATED_DATA, detail)
        self._node.get_logger().error(detail)

        def poll_simulation() -> None:
            if not self._has_simulation():
                timer.cancel()
                self.fault = None
                self._node.get_logger().info("the simulation has exited")
                while self._resume_callbacks:
                    self._resume_callbacks.pop()()

        timer = MonotonicTimer(POLL_PERIOD_SECONDS, poll_simulation)


def _is_idle_state(message: Any) -> bool:
    return isinstance(message, String) and message.data == TrackingState.IDLE.value


def _raise_real_link_error(marker_topic: str) -> NoReturn:
    scope = marker_topic.removesuffix(f"/{MARKER_NAME}") or "/"
    raise SettingError(
        "simulated data must not reach a real link, and drci_mavlink or drci_mavros uses "
        f"{scope} in this ROS domain. Use another namespace and image_topic, or another "
        "ROS_DOMAIN_ID. If that node is connected to a simulator, set its simulated_link",
        code=FaultCode.SIMULATED_DATA,
    )


@cache
def get_simulation_guard() -> SimulationGuard:
    return SimulationGuard()
