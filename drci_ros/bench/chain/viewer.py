"""A client that receives, decodes and acknowledges the console's images, as the page does."""

import asyncio
import json
import threading
import time
from contextlib import suppress

import aiohttp
import cv2
import numpy as np

from drci_ros.core.time import NANOSECONDS_PER_SECOND


class ConsoleViewer:
    """Views the console at `link` on a thread, until `close`.

    Attributes:
        delays: For each image, the time when it was decoded, and the seconds since its stamp.
    """

    def __init__(self, link: str) -> None:
        self.delays: list[tuple[float, float]] = []
        self._is_closing = False
        socket_url = link.replace("?token=", "") + "/socket"
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._receive_images(socket_url)], daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        """The thread ends at the next heartbeat."""
        self._is_closing = True

    async def _receive_images(self, socket_url: str) -> None:
        with suppress(aiohttp.ClientError, ConnectionError):
            async with aiohttp.ClientSession() as session, session.ws_connect(socket_url) as socket:
                async for message in socket:
                    if self._is_closing:
                        return
                    if message.type is aiohttp.WSMsgType.BINARY:
                        frame_id = self._decode_image(message.data)
                        await socket.send_json({"type": "ack", "id": frame_id, "is_shown": True})

    def _decode_image(self, data: bytes) -> int:
        """Returns the frame's id."""
        header_text, _, jpeg = data.partition(b"\n")
        header = json.loads(header_text)
        cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)
        now = time.time()
        self.delays.append((now, now - int(header["stamp"]) / NANOSECONDS_PER_SECOND))
        return int(header["id"])
