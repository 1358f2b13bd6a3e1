"""Runs nodes as a process: arguments, environment, signal handling and exit status."""

import argparse
import gc
import os
import signal
import stat
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.logging import get_logger
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from drci_ros.core.allocator import configure_allocator, release_free_memory
from drci_ros.core.errors import DrciError, SettingError
from drci_ros.core.redaction import is_stream_address, redact_message
from drci_ros.nodes.common.bus import get_bus
from drci_ros.nodes.common.control_timer import ControlTimer
from drci_ros.nodes.common.discovery import defer_new_threads, start_readiness_report
from drci_ros.nodes.common.event_loop import get_event_loop
from drci_ros.nodes.common.process_link import join_process_group
from drci_ros.nodes.common.settings import NODE_SETTINGS
from drci_ros.nodes.common.simulation_guard import get_simulation_guard
from drci_ros.nodes.launch.change_journal import JOURNAL_OPTION, get_change_journal
from drci_ros.nodes.launch.data_origin import DataOrigin, classify_nodes
from drci_ros.nodes.launch.restart_policy import CRASH_EXIT_STATUS
from drci_ros.nodes.launch.ros_arguments import (
    CommandLine,
    build_parameter_arguments,
    identify_node,
    resolve_parameters,
    split_command_line,
)
from drci_ros.nodes.launch.values import format_name

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# A publisher from outside the group is noticed within this time.
SOURCE_POLL_PERIOD_SECONDS = 0.5
DESTROY_TIMEOUT_SECONDS = 5

NodeFactory = Callable[[], Node]


class NodeFinished(Exception):  # noqa: N818
    """Raised by a node that has no more work. A process of one node then exits with status 0."""


def run_node(
    node_class: type[Node], environment: dict[str, str], process_name: str | None = None
) -> int:
    """Runs a process of one node, whose type is `camera` for `CameraNode`. See `run_nodes`."""
    node_type = node_class.__name__.removesuffix("Node").lower()
    return run_nodes({node_type: node_class}, lambda _: environment, process_name)


def run_nodes(
    factories: Mapping[str, NodeFactory],
    get_environment: Callable[[list[str]], dict[str, str]],
    process_name: str | None,
) -> int:
    """Runs the nodes until a stop signal, and returns the exit status.

    Args:
        factories: By node type, which `--nodes` selects from. The nodes are created in this order,
            and destroyed in the reverse order.
        get_environment: Returns the variables that configure DDS for the selected nodes.
        process_name: This process's name in a group; None if it cannot join one.
    """
    loop = get_event_loop()
    for signal_number in STOP_SIGNALS:
        loop.add_signal_handler(signal_number, loop.stop)
    configure_allocator()
    _unblock_output()
    try:
        command_line = split_command_line(sys.argv[1:])
        options = _parse_arguments(command_line.own_arguments, list(factories), process_name)
        node_names, group_id = options.nodes, options.group
        ros_arguments = [*command_line.ros_arguments, *_configure_nodes(command_line, options)]
        os.environ.update(get_environment(node_names))
        # rclpy's own handlers would shut the context down in the middle of a callback.
        rclpy.init(
            args=[sys.argv[0], "--ros-args", *ros_arguments],
            signal_handler_options=SignalHandlerOptions.NO,
        )
    except DrciError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    except RuntimeError as error:
        # rcl quotes the arguments that it does not know.
        cause = redact_message(str(error), filter(is_stream_address, sys.argv))
        print(f"Error: bad ROS arguments: {cause}", file=sys.stderr)
        return 1
    try:
        if group_id and process_name:
            _join_group(group_id, process_name)
        return _spin_nodes([factory for name, factory in factories.items() if name in node_names])
    except DrciError as error:
        get_logger("drci").fatal(str(error))
        return 1
    finally:
        # Under `ros2 launch`, SIGINT arrives twice: from the terminal and from the launcher.
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, signal.SIG_IGN)
        rclpy.shutdown()


