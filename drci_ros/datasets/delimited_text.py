"""Reads delimited text as editors and spreadsheets save it, one line at a time."""

import csv
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from drci_ros.core.boxes import split_numbers
from drci_ros.core.errors import LabelError, TextError
from drci_ros.core.files import check_file_size

MAX_LABEL_BYTES = 256 * 2**20
MAX_ROW_CHARACTERS = 2**16
MAX_LINE_COUNT = 10**7
MAX_TITLE_LINE_COUNT = 100
MISSING_VALUES = ("", "na", "n/a", "#n/a", "null", "none")
# Such as 1,234 or 1.234: either a decimal separator or a thousands separator.
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
GROUPED_NUMBER_PATTERN = re.compile(
    r"[-+]?\d{1,3}([ ,.'\xa0\u202f])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?"
)
SPACED_DECIMAL_COMMA_PATTERN = re.compile(r"([-+]?[\d.]+(,\d+)?\s+){3,}[-+]?[\d.]+(,\d+)?")


class TextRow(NamedTuple):
    line_number: int
    text: str
    cells: list[str]

    def create_error(self, path: Path, expected: str) -> LabelError:
        return LabelError(
            f"{path}, line {self.line_number}: expected {expected}, not {self.text[:80]!r}"
        )


class NumberParser:
    """Parses one file's numbers, which may have decimal commas or thousands separators."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._decimal_separators: set[str] = set()
        self._ambiguous_rows: dict[str, TextRow] = {}

    def parse_cells(self, cells: list[str], row: TextRow) -> list[float]:
        """Returns NaN for a missing value. Raises ValueError."""
        # With commas as delimiters and no quotes, a point is always the decimal separator.
        if "," in row.text and ";" not in row.text and "\t" not in row.text and '"' not in row.text:
            try:
                return list(map(float, cells))
            except ValueError:
                pass
        ambiguous_cells = list(filter(AMBIGUOUS_NUMBER_PATTERN.fullmatch, cells))
        if not ambiguous_cells and "." in self._decimal_separators:
            with suppress(ValueError):
                return list(map(float, cells))
        for cell in ambiguous_cells:
            self._ambiguous_rows.setdefault(cell[-4], row)
        # A whole box of numbers in the thousands is less plausible than three decimal places.
        if len(ambiguous_cells) >= 4:
            self._decimal_separators.add(ambiguous_cells[0][-4])
        return [self._parse_cell(cell, cell in ambiguous_cells) for cell in cells]

    def check_separators(self) -> None:
        """Raises LabelError unless the file's other numbers settle each ambiguous number."""
        for separator, row in self._ambiguous_rows.items():
            if (self._decimal_separators or {"."}) != {separator}:
                raise row.create_error(
                    self._path,
                    f"no thousands separator (a number such as 1{separator}234 is ambiguous)",
                )

    def _parse_cell(self, cell: str, is_ambiguous: bool) -> float:
        cell = cell.strip().lstrip("'").replace("\N{MINUS SIGN}", "-")
        if cell.lower() in MISSING_VALUES:
            return math.nan
        if not is_ambiguous:
            if match := GROUPED_NUMBER_PATTERN.fullmatch(cell):
                # The leading digit of a grouped number is not 0, so 0,125 is a fraction.
                cell = cell if cell.lstrip("+-")[0] == "0" else cell.replace(match[1], "")
            self._decimal_separators.update(filter(cell.__contains__, ".,"))
        return float(cell.replace(",", "."))


def read_header_and_rows(path: Path) -> tuple[list[list[str]], Iterator[TextRow]]:
    """Returns the cells of the text lines above the data, and the data rows. Raises DrciError."""
    rows = read_text_rows(path)
    headers: list[list[str]] = []
    for row in rows:
        cells = list(filter(None, row.cells))
        number_count = sum(map(is_number, cells))
        if number_count >= 3 or number_count == len(cells) or _is_empty_result(row.cells):
            return headers, chain([row], rows)
        headers.append(row.cells)
        if len(headers) > MAX_TITLE_LINE_COUNT:
            raise row.create_error(path, f"numbers within {MAX_TITLE_LINE_COUNT} lines")
    return headers, iter(())


def read_text_rows(path: Path) -> Iterator[TextRow]:
    """Yields the lines that have a cell, without trailing empty cells. Raises DrciError."""
    with check_file_size(path, MAX_LABEL_BYTES, TextError).open(encoding="utf-8-sig") as file:
        lines = iter(partial(file.readline, MAX_ROW_CHARACTERS + 2), "")
        try:
            for line_number, line in enumerate(lines, start=1):
                if len(line) > MAX_ROW_CHARACTERS + 1:
                    raise LabelError(
                        f"{path}, line {line_number}: over the limit of {MAX_ROW_CHARACTERS:,} "
                        "characters"
                    )
                if line_number > MAX_LINE_COUNT:
                    raise LabelError(f"{path} is over the limit of {MAX_LINE_COUNT:,} lines")
                text = line.rstrip()
                cells = _split_cells(text)
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield TextRow(line_number, text, cells)
        except UnicodeDecodeError as error:
            raise TextError(f"{path} is not UTF-8 text; save it as UTF-8") from error


def is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return bool(GROUPED_NUMBER_PATTERN.fullmatch(text))
    return True


def _is_empty_result(cells: list[str]) -> bool:
    """Whether `cells` are a frame number followed by empty or missing box values."""
    return (
        len(cells) > 3
        and (is_number(cells[0]) or cells[0].lower() in MISSING_VALUES[1:])
        and all(cell.lower() in MISSING_VALUES for cell in cells[1:4])
    )


def _split_cells(text: str) -> list[str]:
    if text.replace(",", "").replace(".", "").replace("-", "").isdigit():
        return text.split(",")
    if text.replace(" ", "").replace(".", "").replace("-", "").isdigit():
        return text.split()
    if '"' in text:
        unquoted_text = re.sub(r'"[^"]*"', "", text)
        delimiter = next((each for each in ";\t|, " if each in unquoted_text), ",")
        # Python 3.10's reader rejects NUL.
        cells = next(
            csv.reader([text.replace("\0", "?")], delimiter=delimiter, skipinitialspace=True)
        )
        # A spreadsheet quotes a whole row that it has imported as one cell.
        if len(cells) == 1:
            return _split_cells(cells[0].replace('"', ""))
        return [cell.strip() for cell in cells]
    text = text.strip(" ")
    if text.startswith(("(", "[")):
        text = text.strip("()[], ")
    if SPACED_DECIMAL_COMMA_PATTERN.fullmatch(text):
        return text.split()
    cells = split_numbers(text)
    if len(cells) == 4 and all(map(is_number, cells)) and ";" not in text:
        return cells
    delimiter = max(";\t|", key=text.count)
    if delimiter not in text or ",\t" in text or text.count(delimiter) < 2 < text.count(","):
        delimiter = ","
    return [cell.strip() for cell in text.split(delimiter)] if delimiter in text else text.split()
