"""Changes and reads parameters with the real `ros2 param`."""

import subprocess
import sys

import pytest
from support.harnesses.ros import get_node_environment

from drci_ros.nodes.launch.processes import describe_processes

pytestmark = pytest.mark.colcon

# The `ros2` executable itself is missing from the wheel that CI uses.
VERB_SCRIPT = """
import argparse, importlib, sys

name = sys.argv[1]
verb = getattr(importlib.import_module(f"ros2param.verb.{name}"), f"{name.title()}Verb")()
verb.add_arguments(parser := argparse.ArgumentParser(), "ros2 param")
sys.exit(verb.main(args=parser.parse_args(["--no-daemon", "--spin-time", "1", *sys.argv[2:]])))
"""


def run_verb(harness, verb, *arguments):
    """Returns the output. Retries, because without a daemon a verb can miss the node."""
    command = [sys.executable, "-c", VERB_SCRIPT, verb, f"{harness.namespace}/drci_gimbal"]

    def attempt_verb():
        result = subprocess.run(
            [*command, *arguments],
            capture_output=True,
            text=True,
            env=get_node_environment(),
            timeout=harness.timeout_seconds,
        )
        return "Node not found" not in result.stderr and result

    result = harness.wait_until(attempt_verb)
    return result.stdout or result.stderr


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("long_timeouts")
def test_set_get_describe_and_dump(harness, tmp_path):
    harness.spawn_node("gimbal")
    harness.wait_until(lambda: harness.get_status("drci_gimbal"))
    assert "successful" in run_verb(harness, "set", "gimbal_gain", "6")
    assert "is 21.0; expected 0.1 to 20" in run_verb(harness, "set", "gimbal_gain", "21")
    assert "Double value is: 6.0" in run_verb(harness, "get", "gimbal_gain")
    assert "Only lower while following" in run_verb(harness, "describe", "max_tilt")
    dump_path = tmp_path / "dump.yaml"
    dump_path.write_text(run_verb(harness, "dump"))
    arguments = {"namespace": harness.namespace, "params_file": str(dump_path)}
    _, flight = describe_processes("gimbal", arguments)
    assert next(iter(flight.parameters.values()))["gimbal_gain"] == 6
