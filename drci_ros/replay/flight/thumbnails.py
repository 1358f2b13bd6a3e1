"""Chooses the images that summarise a recorded flight, with the boxes that it recorded."""

from typing import NamedTuple

import numpy as np

from drci_ros.core.boxes import Box
from drci_ros.replay.flight.events import EventKind
from drci_ros.replay.flight.flight import RecordedFlight
from drci_ros.replay.frame_table import FrameTable

# Evenly spaced images show a drift that no event does.
EVEN_THUMBNAIL_COUNT = 8
MAX_EVENT_THUMBNAIL_COUNT = 8
EVENT_CAPTIONS = {
    EventKind.SELECTED: "selected",
    EventKind.LOST: "lost",
    EventKind.FOUND: "found again",
    EventKind.INSIDE_STAND_OFF: "inside the stand-off",
}
# An event is logged after its image, and the tracker may have dropped an image.
MAX_ROW_OFFSET = 15


class FlightThumbnail(NamedTuple):
    row: int
    elapsed_seconds: float
    caption: str
    box: Box | None


def choose_flight_thumbnails(flight: RecordedFlight, table: FrameTable) -> list[FlightThumbnail]:
    """Returns them in order of time. `row` is an index into `table`."""
    last_row = len(table.log_times) - 1
    captions = dict.fromkeys(
        np.linspace(0, last_row, EVEN_THUMBNAIL_COUNT).astype(int).tolist(), ""
    )
    events = [event for event in flight.events if event.kind in EVENT_CAPTIONS]
    indices = np.linspace(0, len(events) - 1, min(len(events), MAX_EVENT_THUMBNAIL_COUNT))
    for event in (events[round(index)] for index in indices):
        row = int(np.searchsorted(table.elapsed_seconds, event.elapsed_seconds, side="right")) - 1
        row = min(max(row, 0), last_row)
        min_spacing = last_row / EVEN_THUMBNAIL_COUNT / 3
        captions = {
            key: text for key, text in captions.items() if text or abs(key - row) > min_spacing
        }
        captions[row] = EVENT_CAPTIONS[event.kind]
    thumbnails = (_find_thumbnail(flight, table, *item) for item in sorted(captions.items()))
    return list({thumbnail.row: thumbnail for thumbnail in thumbnails}.values())


def _find_thumbnail(
    flight: RecordedFlight, table: FrameTable, requested_row: int, caption: str
) -> FlightThumbnail:
    """Uses the nearest image that has a recorded result which agrees with `caption`."""
    expects_box = caption != EVENT_CAPTIONS[EventKind.LOST]
    rows = range(
        max(requested_row - MAX_ROW_OFFSET, 0),
        min(requested_row + MAX_ROW_OFFSET + 1, len(table.log_times)),
    )
    chosen_row, box = requested_row, None
    for row in sorted(rows, key=lambda row: abs(row - requested_row)):
        log_time = int(table.log_times[row])
        stamp = int(table.stamps[row]) or log_time
        detection = flight.telemetry.detections.find_detection(stamp, log_time)
        if detection and (not caption or bool(detection.box) == expects_box):
            chosen_row, box = row, detection.box
            break
    return FlightThumbnail(chosen_row, float(table.elapsed_seconds[chosen_row]), caption, box)
