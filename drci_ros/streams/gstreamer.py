"""Runs a GStreamer pipeline as a child process, which sends raw frames over a Unix socket."""

import json
import os
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from drci_ros.streams import gstreamer_process

# The kernel kills the pipeline when the thread that started it ends, even by SIGKILL.
PARENT_DEATH_COMMAND = ("setpriv", "--pdeathsig", "KILL")
# A struct timeval of 0.1 s. FFmpeg checks its timeout only when a read returns.
RECEIVE_TIMEOUT = struct.pack("ll", 0, 100_000)
SEND_BUFFER_BYTES = 2**22
MAX_OUTPUT_LINE_BYTES = 2**16
# The line of GStreamer's source code that raised an error.
IGNORED_LINE_PATTERN = re.compile(r"^\S+\(\d+\): ")


@contextmanager
def run_pipeline(pipeline: list[str], on_error: Callable[[str], None]) -> Iterator[socket.socket]:
    """Yields the socket from which to read Matroska. Raises OSError.

    Args:
        pipeline: The words of the description, which ends in an `fdsink`.
        on_error: Receives each line of the pipeline's errors and warnings, on another thread, and
            all of them by the end of the context.
    """
    receiver, sender = socket.socketpair()
    with receiver:
        with sender:
            receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, RECEIVE_TIMEOUT)
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
            description = json.dumps([*pipeline, f"fd={sender.fileno()}"]).encode()
            process = subprocess.Popen(
                [*PARENT_DEATH_COMMAND, sys.executable, "-I", "-S", gstreamer_process.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # GST_DEBUG prints credentials in any encoding.
                pass_fds=[sender.fileno()],
                start_new_session=True,  # Ctrl-C must not end it before the node.
            )
        with process:
            thread = threading.Thread(target=_read_output, args=[process, on_error], daemon=True)
            thread.start()
            try:
                assert process.stdin
                with process.stdin:
                    process.stdin.write(description)
                yield receiver
            finally:
                os.killpg(process.pid, signal.SIGKILL)
                thread.join()


def _read_output(process: "subprocess.Popen[bytes]", on_error: Callable[[str], None]) -> None:
    assert process.stdout
    while data := process.stdout.readline(MAX_OUTPUT_LINE_BYTES):
        line = data.decode(errors="replace").strip()
        if not IGNORED_LINE_PATTERN.search(line):
            on_error(line)
