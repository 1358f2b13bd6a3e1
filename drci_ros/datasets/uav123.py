"""The layout of UAV123, UAV123@10fps and UAV20L, where several sequences share one video."""

from collections.abc import Iterator
from pathlib import Path

from drci_ros.datasets.directories import list_entries, list_text_files
from drci_ros.datasets.sequences import SequenceListing

# Label directory -> benchmark name, frame directory, frame stride relative to the 30 Hz video.
VARIANTS = {
    "uav123": ("UAV123", "uav123", 1),
    "uav20l": ("UAV20L", "uav123", 1),
    "uav123_10fps": ("UAV123@10fps", "uav123_10fps", 3),
}
FULL_FRAME_RATE = 30
# Video -> first and last frame numbers (1-based, at 30 Hz) of the sequences VIDEO_1, VIDEO_2, ...
FRAME_RANGES = {
    "bird1": [(1, 253), (775, 1477), (1573, 2437)],
    "car1": [(1, 751), (751, 1627), (1627, 2629)],
    "car6": [(1, 487), (487, 1807), (1807, 2953), (2953, 3925), (3925, 4861)],
    "car8": [(1, 1357), (1357, 2575)],
    "car16": [(1, 415), (415, 1993)],
    "group1": [(1, 1333), (1333, 2515), (2515, 3925), (3925, 4873)],
    "group2": [(1, 907), (907, 1771), (1771, 2683)],
    "group3": [(1, 1567), (1567, 2827), (2827, 4369), (4369, 5527)],
    "person2": [(1, 1189), (1189, 2623)],
    "person4": [(1, 1501), (1501, 2743)],
    "person5": [(1, 877), (877, 2101)],
    "person7": [(1, 1249), (1249, 2065)],
    "person8": [(1, 1075), (1075, 1525)],
    "person12": [(1, 601), (601, 1621)],
    "person14": [(1, 847), (847, 1813), (1813, 2923)],
    "person17": [(1, 1501), (1501, 2347)],
    "person19": [(1, 1243), (1243, 2791), (2791, 4357)],
    "truck4": [(1, 577), (577, 1261)],
    "uav1": [(1, 1555), (1555, 2377), (2473, 3469)],
}
# Sequence -> video, first frame number, last frame number.
SUBSEQUENCES = {
    f"{video}_{number}": (video, first, last)
    for video, ranges in FRAME_RANGES.items()
    for number, (first, last) in enumerate(ranges, start=1)
}


def list_uav123_sequences(labels_root: Path, frames_root: Path) -> Iterator[SequenceListing]:
    """`labels_root` is the directory `anno`, and `frames_root` is `data_seq`."""
    for variant, label_directory in list_entries(labels_root).items():
        if variant not in VARIANTS:
            continue
        benchmark, frames_name, stride = VARIANTS[variant]
        parent = list_entries(frames_root).get(frames_name, frames_root / frames_name.upper())
        for label_path in list_text_files(label_directory):
            name = label_path.stem
            listing = SequenceListing(
                benchmark, name, label_path, parent / name, 0, FULL_FRAME_RATE / stride
            )
            # Repackaged copies have a separate directory for each sequence.
            if name in SUBSEQUENCES and not (parent / name).is_dir():
                video, first, last = SUBSEQUENCES[name]
                first_index, last_index = (first - 1) // stride, (last - 1) // stride
                listing = listing._replace(
                    frames_path=parent / video,
                    first_frame_index=first_index,
                    frame_count=last_index - first_index + 1,
                )
            yield listing
