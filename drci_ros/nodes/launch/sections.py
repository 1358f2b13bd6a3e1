"""Decides which sections of a parameter file apply to each node, and rejects mistaken ones.

A file may also serve other vehicles, renamed nodes and other packages, so a section that matches
no node is an error only if it appears to be meant for one of the nodes.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from drci_ros.core.errors import SettingError
from drci_ros.nodes.common.settings import NODE_SETTINGS
from drci_ros.nodes.launch.parameter_files import WILDCARD_KEY, Section
from drci_ros.nodes.launch.values import (
    ROS_PARAMETERS,
    RawValue,
    WarningCallback,
    explain_unknown_parameter,
    find_nearest_name,
    format_name,
    get_parameter_specs,
    list_parameter_names,
)

MIN_MISSPELLING_SIMILARITY = 0.8
DEFAULT_NODE_TYPES = {f"drci_{node_type}": node_type for node_type in NODE_SETTINGS}
# The names of the package, the launch files and the processes.
MISTAKEN_NODE_NAMES = (*NODE_SETTINGS, "drci", "drci_ros", "drci_flight", "drci_perception")
# Camera drivers and MAVROS have nodes and parameters with these names too.
THIRD_PARTY_NODE_NAMES = ("camera", "mavros")
THIRD_PARTY_PARAMETER_NAMES = frozenset(
    ("width", "height", "rate", "frame_id", "device", "url", "system_id", "component_id")
)
# An ignored limit is a hazard, so these are errors even where other packages share a section.
LIMIT_PREFIXES = ("min_", "max_")
QOS_PREFIX = "qos_overrides."


class NodeIdentity(NamedTuple):
    """`node_type` is a key of NODE_SETTINGS. `namespace` is absolute, or "" for the root."""

    node_type: str
    namespace: str
    name: str

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"


def select_values(sections: Iterable[Section], node: NodeIdentity) -> dict[str, RawValue]:
    """Returns the node's parameters. A more specific section wins, whatever the order."""

    def compute_specificity(section: Section) -> tuple[bool, bool]:
        return not _is_wildcard(section), _is_in_literal_namespace(section, node)

    specs = get_parameter_specs(node.node_type)
    return {
        name: value
        for section in sorted(sections, key=compute_specificity)
        if _matches_node(section, node)
        for name, value in section.values.items()
        if name in specs
    }


def check_sections(
    sections: Sequence[Section],
    nodes: Sequence[NodeIdentity],
    warn: WarningCallback,
    *,
    is_shared: bool = False,
) -> None:
    """Raises SettingError if a setting in one file's `sections` would be ignored by mistake.

    `is_shared` declares that other packages read the sections too. A section for a node of another
    package implies it.
    """
    is_own_file = not is_shared
    is_shared |= any(
        not _get_node_name(section).startswith("drci")
        and not _get_drci_names(section)
        and not any(_matches_node(section, node) for node in nodes)
        for section in sections
    )
    for section in sections:
        matched_nodes = [node for node in nodes if _matches_node(section, node)]
        if not matched_nodes:
            _check_unmatched_section(section, sections, nodes, warn)
        if _is_wildcard(section):
            if matched_nodes:
                _check_common_names(section, warn if is_shared else None)
            continue
        node_types = [node.node_type for node in matched_nodes]
        if not node_types and _get_node_name(section) in DEFAULT_NODE_TYPES:
            node_types = [DEFAULT_NODE_TYPES[_get_node_name(section)]]
        if node_types:
            check_parameter_names(section, node_types)
        for node in matched_nodes:
            _check_relative_section(section, sections, node)
    if is_own_file:
        _check_file_is_used(sections, nodes)


def check_parameter_names(section: Section, node_types: Sequence[str]) -> None:
    """Raises SettingError unless each name in `section` is a parameter of one of `node_types`."""
    valid_names = list_parameter_names(node_types)
    for name, value in section.values.items():
        # `ros2 param dump` may list the QoS of ROS's own topics.
        is_ros_qos = name.startswith((f"{QOS_PREFIX}/parameter_events.", f"{QOS_PREFIX}/clock."))
        if name not in valid_names and not is_ros_qos:
            raise SettingError(f"{value.origin}: {explain_unknown_parameter(name, node_types)}")


