"""Reads the challenge attributes of a sequence, such as occlusion or fast motion."""

import re
from functools import lru_cache
from pathlib import Path

from drci_ros.core.files import read_text
from drci_ros.datasets.directories import list_entries
from drci_ros.datasets.labels import read_flags
from drci_ros.datasets.sequences import SequenceListing

MAX_ATTRIBUTE_FILE_BYTES = 2**20
# Benchmark name prefixes -> attribute names, in the order of the flags in its files.
BENCHMARK_ATTRIBUTES = {
    ("UAV123", "UAV20L"): "scale variation, aspect ratio change, low resolution, fast motion, "
    "full occlusion, partial occlusion, out of view, background clutter, illumination variation, "
    "viewpoint change, camera motion, similar object",
    ("DTB70",): "scale variation, aspect ratio variation, occlusion, deformation, "
    "fast camera motion, in-plane rotation, out-of-plane rotation, out of view, "
    "background clutter, similar objects around, motion blur",
    ("UAVDT",): "background clutter, camera motion, object motion, small object, "
    "illumination variation, object blur, scale variation, long-term tracking, large occlusion",
    ("VisDrone",): "aspect ratio change, background clutter, camera motion, fast motion, "
    "full occlusion, illumination variation, low resolution, out of view, partial occlusion, "
    "similar object, scale variation, viewpoint change",
    ("OTB",): "illumination variation, out-of-plane rotation, scale variation, occlusion, "
    "deformation, motion blur, fast motion, in-plane rotation, out of view, background clutter, "
    "low resolution",
    ("LaSOT",): "illumination variation, partial occlusion, deformation, motion blur, "
    "camera motion, rotation, background clutter, viewpoint change, scale variation, "
    "full occlusion, fast motion, out of view, low resolution, aspect ratio change",
}


def normalise_sequence_name(name: str) -> str:
    """Returns one key for the toolkits' spellings of a name: Jogging.1, Jogging-1, jogging_1."""
    key = re.sub(r"[.-]", "_", name.lower())
    return "human4" if key == "human4_2" else key


def read_attributes(listing: SequenceListing, root: Path) -> tuple[str, ...]:
    """Reads attributes.txt beside the labels, or the benchmark's flag file. Raises DrciError."""
    label_directory = listing.label_path.parent
    if not listing.frames_path and (path := list_entries(label_directory).get("attributes.txt")):
        names = re.split(r"[,;\t\r\n]", read_text(path, MAX_ATTRIBUTE_FILE_BYTES).lower())
        return tuple(dict.fromkeys(filter(None, (name.strip(' "') for name in names))))
    for prefixes, joined_names in BENCHMARK_ATTRIBUTES.items():
        if listing.benchmark.startswith(prefixes):
            for directory in (
                label_directory / "att",
                label_directory.parent / "attributes",
                label_directory.parent / "att",
                root / "att",
            ):
                if path := _find_flag_files(directory).get(normalise_sequence_name(listing.name)):
                    names = joined_names.split(", ")
                    flags = read_flags(path, len(names), "attributes")
                    return tuple(name for name, flag in zip(names, flags, strict=True) if flag)
    return ()


def _find_flag_files(directory: Path) -> dict[str, Path]:
    """Returns the flag files by normalised sequence name."""
    return _list_flag_files(directory, directory.stat().st_mtime_ns) if directory.is_dir() else {}


@lru_cache(maxsize=4)
def _list_flag_files(directory: Path, _modification_time: int) -> dict[str, Path]:
    """`_modification_time` only invalidates the cache."""
    paths = list_entries(directory).values()
    return {re.sub(r"_attr?$", "", normalise_sequence_name(path.stem)): path for path in paths}
