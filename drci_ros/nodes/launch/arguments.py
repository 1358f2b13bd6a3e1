"""The arguments of each launch configuration: its own, and every parameter of its nodes."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from drci_ros.core.errors import SettingError
from drci_ros.nodes.launch.values import find_nearest_name, format_name, get_parameter_specs
from drci_ros.ros import topics

_TRACKER_NODES = ("tracker", "camera", "recorder")
_GIMBAL_NODES = (*_TRACKER_NODES, "gimbal", "locator", "mavlink", "simulator")
# By configuration, the nodes that it can start.
CONFIGURATION_NODES = {
    "tracker": _TRACKER_NODES,
    "gimbal": _GIMBAL_NODES,
    "follow": (*_GIMBAL_NODES, "follow", "mavros"),
    "replay": ("tracker", "player", "recorder"),
}
# Keeps replayed detections apart from those of real nodes.
REPLAY_NAMESPACE = "replay"
# An empty argument counts as not given, so a pair of quotes stands for the empty string.
EMPTY_SPELLINGS = ("''", '""')


class LaunchArgument(NamedTuple):
    name: str
    default: str
    description: str


def list_launch_options(configuration: str) -> list[LaunchArgument]:
    """Returns the arguments that are not parameters."""
    is_replay = configuration == "replay"
    rows = [
        ("params_file", "", "The parameter file for all nodes; empty for config/tracker.yaml"),
        ("namespace", REPLAY_NAMESPACE if is_replay else "", "The nodes' namespace"),
        ("record", "false", "true to record a bag; see docs/recording.md"),
    ]
    if not is_replay:
        description = "The camera's topic; TOPIC/compressed is the fallback"
        rows.append(("image_topic", topics.IMAGE.name, description))
        description = "A detector's Detection2DArray topic; empty for drci_tracker/candidates"
        rows.append(("candidates_topic", "", description))
    if "simulator" in CONFIGURATION_NODES[configuration]:
        rows.append(("simulate", "false", "true for a simulated aircraft, gimbal and camera"))
    return [LaunchArgument(*row) for row in rows]


def list_arguments(configuration: str) -> list[LaunchArgument]:
    """Returns the arguments of `configuration`, which is a key of CONFIGURATION_NODES."""
    arguments = {option.name: option for option in list_launch_options(configuration)}
    for node_type in CONFIGURATION_NODES[configuration]:
        for name, (default, spec) in get_parameter_specs(node_type).items():
            # Without a `url`, no link is opened, so the node's default does not apply.
            text = "" if name == "url" else str(default)
            arguments.setdefault(name, LaunchArgument(name, text, spec.description))
    return list(arguments.values())


def parse_assignments(configuration: str, assignments: Iterable[str]) -> dict[str, str]:
    """Parses `name:=value` strings. The last value of a repeated name is used.

    Raises:
        SettingError: A string is malformed, or its name is unknown. The message contains no
            value, because a value may contain a password.
    """
    values = {}
    for number, assignment in enumerate(assignments, start=1):
        name, separator, value = assignment.partition(":=")
        if not (separator and re.fullmatch(r"[\w.-]+", name)):
            suggestion = _suggest_argument(configuration, re.split(r"[^\w-]", name)[0])
            raise SettingError(
                f"argument {number} does not have the form name:=value; {suggestion}"
            )
        values[name] = value
    check_argument_names(configuration, values)
    return values


def check_argument_names(configuration: str, names: Iterable[str]) -> None:
    """Raises SettingError for a name that is not an argument of `configuration`."""
    valid_names = _list_argument_names(configuration)
    for name in names:
        if name in valid_names:
            continue
        owners = [other for other in CONFIGURATION_NODES if name in _list_argument_names(other)]
        cause = f"unknown argument {format_name(name)}"
        if owners:
            cause = f"{name} is an argument of {' and '.join(owners)}, not of {configuration}"
        raise SettingError(f"{cause}; {_suggest_argument(configuration, name)}")


def _list_argument_names(configuration: str) -> list[str]:
    return [argument.name for argument in list_arguments(configuration)]


def _suggest_argument(configuration: str, name: str) -> str:
    nearest_name = find_nearest_name(name, _list_argument_names(configuration))
    return f"the nearest valid argument is {nearest_name}:=VALUE"
