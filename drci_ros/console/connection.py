"""One page's WebSocket. static/connection.js is the other end.

A text message is a JSON object with a string `type`. A binary message is an image: a JSON object,
a newline and a JPEG.
"""

import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

from aiohttp import WSCloseCode, WSMsgType, web

from drci_ros.console.rate_limit import RateLimit
from drci_ros.core.boxes import TargetSelection, validate_box, validate_point

MAX_MESSAGE_BYTES = 2048
MAX_MESSAGE_RATE_HZ = 100
MAX_MESSAGE_BURST_COUNT = 200

Message = dict[str, Any]


class Connection:
    """Its send methods wait while the peer is slow, and raise ConnectionError once it has left."""

    def __init__(self, websocket: web.WebSocketResponse) -> None:
        self._websocket = websocket

    async def receive_messages(self) -> AsyncIterator[Message]:
        """Yields the page's messages. A malformed message or an excessive rate disconnects it."""
        rate_limit = RateLimit(MAX_MESSAGE_RATE_HZ, MAX_MESSAGE_BURST_COUNT)
        async for received in self._websocket:
            message = _parse_message(received.data) if received.type is WSMsgType.TEXT else None
            if message is None or not rate_limit.try_acquire():
                await self._websocket.close(code=WSCloseCode.POLICY_VIOLATION, drain=False)
                return
            yield message

    async def send_message(self, message_type: str, **fields: object) -> None:
        await self._websocket.send_str(json.dumps({"type": message_type, **fields}))

    async def send_image(self, header: Mapping[str, object], jpeg: bytes) -> None:
        """`header` needs the `width` and `height` to which boxes and selections refer."""
        await self._websocket.send_bytes(json.dumps(header).encode() + b"\n" + jpeg)


def parse_selection(message: Message) -> TargetSelection:
    """Returns the `box` or the `point` of `message`. Raises BoxError."""
    if "box" in message:
        return validate_box(message["box"])
    return validate_point(message.get("point", ()))


def _parse_message(text: str) -> Message | None:
    try:
        message = json.loads(text)
    except (RecursionError, ValueError):
        return None
    return message if isinstance(message, dict) and isinstance(message.get("type"), str) else None
