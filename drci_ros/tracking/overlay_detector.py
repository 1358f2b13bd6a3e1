"""Detects graphics that are burnt into the video near the target.

A crosshair in the template would capture the track, because it matches perfectly in every frame.
An overlay is a thin, high-contrast structure whose pixels stay constant while those on both of its
sides change. A target that a gimbal holds still is constant too, but it is not thin.
"""

import math
from functools import cached_property

import cv2
import numpy as np

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame, SamplingGrid
from drci_ros.tracking.static_overlay import (
    MAX_TARGET_SIDE_SAMPLES,
    InpaintedFrame,
    StaticOverlay,
    build_pixel_grid,
    compute_changed_mask,
    convert_to_luma,
    do_grids_overlap,
    sample_bgra,
)

# The reference region. Its samples are at pixel centres, so an overlay's are not interpolated.
MAX_FRAME_WIDTH_SAMPLES = 1280
REGION_MARGIN_SAMPLES = 16
MAX_REGION_SIDE_SAMPLES = 96
MIN_REGION_WIDTH_FRACTION = 0.07  # Of the frame; enough for a typical crosshair.

# Schedule. An overlay in the initial template must be detected before the target has left it.
INITIAL_CHECK_FRAME_COUNT = 5
CHECK_INTERVAL_FRAMES = 6
MAX_REFERENCE_CHECK_COUNT = 12

# Overlay pixels, in 8-bit levels.
MAX_CONSTANT_DIFFERENCE = 14
MIN_RIDGE_CONTRAST = 40
RIDGE_KERNEL = np.ones((7, 7), np.uint8)  # An overlay's lines are narrower than this.
# Graphics are drawn in black, or with at least one colour channel near its maximum.
MAX_BLACK_LEVEL = 30
MIN_BRIGHT_LEVEL = 200

# Connected components of those pixels.
GROUPING_KERNEL = np.ones((3, 9), np.uint8)  # Joins the characters of a word.
MIN_LENGTH_SAMPLES = 12
MIN_ENCLOSED_FRACTION = 0.25  # Of the pixels, with changed pixels on both sides.
# A natural edge can be constant by chance in a few checks. Until this many checks, the mean
# difference from the reference must also be small.
MIN_TRUSTED_CHECK_COUNT = 5
MAX_MEAN_DIFFERENCE = 4.5
MAX_LUMA_DEVIATION = 8  # The median deviation from the median.
# A component with this fraction inside the box may be a part of a centred target, such as a torso.
# It must be a two-dimensional line drawing with a more uniform colour.
MIN_INNER_FRACTION = 0.8
MAX_INNER_FILL_FRACTION = 0.35  # Of its bounding rectangle.
MAX_INNER_LUMA_DEVIATION = 3
MIN_GROWTH_RATIO = 1.15  # Of the area, for a detection to replace an overlapping one.


class RegionSamples:
    """The BGRA samples of a region in one frame, and the images that are derived from them."""

    def __init__(self, frame: Frame, grid: SamplingGrid) -> None:
        self.pixels = sample_bgra(frame, grid)
        self.luma = convert_to_luma(self.pixels)

    @cached_property
    def ridge_mask(self) -> ImageArray:
        """The pixels of thin structures that are brighter or darker than both their sides."""
        contrast = cv2.max(
            cv2.morphologyEx(self.pixels, cv2.MORPH_TOPHAT, RIDGE_KERNEL),
            cv2.morphologyEx(self.pixels, cv2.MORPH_BLACKHAT, RIDGE_KERNEL),
        )
        return cv2.bitwise_not(cv2.inRange(contrast, (0,) * 4, (MIN_RIDGE_CONTRAST - 1,) * 4))


