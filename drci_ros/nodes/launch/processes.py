"""Maps launch arguments to a list of processes. Imports neither `launch` nor rclpy."""

import re
import secrets
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drci_ros.core.errors import SettingError
from drci_ros.core.resources import find_data_directory
from drci_ros.core.settings import SettingSpec
from drci_ros.mavlink.settings import MavlinkSettings, check_downlink_delay
from drci_ros.nodes.launch.arguments import (
    CONFIGURATION_NODES,
    EMPTY_SPELLINGS,
    check_argument_names,
    list_launch_options,
)
from drci_ros.nodes.launch.change_journal import JOURNAL_OPTION
from drci_ros.nodes.launch.data_origin import classify_nodes
from drci_ros.nodes.launch.parameter_files import (
    WILDCARD_KEY,
    Section,
    create_unlinked_file,
    read_parameter_file,
)
from drci_ros.nodes.launch.ros_arguments import build_parameter_arguments, identify_node
from drci_ros.nodes.launch.sections import (
    NodeIdentity,
    check_sections,
    select_values,
)
from drci_ros.nodes.launch.values import (
    ARGUMENT_ORIGIN,
    RawValue,
    WarningCallback,
    convert_parameters,
    convert_value,
    get_parameter_specs,
)
from drci_ros.pipeline.settings import HistorySettings
from drci_ros.ros import topics
from drci_ros.ros.topics import get_camera_info_topic
from drci_ros.simulation.settings import SceneSettings

# By process name, the nodes that the process can run.
PROCESS_NODES = {
    "perception": ("tracker", "camera"),
    "flight": ("gimbal", "follow", "locator", "mavlink"),
    "mavros": ("mavros",),
    "simulator": ("simulator",),
    "player": ("player",),
    "recorder": ("recorder",),
}
GROUPED_PROCESSES = ("perception", "flight", "recorder")
IMAGE_PUBLISHER_NODES = ("camera", "simulator")
SIMULATION_DURATION_SECONDS = 3600.0
# For error messages: when each optional node starts.
START_CONDITIONS = {
    "camera": "with source",
    "recorder": "with record:=true",
    "gimbal": "with mount:=gimbal",
    "mavlink": "with url",
    "mavros": "with mavros:=true",
    "simulator": "with simulate:=true",
}


@dataclass(frozen=True)
class ProcessSpec:
    """A process to start: the executable `drci_NAME`, or the module `drci_ros.nodes.NAME`.

    Attributes:
        arguments: The command-line arguments before `--ros-args`.
        namespace: An absolute name.
        remappings: Pairs of topic names. A `NODE:` prefix limits a rule to that node.
        parameters: For each node of the process, every parameter that was set.
    """

    name: str
    arguments: tuple[str, ...]
    namespace: str
    remappings: tuple[tuple[str, str], ...]
    parameters: dict[NodeIdentity, dict[str, Any]]

    def build_own_arguments(self) -> list[str]:
        """Returns `arguments` and a new change journal, which exists until this process exits."""
        return [*self.arguments, JOURNAL_OPTION, str(create_unlinked_file())]

    def build_command(self) -> list[str]:
        """Returns the equivalent of launch_ros's command. It is valid until this process exits."""
        command = [sys.executable, "-m", f"drci_ros.nodes.{self.name}", *self.build_own_arguments()]
        command += ["--ros-args", "-r", f"__ns:={self.namespace}"]
        command += build_parameter_arguments(self.parameters)
        for source, target in self.remappings:
            command += ["-r", f"{source}:={target}"]
        return command


@dataclass(frozen=True)
class ParentScope:
    """What a parent launch file has set for every node in its scope.

    Attributes:
        parameter_sources: The sections of each source, in increasing order of precedence.
    """

    namespace: str = ""
    remappings: Sequence[tuple[str, str]] = ()
    parameter_sources: Sequence[Sequence[Section]] = ()


