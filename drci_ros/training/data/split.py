"""Loads the clips that a recipe names, and splits them into training and validation sets."""

import glob
import hashlib
import math
import os
import zlib
from collections.abc import Callable, Iterable
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drci_ros.core.errors import LabelError
from drci_ros.datasets.clips import Clip, LabelledObject
from drci_ros.datasets.label_origin import is_model_labelled
from drci_ros.datasets.layouts import find_clips
from drci_ros.images.video import ImageFile
from drci_ros.training.progress import create_progress_bar, print_message
from drci_ros.training.recipe import DataSourceSettings, Recipe

MAX_BOX_ASPECT_RATIO = 10
MIN_BOX_SIDE_PIXELS = 2
MIN_VALIDATION_FRAME_COUNT = 5
# At most 1/N of a dataset's videos, or else of a video's frames, are used for validation.
VALIDATION_DIVISOR = 5


class DatasetSplit(NamedTuple):
    """The clips of a run. `weights` has the sampling weight of each of `training_datasets`."""

    training_datasets: list[list[Clip]]
    weights: list[float]
    validation_clips: list[Clip]

    def compute_digest(self) -> str:
        """Hashes only frame indices and boxes, so files can be moved or repaired during a run."""
        digest = hashlib.sha256()
        for clip in chain(*self.training_datasets, self.validation_clips):
            for target in clip.targets:
                digest.update(target.frame_indices.tobytes() + target.boxes.tobytes())
        return digest.hexdigest()


def load_dataset_split(
    recipe: Recipe, data_directory: Path, is_clip_included: Callable[[Clip], bool] | None = None
) -> DatasetSplit:
    """Loads `recipe.data`, whose paths are relative to `data_directory`. Raises DrciError.

    Args:
        is_clip_included: Filters the clips of each dataset, unless it would exclude all of them.
    """
    datasets = [_load_dataset(source, data_directory) for source in recipe.data]
    datasets = [list(filter(is_clip_included, clips)) or clips for clips in datasets]
    training_datasets, validation_clips = split_validation_clips(datasets, recipe.validation.videos)
    for source, clips in zip(recipe.data, datasets, strict=True):
        box_count = sum(len(target.frame_indices) for clip in clips for target in clip.targets)
        print_message(
            f"{source.path}: {box_count:,} usable boxes in {len(clips):,} videos or still images"
        )
        videos = (clip for clip in clips if not isinstance(clip.frame_source, ImageFile))
        if count := sum(is_model_labelled(clip.label_path) for clip in videos):
            print_message(
                f"{source.path}: {count:,} of the videos are model-labelled, so training learns "
                "the tracker's errors unless their labels are corrected"
            )
    weights = [source.weight for source in recipe.data]
    return DatasetSplit(training_datasets, weights, validation_clips)


def split_validation_clips(
    datasets: list[list[Clip]], max_clip_count: int
) -> tuple[list[list[Clip]], list[Clip]]:
    """Returns the training datasets and at most `max_clip_count` validation clips.

    Whole videos are taken from the datasets in round-robin order. If no dataset has enough videos,
    the last frames of each video are taken. The split does not depend on the seed, so that runs are
    comparable.
    """
    videos = [sorted(filter(_can_validate, clips), key=_hash_label_name) for clips in datasets]
    whole_videos = _interleave_clips(clips[: len(clips) // VALIDATION_DIVISOR] for clips in videos)
    # Each split point is a clip and the index of its first validation frame.
    split_points = [(clip, 0) for clip in whole_videos] or [
        (clip, _find_split_frame(clip)) for clip in _interleave_clips(videos)
    ]
    split_points = [
        (clip, frame_index)
        for clip, frame_index in split_points
        if _can_validate(_select_frames(clip, frame_index, math.inf))
    ][:max_clip_count]
    # If two label files refer to one frame source, its earliest split point applies to both.
    training_ends = {
        clip.frame_source.path: frame_index
        for clip, frame_index in sorted(split_points, key=lambda point: -point[1])
    }

    def select_training_frames(clip: Clip) -> Clip:
        end_index = training_ends.get(clip.frame_source.path)
        return clip if end_index is None else _select_frames(clip, 0, end_index)

    training_datasets = [
        [clip for clip in map(select_training_frames, clips) if clip.targets] for clips in datasets
    ]
    validation_clips = [_select_frames(clip, index, math.inf) for clip, index in split_points]
    return training_datasets, validation_clips


def _load_dataset(source: DataSourceSettings, data_directory: Path) -> list[Clip]:
    path = data_directory / os.path.expanduser(source.path)
    matches = [] if path.exists() else sorted(map(Path, glob.glob(str(path))))
    all_clips = chain.from_iterable(map(find_clips, matches or [path]))
    progress = create_progress_bar(all_clips, desc=source.path, unit="clip", leave=False, delay=2)
    clips = [
        clip.replace_targets([_select_usable_boxes(target) for target in clip.targets])
        for clip in progress
    ]
    if not any(clip.targets for clip in clips):
        raise LabelError(
            f"every box in {path} has a side under {MIN_BOX_SIDE_PIXELS} pixels or an aspect "
            f"ratio of {MAX_BOX_ASPECT_RATIO} or more; expected x,y,w,h in pixels"
        )
    return [clip for clip in clips if clip.targets]


def _select_usable_boxes(target: LabelledObject) -> LabelledObject:
    short_side, long_side = np.sort(target.boxes[:, 2:], axis=1).T
    return target.select_rows(
        (short_side >= MIN_BOX_SIDE_PIXELS) & (long_side < MAX_BOX_ASPECT_RATIO * short_side)
    )


def _can_validate(clip: Clip) -> bool:
    return any(len(target.frame_indices) >= MIN_VALIDATION_FRAME_COUNT for target in clip.targets)


def _hash_label_name(clip: Clip) -> int:
    """Returns a pseudo-random sort key that does not depend on the dataset's location."""
    return zlib.crc32(os.fsencode(clip.label_path.absolute().parent.name + clip.label_path.name))


def _interleave_clips(datasets: Iterable[list[Clip]]) -> list[Clip]:
    return [clip for clips in zip_longest(*datasets) for clip in clips if clip]


def _find_split_frame(clip: Clip) -> int:
    frame_indices = np.unique(np.concatenate([target.frame_indices for target in clip.targets]))
    return int(frame_indices[-(len(frame_indices) // VALIDATION_DIVISOR)])


def _select_frames(clip: Clip, start: int, end: float) -> Clip:
    """Keeps the labels whose frame index is in [start, end)."""
    return clip.replace_targets(
        [
            target.select_rows((target.frame_indices >= start) & (target.frame_indices < end))
            for target in clip.targets
        ]
    )
