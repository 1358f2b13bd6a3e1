"""Runs the page of `drci track` in its own process, as a user does."""

import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

from support.harnesses.waiting import TIMEOUT_SECONDS, wait_until


@contextmanager
def run_file_page(directory, *arguments):
    """Yields the `process`, its `link`, and the functions `read_output` and `interrupt`."""
    log_path = directory / "terminal.log"
    command = [sys.executable, "-m", "drci_ros", "track", *map(str, arguments)]
    with (
        log_path.open("w") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as process,
    ):

        def find_link():
            assert process.poll() is None, log_path.read_text()
            return re.search(r"(http://\S+)\n", log_path.read_text())

        def interrupt():
            process.send_signal(signal.SIGINT)
            return process.wait(TIMEOUT_SECONDS)

        try:
            link = wait_until(find_link)[1]
            yield SimpleNamespace(
                process=process, link=link, read_output=log_path.read_text, interrupt=interrupt
            )
        finally:
            process.kill()
    assert "Traceback" not in log_path.read_text()
