"""Connects the live console to the tracker node and to ROS. See docs/console.md."""

import asyncio
import os
import secrets
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.client import Client
from std_srvs.srv import SetBool

from drci_ros.console.access import AccessPolicy
from drci_ros.console.address import LINK_PREFIX, format_links, open_listener, parse_address
from drci_ros.console.live.backend import FrameUpdate, NodeDiagnostics, Update
from drci_ros.console.live.link_store import LinkStore, write_link_file
from drci_ros.console.live.thread import ConsoleThread
from drci_ros.console.settings import ConsoleSettings
from drci_ros.core.boxes import TargetSelection
from drci_ros.nodes.common.channels import ChannelSubscription
from drci_ros.nodes.common.endpoints import create_subscription
from drci_ros.nodes.common.event_loop import get_event_loop
from drci_ros.nodes.common.settings import NODE_SETTINGS
from drci_ros.pipeline.pipeline import ShownImage, TrackingReport
from drci_ros.pipeline.selection_result import SelectionRequest, SelectionResult, SelectionSource
from drci_ros.ros import topics

if TYPE_CHECKING:
    from drci_ros.nodes.tracker import TrackerNode

FOLLOW_ENABLE_SERVICE = "drci_follow/enable"
SERVICE_TIMEOUT_SECONDS = 3.0
SERVICE_POLL_PERIOD_SECONDS = 0.01
# A reply is lost if the server has not yet discovered the client.
SERVICE_RETRY_PERIOD_SECONDS = 0.5

ResultT = TypeVar("ResultT")


class ConsoleHost:
    """Listens and prints the link. Until the first connection, it has no thread and no timer.

    Raises:
        SettingError: It cannot listen on `console_address`, or write `console_link_file`.
    """

    def __init__(self, node: "TrackerNode", settings: ConsoleSettings) -> None:
        address = parse_address(settings.console_address)
        tracker_id = f"{node.context.get_domain_id()}{node.get_fully_qualified_name()}"
        self._store = store = LinkStore(tracker_id, address)
        self._listener = open_listener(address, store.take_port())
        self._policy = AccessPolicy(store.token, address.host)
        self._backend = _NodeBackend(node)
        self._thread: ConsoleThread | None = None
        get_event_loop().add_reader(self._listener, self._start_thread)
        if not store.is_persistent:
            node.get_logger().warning(
                "no writable directory for the console's key, so its link changes at each start; "
                "set XDG_STATE_HOME"
            )
        # Not logged, because the log is published on /rosout and stored.
        lines = [f"{LINK_PREFIX}{link}\n" for link in format_links(self._listener, store.token)]
        if settings.console_link_file:
            path = Path(os.path.expanduser(settings.console_link_file))
            write_link_file(path, "".join(lines))
            node.get_logger().info(f"the console's link is in {path}")
        else:
            with suppress(OSError):
                os.write(1, "".join(lines).encode())

    def close(self) -> None:
        get_event_loop().remove_reader(self._listener)
        if self._thread:
            self._thread.stop_serving()
        self._listener.close()

    def _start_thread(self) -> None:
        get_event_loop().remove_reader(self._listener)
        self._thread = ConsoleThread(self._listener, self._policy, self._backend, self._save_port)
        self._thread.start()

    def _save_port(self, has_viewers: bool) -> None:
        self._store.save_port(self._listener.getsockname()[1] if has_viewers else None)


