"""Runs the live console on a thread of its own, so that no viewer can block the nodes' loop."""

import asyncio
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import closing, suppress

from drci_ros.console.access import AccessPolicy
from drci_ros.console.live.backend import TrackerBackend

# At Python's default of 5 ms, the import would delay each of the tracker's many library calls.
IMPORT_SWITCH_INTERVAL_SECONDS = 0.0001
STOP_TIMEOUT_SECONDS = 3.0


class ConsoleThread(threading.Thread):
    """Start it at the first connection: only then is aiohttp imported.

    Args:
        on_viewers_change: Called on this thread with True when the first viewer has connected, and
            with False when the last has left. It is not called for `stop_serving`.
    """

    def __init__(
        self,
        listener: socket.socket,
        policy: AccessPolicy,
        backend: TrackerBackend,
        on_viewers_change: Callable[[bool], None],
    ) -> None:
        super().__init__(name="console", daemon=True)
        self._listener = listener
        self._policy = policy
        self._backend = backend
        self._on_viewers_change = on_viewers_change
        self._is_stopping = False
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(self._serve_forever())

    def run(self) -> None:
        with closing(self._loop), suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    def stop_serving(self) -> None:
        self._is_stopping = True
        if self.is_alive():
            self._loop.call_soon_threadsafe(self._task.cancel)
            self.join(STOP_TIMEOUT_SECONDS)

    async def _serve_forever(self) -> None:
        switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(IMPORT_SWITCH_INTERVAL_SECONDS)
        try:
            from drci_ros.console.live.viewers import LiveConsole
            from drci_ros.console.server import ConsoleServer
        finally:
            sys.setswitchinterval(switch_interval)
        console = LiveConsole(self._backend, self._report_viewers)
        server = ConsoleServer(self._policy, "live.html", console.serve_viewer)
        await server.serve_forever(self._listener)

    def _report_viewers(self, has_viewers: bool) -> None:
        if not self._is_stopping:
            self._on_viewers_change(has_viewers)
