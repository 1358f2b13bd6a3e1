"""Determines what the columns of a label table mean, from its header or its first row."""

import re
from typing import NamedTuple

# Field -> the column names that a header may use for it, in order of preference.
COLUMN_ALIASES = {
    "left": ("x", "left", "x0", "x1", "xmin", "minx", "xtl", "topleftx"),
    "top": ("y", "top", "y0", "y1", "ymin", "miny", "ytl", "toplefty"),
    "width": ("w", "width"),
    "height": ("h", "height"),
    "right": ("right", "x2", "xmax", "maxx", "xbr"),
    "bottom": ("bottom", "y2", "ymax", "maxy", "ybr"),
    "centre_x": ("cx", "xc", "xcenter", "xcentre", "centerx", "centrex"),
    "centre_y": ("cy", "yc", "ycenter", "ycentre", "centery", "centrey"),
    "frame": ("frame", "frameid", "frameindex", "frameidx", "framenumber", "framenum", "frameno"),
    "file": ("file", "filename", "image", "imagename", "imagepath", "path"),
    "id": ("trackid", "objectid", "targetid", "track", "target", "id", "identity"),
    "found": ("found",),
    "confidence": ("conf", "confidence", "notignored", "score"),
    "visibility": ("visibility", "vis"),
    "category": ("category", "objectcategory"),
    "occlusion": ("occlusion",),
}
# Corners come first: beside them, `width` and `height` are often the image's.
CORNER_FIELDS = ("left", "top", "right", "bottom")
SIZE_FIELDS = ("left", "top", "width", "height")
CENTRE_FIELDS = ("centre_x", "centre_y", "width", "height")
POLYGON_FIELDS = tuple(f"{axis}{number}" for number in range(1, 5) for axis in "xy")
MOT_FIELDS = ("frame", "id", *SIZE_FIELDS, "confidence")
TRACK_CSV_FIELDS = ("frame", *SIZE_FIELDS, "", "found")


class ColumnLayout(NamedTuple):
    """`indices` has the column of each field. `column_count` is None if a header names them."""

    indices: dict[str, int]
    box_fields: tuple[str, ...]
    column_count: int | None = None


def parse_header(cells: list[str]) -> ColumnLayout | None:
    """Returns None unless `cells` name the four values of a box."""
    names = list(map(_normalise_name, cells))
    if "x3" in names:
        return None
    # In x0,y0,x1,y1 the second pair is the bottom-right corner.
    if "x0" in names:
        names = [{"x1": "right", "y1": "bottom"}.get(name, name) for name in names]
    indices = {
        field: names.index(alias)
        for field, aliases in COLUMN_ALIASES.items()
        for alias in reversed(aliases)
        if alias in names
    }
    # A column of ids without frames numbers the rows.
    if not {"frame", "file"} & indices.keys():
        indices.pop("id", None)
    if "id" not in indices:
        indices.pop("confidence", None)
    for box_fields in (CORNER_FIELDS, SIZE_FIELDS, CENTRE_FIELDS):
        if set(box_fields) <= indices.keys():
            return ColumnLayout(indices, box_fields)
    return None


def infer_layout(cells: list[str], *, is_mot: bool, is_visdrone: bool) -> ColumnLayout:
    """Returns the layout of a table without a header, whose first box is in `cells`."""
    count = len(cells)
    fields: tuple[str, ...] = SIZE_FIELDS
    if count in (7, 8) and re.fullmatch(
        r"\d+ (-?\d+[.,]\d{3} [01][.,]\d{4}| (0[.,]0+)?) [01]",
        " ".join([*cells[:2], *cells[5:7]]),
    ):
        fields = TRACK_CSV_FIELDS
    elif count == len(POLYGON_FIELDS) and not is_mot:
        return ColumnLayout(
            {name: i for i, name in enumerate(POLYGON_FIELDS)}, POLYGON_FIELDS, count
        )
    elif 6 <= count <= 10:
        # MOT15 has ten columns, which end with a position instead of class and visibility.
        fields = (*MOT_FIELDS, "", "visibility" if count == 9 else "")
        if is_visdrone:
            fields = (*MOT_FIELDS, "category", "", "occlusion")
    else:
        count = len(SIZE_FIELDS)
    indices = {field: index for index, field in enumerate(fields[:count]) if field}
    return ColumnLayout(indices, SIZE_FIELDS, count)


def is_header_contradicted(cells: list[str], layout: ColumnLayout) -> bool:
    """Whether `cells`, a header that does not name a whole box, has a field in another column."""
    if len(cells) != layout.column_count:
        return False
    return any(
        name in COLUMN_ALIASES[field] and layout.indices.get(field) != index
        for index, name in enumerate(map(_normalise_name, cells))
        for field in ("frame", "id", "width", "height")
    )


def _normalise_name(cell: str) -> str:
    name = re.sub(r"\(.*\)|\[.*\]|[^a-z0-9]", "", cell.lower())
    return re.sub(r"^(bbox|box|bb)|(px|pixels|norm|normali[sz]ed)$", "", name)
