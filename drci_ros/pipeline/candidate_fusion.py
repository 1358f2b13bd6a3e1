"""Relates a detector's candidates to the frames and to the track. See docs/detectors.md."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.boxes import Box, Point
from drci_ros.core.candidates import (
    DetectorCandidate,
    check_candidate_count,
    filter_valid_candidates,
    find_candidate_at,
)
from drci_ros.core.errors import BoxError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.pipeline.frame_history import (
    MAX_STAMP_LEAD_NANOSECONDS,
    STAMP_TOLERANCE_NANOSECONDS,
    FrameHistory,
    StampedFrame,
    sample_frames,
)
from drci_ros.tracking.box_corrector import BoxCorrector
from drci_ros.tracking.box_offsets import apply_offset
from drci_ros.tracking.motion_model import DEFAULT_FRAME_PERIOD_SECONDS
from drci_ros.tracking.result import Result
from drci_ros.tracking.tracker import Tracker

# A stamp that passed through a floating-point number still identifies its frame.
EXACT_STAMP_TOLERANCE_NANOSECONDS = NANOSECONDS_PER_SECOND // 1000
# A message describes the frames within this time of its own, for a click and for display.
MAX_MESSAGE_AGE_SECONDS = 0.5
MAX_STORED_MESSAGE_COUNT = 128
MAX_EARLY_MESSAGE_COUNT = 8

# Proposals. These limit the network's runs, however fast or late the detector is.
MIN_PROPOSAL_INTERVAL_SECONDS = 0.15
PROPOSAL_STEP_SECONDS = 0.2
MAX_PROPOSAL_FRAME_COUNT = 8


class CandidateMessage(NamedTuple):
    """The valid candidates of one frame.

    Attributes:
        stamp: The detector's; that of the newest frame if either is zero.
        seconds: The time of `stamp` on the clock of `CandidateFusion`.
        is_stamped: False if `stamp` is not the detector's.
    """

    candidates: list[DetectorCandidate]
    stamp: int
    seconds: float
    is_stamped: bool


class _TrackPoint(NamedTuple):
    """The tracker's uncorrected result for a frame, which has `frame_size`."""

    seconds: float
    result: Result
    frame_size: tuple[int, int]
    camera_size: tuple[int, int]
    magnification: float

    @property
    def box(self) -> Box:
        """In the camera's pixels."""
        return self.result.box.scale_to_resolution(self.frame_size, self.camera_size)


