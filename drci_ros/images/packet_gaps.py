"""Detects lost video packets that a decoder would conceal instead of reporting."""

from collections import deque
from itertools import pairwise

from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.packet_headers import SequenceParameters, parse_frame_num
from drci_ros.images.packets import NalKind, NalUnit

STAMP_WINDOW_SIZE = 32
# B-frames move stamps back by at most this many frame intervals.
MAX_REORDER_FRAME_COUNT = 16
# Stamps that are arrival times underestimate the frame interval during a burst.
MIN_FRAME_INTERVAL_NANOSECONDS = NANOSECONDS_PER_SECOND // 60
# Assumed, in frames, until two IDR frames have arrived.
MIN_IDR_INTERVAL = 8


class GapDetector:
    """Checks that each frame continues the stream since the keyframe at which decoding started.

    A loss shows as a step in H.264's `frame_num`, or as a missing reference in the H.265 decoder.
    Both miss a loss after which the frame counter has the expected value again, because it wrapped
    or an IDR frame reset it. A stamp gap counts as a loss only if it is long enough for that, so
    that jitter and a camera's dropped frames do not interrupt decoding.
    """

    def __init__(self) -> None:
        self._stamps: deque[int] = deque(maxlen=STAMP_WINDOW_SIZE)
        self._reference_frame_num: int | None = None
        self._frames_since_idr: int | None = None
        self._idr_interval = 0

    def add_frame(
        self, first_slice: NalUnit, sequence: SequenceParameters, stamp: int
    ) -> str | None:
        """Returns why packets before this frame count as lost, or None."""
        frame_num = parse_frame_num(first_slice, sequence) if sequence.frame_num_bit_count else None
        gap_reason = None
        if _is_idr_slice(first_slice, sequence):
            self._idr_interval, self._frames_since_idr = self._frames_since_idr or 0, 0
            if self._stamps and stamp < self._stamps[-1]:
                self._stamps.clear()
        else:
            gap_reason = self._check_frame_num(frame_num, sequence) or self._check_stamp(
                stamp, self._compute_min_undetected_loss(frame_num, sequence)
            )
        if self._frames_since_idr is not None:
            self._frames_since_idr += 1
        if frame_num is not None and first_slice.header[0] & 0x60:  # nal_ref_idc
            self._reference_frame_num = frame_num
        self._stamps.append(stamp)
        return gap_reason

    def _check_frame_num(self, frame_num: int | None, sequence: SequenceParameters) -> str | None:
        if frame_num is None or self._reference_frame_num is None:
            return None
        step = (frame_num - self._reference_frame_num) % 2**sequence.frame_num_bit_count
        # The second field of a frame repeats the number of the first.
        if step == 1 or (step == 0 and sequence.has_fields):
            return None
        return f"frame_num went from {self._reference_frame_num} to {frame_num}"

    def _compute_min_undetected_loss(
        self, frame_num: int | None, sequence: SequenceParameters
    ) -> int:
        """Returns the smallest count of lost frames that leaves the frame counter as expected."""
        frames_since_idr = self._frames_since_idr or 0
        idr_interval = max(self._idr_interval or MIN_IDR_INTERVAL, frames_since_idr)
        if frame_num is None:
            return idr_interval
        counter_period: int = 2**sequence.frame_num_bit_count
        if frames_since_idr > self._idr_interval:
            return min(counter_period, idr_interval)
        return min(counter_period, idr_interval - frames_since_idr + (frame_num or counter_period))

    def _check_stamp(self, stamp: int, min_lost_count: int) -> str | None:
        if len(self._stamps) < 2:
            return None
        newest_stamp = max(self._stamps)
        mean_interval = (newest_stamp - min(self._stamps)) / (len(self._stamps) - 1)
        frame_interval = max(mean_interval, MIN_FRAME_INTERVAL_NANOSECONDS)
        step = stamp - newest_stamp
        if -MAX_REORDER_FRAME_COUNT * frame_interval <= step <= 1.5 * frame_interval:
            return None
        # B-frames lengthen some normal steps, and shorten the step across a loss.
        reordering = max(0, *(previous - current for previous, current in pairwise(self._stamps)))
        threshold = (min_lost_count + 0.5) * frame_interval - 3 * reordering
        if 0 < step <= max(threshold, 2 * frame_interval + 2 * reordering if reordering else 0):
            return None
        return f"the stamp changed by {step / NANOSECONDS_PER_SECOND:+.3f} s"


def _is_idr_slice(unit: NalUnit, sequence: SequenceParameters) -> bool:
    h265_cra_type = 21
    is_cra = not sequence.frame_num_bit_count and unit.header[0] >> 1 == h265_cra_type
    return unit.kind is NalKind.KEYFRAME_SLICE and not is_cra
