"""Run-time changes of a node's settings, through ROS's parameter services. See docs/tuning.md."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rcl_interfaces.msg import ParameterEvent, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from drci_ros.core.errors import SettingError
from drci_ros.core.settings import Settings, SettingsT
from drci_ros.nodes.common.endpoints import create_publisher, create_subscription
from drci_ros.nodes.common.follow_state_reader import FollowStateReader
from drci_ros.nodes.common.parameters import read_settings
from drci_ros.nodes.launch.change_journal import get_change_journal
from drci_ros.nodes.launch.values import (
    ROS_PARAMETERS,
    explain_unknown_parameter,
    get_parameter_specs,
)
from drci_ros.ros import topics


class _Update(NamedTuple):
    """A validated change of one node.

    Attributes:
        settings: The new instance of each class that changes.
        parameters: The new values, converted to the types of their settings.
    """

    settings: list[Settings]
    parameters: list[Parameter]


class TunableNode(Node):  # type: ignore[misc]
    """A node that applies each request completely or not at all, between two other callbacks.

    Args:
        node_type: A key of NODE_SETTINGS.
    """

    def __init__(self, node_type: str, *, reads_follow_state: bool = True) -> None:
        super().__init__(f"drci_{node_type}")
        self._node_type = node_type
        self._specs = {name: spec for name, (_, spec) in get_parameter_specs(node_type).items()}
        self._current_settings: dict[type[Settings], Settings] = {}
        self._settings_callbacks: dict[type[Settings], Callable[[Any], object]] = {}
        self._follow_state_reader = FollowStateReader(self) if reads_follow_state else None
        self._group: _SharedSettingsGroup | None = None
        if any(spec.is_shared for spec in self._specs.values()):
            self._group = _join_group(self)

    def watch_settings(
        self, settings_class: type[SettingsT], callback: Callable[[SettingsT], object]
    ) -> None:
        """Passes each changed instance of an already declared class to `callback`."""
        self._current_settings[settings_class] = read_settings(self, settings_class)
        self._settings_callbacks[settings_class] = callback

    def is_following_enabled(self) -> bool:
        """Whether safety limits may only be tightened."""
        return bool(self._follow_state_reader and self._follow_state_reader.is_enabled())

    def check_settings(self, settings: Settings) -> None:
        """A subclass raises SettingError for changed `settings` that conflict with another node."""

    def set_parameters_atomically(self, parameter_list: list[Parameter]) -> SetParametersResult:
        """Both of rclpy's set services call this.

        Its callbacks are not sufficient: on Humble, none can convert an integer to a float.
        """
        changes = {parameter.name: parameter.value for parameter in parameter_list}
        try:
            update = self._validate_changes(changes)
            shared_changes = self._select_shared_changes(changes)
            peers = self._group.nodes if self._group and shared_changes else []
            peer_updates = [
                (peer, peer._validate_shared_changes(changes)) for peer in peers if peer is not self
            ]
        except SettingError as error:
            self.get_logger().warning(f"refused a parameter change: {error}")
            return SetParametersResult(successful=False, reason=str(error))
        result = self._apply_update(update)
        if result.successful and self._group and shared_changes:
            for peer, peer_update in peer_updates:
                peer._apply_update(peer_update)
            self._group.publish_changes(self, self.get_parameters(list(shared_changes)))
        return result

    def _select_shared_changes(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: changes[name]
            for name, spec in self._specs.items()
            if spec.is_shared and name in changes
        }

    def _validate_shared_changes(self, changes: Mapping[str, Any]) -> _Update:
        """Ignores the other names, so that no other node can change a limit."""
        return self._validate_changes(self._select_shared_changes(changes))

    def _validate_changes(self, changes: Mapping[str, Any]) -> _Update:
        """Raises SettingError."""
        for name in changes:
            if not self.has_parameter(name):
                raise SettingError(explain_unknown_parameter(name, [self._node_type]))
            if name in self._specs and name not in ROS_PARAMETERS:
                self._specs[name].reject_read_only(name)
        values, changed_settings = dict(changes), []
        is_following = self.is_following_enabled()
        for current in self._current_settings.values():
            settings = current.apply_changes(changes, is_following=is_following)
            values |= {name: getattr(settings, name) for name in changes if hasattr(settings, name)}
            if settings != current:
                self.check_settings(settings)
                changed_settings.append(settings)
        parameters = [Parameter(name, value=value) for name, value in values.items()]
        return _Update(changed_settings, parameters)

    def _apply_update(self, update: _Update) -> SetParametersResult:
        """rclpy can still refuse a request that includes its own parameters."""
        descriptions = [
            f"{item.name} from {old_value} to {item.value}"
            for item in update.parameters
            if (old_value := self.get_parameter(item.name).value) != item.value
        ]
        result = super().set_parameters_atomically(update.parameters)
        if result.successful and update.settings:
            for settings in update.settings:
                self._current_settings[type(settings)] = settings
                self._settings_callbacks[type(settings)](settings)
            self.get_logger().info(f"changed {', '.join(descriptions)}")
            self._store_changes(update.parameters)
        return result

    def _store_changes(self, parameters: list[Parameter]) -> None:
        """Follows the callbacks, so that a restart does not repeat a change that raises."""
        changes = {item.name: item.value for item in parameters if item.name not in ROS_PARAMETERS}
        try:
            get_change_journal().append_changes(self._node_type, changes)
        except OSError as error:
            self.get_logger().warning(f"a restart would lose this change: {error}")


class _SharedSettingsGroup:
    """The nodes of this process that use one camera, and their link to those of other processes.

    It has its own topic, because on /parameter_events an adopted change looks like a new one.
    """

    def __init__(self, node: TunableNode) -> None:
        self.nodes: list[TunableNode] = []
        self._publisher = create_publisher(node, topics.SHARED_PARAMETERS)
        create_subscription(node, topics.SHARED_PARAMETERS, self._on_event)

    def publish_changes(self, node: TunableNode, parameters: list[Parameter]) -> None:
        event = ParameterEvent(
            stamp=node.get_clock().now().to_msg(),
            node=node.get_fully_qualified_name(),
            changed_parameters=[parameter.to_parameter_msg() for parameter in parameters],
        )
        self._publisher.publish(event)

    def _on_event(self, event: ParameterEvent) -> None:
        """Applies the changes of another process to all of `nodes`, or to none."""
        if any(node.get_fully_qualified_name() == event.node for node in self.nodes):
            return
        changes = {
            item.name: item.value.double_value
            for item in event.changed_parameters
            if item.value.type == Parameter.Type.DOUBLE.value
        }
        try:
            updates = [(node, node._validate_shared_changes(changes)) for node in self.nodes]
        except SettingError as error:
            logger = self.nodes[0].get_logger()
            logger.warning(f"refused a parameter change from {event.node}: {error}")
            return
        for node, update in updates:
            node._apply_update(update)


_groups: dict[str, _SharedSettingsGroup] = {}


def _join_group(node: TunableNode) -> _SharedSettingsGroup:
    topic_name = node.resolve_topic_name(topics.SHARED_PARAMETERS.name)
    if topic_name not in _groups:
        _groups[topic_name] = _SharedSettingsGroup(node)
    _groups[topic_name].nodes.append(node)
    return _groups[topic_name]
