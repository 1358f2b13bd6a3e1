"""Detects a frozen feed: a camera that repeats the same image.

`FrozenFrameDetector` compares sparse samples of the frame and of the target, once per frame. Each
consumer passes that comparison to a `FrozenFrameTimer` with its own timeout.

A lossy encoder refines a repeated image, and changes it at each keyframe. It also removes the noise
of a static live scene, so the two then differ only in their onset: no real motion stops within one
frame. Such an abrupt stop, and the still images after it, are called a stall.
"""

from collections import deque
from typing import NamedTuple

import cv2

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame, SamplingGrid
from drci_ros.tracking.motion_model import MAX_FRAME_GAP_SECONDS

SAMPLE_GRID_SIZE = (32, 24)
# The target's samples cover its box, with this margin in box sides.
TARGET_GRID_SIZE = (16, 16)
TARGET_MARGIN_BOX_SIDES = 0.25

# A difference is the mean absolute difference between two frames' samples, in gray levels.
# Above this difference of the whole frame, the target's samples are not needed.
MAX_QUIET_DIFFERENCE = 2.5

# The onset of a stall: the difference was steady, and then fell by a large factor.
ONSET_FRAME_COUNT = 3
MIN_MOTION_DIFFERENCE = 1.5
MIN_STEADY_RATIO = 0.6
MAX_ONSET_RATIO = 0.33
MAX_CONTINUED_RATIO = 0.5  # For the other region.

# The end of a stall: motion that no keyframe explains, or sensor noise after the refinement.
MAX_REFINEMENT_FRAME_COUNT = 20
MIN_NOISE_DIFFERENCE = 0.5
MIN_NOISY_FRAME_COUNT = 4
MIN_MOTION_PIXEL_DIFFERENCE = 25
MIN_MOVED_FRACTION = 0.04


class FrameComparison(NamedTuple):
    """The comparison of a frame with the previous one.

    Attributes:
        is_unchanged: Whether the resolution and all samples are identical.
        is_stalled: Whether motion stopped abruptly, and only compression artefacts changed since.
        elapsed_seconds: The time between the two frames, at most `MAX_FRAME_GAP_SECONDS`.
        checksum: The CRC-32 of all of the frame's pixels, if a timer has computed it.
    """

    is_unchanged: bool
    is_stalled: bool
    elapsed_seconds: float
    checksum: int | None = None


class SampleHistory:
    """The latest samples of one region, and the differences between its recent frames."""

    def __init__(self, samples: ImageArray) -> None:
        self.samples = samples
        self._differences = deque([0.0] * (ONSET_FRAME_COUNT + 1), maxlen=ONSET_FRAME_COUNT + 1)

    @property
    def difference(self) -> float:
        return self._differences[-1]

    def add_samples(self, samples: ImageArray) -> None:
        self._differences.append(cv2.norm(samples, self.samples, cv2.NORM_L1) / samples.size)
        self.samples = samples

    def has_stopped_abruptly(self) -> bool:
        *earlier, previous, latest = self._differences
        # The minimum ignores a keyframe, and the maximum ignores a single repeated frame.
        motion = min(previous, max(earlier))
        is_steady = previous > MIN_STEADY_RATIO * max(earlier)
        return is_steady and motion > MIN_MOTION_DIFFERENCE and latest < MAX_ONSET_RATIO * motion

    def is_still_moving(self) -> bool:
        *_, previous, latest = self._differences
        return latest > max(MIN_MOTION_DIFFERENCE, MAX_CONTINUED_RATIO * previous)


