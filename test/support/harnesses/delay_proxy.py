"""A TCP proxy on loopback, which acts as a tunnel over a slow network."""

import asyncio
import threading
from contextlib import suppress


class DelayProxy:
    """Forwards its `port` to `server_port`, and delays the server's data by `delay_seconds`."""

    def __init__(self, server_port, delay_seconds):
        self._server_port, self._delay_seconds = server_port, delay_seconds
        is_ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(is_ready)])
        self._thread.start()
        is_ready.wait()

    def close(self):
        self._loop.call_soon_threadsafe(self._stop_event.set)
        self._thread.join()

    async def _serve(self, is_ready):
        self._loop, self._stop_event = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._forward_connection, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        is_ready.set()
        await self._stop_event.wait()
        server.close()

    async def _forward_connection(self, client_reader, client_writer):
        with suppress(OSError, asyncio.CancelledError):
            reader, writer = await asyncio.open_connection("127.0.0.1", self._server_port)
            await asyncio.gather(
                self._copy_stream(client_reader, writer, 0),
                self._copy_stream(reader, client_writer, self._delay_seconds),
            )
        client_writer.close()

    async def _copy_stream(self, reader, writer, delay_seconds):
        while data := await reader.read(2**16):
            self._loop.call_later(delay_seconds, writer.write, data)
        await asyncio.sleep(delay_seconds)
        writer.close()
