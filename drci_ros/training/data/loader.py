"""The batch loader. A step's batch depends only on the recipe and the step, so runs can resume."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import torch

from drci_ros.core.errors import SettingError
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.training.data.augmentation import TrainingBatch, augment_pairs
from drci_ros.training.data.half_resolution import halve_geometry, upsample_batch
from drci_ros.training.data.pool import PairPool, compute_pair_bytes, fill_pool
from drci_ros.training.data.sampler import PairSampler
from drci_ros.training.distributed import DistributedContext
from drci_ros.training.recipe import Recipe, RunOptions

# Seed components that separate the random generators of one run, stream and index.
POOL_SEED_TAG = 1
SHUFFLE_SEED_TAG = 2
AUGMENTATION_SEED_TAG = 3


class BatchLoader:
    """Loads this process's part of each batch, and prefetches the next pools.

    A batch consists of independently seeded streams, which are divided among the processes. Each
    stream has its own pool.

    Attributes:
        data_wait_seconds: The total time spent waiting for pools, excluding the first.
    """

    def __init__(
        self,
        sampler: PairSampler,
        geometry: CropGeometry,
        recipe: Recipe,
        context: DistributedContext,
        options: RunOptions,
        prefetch_executor: Executor,
        decode_executor: Executor,
    ) -> None:
        sampling, batch_size = recipe.sampling, recipe.optimisation.batch
        stream_count = sampling.streams or context.world_size
        if (
            stream_count % context.world_size
            or batch_size % stream_count
            or batch_size < 2 * stream_count
        ):
            raise SettingError(
                f"a batch of {batch_size} does not divide into {stream_count} streams of two pairs "
                f"or more, over {context.world_size} processes; change optimisation.batch or "
                "sampling.streams"
            )
        if recipe.augmentation.trim > geometry.trim:
            raise SettingError(
                f"augmentation.trim is {recipe.augmentation.trim}; expected at most "
                f"{geometry.trim} for this network"
            )
        if sampling.half_resolution:
            geometry = halve_geometry(geometry)
        self._sampler, self._geometry, self._recipe = sampler, geometry, recipe
        self._device = context.device
        self._prefetch_executor, self._decode_executor = prefetch_executor, decode_executor
        local_count = stream_count // context.world_size
        self._stream_indices = range(context.rank * local_count, (context.rank + 1) * local_count)
        self._stream_batch_size = batch_size // stream_count
        batch_bytes = compute_pair_bytes(geometry) * batch_size
        max_batch_count = sampling.pool_megabytes * 2**20 // batch_bytes
        required_batch_count = -(-recipe.step_count // sampling.reuse)
        self._steps_per_pass = max(1, min(max_batch_count, required_batch_count))
        self._steps_per_pool = self._steps_per_pass * sampling.reuse
        self._augment_pairs = (
            torch.compile(augment_pairs, dynamic=False) if options.compile else augment_pairs
        )
        self._pools: list[PairPool] = []
        self._pool_index: int | None = None
        self._prefetched_pools: dict[int, Future[list[PairPool]]] = {}
        self.data_wait_seconds = 0.0

    def load_batch(self, step: int) -> TrainingBatch:
        """Returns the batch for `step`, and reseeds torch's global generator. Raises DrciError."""
        if step // self._steps_per_pool != self._pool_index:
            self._replace_pools(step // self._steps_per_pool)
        stream_batches = [
            self._load_stream_batch(stream_index, pool, step)
            for stream_index, pool in zip(self._stream_indices, self._pools, strict=True)
        ]
        if len(stream_batches) == 1:
            return stream_batches[0]
        return TrainingBatch(*map(torch.cat, zip(*stream_batches, strict=True)))

    def _load_stream_batch(self, stream_index: int, pool: PairPool, step: int) -> TrainingBatch:
        pass_index, batch_index = divmod(step, self._steps_per_pass)
        pool_size = len(pool.clip_indices)
        order = self._create_rng(SHUFFLE_SEED_TAG, stream_index, pass_index).permutation(pool_size)
        # Sorting makes adjacent rows, which exchange distractors, come from the same dataset.
        rows = np.sort(order.reshape(self._steps_per_pass, -1)[batch_index])
        rng = self._create_rng(AUGMENTATION_SEED_TAG, stream_index, step)
        indices = np.stack([rows, rng.integers(pool_size, size=len(rows))])
        pair_rows, background_rows = torch.from_numpy(indices).to(self._device, non_blocking=True)
        torch.manual_seed(int(rng.integers(2**32)))
        backgrounds = pool.background_images.index_select(0, background_rows)
        pairs = pool.select_rows(pair_rows)._replace(background_images=backgrounds)
        geometry, settings = self._geometry, self._recipe.augmentation
        side = geometry.search_side - 2 * geometry.stride * (step % (settings.trim + 1))
        batch = self._augment_pairs(pairs, geometry.resize_search_crop(side), settings)
        return upsample_batch(batch) if self._recipe.sampling.half_resolution else batch

    def _create_rng(self, seed_tag: int, stream_index: int, index: int) -> np.random.Generator:
        return np.random.default_rng([self._recipe.start.seed, seed_tag, stream_index, index])

    def _replace_pools(self, pool_index: int) -> None:
        start_time, is_first = time.perf_counter(), self._pool_index is None
        # Free the previous pools first, so that device memory never contains two sets.
        self._pools, self._pool_index = [], None
        future = self._prefetched_pools.pop(pool_index, None) or self._submit_fill(pool_index)
        self._pools = [pool.to(self._device) for pool in future.result()]
        self._pool_index = pool_index
        if not is_first:
            self.data_wait_seconds += time.perf_counter() - start_time
        next_index = pool_index + 1
        is_last = next_index * self._steps_per_pool >= self._recipe.step_count
        self._prefetched_pools = {} if is_last else {next_index: self._submit_fill(next_index)}

    def _submit_fill(self, pool_index: int) -> Future[list[PairPool]]:
        return self._prefetch_executor.submit(self._fill_pools, pool_index)

    def _fill_pools(self, pool_index: int) -> list[PairPool]:
        return [
            fill_pool(
                self._sampler,
                self._geometry,
                self._steps_per_pass * self._stream_batch_size,
                [self._recipe.start.seed, POOL_SEED_TAG, stream_index, pool_index],
                self._decode_executor,
            )
            for stream_index in self._stream_indices
        ]


@contextmanager
def open_batch_loader(
    sampler: PairSampler,
    geometry: CropGeometry,
    recipe: Recipe,
    context: DistributedContext,
    options: RunOptions,
) -> Iterator[BatchLoader]:
    """Yields a loader that decodes on threads, which run in parallel as OpenCV releases the GIL."""
    prefetch_executor = ThreadPoolExecutor(1)
    decode_executor = ThreadPoolExecutor(context.thread_count)
    try:
        yield BatchLoader(
            sampler, geometry, recipe, context, options, prefetch_executor, decode_executor
        )
    finally:
        decode_executor.shutdown(cancel_futures=True)
        prefetch_executor.shutdown(cancel_futures=True)
