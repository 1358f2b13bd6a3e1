"""Serves the page of an editing session. No request contains a path."""

import asyncio
import signal
import socket
from contextlib import suppress
from urllib.parse import quote

from aiohttp import web

from drci_ros.console.access import AccessPolicy
from drci_ros.console.connection import Connection
from drci_ros.console.file.session import EditingSession
from drci_ros.console.file.viewer import Viewer
from drci_ros.console.server import ConsoleServer
from drci_ros.core.signals import TERMINATION_SIGNALS, handle_signals


def serve_page(session: EditingSession, listener: socket.socket, policy: AccessPolicy) -> None:
    """Returns when a viewer finishes. A signal's handler runs after the server has stopped."""
    if signal_number := asyncio.run(_run_server(session, listener, policy)):
        signal.raise_signal(signal_number)


async def _run_server(
    session: EditingSession, listener: socket.socket, policy: AccessPolicy
) -> int | None:
    """Returns the signal that stopped the server, if any."""
    received_signal: int | None = None

    def stop_server(signal_number: int, _: object) -> None:
        # An exception from a signal handler can drop a task's wake-up, and then shutdown hangs.
        nonlocal received_signal
        received_signal = signal_number
        server_task.get_loop().call_soon_threadsafe(server_task.cancel)

    async def handle_viewer(connection: Connection) -> None:
        await Viewer(connection, session, server_task.cancel).serve_page()

    async def serve_thumbnail(request: web.Request) -> web.Response:
        if jpeg := session.get_thumbnail(int(request.match_info["index"])):
            return web.Response(body=jpeg, content_type="image/jpeg")
        raise web.HTTPNotFound

    async def serve_output(request: web.Request) -> web.FileResponse:
        paths = session.saved_paths
        path = paths and (paths.csv if request.match_info["name"] == "csv" else paths.video)
        if not path:
            raise web.HTTPNotFound
        disposition = f"inline; filename*=UTF-8''{quote(path.name, errors='replace')}"
        return web.FileResponse(path, headers={"Content-Disposition": disposition})

    routes = [
        web.get("/thumbnail/{index:[0-9]{1,12}}", serve_thumbnail),
        web.get("/output/{name:csv|video}", serve_output),
    ]
    server = ConsoleServer(policy, "file.html", handle_viewer, routes)
    server_task = asyncio.create_task(server.serve_forever(listener))
    with (
        handle_signals((signal.SIGINT, *TERMINATION_SIGNALS), stop_server),
        suppress(asyncio.CancelledError),
    ):
        await server_task
    return received_signal
