"""Reads and writes one tracker's result files, in the layouts of got10k, pysot and PyTracking."""

from functools import cached_property
from pathlib import Path

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import LabelError
from drci_ros.core.files import write_file_atomically
from drci_ros.datasets.attributes import normalise_sequence_name
from drci_ros.datasets.benchmarks import GOT_10K_SEQUENCE_PATTERN
from drci_ros.datasets.labels import is_valid_box, read_boxes, read_rows
from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.evaluation.runs import TrackingRun

# PyTracking prefixes the sequence names of UAV123 with "uav_".
FILE_NAME_PREFIXES = ("", "uav_")


class ResultDirectory:
    """The files of one start, each with one row per frame. Later starts are in subdirectories."""

    def __init__(self, path: Path, start_number: int = 1) -> None:
        self._path = path if start_number == 1 else path / f"start-{start_number}"

    def has_run(self, sequence: LabelledSequence) -> bool:
        boxes_path, _ = self._get_output_paths(sequence)
        return boxes_path.exists()

    def list_run_files(self, sequence: LabelledSequence) -> list[Path]:
        """Returns the paths that `write_run` writes."""
        return [*self._get_output_paths(sequence), self._get_scores_path(sequence)]

    def write_run(self, sequence: LabelledSequence, run: TrackingRun) -> None:
        """Writes the boxes last, so that their file marks a complete run."""
        boxes_path, times_path = self._get_output_paths(sequence)
        scores = np.column_stack([run.scores, run.found])
        _write_rows(times_path, run.elapsed_seconds, "%.8f")
        _write_rows(self._get_scores_path(sequence), scores, "%.4f,%d")
        _write_rows(boxes_path, run.boxes, "%.3f")

    def read_run(self, sequence: LabelledSequence) -> TrackingRun:
        """Reads the boxes, and the scores and times if they exist. Raises DrciError."""
        boxes_path = self._find_boxes_path(sequence)
        boxes = read_boxes(boxes_path, strict=False).values
        _check_row_count(boxes, boxes_path, sequence)
        run = TrackingRun.create_empty(len(boxes))._replace(boxes=boxes, found=is_valid_box(boxes))
        if (scores_path := self._get_scores_path(sequence)).exists():
            rows = read_rows(scores_path, "score,found").values
            _check_row_count(rows, scores_path, sequence)
            run = run._replace(scores=rows[:, 0], found=rows[:, 1] == 1)
        if times_path := self._find_times_path(sequence, boxes_path):
            # GOT-10k's toolkit writes one column per repetition. Some omit the first frame.
            times = read_rows(times_path, "seconds", max_extra_columns=9).values[-len(boxes) :, 0]
            run.elapsed_seconds[len(boxes) - len(times) :] = times
        return run

    def _get_output_paths(self, sequence: LabelledSequence) -> tuple[Path, Path]:
        """Returns the paths that `write_run` uses for the boxes and the times."""
        name = sequence.name
        if GOT_10K_SEQUENCE_PATTERN.fullmatch(name):
            return self._path / name / f"{name}_001.txt", self._path / name / f"{name}_time.txt"
        return self._path / f"{name}.txt", self._path / "times" / f"{name}_time.txt"

    def _get_scores_path(self, sequence: LabelledSequence) -> Path:
        return self._path / "scores" / f"{sequence.name}.txt"

    def _find_boxes_path(self, sequence: LabelledSequence) -> Path:
        boxes_path, _ = self._get_output_paths(sequence)
        if boxes_path.exists():
            return boxes_path
        for prefix in FILE_NAME_PREFIXES:
            if path := self._paths_by_name.get(prefix + normalise_sequence_name(sequence.name)):
                return path
        raise LabelError(
            f"{self._path} has no results for {sequence.name}; expected {sequence.name}.txt"
        )

    def _find_times_path(self, sequence: LabelledSequence, boxes_path: Path) -> Path | None:
        _, output_path = self._get_output_paths(sequence)
        name = f"{boxes_path.stem.removesuffix('_001')}_time.txt"
        candidates = output_path, boxes_path.parent / "times" / name, boxes_path.with_name(name)
        return next((path for path in candidates if path.exists()), None)

    @cached_property
    def _paths_by_name(self) -> dict[str, Path]:
        """The box files of either layout, keyed by normalised sequence name."""
        nested = [(path.parent.name, path) for path in self._path.glob("*/*_001.txt")]
        flat = [(path.stem, path) for path in self._path.glob("*.[tT][xX][tT]")]
        return {normalise_sequence_name(name): path for name, path in nested + flat}


def _check_row_count(rows: FloatArray, path: Path, sequence: LabelledSequence) -> None:
    frame_count = len(sequence.ground_truth)
    if len(rows) != frame_count:
        raise LabelError(
            f"{path} has {len(rows)} rows, but {sequence.name} has {frame_count} frames"
        )


def _write_rows(path: Path, rows: FloatArray, row_format: str) -> None:
    with write_file_atomically(path) as temporary_path:
        np.savetxt(temporary_path, rows, row_format, delimiter=",")
