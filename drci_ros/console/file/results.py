"""The page's selections, and the results that are valid for them."""

from bisect import bisect_right
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from drci_ros.console.file.selections import Marker, Selection
from drci_ros.core.boxes import Box
from drci_ros.tracking.result import Result

TIMELINE_BUCKET_COUNT = 1000
MAX_LISTED_LOSS_COUNT = 1000


class FrameState(IntEnum):
    """In increasing priority on the timeline, so that one lost frame remains visible."""

    UNTRACKED = 0
    PENDING = 1
    ABSENT = 2
    FOUND = 3
    LOST = 4


class ResultTable:
    """Not thread-safe. A segment is the frames from one selection to the next.

    Attributes:
        segments: Each selection's frames, up to the end of `frame_range`, in frame order.
    """

    def __init__(self, frame_range: range) -> None:
        self.frame_range = frame_range
        self.segments: dict[Selection, range] = {}
        self._states = np.zeros(frame_range.stop, np.uint8)
        # Rows of x, y, w, h and score.
        self._values = np.zeros((frame_range.stop, 5))
        self._first_pending_indices: dict[Selection, int] = {}

    def replace_selections(self, selections: Sequence[Selection]) -> None:
        """Keeps the results of the frames whose selection is unchanged."""
        starts = [selection.frame_index for selection in selections]
        stop = self.frame_range.stop
        self._states[: starts[0] if starts else stop] = FrameState.UNTRACKED
        self.segments = {
            selection: range(selection.frame_index, min(next_start, stop))
            for selection, next_start in zip(selections, [*starts[1:], stop], strict=False)
        }
        previous_indices, self._first_pending_indices = self._first_pending_indices, {}
        for selection, segment in self.segments.items():
            if isinstance(selection.target, Marker):
                is_absent = selection.target is Marker.ABSENT
                state = FrameState.ABSENT if is_absent else FrameState.UNTRACKED
                self._states[segment.start : segment.stop] = state
            else:
                index = min(previous_indices.get(selection, segment.start), segment.stop)
                self._first_pending_indices[selection] = index
                self._states[index : segment.stop] = FrameState.PENDING

    def find_pending_selection(self, preferred_index: int) -> Selection | None:
        """Returns the first incomplete segment's selection, searching from `preferred_index`."""
        pending = [
            selection
            for selection, index in self._first_pending_indices.items()
            if max(index, self.frame_range.start) < self.segments[selection].stop
        ]
        position = bisect_right([self.segments[each].stop for each in pending], preferred_index)
        return pending[position % len(pending)] if pending else None

    def get_first_pending_index(self, selection: Selection) -> int:
        return self._first_pending_indices[selection]

    def store_result(self, selection: Selection, frame_index: int, result: Result) -> None:
        self.skip_frames(selection, frame_index)
        self._states[frame_index] = FrameState.FOUND if result.found else FrameState.LOST
        self._values[frame_index] = *result.box, result.score
        first_pending_index = max(self._first_pending_indices[selection], frame_index + 1)
        self._first_pending_indices[selection] = first_pending_index

    def skip_frames(self, selection: Selection, stop: int) -> None:
        """Marks the pending frames of a segment before `stop` as undecodable."""
        start = self._first_pending_indices[selection]
        self._states[start:stop] = FrameState.UNTRACKED
        self._first_pending_indices[selection] = max(start, stop)

    def get_state(self, frame_index: int) -> FrameState:
        return FrameState(int(self._states[frame_index]))

    def get_result(self, frame_index: int) -> Result | Marker:
        state = self.get_state(frame_index)
        if state < FrameState.FOUND:
            return Marker.ABSENT if state is FrameState.ABSENT else Marker.END
        *box, score = self._values[frame_index].tolist()
        return Result(Box(*box), score, state is FrameState.FOUND)

    def describe_timeline(self) -> dict[str, object]:
        """Returns a FrameState digit for each bucket, the states' counts, and the losses."""
        start = self.frame_range.start
        states = self._states[start:]
        bucket_count = min(len(states), TIMELINE_BUCKET_COUNT)
        bucket_starts = np.arange(bucket_count) * len(states) // bucket_count
        counts = np.bincount(states, minlength=len(FrameState)).tolist()
        loss_starts = np.flatnonzero(np.diff(states == FrameState.LOST, prepend=False))[::2]
        return {
            "timeline": "".join(map(str, np.maximum.reduceat(states, bucket_starts).tolist())),
            "counts": {state.name.lower(): counts[state] for state in FrameState},
            "losses": (start + loss_starts[:MAX_LISTED_LOSS_COUNT]).tolist(),
        }
