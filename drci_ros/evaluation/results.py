"""Writes the CSV and JSON output files of `drci track`, `drci replay` and `drci eval`."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from drci_ros.core.files import write_file_atomically, write_text
from drci_ros.tracking.result import Result

RESULTS_FORMAT_VERSION = 1
RESULT_COLUMNS = ("frame", "x", "y", "w", "h", "score", "found")
TRACK_COLUMNS = (*RESULT_COLUMNS, "time")
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def open_csv_writer(path: Path, columns: Iterable[str]) -> Iterator[Callable[[Iterable[Any]], Any]]:
    """Writes the header, and yields a function that writes one row. Raises OutputError."""
    with (
        write_file_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        yield writer.writerow


def format_result_cells(frame_index: int, result: Result | None) -> list[int | str]:
    """Returns the cells of RESULT_COLUMNS. Without a result, the box and the score are empty."""
    if result is None:
        return [frame_index, *[""] * 5, 0]
    box_cells = (f"{value:.3f}" for value in result.box)
    return [frame_index, *box_cells, f"{result.score:.4f}", int(result.found)]


def format_track_row(
    frame_index: int, result: Result | None, time_seconds: float
) -> list[int | str]:
    """Returns the cells of TRACK_COLUMNS. The source's first frame is at time 0."""
    return [*format_result_cells(frame_index, result), f"{time_seconds:.6f}"]


def escape_csv_formula(text: str) -> str:
    """Prefixes a quote to `text` if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_PREFIXES) else text


def write_results_json(path: Path, results: dict[str, Any]) -> None:
    document = {"format": RESULTS_FORMAT_VERSION, **results}
    write_text(path, json.dumps(document, allow_nan=False) + "\n")
