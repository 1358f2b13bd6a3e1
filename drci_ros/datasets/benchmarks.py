"""Finds the sequences of a single-object benchmark, in the layout in which it is distributed."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from drci_ros.core.errors import DrciError, LabelError
from drci_ros.core.files import get_natural_sort_key, read_text
from drci_ros.datasets.archives import get_original_path, open_archive
from drci_ros.datasets.attributes import read_attributes
from drci_ros.datasets.clips import Clip
from drci_ros.datasets.directories import (
    FRAME_DIRECTORY_NAMES,
    DirectoryEntries,
    list_entries,
    list_text_files,
    walk_directories,
)
from drci_ros.datasets.label_files import LABEL_SUFFIXES, UnusedFiles
from drci_ros.datasets.layouts import (
    read_clips,
    read_exported_labels,
    read_file,
)
from drci_ros.datasets.sequences import (
    CUSTOM_BENCHMARK_NAME,
    LabelledSequence,
    SequenceListing,
    read_sequence,
)
from drci_ros.datasets.single_target import find_single_target_labels
from drci_ros.datasets.uav123 import list_uav123_sequences
from drci_ros.images.video import IMAGE_SUFFIXES, ImageFile

UAVDT_SEQUENCE_PATTERN = re.compile(r"s\d{4}")
GOT_10K_SEQUENCE_PATTERN = re.compile(r"GOT-10k_(Train|Val|Test)_\d+")
GOT_10K_FRAME_RATE = 10.0
LASOT_TEST_LIST_NAME = "testing_set.txt"
MAX_TEST_LIST_BYTES = 2**20
MAX_REPORTED_ERROR_COUNT = 10


class Benchmark(NamedTuple):
    name: str
    sequences: list[LabelledSequence]


def find_benchmark(
    root: Path, name: str = "", sequence_patterns: Collection[str] = ()
) -> Benchmark:
    """Reads the labels at or below `root`. Raises DrciError, which lists the invalid sequences.

    Args:
        root: A directory, a ZIP file, or the video or label file in a sequence's directory.
        name: The benchmark to read, if `root` contains several.
        sequence_patterns: Glob patterns of the sequence names to read. Empty selects all.
    """
    with open_archive(root) as directory:
        return _read_benchmark(directory, name, sequence_patterns)


def _read_benchmark(root: Path, name: str, sequence_patterns: Collection[str]) -> Benchmark:
    listings = _select_benchmark(_list_sequences(root, name), root, name)
    benchmark_name = listings[0].benchmark
    test_list_path = root / LASOT_TEST_LIST_NAME
    if benchmark_name == "LaSOT" and not sequence_patterns and test_list_path.exists():
        sequence_patterns = read_text(test_list_path, MAX_TEST_LIST_BYTES).split()
    listings = _filter_by_name(_make_names_unique(listings, root), sequence_patterns, root)
    sequences, messages = [], []
    for listing in sorted(listings, key=lambda listing: get_natural_sort_key(listing.name)):
        try:
            attributes = read_attributes(listing, root)
            sequences.append(replace(read_sequence(listing), attributes=attributes))
        except DrciError as error:
            messages.append(str(error))
    if messages:
        if (omitted_count := len(messages) - MAX_REPORTED_ERROR_COUNT) > 0:
            messages[MAX_REPORTED_ERROR_COUNT:] = [f"and {omitted_count} more"]
        raise LabelError("\n".join(messages))
    return Benchmark(benchmark_name, sequences)


def _list_sequences(root: Path, benchmark_name: str) -> list[SequenceListing]:
    if not root.exists():
        raise LabelError(f"{root} does not exist")
    # UAVDT's frames and labels are two archives, which may be extracted to any directory.
    uavdt_directories: dict[str, Path] = {}
    other_directories: list[tuple[Path, DirectoryEntries]] = []

    def read_directory(directory: Path, entries: DirectoryEntries) -> Iterator[SequenceListing]:
        if UAVDT_SEQUENCE_PATTERN.fullmatch(directory.name.lower()):
            uavdt_directories[directory.name.lower()] = directory
        listings = list(_list_directory_sequences(directory, entries))
        # MOT's `gt` directory is read with its parent.
        if not listings and entries and directory.name.lower() != "gt":
            other_directories.append((directory, entries))
        return iter(listings)

    def locate_uavdt_frames(listing: SequenceListing) -> SequenceListing:
        default = root / "UAV-benchmark-S" / listing.name
        return listing._replace(frames_path=uavdt_directories.get(listing.name.lower(), default))

    if root.is_dir():
        listings = list(walk_directories(root, read_directory))
    else:
        listings = _list_file_sequences(root)
    # Other annotations that a public benchmark ships with are not part of it.
    is_custom = all(listing.benchmark == CUSTOM_BENCHMARK_NAME for listing in listings)
    if is_custom or benchmark_name.lower() == CUSTOM_BENCHMARK_NAME:
        listings += _list_exported_sequences(other_directories, reads_archives=not listings)
    if not listings:
        raise LabelError(
            f"there is no labelled sequence in {root}; expected groundtruth.txt beside a video or "
            "frames, video tracks as in docs/datasets.md, or a benchmark of docs/evaluation.md"
        )
    return [
        locate_uavdt_frames(listing) if listing.benchmark == "UAVDT" else listing
        for listing in listings
    ]


def _list_exported_sequences(
    directories: list[tuple[Path, DirectoryEntries]], *, reads_archives: bool
) -> list[SequenceListing]:
    """ZIP files are read only if there are no other labels, as in `read_clips`."""
    unused_files, clips = UnusedFiles(), list[Clip]()
    for directory, entries in directories:
        unused_files.add_directory(entries)
        clips += read_exported_labels(directory, entries, include_stills=False)
    if reads_archives and not clips:
        clips = [clip for path in unused_files.archives for clip in read_clips(path)]
    listings = list(_list_clip_sequences(map(unused_files.mark_used, clips)))
    unused_files.log_unlabelled_videos()
    return listings


def _list_file_sequences(root: Path) -> list[SequenceListing]:
    """`root` is a label file, or else the video."""
    siblings = list(_list_groundtruth_sequences(root.parent, list_entries(root.parent)))
    listings = [listing for listing in siblings if listing.label_path == root]
    if not listings and root.suffix.lower() not in LABEL_SUFFIXES:
        listings = [listing._replace(frames_path=root) for listing in siblings]
    if not listings:
        listings = list(_list_clip_sequences(read_file(root)))
    return listings


def _list_directory_sequences(
    directory: Path, entries: DirectoryEntries
) -> Iterator[SequenceListing]:
    if {"anno", "data_seq"} <= entries.keys():
        yield from list_uav123_sequences(entries["anno"], entries["data_seq"])
    label_directory = entries.get("annotations", entries.get("initialization"))
    if "sequences" in entries and label_directory:
        split = directory.name if directory.name.startswith("VisDrone") else "VisDrone-SOT"
        is_test_split = "annotations" not in entries
        for label_path in list_text_files(label_directory):
            frames_path = entries["sequences"] / label_path.stem
            yield SequenceListing(
                split, label_path.stem, label_path, frames_path, may_be_withheld=is_test_split
            )
    for name, label_path in entries.items():
        stem = name.removesuffix("_gt.txt")
        if name.endswith("_gt.txt") and UAVDT_SEQUENCE_PATTERN.fullmatch(stem):
            yield SequenceListing("UAVDT", label_path.stem[: -len("_gt")], label_path)
    yield from _list_groundtruth_sequences(directory, entries)


def _list_clip_sequences(clips: Iterable[Clip]) -> Iterator[SequenceListing]:
    """Lists a sequence for each track, or one for a clip whose boxes have no track ids."""
    clips = [
        clip for clip in clips if clip.targets and not isinstance(clip.frame_source, ImageFile)
    ]
    # Several tasks of a CVAT project may label one video.
    clip_counts = Counter((clip.label_path, clip.frame_source.path) for clip in clips)
    for clip in clips:
        path = Path(os.path.abspath(clip.frame_source.path))
        is_generic_name = path.stem.lower() in ("video", *FRAME_DIRECTORY_NAMES)
        name = path.parent.name if is_generic_name else path.name if path.is_dir() else path.stem
        if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
            name = f"{path.parent.name}-{name}"
        listing = SequenceListing(CUSTOM_BENCHMARK_NAME, name, clip.label_path, clip=clip)
        tracks = [target for target in clip.targets if len(target.boxes) > 1]
        is_shared = clip_counts[clip.label_path, clip.frame_source.path] > 1
        if not tracks or (len(clip.targets) == 1 and not is_shared):
            yield listing
            continue
        for number, target in enumerate(tracks, start=1):
            suffix = target.name if target.name.isdecimal() else number
            yield listing._replace(name=f"{name}.{suffix}", clip=clip.replace_targets([target]))


def _list_groundtruth_sequences(
    directory: Path, entries: DirectoryEntries
) -> Iterator[SequenceListing]:
    """Lists the sequences whose label file and frames are both in `directory`."""
    name, label_paths = Path(os.path.abspath(directory)).name, find_single_target_labels(entries)
    for label_path in label_paths:
        if match := GOT_10K_SEQUENCE_PATTERN.fullmatch(name):
            yield SequenceListing(
                f"GOT-10k-{match[1].lower()}",
                name,
                label_path,
                frame_rate=GOT_10K_FRAME_RATE,
                may_be_withheld=match[1] == "Test",
            )
        else:
            suffix = Path(label_path.stem).suffix if len(label_paths) > 1 else ""
            yield SequenceListing(_detect_benchmark(label_path, entries), name + suffix, label_path)


def _detect_benchmark(label_path: Path, entries: DirectoryEntries) -> str:
    if "full_occlusion.txt" in entries:
        return "LaSOT"
    if "img" not in entries or not label_path.name.lower().startswith("groundtruth_rect"):
        return CUSTOM_BENCHMARK_NAME
    # DTB70 and OTB have the same layout, so only directory names distinguish them.
    root = Path(os.path.abspath(label_path)).parent.parent
    is_dtb = "dtb" in root.name.lower() or (root / "ChasingDrones").is_dir()
    return "DTB70" if is_dtb else "OTB"


def _select_benchmark(
    listings: list[SequenceListing], root: Path, requested_name: str
) -> list[SequenceListing]:
    names = sorted({listing.benchmark for listing in listings})
    matches = [name for name in names if requested_name.lower() in ("", name.lower())]
    # One archive contains both. UAV123 is the default.
    if matches == ["UAV123", "UAV20L"]:
        matches.pop()
    if len(matches) != 1:
        mismatch = f", not {requested_name}" if requested_name else ""
        raise LabelError(
            f"{root} contains {', '.join(names)}{mismatch}; choose one with --benchmark"
        )
    return [listing for listing in listings if listing.benchmark == matches[0]]


def _make_names_unique(listings: list[SequenceListing], root: Path) -> list[SequenceListing]:
    """Prefixes duplicate names with their parent directories, since names become file names."""
    name_counts = Counter(listing.name.lower() for listing in listings)
    listings_by_name: dict[str, SequenceListing] = {}
    for listing in listings:
        is_duplicate = name_counts[listing.name.lower()] > 1
        relative_path = os.path.relpath(
            get_original_path(listing.label_path), get_original_path(root)
        )
        parents = Path(relative_path).parts[: -1 if listing.clip else -2] if is_duplicate else ()
        name = os.fsencode("-".join((*parents, listing.name))).decode(errors="replace")
        if other := listings_by_name.get(name.lower()):
            raise LabelError(
                f"{other.label_path} and {listing.label_path} have the same sequence name, {name}"
            )
        listings_by_name[name.lower()] = listing._replace(name=name)
    return list(listings_by_name.values())


def _filter_by_name(
    listings: list[SequenceListing], patterns: Collection[str], root: Path
) -> list[SequenceListing]:
    selected_names: set[str] = set()
    for pattern in patterns:
        matches = {
            listing.name
            for listing in listings
            if listing.name == pattern or fnmatchcase(listing.name.lower(), pattern.lower())
        }
        if not matches:
            raise LabelError(f"{root} has no sequence named {pattern}")
        selected_names |= matches
    return [listing for listing in listings if listing.name in selected_names or not patterns]
