import socket

import pytest

from drci_ros.console.address import Address, format_links, open_listener, parse_address
from drci_ros.core.errors import SettingError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.0.0.0:9000", ("0.0.0.0", 9000)),
        ("0.0.0.0", ("0.0.0.0", 8080)),
        ("9000", ("127.0.0.1", 9000)),
        (":9000", ("127.0.0.1", 9000)),
        ("", ("127.0.0.1", 8080)),
        (" http://Drone.local:9000/ ", ("drone.local", 9000)),
        ("[::1]:9000", ("::1", 9000)),
        ("::", ("::", 8080)),
    ],
)
def test_address_spellings(text, expected):
    assert parse_address(text) == expected


@pytest.mark.parametrize(
    "text",
    ["host:99999", "host:http", "a:secret@host", "http://host/?token=secret", "[::1", "a\nb"],
)
def test_invalid_address_is_refused_without_its_value(text):
    with pytest.raises(SettingError, match="expected HOST:PORT") as error:
        parse_address(text)
    assert "secret" not in str(error.value)


def test_busy_port_selects_a_later_one():
    with open_listener(Address("127.0.0.1", 0)) as first:
        address = Address(*first.getsockname())
        with open_listener(address, preferred_port=address.port) as second:
            port = second.getsockname()[1]
            assert port > address.port
            assert format_links(second, "abc") == [f"http://127.0.0.1:{port}/?token=abc"]


def test_wildcard_address_gives_links_with_interface_addresses():
    with socket.socket() as unbound_socket:
        assert "http://127.0.0.1:0/?token=abc" in format_links(unbound_socket, "abc")


def test_address_of_another_computer_names_the_cause():
    with pytest.raises(SettingError, match=r"192\.0\.2\.1:8080: .*address of this computer"):
        open_listener(Address("192.0.2.1", 8080))
