"""What the MAVLink node knows about the tracker."""

import math

from drci_ros.core.boxes import Box
from drci_ros.core.time import Watchdog

IMAGE_TIMEOUT_SECONDS = 2.0
BOX_TIMEOUT_SECONDS = 1.0


class TrackerSnapshot:
    """The tracker's most recent image size, stamp and result."""

    def __init__(self) -> None:
        self.image_size = (0, 0)
        self.stamp_nanoseconds = 0
        self._box: Box | None = None
        # None while the tracker's state is unknown, and empty while it has no track.
        self._track_id: str | None = None
        self._image_watchdog = Watchdog(IMAGE_TIMEOUT_SECONDS)
        self._box_watchdog = Watchdog(BOX_TIMEOUT_SECONDS)

    @property
    def has_target(self) -> bool:
        """Whether there is a track, even if its target is currently lost."""
        return bool(self._track_id)

    def get_resolution_fields(self) -> dict[str, int]:
        """Returns the image size as the 16-bit fields of the camera protocol's messages."""
        width, height = (min(length, 2**16 - 1) for length in self.image_size)
        return {"resolution_h": width, "resolution_v": height}

    def has_recent_image(self, now: float) -> bool:
        return all(self.image_size) and self._image_watchdog.is_fresh(now)

    def has_box(self, now: float) -> bool:
        return self._box is not None and all(self.image_size) and self._box_watchdog.is_fresh(now)

    def get_normalised_box(self, now: float) -> Box | None:
        """Returns the box in fractions of the image size, or None if it is lost or stale."""
        if self._box is None or not self.has_box(now):
            return None
        return self._box.scale_to_resolution(self.image_size, (1, 1))

    def add_tracking_result(
        self, stamp_nanoseconds: int, box: Box | None, track_id: str, now: float
    ) -> bool:
        """Stores one image's result. Returns whether it is the first of a newly selected target."""
        self.stamp_nanoseconds = stamp_nanoseconds
        self._image_watchdog.feed(now)
        self._box_watchdog.feed(now)
        self._box = box if box is not None and all(map(math.isfinite, box)) else None
        if box is None:
            return False
        previous_track_id, self._track_id = self._track_id, track_id
        # A track that began before this node started is not a new selection.
        return previous_track_id not in (None, track_id)

    def expect_selection(self) -> None:
        """Makes the next track count as new, even if no result has been received yet."""
        self._track_id = self._track_id or ""

    def clear_target(self) -> None:
        """Call it when the tracker is idle. After a restart, it reuses track ids from 1."""
        self._box, self._track_id = None, ""
