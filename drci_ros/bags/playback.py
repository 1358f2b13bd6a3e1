"""Merges a bag's images with the tracker's other inputs, in log time order."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.detections import DetectionIndex
from drci_ros.bags.image_record import ImageRecord
from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import InitSettings
from drci_ros.bags.topics import (
    find_flight_namespace,
    find_topic_by_suffix,
    format_topic_list,
    resolve_topic,
)
from drci_ros.bags.tracker_inputs import (
    ControlEvent,
    InitEvent,
    StopEvent,
    find_candidates_topic,
    find_default_init_topics,
    parse_init_event,
    read_accepted_selections,
    read_candidates,
)
from drci_ros.bags.tracker_states import TrackerStateLog
from drci_ros.core.boxes import TargetSelection, parse_box, parse_point
from drci_ros.core.errors import BagError
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.pipeline.selection_result import SelectionSource
from drci_ros.ros.topics import (
    DETECTION_ARRAY_TYPE,
    DETECTION_TYPE,
    POINT_TYPE,
    TRACKER_DETECTIONS,
)

# An older stamp means that the clock was set back, not that the selection was delayed.
MAX_SELECTION_AGE_NANOSECONDS = 10 * NANOSECONDS_PER_SECOND

GetSelection = Callable[[ImageRecord], TargetSelection | None]


PlaybackEvent = ImageRecord | ControlEvent
EventT = TypeVar("EventT", bound=PlaybackEvent)


class PlaybackEvents(NamedTuple):
    """The messages that the tracker node would receive, in order.

    Attributes:
        last_init_time: The log time after which no event refers to a past image, or None if none
            ever does.
    """

    events: Iterator[PlaybackEvent]
    last_init_time: int | None
    candidates_topic: str | None = None


def create_playback_events(
    camera: RecordedCamera,
    settings: InitSettings,
    get_ground_truth_box: GetSelection | None = None,
    warn: Callable[[str], object] = lambda _: None,
    *,
    starts_automatically: bool = False,
) -> PlaybackEvents:
    """Plays the bag's candidates, and initialises from the first source that exists.

    1. `settings.box` or `settings.point`.
    2. The selections in the bag, and the stops unless `settings` names a box or point topic.
    3. The first ground truth box, unless the tracker `starts_automatically` on a candidate.

    In a recorded flight, a track whose selection precedes the playback range or the first video
    frame starts on its first recorded detection.

    Args:
        warn: Called if the initial box is a fallback rather than a user's selection.

    Raises:
        DrciError: If nothing selects a target.
    """
    bag = camera.bag
    candidates_topic = find_candidates_topic(bag, settings.candidates_topic)
    if starts_automatically and not candidates_topic:
        topic_list = format_topic_list(bag, [DETECTION_ARRAY_TYPE])
        raise BagError(
            f"auto_start_class is set, but no candidates are read from {bag.name}"
            + (topic_list and f"; set candidates_topic to one of:{topic_list}")
        )
    if settings.box or settings.point:
        selection = parse_box(settings.box) if settings.box else parse_point(settings.point)
        playback = PlaybackEvents(_insert_first_init_event(camera, lambda _: selection), None)
    else:
        playback = _play_recorded_selections(
            camera, settings, get_ground_truth_box, warn, starts_automatically
        )
    if not candidates_topic:
        return playback
    candidates = read_candidates(bag, candidates_topic, camera.log_time_range, warn)
    events = _merge_events(playback.events, candidates)
    return PlaybackEvents(events, camera.log_time_range.stop, candidates_topic)


def _play_recorded_selections(
    camera: RecordedCamera,
    settings: InitSettings,
    get_ground_truth_box: GetSelection | None,
    warn: Callable[[str], object],
    starts_automatically: bool,
) -> PlaybackEvents:
    bag = camera.bag
    requested_topics = [
        resolve_topic(bag, name, [message_type])
        for name, message_type in (
            (settings.box_topic, DETECTION_TYPE),
            (settings.point_topic, POINT_TYPE),
        )
        if name
    ]
    init_topics = requested_topics or find_default_init_topics(bag)
    init_events = list(map(parse_init_event, bag.read_records(init_topics)))
    automatic_events = []
    if not requested_topics:
        accepted_events = read_accepted_selections(bag)
        automatic_events = accepted_events[SelectionSource.AUTOMATIC]
        # The recorder misses a message that is sent before it has discovered the sender.
        recorded_keys = {(event.stamp, type(event.selection)) for event in init_events}
        internal_events = [
            *(
                event
                for event in accepted_events[SelectionSource.TOPIC]
                if (event.stamp, type(event.selection)) not in recorded_keys
            ),
            *accepted_events[SelectionSource.CONSOLE],
            *([] if starts_automatically else automatic_events),
        ]
        init_events = list(_merge_events(init_events, sorted(internal_events, key=_get_log_time)))
    init_events = [event for event in init_events if event.log_time in camera.log_time_range]
    if get_ground_truth_box and not (init_events or requested_topics or starts_automatically):
        warn("no box was given or recorded, so it started on the first true box")
        return PlaybackEvents(_insert_first_init_event(camera, get_ground_truth_box), None)
    can_resume = find_flight_namespace(bag) is not None and not requested_topics
    if can_resume and camera.has_video:
        # The recorder waits for a keyframe, so the first selection's frame may not be in the bag.
        init_events = [event for event in init_events if not _precedes_first_image(event, camera)]
    if not (init_events or can_resume or starts_automatically):
        raise BagError(_format_no_selection_error(bag, init_topics))
    init_times = [event.log_time for event in init_events]
    images: Iterable[PlaybackEvent] = camera
    if can_resume:
        automatic_times = [
            event.log_time
            for event in automatic_events
            if starts_automatically and event.log_time in camera.log_time_range
        ]
        first_init_time = min([*init_times, *automatic_times], default=math.inf)
        images = _resume_recorded_track(camera, first_init_time, warn)
    stop_times = []
    if not requested_topics:
        tracker_topic = init_topics[0] if init_topics else _get_tracker_topic(bag)
        stop_times = TrackerStateLog.from_bag(bag, tracker_topic).find_stop_times(init_times)
    stop_events = [StopEvent(time) for time in stop_times if time in camera.log_time_range]
    events: Iterator[PlaybackEvent] = _merge_events(stop_events, init_events, images)
    return PlaybackEvents(events, max(init_times, default=None))


def _merge_events(*streams: Iterable[EventT]) -> Iterator[EventT]:
    """At equal log times, the event of an earlier stream comes first."""
    return iter(heapq.merge(*streams, key=_get_log_time))


def _get_log_time(event: PlaybackEvent) -> int:
    return event.log_time


def _get_tracker_topic(bag: BagReader) -> str:
    """Returns the name of the tracker's `detections` topic, whether or not the bag has it."""
    if (namespace := find_flight_namespace(bag)) is not None:
        return f"{namespace}/{TRACKER_DETECTIONS.name}"
    return find_topic_by_suffix(bag, [TRACKER_DETECTIONS.name], [DETECTION_ARRAY_TYPE]) or ""


