"""The main process's work between steps: logging, checkpointing, validation and calibration."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from drci_ros.datasets.clips import Clip
from drci_ros.inference.tracking_settings import TrackingSettings
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.training.checkpoints import Checkpoint, save_checkpoint
from drci_ros.training.data.augmentation import TrainingBatch
from drci_ros.training.monitor import TrainingMonitor
from drci_ros.training.recipe import RunOptions
from drci_ros.training.score_calibration import calibrate_score, extract_labelled_tracks
from drci_ros.training.state import TrainingState
from drci_ros.training.validation import TorchBackend, measure_tracking_accuracy


class TrainingCallbacks:
    """Writes the files in a run's directory, starting with a checkpoint on construction.

    Args:
        base_checkpoint: Supplies every checkpoint field except `completed_steps` and `state`.
    """

    def __init__(
        self,
        state: TrainingState,
        base_checkpoint: Checkpoint,
        checkpoint_path: Path,
        validation_clips: Sequence[Clip],
        options: RunOptions,
    ) -> None:
        # Training invalidates the score calibration, which is repeated after the last step.
        uncalibrated = replace(base_checkpoint.tracking, chance_frames=0)
        self._base_checkpoint = replace(
            base_checkpoint, tracking=uncalibrated, is_calibration_pending=bool(validation_clips)
        )
        self._state = state
        self._checkpoint_path = checkpoint_path
        self._checkpoint_interval_seconds = options.checkpoint_seconds
        self._validation_clips = validation_clips
        self._recipe = recipe = base_checkpoint.recipe
        validation_count = recipe.validation.times
        self._validation_steps = {
            recipe.step_count * index // validation_count for index in range(validation_count + 1)
        }
        self._batch_size = recipe.optimisation.batch
        self.save_checkpoint()
        self._monitor = TrainingMonitor(
            checkpoint_path.parent,
            state.completed_steps * self._batch_size,
            recipe.step_count * self._batch_size,
        )

    def on_train_start(self, first_batch: TrainingBatch) -> None:
        self._monitor.log_batch_preview(first_batch)
        self._validate_if_due()

    def on_step_end(self, metrics: Tensor, learning_rate: float, data_wait_seconds: float) -> None:
        step = self._state.completed_steps
        self._monitor.log_step(step * self._batch_size, metrics, learning_rate, data_wait_seconds)
        is_save_due = time.monotonic() - self._last_save_time >= self._checkpoint_interval_seconds
        if step in self._validation_steps or is_save_due:
            self.save_checkpoint()
        if step < self._recipe.step_count:
            self._validate_if_due()

    def on_train_end(self) -> None:
        """Validates the final weights and calibrates their score, if there are validation clips."""
        if not self._validation_clips:
            return
        self._validate_if_due()
        tracks = extract_labelled_tracks(self._validation_clips)
        tracking = calibrate_score(*self._build_tracker_arguments(), tracks)
        self._base_checkpoint = replace(
            self._base_checkpoint, tracking=tracking, is_calibration_pending=False
        )
        self.save_checkpoint()

    def save_checkpoint(self) -> None:
        checkpoint = replace(
            self._base_checkpoint,
            completed_steps=self._state.completed_steps,
            state=self._state.collect_tensors(),
        )
        save_checkpoint(checkpoint, self._checkpoint_path)
        self._last_save_time = time.monotonic()

    def close(self) -> None:
        self._monitor.close()

    def _validate_if_due(self) -> None:
        if self._validation_clips and self._state.completed_steps in self._validation_steps:
            accuracy = measure_tracking_accuracy(
                *self._build_tracker_arguments(),
                self._validation_clips,
                self._recipe.validation.frames,
            )
            self._monitor.log_validation(accuracy)

    def _build_tracker_arguments(self) -> tuple[TorchBackend, CropGeometry, TrackingSettings]:
        network = self._state.averaged_network
        return TorchBackend(network), network.shape.geometry, self._base_checkpoint.tracking
