"""The directories of a YOLO data set, and the splits that its data.yaml lists."""

import logging
import os
import re
from pathlib import Path

from drci_ros.core.errors import LabelError, TextError
from drci_ros.core.files import read_text
from drci_ros.core.yaml import parse_yaml
from drci_ros.datasets.delimited_text import MAX_LABEL_BYTES
from drci_ros.datasets.directories import MAX_DIRECTORY_DEPTH, list_entries
from drci_ros.datasets.media_finder import CVAT_FRAME_PATTERN, MediaFinder, split_path
from drci_ros.images.video import IMAGE_SUFFIXES, list_image_names

MAX_YAML_BYTES = 2**20
YAML_SUFFIXES = (".yaml", ".yml")
SPLIT_KEYS = ("train", "val", "valid", "validation", "test", "default")
# labels/SPLIT is two levels below the root of an export.
MAX_ROOT_DISTANCE = 2
LABEL_DIRECTORY_PATTERN = re.compile(r"labels|obj_.*_data", re.IGNORECASE)

Splits = dict[Path, set[str] | None]
"""Label directories, each with the lower-case stems of its selected files, or None for all."""


def find_label_directory(image_directory: Path) -> Path:
    """Returns the `labels` counterpart of a directory at or below `images`, or else itself."""
    return _replace_component(image_directory, "images", "labels")


def find_image_directory(label_directory: Path) -> Path:
    """Returns the `images` counterpart, else the nearest images of an export without any."""
    candidates = [_replace_component(label_directory, "labels", "images"), label_directory]
    if is_label_directory(label_directory):
        roots = list_root_candidates(label_directory)
        candidates += [path for root in roots for path in (root / "images", root)]
    return next(
        (path for path in candidates if path.is_dir() and list_image_names(path)), candidates[0]
    )


def is_label_directory(directory: Path) -> bool:
    """Whether `directory` or its parent has the name that exports give to their labels."""
    roots = list_root_candidates(directory)[:2]
    return any(LABEL_DIRECTORY_PATTERN.fullmatch(root.name) for root in roots)


def list_root_candidates(directory: Path) -> list[Path]:
    path = Path(os.path.abspath(directory))
    return [path, *path.parents][: MAX_ROOT_DISTANCE + 1]


def is_pose_dataset(directory: Path) -> bool:
    """Keypoints without visibilities look like a polygon, so only data.yaml identifies them."""
    for root in list_root_candidates(directory):
        if paths := [path for path in root.glob("*.y*ml") if path.is_file()]:
            return any(map(_has_keypoint_shape, paths))
    return False


def list_yolo_splits(yaml_path: Path) -> Splits:
    """Raises DrciError."""
    try:
        settings = parse_yaml(read_text(yaml_path, MAX_YAML_BYTES))
    except TextError as error:
        raise LabelError(f"{yaml_path}: {error}") from error
    if not isinstance(settings, dict):
        raise LabelError(f"{yaml_path}: expected a mapping with `train` and `names`")
    roots = [yaml_path.parent.joinpath(str(settings.get("path") or "")), yaml_path.parent]
    # A relative `path` is below the directory for data sets, which is often the file's parent.
    roots.append(yaml_path.absolute().parent.parent.joinpath(str(settings.get("path") or "")))
    splits: Splits = {}
    for key, value in settings.items():
        if str(key).lower() not in SPLIT_KEYS or not value:
            continue
        for entry in map(str, value if isinstance(value, list) else [value]):
            if path := _find_split_path(entry, roots if settings.get("path") else roots[:1]):
                _add_split(splits, path, roots[:2])
            elif key == "train":
                raise LabelError(f"{yaml_path}: the `train` path {entry} does not exist")
            else:
                logging.getLogger(__name__).warning("%s: %s does not exist", yaml_path, entry)
    return splits


def _has_keypoint_shape(yaml_path: Path) -> bool:
    with yaml_path.open("rb") as file:
        return bool(re.search(rb"^[^#\n]*kpt_shape", file.read(MAX_YAML_BYTES), re.MULTILINE))


def _find_split_path(entry: str, roots: list[Path]) -> Path | None:
    """Drops leading directories: Roboflow writes ../train/images, and notebooks absolute paths."""
    parts = split_path(entry)
    names = [entry, *("/".join(parts[start:]) for start in range(len(parts)))]
    # An export without images has only the labels.
    names += [re.sub(r"\bimages\b", "labels", name) for name in names]
    candidates = (_match_letter_case(root / name) for name in names for root in roots)
    return next(filter(os.path.exists, candidates), None)


def _match_letter_case(path: Path) -> Path:
    """Returns the existing spelling of a path that was written on Windows, or else `path`."""
    if os.path.exists(path) or len(path.parts) > MAX_DIRECTORY_DEPTH or path == path.parent:
        return path
    parent = _match_letter_case(path.parent)
    return list_entries(parent).get(path.name.lower(), path) if os.path.isdir(parent) else path


def _add_split(splits: Splits, path: Path, roots: list[Path]) -> None:
    """Adds a directory, an image, or a file that lists images. Raises DrciError."""
    if path.is_dir():
        directory = find_label_directory(path / "images" if (path / "images").is_dir() else path)
        splits |= {Path(each): None for each, _, _ in sorted(os.walk(directory))}
        return
    is_image = path.suffix.lower() in IMAGE_SUFFIXES
    names = [path.name] if is_image else read_text(path, MAX_LABEL_BYTES).splitlines()
    finder = MediaFinder([path.parent, *roots])
    label_directories: dict[Path, Path] = {}
    for name in filter(None, map(str.strip, names)):
        label_name = re.sub(r"\bimages(?=[/\\])", "labels", os.path.splitext(name)[0]) + ".txt"
        if not (file_path := finder.find_file(name) or finder.find_file(label_name)):
            # CVAT lists every frame of a video, but writes no label file for an empty one.
            if CVAT_FRAME_PATTERN.fullmatch("".join(split_path(name)[-1:])):
                continue
            raise LabelError(f"{path}: {name} is missing")
        if file_path.parent not in label_directories:
            label_directories[file_path.parent] = find_label_directory(file_path.parent)
        if (stems := splits.setdefault(label_directories[file_path.parent], set())) is not None:
            stems.add(file_path.stem.lower())


def _replace_component(directory: Path, old_name: str, new_name: str) -> Path:
    """Replaces the last `old_name` in the path, as Ultralytics does, if the result exists."""
    path = Path(os.path.abspath(directory))
    for ancestor in (path, *path.parents):
        if ancestor.name.lower() == old_name:
            sibling = list_entries(ancestor.parent).get(new_name)
            counterpart = sibling and sibling / path.relative_to(ancestor)
            return counterpart if counterpart and counterpart.is_dir() else directory
    return directory
