"""Device selection and collective operations, for one process or for several under torchrun."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import cv2
import torch
from torch import Tensor, distributed

from drci_ros.core.errors import DeviceError
from drci_ros.training.recipe import RunOptions


@dataclass(frozen=True)
class DistributedContext:
    """This process's device, thread count and rank among `world_size` processes."""

    device: torch.device
    thread_count: int = 1
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this process writes the run's files."""
        return self.rank == 0

    def reduce_sum(self, values: Tensor) -> Tensor:
        """Returns the sum of `values` over all processes, without a gradient."""
        values = values.detach().clone()
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values

    def reduce_any(self, condition: bool) -> bool:
        """Returns whether `condition` is true in any process, without synchronising a GPU."""
        return bool(self.reduce_sum(torch.tensor([int(condition)])))

    def gather_rows(self, rows: Tensor) -> Tensor:
        """Concatenates all processes' `rows` by rank. Only the local rows receive gradients."""
        if self.world_size == 1:
            return rows
        rows_by_rank = [torch.empty_like(rows) for _ in range(self.world_size)]
        distributed.all_gather(rows_by_rank, rows.detach().contiguous())
        rows_by_rank[self.rank] = rows
        return torch.cat(rows_by_rank)


@contextmanager
def open_distributed_context(options: RunOptions) -> Iterator[DistributedContext]:
    """Sets the device and thread count, and joins the process group. Raises DeviceError."""
    device = _select_device(options.device, int(os.environ.get("LOCAL_RANK", 0)))
    core_count = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    thread_count = options.threads or max(core_count, 1)
    torch.set_num_threads(thread_count)
    # The batch loader has its own thread pool.
    cv2.setNumThreads(1)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield DistributedContext(device, thread_count)
        return
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield DistributedContext(
            device, thread_count, distributed.get_rank(), distributed.get_world_size()
        )
    finally:
        distributed.destroy_process_group()


def _select_device(requested_device: str, local_rank: int) -> torch.device:
    gpu_count = 0 if requested_device == "cpu" else torch.cuda.device_count()
    if not gpu_count and requested_device != "cuda":
        return torch.device("cpu")
    if local_rank >= gpu_count:
        raise DeviceError(
            f"device cuda is not available: PyTorch {torch.__version__} finds {gpu_count} GPUs, "
            f"and LOCAL_RANK is {local_rank}; use --device cpu"
        )
    return torch.device("cuda", local_rank)
