"""A signed link whose two ends have different clocks."""

import select
import socket
from contextlib import closing

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import AUTOPILOT, COMPANION, build_command, build_heartbeat
from support.harnesses.streams import find_free_port
from support.harnesses.waiting import wait_until
from support.mocks.autopilot import open_udp_socket, pack_message, unpack_messages

from drci_ros.mavlink.address import parse_address
from drci_ros.mavlink.link import MavlinkConnection
from drci_ros.mavlink.signing import get_signing_timestamp

KEY = bytes(range(32))
HOUR_TICKS = 3600 * 100_000


class SigningAutopilot:
    """Like ArduPilot without GPS, it has no clock, and adopts each later valid timestamp."""

    def __init__(self, address, timestamp):
        self.socket, self._address = open_udp_socket(), address
        self.accepted_count = 0
        self._mavlink = mav.MAVLink(None, *AUTOPILOT)
        self._mavlink.robust_parsing = True
        signing = self._mavlink.signing
        signing.secret_key, signing.sign_outgoing, signing.timestamp = KEY, True, timestamp

    def run_cycle(self):
        for data in read_datagrams(self.socket):
            self.accepted_count += self._mavlink.parse_char(data).get_type() != "BAD_DATA"
        self.socket.sendto(build_heartbeat().pack(self._mavlink), self._address)

    def close(self):
        self.socket.close()


def read_datagrams(udp_socket):
    while select.select([udp_socket], [], [], 0)[0]:
        yield udp_socket.recv(999)


@pytest.fixture
def address():
    return "127.0.0.1", find_free_port(socket.SOCK_DGRAM)


@pytest.fixture
def connection(address):
    with closing(MavlinkConnection(parse_address(f"udpin:127.0.0.1:{address[1]}"), KEY)) as server:
        server.receive_messages()
        yield server


@pytest.mark.parametrize("hour_offsets", [(-1, -1), (1, -1), (0, 1)])
def test_link_connects_with_any_clock_offset_and_after_a_reboot(connection, address, hour_offsets):
    def exchange_heartbeats():
        autopilot.run_cycle()
        messages = connection.receive_messages()
        connection.send_message(build_heartbeat(), COMPANION)
        return messages and autopilot.accepted_count

    for hour_offset in hour_offsets:
        timestamp = get_signing_timestamp() + hour_offset * HOUR_TICKS
        with closing(SigningAutopilot(address, timestamp)) as autopilot:
            wait_until(exchange_heartbeats)


def test_stale_packet_is_dropped_and_its_sender_gets_only_one_heartbeat(connection, address):
    old_timestamp = get_signing_timestamp() - HOUR_TICKS
    with open_udp_socket() as stale_sender, open_udp_socket() as wrong_key_sender:
        for sender, key in ((stale_sender, KEY), (wrong_key_sender, bytes(32))):
            sender.sendto(pack_message(build_command(2010), AUTOPILOT, key, old_timestamp), address)

        def has_rejected_both():
            assert connection.receive_messages() == []
            return connection.codec.bad_signature_count == 2

        wait_until(has_rejected_both)
        for message in (build_command(400), build_heartbeat(), build_heartbeat()):
            connection.send_message(message, COMPANION)
        data = wait_until(lambda: b"".join(read_datagrams(stale_sender)))
        assert [message.get_type() for message in unpack_messages(data, KEY)] == ["HEARTBEAT"]
        assert list(read_datagrams(wrong_key_sender)) == []
