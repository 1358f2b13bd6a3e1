"""The training loop, which starts a recipe or resumes it from the run directory's checkpoint."""

import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import NamedTuple

import torch

from drci_ros.core.errors import LabelError, TrainingError
from drci_ros.core.output_guard import get_active_guard
from drci_ros.core.signals import TERMINATION_SIGNALS, handle_signals
from drci_ros.inference.tensor_file import translate_parse_errors
from drci_ros.networks.siamese import SiameseNetwork
from drci_ros.training.callbacks import TrainingCallbacks
from drci_ros.training.checkpoints import Checkpoint, load_checkpoint
from drci_ros.training.data.loader import BatchLoader, open_batch_loader
from drci_ros.training.data.sampler import PairSampler
from drci_ros.training.data.split import DatasetSplit
from drci_ros.training.distributed import DistributedContext, open_distributed_context
from drci_ros.training.initialisation import create_initial_network
from drci_ros.training.progress import create_progress_bar, print_message
from drci_ros.training.pruning import (
    compute_pruned_shape,
    prune_network,
    score_filters,
    select_top_filters,
)
from drci_ros.training.recipe import Recipe, RunOptions
from drci_ros.training.reconstruction import eliminate_channels, measure_hessians
from drci_ros.training.resume_checks import (
    check_inputs_unchanged,
    check_recipe_unchanged,
    compute_input_digests,
)
from drci_ros.training.state import TrainingState

CHECKPOINT_FILE_NAME = "checkpoint.safetensors"


class TrainingOutcome(NamedTuple):
    """The finished checkpoint, and whether it was finished before the `run_training` call."""

    checkpoint_path: Path
    was_finished: bool


def run_training(
    recipe: Recipe,
    load_split: Callable[[], DatasetSplit],
    run_directory: Path,
    options: RunOptions,
    checkpoint: Checkpoint | None = None,
) -> TrainingOutcome:
    """Trains to the recipe's last step. Installs signal handlers, so it needs the main thread.

    Args:
        load_split: Called after the inexpensive checks have passed, since it can take minutes.
        checkpoint: That of `run_directory`, if the caller has already loaded it.

    Raises:
        DrciError: For invalid input, or after SIGINT, SIGTERM or SIGHUP. The run can be resumed.
    """
    path = run_directory / CHECKPOINT_FILE_NAME
    # With --force, a file that is not a checkpoint is replaced.
    is_foreign = (guard := get_active_guard()) and guard.force and guard.find_conflict(path)
    resumed = (checkpoint or load_checkpoint(path)) if path.exists() and not is_foreign else None
    if resumed:
        check_recipe_unchanged(path, resumed.recipe, recipe)
        network, tracking = resumed.averaged_network, resumed.tracking
    else:
        network, tracking = create_initial_network(recipe)
    with ExitStack() as stack:
        context = stack.enter_context(open_distributed_context(options))
        split = load_split()
        digests = compute_input_digests(recipe, split)
        if resumed:
            check_inputs_unchanged(path, resumed.input_digests, digests, recipe)
            digests = {**resumed.input_digests, **digests}
        sampler = PairSampler(split.training_datasets, split.weights, recipe.sampling.max_gap)
        geometry = recipe.get_training_geometry(network.shape.geometry)
        loader = stack.enter_context(open_batch_loader(sampler, geometry, recipe, context, options))
        if not resumed and recipe.pruning.method != "none":
            network = _prune_initial_network(network, loader, recipe, context)
        state = TrainingState(network, geometry, recipe, context, options)
        if resumed:
            with translate_parse_errors(path):
                state.restore_tensors(resumed.state, resumed.completed_steps)
        _check_steps_match(state, context, path)
        if resumed:
            if _is_finished(resumed, split):
                return TrainingOutcome(path, was_finished=True)
            completed_pairs = state.completed_steps * recipe.optimisation.batch
            print_message(f"Resuming {path} after {completed_pairs:,} pairs")
        has_steps, callbacks = state.completed_steps < recipe.step_count, None
        first_batch = loader.load_batch(state.completed_steps) if has_steps else None
        if context.is_main_process:
            stack.enter_context(_lock_run_directory(run_directory))
            base = Checkpoint(state.averaged_network, tracking, recipe, digests, 0, {})
            callbacks = TrainingCallbacks(state, base, path, split.validation_clips, options)
            stack.enter_context(closing(callbacks))
            if first_batch:
                callbacks.on_train_start(first_batch)
        _run_steps(state, loader, recipe, context, callbacks)
        if callbacks:
            _finish_run(callbacks)
    return TrainingOutcome(path, was_finished=False)


