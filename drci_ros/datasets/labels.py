"""Parses label tables: delimited text with a box or a few numbers on each line."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.core.boxes import split_numbers
from drci_ros.core.errors import LabelError
from drci_ros.core.files import read_text
from drci_ros.datasets.columns import (
    CENTRE_FIELDS,
    CORNER_FIELDS,
    POLYGON_FIELDS,
    ColumnLayout,
    infer_layout,
    is_header_contradicted,
    parse_header,
)
from drci_ros.datasets.delimited_text import (
    MAX_LABEL_BYTES,
    MISSING_VALUES,
    NumberParser,
    TextRow,
    is_number,
    read_header_and_rows,
)

MIN_VISIBLE_FRACTION = 0.3
MOT_FILE_NAMES = ("gt.txt", "gt.csv")
FLAG_VALUES = {"true": "1", "false": "0", "yes": "1", "no": "0"}
# Field -> the reason for ignoring a row, and the test for it.
ROW_FILTERS: dict[str, tuple[str, Callable[[FloatArray], IntegerArray]]] = {
    "found": ("`found` is 0", lambda values: values == 0),
    "confidence": ("confidence 0", lambda values: values == 0),
    "visibility": (
        f"visibility below {MIN_VISIBLE_FRACTION}",
        lambda values: (values >= 0) & (values < MIN_VISIBLE_FRACTION),
    ),
    "category": ("an ignored region", lambda values: values == 0),
    "occlusion": ("heavy occlusion", lambda values: values >= 2),
}


class LabelRows(NamedTuple):
    values: FloatArray
    line_numbers: IntegerArray


class BoxTable(NamedTuple):
    """The rows of a label file.

    Attributes:
        boxes: Rows of x, y, w, h. NaN where the target is absent or the row is ignored.
        frame_numbers: As written, or indices into `file_names`. None if there is no such column.
        file_names: The images that the rows name, if they do.
        skipped_counts: The number of NaN rows for each reason.
    """

    path: Path
    layout: ColumnLayout
    boxes: FloatArray
    line_numbers: IntegerArray
    frame_numbers: FloatArray | None
    ids: FloatArray | None
    file_names: list[str]
    skipped_counts: Counter[str]


def read_rows(path: Path, columns: str, max_extra_columns: int = 0) -> LabelRows:
    """Reads numeric rows, which must all have the same column count. Raises DrciError.

    Args:
        columns: The names of the required columns, such as `score,found`.
    """
    required_count = len(columns.split(","))
    allowed_counts = range(required_count, required_count + max_extra_columns + 1)
    parser, values, line_numbers = NumberParser(path), array("d"), array("i")
    for row in read_header_and_rows(path)[1]:
        if len(row.cells) not in allowed_counts or not all(map(is_number, row.cells)):
            suffix = f" in {allowed_counts[0]} columns" if values and max_extra_columns else ""
            raise row.create_error(path, f"{columns}{suffix}")
        allowed_counts = range(len(row.cells), len(row.cells) + 1)
        values.extend(parser.parse_cells(row.cells, row))
        line_numbers.append(row.line_number)
    parser.check_separators()
    return LabelRows(np.asarray(values).reshape(-1, allowed_counts[0]), np.asarray(line_numbers))


def read_boxes(path: Path, *, strict: bool = True) -> LabelRows:
    """Returns the boxes of `read_box_table`, in the file's order and units."""
    table = read_box_table(path, strict=strict)
    return LabelRows(table.boxes, table.line_numbers)


