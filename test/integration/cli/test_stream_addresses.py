"""No command repeats a stream's address, which may contain a credential."""

import pytest
from support.harnesses.cli import run_cli_expecting_error

from drci_ros.cli.main import main

ADDRESSES = (
    " rtsp://pilot:hunter2@127.0.0.1/main",
    "rtsp:/pilot:hunter2@127.0.0.1",
    "127.0.0.1:554/hunter2",
    "127.0.0.1/main?auth=hunter2",
    "rtspsrc user-pw=hunter2 ! decodebin",
)


@pytest.mark.parametrize("command", main.commands)
def test_error_omits_the_address(command):
    for address in ADDRESSES:
        for arguments in ([address], ["tracker", address], [f"--model={address}"]):
            assert "hunter2" not in run_cli_expecting_error(command, *arguments)


def test_track_error_names_the_command_for_streams(tmp_path):
    arguments = "--box", "1,1,9,9", "--out", tmp_path / "boxes.csv"
    output = run_cli_expecting_error("track", ADDRESSES[0], *arguments)
    assert "argument 2 is a stream address (rtsp://127.0.0.1)" in output
    assert "drci run tracker source:=" in output
