"""Parses CVAT's XML: "CVAT for images" has shapes in images, and "CVAT for video" has tracks."""

import math
import re
from array import array
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import pairwise
from pathlib import Path
from xml.parsers import expat

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import LabelError
from drci_ros.core.files import check_file_size
from drci_ros.datasets.delimited_text import MAX_LABEL_BYTES
from drci_ros.datasets.json_labels import (
    SCHEMA_ERRORS,
    describe_schema_error,
    report_schema_errors,
)
from drci_ros.datasets.shapes import compute_bounding_box, compute_ellipse_bounds

MAX_XML_DEPTH = 32
MAX_META_CHARACTERS = 4096
SHAPE_TAGS = ("box", "polygon", "ellipse", "mask")
UNSUPPORTED_TAGS = ("polyline", "points", "cuboid", "skeleton")
TASK_TAGS = ("task", "job")
META_PARENT_TAGS = ("meta", "original_size", *TASK_TAGS)
META_TAGS = (
    *("id", "name", "size", "mode", "subset", "source", "width", "height"),
    *("start_frame", "stop_frame", "frame_filter"),
)


class ShapeColumn(IntEnum):
    FRAME, LINE, OUTSIDE, KEYFRAME, X, Y, WIDTH, HEIGHT, ROTATION = range(9)


@dataclass(slots=True)
class ShapeGroup:
    """A <track>, or an <image> if it has a `file_name`. `polygons` are by row index."""

    attributes: dict[str, str]
    line_number: int
    file_name: str = ""
    values: "array[float]" = field(default_factory=lambda: array("d"))
    polygons: dict[int, FloatArray] = field(default_factory=dict)
    skipped_counts: Counter[str] = field(default_factory=Counter)

    @property
    def rows(self) -> FloatArray:
        """A row for each shape, with the columns of ShapeColumn."""
        return np.asarray(self.values).reshape(-1, len(ShapeColumn))


@dataclass
class CvatTask:
    """A task or a job. A project's export adds `frame_offset` to its frame numbers."""

    meta: dict[str, str]
    tracks: list[ShapeGroup] = field(default_factory=list)
    images: list[ShapeGroup] = field(default_factory=list)
    frame_offset: int = 0

    @property
    def groups(self) -> list[ShapeGroup]:
        return self.tracks + self.images

    @property
    def has_shapes(self) -> bool:
        return any(group.values for group in self.groups)

    @property
    def start_frame(self) -> int:
        return int(self.meta.get("start_frame", 0))

    @property
    def frame_step(self) -> int:
        match = re.search(r"step\s*=\s*([1-9]\d*)", self.meta.get("frame_filter", ""))
        return int(match[1]) if match else 1


def read_cvat_tasks(path: Path) -> list[CvatTask]:
    """Parses the file as a stream, and keeps only its numbers. Raises DrciError."""
    parser = expat.ParserCreate()
    handler = _ElementHandler(parser)
    with check_file_size(path, MAX_LABEL_BYTES, LabelError).open("rb") as file:
        try:
            # Large blocks, because expat scans an unfinished token again for each block.
            while block := file.read(2**24):
                parser.Parse(block)
            parser.Parse(b"", True)
        except (expat.ExpatError, *SCHEMA_ERRORS) as error:
            cause = describe_schema_error(error)
            raise LabelError(f"{path}, line {parser.CurrentLineNumber}: {cause}") from error
    # Older versions write the source, and a job's size, outside the task.
    tasks = [
        CvatTask({key: text.strip() for key, text in (handler.meta | meta).items() if text.strip()})
        for meta in handler.task_metas or [{}]
    ]
    tasks_by_id = {task.meta.get("id"): task for task in tasks}
    for group in handler.groups:
        task = tasks[0] if len(tasks) == 1 else tasks_by_id.get(group.attributes.get("task_id", ""))
        if not task:
            raise LabelError(
                f"{path}, line {group.line_number}: `task_id` names none of the {len(tasks)} "
                "tasks; export each task by itself"
            )
        (task.images if group.file_name else task.tracks).append(group)
    with report_schema_errors(f"{path}: invalid <task>"):
        _assign_frame_offsets(tasks)
    return tasks


