"""The entry point of the `drci` command."""

import re
from collections import UserDict
from pkgutil import resolve_name
from typing import Any

import click

from drci_ros.core.errors import DrciError
from drci_ros.core.redaction import is_stream_address, redact_source
from drci_ros.core.signals import exit_on_signals

COMMAND_PATHS = {
    "bench": "bench:bench",
    "demo": "demo:demo",
    "eval": "eval:evaluate",
    "export": "export:export",
    "finetune": "finetune:finetune",
    "inspect": "inspect:inspect",
    "replay": "replay:replay",
    "run": "run:run",
    "to-bag": "to_bag:to_bag",
    "to-clip": "to_clip:to_clip",
    "track": "track:track",
    "train": "train:train",
    "train-click": "train_click:train_click",
}


class _LazyCommands(UserDict[str, Any]):
    """Imports a command when it is used, so that it does not load the libraries of the others."""

    def __getitem__(self, name: str) -> Any:
        return resolve_name(f"{__package__}.{self.data[name]}")


class _ErrorReportingGroup(click.Group):
    """Reports a DrciError or an OSError as its message and exit status 1, with no traceback."""

    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        # Messages and result files quote arguments. `run` checks its own assignments.
        for number, argument in enumerate(arguments, start=1):
            is_assignment = arguments[0] == "run" and not argument.startswith("-")
            value = re.sub(r"^[\w.-]+:?=", "", argument)
            if is_stream_address(value) and not is_assignment:
                raise click.UsageError(
                    f"argument {number} is a stream address ({redact_source(value)}), not a "
                    "file; to track a live stream, use `drci run tracker source:=ADDRESS`",
                    context,
                )
        # Click and `drci run` would use the last value, as if the first target had not been given.
        names = [re.split(r"(?<=:=)|(?<!:)=", argument)[0] for argument in arguments]
        for name in ("--box", "--point", "--selections", "box:=", "point:="):
            if (count := names.count(name)) > 1:
                raise click.UsageError(
                    f"{name} is given {count} times, but there is one target at a time; run the "
                    "command once for each target",
                    context,
                )
        return super().parse_args(context, arguments)

    def invoke(self, context: click.Context) -> Any:
        try:
            with exit_on_signals():
                return super().invoke(context)
        except BrokenPipeError:
            raise
        except (DrciError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_ErrorReportingGroup, commands=_LazyCommands(COMMAND_PATHS))
@click.version_option(package_name="drci_ros")
def main() -> None:
    """Mark any object once, and keep it in view."""
