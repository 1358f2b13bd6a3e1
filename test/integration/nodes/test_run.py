"""`drci run` with the real nodes. test_supervisor.py covers each signal and exit status."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from rcl_interfaces.srv import GetParameters
from support.harnesses.node_pipeline import start_run, write_params_file
from support.harnesses.waiting import TIMEOUT_SECONDS, wait_until
from support.mocks.autopilot import MockAutopilot


@pytest.mark.parametrize(
    ("signal_number", "expected_status"),
    [
        (signal.SIGHUP, 0),
        (signal.SIGKILL, -signal.SIGKILL),
    ],
)
def test_gimbal_is_stopped_when_the_run_ends(
    harness, scene_stream, tmp_path, request, signal_number, expected_status
):
    # The command would inherit an ignored SIGHUP from a test run under `nohup`.
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(signal.SIGHUP, previous_handler))
    params_file = write_params_file(tmp_path, {"box": str(scene_stream.box), "field_of_view": 60})
    with MockAutopilot("px4") as autopilot:
        start_run(
            harness, "gimbal", source=scene_stream.url, url=autopilot.url, params_file=params_file
        )
        harness.wait_until(lambda: autopilot.gimbal.is_moving)
        pid = harness.process.pid
        assert "numpy" not in Path(f"/proc/{pid}/maps").read_text()
        os.kill(pid, signal_number)
        assert harness.process.wait(TIMEOUT_SECONDS) == expected_status, harness.log
        wait_until(lambda: not autopilot.gimbal.is_moving and autopilot.control_releases)
    assert "restarting" not in harness.log
    assert "Traceback" not in harness.log


def test_arguments_override_every_section_of_the_parameter_file(harness, tmp_path):
    (tmp_path / "custom.yaml").write_text(
        f"{harness.namespace}/drci_mavlink: {{ros__parameters: {{url: overridden}}}}\n"
        f"{harness.namespace}:\n"
        "  drci_gimbal: {ros__parameters: {camera_delay: 0.3, max_gimbal_rate: 21.0}}\n"
        "/**: {ros__parameters: {url: overridden, camera_delay: 0.2}}\n"
    )
    with MockAutopilot("px4") as autopilot:
        start_run(harness, "gimbal", params_file="custom.yaml", url=autopilot.url, camera_delay=0)
        harness.wait_until(lambda: autopilot.received)
        names = ["camera_delay", "max_gimbal_rate"]
        values = harness.call_service(GetParameters, "get_parameters", "drci_gimbal", names=names)
        assert [value.double_value for value in values.values] == [0.0, 21.0]
        assert harness.interrupt_process() == 0


def test_node_error_ends_the_run_and_names_the_process(harness):
    start_run(harness, "gimbal", model="typo", source="rtsp://admin:s3cr3t@127.0.0.1:1/main")
    assert harness.process.wait(TIMEOUT_SECONDS) == 1
    assert "model 'typo'" in harness.log
    assert "Error: the perception process exited with status 1" in harness.log
    assert "the flight process" not in harness.log
    assert "restarting" not in harness.log
    assert "s3cr3t" not in harness.log


def test_missing_ros_is_reported_once():
    script = (
        "import sys; sys.modules['rclpy'] = None; "
        "from drci_ros.cli.main import main; main(['run', 'gimbal'])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.count("needs ROS 2") == 1
    assert "Traceback" not in result.stderr
