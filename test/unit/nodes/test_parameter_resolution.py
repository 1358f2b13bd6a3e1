"""How a node's command line and parameter files resolve to its parameters, or to an error."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.core.errors import SettingError
from drci_ros.nodes.launch.ros_arguments import (
    identify_node,
    resolve_parameters,
    split_command_line,
)

PASSWORD = "s3cr3t"
SOURCE = f"rtsp://admin:{PASSWORD}@127.0.0.1/main"


def build_file(**sections):
    """In a keyword, `ALL` stands for `/**` and two underscores for a slash."""
    return "".join(
        f"{name.replace('ALL', '/**').replace('__', '/')}:\n  ros__parameters: {{{values}}}\n"
        for name, values in sections.items()
    )


def resolve_arguments(node_type, arguments):
    command_line = split_command_line(["--ros-args", *arguments])
    node = identify_node(node_type, command_line.remappings)
    return resolve_parameters(command_line, [node], lambda _: None)[node]


@pytest.fixture(scope="module")
def resolve_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("parameters") / "custom.yaml"

    def resolve_file(text, *arguments, node_type="follow"):
        path.write_bytes(text.encode())
        return resolve_arguments(
            node_type, [*arguments, "-r", "__ns:=/drone1", "--params-file", str(path)]
        )

    return resolve_file


@pytest.mark.parametrize(
    "text",
    [
        build_file(drci_follow="max_speed: 1"),
        build_file(__drone1__drci_follow__="max_speed: 1"),
        build_file(drci_follow="max_speed: 1", ALL="max_speed: 9"),
        build_file(__drone1__drci_follow="max_speed: 1", ALL__drci_follow="max_speed: 9"),
        build_file(__drone1__drci_follow="max_speed: 1", drci_follow="max_speed: 9"),
        build_file(__drone1__drci_follow="max_speed: 1", __drone2__drci_follow="max_speed: 9"),
        build_file(ALL="max_speed: 1", __drone1__drci_mavlink="", __drone2__drci_follow="leash: 9"),
        build_file(drci_follow="max_speed: 1", drci_follow_rear="max_speed: 9"),
        build_file(ALL="max_speed: 1, model: paper, url: x", drci_player="bag: x"),
        build_file(
            ALL="max_speed: 1, robot_name: x", planner="max_speed: 9, goal: [1, 2], mode: x"
        ),
        build_file(ALL="max_speed: 1", mavros="system_id: 1", camera="width: 64, frame_id: x"),
        build_file(ALL="max_speed: 1", tracker="max_age: 3, iou: 0.5, model: yolo"),
        build_file(drci_follow="max_speed: 1", tracker="model: paper"),
        build_file(drci_follow="max_speed: 1", planner="max_speed: 9"),
        build_file(ALL="max_speed: 1", servo="inverted: true, frame_id: x"),
        "drone1:\n  drci_follow:\n    ros__parameters:\n      max_speed: '1'\n",
        "\ufeff---\r\n/**:\r\n\tros__parameters:\r\n\t\tmax_speed:\t1.0 # slow\r\n",
        "/**:\n  ros__parameters:\n    max_speed: 1\ndrci_gimbal:\n  ros__parameters:\n  # none\n",
    ],
)
def test_valid_file_gives_the_value_of_the_most_specific_section(resolve_file, text):
    assert resolve_file(text) == {"max_speed": 1.0}


def test_parameter_dump_opens(resolve_file):
    values = (
        "use_sim_time: false, start_type_description_service: true, mount: Fixed, "
        "qos_overrides: {/parameter_events: {publisher: {depth: 1000}}}"
    )
    assert resolve_file(build_file(__drone1__drci_follow=values))["mount"] == "fixed"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        (build_file(ALL="max_sped: 1"), "line 2: unknown parameter max_sped; .* is max_speed"),
        (build_file(ALL="Max_Speed: 1"), "nearest valid name is max_speed"),
        (build_file(ALL="ceiling: 1"), "unknown parameter ceiling"),
        (build_file(ALL="record: true"), "record is a launch argument"),
        (build_file(ALL="min_altitude: 9", planner="a: 1"), "unknown parameter min_altitude"),
        (build_file(ALL="standoff: 9", planner="a: 1"), "nearest valid name is stand_off"),
        (build_file(ALL="drci_follow: {leash: 9}", planner="a: 1"), "drci_follow.leash"),
        (build_file(drci_follow="model: paper"), "model is a parameter of drci_tracker"),
        (build_file(drci_tracker="modle: paper"), "nearest valid name is model"),
        (build_file(tracker="leash: 9"), "section tracker matches no node; .* drci_follow"),
        (build_file(follow="leash: 9", drci_follow="max_speed: 1"), "section follow matches no"),
        (build_file(drci_follow="", __drone__drci_follow="leash: 9"), "/drone/drci_follow matches"),
        ("", "is empty"),
        (build_file(drci_folow="leash: 9"), "nearest valid name is drci_follow"),
        (build_file(DRCI_Follow="leash: 9"), "nearest valid name is drci_follow"),
        (build_file(flight="leash: 9"), "section flight matches no node"),
        (build_file(follow="min_altitude: 9"), "section follow matches no node; .* drci_follow"),
        (build_file(drone1="min_altitude: 9"), "section drone1 matches no node"),
        (build_file(drone1="leash: 9"), "section drone1 matches no node"),
        (build_file(limits="max_speed: 1, leash: 9"), "section limits matches no node"),
        (build_file(drci_flight="leash: 9"), "nearest valid name is drci_follow"),
        (build_file(follow_node="leash: 9"), "nearest valid name is /drone1/drci_follow"),
        (build_file(__drci_follow="leash: 9"), "nearest valid name is /drone1/drci_follow"),
        (build_file(__drone2__drci_follow="leash: 9"), "/drone2/drci_follow matches no node"),
        (build_file(__drone1__drci_gimbal="", __dorne1__drci_follow="leash: 9"), "dorne1"),
        (build_file(__drone1__drci_follow="", drci_follow="leash: 9"), "leash .* is ambiguous"),
        ("/drone/**: {ros__parameters: {leash: 9}}", "matches no node"),
        ("/**: {ros_parameters: {leash: 9}}", "ros_parameters; .* is ros__parameters"),
        ("drci_follow: {leash: 9}", "leash is not under a node's ros__parameters key"),
        ("ros__parameters: {leash: 9}", "must be under a node's name"),
        (build_file(ALL="leash: 9, leash: 8"), "duplicate key leash"),
        (build_file(ALL="leash: 9") * 2, "line 3: duplicate key /"),
        (build_file(ALL="leash: '9,5'"), "invalid parameter leash; expected float"),
        (build_file(ALL="leash: [9]"), "invalid parameter leash"),
        (build_file(ALL="leash: .nan"), "invalid parameter leash"),
        (build_file(ALL=f"leash: '{PASSWORD}'"), "invalid parameter leash"),
        (build_file(ALL=f"'source:{SOURCE}': x"), "unknown parameter source"),
        (build_file(ALL=f"source: '{SOURCE}"), "not valid YAML at line"),
    ],
)
def test_mistaken_file_is_rejected_by_name(resolve_file, text, expected_message):
    with pytest.raises(SettingError, match=expected_message) as error:
        resolve_file(text)
    assert PASSWORD not in str(error.value)


def test_argument_overrides_a_later_file(resolve_file):
    text = build_file(__drone1__drci_follow="max_speed: 9")
    assert resolve_file(text, "-p", "max_speed:=1") == {"max_speed": 1.0}
    assert resolve_file(text, "-p", "drci_follow:max_speed:=2") == {"max_speed": 2.0}


def test_renamed_node_uses_only_its_own_section(resolve_file):
    rename = "-r", "drci_follow:__node:=front"
    text = build_file(front="max_speed: 1", rear="max_speed: 9", drci_follow="leash: 9")
    assert resolve_file(text, *rename) == {"max_speed": 1.0}
    with pytest.raises(SettingError, match="nearest valid name is /drone1/front"):
        resolve_file(build_file(drci_follow="leash: 9"), *rename)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["-p", f"sorce:={SOURCE}"], "unknown parameter sorce; the nearest valid name is source"),
        (["-p", "max_speed:=1"], "max_speed is a parameter of drci_follow"),
        (["-p", "camera:source:=x"], "camera matches no node; .* drci_camera"),
        (["-p", f"source={SOURCE}"], "bad ROS arguments at source"),
        (["-p", f"{SOURCE}:=1"], "bad ROS arguments"),
        (["-p", "source_options:='***'"], "source_options is a redacted value"),
        ([f"source:={SOURCE}"], "-p NAME:=VALUE"),
        (["--", "source:=video"], "-p NAME:=VALUE"),
        (["-r", "decoder:=vaapi"], "-p NAME:=VALUE"),
    ],
)
def test_mistaken_argument_is_rejected_by_name(arguments, expected_message):
    with pytest.raises(SettingError, match=expected_message) as error:
        resolve_arguments("camera", arguments)
    assert PASSWORD not in str(error.value)


TOKENS = ["/**", "drci_follow", "ros__parameters", "leash", "9", "&a", "*a", "!!int"]


@given(st.lists(st.sampled_from([*TOKENS, *"{}[],'\n\t\0 ?", ": ", "- ", "\n  "])).map("".join))
def test_any_file_opens_or_raises_a_setting_error(resolve_file, text):
    try:
        resolve_file(text)
    except SettingError as error:
        message = str(error)
    else:
        return
    assert "custom.yaml" in message
