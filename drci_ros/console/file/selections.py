"""The user's selections in a file, and the YAML file that stores them."""

import reprlib
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from drci_ros.core.boxes import (
    Box,
    Point,
    TargetSelection,
    clip_box_to_image,
    parse_box,
    parse_point,
    validate_point_in_image,
)
from drci_ros.core.errors import BoxError, DrciError, TextError
from drci_ros.core.files import read_text
from drci_ros.core.yaml import parse_yaml
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.images.video import FrameSource

FORMAT_VERSION = 1
MAX_FILE_BYTES = 2**20
MAX_SELECTION_COUNT = 5000
CHECKSUM_BYTE_COUNT = 2**20
DOCUMENT_KEYS = ("format", "size", "checksum", "selections")


class Marker(Enum):
    """A selection without a target. It applies until the next selection."""

    ABSENT = "absent"
    END = "end"


class Selection(NamedTuple):
    frame_index: int
    target: TargetSelection | Marker

    @property
    def has_target(self) -> bool:
        return not isinstance(self.target, Marker)

    @property
    def category(self) -> str:
        """One of CATEGORIES."""
        target = self.target
        return target.value if isinstance(target, Marker) else type(target).__name__.lower()


CATEGORIES = ("box", "point", *(marker.value for marker in Marker))


class SourceIdentity(NamedTuple):
    """Detects selections that were made on another video. It survives copying and renaming."""

    size: tuple[int, int]
    checksum: str

    @classmethod
    def from_source(cls, frame_source: FrameSource) -> "SourceIdentity":
        with frame_source.files[0].open("rb") as file:
            checksum = zlib.crc32(file.read(CHECKSUM_BYTE_COUNT))
        return cls(frame_source.size, f"crc32-{checksum:08x}")


def format_selections(selections: Iterable[Selection], identity: SourceIdentity) -> str:
    lines = [
        "# Selections for `drci track --selections`. Frames count from 0. A box is x, y, w, h.",
        f"format: {FORMAT_VERSION}",
        f"size: {list(identity.size)}",
        f"checksum: {identity.checksum}",
        "selections:",
    ]
    for selection in selections:
        frame_index, target = selection
        numbers = () if isinstance(target, Marker) else target
        value = f"[{', '.join(repr(n).removesuffix('.0') for n in numbers)}]" if numbers else "true"
        lines.append(f"  - {{frame: {frame_index}, {selection.category}: {value}}}")
    return "\n".join(lines) + "\n"


def read_selections(path: Path, source: SeekableSource) -> list[Selection]:
    """Returns the selections in frame order, checked against `source`. Raises DrciError."""
    try:
        text = read_text(path, MAX_FILE_BYTES)
    except OSError as error:
        raise TextError(f"cannot read {path}: {error.strerror}") from error
    try:
        document = _normalise_keys(parse_yaml(text), DOCUMENT_KEYS)
        _check_header(document, source.frame_source)
        return _parse_entries(document.get("selections") or [], source)
    except DrciError as error:
        raise TextError(f"{path}: {error}") from error


def _normalise_keys(mapping: object, allowed_keys: Sequence[str]) -> dict[str, Any]:
    expected = ", ".join(allowed_keys)
    if not isinstance(mapping, Mapping):
        raise TextError(f"expected `key: value` pairs ({expected}), not {reprlib.repr(mapping)}")
    normalised = {str(key).strip().lower(): value for key, value in mapping.items()}
    # A later format may have other keys, so its version is the cause to report.
    if _parse_index(version := normalised.get("format", FORMAT_VERSION)) != FORMAT_VERSION:
        raise TextError(
            f"format is {reprlib.repr(version)}, but this version of drci_ros reads only format "
            f"{FORMAT_VERSION}"
        )
    for key in normalised:
        if key not in allowed_keys:
            raise TextError(f"the key {reprlib.repr(key)} is not one of {expected}")
    if len(normalised) < len(mapping):
        raise TextError("two keys differ only in case")
    return normalised


def _check_header(document: Mapping[str, Any], frame_source: FrameSource) -> None:
    if "format" not in document:
        raise TextError(f"the format version is missing; add the line `format: {FORMAT_VERSION}`")
    identity = SourceIdentity.from_source(frame_source)
    size = document.get("size", list(identity.size))
    if not isinstance(size, list) or tuple(map(_parse_index, size)) != identity.size:
        raise TextError(
            f"size is {reprlib.repr(size)}, but the frames of {frame_source.path} have the size "
            f"{list(identity.size)}"
        )
    if str(document.get("checksum", identity.checksum)).strip().lower() != identity.checksum:
        raise TextError(
            f"the selections were made on another file than {frame_source.path}; if both have "
            "the same frames, delete the `checksum` line"
        )


def _parse_entries(entries: object, source: SeekableSource) -> list[Selection]:
    if not isinstance(entries, list):
        raise TextError("`selections` must be a list, with `- ` before each selection")
    if len(entries) > MAX_SELECTION_COUNT:
        raise TextError(f"{len(entries)} selections exceed the limit of {MAX_SELECTION_COUNT}")
    selections: dict[int, Selection] = {}
    for number, entry in enumerate(entries, start=1):
        try:
            selection = _parse_entry(_normalise_keys(entry, ("frame", *CATEGORIES)), source)
            if selections.setdefault(selection.frame_index, selection) != selection:
                raise TextError(f"frame {selection.frame_index} already has another selection")
        except DrciError as error:
            raise TextError(f"selection {number}: {error}") from error
    return [selections[frame_index] for frame_index in sorted(selections)]


def _parse_entry(entry: dict[str, Any], source: SeekableSource) -> Selection:
    frame = entry.pop("frame", None)
    if (frame_index := _parse_index(frame)) is None:
        raise TextError(f"`frame` must be an integer from 0, not {reprlib.repr(frame)}")
    if frame_index >= source.frame_count:
        raise TextError(
            f"frame {frame_index} is after the last frame of {source.frame_source.path}, "
            f"which is {source.frame_count - 1}"
        )
    if len(entry) != 1:
        raise TextError(f"expected `frame` and exactly one of {', '.join(CATEGORIES)}")
    ((category, value),) = entry.items()
    if category not in ("box", "point"):
        if str(value).strip().lower() not in ("true", "yes"):
            raise TextError(f"`{category}` must be true, not {reprlib.repr(value)}")
        return Selection(frame_index, Marker(category))
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    target = parse_box(text) if category == "box" else parse_point(text)
    try:
        _check_in_image(target, source.frame_source.size)
    except BoxError:
        # A later frame can be larger than the first.
        for indexed_frame in source.read_from(frame_index):
            _check_in_image(target, indexed_frame.frame.size)
            break
    return Selection(frame_index, target)


def _check_in_image(target: Box | Point, size: tuple[int, int]) -> None:
    if isinstance(target, Box):
        clip_box_to_image(target, size)
    else:
        validate_point_in_image(target, size)


def _parse_index(value: object) -> int | None:
    """Accepts 12, 12.0 and "12". Returns None unless `value` is an integer from 0."""
    with suppress(ValueError):
        if (number := float(str(value))).is_integer() and number >= 0:
            return int(number)
    return None