def _is_finished(checkpoint: Checkpoint, split: DatasetSplit) -> bool:
    needs_calibration = split.validation_clips and checkpoint.is_calibration_pending is not False
    return checkpoint.completed_steps >= checkpoint.recipe.step_count and not needs_calibration


def _run_steps(
    state: TrainingState,
    loader: BatchLoader,
    recipe: Recipe,
    context: DistributedContext,
    callbacks: TrainingCallbacks | None,
) -> None:
    """Runs the remaining steps. If any process must stop, all stop at one step, which is saved."""
    label_error: LabelError | None = None
    with _defer_stop_signals() as stop_event:
        while state.completed_steps < recipe.step_count:
            try:
                batch = loader.load_batch(state.completed_steps)
            except LabelError as error:
                label_error = error
            if context.reduce_any(label_error is not None or stop_event.is_set()):
                break
            learning_rate = state.learning_rate
            metrics = state.run_step(batch)
            if callbacks:
                callbacks.on_step_end(metrics, learning_rate, loader.data_wait_seconds)
        else:
            # A signal during the last step stops the run before its calibration.
            if not context.reduce_any(stop_event.is_set()):
                return
        if callbacks:
            callbacks.save_checkpoint()
        # A barrier: torchrun kills the main process, even while saving, when another one exits.
        context.reduce_any(True)
    completed_pairs = state.completed_steps * recipe.optimisation.batch
    raise label_error or TrainingError(
        f"stopped after {completed_pairs:,} pairs; the same command resumes from there"
    )


def _finish_run(callbacks: TrainingCallbacks) -> None:
    """Signals are not deferred here, since the last step is saved and this can take minutes."""
    try:
        callbacks.on_train_end()
    except (KeyboardInterrupt, SystemExit) as error:
        raise TrainingError(
            "stopped during the final calibration; the same command resumes from there"
        ) from error


def _check_steps_match(
    state: TrainingState, context: DistributedContext, checkpoint_path: Path
) -> None:
    """Raises TrainingError unless all processes start from the same step."""
    local_step = torch.tensor([state.completed_steps], device=context.device)
    if (context.gather_rows(local_step) != local_step).any():
        raise TrainingError(
            f"{checkpoint_path} differs between the machines; copy it, or use a shared file system"
        )


def _prune_initial_network(
    network: SiameseNetwork, loader: BatchLoader, recipe: Recipe, context: DistributedContext
) -> SiameseNetwork:
    settings = recipe.pruning
    shape = compute_pruned_shape(network, settings, recipe.shape)
    batch_count = -(-settings.pairs // recipe.optimisation.batch)
    steps = create_progress_bar(range(batch_count), desc="scoring filters", unit="batch")
    batches = map(loader.load_batch, steps)
    network.to(context.device)
    if settings.method == "obs":
        hessians = measure_hessians(network, batches)
        total_hessians = {group: context.reduce_sum(values) for group, values in hessians.items()}
        return prune_network(network, eliminate_channels(network, total_hessians, shape))
    scores = score_filters(network, batches, settings.method, recipe.loss)
    total_scores = {group: context.reduce_sum(values) for group, values in scores.items()}
    return prune_network(network, select_top_filters(total_scores, shape))


@contextmanager
def _lock_run_directory(directory: Path) -> Iterator[None]:
    """Excludes other runs, and deletes temporary files of a killed one. Raises TrainingError."""
    directory.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        # Some network file systems cannot lock a directory.
        with suppress(OSError):
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise TrainingError(
                    f"another run is writing to {directory}; stop it, or use another --out"
                ) from error
            for path in directory.glob(".checkpoint.*.partial.safetensors"):
                path.unlink()
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _defer_stop_signals() -> Iterator[Event]:
    """Sets the yielded event on a signal. A second SIGINT or SIGTERM has its previous effect."""
    stop_event = Event()
    stop_signals = (signal.SIGINT, *TERMINATION_SIGNALS)
    previous_handlers = {int(number): signal.getsignal(number) for number in stop_signals}

    def handle_signal(signal_number: int, _: object) -> None:
        stop_event.set()
        # A closed terminal sends SIGHUP twice.
        if signal_number != signal.SIGHUP:
            signal.signal(signal_number, previous_handlers[signal_number])

    with handle_signals(stop_signals, handle_signal):
        yield stop_event