class CandidateFusion:
    """Stores recent candidates, corrects the track with them, and proposes them while it is lost.

    Its clock follows the stamps. It also advances when they are zero, repeat or go back.
    """

    def __init__(
        self, tracker: Tracker, history: FrameHistory, warn: Callable[[Fault], None]
    ) -> None:
        self._tracker = tracker
        self._history = history
        self._warn = warn
        self._max_age_seconds = history.max_age_nanoseconds / NANOSECONDS_PER_SECOND
        self._stamp = 0
        self._seconds = 0.0
        self._early_messages: deque[tuple[Sequence[DetectorCandidate], int]] = deque(
            maxlen=MAX_EARLY_MESSAGE_COUNT
        )
        self._messages: deque[CandidateMessage] = deque(maxlen=MAX_STORED_MESSAGE_COUNT)
        self._track_points: deque[_TrackPoint] = deque()
        self._first_point: _TrackPoint | None = None
        self._corrector: BoxCorrector | None = None
        self._proposal_seconds = -math.inf

    def advance_frame(self, stamp: int) -> list[CandidateMessage]:
        """Call it for each new frame. Returns the messages that were waiting for it."""
        if 0 < self._stamp < stamp:
            self._seconds += (stamp - self._stamp) / NANOSECONDS_PER_SECOND
        else:
            self._seconds += DEFAULT_FRAME_PERIOD_SECONDS
            if stamp < self._stamp:
                self._messages.clear()
                self._early_messages.clear()
        self._stamp = stamp
        if not self._early_messages:
            return []
        early_messages = list(self._early_messages)
        self._early_messages.clear()
        return [message for entry in early_messages if (message := self.add_message(*entry))]

    def add_message(
        self, candidates: Sequence[DetectorCandidate], stamp: int
    ) -> CandidateMessage | None:
        """Stores a message. Returns None if it is refused, or waits for its frame."""
        try:
            check_candidate_count(len(candidates))
        except BoxError as error:
            self._warn(build_refusal_fault(error))
            return None
        frames = self._history.frames
        if not frames or 0 < self._stamp < stamp <= self._stamp + MAX_STAMP_LEAD_NANOSECONDS:
            self._early_messages.append((candidates, stamp))
            return None
        if not (is_stamped := bool(stamp and self._stamp)):
            stamp = self._stamp
        age_seconds = (self._stamp - stamp) / NANOSECONDS_PER_SECOND
        if not 0 <= age_seconds <= self._max_age_seconds:
            relation = "older than" if age_seconds > 0 else "ahead of"
            detail = (
                f"ignored candidates: their stamp is {abs(age_seconds):.1f} s {relation} the "
                "newest image; the detector must copy its image's header, and reply within "
                "history_seconds"
            )
            self._warn(Fault(FaultCode.CANDIDATE_STAMP_NOT_IN_HISTORY, detail))
            return None
        size = self._history.get_frames_since(stamp)[0].size
        valid_candidates = filter_valid_candidates(candidates, size)
        if len(valid_candidates) < len(candidates):
            detail = (
                "ignored a candidate that is not finite, is smaller than a pixel, or has its "
                f"centre outside the {size[0]}x{size[1]} image; boxes must be in the image's pixels"
            )
            self._warn(Fault(FaultCode.CANDIDATE_INVALID, detail))
        message = CandidateMessage(valid_candidates, stamp, self._seconds - age_seconds, is_stamped)
        self._messages.append(message)
        return message

    def find_message(self, stamp: int) -> CandidateMessage | None:
        """Returns the message that is nearest to the frame with `stamp`, if any is near enough."""
        seconds = self._convert_to_seconds(stamp)
        message = min(
            reversed(self._messages), key=lambda item: abs(item.seconds - seconds), default=None
        )
        is_near = message and abs(message.seconds - seconds) <= MAX_MESSAGE_AGE_SECONDS
        return message if is_near else None

    def find_clicked_candidate(
        self, point: Point, stamp: int
    ) -> tuple[DetectorCandidate, int] | None:
        """Returns the smallest candidate that contains `point`, and the stamp of its frame."""
        if (message := self.find_message(stamp)) is None:
            return None
        best = find_candidate_at(point, message.candidates)
        return (best, message.stamp) if best else None

    def start_track(self, frames: Sequence[StampedFrame], results: Sequence[Result]) -> None:
        """Takes the results from the selection's frame to the newest, and their candidates."""
        self.stop_track()
        for stamped_frame, result in zip(frames, results, strict=True):
            self._track_points.append(point := self._build_track_point(stamped_frame, result))
            self._first_point = self._first_point or point
        for message in self._messages:
            self._correct_track(message)

    def stop_track(self) -> None:
        self._track_points.clear()
        self._first_point = self._corrector = None

    def add_result(self, result: Result) -> None:
        """Takes the tracker's result for the newest frame."""
        points = self._track_points
        points.append(self._build_track_point(self._history.frames[-1], result))
        while self._seconds - points[0].seconds > self._max_age_seconds and len(points) > 1:
            points.popleft()

    def apply_message(self, message: CandidateMessage) -> None:
        """Needs a track."""
        self._correct_track(message)
        if not self._track_points[-1].result.found:
            self._propose_candidates(message)

    def get_corrected_result(self) -> Result:
        """Returns the result for the newest frame. Needs a track."""
        _, result, (width, height), _, _ = self._track_points[-1]
        if self._corrector is None or self._first_point is None:
            return result
        correction = self._corrector.compute_correction(self._seconds - self._first_point.seconds)
        if correction is None:
            return result
        box = apply_offset(result.box, correction)
        x, y = box.centre
        x, y = min(max(x, 0.0), width), min(max(y, 0.0), height)
        return replace(result, box=Box.from_centre(x, y, min(box.w, width), min(box.h, height)))

    def _convert_to_seconds(self, stamp: int) -> float:
        age_nanoseconds = max(self._stamp - stamp, 0) if stamp else 0
        return self._seconds - age_nanoseconds / NANOSECONDS_PER_SECOND

    def _build_track_point(self, stamped_frame: StampedFrame, result: Result) -> _TrackPoint:
        return _TrackPoint(
            self._convert_to_seconds(stamped_frame.stamp),
            result,
            stamped_frame.frame.size,
            stamped_frame.size,
            stamped_frame.zoom.factor,
        )

    def _find_track_point(self, message: CandidateMessage) -> tuple[_TrackPoint, float]:
        """Returns the point nearest to `message`, and the time between them in nanoseconds."""
        point = min(self._track_points, key=lambda item: abs(item.seconds - message.seconds))
        return point, abs(point.seconds - message.seconds) * NANOSECONDS_PER_SECOND

    def _correct_track(self, message: CandidateMessage) -> None:
        first, (point, gap_nanoseconds) = self._first_point, self._find_track_point(message)
        if not (first and point.result.found and gap_nanoseconds < STAMP_TOLERANCE_NANOSECONDS):
            return
        _, _, w, h = first.box.scale_to_resolution(first.camera_size, point.camera_size)
        zoom_factor = point.magnification / first.magnification
        self._corrector = self._corrector or BoxCorrector()
        self._corrector.add_boxes(
            np.reshape([candidate.box for candidate in message.candidates], (-1, 4)),
            point.box,
            (w * zoom_factor, h * zoom_factor),
            point.seconds - first.seconds,
            self._compare_fit,
            is_position_valid=(
                message.is_stamped and gap_nanoseconds <= EXACT_STAMP_TOLERANCE_NANOSECONDS
            ),
        )

    def _compare_fit(self, offset: FloatArray, reference_offset: FloatArray) -> float:
        """See `FitComparison`. It uses the newest frame, which has the full resolution."""
        frame, result = self._history.frames[-1].frame, self._track_points[-1].result
        if not result.found:
            return 0.0
        reference_error, error = (
            self._tracker.compute_fit_error(frame, apply_offset(result.box, item))
            for item in (reference_offset, offset)
        )
        return reference_error - error

    def _propose_candidates(self, message: CandidateMessage) -> None:
        if (
            not message.candidates
            or self._seconds - self._proposal_seconds < MIN_PROPOSAL_INTERVAL_SECONDS
            # The target had its own box in that frame, and the other candidates are not it.
            or self._find_track_point(message)[0].result.found
        ):
            return
        self._proposal_seconds = self._seconds
        step_count = math.ceil((self._seconds - message.seconds) / PROPOSAL_STEP_SECONDS)
        frames = sample_frames(
            self._history.get_frames_since(message.stamp),
            min(step_count + 1, MAX_PROPOSAL_FRAME_COUNT),
        )
        sizes = frames[0].size, frames[-1].size
        boxes = [candidate.box.scale_to_resolution(*sizes) for candidate in message.candidates]
        self._tracker.propose_boxes([entry.frame for entry in frames], boxes)
        for entry in frames[:-1]:
            entry.frame.release_decoded_pixels()


def build_refusal_fault(error: BoxError) -> Fault:
    return Fault(error.code, f"ignored candidates: {error}")
