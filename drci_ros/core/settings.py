"""Settings as frozen dataclasses, whose fields carry a description and the allowed values.

ROS parameters, launch arguments, command options and reference tables are generated from them.
"""

import reprlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from enum import Enum
from typing import Any, TypeVar

from drci_ros.core.errors import SettingError
from drci_ros.core.redaction import is_stream_address, redact_source

SettingsT = TypeVar("SettingsT", bound="Settings")


class Tuning(Enum):
    """How a setting can change while its node runs. The reference tables show the values."""

    READ_ONLY = "Read-only"
    ALWAYS = "Changeable"
    # For a value that affects safety in both directions, or that would move the aircraft.
    NOT_WHILE_FOLLOWING = "Not while following"
    # Safety limits. Any change is allowed while following is disabled.
    UPPER_LIMIT = "Only lower while following"
    LOWER_LIMIT = "Only higher while following"


@dataclass(frozen=True)
class SettingSpec:
    """A setting's description, and its inclusive `limits` or its `choices`.

    Attributes:
        redact: Set if the value may contain a credential. Returns the form that may be shown.
        is_shared: Whether a change on one node also applies to the other nodes with this setting.
    """

    description: str
    limits: tuple[float, float] | None
    choices: tuple[str, ...]
    redact: Callable[[str], str] | None = None
    tuning: Tuning = Tuning.READ_ONLY
    is_shared: bool = False

    def format_allowed_values(self) -> str:
        """Returns the limits or choices as text, or "" if the setting is unconstrained."""
        if self.limits:
            return f"{self.limits[0]:g} to {self.limits[1]:g}"
        return ", ".join(self.choices)

    def is_allowed(self, value: Any) -> bool:
        if self.limits:
            return bool(self.limits[0] <= value <= self.limits[1])
        return not self.choices or value in self.choices

    def reject_read_only(self, name: str) -> None:
        """Raises SettingError unless the setting can change at run time."""
        if self.tuning is Tuning.READ_ONLY:
            raise SettingError(f"{name} is read-only; restart the node to change it")

    def check_change_while_following(self, name: str, old_value: Any, new_value: Any) -> None:
        """Raises SettingError if the change requires that following is disabled."""
        if self.tuning is Tuning.NOT_WHILE_FOLLOWING and new_value != old_value:
            raise SettingError(f"{name} cannot change while following is enabled")
        if (self.tuning is Tuning.UPPER_LIMIT and new_value > old_value) or (
            self.tuning is Tuning.LOWER_LIMIT and new_value < old_value
        ):
            bound = "at most" if self.tuning is Tuning.UPPER_LIMIT else "at least"
            raise SettingError(
                f"{name} is a safety limit, and can only be tightened while following is enabled; "
                f"expected {bound} {old_value:g}, not {new_value:g}"
            )

    def reject_stream_address(self, name: str, value: object) -> None:
        """Raises SettingError for a URL or a pipeline in a setting whose value is not redacted."""
        if not self.redact and isinstance(value, str) and is_stream_address(value):
            raise SettingError(
                f"{name} does not accept a stream address ({redact_source(value)}), which belongs "
                f"in source. {name}: {self.description}"
            )


def define_setting(
    description: str,
    default: Any = MISSING,
    limits: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
    redact: Callable[[str], str] | None = None,
    *,
    tuning: Tuning = Tuning.READ_ONLY,
    is_shared: bool = False,
) -> Any:
    """Returns a field for a `Settings` dataclass."""
    spec = SettingSpec(description, limits, choices, redact, tuning, is_shared)
    return field(default=default, repr=not redact, metadata={"spec": spec})


@dataclass(frozen=True)
class Settings:
    """Base class that validates each `define_setting` field's type and value on construction."""

    @classmethod
    def get_specs(cls) -> Iterator[tuple[str, Any, SettingSpec]]:
        """Yields each setting's name, default value and spec."""
        for setting in fields(cls):
            yield setting.name, setting.default, setting.metadata["spec"]

    @classmethod
    def from_mapping(cls: type[SettingsT], values: Mapping[str, Any]) -> SettingsT:
        """Raises SettingError if a key or a value in `values` is invalid."""
        names = [setting.name for setting in fields(cls)]
        for name in values:
            if name not in names:
                raise SettingError(f"'{name}' is not one of {', '.join(names)}")
        return cls(**values)

    def apply_changes(
        self: SettingsT, changes: Mapping[str, Any], *, is_following: bool
    ) -> SettingsT:
        """Returns a copy with the run-time `changes`, and ignores the names of other classes.

        Raises:
            SettingError: A value is invalid, or its setting's `tuning` forbids the change.
        """
        specs, values = {}, {}
        for name, default, spec in self.get_specs():
            if name in changes:
                spec.reject_read_only(name)
                specs[name], values[name] = spec, _convert_number(changes[name], default)
        settings = replace(self, **values)
        if is_following:
            for name, spec in specs.items():
                spec.check_change_while_following(name, getattr(self, name), values[name])
        return settings

    def __post_init__(self) -> None:
        for setting in fields(self):
            name, spec = setting.name, setting.metadata["spec"]
            value = getattr(self, name)
            spec.reject_stream_address(name, value)
            allowed_types = (int, float) if setting.type is float else (setting.type,)
            if type(value) not in allowed_types:
                type_name = getattr(setting.type, "__name__", setting.type)
                is_private = spec.redact or is_stream_address(repr(value))
                shown = type(value).__name__ if is_private else reprlib.repr(value)
                raise SettingError(f"{name} must be of type {type_name}, not {shown}")
            if not spec.is_allowed(value):
                raise SettingError(f"{name} is {value!r}; expected {spec.format_allowed_values()}")


def _convert_number(value: Any, default: Any) -> Any:
    """Clients choose a number's type from its text, such as `5` or `5.0`."""
    if type(value) is int and type(default) is float:
        return float(value)
    if type(value) is float and type(default) is int and value.is_integer():
        return int(value)
    return value
