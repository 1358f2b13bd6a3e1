"""Takes images, boxes, clicks and candidates in any order, and produces one report per image."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from drci_ros.core.boxes import (
    Point,
    TargetSelection,
    validate_box,
    validate_point,
)
from drci_ros.core.candidates import DetectorCandidate, find_candidate_at
from drci_ros.core.errors import BoxError, DrciError, ModelError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.frame import Frame
from drci_ros.pipeline.candidate_fusion import CandidateFusion, CandidateMessage
from drci_ros.pipeline.catch_up import (
    extend_frames,
    find_frames,
    restrict_to_image,
    track_selection,
    update_tracker,
)
from drci_ros.pipeline.frame_history import MAX_STAMP_LEAD_NANOSECONDS, FrameHistory, StampedFrame
from drci_ros.pipeline.selection_result import SelectionRequest, SelectionResult, SelectionSource
from drci_ros.pipeline.settings import CandidateSettings, HistorySettings
from drci_ros.pipeline.state import StatusReason, TrackerStatus, TrackingState
from drci_ros.tracking.frozen_frame_detector import FrozenFrameTimer
from drci_ros.tracking.result import Result
from drci_ros.tracking.tracker import Tracker
from drci_ros.tracking.zoom import IMAGE_CENTRE, NO_ZOOM, Zoom

# Target selection.
REPLACED_CAUSE = FaultCode.SELECTION_REPLACED, "a newer selection replaced it"
STOPPED_CAUSE = FaultCode.TRACKING_STOPPED, "tracking was stopped"

# A report marks the feed as frozen after this duration, long before the tracker loses the target.
FROZEN_FEED_THRESHOLD_SECONDS = 0.08


@dataclass(frozen=True)
class TrackingReport:
    """The pipeline's output for one image.

    Attributes:
        result: None while there is no target.
        frozen_seconds: How long the feed has repeated this image, since this track first found the
            target in it. 0 if the image has changed, or if the target has not been found in it.
    """

    stamped_frame: StampedFrame
    result: Result | None
    track_id: int
    label: str
    frozen_seconds: float = 0.0

    @property
    def is_feed_frozen(self) -> bool:
        return self.frozen_seconds > FROZEN_FEED_THRESHOLD_SECONDS


class ShownImage(NamedTuple):
    """What an operator saw when selecting. The pipeline may no longer have any of it.

    Attributes:
        frames: The shown frame, and later ones that bridge the gap to the frame history.
        candidate_frames: From the frame in which `candidates` were detected to the shown frame.
    """

    frames: Sequence[StampedFrame] = ()
    candidates: Sequence[DetectorCandidate] = ()
    candidate_frames: Sequence[StampedFrame] = ()


NO_SHOWN_IMAGE = ShownImage()


class TrackingPipeline:
    """Drives a `Tracker`. It reads no clock, so the same input always gives the same output.

    Args:
        warn: Called with a fault whenever an input is rejected or irregular.
        on_selection_result: Called once for each selection, when it is accepted or refused.
    """

    def __init__(
        self,
        tracker: Tracker,
        settings: HistorySettings,
        warn: Callable[[Fault], None],
        on_selection_result: Callable[[SelectionResult], None] = lambda _: None,
        candidate_settings: CandidateSettings = CandidateSettings(),  # noqa: B008
    ) -> None:
        self.history = FrameHistory(settings)
        self._tracker = tracker
        self._warn = warn
        self._on_selection_result = on_selection_result
        self._fusion = CandidateFusion(tracker, self.history, warn)
        self._auto_start_class = candidate_settings.auto_start_class.strip()
        self._zoom = NO_ZOOM
        self._is_stopped = False
        self._precedes_first_image = False
        self._frozen_timer = FrozenFrameTimer(FROZEN_FEED_THRESHOLD_SECONDS)
        self._pending_request: SelectionRequest | None = None
        self._result: Result | None = None
        self._track_id = 0
        self._label = ""

    @property
    def state(self) -> TrackingState:
        return TrackingState.from_result(self._result)

    def get_status(self) -> TrackerStatus:
        """Never reports NO_IMAGES after the first image, because that needs a clock."""
        if not self.history.frames:
            reason = StatusReason.NO_IMAGES
        elif self._pending_request is not None:
            reason = StatusReason.SELECTION_PENDING
        elif self._result is None:
            reason = StatusReason.STOPPED if self._is_stopped else StatusReason.NO_TARGET
        elif self._frozen_timer.frozen_seconds > FROZEN_FEED_THRESHOLD_SECONDS:
            reason = StatusReason.FROZEN_FEED
        else:
            reason = StatusReason.TARGET_FOUND if self._result.found else StatusReason.TARGET_LOST
        return TrackerStatus(self.state, reason, self._track_id if self._result else 0)

    def add_image(
        self,
        frame: Frame,
        stamp: int,
        header: Any = None,
        on_report: Callable[[TrackingReport], None] = lambda _: None,
    ) -> TrackingReport:
        """Tracks the target in `frame`, and returns the report.

        Args:
            stamp: The capture time in nanoseconds; 0 if it is unknown.
            on_report: Receives the report with less latency, before the history is maintained.
        """
        self._process_frame(StampedFrame(frame, stamp, header, frame.size, self._zoom))
        on_report(report := self._build_report())
        self.history.enforce_limits()
        return report

    def select_target(
        self, request: SelectionRequest, shown: ShownImage = NO_SHOWN_IMAGE
    ) -> TrackingReport | None:
        """Selects a target in the `shown` frame, or else in the frame with the request's stamp.

        Returns the report for the newest frame, or None if `request` is rejected or waits for its
        frame. The current target is kept until the new track starts.
        """
        frames, selection = self.history.frames, request.selection
        try:
            validate_selection = validate_point if isinstance(selection, Point) else validate_box
            request = request._replace(selection=validate_selection(selection))
            # After a pause in the images, only the next image shows whether the clocks agree.
            if not frames or (0 < frames[-1].stamp < request.stamp and not shown.frames):
                if frames:
                    restrict_to_image(request.selection, frames[-1].size)
                self._cancel_pending_request(*REPLACED_CAUSE)
                self._pending_request, self._precedes_first_image = request, not frames
                return None
        except BoxError as error:
            self._report_rejection(request, error)
            return None
        return self._build_report() if self._start_track(request, shown) else None

    def add_candidates(
        self, candidates: Sequence[DetectorCandidate], stamp: int
    ) -> TrackingReport | None:
        """Takes a detector's boxes for the frame with `stamp`, which may be past or future.

        Returns the report for the newest frame if a track started, and otherwise None. Corrections
        take effect from the next image.
        """
        message = self._fusion.add_message(candidates, stamp)
        return self._build_report() if message and self._apply_message(message) else None

    def get_candidates(self) -> list[DetectorCandidate]:
        """Returns the latest candidates, unless they are too old for the newest frame."""
        message = self._fusion.find_message(stamp=0)
        return message.candidates if message else []

    def find_candidate_frames(self) -> list[StampedFrame]:
        """Returns the frames from that of `get_candidates` to the newest; empty if it is gone."""
        if message := self._fusion.find_message(stamp=0):
            with suppress(BoxError):
                return find_frames(self.history, message.stamp)
        return []

    def apply_zoom(
        self, factor: float, principal_point: tuple[float, float] = IMAGE_CENTRE
    ) -> None:
        """Scales the track, before the next image, to that image's field of view.

        Args:
            factor: The next image's focal length divided by the previous image's. Calls between
                two images multiply.
            principal_point: As fractions of the image's width and height.

        Raises:
            ValueError: If `factor` is not positive and finite.
        """
        if not 0 < factor < math.inf:
            raise ValueError(f"the zoom factor is {factor}; expected a positive, finite number")
        self._zoom = Zoom(self._zoom.factor * factor, principal_point)

    def stop_tracking(self) -> None:
        """Ends the track, discards any pending selection, and prevents an automatic start."""
        self._fusion.stop_track()
        self._result, self._is_stopped = None, True
        self._cancel_pending_request(*STOPPED_CAUSE)
        self._frozen_timer.reset()

    def _process_frame(self, current: StampedFrame) -> None:
        previous = self.history.frames[-1] if self.history.frames else None
        if previous:
            self._report_discontinuities(previous, current)
        self.history.add_frame(current)
        messages = self._fusion.advance_frame(current.stamp)
        if self._pending_request and self._start_pending_request(self._pending_request, previous):
            return
        if previous and self._result is not None:
            was_found = self._result.found
            self._result = update_tracker(self._tracker, previous, current)
            self._fusion.add_result(self._result)
            self._update_frozen_duration(current.frame, was_found)
        for message in messages:
            self._apply_message(message)

    def _start_pending_request(
        self, request: SelectionRequest, previous: StampedFrame | None
    ) -> bool:
        """Returns whether `request` started a track. It may also be rejected, or still wait."""
        stamp = self.history.frames[-1].stamp
        is_stamp_constant = not stamp or (previous is not None and stamp == previous.stamp)
        if is_stamp_constant and request.stamp > stamp:
            request = request._replace(stamp=0)
        if 0 < request.stamp - stamp <= MAX_STAMP_LEAD_NANOSECONDS:
            return False
        self._pending_request = None
        return self._start_track(request, is_before_images=self._precedes_first_image)

    def _apply_message(self, message: CandidateMessage) -> bool:
        """Returns whether `message` started a track."""
        if self._result is not None:
            self._fusion.apply_message(message)
            return False
        if not self._auto_start_class or self._is_stopped or self._pending_request:
            return False
        candidates = [item for item in message.candidates if item.label == self._auto_start_class]
        if not candidates:
            return False
        box, _, label = max(candidates, key=lambda item: item.score)
        return self._start_track(
            SelectionRequest(box, message.stamp, label, source=SelectionSource.AUTOMATIC)
        )

    def _update_frozen_duration(self, frame: Frame, was_found: bool) -> None:
        """Reuses the tracker's comparison. The timer starts only at a frame with a found target."""
        comparison = self._tracker.frame_comparison
        if comparison is not None and (was_found or self._frozen_timer.frozen_seconds):
            self._frozen_timer.update_duration(frame, comparison)
        else:
            self._frozen_timer.reset()

    def _build_report(self) -> TrackingReport:
        frozen_seconds = self._frozen_timer.frozen_seconds
        result = self._result and self._fusion.get_corrected_result()
        return TrackingReport(
            self.history.frames[-1], result, self._track_id, self._label, frozen_seconds
        )

    def _start_track(
        self,
        request: SelectionRequest,
        shown: ShownImage = NO_SHOWN_IMAGE,
        is_before_images: bool = False,
    ) -> bool:
        """Returns False, and keeps the current target, if `request` is rejected."""
        try:
            frames = extend_frames(self.history, shown.frames) or find_frames(
                self.history, request.stamp, is_before_images
            )
            box_request = self._track_clicked_candidate(request, frames[0], shown)
            if box_request is None:
                self._track_selection(request.selection, frames)
        except (BoxError, ModelError) as error:  # The click model is loaded at the first click.
            self._report_rejection(request, error)
            return False
        self._track_id += 1
        self._label = (box_request or request).label
        self._frozen_timer.reset()
        self._cancel_pending_request(*REPLACED_CAUSE)
        # A replay does not know which candidates were shown, so it needs the resolved box.
        reported_request = box_request if box_request and shown.frames else request
        self._on_selection_result(SelectionResult(reported_request, self._track_id))
        return True

    def _track_clicked_candidate(
        self, request: SelectionRequest, clicked_frame: StampedFrame, shown: ShownImage
    ) -> SelectionRequest | None:
        """Returns a request for its box, or None unless `request` clicks on a usable candidate."""
        if not isinstance(point := request.selection, Point):
            return None
        restrict_to_image(point, clicked_frame.size)
        try:
            # The box is exact only in the candidate's own frame.
            if candidate := find_candidate_at(point, shown.candidates):
                frames = extend_frames(self.history, [*shown.candidate_frames[:-1], *shown.frames])
            elif clicked := self._fusion.find_clicked_candidate(point, clicked_frame.stamp):
                candidate, stamp = clicked
                frames = find_frames(self.history, stamp)
            else:
                return None
            self._track_selection(candidate.box, frames)
        except BoxError:
            return None
        label = request.label or candidate.label
        return request._replace(selection=candidate.box, stamp=frames[0].stamp, label=label)

    def _track_selection(self, selection: TargetSelection, frames: list[StampedFrame]) -> None:
        results = track_selection(self._tracker, selection, frames)
        self._result = results[-1]
        self._fusion.start_track(frames, results)

    def _cancel_pending_request(self, code: FaultCode, cause: str) -> None:
        request, self._pending_request = self._pending_request, None
        if request is not None:
            fault = Fault(code, f"ignored a {request.input_type}: {cause} before its frame arrived")
            self._on_selection_result(SelectionResult(request, fault=fault))

    def _report_rejection(self, request: SelectionRequest, error: DrciError) -> None:
        code = FaultCode.MODEL_LOAD_FAILED if isinstance(error, ModelError) else error.code
        fault = Fault(code, f"ignored a {request.input_type}: {error}", request.input_type)
        self._warn(fault)
        self._on_selection_result(SelectionResult(request, fault=fault))

    def _report_discontinuities(self, previous: StampedFrame, current: StampedFrame) -> None:
        """Warns about a change of resolution, and about stamps that do not increase."""
        if current.size != previous.size:
            detail = "the resolution changed from {}x{} to {}x{}; any target is scaled with it"
            detail = detail.format(*previous.size, *current.size)
            self._warn(Fault(FaultCode.RESOLUTION_CHANGED, detail))
        if current.stamp < previous.stamp:
            jump_seconds = (previous.stamp - current.stamp) / NANOSECONDS_PER_SECOND
            detail = f"image stamps went back by {jump_seconds:.3g} s; the frame history restarts"
            self._warn(Fault(FaultCode.IMAGE_STAMP_DECREASED, detail))
        elif current.stamp == previous.stamp:
            symptom = "repeat" if current.stamp else "are zero"
            code = FaultCode.IMAGE_STAMP_REPEATED if current.stamp else FaultCode.IMAGE_STAMP_ZERO
            detail = f"image stamps {symptom}, so a late box cannot start on its own frame"
            self._warn(Fault(code, detail))