class _LaunchValues:
    """The options of one launch, and the parameters of each node that it can start."""

    def __init__(
        self,
        configuration: str,
        arguments: Mapping[str, str],
        parent: ParentScope,
        warn: WarningCallback,
    ) -> None:
        # A parent launch file forwards an empty default for an argument that was not given.
        texts = {
            name: "" if text in EMPTY_SPELLINGS else text
            for name, text in arguments.items()
            if text
        }
        check_argument_names(configuration, texts)
        self.options = {}
        for name, default, description in list_launch_options(configuration):
            self.options[name] = texts.pop(name, default)
            SettingSpec(description, None, ()).reject_stream_address(name, self.options[name])
        if self.options.get("image_topic") == "":
            raise SettingError("the argument image_topic must not be empty")
        self.overrides = {name: RawValue(text, ARGUMENT_ORIGIN) for name, text in texts.items()}
        self.namespace = _join_namespaces(parent.namespace, self.options["namespace"])
        remappings = [("__ns", self.namespace), *parent.remappings]
        self.nodes = {
            node_type: identify_node(node_type, remappings)
            for node_type in CONFIGURATION_NODES[configuration]
        }
        presets = _list_presets(configuration) if self.get_flag("simulate") else []
        sources = [presets, *parent.parameter_sources]
        for sections in parent.parameter_sources:
            check_sections(sections, list(self.nodes.values()), warn, is_shared=True)
        params_file = self.options["params_file"]
        path = Path(params_file or find_data_directory("config") / "tracker.yaml").expanduser()
        file_sections = read_parameter_file(path)
        check_sections(file_sections, list(self.nodes.values()), warn)
        # The installed file lists defaults, which must not override the parent's parameters.
        sources.insert(len(sources) if params_file else 1, file_sections)
        self.raw_values: dict[str, dict[str, RawValue]] = {}
        for node_type, node in self.nodes.items():
            values = self.raw_values[node_type] = {}
            for sections in sources:
                values |= select_values(sections, node)
            if node_type == "player" and "box" in values:
                _drop_common_box(values, sources, node, warn)
            specs = get_parameter_specs(node_type)
            values |= {name: value for name, value in self.overrides.items() if name in specs}
        for node_type in self.nodes.keys() & {"locator", "mavlink"}:
            self._share_camera_values(node_type, sources)

    def _share_camera_values(self, node_type: str, sources: Sequence[Sequence[Section]]) -> None:
        """The node uses the same camera as the controllers, unless its own section differs."""
        node, values = self.nodes[node_type], self.raw_values[node_type]
        # A node with another name gets only the values of wildcard sections.
        wildcard_values: dict[str, RawValue] = {}
        for sections in sources:
            wildcard_values |= select_values(sections, node._replace(name="unnamed"))
        names = [
            name
            for name in get_parameter_specs(node_type)
            if name in get_parameter_specs("locator")
            and values.get(name) is wildcard_values.get(name)
        ]
        for controller_type in ("gimbal", "follow"):
            shared = self.raw_values.get(controller_type, {})
            values |= {name: shared[name] for name in names if name in shared}

    def get_flag(self, name: str) -> bool:
        raw_value = RawValue(self.options.get(name, "false"), ARGUMENT_ORIGIN)
        return bool(convert_value(name, raw_value, False, SettingSpec("", None, ())))

    def find_parameter(self, node_type: str, name: str) -> Any:
        """Returns the value that the node would get, or None if nothing sets it."""
        if (raw_value := self.raw_values.get(node_type, {}).get(name)) is None:
            return None
        return convert_value(name, raw_value, *get_parameter_specs(node_type)[name])


def describe_processes(
    configuration: str,
    arguments: Mapping[str, str],
    parent: ParentScope | None = None,
    warn: WarningCallback = warnings.warn,
) -> list[ProcessSpec]:
    """Returns the processes of a key of CONFIGURATION_NODES, for the arguments that were given.

    Raises:
        SettingError: An argument or the parameter file is invalid, or would have no effect.
    """
    values = _LaunchValues(configuration, arguments, parent or ParentScope(), warn)
    parameters = {
        node_type: convert_parameters(node_type, values.raw_values[node_type], warn)
        for node_type in _select_nodes(values)
    }
    _check_overrides_are_used(values, list(parameters))
    if "mavlink" in parameters:
        check_downlink_delay(
            parameters["mavlink"].get("downlink_delay", MavlinkSettings.downlink_delay),
            parameters["tracker"].get("history_seconds", HistorySettings.history_seconds),
        )
    if "player" in parameters:
        _assign_replay_clock(values, parameters)
    image_topic = values.options.get("image_topic", topics.IMAGE.name)
    origin = classify_nodes(parameters)
    group_id = secrets.token_hex(8)
    processes = []
    for name, supported_types in PROCESS_NODES.items():
        nodes = [values.nodes[key] for key in supported_types if key in parameters]
        if not nodes:
            continue
        options = []
        if len(supported_types) > 1:
            options += ["--nodes", ",".join(node.node_type for node in nodes)]
        if origin:
            options += ["--origin", origin.value]
        if name in GROUPED_PROCESSES:
            options += ["--group", group_id]
        remappings = [(topics.IMAGE.name, image_topic)] + [
            (f"{node.name}:{topics.CAMERA_INFO.name}", get_camera_info_topic(image_topic))
            for node in nodes
            if node.node_type in IMAGE_PUBLISHER_NODES
        ]
        if candidates_topic := values.options.get("candidates_topic"):
            remappings += _list_candidates_remappings(nodes, candidates_topic)
        node_parameters = {node: parameters[node.node_type] for node in nodes}
        processes.append(
            ProcessSpec(name, tuple(options), values.namespace, tuple(remappings), node_parameters)
        )
    return processes


