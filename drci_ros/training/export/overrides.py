"""Parses the tracking settings that `drci export --set NAME=VALUE` overrides."""

import difflib
import reprlib
from collections.abc import Iterable
from dataclasses import fields

from drci_ros.core.errors import SettingError
from drci_ros.inference.tracking_settings import get_settings_class


def parse_tracking_overrides(assignments: Iterable[str], network_name: str) -> dict[str, float]:
    """Returns the validated values of NAME=VALUE `assignments`. The last value of a name applies.

    Raises:
        SettingError: If an assignment is malformed, the network has no setting of that name, or
            the value has the wrong type or is out of range.
    """
    settings_class = get_settings_class(network_name)
    value_types = {field.name: field.type for field in fields(settings_class)}
    overrides = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise SettingError(f"invalid override {reprlib.repr(assignment)}; expected NAME=VALUE")
        if name not in value_types:
            (nearest_name,) = difflib.get_close_matches(name.lower(), value_types, n=1, cutoff=0)
            raise SettingError(
                f"the `{network_name}` network has no tracking setting {reprlib.repr(name)}; "
                f"the nearest valid setting is '{nearest_name}'"
            )
        overrides[name] = _parse_number(name, text, is_integer=value_types[name] is int)
    settings_class.from_mapping(overrides)  # Checks the ranges.
    return overrides


def _parse_number(name: str, text: str, *, is_integer: bool) -> float:
    try:
        return int(text) if is_integer else float(text)
    except ValueError as error:
        expected = "an integer" if is_integer else "a number"
        raise SettingError(f"{name} must be {expected}, not {reprlib.repr(text)}") from error
