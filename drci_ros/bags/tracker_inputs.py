"""Reads the recorded inputs of the tracker node, other than images. Times are in nanoseconds."""

import posixpath
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from drci_ros.bags.reader import BagReader
from drci_ros.bags.serialisation import deserialise_record
from drci_ros.bags.storage.base import BagRecord
from drci_ros.bags.topics import find_topic_by_suffix, resolve_topic
from drci_ros.core.boxes import TargetSelection, parse_box, parse_point
from drci_ros.core.candidates import DetectorCandidate
from drci_ros.core.errors import BagError, BoxError
from drci_ros.pipeline.field_of_view import FieldOfView
from drci_ros.pipeline.selection_result import SelectionSource
from drci_ros.ros import topics
from drci_ros.ros.messages import (
    convert_stamp_to_nanoseconds,
    parse_candidates,
    parse_click_point,
    parse_detection_box,
    parse_detection_label,
    parse_key_values,
)

NO_TOPIC = "none"


class InitEvent(NamedTuple):
    """A box or a click that starts a track."""

    log_time: int
    stamp: int
    selection: TargetSelection
    label: str = ""


class StopEvent(NamedTuple):
    """The recorded tracker became idle, because it was stopped or restarted."""

    log_time: int


class CandidatesEvent(NamedTuple):
    """A detector's boxes for the image with `stamp`."""

    log_time: int
    stamp: int
    candidates: list[DetectorCandidate]


class CameraInfoEvent(NamedTuple):
    log_time: int
    stamp: int
    info: Any


class FieldOfViewEvent(NamedTuple):
    log_time: int
    stamp: int
    field_of_view: FieldOfView


ControlEvent = InitEvent | StopEvent | CandidatesEvent | CameraInfoEvent | FieldOfViewEvent


def find_default_init_topics(bag: BagReader) -> list[str]:
    names = [
        find_topic_by_suffix(bag, [posixpath.basename(spec.name)], [spec.message_type])
        for spec in topics.SELECTION_TOPICS.values()
    ]
    return [name for name in names if name]


def parse_init_event(record: BagRecord) -> InitEvent:
    """Takes a record of `init_box` or `init_point`. Raises BagError."""
    message = deserialise_record(record)
    stamp = convert_stamp_to_nanoseconds(message.header.stamp)
    if record.topic.message_type == topics.POINT_TYPE:
        return InitEvent(record.log_time, stamp, parse_click_point(message))
    box, label = parse_detection_box(message), parse_detection_label(message)
    return InitEvent(record.log_time, stamp, box, label)


def read_accepted_selections(bag: BagReader) -> dict[SelectionSource, list[InitEvent]]:
    """Reads `selection_result`, the only record of a console's or an automatic selection."""
    spec = topics.TRACKER_SELECTION_RESULT
    events: dict[SelectionSource, list[InitEvent]] = {source: [] for source in SelectionSource}
    topic = find_topic_by_suffix(bag, [spec.name], [spec.message_type])
    # The publisher repeats its history whenever the recorder subscribes again.
    seen_messages = set()
    for record in bag.read_records([topic] if topic else []):
        if (data := bytes(record.data)) in seen_messages:
            continue
        seen_messages.add(data)
        with suppress(BagError, BoxError, LookupError, ValueError):
            values = parse_key_values(deserialise_record(record).status[0])
            if values["accepted"] == "true":
                selection = (
                    parse_box(values["box"]) if "box" in values else parse_point(values["point"])
                )
                events[SelectionSource(values["source"])].append(
                    InitEvent(
                        record.log_time, int(values["image_stamp"]), selection, values["label"]
                    )
                )
    return events


def find_candidates_topic(bag: BagReader, requested_topic: str) -> str | None:
    """An empty `requested_topic` selects the tracker's own topic. Raises BagError."""
    spec = topics.TRACKER_CANDIDATES
    if requested_topic == NO_TOPIC:
        return None
    if requested_topic:
        return resolve_topic(bag, requested_topic, [spec.message_type])
    return find_topic_by_suffix(bag, [spec.name], [spec.message_type])


def read_candidates(
    bag: BagReader, topic: str, log_time_range: range, warn: Callable[[str], object]
) -> Iterator[CandidatesEvent]:
    """Skips damaged messages, and calls `warn` for the first."""
    has_warned = False
    for record in bag.read_records([topic]):
        if record.log_time >= log_time_range.stop:
            return
        if record.log_time not in log_time_range:
            continue
        try:
            message = deserialise_record(record)
        except BagError as error:
            if not has_warned:
                warn(f"ignored candidates: {error}")
            has_warned = True
        else:
            stamp = convert_stamp_to_nanoseconds(message.header.stamp)
            yield CandidatesEvent(record.log_time, stamp, parse_candidates(message))
