"""Indexes a recorded detection topic by image stamp."""

import math
from array import array
from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from drci_ros.bags.reader import BagReader
from drci_ros.bags.serialisation import deserialise_record
from drci_ros.bags.storage.base import BagRecord
from drci_ros.bags.topics import (
    DETECTION_MESSAGE_TYPES,
    find_topic_by_suffix,
    format_topic_list,
    resolve_topic,
)
from drci_ros.core.arrays import IntegerArray
from drci_ros.core.boxes import Box
from drci_ros.core.errors import BagError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.ros.messages import (
    convert_stamp_to_nanoseconds,
    parse_detection_box,
    parse_detection_label,
    parse_detection_score,
)
from drci_ros.ros.topics import TRACKER_DETECTION, TRACKER_DETECTIONS

# Conversion to a float or to text rounds a stamp.
STAMP_TOLERANCE_NANOSECONDS = 2 * 10**6
# x, y, w, h, score and track id.
ROW_LENGTH = 6
NO_TARGET_ROW = (0.0,) * ROW_LENGTH


class RecordedDetection(NamedTuple):
    """`box` is None if the message reports no target. Track ids start at 1."""

    box: Box | None
    score: float
    track_id: int
    label: str


class DetectionIndex:
    """Stores one topic's detections in flat arrays. Add every record before the first lookup.

    Attributes:
        has_message_per_frame: Whether the type is Detection2DArray, which can report no target.
    """

    def __init__(self, topic: str) -> None:
        self.topic = topic
        self.has_message_per_frame = False
        self._stamps = array("q")
        self._log_times = array("q")
        self._rows = array("d")
        # Keyed by the message's id and label.
        self._track_ids: dict[tuple[str, str], int] = {}
        self._labels_by_track_id = [""]
        self._fault: Fault | None = None

    @classmethod
    def from_bag(cls, bag: BagReader, topic: str, end_time: float = math.inf) -> "DetectionIndex":
        """Reads up to the log time `end_time`. Raises BagError."""
        index = cls(topic)
        for record in bag.read_records([topic]):
            if record.log_time > end_time:
                break
            index.add_record(record)
        index.validate()
        return index

    def add_record(self, record: BagRecord) -> None:
        """Defers errors to `validate`, so that an optional topic cannot abort a replay."""
        try:
            message = deserialise_record(record)
        except BagError as error:
            self._fault = Fault(FaultCode.DETECTION_MESSAGE_CORRUPT, str(error))
            return
        self.add_message(record.log_time, message)

    def add_message(self, log_time: int, message: Any) -> None:
        self.has_message_per_frame = hasattr(message, "detections")
        detections = message.detections if self.has_message_per_frame else [message]
        if len(detections) > 1:
            self._fault = Fault(
                FaultCode.MULTIPLE_TARGETS,
                f"{self.topic} has several boxes in a frame; it must track one target",
            )
        self._stamps.append(convert_stamp_to_nanoseconds(message.header.stamp) or log_time)
        self._log_times.append(log_time)
        self._rows.extend(self._build_row(detections[0]) if detections else NO_TARGET_ROW)

    def get_columns(self) -> tuple[IntegerArray, IntegerArray]:
        """Returns each message's log time, and its track id or 0 if it has no target."""
        return np.array(self._log_times), np.array(self._rows[ROW_LENGTH - 1 :: ROW_LENGTH], int)

    def validate(self) -> None:
        """Raises BagError if a record was corrupt or contained more than one detection."""
        if self._fault:
            raise BagError(self._fault.detail, code=self._fault.code)

    def find_detection(self, stamp: int, log_time: int) -> RecordedDetection | None:
        """Returns the detection for the image with `stamp` and `log_time`, or None."""
        index = self._find_row_index(stamp, log_time)
        if index is None:
            return None
        x, y, w, h, score, track_id = self._rows[index * ROW_LENGTH : (index + 1) * ROW_LENGTH]
        box = Box(x, y, w, h) if w > 0 and h > 0 and math.isfinite(x + y + w + h) else None
        return RecordedDetection(box, score, int(track_id), self._labels_by_track_id[int(track_id)])

    def _find_row_index(self, stamp: int, log_time: int) -> int | None:
        sort_order, sorted_stamps = self._sorted_stamps
        start = bisect_left(sorted_stamps, stamp - STAMP_TOLERANCE_NANOSECONDS)
        stop = bisect_right(sorted_stamps, stamp + STAMP_TOLERANCE_NANOSECONDS)
        matches = sort_order[start:stop]
        if not matches:
            return None
        # A late selection produces a second detection for one image, which supersedes the first.
        log_times = self._log_times
        spread_nanoseconds = abs(log_times[matches[-1]] - log_times[matches[0]])
        if len(matches) <= 2 and spread_nanoseconds <= NANOSECONDS_PER_SECOND:
            return matches[-1]
        # Otherwise the camera's stamps are constant, so the nearest log time decides.
        next_match = bisect_left(matches, log_time, key=log_times.__getitem__)
        neighbours = matches[max(next_match - 1, 0) : next_match + 1]
        return min(neighbours, key=lambda index: abs(log_times[index] - log_time))

    @cached_property
    def _sorted_stamps(self) -> tuple["array[int]", "array[int]"]:
        """The row indices in stamp order, and the stamps in that order."""
        sort_order = np.argsort(self._stamps, kind="stable")
        return array("q", sort_order), array("q", np.take(self._stamps, sort_order))

    def _build_row(self, detection: Any) -> tuple[float, ...]:
        label = parse_detection_label(detection)
        track_key = getattr(detection, "id", ""), label
        if track_key not in self._track_ids:
            self._track_ids[track_key] = len(self._labels_by_track_id)
            self._labels_by_track_id.append(label)
        box, score = parse_detection_box(detection), parse_detection_score(detection)
        return *box, score, self._track_ids[track_key]


def read_recorded_detections(bag: BagReader, requested_topic: str) -> DetectionIndex:
    """Reads `requested_topic`, or the tracker's output topic if it is empty. Raises BagError."""
    if requested_topic:
        return DetectionIndex.from_bag(
            bag, resolve_topic(bag, requested_topic, DETECTION_MESSAGE_TYPES)
        )
    default_topics = [TRACKER_DETECTIONS.name, TRACKER_DETECTION.name]
    if topic := find_topic_by_suffix(bag, default_topics, DETECTION_MESSAGE_TYPES):
        return DetectionIndex.from_bag(bag, topic)
    topic_list = format_topic_list(bag, DETECTION_MESSAGE_TYPES)
    raise BagError(
        f"{bag.name} has no tracker detections; run `drci replay` to generate them"
        + (topic_list and f", or set --recorded-topic to one of:{topic_list}")
    )
