"""Reads the recorded zoom: a camera's reported field of view, and a camera_info that changes."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.image_record import ImageRecord
from drci_ros.bags.serialisation import deserialise_record
from drci_ros.bags.storage.base import BagRecord
from drci_ros.bags.topics import find_flight_namespace, get_topic_names, make_absolute_name
from drci_ros.bags.tracker_inputs import CameraInfoEvent, ControlEvent, FieldOfViewEvent
from drci_ros.core.errors import BagError
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.pipeline.field_of_view import FieldOfView
from drci_ros.ros import topics
from drci_ros.ros.messages import convert_stamp_to_nanoseconds

# An image's camera_info can be logged this much later than the image.
MAX_LOG_DELAY_NANOSECONDS = NANOSECONDS_PER_SECOND // 20


def insert_lens_events(
    camera: RecordedCamera, events: Iterator[ImageRecord | ControlEvent]
) -> Iterator[ImageRecord | ControlEvent]:
    """Returns `events`, which must iterate over `camera`, with the lens's events between them."""
    reader = _LensReader(camera)
    namespace = find_flight_namespace(camera.bag) or ""
    report_topic = f"{namespace}/{topics.CAMERA_FIELD_OF_VIEW.name}"
    has_topic = False
    for topic, message_type, callback in (
        (topics.get_camera_info_topic(camera.topic), topics.CAMERA_INFO_TYPE, reader.add_info),
        (report_topic, topics.CAMERA_FIELD_OF_VIEW.message_type, reader.add_report),
    ):
        for name in get_topic_names(camera.bag, [message_type]):
            if make_absolute_name(name) == make_absolute_name(topic):
                camera.add_listener(name, callback)
                has_topic = True
    return reader.merge_events(events) if has_topic else events


class _LensReader:
    """Skips damaged messages, and the repeats of a camera_info that has never changed."""

    def __init__(self, camera: RecordedCamera) -> None:
        self._start_log_time = camera.log_time_range.start - NANOSECONDS_PER_SECOND
        self._infos: deque[CameraInfoEvent] = deque()
        self._reports: deque[FieldOfViewEvent] = deque()
        self._last_constant_info: CameraInfoEvent | None = None
        self._has_changed = False

    def add_info(self, record: BagRecord) -> None:
        if (parsed := self._parse_record(record)) is None:
            return
        event, previous = CameraInfoEvent(record.log_time, *parsed), self._last_constant_info
        if previous is None or self._has_changed:
            self._infos.append(event)
        elif previous.info.k[0] != event.info.k[0]:
            self._has_changed = True
            self._infos += previous, event
        self._last_constant_info = event

    def add_report(self, record: BagRecord) -> None:
        if parsed := self._parse_record(record):
            stamp, message = parsed
            field_of_view = FieldOfView(message.vector.x, message.vector.y)
            self._reports.append(FieldOfViewEvent(record.log_time, stamp, field_of_view))

    def merge_events(
        self, events: Iterable[ImageRecord | ControlEvent]
    ) -> Iterator[ImageRecord | ControlEvent]:
        infos, reports = self._infos, self._reports
        for event in _read_ahead(events):
            if isinstance(event, ImageRecord):
                log_time = event.log_time
                while reports and reports[0].log_time <= log_time:
                    yield reports.popleft()._replace(log_time=log_time)
                while infos and (infos[0].log_time <= log_time or infos[0].stamp == event.stamp):
                    yield infos.popleft()._replace(log_time=log_time)
            yield event

    def _parse_record(self, record: BagRecord) -> tuple[int, Any] | None:
        """Returns the stamp and the message."""
        if record.log_time >= self._start_log_time:
            with suppress(BagError):
                message = deserialise_record(record)
                # ROS 1 has upper-case field names.
                if hasattr(message, "K"):
                    message = _convert_ros1_info(message)
                return convert_stamp_to_nanoseconds(message.header.stamp), message
        return None


def _convert_ros1_info(info: Any) -> Any:
    return SimpleNamespace(**{name.lower(): value for name, value in vars(info).items()})


def _read_ahead(
    events: Iterable[ImageRecord | ControlEvent],
) -> Iterator[ImageRecord | ControlEvent]:
    """Delays each event until the bag has been read MAX_LOG_DELAY_NANOSECONDS past it."""
    queue: deque[ImageRecord | ControlEvent] = deque()
    for event in events:
        queue.append(event)
        while abs(event.log_time - queue[0].log_time) > MAX_LOG_DELAY_NANOSECONDS:
            yield queue.popleft()
    yield from queue