def _assign_frame_offsets(tasks: list[CvatTask]) -> None:
    """CVAT numbers the frames of a project's tasks consecutively within each subset."""
    for previous, task in pairwise(tasks):
        if task.meta.get("subset") == previous.meta.get("subset"):
            length = previous.start_frame + previous.frame_step * int(previous.meta["size"])
            task.frame_offset = previous.frame_offset + length


class _ElementHandler:
    """Collects what `parser` reports. Its callbacks raise SCHEMA_ERRORS."""

    def __init__(self, parser: expat.XMLParserType) -> None:
        self.groups: list[ShapeGroup] = []
        self.meta: dict[str, str] = {}
        self.task_metas: list[dict[str, str]] = []
        self._open_tags: list[str] = []
        self._parser = parser
        parser.StartElementHandler = self._start_element
        parser.EndElementHandler = lambda _: self._open_tags.pop()
        parser.StartDoctypeDeclHandler = self._reject_doctype

    def _reject_doctype(self, *_: object) -> None:
        raise ValueError("a DOCTYPE is not allowed, because it can define entities")

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        tags, line_number = self._open_tags, self._parser.CurrentLineNumber
        tags.append(tag)
        if len(tags) > MAX_XML_DEPTH:
            raise ValueError(f"elements are nested more than {MAX_XML_DEPTH} deep")
        if tags[0] != "annotations":
            raise ValueError(f"expected CVAT's <annotations>, not <{tag}>")
        if len(tags) == 2:
            self._parser.CharacterDataHandler = self._add_meta_text if tag == "meta" else None
            if tag == "track":
                self.groups.append(ShapeGroup({"id": ""} | attributes, line_number))
            elif tag == "image":
                file_name = f"{attributes.get('subset', '.')}/{attributes['name']}"
                self.groups.append(
                    ShapeGroup(attributes, line_number, file_name.removeprefix("./"))
                )
        elif len(tags) == 3 and tags[1] in ("track", "image"):
            group = self.groups[-1]
            if tag in SHAPE_TAGS:
                frame = attributes["frame"] if tags[1] == "track" else group.attributes.get("id", 0)
                _add_shape(group, tag, attributes, int(frame), line_number)
            elif tag in UNSUPPORTED_TAGS:
                group.skipped_counts[f"a <{tag}> has no area"] += 1
        elif tag in TASK_TAGS and tags[1] == "meta":
            self.task_metas.append({})

    def _add_meta_text(self, text: str) -> None:
        tags = self._open_tags
        if len(tags) > 2 and tags[-1] in META_TAGS and tags[-2] in META_PARENT_TAGS:
            meta = self.task_metas[-1] if set(TASK_TAGS) & set(tags) else self.meta
            meta[tags[-1]] = (meta.get(tags[-1], "") + text)[:MAX_META_CHARACTERS]


def _add_shape(
    group: ShapeGroup, tag: str, attributes: dict[str, str], frame: int, line: int
) -> None:
    def parse_numbers(*names: str) -> list[float]:
        return [float(attributes[name]) for name in names]

    if tag == "box":
        left, top, right, bottom = parse_numbers("xtl", "ytl", "xbr", "ybr")
        box = [min(left, right), min(top, bottom), abs(right - left), abs(bottom - top)]
    elif tag == "ellipse":
        x, y, x_radius, y_radius = parse_numbers("cx", "cy", "rx", "ry")
        box = [x - x_radius, y - y_radius, 2 * x_radius, 2 * y_radius]
    elif tag == "mask":
        box = parse_numbers("left", "top", "width", "height")
    else:
        points = np.array(re.split("[,;]", attributes["points"]), np.float32).reshape(-1, 2)
        box = compute_bounding_box(points).tolist()
        if group.file_name:
            group.polygons[len(group.values) // len(ShapeColumn)] = points
    degrees = float(attributes.get("rotation", 0))
    if not math.isfinite(sum(box) + degrees):
        raise ValueError("the coordinates must be finite")
    if tag == "ellipse" and degrees:
        box, degrees = compute_ellipse_bounds(x, y, x_radius, y_radius, degrees), 0
    flags = attributes.get("outside") == "1", attributes.get("keyframe") != "0"
    group.values.extend([frame, line, *flags, *box, degrees])
