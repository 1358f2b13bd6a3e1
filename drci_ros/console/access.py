"""Decides which requests the console serves. Imports no aiohttp."""

import hmac
import re
import secrets
import socket
from collections.abc import Mapping

from drci_ros.console.address import is_ip_address

TOKEN_BYTES = 16
HOST_PATTERN = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")


def generate_token() -> str:
    return secrets.token_hex(TOKEN_BYTES)


class AccessPolicy:
    """Requires the token, a Host that DNS rebinding cannot produce, and the page's own Origin.

    Args:
        host: The host that the user configured, which may be a DNS name.
    """

    def __init__(self, token: str, host: str = "") -> None:
        self.token = token
        computer_name = socket.gethostname().lower()
        mdns_name = f"{computer_name.partition('.')[0]}.local"
        self._host_names = {"localhost", computer_name, mdns_name, host.lower()}

    def find_refusal_reason(self, token: str, headers: Mapping[str, str]) -> str | None:
        """Returns None if a request with `token` and `headers` may be served."""
        host = headers.get("Host", "").lower()
        if not self._is_own_host(host):
            return "The host name is not allowed. Use the computer's IP address in the link."
        if headers.get("Origin", f"http://{host}").lower() not in (
            f"http://{host}",
            f"https://{host}",
        ):
            return "The request comes from another site."
        if not hmac.compare_digest(token.encode(errors="replace"), self.token.encode()):
            return "The token is missing or wrong. Open the whole link that the start printed."
        return None

    def _is_own_host(self, host: str) -> bool:
        """Accepts any port and any IP address, because a tunnel or a router changes them."""
        if not (match := HOST_PATTERN.fullmatch(host)):
            return False
        name = match["ipv6"] or match["name"]
        return name in self._host_names or is_ip_address(name)
