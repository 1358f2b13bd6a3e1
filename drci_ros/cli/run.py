"""`drci run`: starts the processes of a launch file without `ros2 launch`."""

from collections.abc import Mapping
from importlib import import_module

import click

from drci_ros.cli.optional_imports import guard_ros_imports
from drci_ros.core.errors import SettingError
from drci_ros.nodes.launch.arguments import CONFIGURATION_NODES, list_arguments, parse_assignments
from drci_ros.nodes.launch.processes import describe_processes
from drci_ros.nodes.launch.supervisor import exec_supervisor

CONFIGURATION_METAVAR = "|".join(CONFIGURATION_NODES)


class _RunCommand(click.Command):
    """Lists the launch arguments in the help text, under the first configuration that has each."""

    def format_epilog(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        listed_names: set[str] = set()
        for configuration in CONFIGURATION_NODES:
            rows = [
                (f"{name}:=", f"{description} [default: {default}]" if default else description)
                for name, default, description in list_arguments(configuration)
                if name not in listed_names
            ]
            title = "Arguments of {}, in addition to those above" if listed_names else "Arguments"
            with formatter.section(title.format(configuration)):
                formatter.write_dl(rows)
            listed_names.update(argument.name for argument in list_arguments(configuration))


@click.command(cls=_RunCommand, no_args_is_help=True)
@click.argument("configuration", metavar=CONFIGURATION_METAVAR)
@click.argument("assignments", nargs=-1, metavar="[NAME:=VALUE]...")
def run(configuration: str, assignments: tuple[str, ...]) -> None:
    """Start the ROS 2 nodes, as the launch file of the same name does.

    `tracker` tracks a target, `gimbal` also keeps it centred, and `follow` also flies after it.
    `replay` plays a bag into the tracker. Every parameter is an argument, and overrides the file.
    """
    # click.Choice would print the invalid value, which may be a `source` with a password.
    if configuration not in CONFIGURATION_NODES:
        raise click.UsageError(
            f"the first argument must be one of {', '.join(CONFIGURATION_NODES)}"
        )
    try:
        arguments = parse_assignments(configuration, assignments)
    except SettingError as error:
        raise click.UsageError(str(error)) from None
    exec_configuration(configuration, arguments)


def exec_configuration(configuration: str, arguments: Mapping[str, str]) -> None:
    """Replaces this process with the supervisor of the nodes. Raises SettingError."""
    processes = describe_processes(
        configuration, arguments, warn=lambda text: click.echo(f"Warning: {text}", err=True)
    )
    # Checked here, so that the error is printed once and not by each process.
    with guard_ros_imports():
        import_module("rclpy")
    commands = {process.name: process.build_command() for process in processes}
    exec_supervisor(commands, can_restart=configuration != "replay")
