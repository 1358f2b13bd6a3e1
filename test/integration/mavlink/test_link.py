"""MavlinkConnection on loopback UDP sockets and pseudo-terminals."""

import os
import select
import socket
import subprocess
import sys
import time
from contextlib import closing

import pytest
from support.harnesses.mavlink import AUTOPILOT, COMPANION, build_command, build_heartbeat
from support.harnesses.streams import find_free_port
from support.harnesses.waiting import wait_until
from support.mocks.autopilot import (
    GROUND_STATION,
    open_udp_socket,
    pack_message,
    unpack_messages,
)

from drci_ros.core.faults import FaultCode
from drci_ros.mavlink.address import parse_address
from drci_ros.mavlink.link import MavlinkConnection

HEARTBEAT_PACKET = pack_message(build_heartbeat(), AUTOPILOT)


class FakeClock:
    now = 0.0

    def __call__(self):
        return self.now


def open_connection(url, **options):
    return closing(MavlinkConnection(parse_address(url), **options))


def receive_message_types(connection):
    messages = wait_until(connection.receive_messages, describe=lambda: str(connection.fault))
    return [message.type_name for message in messages]


def create_pseudo_terminal(device):
    """Links the path `device` to a new pseudo-terminal. Returns the other end's descriptor."""
    remote_descriptor, device_descriptor = os.openpty()
    device.unlink(missing_ok=True)
    device.symlink_to(os.ttyname(device_descriptor))
    os.close(device_descriptor)
    return remote_descriptor


def test_settings_do_not_import_pymavlink():
    script = "import sys, drci_ros.mavlink.settings; sys.exit('pymavlink' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_udp_client_binds_loopback_filters_other_senders_and_tolerates_an_absent_peer():
    port = find_free_port(socket.SOCK_DGRAM)
    with open_connection(f"udpout:localhost:{port}") as connection:
        for _ in range(3):
            connection.send_message(build_heartbeat(), COMPANION)
            assert (connection.receive_messages(), connection.fault) == ([], None)
        with open_udp_socket(port) as peer, open_udp_socket() as other_sender:
            connection.send_message(build_heartbeat(), COMPANION)
            _, client_address = peer.recvfrom(999)
            port_suffix = f":{client_address[1]:04X}"
            with open("/proc/net/udp") as table:
                local_addresses = [row.split()[1] for row in table]
            bindings = [address for address in local_addresses if address.endswith(port_suffix)]
            assert bindings == [f"0100007F{port_suffix}"]
            other_sender.sendto(pack_message(build_command(2010), GROUND_STATION), client_address)
            peer.sendto(HEARTBEAT_PACKET, client_address)
            assert receive_message_types(connection) == ["HEARTBEAT"]


def test_udp_server_retries_a_busy_port_and_replies_only_to_mavlink_peers():
    clock = FakeClock()
    with open_udp_socket() as occupying_socket:
        address = occupying_socket.getsockname()
        connection = MavlinkConnection(parse_address(f"udpin:127.0.0.1:{address[1]}"), clock=clock)
        assert connection.receive_messages() == []
        assert "in use" in connection.fault.detail
    clock.now += 1
    with (
        closing(connection),
        open_udp_socket() as first_peer,
        open_udp_socket() as second_peer,
        open_udp_socket() as invalid_sender,
    ):
        connection.receive_messages()
        invalid_sender.sendto(b"hello", address)
        for peer in (first_peer, second_peer):
            peer.sendto(HEARTBEAT_PACKET, address)
            receive_message_types(connection)
        connection.send_message(build_command(400), COMPANION)
        for peer in (first_peer, second_peer):
            assert unpack_messages(peer.recv(999))[0].command == 400
        assert not select.select([invalid_sender], [], [], 0.05)[0]


@pytest.mark.parametrize("clock_jump_seconds", [0, 1000, -1000])
def test_datagram_age_is_measured_unless_the_system_clock_jumped(monkeypatch, clock_jump_seconds):
    address = "127.0.0.1", find_free_port(socket.SOCK_DGRAM)
    with open_connection(f"udpin:127.0.0.1:{address[1]}") as connection, open_udp_socket() as peer:
        connection.receive_messages()
        time.sleep(0.05)  # The kernel enables timestamps asynchronously.
        peer.sendto(HEARTBEAT_PACKET, address)
        time.sleep(0.05)
        read_system_clock = time.time_ns
        monkeypatch.setattr(
            time, "time_ns", lambda: read_system_clock() + clock_jump_seconds * 10**9
        )
        (message,) = wait_until(connection.receive_messages)
        assert message.age_seconds <= connection.max_queue_delay_seconds
        assert (message.age_seconds > 0) == (clock_jump_seconds == 0)


def test_queue_delay_includes_a_stall_for_two_reads():
    clock, delays = FakeClock(), []
    with open_connection(
        f"udpin:127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}", clock=clock
    ) as connection:
        for elapsed_seconds in (0.01, 0.01, 5, 0.01, 0.01):
            clock.now += elapsed_seconds
            connection.receive_messages()
            delays.append(connection.max_queue_delay_seconds)
    assert delays == pytest.approx([0.01, 0.02, 5.01, 5.01, 0.02])


def test_serial_port_is_reopened_after_a_late_start_and_a_disconnect(tmp_path):
    clock, device = FakeClock(), tmp_path / "ttyUSB0"
    with open_connection(f"{device},921600", clock=clock) as connection:
        connection.receive_messages()
        assert "No such file" in connection.fault.detail
        for _ in range(2):
            remote_descriptor = create_pseudo_terminal(device)
            clock.now += 1
            connection.receive_messages()
            os.write(remote_descriptor, b"NuttShell\r\n" + HEARTBEAT_PACKET[:7])
            assert connection.receive_messages() == []
            os.write(remote_descriptor, HEARTBEAT_PACKET[7:])
            assert receive_message_types(connection) == ["HEARTBEAT"]
            connection.send_message(build_command(400), COMPANION)
            assert unpack_messages(os.read(remote_descriptor, 999))[0].command == 400

            os.close(remote_descriptor)
            device.unlink()
            connection.send_message(build_heartbeat(), COMPANION)
            assert connection.receive_messages() == []
            assert connection.fault


def test_read_detects_a_serial_disconnect(tmp_path):
    remote_descriptor = create_pseudo_terminal(tmp_path / "tty")
    with open_connection(str(tmp_path / "tty"), clock=FakeClock()) as connection:
        assert (connection.receive_messages(), connection.fault) == ([], None)
        os.close(remote_descriptor)
        wait_until(lambda: connection.receive_messages() or connection.fault)
        assert connection.fault.code is FaultCode.LINK_IO_ERROR


def test_full_serial_buffer_drops_old_messages_without_blocking(tmp_path):
    remote_descriptor = create_pseudo_terminal(tmp_path / "tty")
    with open_connection(str(tmp_path / "tty")) as connection:
        connection.receive_messages()
        for command_id in range(3000):
            connection.send_message(build_command(command_id, *range(7)), COMPANION)
        data = b""
        while select.select([remote_descriptor], [], [], 0.2)[0]:
            data += os.read(remote_descriptor, 2**16)
        assert not connection.fault
    os.close(remote_descriptor)
    messages = unpack_messages(data)
    command_ids = [message.command for message in messages if message.get_type() == "COMMAND_LONG"]
    assert len(command_ids) < 3000
    assert command_ids[-1] > 2990