def read_box_table(path: Path, *, strict: bool = True, is_visdrone: bool = False) -> BoxTable:
    """Reads boxes, polygons or MOT rows, in the columns that a header names. Raises DrciError.

    Args:
        strict: Whether a malformed box is an error. Otherwise it means that the target is absent.
    """
    layout, rows = _detect_layout(path, is_visdrone)
    fields = [*layout.box_fields, *({"frame", "id", *ROW_FILTERS} & layout.indices.keys())]
    if not is_visdrone:
        fields = [field for field in fields if field not in ("category", "occlusion")]
    values, line_numbers, file_names = _parse_rows(path, layout, fields, rows)
    columns = dict(zip(fields, values.T, strict=True))
    boxes = _convert_to_boxes(values[:, : len(layout.box_fields)], layout.box_fields)
    if layout.box_fields == POLYGON_FIELDS:
        _reject_mot_as_polygons(path, values)

    skipped_counts: Counter[str] = Counter()
    is_ignored = np.zeros(len(boxes), bool)
    for field, (reason, find_ignored) in ROW_FILTERS.items():
        if field in columns:
            mask = find_ignored(columns[field]) & ~is_ignored
            skipped_counts[reason] = int(mask.sum())
            is_ignored |= mask
    boxes[is_ignored] = np.nan
    if strict:
        check_box_rows(path, boxes, line_numbers)
    is_absent = ~is_valid_box(boxes)
    if is_absent.all():
        raise LabelError(f"{path} has no {'usable ' if is_ignored.any() else ''}box")
    boxes[is_absent] = np.nan
    skipped_counts["the row has no box"] = int(is_absent.sum() - is_ignored.sum())
    frame_numbers, ids = columns.get("frame"), columns.get("id")
    return BoxTable(
        path, layout, boxes, line_numbers, frame_numbers, ids, file_names, +skipped_counts
    )


def read_flags(path: Path, expected_count: int, item_name: str = "boxes") -> IntegerArray:
    """Reads `expected_count` integers, in one row or one column. Raises DrciError."""
    flags = []
    for number, line in enumerate(read_text(path, MAX_LABEL_BYTES).splitlines(), start=1):
        try:
            flags += [int(cell) for cell in split_numbers(line) if cell]
        except ValueError as error:
            raise LabelError(f"{path}, line {number}: expected integers") from error
    if len(flags) != expected_count:
        raise LabelError(f"{path} has {len(flags)} flags for {expected_count} {item_name}")
    return np.array(flags)


def check_box_rows(path: Path, rows: FloatArray, line_numbers: IntegerArray) -> None:
    """Raises LabelError if a row has a positive w or h, but also a negative size, NaN or inf."""
    sizes = rows[:, 2:]
    has_invalid_value = (sizes < 0).any(axis=1) | ~np.isfinite(rows).all(axis=1)
    is_malformed = (sizes > 0).any(axis=1) & has_invalid_value
    if is_malformed.any():
        raise LabelError(
            f"{path}, line {line_numbers[is_malformed][0]}: a box must have finite numbers and a "
            "positive size; write nan,nan,nan,nan for a frame without a box"
        )


def is_valid_box(rows: FloatArray) -> IntegerArray:
    """Returns a mask of the x, y, w, h rows with an area. NaN, zeros or -1 mean absence."""
    return np.asarray(np.isfinite(rows).all(axis=1) & (rows[:, 2:] > 0).all(axis=1))


def _detect_layout(path: Path, is_visdrone: bool) -> tuple[ColumnLayout, Iterator[TextRow]]:
    headers, rows = read_header_and_rows(path)
    leading_rows = []
    for row in rows:
        leading_rows.append(row)
        if not _is_absent_row(row.cells):
            break
    else:
        raise LabelError(f"{path} has no box")
    rows, cells = chain(leading_rows, rows), row.cells
    if layout := next(filter(None, map(parse_header, reversed(headers))), None):
        if len(cells) != len(layout.box_fields) or max(layout.indices.values()) < len(cells):
            indices = layout.indices
            if "file" in indices and "frame" not in indices:
                indices["frame"] = indices["file"]
            return layout, rows
        # The header has more words than the table has columns, as in "box: x y w h".
        ordered_fields = sorted(layout.box_fields, key=layout.indices.__getitem__)
        indices = {field: index for index, field in enumerate(ordered_fields)}
        return ColumnLayout(indices, layout.box_fields), rows
    # The table may start in a later column of a spreadsheet.
    if offset := next(index for index, cell in enumerate(cells) if cell):
        rows = (each._replace(cells=each.cells[offset:]) for each in rows)
    is_mot = is_visdrone or path.name.lower() in MOT_FILE_NAMES
    layout = infer_layout(cells[offset:], is_mot=is_mot, is_visdrone=is_visdrone)
    if headers and is_header_contradicted(headers[-1], layout):
        raise LabelError(
            f"{path}: the header {','.join(headers[-1])[:80]!r} does not name a box; name its "
            "columns x,y,w,h or x1,y1,x2,y2"
        )
    return layout, rows


