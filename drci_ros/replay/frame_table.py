"""Stores a replay's results as columns, at about 100 bytes per frame."""

from array import array
from typing import NamedTuple

import numpy as np

from drci_ros.bags.image_record import ImageRecord
from drci_ros.bags.video_decoding import SKIPPED_FRAME_CODES
from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.evaluation.runs import TrackingRun
from drci_ros.pipeline.state import TrackingState
from drci_ros.replay.frame_results import DROPPED_STATE, FRAME_STATES, REJECTED_STATE, FrameResult
from drci_ros.replay.ground_truth import ABSENT_BOX, GroundTruth

CLOCK_STEP_THRESHOLD_SECONDS = 60


class FrameTable(NamedTuple):
    """One row for each image that was played. Each property is a column too.

    Attributes:
        log_times: When the recorder received the image, in nanoseconds.
        stamps: The images' own stamps, in nanoseconds; 0 if there is none.
        elapsed_seconds: The log time, relative to the bag's first image.
        state_indices: Indices into FRAME_STATES.
        track_ids: 0 while there is no target.
        ground_truth: Boxes; NaN if the target is absent or the image has no label.
        is_undecodable: Whether the image is a video frame between a gap and the next keyframe.
    """

    frame_indices: IntegerArray
    log_times: IntegerArray
    stamps: IntegerArray
    elapsed_seconds: FloatArray
    state_indices: IntegerArray
    track_ids: IntegerArray
    is_labelled: IntegerArray
    run: TrackingRun
    ground_truth: FloatArray
    is_undecodable: IntegerArray

    @property
    def has_target(self) -> IntegerArray:
        return self.track_ids > 0

    @property
    def is_skipped(self) -> IntegerArray:
        return self.is_in_state(DROPPED_STATE) | self.is_in_state(REJECTED_STATE)

    @property
    def is_lost(self) -> IntegerArray:
        """Whether the target was lost in the last processed image."""
        row_indices = np.arange(len(self.state_indices))
        last_processed_indices = np.maximum.accumulate(np.where(self.is_skipped, 0, row_indices))
        return self.is_in_state(TrackingState.LOST.value)[last_processed_indices]

    @property
    def is_stale(self) -> IntegerArray:
        """Whether the last processed image had a box, which has since timed out."""
        return self.has_target & ~self.run.found & ~self.is_lost

    @property
    def has_clock_step(self) -> IntegerArray:
        """Whether the recorder's clock was set, or the recording paused, after the image."""
        periods = np.diff(self.elapsed_seconds, append=self.elapsed_seconds[-1])
        return (periods < -CLOCK_STEP_THRESHOLD_SECONDS) | (periods > CLOCK_STEP_THRESHOLD_SECONDS)

    @property
    def duration_seconds(self) -> FloatArray:
        """The time until the next image; the median period at a clock step and in the last row."""
        periods = np.diff(self.elapsed_seconds).clip(min=0)
        median_period = np.median(periods) if len(periods) else 0
        return np.where(self.has_clock_step, median_period, np.append(periods, median_period))

    def is_in_state(self, state: str) -> IntegerArray:
        mask: IntegerArray = self.state_indices == FRAME_STATES.index(state)
        return mask


class FrameTableBuilder:
    def __init__(self) -> None:
        self._integer_rows = array("q")
        self._float_rows = array("d")

    def add_result(self, frame_result: FrameResult) -> None:
        image, result = frame_result.input_frame.image_record, frame_result.result
        self._integer_rows.extend(
            (
                image.frame_index,
                image.log_time,
                image.stamp,
                FRAME_STATES.index(frame_result.state),
                frame_result.track_id,
                bool(result and result.found),
                bool(image.fault and image.fault.code in SKIPPED_FRAME_CODES),
            )
        )
        self._float_rows.extend((*result.box, result.score) if result else (*ABSENT_BOX, np.nan))

    def build_table(self, first_log_time: int, ground_truth: GroundTruth | None) -> FrameTable:
        integer_columns = np.reshape(self._integer_rows, (-1, 7)).T
        frame_indices, log_times, stamps, state_indices, track_ids, found = integer_columns[:6]
        boxes, scores = np.split(np.reshape(self._float_rows, (-1, 5)), [4], axis=1)
        is_labelled = np.zeros(len(boxes), bool)
        ground_truth_boxes = np.full_like(boxes, np.nan)
        if ground_truth:
            rows = zip(frame_indices, log_times, stamps, strict=True)
            for row_index, (frame_index, log_time, stamp) in enumerate(rows):
                image = ImageRecord(int(frame_index), int(log_time), int(stamp), None)
                if box := ground_truth.get_box(image):
                    is_labelled[row_index], ground_truth_boxes[row_index] = True, box
        return FrameTable(
            frame_indices,
            log_times,
            stamps,
            (log_times - first_log_time) / NANOSECONDS_PER_SECOND,
            state_indices,
            track_ids,
            is_labelled,
            TrackingRun(boxes, scores[:, 0], found > 0, np.full(len(boxes), np.nan)),
            ground_truth_boxes,
            integer_columns[6] > 0,
        )
