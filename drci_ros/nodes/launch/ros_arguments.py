"""Resolves the parameters on a node's own command line, before ROS reads it.

ROS would ignore unknown names and sections, let a file's section override `-p`, and print the
value of an invalid argument.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml.nodes import ScalarNode

from drci_ros.core.errors import SettingError, TextError
from drci_ros.core.yaml import compose_yaml
from drci_ros.nodes.common.settings import NODE_SETTINGS
from drci_ros.nodes.launch.parameter_files import (
    WILDCARD_KEY,
    Section,
    read_parameter_file,
    write_parameter_file,
)
from drci_ros.nodes.launch.sections import (
    NodeIdentity,
    check_parameter_names,
    check_sections,
    select_values,
)
from drci_ros.nodes.launch.values import (
    OPTION_ORIGIN,
    RawValue,
    WarningCallback,
    convert_parameters,
    find_nearest_name,
    format_name,
    list_parameter_names,
)

PARAMETER_OPTIONS = ("-p", "--param")
REMAP_OPTIONS = ("-r", "--remap")
FILE_OPTION = "--params-file"
# launch_ros writes a Node action's own parameters to such a file. They rank with `-p`.
LAUNCH_ROS_FILE_PREFIX = "launch_params_"


class CommandLine(NamedTuple):
    """A process's arguments.

    Attributes:
        own_arguments: Those that are not for ROS.
        ros_arguments: Those for ROS, without the parameters.
        remappings: Pairs of names, in the order of the `-r` options.
        parameter_options: Pairs of an option and its value, for `-p` and `--params-file`.
    """

    own_arguments: list[str]
    ros_arguments: list[str]
    remappings: list[tuple[str, str]]
    parameter_options: list[tuple[str, str]]


def split_command_line(arguments: Iterable[str]) -> CommandLine:
    """Raises SettingError for a parameter that is not written as `-p name:=value`."""
    command_line = CommandLine([], [], [], [])
    is_ros_argument = False
    remaining_arguments = iter(arguments)
    for argument in remaining_arguments:
        if argument in ("--ros-args", "--"):
            is_ros_argument = argument == "--ros-args"
        elif argument in (*PARAMETER_OPTIONS, FILE_OPTION):
            command_line.parameter_options.append((argument, next(remaining_arguments, "")))
        elif argument in REMAP_OPTIONS:
            _add_remapping(command_line, next(remaining_arguments, ""))
        elif ":=" in argument and not is_ros_argument:
            _add_remapping(command_line, argument)
        elif ":=" in argument and command_line.ros_arguments[-1:] != ["--log-level"]:
            raise _build_assignment_error(argument)
        elif is_ros_argument:
            command_line.ros_arguments.append(argument)
        else:
            command_line.own_arguments.append(argument)
    return command_line


def identify_node(node_type: str, remappings: Sequence[tuple[str, str]]) -> NodeIdentity:
    """Applies the first rule for the name, and then the first for the namespace, as ROS does."""

    def find_target(node_name: str, sources: tuple[str, ...], default: str) -> str:
        targets = (
            target
            for source, target in remappings
            if source.removeprefix(f"{node_name}:") in sources
        )
        return next(targets, default)

    name = find_target(f"drci_{node_type}", ("__node", "__name"), f"drci_{node_type}")
    return NodeIdentity(node_type, find_target(name, ("__ns",), "").rstrip("/"), name)


def resolve_parameters(
    command_line: CommandLine, nodes: Sequence[NodeIdentity], warn: WarningCallback
) -> dict[NodeIdentity, dict[str, Any]]:
    """Returns each node's parameters. `-p` wins over every file. Raises SettingError."""
    files: list[list[Section]] = []
    overrides: list[list[Section]] = []
    for option, text in command_line.parameter_options:
        if option == FILE_OPTION:
            path = Path(text).expanduser()
            check_sections(sections := read_parameter_file(path), nodes, warn)
            (overrides if path.name.startswith(LAUNCH_ROS_FILE_PREFIX) else files).append(sections)
        else:
            overrides.append([_parse_parameter_rule(text, nodes)])
    raw_values: dict[NodeIdentity, dict[str, RawValue]] = defaultdict(dict)
    for sections in files + overrides:
        for node in nodes:
            raw_values[node] |= select_values(sections, node)
    return {node: convert_parameters(node.node_type, raw_values[node], warn) for node in nodes}


def build_parameter_arguments(parameters: dict[NodeIdentity, dict[str, Any]]) -> list[str]:
    """Returns the ROS arguments that give each node exactly its `parameters`."""
    sections = {node.full_name: values for node, values in parameters.items() if values}
    return [FILE_OPTION, str(write_parameter_file(sections))] if sections else []


def parse_rule_value(text: str) -> str:
    """Removes the YAML quoting from the value of a `-p` rule."""
    with suppress(TextError):
        documents = compose_yaml(text)
        if len(documents) == 1 and isinstance(documents[0], ScalarNode):
            return str(documents[0].value)
    return text


def _parse_parameter_rule(rule: str, nodes: Sequence[NodeIdentity]) -> Section:
    """Parses `[NODE:]NAME:=VALUE`."""
    target, separator, text = rule.partition(":=")
    node_name, _, name = target.rpartition(":")
    if not separator or format_name(node_name + name) != node_name + name or "/" in node_name[1:]:
        raise _build_assignment_error(rule)
    node_types = [node.node_type for node in nodes if node_name in ("", node.name)]
    if not node_types:
        nearest_name = find_nearest_name(node_name, [node.name for node in nodes])
        raise SettingError(
            f"-p: {node_name} matches no node; the nearest valid name is {nearest_name}"
        )
    values = {name: RawValue(parse_rule_value(text), OPTION_ORIGIN)}
    section = Section(node_name or WILDCARD_KEY, values, OPTION_ORIGIN)
    check_parameter_names(section, node_types)
    return section


def _add_remapping(command_line: CommandLine, rule: str) -> None:
    source, separator, target = rule.partition(":=")
    is_parameter = source in list_parameter_names(NODE_SETTINGS)
    is_topic_name = format_name(target.replace("~", "")) == target.replace("~", "")
    if not separator or is_parameter or not (is_topic_name or "{" in target):
        raise _build_assignment_error(rule)
    command_line.remappings.append((source, target))
    command_line.ros_arguments.extend(("-r", rule))


def _build_assignment_error(argument: str) -> SettingError:
    return SettingError(
        f"bad ROS arguments at {format_name(argument)}; write a parameter as "
        "`--ros-args -p NAME:=VALUE`, and a remapping as `--ros-args -r FROM:=TO`"
    )