def _is_absent_row(cells: list[str]) -> bool:
    return all(cell.lower() in ("nan", *MISSING_VALUES) for cell in cells)


def _parse_rows(
    path: Path, layout: ColumnLayout, fields: list[str], rows: Iterator[TextRow]
) -> tuple[FloatArray, IntegerArray, list[str]]:
    """Returns a column for each of `fields`, the line numbers, and the names in `frame`."""
    parser, values, line_numbers = NumberParser(path), array("d"), array("i")
    indices = [layout.indices[field] for field in fields]
    required_count = max(indices) + 1
    # Text in these columns is replaced by its index in the order of appearance.
    name_indices: dict[str, dict[str, int]] = {"frame": {}, "id": {}}
    text_columns = [(fields.index(field), field) for field in name_indices if field in fields]
    found_column = fields.index("found") if "found" in fields else None
    for row in rows:
        cells = row.cells
        try:
            if layout.column_count is None:
                cells = cells + [""] * (required_count - len(cells))
            elif len(cells) != layout.column_count:
                values.extend(_parse_irregular_row(row, layout, parser, len(fields)))
                line_numbers.append(row.line_number)
                continue
            cells = [cells[index] for index in indices]
            if layout.column_count is None:
                for column, field in text_columns:
                    names = name_indices[field]
                    if names or (not values and cells[column] and not is_number(cells[column])):
                        cells[column] = str(names.setdefault(cells[column], len(names)))
                if found_column:
                    flag = cells[found_column]
                    cells[found_column] = FLAG_VALUES.get(flag.lower(), flag)
            values.extend(parser.parse_cells(cells, row))
        except ValueError as error:
            raise row.create_error(path, _describe_layout(layout)) from error
        line_numbers.append(row.line_number)
    parser.check_separators()
    table = np.asarray(values).reshape(-1, len(fields))
    return table, np.asarray(line_numbers), list(name_indices["frame"])


def _parse_irregular_row(
    row: TextRow, layout: ColumnLayout, parser: NumberParser, field_count: int
) -> list[float]:
    """Parses an absent target, or a box among polygons or the reverse. Raises ValueError."""
    if "frame" not in layout.indices:
        numbers = parser.parse_cells(row.cells, row)
        if all(map(math.isnan, numbers)):
            return [math.nan] * field_count
        if len(numbers) == 4:
            x, y, width, height = numbers
            if min(width, height) > 0:
                return [x, y, x + width, y + height] * 2
            if not (width > 0 or height > 0):
                return [math.nan] * field_count
        if len(numbers) == len(POLYGON_FIELDS):
            return list(_convert_to_boxes(np.array([numbers]), POLYGON_FIELDS)[0])
    raise ValueError("the row has another column count than the first")


def _describe_layout(layout: ColumnLayout) -> str:
    if layout.column_count is None:
        return "a number in each column that the header names"
    if "id" in layout.indices:
        return f"frame,id,x,y,w,h in {layout.column_count} columns"
    return "x,y,w,h, or a header that names the columns, such as frame,x,y,w,h"


def _convert_to_boxes(values: FloatArray, box_fields: tuple[str, ...]) -> FloatArray:
    """Returns x, y, w, h rows. It overwrites `values`, unless they are polygons."""
    with np.errstate(invalid="ignore", over="ignore"):
        if box_fields == POLYGON_FIELDS:
            points = values.reshape(-1, 4, 2)
            return np.hstack([points.min(axis=1), np.ptp(points, axis=1)])
        if box_fields == CORNER_FIELDS:
            values[:, 2:] -= values[:, :2]
        elif box_fields == CENTRE_FIELDS:
            values[:, :2] -= values[:, 2:] / 2
    return values


def _reject_mot_as_polygons(path: Path, values: FloatArray) -> None:
    """Raises LabelError if the first of eight columns counts the rows, as frame numbers do."""
    if len(values) > 2 and (values[:, 0] - np.arange(len(values)) == min(values[0, 0], 1)).all():
        raise LabelError(
            f"{path} has eight columns, which could be a polygon or start with a frame number; "
            "add a header, such as frame,id,x,y,w,h"
        )