def _check_file_is_used(sections: Sequence[Section], nodes: Sequence[NodeIdentity]) -> None:
    """If no section is for drci_ros, one with a similar name is not for another package either."""
    if any(
        _get_node_name(section) in DEFAULT_NODE_TYPES or _matches_node(section, node)
        for section in sections
        for node in nodes
    ):
        return
    for section in sections:
        name = _get_node_name(section)
        if _is_similar_name(name, nodes) and not name.startswith(THIRD_PARTY_NODE_NAMES):
            raise SettingError(
                f"{section.origin}: section {format_name(section.name)} matches no node; the "
                f"nearest valid name is {find_nearest_name(name, [node.name for node in nodes])}"
            )


def _check_common_names(section: Section, warn: WarningCallback | None) -> None:
    """Checks a section for all nodes. With `warn`, it may have other packages' parameters too."""
    valid_names = list_parameter_names(NODE_SETTINGS)
    for name, value in section.values.items():
        if name in valid_names or name.startswith(f"{QOS_PREFIX}/parameter_events."):
            continue
        is_suspect = name.lower().startswith((*LIMIT_PREFIXES, "drci")) or find_nearest_name(
            name, [*valid_names, "record", "simulate"], MIN_MISSPELLING_SIMILARITY
        )
        if warn and not is_suspect:
            warn(f"{value.origin}: {format_name(name)} is left to the nodes of other packages")
            continue
        raise SettingError(
            f"{value.origin}: {explain_unknown_parameter(name, NODE_SETTINGS)}. "
            "If it belongs to another package, set it for that package's node only"
        )


def _check_relative_section(
    section: Section, sections: Sequence[Section], node: NodeIdentity
) -> None:
    """Next to `/drone/drci_follow`, `drci_follow` may be common values or a second vehicle."""
    if not node.namespace or section.name != node.name:
        return
    for other in sections:
        if _get_absolute_name(other) != node.full_name:
            continue
        for name, value in section.values.items():
            if name not in other.values:
                raise SettingError(
                    f"{value.origin}: {name} in section {node.name} is ambiguous, because "
                    f"{node.full_name} has its own section. Rename the section to "
                    f"{WILDCARD_KEY}/{node.name} for every namespace, or to /{node.name} for the "
                    "root namespace only"
                )


def _check_unmatched_section(
    section: Section,
    sections: Sequence[Section],
    nodes: Sequence[NodeIdentity],
    warn: WarningCallback,
) -> None:
    name = _get_node_name(section)
    if name in DEFAULT_NODE_TYPES:
        candidates = [node for node in nodes if node.node_type == DEFAULT_NODE_TYPES[name]]
    else:
        candidates = _find_intended_nodes(section, nodes)
    is_misspelt = _is_misspelt_node_name(name) or (name in MISTAKEN_NODE_NAMES and candidates)
    if not candidates and not is_misspelt:
        return
    description = f"{section.origin}: section {format_name(section.name)} matches no node"
    nearest_name = find_nearest_name(name, [node.name for node in candidates] or DEFAULT_NODE_TYPES)
    if is_misspelt:
        raise SettingError(f"{description}; the nearest valid name is {nearest_name}")
    node = next(node for node in candidates if node.name == nearest_name)
    if not _is_for_other_node(section, sections, node):
        raise SettingError(
            f"{description}; the nearest valid name is {node.full_name}. "
            f"If it is for another node, also add a section {node.full_name}"
        )
    warn(f"{description} here; it is left to another vehicle or a renamed node")