class _NodeBackend:
    """A TrackerBackend. Its private methods run on the nodes' event loop."""

    def __init__(self, node: "TrackerNode") -> None:
        self._node = node
        self._loop = get_event_loop()
        self._subscriptions = ExitStack()
        self._follow_client: Client | None = None
        prefix = f"{node.get_namespace()}/".lstrip("/")
        self._node_types_by_name = {f"{prefix}drci_{key}": key for key in NODE_SETTINGS}
        self._node_types_by_name.pop(f"{prefix}drci_tracker")
        self._node_types_by_name[f"{prefix}{node.get_name()}"] = "tracker"

    def start_updates(self, on_update: Callable[[Update], object]) -> None:
        self._loop.call_soon_threadsafe(self._subscribe, on_update)

    def stop_updates(self) -> None:
        self._loop.call_soon_threadsafe(self._subscriptions.close)

    async def select_target(self, selection: TargetSelection, shown: ShownImage) -> SelectionResult:
        return await self._run_on_node_loop(self._select_target(selection, shown))

    async def stop_tracking(self) -> None:
        await self._run_on_node_loop(self._stop_tracking())

    async def stop_following(self) -> bool:
        return await self._run_on_node_loop(self._stop_following())

    async def _run_on_node_loop(self, coroutine: Coroutine[Any, Any, ResultT]) -> ResultT:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))

    def _subscribe(self, on_update: Callable[[Update], object]) -> None:
        node, stack = self._node, self._subscriptions

        def on_report(report: TrackingReport) -> None:
            on_update(FrameUpdate.from_pipeline(node.pipeline, report))

        def on_diagnostics(message: DiagnosticArray) -> None:
            for status in message.status:
                if node_type := self._node_types_by_name.get(status.name):
                    on_update(_parse_diagnostics(node_type, status))

        node.report_callbacks.append(on_report)
        stack.callback(node.report_callbacks.remove, on_report)
        node.status_publisher.status_callbacks.append(on_update)
        stack.callback(node.status_publisher.status_callbacks.remove, on_update)
        subscription = create_subscription(node, topics.DIAGNOSTICS, on_diagnostics)
        stack.callback(node.destroy_subscription, subscription)
        # The locator runs only while it has a subscriber. Its diagnostics have the estimate.
        stack.callback(ChannelSubscription(node, topics.TARGET_FIX, lambda _: None).destroy)
        # Created now, so that discovery does not delay a stop.
        if self._follow_client is None:
            self._follow_client = node.create_client(SetBool, FOLLOW_ENABLE_SERVICE)
        on_update(node.status_publisher.status)
        # A paused bag sends no further frame.
        if frames := node.pipeline.history.frames:
            on_report(TrackingReport(frames[-1], None, 0, ""))

    async def _select_target(
        self, selection: TargetSelection, shown: ShownImage
    ) -> SelectionResult:
        request_id = f"console-{secrets.token_hex(4)}"
        request = SelectionRequest(
            selection, shown.frames[0].stamp, request_id=request_id, source=SelectionSource.CONSOLE
        )
        results: list[SelectionResult] = []
        callbacks = self._node.status_publisher.selection_callbacks
        callbacks.append(results.append)
        try:
            self._node.select_target(request, shown)
        finally:
            callbacks.remove(results.append)
        # With a shown frame, a selection is never pending. It may cancel one that is.
        return next(result for result in results if result.request_id == request_id)

    async def _stop_tracking(self) -> None:
        self._node.stop_tracking()

    async def _stop_following(self) -> bool:
        if (client := self._follow_client) is None:
            return False
        futures: list[Any] = []
        retry_time = self._loop.time()
        deadline = retry_time + SERVICE_TIMEOUT_SECONDS
        while self._loop.time() < deadline and not any(future.done() for future in futures):
            if self._loop.time() >= retry_time and client.service_is_ready():
                futures.append(client.call_async(SetBool.Request(data=False)))
                retry_time = self._loop.time() + SERVICE_RETRY_PERIOD_SECONDS
            await asyncio.sleep(SERVICE_POLL_PERIOD_SECONDS)
        is_confirmed = any(future.done() for future in futures)
        for future in futures:
            client.remove_pending_request(future)
        return is_confirmed


def _parse_diagnostics(node_type: str, status: DiagnosticStatus) -> NodeDiagnostics:
    return NodeDiagnostics(
        node_type,
        is_ok=status.level == DiagnosticStatus.OK,
        is_error=status.level == DiagnosticStatus.ERROR,
        summary=status.message,
        values={pair.key: pair.value for pair in status.values},
    )
