import os
from pathlib import Path

import pytest

from drci_ros.nodes.common.transport import (
    BUILTIN_TRANSPORTS_VARIABLE,
    DISCOVERY_RANGE_VARIABLE,
    IMAGE_PUBLISHER_PROFILE,
    PROFILE_VARIABLES,
    get_control_transport_environment,
    get_transport_environment,
)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, {BUILTIN_TRANSPORTS_VARIABLE: "UDPv4"}),
        ({BUILTIN_TRANSPORTS_VARIABLE: "LARGE_DATA"}, {BUILTIN_TRANSPORTS_VARIABLE: "LARGE_DATA"}),
        (
            {DISCOVERY_RANGE_VARIABLE: "LOCALHOST", "ROS_DISTRO": "humble"},
            {BUILTIN_TRANSPORTS_VARIABLE: "UDPv4"},
        ),
        ({DISCOVERY_RANGE_VARIABLE: "LOCALHOST", PROFILE_VARIABLES[0]: "custom.xml"}, {}),
        ({DISCOVERY_RANGE_VARIABLE: "LOCALHOST", "ROS_STATIC_PEERS": "127.0.0.2"}, {}),
    ],
)
def test_control_transport_respects_user_settings(monkeypatch, environment, expected):
    monkeypatch.setattr(os, "environ", environment)
    assert get_control_transport_environment() == expected


def test_control_node_uses_only_loopback_udp(harness):
    process = Path(f"/proc/{harness.spawn_node('gimbal').pid}")
    harness.wait_until(lambda: harness.get_status("drci_gimbal"))
    assert "/dev/shm/fastrtps_port" not in (process / "maps").read_text()
    open_files = {os.readlink(link) for link in (process / "fd").iterdir()}
    rows = [line.split() for line in (process / "net" / "udp").read_text().splitlines()[1:]]
    local_addresses = {row[1].split(":")[0] for row in rows if f"socket:[{row[9]}]" in open_files}
    assert local_addresses == {"0100007F"}  # 127.0.0.1


@pytest.mark.parametrize(
    ("environment", "expected_variables"),
    [
        ({"ROS_DISTRO": "humble"}, {"FASTRTPS_DEFAULT_PROFILES_FILE"}),
        ({"ROS_DISTRO": "jazzy"}, {"FASTRTPS_DEFAULT_PROFILES_FILE"}),
        ({"ROS_DISTRO": "kilted"}, {"FASTDDS_DEFAULT_PROFILES_FILE"}),
        ({"ROS_DISTRO": "lyrical"}, {"FASTDDS_DEFAULT_PROFILES_FILE"}),
        ({}, set(PROFILE_VARIABLES)),
    ],
)
def test_profile_is_set_in_the_variable_that_the_distribution_reads(
    monkeypatch, environment, expected_variables
):
    monkeypatch.setattr(os, "environ", environment)
    variables = get_transport_environment(IMAGE_PUBLISHER_PROFILE)
    assert set(variables) == expected_variables
    assert all(Path(path).is_file() for path in variables.values())


@pytest.mark.parametrize("distribution", ["jazzy", "kilted"])
@pytest.mark.parametrize("variable", PROFILE_VARIABLES)
def test_user_profile_in_either_variable_is_respected(monkeypatch, distribution, variable):
    monkeypatch.setattr(os, "environ", {"ROS_DISTRO": distribution, variable: "custom.xml"})
    assert get_transport_environment(IMAGE_PUBLISHER_PROFILE) == {}