def _precedes_first_image(event: InitEvent, camera: RecordedCamera) -> bool:
    delay_nanoseconds = event.log_time - camera.first_log_time
    if not event.stamp:
        return delay_nanoseconds < 0
    return event.stamp < camera.first_stamp and delay_nanoseconds < MAX_SELECTION_AGE_NANOSECONDS


def _format_no_selection_error(bag: BagReader, init_topics: list[str]) -> str:
    advice = "set box or point to the target in the first frame played"
    if init_topics:
        names = " or ".join(init_topics)
        return f"{bag.name} has no message on {names} between start and end; {advice}"
    if topic_list := format_topic_list(bag, [DETECTION_TYPE, POINT_TYPE]):
        advice += f", or set box_topic or point_topic to one of:{topic_list}"
    return f"{bag.name} has no init_box or init_point topic; {advice}"


def _resume_recorded_track(
    camera: RecordedCamera, first_init_time: float, warn: Callable[[str], object]
) -> Iterator[PlaybackEvent]:
    """Returns the images, with an InitEvent at the first detection before `first_init_time`."""
    # The tracker responds to a selection with a detection for the preceding image. The margin
    # stops that detection from being mistaken for an earlier track.
    cutoff_time = first_init_time - NANOSECONDS_PER_SECOND
    detections = DetectionIndex.from_bag(
        camera.bag, _get_tracker_topic(camera.bag), first_init_time
    )

    def get_recorded_box(image: ImageRecord) -> TargetSelection | None:
        if image.log_time >= cutoff_time:
            return None
        detection = detections.find_detection(image.lookup_stamp, image.log_time)
        if detection is None or detection.box is None:
            return None
        warn(
            "the first track's box or click is not in what was played, so it started on "
            f"the detection recorded at {camera.get_elapsed_seconds(image.log_time):.2f} s"
        )
        return detection.box

    return _insert_first_init_event(camera, get_recorded_box)


def _insert_first_init_event(
    images: Iterable[ImageRecord], get_selection: GetSelection
) -> Iterator[PlaybackEvent]:
    """Yields `images`, with an InitEvent before the first readable one with a selection."""
    selection = None
    for image in images:
        if selection is None and not image.fault and (selection := get_selection(image)):
            yield InitEvent(image.log_time, image.stamp, selection)
        yield image
