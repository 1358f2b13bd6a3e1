"""The console's listening socket and the links to it. Imports no aiohttp."""

import errno
import fcntl
import ipaddress
import os
import re
import socket
import struct
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from drci_ros.core.errors import SettingError

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8080
DEFAULT_ADDRESS = f"{DEFAULT_HOST}:{DEFAULT_PORT}"
MAX_PORT = 65535
PORT_SEARCH_COUNT = 100
LINK_PREFIX = "Console: "
SIOCGIFADDR = 0x8915
# struct ifreq: the name, and the IPv4 address inside its sockaddr_in.
INTERFACE_REQUEST = struct.Struct("16s4x4s16x")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """Parses `HOST:PORT`, `HOST`, `:PORT` or `PORT`. Raises SettingError."""
    authority = text.strip().removeprefix("http://").removesuffix("/")
    if is_ip_address(authority):
        return Address(authority, DEFAULT_PORT)
    with suppress(ValueError):
        parts = urlsplit(f"//:{authority}" if authority.isdecimal() else f"//{authority}")
        if parts.netloc.endswith(authority) and parts.username is None:
            port = DEFAULT_PORT if parts.port is None else parts.port
            return Address(parts.hostname or DEFAULT_HOST, port)
    # The value is not shown, because a pasted link contains the token.
    raise SettingError(
        f"console_address is invalid; expected HOST:PORT with a port up to {MAX_PORT}, "
        f"such as {DEFAULT_ADDRESS}, or 0.0.0.0:{DEFAULT_PORT} for every network"
    )


def is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def open_listener(address: Address, preferred_port: int | None = None) -> socket.socket:
    """Listens on `preferred_port`, or the first free port from `address`. Raises SettingError."""
    ports = [preferred_port] if preferred_port else []
    ports += range(address.port, min(address.port + PORT_SEARCH_COUNT, MAX_PORT + 1))
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    for port in ports:
        try:
            return socket.create_server(
                (address.host.encode(), port), family=family, dualstack_ipv6=address.host == "::"
            )
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                cause = str(error.strerror).partition(" (while")[0]
                raise SettingError(
                    f"cannot listen on console_address {address}: {cause}; expected an address "
                    "of this computer, and a port from 1024"
                ) from error
    raise SettingError(f"cannot listen on console_address {address}: no port up to {port} is free")


def format_links(listener: socket.socket, token: str) -> list[str]:
    """Returns one link, or for a wildcard address one for each network interface."""
    host, port = listener.getsockname()[:2]
    hosts = _list_interface_addresses() if ipaddress.ip_address(host).is_unspecified else [host]
    return [f"http://{Address(host, port)}/?token={token}" for host in hosts]


def find_printed_links(output: str) -> list[str]:
    """Returns the links in the output of a tracker's process."""
    return re.findall(rf"{LINK_PREFIX}(\S+)\n", output)


def _list_interface_addresses() -> list[str]:
    """Returns the IPv4 address of each interface that has one."""
    addresses = []
    with socket.socket() as query_socket:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                request = INTERFACE_REQUEST.pack(os.fsencode(name), b"")
                reply = fcntl.ioctl(query_socket, SIOCGIFADDR, request)
                addresses.append(socket.inet_ntoa(INTERFACE_REQUEST.unpack(reply)[1]))
    return addresses
