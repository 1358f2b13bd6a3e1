"""Starts and stops mock network cameras on the loopback interface."""

import os
import socket
import subprocess
from pathlib import Path

from support.mocks import gstreamer_camera

H264_ENCODER = "x264enc tune=zerolatency speed-preset=ultrafast key-int-max=10 threads=1"
RTP_PIPELINE = f"{H264_ENCODER} ! rtph264pay config-interval=-1"
H265_RTP_PIPELINE = (
    "x265enc tune=zerolatency speed-preset=ultrafast key-int-max=10 log-level=none "
    "option-string=pools=none ! rtph265pay config-interval=-1"
)
MPEG_TS_PIPELINE = f"{H264_ENCODER} ! mpegtsmux alignment=7"


def find_free_port(socket_type=socket.SOCK_STREAM):
    with socket.socket(type=socket_type) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def find_udp_addresses(port):
    """Returns the IPv4 addresses, in the kernel's hexadecimal, that are bound with `port`."""
    addresses = [line.split()[1] for line in Path("/proc/net/udp").read_text().splitlines()]
    return [address[:8] for address in addresses if address.endswith(f":{port:04X}")]


class StreamHarness:
    """Runs each camera as a subprocess, which it returns, until `close`."""

    def __init__(self, directory):
        self._directory = directory
        self._processes = []

    def serve_rtsp(self, images, port, *credentials, pipeline=RTP_PIPELINE):
        return self._start_camera(images, pipeline, port, *credentials)

    def send_udp(self, images, port, pipeline):
        sink = f"udpsink host=127.0.0.1 port={port} sync=false"
        return self._start_camera(images, f"{pipeline} ! {sink}")

    def close(self):
        for process in self._processes:
            process.kill()
            process.communicate()

    def _start_camera(self, images, *arguments):
        frames_path = self._directory / f"frames{len(self._processes)}"
        frames_path.write_bytes(b"".join(image[..., 2].tobytes() for image in images))
        height, width, _ = images[0].shape
        script = gstreamer_camera.__file__
        command = ["/usr/bin/python3", "-I", script, frames_path, width, height, *arguments]
        # The system Python must not load this environment's shared libraries.
        environment = {key: value for key, value in os.environ.items() if key != "LD_LIBRARY_PATH"}
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=environment)
        self._processes.append(process)
        assert process.stdout.readline() == b"ready\n", "no GStreamer; run scripts/setup --test"
        return process