def _list_candidates_remappings(
    nodes: Sequence[NodeIdentity], candidates_topic: str
) -> list[tuple[str, str]]:
    topic = topics.TRACKER_CANDIDATES
    names = {"tracker": topic.to_private().name, "recorder": topic.name}
    return [
        (f"{node.name}:{names[node.node_type]}", candidates_topic)
        for node in nodes
        if node.node_type in names
    ]


def _join_namespaces(parent_namespace: str, namespace: str) -> str:
    if not namespace.startswith("/"):
        namespace = f"{parent_namespace}/{namespace}"
    namespace = "/" + namespace.strip("/")
    if not re.fullmatch(r"/|(/[A-Za-z_]\w*)+", namespace, re.ASCII):
        raise SettingError(
            "invalid namespace; expected names of letters, digits and underscores that do not "
            "start with a digit, separated by slashes"
        )
    return namespace


def _list_presets(configuration: str) -> list[Section]:
    """Returns the values for simulate:=true, which every other source overrides."""
    texts = {"seconds": str(SIMULATION_DURATION_SECONDS), "fixed_lens": "true"}
    if configuration == "follow":
        texts["stage"] = "walk"
    values = {name: RawValue(text, "the presets") for name, text in texts.items()}
    return [Section(WILDCARD_KEY, values, "the presets")]


def _drop_common_box(
    values: dict[str, RawValue],
    sources: Sequence[Sequence[Section]],
    player: NodeIdentity,
    warn: WarningCallback,
) -> None:
    """`box` under `/**` selects the target in the camera node's video, not in a bag."""
    for sections in sources:
        for section in sections:
            if section.name == WILDCARD_KEY and section.values.get("box") is values["box"]:
                origin = values.pop("box").origin
                warn(f"{origin}: box is left to the camera; for the bag, set it in {player.name}")
                return


def _select_nodes(values: _LaunchValues) -> list[str]:
    is_simulated = values.get_flag("simulate")
    has_url = bool(values.find_parameter("mavlink", "url"))
    has_mavros = bool(values.find_parameter("mavlink", "mavros"))
    has_source = bool(values.find_parameter("camera", "source"))
    # The simulator replaces a camera that only the file sets.
    if is_simulated and (has_url or has_mavros or (has_source and "source" in values.overrides)):
        raise SettingError(
            "simulate:=true must not reach an aircraft; omit url, mavros and source, or override "
            "the parameter file with url:=\"''\" and mavros:=false"
        )
    mount_owner = "follow" if "follow" in values.nodes else "locator"
    selection = {
        "camera": has_source and not is_simulated,
        "recorder": values.get_flag("record"),
        "gimbal": values.find_parameter(mount_owner, "mount") != "fixed",
        "mavlink": has_url,
        "mavros": has_mavros,
        "simulator": is_simulated,
    }
    return [node_type for node_type in values.nodes if selection.get(node_type, True)]


def _check_overrides_are_used(values: _LaunchValues, started_types: Sequence[str]) -> None:
    scene_names = [name for name, _, _ in SceneSettings.get_specs()]
    for name, raw_value in values.overrides.items():
        owners = [key for key in values.nodes if name in get_parameter_specs(key)]
        default, spec = get_parameter_specs(owners[0])[name]
        if name in scene_names and "camera" in owners:
            # The camera node starts only with a source, so it never renders its built-in scene.
            owners.remove("camera")
        if set(owners) & set(started_types) or (name == "mavros" and "mavros" in values.nodes):
            continue
        # These switch a node off, or request nothing from it.
        if convert_value(name, raw_value, default, spec) in (default, ""):
            continue
        conditions = [f"drci_{key} starts only {START_CONDITIONS[key]}" for key in owners]
        cause = ", and ".join(conditions) or "it describes a simulated scene"
        raise SettingError(f"the argument {name} would have no effect: {cause}")


def _assign_replay_clock(values: _LaunchValues, parameters: dict[str, dict[str, Any]]) -> None:
    if "use_sim_time" in values.overrides and not parameters["tracker"]["use_sim_time"]:
        raise SettingError("the argument use_sim_time must be true: a replay uses the bag's time")
    for node_type, node_parameters in parameters.items():
        node_parameters["use_sim_time"] = node_type != "player"
