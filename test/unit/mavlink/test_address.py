import sys

import pytest

from drci_ros.core.errors import LinkError
from drci_ros.mavlink.address import is_loopback, parse_address
from drci_ros.mavlink.settings import MavlinkSettings


@pytest.mark.parametrize(
    ("url", "expected_message"),
    [
        ("", "is not udpout"),
        ("flight.tlog", "is not udpout"),
        ("tcp:127.0.0.1:5760", "is not udpout"),
        ("udpin:14550", "is not udpout"),
        ("udpin::14550", "IPv4 address"),
        ("udpout:drone.invalid:14550", "IPv4 address"),
        ("udpout:127.0.0.1:70000", "1 to 65535"),
        ("/dev/ttyMOCK,9600", "57600 to"),
        (sys.executable, "not a serial port"),
    ],
)
def test_unsupported_url_raises_link_error(url, expected_message):
    with pytest.raises(LinkError, match=expected_message):
        parse_address(url)


def test_default_url_is_loopback():
    assert is_loopback(parse_address(MavlinkSettings().url))
    assert not any(is_loopback(parse_address(url)) for url in ("udp:0.0.0.0:1", "/dev/ttyMOCK"))
