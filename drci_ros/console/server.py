"""The guarded HTTP server of the live console and of the file page.

`/?token=TOKEN` is the page, and everything else is below `/TOKEN/`. A cookie is not used, because
browsers send it to every other port of the host.
"""

import asyncio
import logging
import secrets
import socket
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import cast

from aiohttp import WSCloseCode, web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from drci_ros.console.access import AccessPolicy
from drci_ros.console.connection import MAX_MESSAGE_BYTES, Connection
from drci_ros.console.rate_limit import RateLimit

STATIC_DIRECTORY = Path(__file__).with_name("static")
CONTENT_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; "
        "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

MAX_VIEWER_COUNT = 8
# Above this count, the oldest connection that has not presented the token is closed.
MAX_UNAUTHENTICATED_CONNECTION_COUNT = 32
ACCEPT_INTERVAL_SECONDS = 0.01
MAX_REQUEST_RATE_HZ = 100
MAX_REQUEST_BURST_COUNT = 300
HEARTBEAT_PERIOD_SECONDS = 0.5
# A viewer that does not answer a ping within half of this time is disconnected.
PING_PERIOD_SECONDS = 6.0
CLOSE_TIMEOUT_SECONDS = 0.5

ViewerHandler = Callable[[Connection], Awaitable[None]]

# aiohttp would log each malformed request with its text, which may contain the token.
_logger = logging.getLogger(__name__)
_logger.addFilter(
    lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
)


class ConsoleServer:
    """Serves one page of `static`, and calls `handle_viewer` for each of its WebSockets.

    Args:
        page_name: An HTML file, in which `$BASE` is replaced with `/TOKEN`.
        routes: Further routes, which are served below `/TOKEN` with the same guards.
    """

    def __init__(
        self,
        policy: AccessPolicy,
        page_name: str,
        handle_viewer: ViewerHandler,
        routes: Iterable[web.RouteDef] = (),
    ) -> None:
        self._policy = policy
        self._page_name = page_name
        self._handle_viewer = handle_viewer
        self._run_id = secrets.token_hex(8)
        self._viewer_count = 0
        self._unauthenticated_transports: list[asyncio.BaseTransport] = []
        self._request_limit = RateLimit(MAX_REQUEST_RATE_HZ, MAX_REQUEST_BURST_COUNT)
        self._application = web.Application(
            middlewares=[self._guard_request], client_max_size=MAX_MESSAGE_BYTES
        )
        self._application.on_response_prepare.append(_add_response_headers)
        self._application.router.add_get("/", self._serve_page)
        for route in (
            web.get("/socket", self._serve_websocket),
            web.get("/static/{name}", _serve_static_file),
            *routes,
        ):
            self._application.router.add_route(
                route.method, f"/{policy.token}{route.path}", route.handler
            )

    async def serve_forever(self, listener: socket.socket) -> None:
        """Runs until it is cancelled. The caller closes `listener`."""
        loop = asyncio.get_running_loop()
        runner = web.AppRunner(
            self._application,
            access_log=None,
            logger=_logger,
            keepalive_timeout=PING_PERIOD_SECONDS,
            lingering_time=0,
            shutdown_timeout=0.01,
        )
        await runner.setup()
        listener.setblocking(False)
        try:
            while True:
                with suppress(OSError):
                    client, _ = await loop.sock_accept(listener)
                    transport, _ = await loop.connect_accepted_socket(
                        cast(web.Server, runner.server), client
                    )
                    self._add_unauthenticated_transport(transport)
                # Limits the CPU time that clients without the token can take.
                await asyncio.sleep(ACCEPT_INTERVAL_SECONDS)
        finally:
            await runner.cleanup()

    def _add_unauthenticated_transport(self, transport: asyncio.BaseTransport) -> None:
        transports = [entry for entry in self._unauthenticated_transports if not entry.is_closing()]
        if len(transports) >= MAX_UNAUTHENTICATED_CONNECTION_COUNT:
            transports.pop(0).close()
        self._unauthenticated_transports = [*transports, transport]

    @web.middleware
    async def _guard_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        path_token = request.path.removeprefix("/").partition("/")[0]
        token = path_token or request.query.get("token", "")
        if reason := self._policy.find_refusal_reason(token, request.headers):
            return _build_refusal(403, reason)
        if not self._request_limit.try_acquire():
            return _build_refusal(429, "Too many requests. Try again in a few seconds.")
        if request.transport in self._unauthenticated_transports:
            self._unauthenticated_transports.remove(request.transport)
        return await handler(request)

    async def _serve_page(self, _request: web.Request) -> web.Response:
        page = (STATIC_DIRECTORY / self._page_name).read_text(encoding="utf-8")
        page = page.replace("$BASE", f"/{self._policy.token}")
        return web.Response(text=page, content_type="text/html")

    async def _serve_websocket(self, request: web.Request) -> web.StreamResponse:
        websocket = web.WebSocketResponse(
            timeout=CLOSE_TIMEOUT_SECONDS,
            heartbeat=PING_PERIOD_SECONDS,
            compress=False,
            max_msg_size=MAX_MESSAGE_BYTES,
        )
        await websocket.prepare(request)
        if self._viewer_count >= MAX_VIEWER_COUNT:
            # A page can read a close code, but not the status of a refused handshake.
            await websocket.close(code=WSCloseCode.TRY_AGAIN_LATER)
            return websocket
        self._viewer_count += 1
        connection = Connection(websocket)
        heartbeat_task = asyncio.create_task(self._send_heartbeats(connection))
        try:
            with suppress(ConnectionError):
                await self._handle_viewer(connection)
        finally:
            self._viewer_count -= 1
            heartbeat_task.cancel()
            # A graceful close would wait for a frozen viewer to read its buffered images.
            if (transport := request.transport) and transport.get_write_buffer_size():
                transport.abort()
        return websocket

    async def _send_heartbeats(self, connection: Connection) -> None:
        """A script cannot see pings. `run_id` shows the page that the process has restarted."""
        with suppress(ConnectionError):
            while True:
                await connection.send_message("heartbeat", run_id=self._run_id)
                await asyncio.sleep(HEARTBEAT_PERIOD_SECONDS)


async def _serve_static_file(request: web.Request) -> web.Response:
    for path in STATIC_DIRECTORY.iterdir():
        if path.name == request.match_info["name"] and path.suffix in CONTENT_TYPES:
            content_type = CONTENT_TYPES[path.suffix]
            return web.Response(body=path.read_bytes(), content_type=content_type, charset="utf-8")
    raise web.HTTPNotFound


async def _add_response_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(RESPONSE_HEADERS)


def _build_refusal(status: int, reason: str) -> web.Response:
    response = web.Response(status=status, text=reason)
    response.force_close()
    return response
