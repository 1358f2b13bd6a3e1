"""Converts a ground station's tracking commands to target selections."""

from typing import NamedTuple, Protocol

from drci_ros.core.boxes import (
    TargetSelection,
    clip_box_to_image,
    validate_box,
    validate_point,
    validate_point_in_image,
)
from drci_ros.core.errors import BoxError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import Watchdog
from drci_ros.mavlink.commands import MavlinkCommand
from drci_ros.mavlink.tracker_snapshot import TrackerSnapshot
from drci_ros.vehicle.dialect import WarnCallback, mav

DUPLICATE_WINDOW_SECONDS = 5.0
MAX_SELECTION_QUEUE_DELAY_SECONDS = 0.5


class TrackerControls(Protocol):
    """Each method returns False if the tracker is not running."""

    def select_target(self, selection: TargetSelection, stamp_nanoseconds: int, /) -> bool: ...

    def stop_tracking(self) -> bool: ...


class _HandledCommand(NamedTuple):
    command: MavlinkCommand
    result: int


class TrackingCommandHandler:
    """Forwards a ground station's tracking commands to the tracker, and returns a MAV_RESULT."""

    def __init__(
        self,
        snapshot: TrackerSnapshot,
        tracker: TrackerControls,
        downlink_delay_seconds: float,
        warn: WarnCallback,
    ) -> None:
        self._snapshot = snapshot
        self._tracker = tracker
        self._warn = warn
        self.downlink_delay_seconds = downlink_delay_seconds
        self._last_handled: _HandledCommand | None = None
        self._duplicate_watchdog = Watchdog(DUPLICATE_WINDOW_SECONDS)
        self._was_stopped = False

    def start_tracking(
        self, command: MavlinkCommand, queue_delay_seconds: float, now: float
    ) -> int:
        """A retransmission gets the original result, and does not restart the track."""
        last = self._last_handled
        if last and self._is_retransmission(command, last.command, now):
            return last.result
        result = self._forward_selection(command, queue_delay_seconds, now)
        if result in (mav.MAV_RESULT_ACCEPTED, mav.MAV_RESULT_FAILED):
            self._last_handled, self._was_stopped = _HandledCommand(command, result), False
            self._duplicate_watchdog.feed(now)
        return result

    def stop_tracking(self) -> int:
        self._was_stopped = True
        if not self._tracker.stop_tracking():
            detail = "cannot stop tracking: the tracker is not running"
            self._warn(Fault(FaultCode.TRACKER_STOP_FAILED, detail))
            return int(mav.MAV_RESULT_TEMPORARILY_REJECTED)
        return int(mav.MAV_RESULT_ACCEPTED)

    def _is_retransmission(
        self, command: MavlinkCommand, previous: MavlinkCommand, now: float
    ) -> bool:
        return (
            command.is_duplicate_of(previous)
            and self._duplicate_watchdog.is_fresh(now)
            and (command.is_marked_as_retry or not self._was_stopped)
        )

    def _forward_selection(
        self, command: MavlinkCommand, queue_delay_seconds: float, now: float
    ) -> int:
        snapshot = self._snapshot
        if queue_delay_seconds > MAX_SELECTION_QUEUE_DELAY_SECONDS:
            detail = f"it arrived while this node was stalled for {queue_delay_seconds:.1f} s"
            fault = Fault(FaultCode.SELECTION_EXPIRED, detail)
            return self._reject_selection(mav.MAV_RESULT_FAILED, fault)
        if not snapshot.has_recent_image(now):
            fault = Fault(FaultCode.TRACKER_HAS_NO_IMAGES, "the tracker has no images")
            return self._reject_selection(mav.MAV_RESULT_TEMPORARILY_REJECTED, fault)
        try:
            selection = _parse_selection(command, snapshot.image_size)
        except BoxError as error:
            fault = Fault(error.code, str(error), command.command_id)
            return self._reject_selection(mav.MAV_RESULT_DENIED, fault)
        # A zero stamp selects the newest image, so a delayed stamp must stay above zero.
        newest_stamp = snapshot.stamp_nanoseconds
        stamp = newest_stamp and max(newest_stamp - round(self.downlink_delay_seconds * 1e9), 1)
        if not self._tracker.select_target(selection, stamp):
            fault = Fault(FaultCode.TRACKER_NOT_RUNNING, "the tracker is not running")
            return self._reject_selection(mav.MAV_RESULT_TEMPORARILY_REJECTED, fault)
        snapshot.expect_selection()
        return int(mav.MAV_RESULT_ACCEPTED)

    def _reject_selection(self, result: int, reason: Fault) -> int:
        self._warn(reason.replace_detail(f"rejected a selection: {reason}"))
        return result


def _parse_selection(command: MavlinkCommand, image_size: tuple[int, int]) -> TargetSelection:
    """Converts the command's normalised coordinates to pixels. Raises BoxError."""
    pairs = zip(command.parameters, image_size * 2, strict=False)
    x1, y1, x2, y2 = (fraction * length for fraction, length in pairs)
    if command.command_id == mav.MAV_CMD_CAMERA_TRACK_POINT:
        return validate_point_in_image(validate_point((x1, y1)), image_size)
    # The operator may drag the rectangle in any direction.
    box = validate_box((min(x1, x2), min(y1, y2), abs(x2 - x1), abs(y2 - y1)))
    return clip_box_to_image(box, image_size)
