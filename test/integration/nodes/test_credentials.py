"""Searches every output of real processes for the credentials of a camera."""

import sys
from contextlib import closing
from pathlib import Path

import pytest
from rcl_interfaces.msg import Log, ParameterEvent
from rcl_interfaces.srv import GetParameters
from support.harnesses.cli import run_cli
from support.harnesses.node_pipeline import write_params_file
from support.harnesses.streams import StreamHarness, find_free_port
from support.harnesses.waiting import TIMEOUT_SECONDS

SECRET = "hunter"


def read_command_lines(pid):
    """Returns those of a process and of its descendants."""
    try:
        command_line = Path(f"/proc/{pid}/cmdline").read_text()
        paths = Path(f"/proc/{pid}/task").glob("*/children")
        child_pids = [child for path in paths for child in path.read_text().split()]
    except OSError:  # It has exited.
        return ""
    return command_line + "".join(map(read_command_lines, child_pids))


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (" rtsp://pilot:hunter%202@127.0.0.1:{}/main?auth=hunter3", "user_agent=hunter4"),
        (
            "rtspsrc location='rtsp://127.0.0.1:{}/main?auth=hunter3' user-id=pilot "
            "user-pw='hunter 2' latency=0 ! rtph264depay ! avdec_h264 max-threads=1",
            "",
        ),
    ],
    ids=["url", "pipeline"],
)
def test_no_output_of_a_recorded_run_has_a_credential(
    harness, scene_images, tmp_path, monkeypatch, source, options
):
    port, outputs = find_free_port(), tmp_path / "outputs"
    monkeypatch.setenv("ROS_LOG_DIR", str(outputs / "logs"))
    harness.subscribe_to_topic(Log, "/rosout")
    harness.subscribe_to_topic(ParameterEvent, "/parameter_events")
    params_file = write_params_file(
        tmp_path,
        {
            "source_options": options,
            "source_max_lag": 0.0,
            "record_folder": str(outputs / "flights"),
            "record_free_megabytes": 0,
        },
    )
    harness.spawn_process(
        [
            *(sys.executable, "-m", "drci_ros", "run", "tracker", "record:=true"),
            f"source:={source.format(port)}",
            f"params_file:={params_file}",
            f"namespace:={harness.namespace}",
        ]
    )

    def is_recorded(*texts):
        data = b"".join(path.read_bytes() for path in outputs.rglob("*.mcap"))
        return all(text in data for text in texts)

    harness.wait_until(lambda: is_recorded(b"source_options", b"failed to open"))
    with closing(StreamHarness(tmp_path)) as streams:
        streams.serve_rtsp([scene_images[0][:240, :320]], port, "pilot:hunter 2")
        # Parameter events are not awaited, because they may be published before discovery.
        topic_names = ("detections", "rosout", "diagnostics")
        harness.wait_until(lambda: all(harness.received[name] for name in topic_names))
        command_lines = read_command_lines(harness.process.pid)
    parameters = harness.call_service(
        GetParameters, "get_parameters", "drci_camera", names=["source", "source_options"]
    )
    assert harness.interrupt_process() == 0
    (bag,) = (outputs / "flights").iterdir()
    replay_output = run_cli("replay", bag, "--out", outputs / "replay")

    assert "nodes.perception" in command_lines
    assert parameters.values[0].string_value in (f"rtsp://127.0.0.1:{port}", "GStreamer pipeline")
    for output in (harness.log, harness.received, command_lines, parameters, replay_output):
        assert SECRET not in str(output)
    assert (outputs / "replay" / "report.html").exists()
    for path in filter(Path.is_file, outputs.rglob("*")):
        assert SECRET.encode() not in path.read_bytes(), path


@pytest.mark.parametrize(
    ("assignment", "expected_cause"),
    [
        ("source:=rtsp:/pilot:hunter2@127.0.0.1", "not an existing path"),
        ("source=rtsp://pilot:hunter2@127.0.0.1", "-p NAME:=VALUE"),
        ("source_options:=[hunter2]", "source_options must be"),
        ("calibration:=rtsp://127.0.0.1/hunter2", "calibration does not accept a stream address"),
    ],
)
def test_start_up_error_names_the_cause_without_the_credential(harness, assignment, expected_cause):
    assert harness.spawn_node("camera", "-p", assignment).wait(TIMEOUT_SECONDS) == 1
    assert expected_cause in harness.log
    assert SECRET not in harness.log
