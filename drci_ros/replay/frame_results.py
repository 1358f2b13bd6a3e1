"""The tracker output that a subscriber has at each image, either recomputed or as recorded."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from drci_ros.bags.detections import DetectionIndex
from drci_ros.bags.tracker_inputs import (
    CameraInfoEvent,
    CandidatesEvent,
    FieldOfViewEvent,
    InitEvent,
    StopEvent,
)
from drci_ros.bags.tracker_states import TrackerStateLog
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.pipeline.bearings import CameraModelProvider
from drci_ros.pipeline.frame_history import MAX_STAMP_LEAD_NANOSECONDS
from drci_ros.pipeline.pipeline import (
    TrackingPipeline,
    TrackingReport,
)
from drci_ros.pipeline.selection_result import SelectionRequest
from drci_ros.pipeline.state import TrackingState
from drci_ros.pipeline.track_scaler import TrackScaler
from drci_ros.replay.input_frames import InputEvent, InputFrame
from drci_ros.tracking.result import Result

DROPPED_STATE = "dropped"
REJECTED_STATE = "rejected"
FRAME_STATES = (*(state.value for state in TrackingState), DROPPED_STATE, REJECTED_STATE)
RESULT_TIMEOUT_SECONDS = 0.5
# How long after the last InitEvent the frame history is still needed.
HISTORY_RETENTION_NANOSECONDS = MAX_STAMP_LEAD_NANOSECONDS + NANOSECONDS_PER_SECOND


class FrameResult(NamedTuple):
    """An unprocessed image repeats the previous `result`. `track_id` is 0 without a target."""

    input_frame: InputFrame
    result: Result | None = None
    track_id: int = 0
    label: str = ""

    @property
    def is_processed(self) -> bool:
        return not (self.input_frame.is_dropped or self.input_frame.fault)

    @property
    def state(self) -> str:
        """One of FRAME_STATES."""
        if self.is_processed:
            return TrackingState.from_result(self.result).value
        return DROPPED_STATE if self.input_frame.is_dropped else REJECTED_STATE


def track_frames(
    events: Iterable[InputEvent],
    pipeline: TrackingPipeline,
    camera_models: CameraModelProvider,
    last_init_time: int | None,
    on_frame: Callable[[InputFrame], None],
) -> Iterator[FrameResult]:
    """Yields each result when the next image arrives, because an InitEvent may still replace it.

    Args:
        last_init_time: See PlaybackEvents.
        on_frame: Called with each image before it is processed.
    """
    pending_frame: InputFrame | None = None
    report: TrackingReport | None = None
    scaler = TrackScaler(camera_models, pipeline)
    for event in events:
        if isinstance(event, CameraInfoEvent | FieldOfViewEvent):
            _add_lens_event(camera_models, event)
            continue
        if isinstance(event, InitEvent):
            request = SelectionRequest(event.selection, event.stamp, event.label)
            report = pipeline.select_target(request) or report
            continue
        if isinstance(event, CandidatesEvent):
            report = pipeline.add_candidates(event.candidates, event.stamp) or report
            continue
        if pending_frame:
            yield _build_frame_result(pending_frame, report)
        if isinstance(event, StopEvent):
            pipeline.stop_tracking()
            pending_frame = report = None
            continue
        pending_frame, image = event, event.image_record
        on_frame(event)
        if (
            last_init_time is None
            or image.log_time > last_init_time + HISTORY_RETENTION_NANOSECONDS
        ):
            pipeline.history.disable_retention()
        if event.frame and not event.is_dropped:
            scaler.scale_track(event.frame, image.stamp)
            report = pipeline.add_image(event.frame, image.stamp)
            scaler.add_report(report)
    if pending_frame:
        yield _build_frame_result(pending_frame, report)


def match_recorded_detections(
    events: Iterable[InputEvent], detections: DetectionIndex, states: TrackerStateLog
) -> Iterator[FrameResult]:
    """Repeats the last box while the target is lost, because the node publishes none then."""
    result, track_id, label = None, 0, ""
    # A restarted tracker reuses its ids, so the key includes the number of earlier stops.
    track_ids: dict[tuple[int, int], int] = {}
    stop_count = track_start_time = last_found_time = 0
    stop_times = states.find_stop_times()
    for input_frame in (event for event in events if isinstance(event, InputFrame)):
        image = input_frame.image_record
        detection = detections.find_detection(image.lookup_stamp, image.log_time)
        is_message_missing = detection is None and detections.has_message_per_frame
        if detection and detection.box:
            if result is None:
                track_start_time = image.log_time
            result = Result(detection.box, detection.score, True)
            track_id = track_ids.setdefault((stop_count, detection.track_id), len(track_ids) + 1)
            label, last_found_time = detection.label, image.log_time
        elif result and (
            # A dropped image must not end a track whose first state is logged late.
            bisect_right(stop_times, image.log_time) > bisect_right(stop_times, last_found_time)
            or (not is_message_missing and states.is_idle(image.log_time, track_start_time))
        ):
            result, track_id, label, stop_count = None, 0, "", stop_count + 1
        elif result and not is_message_missing:
            result = Result(result.box, 0.0, False)
        is_dropped = is_message_missing and bool(track_id)
        yield FrameResult(input_frame._replace(is_dropped=is_dropped), result, track_id, label)


def expire_stale_results(frame_results: Iterable[FrameResult]) -> Iterator[FrameResult]:
    """Clears `found` once no image has been processed for RESULT_TIMEOUT_SECONDS."""
    timeout_nanoseconds = RESULT_TIMEOUT_SECONDS * NANOSECONDS_PER_SECOND
    last_processed_time = 0
    for frame_result in frame_results:
        log_time = frame_result.input_frame.image_record.log_time
        if frame_result.is_processed:
            last_processed_time = log_time
        elif frame_result.result and log_time - last_processed_time > timeout_nanoseconds:
            frame_result = frame_result._replace(result=replace(frame_result.result, found=False))
        yield frame_result


def _add_lens_event(models: CameraModelProvider, event: CameraInfoEvent | FieldOfViewEvent) -> None:
    if isinstance(event, CameraInfoEvent):
        models.add_camera_info(event.info, event.stamp)
    else:
        models.reports.add_report(event.field_of_view, event.stamp)


def _build_frame_result(input_frame: InputFrame, report: TrackingReport | None) -> FrameResult:
    if not (report and report.result):
        return FrameResult(input_frame)
    return FrameResult(input_frame, report.result, report.track_id, report.label)
