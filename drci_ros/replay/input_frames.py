"""Prepares a bag's images for the tracker: simulates frame drops, and decodes in the background."""

import os
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

from drci_ros.bags.image_record import ImageRecord
from drci_ros.bags.playback import PlaybackEvent
from drci_ros.bags.tracker_inputs import ControlEvent
from drci_ros.core.errors import ImageError
from drci_ros.core.faults import Fault
from drci_ros.core.prefetch import map_with_prefetch, prefetch_items
from drci_ros.images.compressed import DecodeHint
from drci_ros.images.frame import Frame

# Decoding a 4K JPEG takes many times as long as tracking on it.
MAX_DECODER_THREAD_COUNT = 8


class InputFrame(NamedTuple):
    """An image on its way to the tracker.

    Attributes:
        frame: None if the image is unreadable or has not been decoded.
        fault: Why the image is unreadable.
    """

    image_record: ImageRecord
    is_dropped: bool = False
    frame: Frame | None = None
    fault: Fault | None = None


InputEvent = InputFrame | ControlEvent


def simulate_frame_drops(
    events: Iterable[PlaybackEvent], budget_nanoseconds: int
) -> Iterator[InputEvent]:
    """Flags the images that the node would drop if it took `budget_nanoseconds` for each.

    The node's queue depth is 1, so an image is dropped if the next arrives while the node is busy.
    """
    queued_image: ImageRecord | None = None
    queued_events: list[ControlEvent] = []
    busy_until = 0
    for event in events:
        if not isinstance(event, ImageRecord):
            queued_events.append(event)
            continue
        if queued_image:
            is_monotonic = queued_image.log_time <= event.log_time
            is_dropped = bool(budget_nanoseconds) and is_monotonic and event.log_time < busy_until
            if not is_monotonic:
                # The clock stepped back, which invalidates the remaining processing time.
                busy_until = 0
            elif not is_dropped:
                busy_until = max(busy_until, queued_image.log_time) + budget_nanoseconds
            yield InputFrame(queued_image, is_dropped)
        yield from queued_events
        queued_image, queued_events = event, []
    if queued_image:
        yield InputFrame(queued_image)
    yield from queued_events


def decode_frames_ahead(
    events: Iterable[InputEvent], *, decode_dropped: bool, is_compressed: bool
) -> Generator[InputEvent, None, None]:
    """Yields `events` in order, with their images decoded by background threads."""
    thread_count = min(len(os.sched_getaffinity(0)), MAX_DECODER_THREAD_COUNT)
    decode_hint = DecodeHint()

    def decode_event(event: InputEvent) -> InputEvent:
        if not isinstance(event, InputFrame) or (event.is_dropped and not decode_dropped):
            return event
        return decode_input_frame(event, decode_hint)

    if is_compressed:
        return map_with_prefetch(decode_event, events, thread_count)
    # Wrapping a raw image is cheaper than dispatching it to a thread pool.
    return prefetch_items(map(decode_event, events))


def decode_input_frame(input_frame: InputFrame, decode_hint: DecodeHint) -> InputFrame:
    """Returns a copy with either `frame` or `fault` set."""
    try:
        return input_frame._replace(frame=input_frame.image_record.decode_frame(decode_hint))
    except ImageError as error:
        return input_frame._replace(fault=Fault(error.code, str(error)))
