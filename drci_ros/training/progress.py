"""Messages and progress bars for a terminal or a log file. Only the main process prints."""

import os
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

ItemT = TypeVar("ItemT")

TERMINAL_INTERVAL_SECONDS = 0.2
LOG_INTERVAL_SECONDS = 30


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def print_message(message: str) -> None:
    """Prints `message` above any active progress bar."""
    if is_main_process():
        tqdm.write(message)
        sys.stdout.flush()


def create_progress_bar(items: Iterable[ItemT], **options: Any) -> "tqdm[ItemT]":
    """Wraps `items` in a tqdm bar, which takes `options`."""
    return tqdm(
        items,
        mininterval=TERMINAL_INTERVAL_SECONDS if sys.stderr.isatty() else LOG_INTERVAL_SECONDS,
        maxinterval=2 * LOG_INTERVAL_SECONDS,
        smoothing=0.1,
        disable=not is_main_process(),
        **options,
    )
