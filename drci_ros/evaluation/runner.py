"""Runs the trackers on the sequences that have no stored results, one sequence per process."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
from tqdm import tqdm

from drci_ros.core.errors import DrciError
from drci_ros.core.output_guard import OutputGuard, get_active_guard
from drci_ros.core.signals import TERMINATION_SIGNALS, exit_on_signals
from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.evaluation.provenance import FrameDigests, compute_input_digests, record_provenance
from drci_ros.evaluation.result_directory import ResultDirectory
from drci_ros.evaluation.runs import (
    ArrayTracker,
    compute_frame_orders,
    open_image_reader,
    track_sequence,
)
from drci_ros.evaluation.tracker_specs import TrackerSpec


class _SequenceJob(NamedTuple):
    """`pending_specs` lists the trackers that have yet to run, keyed by start number."""

    sequence: LabelledSequence
    pending_specs: dict[int, list[TrackerSpec]]
    output_directory: Path
    thread_count: int

    @property
    def frame_count(self) -> int:
        return len(self.sequence.ground_truth)

    def list_output_files(self) -> Iterator[Path]:
        for start_number, specs in self.pending_specs.items():
            for spec in specs:
                directory = ResultDirectory(self.output_directory / spec.name, start_number)
                yield from directory.list_run_files(self.sequence)


def run_benchmark(
    specs: list[TrackerSpec],
    sequences: list[LabelledSequence],
    output_directory: Path,
    start_count: int,
    process_count: int,
    thread_count: int,
) -> int:
    """Writes each tracker's missing results to `output_directory`/NAME. Raises DrciError.

    Returns the number of sequences that were run.
    """
    # An invalid model must fail before anything is written.
    for spec in specs:
        spec.create_tracker()
    frame_digests = FrameDigests(sequences if specs else [])
    for spec in specs:
        frame_digests.discard_stale_runs(output_directory / spec.name, spec.compute_fingerprint())
    jobs = [
        _SequenceJob(sequence, pending_specs, output_directory, thread_count)
        for sequence in sequences
        if (pending_specs := _find_pending_specs(specs, sequence, output_directory, start_count))
    ]
    if guard := get_active_guard():
        guard.check_outputs([path for job in jobs for path in job.list_output_files()])
    incomplete_specs = {
        spec for job in jobs for start_specs in job.pending_specs.values() for spec in start_specs
    }
    input_digests = compute_input_digests(sequences, start_count) if specs else {}
    for spec in specs:
        record_provenance(
            output_directory / spec.name,
            spec.compute_fingerprint(),
            input_digests,
            frame_digests,
            is_complete=spec not in incomplete_specs,
        )
    # Longest first, so that no single long job remains at the end.
    jobs.sort(key=lambda job: -job.frame_count)
    with tqdm(
        total=sum(job.frame_count for job in jobs),
        unit="frame",
        smoothing=0,
        disable=None if jobs else True,
    ) as progress_bar:
        for frame_count in _run_jobs(jobs, min(process_count, len(jobs))):
            progress_bar.update(frame_count)
    return len(jobs)


def _find_pending_specs(
    specs: list[TrackerSpec], sequence: LabelledSequence, output_directory: Path, start_count: int
) -> dict[int, list[TrackerSpec]]:
    if sequence.is_ground_truth_withheld:
        start_count = 1
    pending_specs: dict[int, list[TrackerSpec]] = {}
    for start_number in compute_frame_orders(sequence.can_initialise, start_count):
        for spec in specs:
            if not ResultDirectory(output_directory / spec.name, start_number).has_run(sequence):
                pending_specs.setdefault(start_number, []).append(spec)
    return pending_specs


def _run_jobs(jobs: list[_SequenceJob], process_count: int) -> Iterator[int]:
    """Yields the frame count of each job as it finishes."""
    if process_count <= 1:
        try:
            yield from map(_run_job, jobs)
        finally:
            _get_cached_tracker.cache_clear()
        return
    # A forked process would inherit ONNX Runtime's and OpenCV's locks without their threads.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(
        process_count, context, signal.signal, (signal.SIGINT, signal.SIG_DFL)
    )
    other_children = set(multiprocessing.active_children())
    try:
        futures = [pool.submit(_run_worker_job, job, get_active_guard()) for job in jobs]
        for future in as_completed(futures):
            yield future.result()
    except BrokenProcessPool as error:
        raise DrciError(
            "a worker process was killed, possibly out of memory; resume with fewer --jobs"
        ) from error
    except SystemExit:
        # Unlike Ctrl-C, SIGTERM may reach only this process.
        for worker in set(multiprocessing.active_children()) - other_children:
            worker.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _run_worker_job(job: _SequenceJob, guard: OutputGuard | None) -> int:
    try:
        with (
            exit_on_signals([signal.SIGINT, *TERMINATION_SIGNALS]),
            guard.activate() if guard else nullcontext(),
        ):
            return _run_job(job)
    except SystemExit:
        # The pool would catch the exception and start the next job.
        os._exit(1)


def _run_job(job: _SequenceJob) -> int:
    cv2.setNumThreads(job.thread_count)
    sequence = job.sequence
    frame_orders = compute_frame_orders(sequence.can_initialise)
    pending_orders = [frame_orders[start_number] for start_number in job.pending_specs]
    with open_image_reader(sequence, pending_orders, job.output_directory) as read_images:
        for start_number, specs in job.pending_specs.items():
            trackers = {spec.name: _get_cached_tracker(spec) for spec in specs}
            runs = track_sequence(trackers, sequence, frame_orders[start_number], read_images)
            for name, run in runs.items():
                ResultDirectory(job.output_directory / name, start_number).write_run(sequence, run)
    return job.frame_count


@cache
def _get_cached_tracker(spec: TrackerSpec) -> ArrayTracker:
    return spec.create_tracker()
