"""The processes of a launch configuration on a live H.264 stream, which tests signal one by one."""

import json
import socket
import sys
from pathlib import Path

from support.harnesses.streams import RTP_PIPELINE, StreamHarness, find_free_port

from drci_ros.nodes.launch.processes import describe_processes
from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings

# The stream loops over so few frames that the same initial box is valid for each of them.
LOOP_FRAME_COUNT = 4


def write_params_file(directory, parameters):
    path = directory / "parameters.yaml"
    path.write_text(json.dumps({"/**": {"ros__parameters": parameters}}))
    return str(path)


def start_run(harness, configuration, **arguments):
    arguments["namespace"] = harness.namespace[1:]
    assignments = [f"{name}:={value}" for name, value in arguments.items()]
    harness.spawn_process([sys.executable, "-m", "drci_ros", "run", configuration, *assignments])


def find_child_pid(parent_pid, name):
    """Finds the process `name` of `drci run` or of a launch file."""
    for directory in Path("/proc").glob("[0-9]*"):
        try:
            is_child = f"\nPPid:\t{parent_pid}\n" in (directory / "status").read_text()
            words = (directory / "cmdline").read_text().split("\0") if is_child else []
        except OSError:
            continue
        if any(word.endswith((f"nodes.{name}", f"/drci_{name}")) for word in words):
            return int(directory.name)
    raise AssertionError(f"no {name} process")


class SceneStream:
    """Sends the start of the synthetic scene as H.264 over RTP.

    Attributes:
        box: The target, which the camera's motion does not affect, so it is never centred.
    """

    def __init__(self, directory):
        scene = SyntheticScene(SceneSettings(width=480, height=360))
        self._images = [scene.render_image(index) for index in range(LOOP_FRAME_COUNT)]
        self._port = find_free_port(socket.SOCK_DGRAM)
        self._streams = StreamHarness(directory)
        self.url = f"rtp://127.0.0.1:{self._port}"
        self.box = scene.get_target_box(LOOP_FRAME_COUNT // 2)
        self.start_sender()

    def start_sender(self):
        self.process = self._streams.send_udp(self._images, self._port, RTP_PIPELINE)

    def close(self):
        self._streams.close()


class NodePipeline:
    """Starts the processes of `configuration` with no supervisor, so that none is restarted."""

    def __init__(self, harness, configuration, parameters, **arguments):
        self._harness = harness
        arguments |= {
            "namespace": harness.namespace,
            "params_file": write_params_file(harness.output_directory, parameters),
        }
        self._commands = {
            process.name: process.build_command()
            for process in describe_processes(configuration, arguments)
        }
        self.processes = {}
        for name in self._commands:
            self.start_process(name)

    def start_process(self, name):
        self.processes[name] = self._harness.spawn_other_process(self._commands[name])
