"""Declares ROS parameters from settings dataclasses."""

from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from drci_ros.core.settings import SettingSpec, SettingsT, Tuning


def read_settings(node: Node, settings_class: type[SettingsT]) -> SettingsT:
    """Returns the values at start-up, which `run_nodes` has already converted and validated."""
    overrides = node._parameter_overrides
    names = [name for name, _, _ in settings_class.get_specs() if name in overrides]
    return settings_class(**{name: overrides[name].value for name in names})


def declare_settings(node: Node, settings_class: type[SettingsT]) -> SettingsT:
    """Declares a parameter for each field, and returns the values.

    The parameter of a setting with `redact` has only the redacted value. A class with changeable
    settings also needs `TunableNode.watch_settings`.
    """
    settings = read_settings(node, settings_class)
    for name, default, spec in settings_class.get_specs():
        value = getattr(settings, name)
        public_value = spec.redact(value) if spec.redact else value
        descriptor = _build_descriptor(default, spec)
        node.declare_parameter(name, public_value, descriptor, ignore_override=True)
    return settings


def _build_descriptor(default: Any, spec: SettingSpec) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=spec.description,
        read_only=spec.tuning is Tuning.READ_ONLY,
        additional_constraints=spec.tuning.value,
    )
    if spec.choices:
        descriptor.additional_constraints += f"; one of {spec.format_allowed_values()}"
    if spec.limits and isinstance(default, float):
        low, high = map(float, spec.limits)
        descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    elif spec.limits:
        low, high = map(int, spec.limits)
        descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
    return descriptor
