"""Unix sockets between the processes of one launch. They cost a fraction of what DDS does."""

import asyncio
import os
import pickle
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, cast

from drci_ros.nodes.common.event_loop import MonotonicTimer, get_event_loop

# Each process connects to those before it.
PROCESS_NAMES = ("perception", "flight", "recorder")
CONNECT_PERIOD_SECONDS = 0.25
EXIT_TIMEOUT_SECONDS = 0.5
LENGTH_PREFIX = struct.Struct("I")
# struct ucred: the process, user and group ids.
PEER_CREDENTIALS = struct.Struct("iII")
# For a peer that receives batches. Any other peer needs new samples, so none are buffered for it.
MAX_BUFFER_BYTES = 16 * 2**20


class Announcement(NamedTuple):
    """The endpoints of a process, by resolved topic name.

    Attributes:
        batch_seconds: How long samples for this process are collected; 0 sends them at once.
    """

    publisher_counts: dict[str, int]
    subscriber_nodes: dict[str, list[str]]
    batch_seconds: float


class LinkListener(Protocol):
    def add_link(self, link: "ProcessLink") -> None: ...

    def remove_link(self, link: "ProcessLink") -> None: ...

    def update_sources(self) -> None:
        """Called when a peer's announcement has changed."""

    def deliver_sample(self, topic_name: str, sample: Any) -> None: ...


class ProcessLink(asyncio.Protocol):
    """Exchanges announcements and samples with one peer, without blocking the loop.

    Attributes:
        peer: The peer's last announcement.
    """

    def __init__(self, listener: LinkListener, on_close: Callable[[], None] = lambda: None) -> None:
        self.peer = Announcement({}, {}, 0.0)
        self._listener = listener
        self._on_close = on_close
        self._received_bytes = bytearray()
        self._pending_samples: list[tuple[str, tuple[Any, ...]]] = []

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        credentials = transport.get_extra_info("socket").getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, PEER_CREDENTIALS.size
        )
        # An abstract socket has no file permissions, and unpickling can run code.
        if PEER_CREDENTIALS.unpack(credentials)[1] == os.geteuid():
            self._listener.add_link(self)
        else:
            self._transport.abort()

    def connection_lost(self, _error: Exception | None) -> None:
        self._listener.remove_link(self)
        self._on_close()

    def data_received(self, data: bytes) -> None:
        buffer = self._received_bytes
        buffer += data
        while len(buffer) >= LENGTH_PREFIX.size:
            end = LENGTH_PREFIX.size + LENGTH_PREFIX.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            payload = pickle.loads(buffer[LENGTH_PREFIX.size : end])
            del buffer[:end]
            if isinstance(payload, Announcement):
                self.peer = payload
                self._listener.update_sources()
            else:
                for topic_name, sample in payload:
                    self._listener.deliver_sample(topic_name, sample)

    def send_announcement(self, announcement: Announcement) -> None:
        self._write_payload(announcement)

    def queue_sample(self, topic_name: str, sample: Any) -> None:
        """The caller must flush the samples, unless the peer receives batches."""
        if self.peer.batch_seconds and not self._pending_samples:
            get_event_loop().call_later(self.peer.batch_seconds, self.flush_samples)
        self._pending_samples.append((topic_name, sample))

    def flush_samples(self) -> None:
        """Drops the samples if the peer has stopped reading."""
        samples, self._pending_samples = self._pending_samples, []
        max_bytes = MAX_BUFFER_BYTES if self.peer.batch_seconds else 0
        if samples and self._transport.get_write_buffer_size() <= max_bytes:
            self._write_payload(samples)

    def send_last_samples(self) -> None:
        """Flushes the samples after the loop has stopped. Blocks for a limited time."""
        if self._pending_samples and not self._transport.get_write_buffer_size():
            with suppress(OSError), self._transport.get_extra_info("socket").dup() as connection:
                connection.settimeout(EXIT_TIMEOUT_SECONDS)
                connection.sendall(_encode_payload(self._pending_samples))

    def _write_payload(self, payload: object) -> None:
        if not self._transport.is_closing():
            self._transport.write(_encode_payload(payload))


def _encode_payload(payload: object) -> bytes:
    data = pickle.dumps(payload)
    return LENGTH_PREFIX.pack(len(data)) + data


def join_process_group(group_id: str, process_name: str, listener: LinkListener) -> None:
    """Links this process to the others with `group_id`, whenever they start. Raises OSError."""
    loop = get_event_loop()
    server_socket = socket.socket(socket.AF_UNIX)
    server_socket.bind(_get_address(group_id, process_name))
    loop.create_task(loop.create_unix_server(lambda: ProcessLink(listener), sock=server_socket))
    for peer_name in PROCESS_NAMES[: PROCESS_NAMES.index(process_name)]:
        _maintain_connection(_get_address(group_id, peer_name), listener)


def _maintain_connection(address: str, listener: LinkListener) -> None:
    loop = get_event_loop()

    def connect_to_peer() -> None:
        with socket.socket(socket.AF_UNIX) as client, suppress(OSError):
            client.setblocking(False)
            client.connect(address)
            timer.cancel()
            link = ProcessLink(listener, on_close=timer.start)
            loop.create_task(loop.create_unix_connection(lambda: link, sock=client.dup()))

    timer = MonotonicTimer(CONNECT_PERIOD_SECONDS, connect_to_peer)


def _get_address(group_id: str, process_name: str) -> str:
    """The leading null selects Linux's abstract namespace, which leaves no file behind."""
    return f"\0drci_ros/{group_id}/{process_name}"
