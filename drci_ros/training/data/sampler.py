"""Samples training pairs: two labelled frames of one target."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from drci_ros.datasets.clips import Clip


class PairIndices(NamedTuple):
    """Identifies a pair: a clip, one of its targets, and two rows of that target's labels."""

    clip_index: int
    target_index: int
    row_indices: tuple[int, int]


class PairSampler:
    """Samples a dataset by weight, then a clip and a box uniformly.

    The second box is of the same target, at most `max_gap` frames from the first.
    """

    def __init__(
        self, datasets: Sequence[list[Clip]], weights: Sequence[float], max_gap: int
    ) -> None:
        self.clips = [clip for clips in datasets for clip in clips]
        clip_counts = [len(clips) for clips in datasets]
        clip_weights = np.repeat(np.divide(weights, np.maximum(clip_counts, 1)), clip_counts)
        self._clip_probabilities = clip_weights / clip_weights.sum()
        self._max_gap = max_gap

    def sample_pairs(self, pair_count: int, rng: np.random.Generator) -> list[PairIndices]:
        """Returns pairs sorted by `clip_index`."""
        clip_indices = np.sort(rng.choice(len(self.clips), pair_count, p=self._clip_probabilities))
        return [self._sample_pair(clip_index, rng) for clip_index in clip_indices.tolist()]

    def _sample_pair(self, clip_index: int, rng: np.random.Generator) -> PairIndices:
        targets = self.clips[clip_index].targets
        cumulative_counts = np.cumsum([len(target.frame_indices) for target in targets])
        box_index = rng.integers(cumulative_counts[-1])
        target_index = int(np.searchsorted(cumulative_counts, box_index, side="right"))
        frame_indices = targets[target_index].frame_indices
        first_row = int(rng.integers(len(frame_indices)))
        first_frame = frame_indices[first_row]
        frame_range = first_frame - self._max_gap, first_frame + self._max_gap + 1
        second_row = int(rng.integers(*np.searchsorted(frame_indices, frame_range)))
        return PairIndices(clip_index, target_index, (first_row, second_row))
