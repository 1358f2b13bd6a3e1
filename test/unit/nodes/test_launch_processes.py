"""The processes that the launch files and `drci run` start, and the errors for bad arguments."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.harnesses.cli import run_cli, run_cli_expecting_error

from drci_ros.core.errors import SettingError
from drci_ros.nodes.launch import processes as processes_module
from drci_ros.nodes.launch.arguments import (
    CONFIGURATION_NODES,
    list_arguments,
    list_launch_options,
    parse_assignments,
)
from drci_ros.nodes.launch.processes import describe_processes
from drci_ros.nodes.launch.values import get_parameter_specs

URL = "udpin:127.0.0.1:14550"
PASSWORD = "s3cr3t"
SOURCE = f"rtsp://admin:{PASSWORD}@127.0.0.1/main"


def describe_by_name(configuration, **arguments):
    return {process.name: process for process in describe_processes(configuration, arguments)}


def format_layout(configuration, **arguments):
    return " ".join(
        f"{name}={process.arguments[1]}" if "--nodes" in process.arguments else name
        for name, process in describe_by_name(configuration, **arguments).items()
    )


def get_parameters(configuration, **arguments):
    return {
        node.node_type: values
        for process in describe_processes(configuration, arguments)
        for node, values in process.parameters.items()
    }


@pytest.fixture
def write_params_file(tmp_path):
    def write_params_file(text):
        (tmp_path / "custom.yaml").write_text(text)
        return str(tmp_path / "custom.yaml")

    return write_params_file


@pytest.mark.parametrize(
    ("configuration", "arguments", "expected_layout"),
    [
        ("tracker", {}, "perception=tracker"),
        ("replay", {"bag": "flight"}, "perception=tracker player"),
        ("tracker", {"source": SOURCE, "record": "True"}, "perception=tracker,camera recorder"),
        ("gimbal", {}, "perception=tracker flight=gimbal,locator"),
        ("gimbal", {"url": URL}, "perception=tracker flight=gimbal,locator,mavlink"),
        ("gimbal", {"simulate": "1"}, "perception=tracker flight=gimbal,locator simulator"),
        ("follow", {"url": URL}, "perception=tracker flight=gimbal,follow,locator,mavlink"),
        (
            "follow",
            {"mount": "fixed", "mavros": "true"},
            "perception=tracker flight=follow,locator mavros",
        ),
    ],
)
def test_arguments_select_the_nodes(configuration, arguments, expected_layout):
    assert format_layout(configuration, **arguments) == expected_layout


@pytest.mark.filterwarnings("ignore:.*left to another vehicle")
def test_parameter_file_selects_the_nodes_by_the_section_that_applies(write_params_file):
    params_file = write_params_file(
        "other: {ros__parameters: {mount: gimbal}}\n"
        f"one: {{drci_mavlink: {{ros__parameters: {{url: '{URL}'}}}}}}\n"
        "/two/drci_mavlink: {ros__parameters: {mavros: true}}\n"
        "/**: {ros__parameters: {mount: fixed, source: video.mp4}}\n"
    )

    def get_layout(**arguments):
        return format_layout("follow", params_file=params_file, **arguments)

    assert get_layout(namespace="one") == "perception=tracker,camera flight=follow,locator,mavlink"
    assert get_layout(namespace="two") == "perception=tracker,camera flight=follow,locator mavros"
    layout = get_layout(namespace="one", mount="gimbal", url='""', source="''")
    assert layout == "perception=tracker flight=gimbal,follow,locator"
    layout = get_layout(namespace="two", mavros="false", simulate="true")
    assert layout == "perception=tracker flight=follow,locator simulator"
    with pytest.raises(SettingError, match="must not reach an aircraft"):
        get_layout(namespace="one", simulate="true")


@pytest.mark.parametrize(
    ("configuration", "selection"),
    [
        ("follow", {"source": "video.mp4", "url": URL, "mavros": "true", "record": "true"}),
        ("follow", {"simulate": "true"}),
        ("replay", {"use_sim_time": "true"}),
    ],
)
def test_every_parameter_is_an_argument_that_overrides_the_file(
    write_params_file, configuration, selection
):
    for node_type in get_parameters(configuration, **selection):
        for name, (default, _) in get_parameter_specs(node_type).items():
            is_unused = node_type == "camera" and name in ("width", "height", "rate", "seconds")
            if name in selection or is_unused:
                continue
            params_file = write_params_file(f"drci_{node_type}: {{ros__parameters: {{{name}: x}}}}")
            arguments = selection | {"params_file": params_file, name: str(default) or "''"}
            assert get_parameters(configuration, **arguments)[node_type][name] == default


@pytest.mark.parametrize("configuration", CONFIGURATION_NODES)
def test_empty_argument_uses_the_value_in_the_file(write_params_file, configuration):
    params_file = write_params_file(
        f"/**: {{ros__parameters: {{url: '{URL}', model: paper, max_speed: 1, inverted: true}}}}"
    )
    forwarded = {name: "" for other in CONFIGURATION_NODES for name, _, _ in list_arguments(other)}
    expected = get_parameters(configuration, params_file=params_file)
    assert get_parameters(configuration, **forwarded | {"params_file": params_file}) == expected


def test_only_the_quoted_form_removes_the_default_namespace():
    assert describe_by_name("replay", namespace="")["player"].namespace == "/replay"
    assert describe_by_name("replay", namespace="''")["player"].namespace == "/"


def test_locator_uses_the_camera_parameters_of_the_controllers(write_params_file):
    path = write_params_file(
        "/**: {ros__parameters: {camera_delay: 0.2, mount_tilt: -10.0}}\n"
        "drci_follow: {ros__parameters: {mount: fixed, mount_tilt: -40.0, inverted: true}}\n"
        "drci_locator: {ros__parameters: {inverted: false}}\n"
    )
    expected = {"camera_delay": 0.2, "mount": "fixed", "mount_tilt": -40.0, "inverted": False}
    assert get_parameters("follow", params_file=path)["locator"] == expected


def test_mavlink_node_uses_the_lens_parameters_of_the_controllers(write_params_file):
    path = write_params_file("drci_follow: {ros__parameters: {fixed_lens: true, leash: 30.0}}")
    parameters = get_parameters("follow", params_file=path, url=URL)
    assert parameters["mavlink"] == {"url": URL, "fixed_lens": True}


def test_gimbal_launch_locates_the_target_with_a_fixed_camera():
    layout = format_layout("gimbal", mount="fixed", url=URL)
    assert layout == "perception=tracker flight=locator,mavlink"


def test_file_with_mount_tilt_serves_both_mounts(write_params_file):
    path = write_params_file("drci_follow: {ros__parameters: {mount_tilt: -30.0}}")
    assert get_parameters("follow", params_file=path, mount="fixed")["follow"]["mount_tilt"] == -30
    with pytest.warns(UserWarning, match="mount_tilt would have no effect"):
        assert "mount_tilt" not in get_parameters("follow", params_file=path)["follow"]


def test_default_value_is_accepted_for_a_node_that_does_not_start(write_params_file):
    params_file = write_params_file(f"/**: {{ros__parameters: {{url: '{URL}', mavros: true}}}}")
    arguments = {"url": "''", "mavros": "false", "downlink_delay": "0.25", "simulate": "true"}
    layout = format_layout("gimbal", params_file=params_file, **arguments)
    assert layout == "perception=tracker flight=gimbal,locator simulator"


def test_installed_parameter_file_applies_without_params_file(
    write_params_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(processes_module, "find_data_directory", lambda _: tmp_path)
    (tmp_path / "tracker.yaml").write_text("/**: {ros__parameters: {threads: 3}}")
    assert get_parameters("tracker")["tracker"] == {"threads": 3}
    params_file = write_params_file("/**: {ros__parameters: {model: paper}}")
    assert get_parameters("tracker", params_file=params_file)["tracker"] == {"model": "paper"}


@pytest.mark.parametrize("node_types", CONFIGURATION_NODES.values())
def test_nodes_that_share_an_argument_accept_the_same_values(node_types):
    constraints = {}
    for node_type in node_types:
        for name, (default, spec) in get_parameter_specs(node_type).items():
            constraint = default, spec.limits, spec.choices
            assert constraints.setdefault(name, constraint) == constraint, name


def test_replay_does_not_take_the_box_of_the_camera(write_params_file):
    params_file = write_params_file("/**: {ros__parameters: {box: '1,2,3,4', speed: 2}}")
    with pytest.warns(UserWarning, match="box is left to the camera"):
        parameters = get_parameters("replay", params_file=params_file)
    assert parameters["player"] == {"speed": 2.0, "use_sim_time": False}
    assert parameters["tracker"] == {"use_sim_time": True}


def test_each_launch_has_one_new_group_id():
    def get_group_ids():
        processes = describe_by_name("follow", simulate="true", record="true")
        assert "--group" not in processes.pop("simulator").arguments
        return {process.arguments[-1] for process in processes.values()}

    first_ids, second_ids = get_group_ids(), get_group_ids()
    assert len(first_ids) == len(second_ids) == 1
    assert first_ids != second_ids


def test_only_the_camera_node_has_a_camera_info_remapping():
    processes = describe_by_name("tracker", source=SOURCE, image_topic="/cam/raw")
    assert processes["perception"].remappings == (
        ("image", "/cam/raw"),
        ("drci_camera:camera_info", "/cam/camera_info"),
    )


def test_candidates_topic_is_remapped_for_the_tracker_and_the_recorder():
    processes = describe_by_name("gimbal", candidates_topic="/yolo/boxes", record="true")
    assert processes["perception"].remappings[1:] == (("drci_tracker:~/candidates", "/yolo/boxes"),)
    assert processes["recorder"].remappings[1:] == (
        ("drci_recorder:drci_tracker/candidates", "/yolo/boxes"),
    )
    assert processes["flight"].remappings[1:] == ()


def test_overrides_have_the_types_of_their_parameters():
    parameters = get_parameters(
        "follow", model="123", field_of_view="60", follow_channel="8", inverted="on"
    )
    assert [repr(parameters["tracker"][name]) for name in ("model", "field_of_view")] == [
        "'123'",
        "60.0",
    ]
    assert repr(parameters["follow"]) == repr({"follow_channel": 8, "inverted": True})


def test_password_is_not_on_the_command_line():
    (process,) = describe_processes("tracker", {"source": SOURCE})
    command = process.build_command()
    assert PASSWORD not in " ".join(command)
    assert PASSWORD in Path(command[command.index("--params-file") + 1]).read_text()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([SOURCE], "one of tracker, gimbal, follow"),
        (
            ["tracker", f"sorce:={SOURCE}"],
            "unknown argument sorce; the nearest valid argument is source",
        ),
        (["tracker", f"source={SOURCE}"], "form name:=value; the nearest valid argument is source"),
        (["tracker", "record:=true", SOURCE], "argument 2 does not have the form"),
        (["tracker", f"{SOURCE}:=1"], "argument 1 does not have the form"),
        (["tracker", f"url:={URL}"], "url is an argument of gimbal and follow, not of tracker"),
        (["follow", "min_altitude:=20"], "unknown argument min_altitude; the nearest valid"),
        (["follow", "speed:=1"], "speed is an argument of replay"),
        (["follow", "max_speed:=''"], "empty parameter max_speed; expected float"),
        (["follow", "max_speed:=99"], "invalid parameter max_speed; expected float 0.2 to 15"),
        (["follow", "speed_limit:=1"], "no effect: drci_mavlink starts only with url"),
        (["follow", "mount:=fixed", "gimbal_gain:=1"], "drci_gimbal starts only with"),
        (["follow", "mount_tilt:=-30"], "mount_tilt would have no effect"),
        (["gimbal", "mount:=gimbal", "mount_tilt:=-30"], "set mount to fixed"),
        (["gimbal", "mavros:=true"], "no effect: drci_mavlink starts only with url"),
        (["tracker", "calibration:=lens.yaml"], "no effect: drci_camera starts only with source"),
        (["tracker", f"source:={SOURCE}", "width:=640"], "width would have no effect"),
        (["tracker", "record_rate:=5"], "drci_recorder starts only with record:=true"),
        (["tracker", "image_topic:=''"], "image_topic must not be empty"),
        (["gimbal", f"url:={URL}", "downlink_delay:=3"], "exceeds history_seconds"),
        (["tracker", "record:=maybe"], "record; expected true or false"),
        (["tracker", f"threads:={PASSWORD}"], "threads; expected int 1 to 64"),
        (["tracker", f"image_topic:={SOURCE}"], "image_topic does not accept a stream address"),
        (["tracker", "namespace:=my-drone"], "invalid namespace"),
        (["follow", "follow_channel:=1.5"], "follow_channel; expected int"),
        (
            ["follow", "url:=/dev/ttyMOCK", "mavros:=true", "simulated_link:=true"],
            "drci_mavros is simulated, but drci_mavlink may reach a real aircraft",
        ),
        (["replay", "use_sim_time:=false"], "use_sim_time must be true"),
        (["tracker", "params_file:=absent.yaml"], "absent.yaml does not exist"),
        (["gimbal", "simulate:=true", f"source:={SOURCE}"], "must not reach an aircraft"),
    ],
)
def test_invalid_argument_is_reported_without_a_password(arguments, expected_message):
    output = run_cli_expecting_error("run", *arguments)
    assert expected_message in output
    assert PASSWORD not in output


@pytest.mark.parametrize("parameters", [f"source: '{SOURCE}' x", f"source: '{SOURCE}', source: x"])
def test_invalid_parameter_file_is_reported_without_a_password(write_params_file, parameters):
    params_file = write_params_file(f"/**:\n  ros__parameters: {{{parameters}}}\n")
    output = run_cli_expecting_error("run", "gimbal", f"params_file:={params_file}")
    assert "custom.yaml" in output
    assert "line 2" in output
    assert PASSWORD not in output


@given(st.text())
def test_assignment_preserves_any_value(value):
    assert parse_assignments("tracker", ["source:=first", f"source:={value}"]) == {"source": value}


@pytest.mark.parametrize("configuration", CONFIGURATION_NODES)
def test_arguments_are_in_the_help_and_the_docs(repository_root, configuration):
    help_text = run_cli("run", configuration, "--help")
    page_text = (repository_root / "docs" / "running.md").read_text()
    for argument in list_arguments(configuration):
        assert f" {argument.name}:=" in help_text
    for option in list_launch_options(configuration):
        assert f"`{option.name}`" in page_text
