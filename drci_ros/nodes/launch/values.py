"""Converts the text of an argument or of a parameter file to the types of the settings.

No error message contains the text, because any value may contain a password.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple

from drci_ros.core.errors import SettingError
from drci_ros.core.redaction import PIPELINE_NAME, REDACTED
from drci_ros.core.settings import SettingSpec
from drci_ros.nodes.common.settings import NODE_SETTINGS

TRUE_SPELLINGS = ("true", "1", "yes", "y", "on")
FALSE_SPELLINGS = ("false", "0", "no", "n", "off")
# The parameters that rclpy declares in every node, with their defaults and specs.
ROS_PARAMETERS = {
    "use_sim_time": (False, SettingSpec("true to use the time on /clock", None, ())),
    "start_type_description_service": (True, SettingSpec("ROS's own parameter", None, ())),
}
LAUNCH_OPTION_NAMES = ("params_file", "namespace", "record", "image_topic", "simulate")
# The origins of the values that are not from a file.
ARGUMENT_ORIGIN = "the launch arguments"
OPTION_ORIGIN = "-p"

WarningCallback = Callable[[str], object]


class RawValue(NamedTuple):
    """`text` is None for a list or a mapping. `origin` locates the value for error messages."""

    text: str | None
    origin: str


@cache
def get_parameter_specs(node_type: str) -> Mapping[str, tuple[Any, SettingSpec]]:
    """Returns the default and the spec of each parameter of a key of NODE_SETTINGS."""
    return ROS_PARAMETERS | {
        name: (default, spec)
        for settings_class in NODE_SETTINGS[node_type]
        for name, default, spec in settings_class.get_specs()
    }


def list_parameter_names(node_types: Iterable[str]) -> list[str]:
    names = (name for node_type in node_types for name in get_parameter_specs(node_type))
    return list(dict.fromkeys(names))


def find_nearest_name(name: str, valid_names: Iterable[str], min_similarity: float = 0) -> str:
    """Returns "" if no valid name has `min_similarity`."""
    return "".join(get_close_matches(name.lower(), list(valid_names), 1, min_similarity))


def format_name(name: str) -> str:
    """Truncates `name` at the first invalid character, after which it may be part of a value."""
    return re.sub(r"(?s)[^\w/*.-].*", "...", name)


def explain_unknown_parameter(name: str, node_types: Iterable[str]) -> str:
    """Returns why none of `node_types` accepts `name`, with the nearest valid name."""
    if owners := [f"drci_{owner}" for owner in NODE_SETTINGS if name in get_parameter_specs(owner)]:
        cause = f"{name} is a parameter of {' and '.join(owners)}"
    elif name in LAUNCH_OPTION_NAMES:
        cause = f"{name} is a launch argument, and not a parameter"
    else:
        cause = f"unknown parameter {format_name(name)}"
    nearest_name = find_nearest_name(name, list_parameter_names(node_types))
    return f"{cause}; the nearest valid name is {nearest_name}"


def convert_parameters(
    node_type: str, raw_values: Mapping[str, RawValue], warn: WarningCallback
) -> dict[str, Any]:
    """Converts and validates the parameters of one node. Raises SettingError."""
    specs = get_parameter_specs(node_type)
    values = {name: convert_value(name, value, *specs[name]) for name, value in raw_values.items()}
    # A settings class may also constrain combinations of values.
    for settings_class in NODE_SETTINGS[node_type]:
        names = [name for name, _, _ in settings_class.get_specs()]
        settings_class(**{name: values[name] for name in names if name in values})
    if values.get("mount_tilt") and values.get("mount") != "fixed":
        origin = raw_values["mount_tilt"].origin
        message = (
            f"{origin}: mount_tilt would have no effect, because the mount of drci_{node_type} "
            "is gimbal; set mount to fixed, or mount_tilt to 0"
        )
        if origin in (ARGUMENT_ORIGIN, OPTION_ORIGIN):
            raise SettingError(message)
        # One file can serve both mounts, if an argument selects the mount.
        warn(message)
        del values["mount_tilt"]
    return values


def convert_value(name: str, raw_value: RawValue, default: Any, spec: SettingSpec) -> Any:
    """Returns a value of the type of `default` that `spec` allows. Raises SettingError."""
    spec.reject_stream_address(name, raw_value.text)
    if spec.redact and raw_value.text in (REDACTED, PIPELINE_NAME):
        raise SettingError(
            f"{raw_value.origin}: {name} is a redacted value, as `ros2 param dump` writes it; "
            "replace it with the real value"
        )
    value = None if raw_value.text is None else _parse_text(raw_value.text, default, spec)
    if value is None or not spec.is_allowed(value):
        expected = f"{type(default).__name__} {spec.format_allowed_values()}".rstrip()
        if isinstance(default, bool):
            expected = "true or false"
        elif spec.choices:
            expected = spec.format_allowed_values()
        problem = "empty" if raw_value.text == "" else "invalid"
        raise SettingError(f"{raw_value.origin}: {problem} parameter {name}; expected {expected}")
    return value


def _parse_text(text: str, default: Any, spec: SettingSpec) -> Any:
    """Returns None if `text` does not have the type of `default`."""
    keyword = text.strip().lower()
    if isinstance(default, str):
        return keyword if spec.choices else text
    if isinstance(default, bool):
        return keyword in TRUE_SPELLINGS if keyword in TRUE_SPELLINGS + FALSE_SPELLINGS else None
    try:
        number = float.fromhex(keyword) if keyword.startswith("0x") else float(keyword)
    except (ValueError, OverflowError):
        return None
    if isinstance(default, int):
        return int(number) if number.is_integer() else None
    return number
