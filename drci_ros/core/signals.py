"""Converts termination signals to an exception, so that `finally` blocks run as after Ctrl-C."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread

TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
SIGNAL_EXIT_STATUS_OFFSET = 128


@contextmanager
def handle_signals(
    signal_numbers: Iterable[int], handler: Callable[[int, object], None]
) -> Iterator[None]:
    """Installs `handler` for the block. An ignored signal, as under `nohup`, stays ignored."""
    previous_handlers = {
        number: signal.signal(number, handler)
        for number in signal_numbers
        if current_thread() is main_thread() and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


@contextmanager
def exit_on_signals(signal_numbers: Iterable[int] = TERMINATION_SIGNALS) -> Iterator[None]:
    """Raises SystemExit on the first signal, with the exit status that a shell reports for it."""
    is_exiting = False

    def raise_system_exit(signal_number: int, _: object) -> None:
        nonlocal is_exiting
        # A closed terminal sends SIGHUP twice, and the second must not interrupt the cleanup.
        if not is_exiting:
            is_exiting = True
            raise SystemExit(SIGNAL_EXIT_STATUS_OFFSET + signal_number)

    with handle_signals(signal_numbers, raise_system_exit):
        yield