class OverlayDetector:
    """Compares the region around the target with a reference from an earlier frame.

    Attributes:
        overlay: The last overlay that was detected, while it stays visible.
    """

    def __init__(self, frame: Frame, box: Box) -> None:
        self.overlay: StaticOverlay | None = None
        self._frame_count = 0
        self._set_reference(frame, box)
        self._has_initial_reference = True

    def reset(self, frame: Frame, box: Box) -> None:
        """Discards the overlay and the reference, after a change of resolution."""
        self.overlay = None
        self._set_reference(frame, box)

    def remove_overlay(self, frame: Frame) -> Frame:
        return InpaintedFrame(frame, self.overlay) if self.overlay else frame

    def update_overlay(self, frame: Frame, box: Box) -> bool:
        """Updates `overlay`. Returns whether the change also applies to the initial frame."""
        self._frame_count += 1
        is_initial_frame = self._frame_count <= INITIAL_CHECK_FRAME_COUNT
        if not is_initial_frame and self._frame_count % CHECK_INTERVAL_FRAMES:
            return False
        previous_overlay = self.overlay
        if self.overlay and not self.overlay.is_visible(frame):
            self.overlay = None
        self._detect_overlay(frame)
        has_changed = self.overlay is not previous_overlay and self._has_initial_reference
        self._check_count += 1
        is_box_inside = do_grids_overlap(SamplingGrid(*box.centre, 1, 1, (1, 1)), self._grid)
        is_reference_expired = not is_box_inside or self._check_count >= MAX_REFERENCE_CHECK_COUNT
        if is_reference_expired and not is_initial_frame:
            self._set_reference(frame, box)
        return has_changed

    def _set_reference(self, frame: Frame, box: Box) -> None:
        target_side = math.sqrt(box.w * box.h)
        step = math.ceil(
            max(target_side / MAX_TARGET_SIDE_SAMPLES, frame.width / MAX_FRAME_WIDTH_SAMPLES)
        )
        sides = [side / step + 2 * REGION_MARGIN_SAMPLES for side in box[2:]]
        min_side = MIN_REGION_WIDTH_FRACTION * frame.width / step
        sample_counts = [min(max(side, min_side), MAX_REGION_SIDE_SAMPLES) for side in sides]
        self._grid = build_pixel_grid(box, step, sample_counts)
        columns, rows = self._grid.size
        self._reference = RegionSamples(frame, self._grid)
        self._target_window = tuple(
            slice(max(round((count - side / step) / 2), 0), round((count + side / step) / 2))
            for count, side in ((rows, box.h), (columns, box.w))
        )
        levels = _compute_channel_max(self._reference.pixels)
        # The pixels that have an overlay's colour, and have been constant in every check.
        self._constant_mask: ImageArray = cv2.bitwise_not(
            cv2.inRange(levels, MAX_BLACK_LEVEL + 1, MIN_BRIGHT_LEVEL - 1)
        )
        self._check_count = 0
        self._has_initial_reference = False

    def _detect_overlay(self, frame: Frame) -> None:
        if cv2.countNonZero(self._constant_mask) < MIN_LENGTH_SAMPLES:
            return
        current, reference = RegionSamples(frame, self._grid), self._reference
        changed_mask = compute_changed_mask(current.luma, reference.luma, MAX_CONSTANT_DIFFERENCE)
        self._constant_mask &= ~changed_mask
        enclosed_mask = cv2.morphologyEx(changed_mask, cv2.MORPH_CLOSE, RIDGE_KERNEL)
        if not _can_contain_overlay(self._constant_mask, enclosed_mask):
            return
        candidate_mask = self._constant_mask & (current.ridge_mask | reference.ridge_mask)
        if not _can_contain_overlay(candidate_mask, enclosed_mask):
            return
        mask = _select_overlay_components(
            candidate_mask,
            enclosed_mask,
            current.luma,
            reference.luma if self._check_count < MIN_TRUSTED_CHECK_COUNT else None,
            self._target_window,
        )
        if not (area := cv2.countNonZero(mask)):
            return
        previous = self.overlay
        if (
            previous is None
            or area >= MIN_GROWTH_RATIO * previous.area
            or not do_grids_overlap(previous.grid, self._grid)
        ):
            self.overlay = StaticOverlay(self._grid, mask, current.luma)


def _can_contain_overlay(mask: ImageArray, enclosed_mask: ImageArray) -> bool:
    """Whether `mask` has enough pixels, and enough enclosed ones, for the smallest overlay."""
    return cv2.countNonZero(mask) >= MIN_LENGTH_SAMPLES and (
        cv2.countNonZero(cv2.bitwise_and(mask, enclosed_mask))
        >= MIN_ENCLOSED_FRACTION * MIN_LENGTH_SAMPLES
    )


def _select_overlay_components(
    mask: ImageArray,
    enclosed_mask: ImageArray,
    luma: ImageArray,
    reference_luma: ImageArray | None,
    target_window: tuple[slice, ...],
) -> ImageArray:
    """Returns the connected components of `mask` that are graphics, and not parts of the target."""
    groups = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, GROUPING_KERNEL)
    # Few groups are large enough, so this is faster than connectedComponentsWithStats.
    label_count, labels = cv2.connectedComponents(groups)
    areas, enclosed_areas = (
        np.bincount(labels[selection > 0].astype(int), minlength=label_count).tolist()
        for selection in (mask, mask & enclosed_mask)
    )
    overlay_mask = np.zeros(mask.shape, np.uint8)
    for label, (area, enclosed_area) in enumerate(zip(areas, enclosed_areas, strict=True)):
        if area < MIN_LENGTH_SAMPLES or enclosed_area < MIN_ENCLOSED_FRACTION * area:
            continue
        group = labels == label
        _, _, w, h = cv2.boundingRect(group.view(np.uint8))
        if max(w, h) < MIN_LENGTH_SAMPLES:
            continue
        component = group & (mask > 0)
        levels = luma[component].astype(np.int16)
        if reference_luma is not None:
            total_difference = np.abs(levels - reference_luma[component]).sum()
            if total_difference > MAX_MEAN_DIFFERENCE * area:
                continue
        # np.median would import numpy.ma during tracking, which takes as long as 30 frames.
        deviations = np.abs(levels - np.sort(levels)[area // 2])
        deviation = np.sort(deviations)[area // 2]
        if np.count_nonzero(component[target_window]) < MIN_INNER_FRACTION * area:
            is_overlay = deviation <= MAX_LUMA_DEVIATION
        else:
            is_outline = min(w, h) >= MIN_LENGTH_SAMPLES and area <= MAX_INNER_FILL_FRACTION * w * h
            is_overlay = is_outline and deviation <= MAX_INNER_LUMA_DEVIATION
        if is_overlay:
            overlay_mask[component] = 255 * (deviations < MIN_RIDGE_CONTRAST)
    return overlay_mask


def _compute_channel_max(pixels: ImageArray) -> ImageArray:
    blue, green, red, _ = cv2.split(pixels)
    return cv2.max(cv2.max(blue, green), red)
