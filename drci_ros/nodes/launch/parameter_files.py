"""Reads and writes ROS parameter files. Values are read as text, which `values` converts."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from drci_ros.core.errors import SettingError, TextError
from drci_ros.core.files import read_text
from drci_ros.core.redaction import redact_source
from drci_ros.core.yaml import compose_yaml
from drci_ros.nodes.launch.values import RawValue, find_nearest_name, format_name

PARAMETERS_KEY = "ros__parameters"
WILDCARD_KEY = "/**"
MIN_PARAMETERS_KEY_SIMILARITY = 0.6
MAX_FILE_BYTES = 2**20


class Section(NamedTuple):
    """The parameters under one `ros__parameters` key.

    Attributes:
        name: The keys above it, joined by slashes. It may be relative, and may have wildcards.
        origin: Locates the section for error messages.
    """

    name: str
    values: dict[str, RawValue]
    origin: str


def read_parameter_file(path: Path) -> list[Section]:
    """Raises SettingError. The message has no excerpt of the file, which may hold a password."""
    if not path.exists():
        # launch_ros would only log a warning, and the aircraft would fly with the defaults.
        raise SettingError(f"params_file {redact_source(str(path))} does not exist")
    try:
        # Editors insert tabs, which YAML forbids as indentation.
        documents = compose_yaml(read_text(path, MAX_FILE_BYTES).expandtabs())
    except (TextError, OSError) as error:
        raise SettingError(f"params_file {path}: {error}") from None
    if not documents:
        raise SettingError(f"params_file {path} is empty")
    sections = [
        section
        for document in documents
        for section in _walk_sections(document, (), f"params_file {path}")
    ]
    seen_keys = set()
    for section in sections:
        for name, value in section.values.items():
            if (section.name, name) in seen_keys:
                raise SettingError(f"{value.origin}: duplicate key {format_name(name)}")
            seen_keys.add((section.name, name))
    return sections


def write_parameter_file(parameters_by_node: Mapping[str, Mapping[str, object]]) -> Path:
    """Returns the path of an unlinked file.

    Unlike `-p name:=value`, it keeps passwords out of the command lines, which `launch` logs.
    """
    document = {name: {PARAMETERS_KEY: values} for name, values in parameters_by_node.items()}
    # JSON is a subset of YAML that quotes every string, so ROS preserves each value's type.
    return create_unlinked_file(os.fsencode(json.dumps(document, ensure_ascii=False)))


def create_unlinked_file(content: bytes = b"") -> Path:
    """The path is valid until this process exits, also after `exec`."""
    with tempfile.TemporaryFile() as file:
        file.write(content)
        descriptor = os.dup(file.fileno())
    os.set_inheritable(descriptor, True)
    return Path(f"/proc/{os.getpid()}/fd/{descriptor}")


def _walk_sections(node: Node, keys: tuple[str, ...], file_origin: str) -> Iterator[Section]:
    if not _is_mapping(node):
        origin = _format_origin(file_origin, node)
        for key in keys:
            if find_nearest_name(key, [PARAMETERS_KEY], MIN_PARAMETERS_KEY_SIMILARITY):
                raise SettingError(
                    f"{origin}: unknown key {format_name(key)}; "
                    f"the nearest valid name is {PARAMETERS_KEY}"
                )
        subject = format_name(keys[-1]) if keys else "the content"
        raise SettingError(f"{origin}: {subject} is not under a node's {PARAMETERS_KEY} key")
    for key, child, origin in _list_entries(node, file_origin):
        if key != PARAMETERS_KEY:
            yield from _walk_sections(child, (*keys, key), file_origin)
        elif keys and _is_mapping(child):
            name = "/".join(keys).replace("//", "/").rstrip("/")
            yield Section(name, dict(_walk_values(child, "", file_origin)), origin)
        else:
            raise SettingError(
                f"{origin}: {PARAMETERS_KEY} must be under a node's name or {WILDCARD_KEY}, "
                "and must contain `name: value` lines"
            )


def _walk_values(node: Node, prefix: str, file_origin: str) -> Iterator[tuple[str, RawValue]]:
    """Joins nested names with dots, as ROS does."""
    for key, child, origin in _list_entries(node, file_origin):
        if isinstance(child, MappingNode) and child.value:
            yield from _walk_values(child, f"{prefix}{key}.", file_origin)
        else:
            text = child.value if isinstance(child, ScalarNode) else None
            yield prefix + key, RawValue(text, origin)


def _list_entries(mapping: Node, file_origin: str) -> list[tuple[str, Node, str]]:
    """Returns each entry's key, value and origin. Raises SettingError for a duplicate key."""
    entries = {}
    for key, child in mapping.value:
        origin = _format_origin(file_origin, key)
        if not isinstance(key, ScalarNode):
            raise SettingError(f"{origin}: a key must be a name")
        if key.value in entries:
            raise SettingError(f"{origin}: duplicate key {format_name(key.value)}")
        entries[key.value] = key.value, child, origin
    return list(entries.values())


def _is_mapping(node: Node) -> bool:
    # A mapping whose entries are all commented out is an empty scalar.
    return isinstance(node, MappingNode) or node.value == ""


def _format_origin(file_origin: str, node: Node) -> str:
    return f"{file_origin}, line {node.start_mark.line + 1}"
