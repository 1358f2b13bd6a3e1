"""Builds the launch files' descriptions."""

import inspect
import time
from collections.abc import Callable
from pathlib import Path

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    Shutdown,
    TimerAction,
)
from launch.events.process import ProcessExited
from launch.logging import get_logger
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node

from drci_ros.nodes.launch.arguments import list_arguments
from drci_ros.nodes.launch.parameter_files import WILDCARD_KEY, Section, read_parameter_file
from drci_ros.nodes.launch.processes import ParentScope, describe_processes
from drci_ros.nodes.launch.restart_policy import RestartPolicy, describe_exit
from drci_ros.nodes.launch.ros_arguments import build_parameter_arguments
from drci_ros.nodes.launch.shared_memory import (
    PORT_RESERVATION_SECONDS,
    delete_orphaned_segments,
    reserve_orphaned_ports,
)
from drci_ros.nodes.launch.values import RawValue

# `launch` itself reads these arguments, and `ros2 launch --launch-prefix` adds the first two.
LAUNCH_SYSTEM_ARGUMENTS = (
    "launch-prefix",
    "launch-prefix-filter",
    "sigterm_timeout",
    "sigkill_timeout",
    "emulate_tty",
)


def build_launch_description(configuration: str) -> LaunchDescription:
    """Declares the arguments of a key of CONFIGURATION_NODES, and starts its processes."""
    arguments = list_arguments(configuration)

    def create_actions(context: LaunchContext) -> list[Action]:
        warn = get_logger("drci").warning
        values = context.launch_configurations
        visible_names = [argument.name for argument in arguments if argument.name in values]
        # A description that is embedded without an include shares its parent's arguments.
        passed_names = _list_passed_names(description, context)
        if passed_names is None:
            passed_names = visible_names
        if ignored_names := [name for name in visible_names if name not in passed_names]:
            warn(f"not passed to the include, so not used by drci_ros: {', '.join(ignored_names)}")
        passed_values = {
            name: values[name] for name in passed_names if name not in LAUNCH_SYSTEM_ARGUMENTS
        }
        parent = _read_parent_scope(context)
        processes = describe_processes(configuration, passed_values, parent, warn)
        # The parent's parameters are already resolved. The enclosing group restores them.
        values.pop("global_params", None)
        # No `name`: launch_ros would give that name to every node of the process.
        return [
            Node(
                package="drci_ros",
                executable=f"drci_{process.name}",
                arguments=process.build_own_arguments(),
                ros_arguments=build_parameter_arguments(process.parameters),
                namespace=process.namespace,
                remappings=list(process.remappings),
                output="screen",
                on_exit=(
                    Shutdown(reason="a node exited")
                    if configuration == "replay"
                    else _create_restart_handler(process.name, dict(context.environment))
                ),
            )
            for process in processes
        ]

    # The declarations serve `--show-args`. They come last and in a scope, so that their defaults
    # neither count as given nor reach the parent.
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, default, text in arguments
    ]
    description = LaunchDescription(
        [GroupAction([OpaqueFunction(function=create_actions), *declarations])]
    )
    return description


def _create_restart_handler(
    name: str, environment: dict[str, str]
) -> Callable[[ProcessExited, LaunchContext], Action | None]:
    """launch's `respawn` would also repeat a failed start, and has no backoff."""
    policy = RestartPolicy(name, time.monotonic())

    def handle_exit(event: ProcessExited, context: LaunchContext) -> Action | None:
        delay_seconds = policy.schedule_restart(event.returncode, time.monotonic())
        if delay_seconds is None or context.is_shutdown:
            return None
        exit_text = describe_exit(name, event.returncode)
        get_logger("drci").warning(f"{exit_text}; restarting it in {delay_seconds:g} s")
        context.asyncio_loop.call_later(PORT_RESERVATION_SECONDS, reserve_orphaned_ports().close)
        delete_orphaned_segments()
        # Not a new Node, because the scope with the parent's remappings has ended. The command
        # already has any launch-prefix.
        process = ExecuteProcess(
            cmd=event.cmd,
            name=f"drci_{name}",
            prefix="",
            env=environment,
            output="screen",
            on_exit=handle_exit,
        )
        return TimerAction(period=delay_seconds, actions=[process])

    return handle_exit


def _list_passed_names(description: LaunchDescription, context: LaunchContext) -> list[str] | None:
    """Returns the argument names of the action that includes `description`, if there is one.

    `launch` merges them with all arguments of the parent files, and has no API that separates
    them. It visits actions recursively, so the including action is on the call stack.
    """
    for frame_info in inspect.stack(context=0):
        for value in list(frame_info.frame.f_locals.values()):
            if (
                isinstance(value, IncludeLaunchDescription)
                and description in value.get_sub_entities()
            ):
                return [
                    perform_substitutions(context, normalize_to_list_of_substitutions(name))
                    for name, _ in value.launch_arguments
                ]
    return None


def _read_parent_scope(context: LaunchContext) -> ParentScope:
    """Reads the effects of PushRosNamespace, SetRemap, SetParameter and SetParametersFromFile."""
    values = context.launch_configurations
    sources = []
    for entry in values.get("global_params", ()):
        if isinstance(entry, tuple):
            name, value = entry
            text = None if isinstance(value, list | tuple) else str(value)
            origin = "SetParameter"
            sources.append([Section(WILDCARD_KEY, {name: RawValue(text, origin)}, origin)])
        else:
            sources.append(read_parameter_file(Path(entry)))
    return ParentScope(values.get("ros_namespace", ""), values.get("ros_remaps", ()), sources)
