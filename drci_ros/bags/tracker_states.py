"""The tracker's recorded states, which are the only record of a stop or a restart."""

import posixpath
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress

from drci_ros.bags.reader import BagReader
from drci_ros.bags.serialisation import deserialise_record
from drci_ros.core.errors import BagError
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.pipeline.state import TrackingState
from drci_ros.ros.topics import TRACKER_STATE

# How much later than other messages a busy recorder may log a state.
MAX_STATE_DELAY_NANOSECONDS = NANOSECONDS_PER_SECOND
IDLE = TrackingState.IDLE.value
LOST = TrackingState.LOST.value
TRACKING = TrackingState.TRACKING.value


class TrackerStateLog:
    """Times are log times, in nanoseconds. A log without states reports no stop."""

    def __init__(self) -> None:
        self._times: list[int] = []
        self._states: list[str] = []

    @classmethod
    def from_bag(cls, bag: BagReader, tracker_topic: str) -> "TrackerStateLog":
        """Reads the states of the node to which `tracker_topic` belongs."""
        log = cls()
        node_name = posixpath.dirname(tracker_topic)
        name = posixpath.join(node_name, posixpath.basename(TRACKER_STATE.name))
        for record in bag.read_records([name]):
            if record.topic.message_type == TRACKER_STATE.message_type:
                with suppress(BagError):
                    log.add_state(record.log_time, deserialise_record(record).data)
        return log

    def add_state(self, log_time: int, state: str) -> None:
        if self._states[-1:] != [state]:
            self._times.append(log_time)
            self._states.append(state)

    def is_lost(self, log_time: int) -> bool:
        return bool(self._states) and self._states[self._find_index(log_time)] == LOST

    def find_stop_times(self, selection_times: Sequence[int] = ()) -> list[int]:
        """Returns when each track ended without a successor.

        Args:
            selection_times: Sorted. The recorder can log a stop after the selection that followed
                it at once. Such a stop is omitted, because it would end the new track.
        """
        stop_times = []
        for index, stop_time in enumerate(self._times):
            if not index or self._states[index] != IDLE:
                continue
            next_time = self._times[index + 1] if index + 1 < len(self._times) else 2**63
            selection_count = bisect_right(selection_times, next_time)
            is_reordered = selection_count and (
                next_time - MAX_STATE_DELAY_NANOSECONDS
                <= selection_times[selection_count - 1]
                <= stop_time
            )
            if not is_reordered:
                stop_times.append(stop_time)
        return stop_times

    def is_idle(self, log_time: int, track_start_time: int = 0) -> bool:
        """Whether a result without a target means that there is no track, rather than a loss.

        Args:
            track_start_time: Of the current track, if there is one. An earlier `idle` is outdated,
                because the state that replaces it can be logged late.
        """
        if not self._states:
            return False
        index = self._find_index(log_time)
        # The first empty result can be logged before the stop that caused it.
        return (self._states[index] == IDLE and self._times[index] >= track_start_time) or (
            self._states[index : index + 2] == [TRACKING, IDLE]
            and self._times[index + 1] - log_time < MAX_STATE_DELAY_NANOSECONDS
        )

    def _find_index(self, log_time: int) -> int:
        """The first state also applies before its time, because the topic is latched."""
        return max(bisect_right(self._times, log_time) - 1, 0)