def _is_misspelt_node_name(name: str) -> bool:
    """True for `drci_folow`, and false for a renamed `drci_tracker_front`."""
    if name.startswith(tuple(DEFAULT_NODE_TYPES)):
        return False
    prefix, stem = name[:4], name[4:].lstrip("_-")
    return bool(
        find_nearest_name(prefix, ["drci"], 0.75)
        and find_nearest_name(stem, NODE_SETTINGS, MIN_MISSPELLING_SIMILARITY)
    )


def _find_intended_nodes(section: Section, nodes: Sequence[NodeIdentity]) -> list[NodeIdentity]:
    """Returns the nodes that have the section's parameters, unless it suits another package."""
    name = _get_node_name(section).lower()
    is_similar = _is_wildcard(section) or name.startswith("drci") or _is_similar_name(name, nodes)
    parameter_names = _get_drci_names(section)
    # A parameter name of one word, such as `model`, is common in other packages.
    is_specific = parameter_names == set(section.values) - set(ROS_PARAMETERS) and any(
        "_" in parameter_name for parameter_name in parameter_names - THIRD_PARTY_PARAMETER_NAMES
    )
    if not (is_similar or is_specific):
        return []
    return [node for node in nodes if parameter_names & set(get_parameter_specs(node.node_type))]


def _is_similar_name(name: str, nodes: Sequence[NodeIdentity]) -> bool:
    """Whether `name` resembles that of a node, of a process or of the nodes' namespace."""
    names = [*NODE_SETTINGS, "flight", "perception", *(node.name for node in nodes)]
    names += [part.lower() for node in nodes for part in node.namespace.split("/")]
    return bool(find_nearest_name(name.removesuffix("_node"), names, MIN_MISSPELLING_SIMILARITY))


def _get_drci_names(section: Section) -> set[str]:
    """Returns the section's drci_ros parameters, or none if most are another package's."""
    names = set(section.values) - set(ROS_PARAMETERS)
    drci_names = names & set(list_parameter_names(NODE_SETTINGS))
    if _get_node_name(section).startswith(THIRD_PARTY_NODE_NAMES) or _is_wildcard(section):
        drci_names -= THIRD_PARTY_PARAMETER_NAMES
    return drci_names if 2 * len(drci_names) >= len(names) else set()


def _is_for_other_node(section: Section, sections: Sequence[Section], node: NodeIdentity) -> bool:
    """Whether the file shows that it distinguishes `node` from the node of `section`."""
    if _get_node_name(section) != node.name and not _is_wildcard(section):
        return any(_matches_node(other, node) and not _is_wildcard(other) for other in sections)
    vehicle_sections = [other for other in sections if _is_in_literal_namespace(other, node)]
    if _is_misspelt_namespace(_get_namespace(section), node.namespace):
        return _get_node_name(section) in map(_get_node_name, vehicle_sections)
    return bool(vehicle_sections)


def _is_misspelt_namespace(namespace: str, valid_namespace: str) -> bool:
    """Next to `/drone1`, `/drone2` is another vehicle, but `/dorne1` is a typing error."""
    stems = {re.sub(r"(\d+|_.)$", "", name) for name in (namespace, valid_namespace)}
    return len(stems) > 1 and bool(
        find_nearest_name(namespace, [valid_namespace], MIN_MISSPELLING_SIMILARITY)
    )


def _matches_node(section: Section, node: NodeIdentity) -> bool:
    """Follows ROS, except that a name with no slash matches in every namespace."""
    pattern = re.escape(_get_absolute_name(section))
    pattern = pattern.replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
    return section.name == node.name or bool(re.fullmatch(pattern, node.full_name))


def _is_in_literal_namespace(section: Section, node: NodeIdentity) -> bool:
    return section.name not in ("**", WILDCARD_KEY) and _get_namespace(section) == node.namespace


def _is_wildcard(section: Section) -> bool:
    return _get_node_name(section) in ("*", "**")


def _get_absolute_name(section: Section) -> str:
    return "/" + section.name.removeprefix("/")


def _get_namespace(section: Section) -> str:
    return _get_absolute_name(section).rpartition("/")[0]


def _get_node_name(section: Section) -> str:
    return section.name.rpartition("/")[2]
