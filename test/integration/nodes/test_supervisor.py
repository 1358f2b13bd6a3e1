"""The signal handling and exit status of `drci run`'s supervisor, with stub child processes."""

import json
import os
import subprocess
import sys
from pathlib import Path
from signal import SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR1

import pytest
from support.harnesses.waiting import TIMEOUT_SECONDS, wait_until

from drci_ros.control.vehicle_state import VEHICLE_STATE_TIMEOUT_SECONDS
from drci_ros.nodes.launch import supervisor
from drci_ros.nodes.launch.restart_policy import (
    CRASH_EXIT_STATUS,
    STABLE_RUN_SECONDS,
    RestartPolicy,
)

PROCESS_NAMES = ("perception", "flight", "recorder")
# Exits with status 0 on SIGTERM, and with status 1 on SIGUSR1.
CHILD_SCRIPT = """
import os, signal, sys, time
name, signals = sys.argv[1], {signal.SIGTERM, signal.SIGUSR1}
assert not signal.pthread_sigmask(signal.SIG_BLOCK, signals)
os.write(1, f"{name} {os.getpid()}\\n".encode())
if signal.sigwait(signals) == signal.SIGUSR1:
    sys.exit(1)
time.sleep(0.1 if name == "flight" else 0)
os.write(1, f"{name}\\n".encode())
"""


class SupervisorRun:
    def __init__(self, log_path, prefix, can_restart):
        commands = {
            name: [sys.executable, "-S", "-c", CHILD_SCRIPT, name] for name in PROCESS_NAMES
        }
        arguments = json.dumps({"commands": commands, "can_restart": can_restart})
        self._log_path = log_path
        with log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", supervisor.__name__],
                env=os.environ | {supervisor.ARGUMENTS_VARIABLE: arguments},
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        rows = [self.process.stdout.readline().split() for _ in PROCESS_NAMES]
        self.pids = {name: int(pid) for name, pid in rows}

    @property
    def log(self):
        return self._log_path.read_text()

    def wait_for_exit(self):
        """Returns the names of the children that stopped cleanly, in order."""
        return self.process.communicate(timeout=TIMEOUT_SECONDS)[0].split()


@pytest.fixture
def start_supervisor(tmp_path):
    runs = []

    def start_supervisor(prefix=("env", "--default-signal=HUP"), can_restart=True):
        runs.append(SupervisorRun(tmp_path / "log", prefix, can_restart))
        return runs[-1]

    yield start_supervisor
    for run in runs:
        run.process.kill()
        run.process.wait()


@pytest.mark.parametrize("signal_number", [SIGINT, SIGTERM, SIGHUP])
def test_stop_signal_stops_flight_first_and_the_recorder_last(start_supervisor, signal_number):
    run = start_supervisor()
    # A terminal signals the whole process group.
    os.killpg(run.process.pid, signal_number)
    assert run.wait_for_exit() == ["flight", "perception", "recorder"]
    assert (run.process.returncode, run.log) == (0, "")


def test_supervisor_does_not_load_numpy(start_supervisor):
    mapped_files = Path(f"/proc/{start_supervisor().process.pid}/maps").read_text()
    assert "libc" in mapped_files
    assert "numpy" not in mapped_files


def test_children_stop_when_the_supervisor_is_killed(start_supervisor):
    run = start_supervisor()
    run.process.kill()
    assert sorted(run.wait_for_exit()) == sorted(PROCESS_NAMES)


@pytest.mark.parametrize(
    ("signal_number", "expected_status", "expected_log"),
    [
        (SIGUSR1, 1, "Error: the perception process exited with status 1\n"),
        (SIGKILL, 1, "Error: the perception process was ended by signal 9 (Killed)\n"),
        (SIGTERM, 0, ""),
    ],
)
def test_exit_of_one_process_stops_the_others(
    start_supervisor, signal_number, expected_status, expected_log
):
    # As in a replay. Only SIGKILL would otherwise cause a restart.
    run = start_supervisor(can_restart=signal_number != SIGKILL)
    os.kill(run.pids["perception"], signal_number)
    assert run.wait_for_exit()[-2:] == ["flight", "recorder"]
    assert (run.process.returncode, run.log) == (expected_status, expected_log)


def test_recorder_failure_and_sighup_under_nohup_stop_nothing(start_supervisor):
    run = start_supervisor(prefix=["nohup"])
    run.process.send_signal(SIGHUP)
    os.kill(run.pids["recorder"], SIGUSR1)
    wait_until(lambda: "the other processes continue without recording" in run.log)
    os.kill(run.pids["flight"], SIGUSR1)
    assert run.wait_for_exit() == ["perception"]
    assert "the flight process exited with status 1" in run.log


def test_killed_processes_are_restarted_until_a_stop_signal(start_supervisor):
    run = start_supervisor()
    for pid in run.pids.values():
        os.kill(pid, SIGKILL)
    new_pids = dict(run.process.stdout.readline().split() for _ in PROCESS_NAMES)
    assert set(new_pids) == set(PROCESS_NAMES)
    os.kill(int(new_pids["flight"]), SIGKILL)
    wait_until(
        lambda: "flight process was ended by signal 9 (Killed); restarting it in 2 s" in run.log
    )
    run.process.terminate()
    assert run.wait_for_exit()[-2:] == ["perception", "recorder"]
    assert run.process.returncode == 0


def test_restart_delay_doubles_up_to_a_limit_and_resets_after_a_stable_run():
    policy, now, delays = RestartPolicy("flight", 0), 0, []
    # After a crash, a failed start is retried too.
    for status in (CRASH_EXIT_STATUS, 1, -SIGKILL, 1, 1, 1, 1):
        delays.append(policy.schedule_restart(status, now))
        now += delays[-1] + 5
    assert delays == [1, 2, 4, 8, 16, 30, 30]
    assert policy.schedule_restart(-SIGKILL, now + STABLE_RUN_SECONDS) == 1


@pytest.mark.parametrize("name", ["mavros", "simulator"])
def test_vehicle_state_times_out_before_its_publisher_restarts(name):
    delay_seconds = RestartPolicy(name, 0).schedule_restart(-SIGKILL, 100)
    assert delay_seconds > VEHICLE_STATE_TIMEOUT_SECONDS + 0.5


def test_suspended_process_is_resumed_to_stop_cleanly(start_supervisor):
    run = start_supervisor()
    os.kill(run.pids["flight"], SIGSTOP)
    wait_until(lambda: "stopped" in Path(f"/proc/{run.pids['flight']}/status").read_text())
    run.process.terminate()
    assert run.wait_for_exit()[0] == "flight"


def test_process_that_ignores_sigterm_is_killed_after_the_timeout():
    script = (
        "import sys; from drci_ros.nodes.launch import supervisor; "
        "supervisor.STOP_TIMEOUT_SECONDS = 0.1; "
        "command = ['sh', '-c', 'trap \"\" TERM; kill $PPID; exec sleep 60']; "
        "sys.exit(supervisor.supervise_processes({'flight': command}))"
    )
    result = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    assert result.returncode == 1
    assert "the flight process did not exit within 0.1 seconds" in result.stderr
