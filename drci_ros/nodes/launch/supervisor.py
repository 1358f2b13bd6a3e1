"""Starts the processes of `drci run`, and restarts those that crash, until a stop signal arrives.

It stays in memory for the whole flight, so it must not import NumPy, OpenCV or ONNX Runtime.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from typing import Any

from drci_ros.nodes.launch.restart_policy import RestartPolicy, describe_exit
from drci_ros.nodes.launch.shared_memory import (
    PORT_RESERVATION_SECONDS,
    delete_orphaned_segments,
    reserve_orphaned_ports,
)

# Internal. The value is a JSON object with the arguments of `supervise_processes`.
ARGUMENTS_VARIABLE = "DRCI_RUN_ARGUMENTS"
# Its exit does not stop the others.
RECORDER_PROCESS = "recorder"
# The flight process stops first, so that its stop commands are still forwarded. The recorder stops
# last, because the others send it their final messages when they exit.
STOP_ORDER = {"flight": 0, RECORDER_PROCESS: 2}
DEFAULT_STOP_ORDER = 1
STOP_TIMEOUT_SECONDS = 10.0
PR_SET_PDEATHSIG = 1


def exec_supervisor(commands: dict[str, list[str]], *, can_restart: bool) -> None:
    """Replaces this process with a supervisor of `commands`, which are keyed by process name."""
    arguments = {"commands": commands, "can_restart": can_restart}
    environment = os.environ | {ARGUMENTS_VARIABLE: json.dumps(arguments)}
    os.execve(sys.executable, [sys.executable, "-m", __name__], environment)


def start_process(command: list[str], **popen_options: Any) -> subprocess.Popen[bytes]:
    """Starts a child process that receives SIGTERM when the calling thread ends."""
    parent_pid, prctl = os.getpid(), ctypes.CDLL(None).prctl

    def prepare_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
        if os.getppid() != parent_pid:
            os._exit(1)

    # In its own session, the child receives no SIGHUP or SIGTSTP from the terminal. Either signal
    # would prevent it from sending its stop commands.
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=prepare_child,
        **popen_options,
    )


def supervise_processes(commands: dict[str, list[str]], *, can_restart: bool = True) -> int:
    """Runs `commands` until a stop signal or an exit without a restart. Returns the exit status."""
    awaited_signals = {signal.SIGCHLD, signal.SIGINT, signal.SIGTERM}
    # `nohup` ignores SIGHUP so that the command outlives its terminal.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        awaited_signals.add(signal.SIGHUP)
    # If SIGCHLD were inherited as ignored, the kernel would discard the exit statuses.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited_signals)
    delete_orphaned_segments()  # A previous run may have been killed.
    processes = {name: start_process(command) for name, command in commands.items()}
    exited_names = _monitor_processes(processes, commands if can_restart else {}, awaited_signals)

    for name in sorted(processes, key=lambda name: STOP_ORDER.get(name, DEFAULT_STOP_ORDER)):
        _stop_process(name, processes[name])
    # A process that has not installed its signal handlers yet ends by the supervisor's SIGTERM.
    failed_names = [
        name
        for name, process in processes.items()
        if process.returncode and (name in exited_names or process.returncode != -signal.SIGTERM)
    ]
    for name in failed_names:
        _print_message(f"Error: {describe_exit(name, processes[name].returncode)}")
    return int(bool(failed_names))


def _stop_process(name: str, process: subprocess.Popen[bytes]) -> None:
    """Sends SIGTERM, and SIGKILL after STOP_TIMEOUT_SECONDS."""
    process.terminate()
    # A suspended process handles SIGTERM only after it resumes.
    process.send_signal(signal.SIGCONT)
    try:
        process.wait(STOP_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        _print_message(
            f"Warning: the {name} process did not exit within "
            f"{STOP_TIMEOUT_SECONDS:g} seconds of SIGTERM"
        )
        process.wait()


def _monitor_processes(
    processes: dict[str, subprocess.Popen[bytes]],
    restart_commands: dict[str, list[str]],
    awaited_signals: set[signal.Signals],
) -> list[str]:
    """Restarts crashed `processes` in place. Returns those that end the run; none for a signal."""
    policies = {name: RestartPolicy(name, time.monotonic()) for name in restart_commands}
    restart_times: dict[str, float] = {}
    port_reservations: list[tuple[float, ExitStack]] = []
    exited_names: list[str] = []
    while not exited_names:
        deadlines = [*restart_times.values(), *(deadline for deadline, _ in port_reservations)]
        if _wait_for_stop_signal(awaited_signals, min(deadlines, default=None)):
            break
        now = time.monotonic()
        for name, process in list(processes.items()):
            if (status := process.poll()) is None:
                continue
            if name in policies and (delay_seconds := policies[name].schedule_restart(status, now)):
                port_reservations.append((now + PORT_RESERVATION_SECONDS, reserve_orphaned_ports()))
                delete_orphaned_segments()
                restart_times[name] = now + delay_seconds
                consequence = f"restarting it in {delay_seconds:g} s"
            elif name == RECORDER_PROCESS:
                consequence = "the other processes continue without recording"
            else:
                exited_names.append(name)
                continue
            del processes[name]
            _print_message(f"Warning: {describe_exit(name, status)}; {consequence}")
        for name, restart_time in list(restart_times.items()):
            if restart_time <= now:
                del restart_times[name]
                processes[name] = start_process(restart_commands[name])
        while port_reservations and port_reservations[0][0] <= now:
            port_reservations.pop(0)[1].close()
    return exited_names


def _wait_for_stop_signal(awaited_signals: set[signal.Signals], deadline: float | None) -> bool:
    """Returns False after SIGCHLD, or at `deadline`, which is in monotonic seconds."""
    if deadline is None:
        return signal.sigwait(awaited_signals) != signal.SIGCHLD
    info = signal.sigtimedwait(awaited_signals, max(deadline - time.monotonic(), 0))
    return info is not None and info.si_signo != signal.SIGCHLD


def _print_message(message: str) -> None:
    # The terminal or the pipe may be closed.
    with suppress(OSError):
        os.write(2, f"{message}\n".encode())


if __name__ == "__main__":
    sys.exit(supervise_processes(**json.loads(os.environ.pop(ARGUMENTS_VARIABLE))))
