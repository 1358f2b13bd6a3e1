import pytest
from rcl_interfaces.srv import DescribeParameters, GetParameters
from support.harnesses.waiting import TIMEOUT_SECONDS

from drci_ros.core.resources import find_data_directory


def test_parameters_are_described_with_their_ranges(harness):
    harness.start_tracker(
        "--params-file",
        str(find_data_directory("config") / "tracker.yaml"),
        "-p",
        "history_seconds:=4",
    )
    names = ["threads", "history_seconds", "device"]
    descriptors = harness.call_service(
        DescribeParameters, "describe_parameters", names=names
    ).descriptors
    threads, history_seconds, device = descriptors
    assert all(item.description and item.read_only for item in descriptors)
    assert (threads.integer_range[0].from_value, threads.integer_range[0].to_value) == (1, 64)
    assert history_seconds.floating_point_range[0].to_value == 30
    assert device.additional_constraints == "Read-only; one of cpu, cuda, auto, tensorrt, openvino"
    assert (
        harness.call_service(GetParameters, "get_parameters", names=names).values[1].double_value
        == 4
    )


def test_argument_overrides_the_section_of_a_renamed_node(harness, tmp_path):
    (tmp_path / "custom.yaml").write_text(
        "front:\n\tros__parameters: {threads: 3, debug_width: '640.0', image_timeout: 1e1}\n"
    )
    harness.spawn_tracker("-p", "threads:=2", "--params-file", "custom.yaml", "-r", "__node:=front")
    names = ["threads", "debug_width", "image_timeout"]
    harness.wait_until(lambda: harness.get_status("front"))
    threads, width, timeout = harness.call_service(
        GetParameters, "get_parameters", node="front", names=names
    ).values
    assert (threads.integer_value, width.integer_value, timeout.double_value) == (2, 640, 10.0)


@pytest.mark.parametrize(
    ("parameter", "cause"),
    [
        ("threads:=0", "parameter threads; expected int 1 to 64"),
        ("devcie:=cuda", "unknown parameter devcie; the nearest valid name is device"),
        ("no value", "bad ROS arguments"),
        ("model:=absent.drci", "neither a file nor a shipped model"),
    ],
)
def test_invalid_parameter_prevents_start_and_logs_the_cause(harness, parameter, cause):
    harness.spawn_tracker("-p", parameter)
    assert harness.process.wait(TIMEOUT_SECONDS) == 1
    assert cause in harness.log
    assert "Traceback" not in harness.log
