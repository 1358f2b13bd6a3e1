"""Guards for the deferred imports of optional dependencies, which only some commands need."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import click

from drci_ros.nodes import explain_import_error


@contextmanager
def guard_training_imports() -> Iterator[None]:
    """Converts a failed import in the block to an error that names the extra to install."""
    # The networks run many small operations. OpenMP's busy-waiting is slow on a loaded machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    try:
        yield
    except ModuleNotFoundError as error:
        extra = "distil" if error.name == "transformers" else "train"
        raise click.ClickException(
            f"this needs {error.name}; install drci_ros with its `{extra}` extra"
        ) from error


@contextmanager
def guard_optional_imports() -> Iterator[None]:
    """Converts a failed import in the block to an error that gives the pip command.

    A colcon build installs no dependencies, and rosdep has no keys for the bag libraries.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"this needs {error.name}; "
            "python3 -m pip install jinja2 mcap rosbags matplotlib aiohttp"
        ) from error


@contextmanager
def guard_ros_imports() -> Iterator[None]:
    """Converts a failed import of a ROS 2 package to an error that explains how to install it."""
    try:
        yield
    except ImportError as error:
        if explanation := explain_import_error(error):
            raise click.ClickException(explanation) from error
        raise