class FrozenFrameDetector:
    """Compares each frame with the previous one, at a cost independent of the resolution."""

    _target: SampleHistory | None
    _target_grid: SamplingGrid

    def __init__(self, frame: Frame, box: Box) -> None:
        self._reset(frame, box)

    def compare_frame(self, frame: Frame, box: Box, elapsed_seconds: float) -> FrameComparison:
        """`box` is the target's in the previous frame."""
        elapsed_seconds = min(elapsed_seconds, MAX_FRAME_GAP_SECONDS)
        if frame.size != self._size:
            self._reset(frame, box)
            return FrameComparison(False, False, elapsed_seconds)
        scene, target = self._scene, self._target
        scene.add_samples(frame.sample_luma(SAMPLE_GRID_SIZE))
        if scene.difference > MAX_QUIET_DIFFERENCE and not self._stall_samples:
            self._target = None
            return FrameComparison(False, False, elapsed_seconds)
        if target:
            target.add_samples(frame.resample_gray(self._target_grid, 0))
        is_unchanged = not scene.difference and not (target and target.difference)
        if target is None or not self._stall_samples:
            target = self._move_target_grid(frame, box)
        self._update_stall(scene, target)
        return FrameComparison(is_unchanged, bool(self._stall_samples), elapsed_seconds)

    def _reset(self, frame: Frame, box: Box) -> None:
        self._size = frame.size
        self._scene = SampleHistory(frame.sample_luma(SAMPLE_GRID_SIZE))
        self._target = None
        self._move_target_grid(frame, box)
        self._stall_samples: list[ImageArray] = []
        self._stall_frame_count = self._noisy_frame_count = 0

    def _move_target_grid(self, frame: Frame, box: Box) -> SampleHistory:
        """Centres the target's grid on `box`, unless it still covers most of it."""
        margin_x, margin_y = TARGET_MARGIN_BOX_SIDES * box.w, TARGET_MARGIN_BOX_SIDES * box.h
        left, top = box.x - margin_x, box.y - margin_y
        if self._target:
            grid = self._target_grid
            if abs(left - grid.x) < margin_x and abs(top - grid.y) < margin_y:
                return self._target
        step_x = (box.w + 2 * margin_x) / TARGET_GRID_SIZE[0]
        step_y = (box.h + 2 * margin_y) / TARGET_GRID_SIZE[1]
        self._target_grid = SamplingGrid(left, top, step_x, step_y, TARGET_GRID_SIZE)
        samples = frame.resample_gray(self._target_grid, 0)
        self._target = self._target or SampleHistory(samples)
        self._target.samples = samples
        return self._target

    def _update_stall(self, scene: SampleHistory, target: SampleHistory) -> None:
        if not self._stall_samples:
            has_stopped = scene.has_stopped_abruptly() or target.has_stopped_abruptly()
            if has_stopped and not (scene.is_still_moving() or target.is_still_moving()):
                self._stall_samples = [scene.samples, target.samples]
                self._stall_frame_count = self._noisy_frame_count = 0
            return
        self._stall_frame_count += 1
        is_refined = self._stall_frame_count > MAX_REFINEMENT_FRAME_COUNT
        is_noisy = is_refined and scene.difference > MIN_NOISE_DIFFERENCE
        self._noisy_frame_count = self._noisy_frame_count + 1 if is_noisy else 0
        has_moved = any(map(_has_moved, (scene.samples, target.samples), self._stall_samples))
        if has_moved or self._noisy_frame_count >= MIN_NOISY_FRAME_COUNT:
            self._stall_samples = []


class FrozenFrameTimer:
    """Measures how long the feed has been frozen.

    A small object can move between the samples. From two frames before the timeout, a checksum of
    all pixels must therefore be unchanged too, unless the feed has stalled.

    Attributes:
        frozen_seconds: The time since the image last changed.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._checksum: int | None = None
        self.frozen_seconds = 0.0

    @property
    def has_timed_out(self) -> bool:
        return self.frozen_seconds > self._timeout_seconds

    def reset(self) -> None:
        self.frozen_seconds, self._checksum = 0.0, None

    def update_duration(self, frame: Frame, comparison: FrameComparison) -> FrameComparison:
        """Updates `frozen_seconds`. Returns `comparison`, with the checksum if it was needed."""
        is_frozen, is_stalled, elapsed_seconds, checksum = comparison
        previous_checksum, self._checksum = self._checksum, None
        if is_stalled:
            is_frozen = True
        elif is_frozen and self.frozen_seconds + 2 * elapsed_seconds > self._timeout_seconds:
            if checksum is None:
                checksum = frame.compute_checksum()
                comparison = comparison._replace(checksum=checksum)
            self._checksum = checksum
            is_frozen = previous_checksum in (None, checksum)
        self.frozen_seconds = self.frozen_seconds + elapsed_seconds if is_frozen else 0.0
        return comparison


def _has_moved(samples: ImageArray, reference: ImageArray) -> bool:
    moved_count = int((cv2.absdiff(samples, reference) > MIN_MOTION_PIXEL_DIFFERENCE).sum())
    return moved_count > MIN_MOVED_FRACTION * samples.size
