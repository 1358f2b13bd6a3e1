"""Runs the `drci` command in the test's process."""

import json

from click.testing import CliRunner

from drci_ros.cli.main import main


def invoke_cli(*arguments):
    """Returns click's Result, regardless of the exit code."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_cli(*arguments):
    """Asserts that the command succeeds, and returns its output."""
    result = invoke_cli(*arguments)
    assert result.exit_code == 0, result.output
    return result.output


def run_cli_expecting_error(*arguments):
    """Asserts that the command fails, and returns its output."""
    result = invoke_cli(*arguments)
    assert result.exit_code != 0, result.output
    return result.output


def read_results(output_directory):
    return json.loads((output_directory / "results.json").read_text())
