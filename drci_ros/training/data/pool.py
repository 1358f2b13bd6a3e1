"""The pair pool: a cache of decoded patches that the host fills and the device augments.

A patch is the region around a target, extracted with the tracker's crop function at the tracker's
scale. It is RGBA, channels first, and black outside the image. Its alpha is 0 outside the image,
IMAGE_ALPHA inside it and 255 on the target, so one resampling transforms colour and both masks.
"""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.core.errors import ImageError, LabelError
from drci_ros.datasets.clips import Clip
from drci_ros.images.frame import Frame, SamplingGrid
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.tracking.crops import compute_padding_colour, extract_crop
from drci_ros.training.data.sampler import PairIndices, PairSampler

IMAGE_ALPHA = 128
SUBPIXEL_BITS = 4
MAX_TARGETS_PER_CLIP = 2**24

# The mask of a target without a segmentation: a rounded square from -0.5 to 0.5.
_UNIT_CIRCLE = np.exp(2j * np.pi * np.arange(24) / 24).view(float).reshape(-1, 2)
DEFAULT_POLYGON = np.sign(_UNIT_CIRCLE) * np.abs(_UNIT_CIRCLE) ** 0.5 / 2


class PairPool(NamedTuple):
    """Decoded pairs. Each tensor has one row for each pair.

    Attributes:
        patches: Two patches of one target.
        background_images: An RGB crop to paste behind the targets of other pairs.
        target_sizes: The target's width and height in each patch.
        padding_colours: For each patch, the RGB colour outside the image if it is the template.
        clip_indices: The clip's index in the sampler.
        target_ids: A number that is unique to the target.
        is_still_image: Whether the target has only one labelled frame.
        has_outline: Whether the target has segmentation polygons.
    """

    patches: Tensor
    background_images: Tensor
    target_sizes: Tensor
    padding_colours: Tensor
    clip_indices: Tensor
    target_ids: Tensor
    is_still_image: Tensor
    has_outline: Tensor

    def to(self, device: torch.device) -> "PairPool":
        return PairPool(*(column.to(device) for column in self))

    def select_rows(self, indices: Tensor) -> "PairPool":
        return PairPool(*(column.index_select(0, indices) for column in self))


