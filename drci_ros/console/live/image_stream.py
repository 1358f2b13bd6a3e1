"""One viewer's images: flow control, and the frame that it shows or holds."""

from drci_ros.console.live.feed import Feed, LiveFrame
from drci_ros.console.live.frame_trail import FrameTrail
from drci_ros.pipeline.frame_history import StampedFrame

# Later frames are skipped until the viewer acknowledges one, so no queue can form.
MAX_UNACKNOWLEDGED_COUNT = 2
REDUCED_SIDE_PIXELS, STREAM_SIDE_PIXELS, HELD_SIDE_PIXELS = 480, 960, 1920
# Images are reduced above the first round-trip time, until it falls below the second.
SLOW_ROUND_TRIP_SECONDS, FAST_ROUND_TRIP_SECONDS = 0.8, 0.2
# A held frame is sent again in more detail, unless the hold is only a click.
DETAIL_DELAY_SECONDS = 0.3
MAX_DRAWN_LABEL_LENGTH = 40


class ImageStream:
    """`now` is in monotonic seconds.

    Attributes:
        shown_frame: The frame on the viewer's screen, to which a selection applies.
    """

    def __init__(self, feed: Feed) -> None:
        self.shown_frame: LiveFrame | None = None
        self._feed = feed
        self._send_times: dict[LiveFrame, float] = {}
        self._last_sent_id = 0
        self._round_trip_seconds = 0.0
        self._max_side_pixels = STREAM_SIDE_PIXELS
        self._trail: FrameTrail | None = None
        self._detail_time: float | None = None

    def compute_delay(self, now: float) -> float:
        """Returns the round-trip time, which is an upper bound of the image's delay."""
        oldest_send_time = min(self._send_times.values(), default=now)
        return max(self._round_trip_seconds, now - oldest_send_time)

    def take_image(self, now: float) -> tuple[dict[str, object], bytes] | None:
        """Returns the header and the JPEG to send now, if there are any."""
        if self._trail:
            return self._take_detailed_image(now)
        frame = self._feed.newest_frame
        if not frame or frame.frame_id == self._last_sent_id:
            return None
        if len(self._send_times) >= MAX_UNACKNOWLEDGED_COUNT:
            return None
        if not (jpeg := self._feed.get_jpeg(frame, self._max_side_pixels, now)):
            return None
        self._send_times[frame], self._last_sent_id = now, frame.frame_id
        return _build_header(frame), jpeg

    def acknowledge_frame(self, frame_id: object, is_shown: bool, now: float) -> None:
        frame = next((entry for entry in self._send_times if entry.frame_id == frame_id), None)
        if not frame:
            return
        self._round_trip_seconds = now - self._send_times.pop(frame)
        if self._round_trip_seconds > SLOW_ROUND_TRIP_SECONDS:
            self._max_side_pixels = REDUCED_SIDE_PIXELS
        elif self._round_trip_seconds < FAST_ROUND_TRIP_SECONDS:
            self._max_side_pixels = STREAM_SIDE_PIXELS
        if is_shown and not self._trail:
            self.shown_frame = frame

    def hold_frame(self, now: float) -> None:
        if self.shown_frame and not self._trail:
            self._trail = FrameTrail(self.shown_frame.update.report.stamped_frame)
            is_link_fast = self._round_trip_seconds < FAST_ROUND_TRIP_SECONDS
            self._detail_time = now + DETAIL_DELAY_SECONDS if is_link_fast else None

    def release_frame(self) -> None:
        self._trail = None
        # The viewer discarded the images that arrived during the hold, which may be the last ones.
        if self.shown_frame and not self._send_times:
            self._last_sent_id = self.shown_frame.frame_id

    def add_expiring_frame(self, stamped_frame: StampedFrame) -> None:
        if self._trail:
            self._trail.add_frame(stamped_frame)

    def list_selection_frames(self) -> list[StampedFrame]:
        """Returns the shown frame, and the later ones that the history may no longer have."""
        if self._trail:
            return list(self._trail.frames)
        return [self.shown_frame.update.report.stamped_frame] if self.shown_frame else []

    def _take_detailed_image(self, now: float) -> tuple[dict[str, object], bytes] | None:
        frame = self.shown_frame
        if not frame or self._detail_time is None or now < self._detail_time:
            return None
        if not (jpeg := self._feed.get_jpeg(frame, HELD_SIDE_PIXELS, now)):
            return None
        self._detail_time = None
        return _build_header(frame), jpeg


def _build_header(frame: LiveFrame) -> dict[str, object]:
    report, candidates = frame.update.report, frame.update.candidates
    boxes = [
        {"box": box, "style": "candidate", "label": label[:MAX_DRAWN_LABEL_LENGTH]}
        for box, _, label in candidates
    ]
    if (result := report.result) and result.found:
        label = f"{report.label[:MAX_DRAWN_LABEL_LENGTH]} {result.score:.0%}".strip()
        boxes.append({"box": tuple(map(float, result.box)), "style": "target", "label": label})
    width, height = report.stamped_frame.size
    # A string, because a JavaScript number has too few digits for nanoseconds.
    stamp = str(report.stamped_frame.stamp)
    return {"id": frame.frame_id, "stamp": stamp, "width": width, "height": height, "boxes": boxes}
