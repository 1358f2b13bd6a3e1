"""Non-blocking UDP and serial ports."""

import os
import select
import socket
import struct
import termios
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import serial

from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.mavlink.address import LinkAddress, SerialAddress, UdpAddress

MAX_DATAGRAM_BYTES = 2**16
SERIAL_CHUNK_BYTES = 4096
# One read can drain a full socket buffer, but a flood cannot delay the watchdogs.
MAX_DATAGRAMS_PER_READ = 512
MAX_BYTES_PER_READ = 2**16
# Linux's socket option for receive timestamps, which Python does not name, and its struct timespec.
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("ll")
ANCILLARY_BYTES = socket.CMSG_SPACE(TIMESPEC.size)

MAX_PEER_COUNT = 8


class ReceivedChunk(NamedTuple):
    data: bytes
    peer: Any = None
    """The source address of a datagram; None for serial data."""
    age_seconds: float = 0.0
    """The time from a datagram's arrival to the start of the read; 0 for serial data."""


class UdpPort:
    """A non-blocking UDP client or server. A failure raises OSError."""

    def __init__(self, address: UdpAddress) -> None:
        self._is_server = address.is_server
        endpoint = str(address.host), address.port
        self._peers: deque[Any] = deque([] if address.is_server else [endpoint], MAX_PEER_COUNT)
        self._unconfirmed_peers: set[Any] = set()
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        # Polling is cheaper than a read that raises BlockingIOError.
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
            # connect() binds only the interface that routes to the peer, and filters other senders.
            (self._socket.bind if address.is_server else self._socket.connect)(endpoint)
        except OSError:
            self.close()
            raise

    def read_chunks(self) -> list[ReceivedChunk]:
        chunks: list[ReceivedChunk] = []
        byte_count, started_at = 0, time.time_ns()
        for _ in range(MAX_DATAGRAMS_PER_READ):
            if byte_count >= MAX_BYTES_PER_READ or not self._poller.poll(0):
                break
            try:
                data, ancillary, _, peer = self._socket.recvmsg(MAX_DATAGRAM_BYTES, ANCILLARY_BYTES)
            # ConnectionRefusedError means that the peer was not listening for an earlier datagram.
            except (BlockingIOError, ConnectionRefusedError):
                continue
            seconds, nanoseconds = TIMESPEC.unpack(ancillary[0][2])
            age_nanoseconds = started_at - seconds * NANOSECONDS_PER_SECOND - nanoseconds
            chunks.append(ReceivedChunk(data, peer, age_nanoseconds / NANOSECONDS_PER_SECOND))
            byte_count += len(data)
        return chunks

    def add_peer(self, peer: Any) -> None:
        """Includes `peer` in later writes. Beyond MAX_PEER_COUNT, the least recent is dropped."""
        if peer in self._peers:
            self._peers.remove(peer)
        self._peers.append(peer)

    def add_unconfirmed_peer(self, peer: Any) -> None:
        """Includes `peer` in only the next keepalive. It does not displace another peer."""
        if len(self._unconfirmed_peers) < MAX_PEER_COUNT:
            self._unconfirmed_peers.add(peer)

    def write(self, data: bytes, is_keepalive: bool) -> None:
        peers: Iterable[Any] = self._peers
        if is_keepalive and self._unconfirmed_peers:
            peers, self._unconfirmed_peers = self._unconfirmed_peers.union(peers), set()
        for peer in peers:
            try:
                self._socket.sendto(data, peer)
            except (BlockingIOError, ConnectionRefusedError):
                continue
            except OSError:
                # On a server, one unreachable peer must not disconnect the others.
                if not self._is_server:
                    raise

    def close(self) -> None:
        self._socket.close()


class SerialPort:
    """A non-blocking serial port. A failure raises OSError."""

    def __init__(self, address: SerialAddress) -> None:
        try:
            self._serial = serial.Serial(
                str(address.device), address.baud_rate, timeout=0, exclusive=True
            )
        except (ValueError, termios.error) as error:
            raise OSError(str(error)) from error
        self._poller = select.poll()
        self._poller.register(self._serial.fileno(), select.POLLIN)

    def read_chunks(self) -> list[ReceivedChunk]:
        chunks: list[ReceivedChunk] = []
        # pyserial's own read() costs several times as much.
        while len(chunks) < MAX_BYTES_PER_READ // SERIAL_CHUNK_BYTES and self._poller.poll(0):
            try:
                data = os.read(self._serial.fileno(), SERIAL_CHUNK_BYTES)
            except BlockingIOError:
                break
            if not data:
                raise OSError("the device is disconnected, or another program is reading it")
            chunks.append(ReceivedChunk(data))
        return chunks

    def add_peer(self, peer: Any) -> None:
        """Does nothing, because a serial link is point-to-point."""

    add_unconfirmed_peer = add_peer

    def write(self, data: bytes, is_keepalive: bool) -> None:
        try:
            # pyserial's own write() busy-waits while the output buffer is full.
            os.write(self._serial.fileno(), data)
        except BlockingIOError:
            # The buffered data is stale, and would delay a stop command.
            with suppress(termios.error):
                self._serial.reset_output_buffer()

    def close(self) -> None:
        self._serial.close()


def open_port(address: LinkAddress) -> UdpPort | SerialPort:
    return UdpPort(address) if isinstance(address, UdpAddress) else SerialPort(address)