def compute_patch_side(geometry: CropGeometry) -> int:
    """Returns the search crop's side plus a whole-pixel margin for translation and scaling."""
    return geometry.search_side + 2 * (geometry.search_side // 2)


def compute_pair_bytes(geometry: CropGeometry) -> int:
    return 2 * 4 * compute_patch_side(geometry) ** 2 + 3 * geometry.search_side**2


def fill_pool(
    sampler: PairSampler,
    geometry: CropGeometry,
    pair_count: int,
    seed: Sequence[int],
    executor: Executor,
) -> PairPool:
    """Samples and decodes a pool, independently of thread scheduling. Raises DrciError."""
    pairs = sampler.sample_pairs(pair_count, np.random.default_rng(seed))
    targets = [sampler.clips[pair.clip_index].targets[pair.target_index] for pair in pairs]
    patch_side, search_side = compute_patch_side(geometry), geometry.search_side
    pool = PairPool(
        patches=torch.empty(pair_count, 2, 4, patch_side, patch_side, dtype=torch.uint8),
        background_images=torch.empty(pair_count, 3, search_side, search_side, dtype=torch.uint8),
        target_sizes=torch.empty(pair_count, 2, 2),
        padding_colours=torch.empty(pair_count, 2, 3),
        clip_indices=torch.tensor([pair.clip_index for pair in pairs]),
        target_ids=torch.tensor(
            [pair.clip_index * MAX_TARGETS_PER_CLIP + pair.target_index for pair in pairs]
        ),
        is_still_image=torch.tensor([len(target.frame_indices) == 1 for target in targets]),
        has_outline=torch.tensor([bool(target.polygons) for target in targets]),
    )
    futures = [
        executor.submit(
            _fill_clip_rows, sampler.clips[index], dict(clip_pairs), geometry, pool, [*seed, index]
        )
        for index, clip_pairs in groupby(enumerate(pairs), key=lambda item: item[1].clip_index)
    ]
    for future in futures:
        future.result()
    return pool


def extract_patch(
    frame: Frame, box: Box, polygons: Sequence[FloatArray], geometry: CropGeometry
) -> ImageArray:
    """Returns the RGBA patch centred on `box`. `polygons` is the target's segmentation, if any."""
    side, step = compute_patch_side(geometry), geometry.compute_sampling_step(box.w, box.h)
    patch = np.empty((4, side, side), np.uint8)
    patch[:3] = _convert_to_planar_rgb(
        extract_crop(frame, box.centre, step, side, padding=(0, 0, 0))
    )

    alpha = np.full((side, side), IMAGE_ALPHA, np.uint8)
    for polygon in polygons or [box.centre + DEFAULT_POLYGON * (box.w, box.h)]:
        points = np.clip((polygon - box.centre) / step + (side - 1) / 2, -side, 2 * side)
        fixed_point = (points * 2**SUBPIXEL_BITS).astype(np.int32)
        cv2.fillPoly(alpha, [fixed_point], (255,), shift=SUBPIXEL_BITS)
    offsets = (np.arange(side, dtype=np.float32) - (side - 1) / 2) * step
    coverage_x, coverage_y = (
        (np.minimum(centre + offsets, length - centre - offsets) + 0.5).clip(0, 1)
        for centre, length in zip(box.centre, frame.size, strict=True)
    )
    # The colours are premultiplied by the coverage. `Frame.resample` does not blend the padding
    # into sparse samples, so a fractional coverage would draw a seam along the frame's edge.
    if frame.sample_sparse_grid(SamplingGrid(0, 0, step, step, (2, 2))) is not None:
        coverage_x, coverage_y = np.floor(coverage_x + 0.5), np.floor(coverage_y + 0.5)
    patch[3] = alpha * np.outer(coverage_y, coverage_x)
    return patch


def extract_background(frame: Frame, side: int, rng: np.random.Generator) -> ImageArray:
    """Returns a random crop from inside `frame`, as planar RGB."""
    span = min(*frame.size, 2 * side) * rng.uniform(0.45, 1)
    x, y = (span / 2 + rng.random() * (length - span) for length in frame.size)
    return _convert_to_planar_rgb(extract_crop(frame, (x, y), span / side, side))


def _fill_clip_rows(
    clip: Clip,
    pairs_by_pool_row: dict[int, PairIndices],
    geometry: CropGeometry,
    pool: PairPool,
    seed: Sequence[int],
) -> None:
    """Writes one clip's rows of `pool`, decoding each frame once."""
    rng = np.random.default_rng(seed)
    patches, backgrounds, sizes, padding_colours = (column.numpy() for column in pool[:4])
    # frame index -> (target index, label row) -> [(pool row, patch index), ...]
    requests: dict[int, dict[tuple[int, int], list[tuple[int, int]]]] = defaultdict(dict)
    for pool_row, (_, target_index, label_rows) in pairs_by_pool_row.items():
        for patch_index, label_row in enumerate(label_rows):
            frame_index = int(clip.targets[target_index].frame_indices[label_row])
            destinations = requests[frame_index].setdefault((target_index, label_row), [])
            destinations.append((pool_row, patch_index))
    frames = clip.frame_source.read_frames(sorted(requests))
    for _, frame_requests in sorted(requests.items()):
        try:
            frame = next(frames)
        except (ImageError, OSError) as error:
            target_index, label_row = next(iter(frame_requests))
            location = clip.format_label_location(clip.targets[target_index], label_row)
            raise LabelError(f"{location}: {error}") from error
        padding_colour = compute_padding_colour(frame, geometry)[::-1]
        for (target_index, label_row), destinations in frame_requests.items():
            target = clip.targets[target_index]
            box = Box(*target.boxes[label_row].tolist())
            patch = extract_patch(frame, box, target.polygons, geometry)
            size = np.divide(box[2:], geometry.compute_sampling_step(box.w, box.h))
            for pool_row, patch_index in destinations:
                patches[pool_row, patch_index] = patch
                padding_colours[pool_row, patch_index] = padding_colour
                sizes[pool_row, patch_index] = size
                if patch_index == 0:
                    backgrounds[pool_row] = extract_background(frame, geometry.search_side, rng)


def _convert_to_planar_rgb(bgra: ImageArray) -> ImageArray:
    return bgra[..., 2::-1].transpose(2, 0, 1)
