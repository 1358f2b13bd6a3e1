"""The state behind the page: the selections, and a thread that tracks and writes the outputs."""

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from drci_ros.console.file.outputs import OutputPaths, write_outputs
from drci_ros.console.file.results import ResultTable
from drci_ros.console.file.selections import (
    MAX_SELECTION_COUNT,
    Selection,
    SourceIdentity,
    format_selections,
)
from drci_ros.console.file.thumbnails import ThumbnailStore
from drci_ros.console.file.tracking_loop import TrackedFrame, track_frames
from drci_ros.core.errors import BoxError, DrciError
from drci_ros.core.files import write_text
from drci_ros.core.prefetch import prefetch_items
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.tracking.result import Result
from drci_ros.tracking.tracker import Tracker

MAX_UNDO_COUNT = 100


class _SaveCancelledError(Exception):
    """Unwinds `write_outputs`, which then deletes its partial files."""


class EditingSession:
    """A context manager that runs the worker thread. Its methods are thread-safe.

    Args:
        selections_path: Written after each edit, before the edit takes effect.
        requires_labels: Whether every save writes the labels.
        check_labels_path: Called before a save with labels, and raises OutputError to refuse it.
        report: Receives messages for the terminal, on the worker thread.

    Attributes:
        latest_frame: The frame that was tracked last.
        saved_paths: The outputs that were written since the last edit, or None.
    """

    def __init__(
        self,
        source: SeekableSource,
        frame_range: range,
        selections: Sequence[Selection],
        tracker: Tracker,
        *,
        selections_path: Path,
        output_paths: OutputPaths,
        requires_labels: bool,
        check_labels_path: Callable[[Path], object],
        report: Callable[[str], object],
    ) -> None:
        self.source, self.frame_range = source, frame_range
        self.selections_path, self.output_paths = selections_path, output_paths
        self.latest_frame: TrackedFrame | None = None
        self.saved_paths: OutputPaths | None = None
        self.requires_labels = requires_labels
        self._tracker, self._check_labels_path, self._report = tracker, check_labels_path, report
        self._identity = SourceIdentity.from_source(source.frame_source)
        self._results, self._thumbnails = ResultTable(frame_range), ThumbnailStore()
        self._results.replace_selections(selections)
        self._undo_stack: list[tuple[int, list[Selection]]] = []
        # The segment of the last edit is tracked first.
        self._edited_index = 0
        self._pending_selection = self._results.find_pending_selection(0)
        self._requested_paths: OutputPaths | None = None
        self._written_frame_count = 0
        self._problem = ""
        self._is_paused = self._is_closed = False
        self._condition = threading.Condition()
        self._worker = threading.Thread(target=self._run_worker, name="track", daemon=True)

    def __enter__(self) -> "EditingSession":
        self._worker.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._worker.join()

    @property
    def selections(self) -> list[Selection]:
        return list(self._results.segments)

    def set_selection(self, frame_index: int, selection: Selection | None) -> None:
        """Replaces the selection at `frame_index`; None deletes it. Raises DrciError."""
        with self._condition:
            previous = self.selections
            selections = [each for each in previous if each.frame_index != frame_index]
            selections += [selection] if selection else []
            if len(selections) > MAX_SELECTION_COUNT:
                raise BoxError(f"there are already {MAX_SELECTION_COUNT} selections, the limit")
            self._apply_edit(frame_index, sorted(selections, key=lambda each: each.frame_index))
            self._undo_stack = [*self._undo_stack[1 - MAX_UNDO_COUNT :], (frame_index, previous)]

    def undo_edit(self) -> None:
        with self._condition:
            if self._undo_stack:
                self._apply_edit(*self._undo_stack[-1])
                self._undo_stack.pop()

    def set_paused(self, is_paused: bool) -> None:
        """Pausing also cancels a save."""
        with self._condition:
            self._is_paused, self._problem = is_paused, ""
            if is_paused:
                self._requested_paths = None
            self._condition.notify()

    def request_save(self, include_labels: bool) -> None:
        """The outputs are written once tracking is complete."""
        labels_path = self.output_paths.labels if include_labels or self.requires_labels else None
        with self._condition:
            self._requested_paths = replace(self.output_paths, labels=labels_path)
            self._written_frame_count = 0
            self.set_paused(False)

    def get_thumbnail(self, frame_index: int) -> bytes | None:
        with self._condition:
            return self._thumbnails.get_jpeg(frame_index)

    def describe_frame(self, frame_index: int) -> dict[str, object]:
        with self._condition:
            result = self._results.get_result(frame_index)
            state = self._results.get_state(frame_index).name.lower()
        fields = {"box": result.box, "score": result.score} if isinstance(result, Result) else {}
        return {"frame_index": frame_index, "state": state, **fields}

    def describe_state(self) -> dict[str, object]:
        """Returns what every viewer shows, as JSON values."""
        with self._condition:
            activity = "saving" if self._requested_paths else "idle"
            if self._pending_selection:
                activity = "paused" if self._is_paused else "tracking"
            saved_paths = self.saved_paths
            return {
                **self._results.describe_timeline(),
                "activity": activity,
                "is_save_requested": bool(self._requested_paths),
                "tracked_index": self.latest_frame and self.latest_frame.frame_index,
                "written_frame_count": self._written_frame_count,
                "selections": [[each.frame_index, each.category] for each in self.selections],
                "undo_index": self._undo_stack[-1][0] if self._undo_stack else None,
                "thumbnails": [
                    [index, result.found, f"{hash(result):x}"]
                    for index, (result, _) in self._thumbnails.select_evenly().items()
                ],
                "saved": saved_paths and saved_paths.get_names(),
                "problem": self._problem,
            }

    def _apply_edit(self, frame_index: int, selections: list[Selection]) -> None:
        write_text(self.selections_path, format_selections(selections, self._identity))
        self._results.replace_selections(selections)
        self._thumbnails.remove_outdated(self._results.get_result)
        self._edited_index = frame_index
        self._pending_selection = self._results.find_pending_selection(frame_index)
        self.latest_frame = self.saved_paths = self._requested_paths = None
        self.set_paused(False)

    def _run_worker(self) -> None:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._is_closed or self._has_work())
                if self._is_closed:
                    return
                selection, paths = self._pending_selection, self._requested_paths
            try:
                if selection:
                    self._track_segment(selection)
                elif paths:
                    self._save_outputs(paths)
            except _SaveCancelledError:
                pass
            except (DrciError, OSError) as error:
                self._report(f"Error: {error}")
                with self._condition:
                    self.set_paused(True)
                    self._problem = str(error)

    def _has_work(self) -> bool:
        return not self._is_paused and bool(self._pending_selection or self._requested_paths)

    def _track_segment(self, selection: Selection) -> None:
        """Always starts at `selection`, because the tracker's state depends on every frame."""
        results, next_index = self._results, selection.frame_index

        def wait_until_running() -> bool:
            """Returns False if this run's results are no longer needed."""
            self._condition.wait_for(lambda: self._is_closed or not self._is_paused)
            return (
                not self._is_closed
                and self._pending_selection == selection
                # An edit and its undo can remove results that this run has already passed.
                and results.get_first_pending_index(selection) >= next_index
            )

        # The segment's end is not passed, because an edit can move it.
        frame_range = range(selection.frame_index, self.frame_range.stop)
        with closing(track_frames(self.source, frame_range, [selection], self._tracker)) as frames:
            for tracked_frame in frames:
                frame_index, _, frame, result = tracked_frame
                assert isinstance(result, Result)
                with self._condition:
                    if not wait_until_running():
                        return
                    if frame_index >= results.segments[selection].stop:
                        break
                    results.store_result(selection, frame_index, result)
                    next_index = frame_index + 1
                    if frame_index in self.frame_range:
                        is_first = frame_index == selection.frame_index
                        self._thumbnails.add_frame(frame_index, frame, result, is_first)
                        self.latest_frame = tracked_frame
                    if next_index == results.segments[selection].stop:
                        self._pending_selection = results.find_pending_selection(self._edited_index)
                        return
        with self._condition:
            if wait_until_running():
                results.skip_frames(selection, results.segments[selection].stop)
                self._pending_selection = results.find_pending_selection(self._edited_index)

    def _save_outputs(self, paths: OutputPaths) -> None:
        if paths.labels:
            self._check_labels_path(paths.labels)
        warnings: list[str] = []
        with closing(self._read_stored_results(paths, warnings.append)) as frames:
            summary = write_outputs(frames, self.source.frame_source, paths, warnings.append)
        for line in (*(f"Warning: {warning}" for warning in warnings), summary):
            self._report(line)
        with self._condition:
            if self._requested_paths is paths:
                self.saved_paths, self._requested_paths = paths, None
                self._problem = "; ".join(warnings)

    def _read_stored_results(
        self, paths: OutputPaths, warn: Callable[[str], object]
    ) -> Generator[TrackedFrame, None, None]:
        indexed_frames = self.source.read_range(self.frame_range, warn)
        with closing(prefetch_items(indexed_frames)) as frames:
            for indexed_frame in frames:
                with self._condition:
                    if self._is_closed or self._requested_paths is not paths:
                        raise _SaveCancelledError
                    result = self._results.get_result(indexed_frame.frame_index)
                    self._written_frame_count += 1
                yield TrackedFrame(*indexed_frame, result)
