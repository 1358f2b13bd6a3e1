"""The link's address, parsed from the `url` setting, and the bandwidth that it implies."""

import os
import re
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from drci_ros.core.errors import LinkError

DEFAULT_BAUD_RATE = 115200
# Below this, gimbal commands at 50 Hz would accumulate in the output buffer.
MIN_BAUD_RATE = 57600
MAX_BAUD_RATE = 12_000_000
# Including the start and stop bits.
BITS_PER_BYTE = 10
# One vehicle attitude and one gimbal attitude, both signed.
ATTITUDE_PAIR_BYTES = 127


class UdpAddress(NamedTuple):
    host: IPv4Address
    port: int
    is_server: bool


class SerialAddress(NamedTuple):
    device: Path
    baud_rate: int


LinkAddress = UdpAddress | SerialAddress


def parse_address(url: str) -> LinkAddress:
    """Parses the UDP and serial forms of pymavlink's address syntax. Raises LinkError."""
    if match := re.fullmatch(r"(udp|udpin|udpout):([^:]*):(\d{1,9})", url):
        return _build_udp_address(match[2], int(match[3]), is_server=match[1] != "udpout")
    if match := re.fullmatch(r"(/[^,\0]+)(?:,(\d{1,9}))?", url):
        return _build_serial_address(Path(match[1]), int(match[2] or DEFAULT_BAUD_RATE))
    raise LinkError(
        f"url {url!r} is not udpout:IP:PORT, udpin:IP:PORT, "
        "or a serial port such as /dev/ttyUSB0,921600"
    )


def _build_udp_address(host: str, port: int, is_server: bool) -> UdpAddress:
    try:
        # Other host names are rejected, because a DNS lookup can block for seconds.
        ip_address = IPv4Address("127.0.0.1" if host == "localhost" else host)
    except ValueError as error:
        raise LinkError(f"url has host {host!r}; expected an IPv4 address or localhost") from error
    if not 0 < port < 2**16:
        raise LinkError(f"url has port {port}; expected 1 to 65535")
    return UdpAddress(ip_address, port, is_server)


def _build_serial_address(device: Path, baud_rate: int) -> SerialAddress:
    if not MIN_BAUD_RATE <= baud_rate <= MAX_BAUD_RATE:
        raise LinkError(
            f"url has baud rate {baud_rate}; expected {MIN_BAUD_RATE} to {MAX_BAUD_RATE}"
        )
    if os.path.isfile(device) or os.path.isdir(device):
        raise LinkError(f"url has device {device}, which is not a serial port")
    return SerialAddress(device, baud_rate)


def is_loopback(address: LinkAddress) -> bool:
    return isinstance(address, UdpAddress) and address.host.is_loopback


def limit_attitude_rate(
    address: LinkAddress, requested_rate: float, has_position_stream: bool
) -> float:
    """Limits attitudes to half of a serial port's bandwidth, or a quarter with the position."""
    if isinstance(address, SerialAddress):
        fraction = 1 / 4 if has_position_stream else 1 / 2
        max_rate = fraction * address.baud_rate / BITS_PER_BYTE / ATTITUDE_PAIR_BYTES
        return min(requested_rate, max_rate)
    return requested_rate
