"""A non-blocking MAVLink connection over UDP or a serial port, which reopens after an error.

pymavlink's own connections are not used: its address parser also opens log files and runs programs,
and its UDP client binds every interface.
"""

import math
import time
from collections import deque
from collections.abc import Callable

from drci_ros.core.faults import Fault, FaultCode
from drci_ros.mavlink.address import LinkAddress
from drci_ros.mavlink.codec import MavlinkCodec
from drci_ros.mavlink.ports import SerialPort, UdpPort, open_port
from drci_ros.vehicle.dialect import ComponentIdentity, MavlinkMessage
from drci_ros.vehicle.received_message import ReceivedMessage

REOPEN_INTERVAL_SECONDS = 1.0
# The periodic messages that carry no command and no data.
KEEPALIVE_TYPES = ("HEARTBEAT", "PING")
LINK_CLOSED = Fault(FaultCode.LINK_CLOSED, "closed")


class MavlinkConnection:
    """Sends and receives messages. Call `receive_messages` periodically: it also opens the port.

    It reads `clock` itself, because the process may stall during a read.

    Attributes:
        fault: Why the port is closed; None while it is open.
    """

    def __init__(
        self,
        address: LinkAddress,
        signing_key: bytes | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.codec = MavlinkCodec(signing_key)
        self.fault: Fault | None = Fault(FaultCode.LINK_NOT_OPENED, "not opened yet")
        self._address = address
        self._clock = clock
        self._port: UdpPort | SerialPort | None = None
        self._open_attempted_at = -math.inf
        # Draining a backlog from the kernel can take more than one read.
        self._read_times = deque([clock()], maxlen=3)

    @property
    def max_queue_delay_seconds(self) -> float:
        """An upper bound on how long the messages just received waited for this process."""
        return self._clock() - self._read_times[0]

    def receive_messages(self) -> list[ReceivedMessage]:
        now = self._clock()
        self._read_times.append(now)
        messages = []
        try:
            if self._port is None and now - self._open_attempted_at >= REOPEN_INTERVAL_SECONDS:
                self._open_attempted_at = now
                self._port, self.fault = open_port(self._address), None
            if self._port is not None:
                for data, peer, age_seconds in self._port.read_chunks():
                    stale_packet_count = self.codec.stale_packet_count
                    if decoded := self.codec.decode(data, is_datagram=peer is not None):
                        self._port.add_peer(peer)
                        # The kernel's timestamps use the system clock, which may have jumped.
                        if 0 < age_seconds < now - self._read_times[0]:
                            for message in decoded:
                                message.age_seconds = age_seconds
                        messages += decoded
                    elif self.codec.stale_packet_count > stale_packet_count:
                        # A sender whose clock is behind adopts the timestamp of this node's next
                        # keepalive. The packet may also be a replay, so it gets nothing else.
                        self._port.add_unconfirmed_peer(peer)
        except OSError as error:
            self._close_after_error(error)
        return messages

    def send_message(self, message: MavlinkMessage, sender: ComponentIdentity) -> None:
        """Drops `message` if the port is closed."""
        if self._port is not None:
            try:
                is_keepalive = message.get_type() in KEEPALIVE_TYPES
                self._port.write(self.codec.encode(message, sender), is_keepalive)
            except OSError as error:
                self._close_after_error(error)

    def close(self, reason: Fault = LINK_CLOSED) -> None:
        port, self._port, self.fault = self._port, None, reason
        if port is not None:
            port.close()

    def _close_after_error(self, error: OSError) -> None:
        self.close(Fault(FaultCode.LINK_IO_ERROR, error.strerror or str(error), error.errno))
