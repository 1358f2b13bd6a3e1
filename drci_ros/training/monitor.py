"""Logs a run's progress to the terminal and to TensorBoard, whose step axis counts pairs."""

import math
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from drci_ros.core.arrays import ImageArray
from drci_ros.core.errors import TrainingError
from drci_ros.core.files import write_file_atomically
from drci_ros.evaluation.metrics import Accuracy
from drci_ros.networks.siamese import RGB_MEAN, RGB_STANDARD_DEVIATION
from drci_ros.training.data.augmentation import TrainingBatch
from drci_ros.training.objective import METRIC_NAMES
from drci_ros.training.progress import create_progress_bar, print_message

# Reading a metric synchronises the host with the device, so metrics are logged in groups.
LOG_INTERVAL_SECONDS = 5

PREVIEW_FILE_NAME = "pairs.jpg"
PREVIEW_COLUMN_COUNT = 4
MAX_PREVIEW_PAIR_COUNT = 24
PREVIEW_GAP_PIXELS = 6
POSITIVE_COLOUR = (0, 255, 0)
NEGATIVE_COLOUR = (0, 0, 255)


class TrainingMonitor:
    """Owns a run's progress bar and TensorBoard writer."""

    def __init__(self, run_directory: Path, completed_pairs: int, total_pairs: int) -> None:
        self._run_directory = run_directory
        self._completed_pairs, self._total_pairs = completed_pairs, total_pairs
        # purge_step discards the events that a killed run wrote after its last checkpoint.
        self._writer = SummaryWriter(
            str(run_directory), purge_step=completed_pairs + 1, flush_secs=30
        )
        self._progress_bar = create_progress_bar(
            range(total_pairs), initial=completed_pairs, unit="pair"
        )
        self._pending_metrics: list[Tensor] = []
        self._last_log_time, self._last_log_pairs = time.perf_counter(), completed_pairs

    def log_batch_preview(self, batch: TrainingBatch) -> None:
        image = draw_batch_preview(batch)
        self._writer.add_image("pairs", image[..., ::-1], self._completed_pairs, dataformats="HWC")
        with write_file_atomically(self._run_directory / PREVIEW_FILE_NAME) as temporary_path:
            temporary_path.write_bytes(cv2.imencode(".jpg", image)[1].tobytes())

    def log_step(
        self, completed_pairs: int, metrics: Tensor, learning_rate: float, data_wait_seconds: float
    ) -> None:
        """Logs mean metrics periodically. Raises TrainingError if the mean loss is not finite."""
        self._progress_bar.update(completed_pairs - self._completed_pairs)
        self._completed_pairs = completed_pairs
        self._pending_metrics.append(metrics)
        is_log_due = time.perf_counter() - self._last_log_time >= LOG_INTERVAL_SECONDS
        if not is_log_due and completed_pairs < self._total_pairs:
            return
        mean_values = torch.stack(self._pending_metrics).mean(dim=0).tolist()
        scalars = dict(zip(METRIC_NAMES, mean_values, strict=True))
        if not math.isfinite(scalars["loss/total"]):
            raise TrainingError("the loss is no longer finite; lower optimisation.rate")
        now = time.perf_counter()
        pairs_per_second = (completed_pairs - self._last_log_pairs) / (now - self._last_log_time)
        self._pending_metrics = []
        self._last_log_time, self._last_log_pairs = now, completed_pairs
        scalars |= {
            "rate": learning_rate,
            "speed/pairs_a_second": pairs_per_second,
            "speed/seconds_without_data": data_wait_seconds,
        }
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, completed_pairs)
        self._progress_bar.set_postfix(
            loss=scalars["loss/total"], iou=scalars["iou"], refresh=False
        )

    def log_validation(self, accuracy: Accuracy) -> None:
        for name, value in accuracy._asdict().items():
            self._writer.add_scalar(f"validation/{name}", value, self._completed_pairs)
        print_message(
            f"Validation after {self._completed_pairs:,} pairs: "
            f"precision {accuracy.precision:.1f}, AUC {accuracy.auc:.1f}"
        )

    def close(self) -> None:
        self._progress_bar.close()
        self._writer.close()


def draw_batch_preview(batch: TrainingBatch) -> ImageArray:
    """Draws a BGR mosaic of `batch`, for a visual check of the labels and the augmentation.

    Each tile has the template, the positive template below it, and the search crop with its box.
    """
    spaced_indices = np.linspace(0, len(batch.box) - 1, MAX_PREVIEW_PAIR_COUNT).round()
    pair_indices = np.unique(spaced_indices).astype(int).tolist()
    template_side, search_side = batch.template.shape[-1], batch.search.shape[-1]
    tile_height = search_side + PREVIEW_GAP_PIXELS
    tile_width = template_side + search_side + PREVIEW_GAP_PIXELS
    row_count = -(-len(pair_indices) // PREVIEW_COLUMN_COUNT)
    mosaic = np.full((row_count * tile_height, PREVIEW_COLUMN_COUNT * tile_width, 3), 255, np.uint8)
    for tile_index, pair_index in enumerate(pair_indices):
        row, column = divmod(tile_index, PREVIEW_COLUMN_COUNT)
        tile = mosaic[row * tile_height :, column * tile_width :]
        search = _convert_to_bgr(batch.search[pair_index])
        centre, size = batch.box[pair_index].view(2, 2).cpu().numpy()
        top_left, bottom_right = (
            (centre + (search_side + sign * size) / 2).astype(int).tolist() for sign in (-1, 1)
        )
        colour = POSITIVE_COLOUR if batch.is_target_visible[pair_index] else NEGATIVE_COLOUR
        cv2.rectangle(search, top_left, bottom_right, colour)
        positive_template = _convert_to_bgr(batch.positive_template[pair_index])
        tile[:template_side, :template_side] = _convert_to_bgr(batch.template[pair_index])
        tile[search_side - template_side : search_side, :template_side] = positive_template
        tile[:search_side, template_side : template_side + search_side] = search
    return mosaic


def _convert_to_bgr(crop: Tensor) -> ImageArray:
    rgb = crop.permute(1, 2, 0).cpu().numpy() * RGB_STANDARD_DEVIATION + RGB_MEAN
    return np.ascontiguousarray(rgb[..., ::-1].round().clip(0, 255), np.uint8)
