"""Parses the rows of YOLO label files: boxes, polygons and oriented boxes, in fractions."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import LabelError
from drci_ros.datasets.delimited_text import NumberParser, read_header_and_rows
from drci_ros.datasets.multi_target import MAX_FRACTION, NO_ID
from drci_ros.datasets.shapes import compute_bounding_box

EXPECTED_ROW = "class cx cy w h, or a class and a polygon, in fractions of the image"
MAX_ID_DIGIT_COUNT = 9


class YoloShape(NamedTuple):
    """`box` is x, y, w, h. It and `polygon` are in fractions of the image."""

    line_number: int
    box: FloatArray
    polygon: FloatArray | None
    track_id: int


class _Row(NamedTuple):
    """`values` are the numbers after the class."""

    line_number: int
    values: FloatArray
    ends_with_integer: bool


def read_shapes(paths: Iterable[Path], *, is_pose: bool) -> dict[Path, list[YoloShape]]:
    """Reads the files of one directory. Raises DrciError.

    A row may end with keypoints, a confidence, a track id, or the last two. One row does not show
    which, so all rows decide together.
    """
    rows_by_path = {path: list(_read_rows(path)) for path in paths}
    long_rows = [row for rows in rows_by_path.values() for row in rows if len(row.values) > 4]
    is_pose = is_pose or all(map(_has_keypoints, long_rows))
    odd_rows = [row for row in long_rows if len(row.values) % 2]
    even_rows = [row for row in long_rows if not len(row.values) % 2]
    has_confidence_and_id = (
        bool(even_rows)
        and all(row.ends_with_integer for row in even_rows)
        and (
            all(len(row.values) == 6 for row in even_rows)
            or any(row.values[-1] > MAX_FRACTION for row in even_rows)
        )
    )
    # A confidence may be written as 1, but an id is unique in its frame.
    is_confidence_one = all(row.values[-1] == 1 for row in odd_rows) and any(
        sum(len(row.values) % 2 for row in rows) > 1 for rows in rows_by_path.values()
    )
    has_id = all(row.ends_with_integer for row in odd_rows) and not is_confidence_one

    def convert_row(path: Path, row: _Row) -> YoloShape:
        values, track_id = row.values, NO_ID
        if is_pose or len(values) <= 4:
            values = values[:4]
        elif len(values) % 2:
            is_id = has_id and not has_confidence_and_id
            values, track_id = values[:-1], int(values[-1]) if is_id else NO_ID
        elif has_confidence_and_id:
            values, track_id = values[:-2], int(values[-1])
        return _create_shape(path, row.line_number, values, track_id)

    return {
        path: [convert_row(path, row) for row in rows_by_path.pop(path)]
        for path in list(rows_by_path)
    }


def _read_rows(path: Path) -> Iterator[_Row]:
    parser = NumberParser(path)
    for row in read_header_and_rows(path)[1]:
        if row.text.lstrip().startswith("#"):
            continue
        try:
            values = np.array(parser.parse_cells(row.cells[1:], row))
        except ValueError as error:
            raise row.create_error(path, EXPECTED_ROW) from error
        is_integer = row.cells[-1].isdecimal() and len(row.cells[-1]) <= MAX_ID_DIGIT_COUNT
        yield _Row(row.line_number, values, is_integer)


def _has_keypoints(row: _Row) -> bool:
    """Whether triples of x, y and a visibility of 0, 1 or 2 follow a box."""
    return len(row.values) % 3 == 1 and set(row.values[6::3].tolist()) <= {0, 1, 2}


def _create_shape(path: Path, line_number: int, values: FloatArray, track_id: int) -> YoloShape:
    numbers = values.tolist()
    is_in_range = all(abs(number) <= MAX_FRACTION for number in numbers)
    if len(numbers) < 4 or not is_in_range or (len(numbers) == 4 and min(numbers[2:]) < 0):
        text = " ".join(f"{number:g}" for number in numbers[:12])
        raise LabelError(
            f"{path}, line {line_number}: expected {EXPECTED_ROW}, not a class and {text!r}"
        )
    if len(numbers) > 4:
        polygon = values.reshape(-1, 2)
        return YoloShape(line_number, compute_bounding_box(polygon), polygon, track_id)
    x, y, width, height = numbers
    box = np.array([x - width / 2, y - height / 2, width, height])
    return YoloShape(line_number, box, None, track_id)
