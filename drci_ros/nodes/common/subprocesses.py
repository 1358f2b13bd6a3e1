"""Runs nodes as child processes of a command that communicates with them over ROS."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import rclpy
from rclpy.signals import SignalHandlerOptions

from drci_ros.nodes.common.transport import get_transport_environment


@contextmanager
def open_ros_session(profile_name: str) -> Iterator[dict[str, str]]:
    """Initialises rclpy with the Fast DDS profile config/`profile_name`.

    Yields the unmodified environment, so that child processes select their own profiles.
    """
    original_environment = dict(os.environ)
    transport_environment = get_transport_environment(profile_name)
    os.environ.update(transport_environment)
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield original_environment
    finally:
        rclpy.shutdown()
        for variable in transport_environment:
            del os.environ[variable]


@contextmanager
def start_node_process(
    module_name: str,
    namespace: str,
    environment: Mapping[str, str],
    parameters: Mapping[str, object],
    log_level: str,
) -> Iterator["subprocess.Popen[bytes]"]:
    """Runs a node until the block ends.

    `module_name` is a module of `drci_ros.nodes`, such as "tracker", or a full dotted name.
    """
    if "." not in module_name:
        module_name = f"drci_ros.nodes.{module_name}"
    command = [sys.executable, "-m", module_name, "--ros-args"]
    command += ["-r", f"__ns:={namespace}", "--log-level", log_level]
    for name, value in parameters.items():
        # ROS parses values as YAML. JSON is a subset of YAML that quotes every string.
        command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    with subprocess.Popen(command, env=environment) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
