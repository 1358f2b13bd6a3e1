"""Assembles the data of a fine-tuning run from labelled clips and from mined tracks."""

import logging
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from drci_ros.core.errors import LabelError
from drci_ros.datasets.archives import find_source_archive
from drci_ros.datasets.clips import Clip
from drci_ros.datasets.layouts import read_clips
from drci_ros.training.checkpoints import Checkpoint
from drci_ros.training.data.split import VALIDATION_DIVISOR, DatasetSplit
from drci_ros.training.migrations import load_resumed_split
from drci_ros.training.mining.cache import mine_clips
from drci_ros.training.mining.sources import (
    SEGMENT_FRAME_COUNT,
    SEGMENT_RATE_HZ,
    UnlabelledSource,
    find_unlabelled_sources,
    select_segments,
)
from drci_ros.training.progress import print_message
from drci_ros.training.recipe import Recipe

MAX_SEGMENT_COUNT = 96
# With fewer, none could be held out.
MIN_SEGMENT_COUNT = VALIDATION_DIVISOR
STILL_IMAGES_PER_VALIDATION_VIDEO = 4


class FinetuningData(NamedTuple):
    """The inputs of a run, before mining.

    Attributes:
        mined_weight: The sampling weight of all mined tracks together.
    """

    labelled_split: DatasetSplit
    unlabelled_sources: list[UnlabelledSource]
    mined_weight: float

    def list_input_paths(self) -> set[Path]:
        split = self.labelled_split
        clips = list(chain(split.validation_clips, *split.training_datasets))
        return {
            *filter(None, (find_source_archive(clip.label_path) for clip in clips)),
            *(path for clip in clips for path in (clip.label_path, clip.frame_source.path)),
            *(path for source in self.unlabelled_sources for path in source.files),
        }


def find_finetuning_data(
    recipe: Recipe, topic: str, run_directory: Path, checkpoint: Checkpoint | None
) -> FinetuningData:
    """Reads the labels of each entry of `recipe.data`, or finds its video. Raises DrciError."""
    labelled_entries, unlabelled_sources, mined_weight = [], [], 0.0
    for entry in recipe.data:
        path = Path(entry.path).expanduser()
        if (
            path.exists()
            and not _has_labels(path)
            and (sources := find_unlabelled_sources(path, topic))
        ):
            print_message(f"{path} has no labels, so tracks are mined from its video")
            unlabelled_sources += sources
            mined_weight += entry.weight
        else:
            labelled_entries.append(entry)
    labelled_recipe = replace(recipe, data=tuple(labelled_entries))
    split = load_resumed_split(labelled_recipe, Path(), run_directory, checkpoint)
    return FinetuningData(split, unlabelled_sources, mined_weight)


def create_finetuning_split(
    data: FinetuningData, recipe: Recipe, model_name: str, run_directory: Path
) -> DatasetSplit:
    """Mines the unlabelled sources. Holds out mined clips or stills if no labelled video can be.

    Raises:
        DrciError: If there are no labels and too few consistent tracks.
    """
    datasets, weights, validation_clips = data.labelled_split
    can_hold_out = recipe.validation.videos > 0 and not validation_clips
    if can_hold_out:
        max_count = STILL_IMAGES_PER_VALIDATION_VIDEO * recipe.validation.videos
        datasets, validation_clips = _hold_out_still_images(datasets, max_count)
    if not data.unlabelled_sources:
        return DatasetSplit(datasets, weights, validation_clips)

    segments = select_segments(data.unlabelled_sources, MAX_SEGMENT_COUNT)
    videos = list(filter(None, mine_clips(model_name, segments, run_directory)))
    clips = list(chain(*videos))
    print_message(
        f"Mined {sum(len(clip.targets) for clip in clips):,} model-labelled tracks, in "
        f"{len(clips)} of {sum(map(len, segments.values()))} segments of video"
    )
    if len(clips) < MIN_SEGMENT_COUNT and not datasets:
        raise LabelError(
            f"only {len(clips)} segments have a forward-backward consistent track; expected at "
            f"least {MIN_SEGMENT_COUNT} segments of {SEGMENT_FRAME_COUNT / SEGMENT_RATE_HZ:g} s; "
            "add more video with distinct objects, or add labels as in docs/datasets.md"
        )
    if can_hold_out:
        clips, held_out_clips = _hold_out_mined_clips(videos)
        validation_clips += held_out_clips
    return DatasetSplit([*datasets, clips], [*weights, data.mined_weight], validation_clips)


def _has_labels(path: Path) -> bool:
    # The readers warn of each video without labels, which is expected here.
    logging.disable(logging.WARNING)
    try:
        return next(read_clips(path), None) is not None
    finally:
        logging.disable(logging.NOTSET)


def _hold_out_still_images(
    datasets: list[list[Clip]], max_count: int
) -> tuple[list[list[Clip]], list[Clip]]:
    """Returns the training datasets, and at most `max_count` evenly spaced clips without them."""
    clips = list(chain(*datasets))
    step = max(VALIDATION_DIVISOR, -(-len(clips) // max_count))
    held_out_clips = clips[step - 1 :: step]
    paths = {clip.frame_source.path for clip in held_out_clips}
    remaining = [
        [clip for clip in each if clip.frame_source.path not in paths] for each in datasets
    ]
    return (remaining, held_out_clips) if any(remaining) else (datasets, [])


def _hold_out_mined_clips(videos: list[list[Clip]]) -> tuple[list[Clip], list[Clip]]:
    """Returns the training and validation clips. The latter are the last fifth of all clips.

    They start at a video's first clip, if one is near enough to keep a tenth to a third of them.
    """
    clips = list(chain(*videos))
    expected_count = len(clips) // VALIDATION_DIVISOR
    counts = [sum(map(len, videos[index:])) for index in range(len(videos))]
    count = min(counts, key=lambda item: abs(item - expected_count), default=0)
    if not len(clips) / 10 <= count <= len(clips) / 3:
        count = expected_count
    return clips[: len(clips) - count], clips[len(clips) - count :]
