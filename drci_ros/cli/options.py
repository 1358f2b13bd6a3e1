"""Options that several commands share, and options generated from settings dataclasses."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from drci_ros.core.settings import Settings, SettingsT

CommandT = TypeVar("CommandT", bound=Callable[..., Any])

PATH_TYPE = click.Path(path_type=Path)

recipe_override_option = click.option(
    "--set",
    "overrides",
    multiple=True,
    metavar="SECTION.NAME=VALUE",
    help="Override a setting of the recipe. May be repeated.",
)
bag_argument = click.argument("bag", nargs=-1, required=True, type=PATH_TYPE)
benchmark_option = click.option(
    "--benchmark",
    default="",
    metavar="NAME",
    help="The benchmark to use, if the directory contains several.",
)
data_directory_option = click.option(
    "--data",
    type=PATH_TYPE,
    default=".",
    help="The base directory of the recipe's data paths.  [default: the working directory]",
)
baseline_trackers_option = click.option(
    "--peers",
    type=PATH_TYPE,
    help="Also run the baseline trackers TrackerNano and TrackerVit, with the models in this "
    "directory.",
)


def add_starts_option(default: int) -> Callable[[CommandT], CommandT]:
    return click.option(
        "--starts",
        type=click.IntRange(1, 4),
        default=default,
        show_default=True,
        help="The number of runs on each sequence. The first is the standard one-pass evaluation.",
    )


def add_settings_options(settings_class: type[Settings]) -> Callable[[CommandT], CommandT]:
    """Returns a decorator that adds an option for each field. `settings_class` checks ranges."""

    def add_options(command: CommandT) -> CommandT:
        for name, default, spec in reversed(list(settings_class.get_specs())):
            command = click.option(
                f"--{name.replace('_', '-')}",
                default=default,
                is_flag=default is False,
                type=click.Choice(spec.choices, case_sensitive=False) if spec.choices else None,
                show_default=True,
                help=f"{spec.description}.",
            )(command)
        return command

    return add_options


def build_settings(settings_class: type[SettingsT], option_values: Mapping[str, Any]) -> SettingsT:
    """Constructs `settings_class` from the options that `add_settings_options` added for it."""
    names = (name for name, _, _ in settings_class.get_specs())
    return settings_class(**{name: option_values[name] for name in names})
