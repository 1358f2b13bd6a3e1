"""The systemd unit. No systemd runs here, so the test starts, kills and restarts its command."""

import json
import os
import signal
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.builders.flights import count_messages_with_mcap
from support.harnesses.live_console import ConsoleClient
from support.harnesses.node_pipeline import find_child_pid
from support.harnesses.systemd import read_service
from support.harnesses.waiting import TIMEOUT_SECONDS, wait_until

from drci_ros.bags.reader import BagReader
from drci_ros.console.address import find_printed_links


def test_systemd_analyze_accepts_the_unit(repository_root):
    command = ["systemd-analyze", "verify", repository_root / "deploy" / "drci.service"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    # An unknown key is only a warning.
    assert "drci.service" not in result.stderr


def install_files(environment, parameter_path, parameters):
    """Creates what docs/boot.md installs. The test's own environment already has ROS 2."""
    drci_path = Path(environment["DRCI_VENV"], "bin", "drci")
    for path, text in {
        Path(environment["ROS_SETUP"]): "",
        drci_path: f'#!/bin/sh\nexec "{sys.executable}" -m drci_ros "$@"\n',
        parameter_path: json.dumps({"/**": {"ros__parameters": parameters}}),
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    drci_path.chmod(0o755)


@pytest.mark.parametrize(
    ("distribution", "discovery_range", "expected"),
    [("humble", "LOCALHOST", "1"), ("humble", "SUBNET", ""), ("jazzy", "LOCALHOST", "")],
)
def test_discovery_range_also_applies_on_humble(
    repository_root, tmp_path, distribution, discovery_range, expected
):
    _, environment, command = read_service(repository_root / "deploy", tmp_path)
    install_files(environment, tmp_path / "drci.yaml", {})
    Path(environment["ROS_SETUP"]).write_text(f"export ROS_DISTRO={distribution}")
    Path(environment["DRCI_VENV"], "bin/drci").write_text('#!/bin/sh\necho "$ROS_LOCALHOST_ONLY"')
    environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] = discovery_range
    assert subprocess.check_output(command, env=environment, text=True).strip() == expected


def read_damage_warnings(directory):
    assert count_messages_with_mcap(directory)
    with closing(BagReader([directory])) as bag:
        return bag.damage_warnings


@pytest.mark.timeout(300)
def test_command_survives_kills_and_keeps_every_recording(
    harness, scene_stream, repository_root, tmp_path
):
    service, environment, command = read_service(repository_root / "deploy", tmp_path)
    assert service["User"] != "root"
    assert (service["Restart"], service["KillMode"]) == ("always", "mixed")
    # It would delete the shared memory of other ROS nodes of the same user at each restart.
    assert "RemoveIPC" not in service
    home, link_path = Path(environment["HOME"]), tmp_path / "run/drci/console-link"
    assert home == tmp_path / "var/lib" / service["StateDirectory"]
    assert link_path.parent.name == service["RuntimeDirectory"]
    home.mkdir(parents=True)
    link_path.parent.mkdir(parents=True)
    serial_path = tmp_path / "ttyLate"
    parameters = {"source": scene_stream.url, "url": str(serial_path), "record_free_megabytes": 0}
    install_files(environment, tmp_path / "etc/drci/drci.yaml", parameters)
    assignments = [f"{name}={value}" for name, value in environment.items()]
    command = ["env", "-C", service["WorkingDirectory"], *assignments, *command]

    def wait_for_bags(count):
        def list_bags():
            return {path.parent for path in home.glob("drci_flights/*/metadata.yaml")}

        harness.wait_until(lambda: len(list_bags()) == count)
        return list_bags()

    def read_link():
        harness.wait_until(lambda: "the console's link is in" in harness.log)
        assert stat.S_IMODE(link_path.stat().st_mode) == 0o600
        (link,) = find_printed_links(link_path.read_text())
        with closing(ConsoleClient(link)) as client:
            assert client.fetch_path(f"/{client.token}/static/live.js")[0] == 200
        assert client.token not in harness.log
        return client.token

    # The camera and the serial port appear after the start.
    scene_stream.process.send_signal(signal.SIGSTOP)
    harness.spawn_process(command)
    token = read_link()
    harness.wait_until(lambda: f"cannot use {serial_path}, retrying" in harness.log)
    scene_stream.process.send_signal(signal.SIGCONT)
    controller, terminal = os.openpty()
    serial_path.symlink_to(os.ttyname(terminal))
    harness.wait_until(lambda: "no autopilot is connected" in harness.log)
    harness.wait_until(lambda: "receiving 480x360" in harness.log)

    (first_bag,) = wait_for_bags(1)
    os.kill(find_child_pid(harness.process.pid, "recorder"), signal.SIGKILL)
    harness.wait_until(lambda: "the recorder process was ended by signal 9" in harness.log)
    first_contents = {path: path.read_bytes() for path in first_bag.iterdir()}
    earlier_bags = wait_for_bags(2)

    # systemd starts the command again when the old processes have gone.
    names = ("perception", "flight", "recorder")
    pids = [find_child_pid(harness.process.pid, name) for name in names]
    harness.process.kill()
    harness.process.wait()
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}/exe") for pid in pids))
    harness.spawn_process(command)
    assert read_link() == token
    (last_bag,) = wait_for_bags(3) - earlier_bags

    harness.process.terminate()
    assert harness.process.wait(TIMEOUT_SECONDS) == 0, harness.log
    assert not read_damage_warnings(last_bag)
    assert {path: path.read_bytes() for path in first_bag.iterdir()} == first_contents
    os.close(controller)
    os.close(terminal)