def _unblock_output() -> None:
    """Drops log lines while a terminal or pipe is stalled, which must not delay a stop command."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.isatty(descriptor) or stat.S_ISFIFO(os.fstat(descriptor).st_mode):
                # Reopened, because other processes share the inherited descriptor's flags.
                flags = os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY
                reopened = os.open(f"/proc/self/fd/{descriptor}", flags)
                os.dup2(reopened, descriptor)
                os.close(reopened)


def _configure_nodes(command_line: CommandLine, options: argparse.Namespace) -> list[str]:
    """Enables the simulation guard, and returns the ROS arguments for the nodes' parameters."""
    if not set(options.nodes) <= set(NODE_SETTINGS):
        # A benchmark's node declares its own parameters.
        return [word for option in command_line.parameter_options for word in option]
    nodes = [identify_node(node_type, command_line.remappings) for node_type in options.nodes]
    parameters = resolve_parameters(command_line, nodes, _print_warning)
    journal = get_change_journal()
    journal.path = options.change_journal
    changes_by_type = journal.read_changes()
    for node in nodes:
        if changes := changes_by_type.get(node.node_type):
            parameters[node] |= changes
            assignments = ", ".join(f"{name}:={value}" for name, value in changes.items())
            _print_warning(f"{node.name} keeps its run-time changes: {assignments}")
    origin = classify_nodes({node.node_type: values for node, values in parameters.items()})
    get_simulation_guard().enable(origin or options.origin)
    return build_parameter_arguments(parameters)


def _print_warning(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def _parse_arguments(
    arguments: list[str], node_names: list[str], process_name: str | None
) -> argparse.Namespace:
    """Returns `nodes` as a list, and the other options. Exits after a usage error."""
    parser = argparse.ArgumentParser(usage="%(prog)s [options] [--ros-args ...]")
    parser.set_defaults(nodes=",".join(node_names), group="")
    if len(node_names) > 1:
        parser.add_argument("--nodes", help="the nodes to run (default: %(default)s)")
    if process_name:
        parser.add_argument("--group", help="processes with the same id exchange data directly")
    parser.add_argument(
        "--origin", type=DataOrigin, help="real or simulated: the data of the whole launch"
    )
    parser.add_argument(
        JOURNAL_OPTION, type=Path, help="a file that keeps parameter changes for a restart"
    )
    options, unknown_arguments = parser.parse_known_args(arguments)
    if unknown_arguments:
        # argparse would print all of them, and one may contain a password.
        parser.error(f"unknown argument {format_name(unknown_arguments[0])}")
    selected_names = options.nodes.split(",")
    if not set(selected_names) <= set(node_names):
        parser.error(f"--nodes is {options.nodes!r}; expected some of {','.join(node_names)}")
    options.nodes = selected_names
    return options


def _join_group(group_id: str, process_name: str) -> None:
    try:
        join_process_group(group_id, process_name, get_bus())
    except OSError as error:
        raise SettingError(
            f"cannot be the {process_name} process of --group {group_id}: {error}"
        ) from error


def _spin_nodes(factories: Sequence[NodeFactory]) -> int:
    """Returns the exit status. Raises a constructor's exception, or a callback's DrciError."""
    loop, bus, executor = get_event_loop(), get_bus(), SingleThreadedExecutor()
    errors: list[BaseException] = []

    def handle_exception(_loop: object, context: dict[str, Any]) -> None:
        error = context.get("exception") or RuntimeError(context["message"])
        if not isinstance(error, NodeFinished):
            errors.append(error)
        if errors or len(factories) == 1:
            loop.stop()

    loop.set_exception_handler(handle_exception)
    # Nodes are also closed after an exception, so that they stop any motion that they command.
    with ExitStack() as stack:
        stack.callback(bus.send_last_samples)
        with defer_new_threads():
            for index, create_node in enumerate(factories):
                executor.add_node(node := create_node())
                stack.callback(Node.destroy_node if index else _destroy_last_node, node)
                # Not an override of destroy_node, which Kilted also calls after a failed __init__.
                if hasattr(node, "close"):
                    stack.callback(node.close)
                start_readiness_report(node)
        bus.update_sources()
        ControlTimer(SOURCE_POLL_PERIOD_SECONDS, bus.update_sources)
        # Later collections skip the imported modules, which would take tens of milliseconds.
        gc.collect()
        gc.freeze()
        release_free_memory()
        loop.run_with_executor(executor)
    if not errors:
        return 0
    if isinstance(errors[0], DrciError):
        raise errors[0]
    traceback.print_exception(errors[0])
    return CRASH_EXIT_STATUS


def _destroy_last_node(node: Node) -> None:
    """Ends the process by SIGALRM if destroying the node and the DDS participant hangs.

    Fast DDS can livelock here if a peer exits at the same time. It then holds the GIL, so no Python
    signal handler or thread could end the process.
    """
    signal.alarm(DESTROY_TIMEOUT_SECONDS)
    try:
        node.destroy_node()
    finally:
        signal.alarm(0)
