"""Removes graphics that are burnt into the video, such as a crosshair, from the tracker's crops."""

import math
from collections.abc import Iterable
from functools import cached_property

import cv2
import numpy as np

from drci_ros.core.arrays import ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame, PaddingColour, SamplingGrid
from drci_ros.tracking.crops import DEFAULT_PADDING_COLOUR

MAX_TARGET_SIDE_SAMPLES = 64  # Around a larger target, pixels are skipped.
SNAPSHOT_SIDE_BOX_SIDES = 4
MAX_VISIBLE_DIFFERENCE = 20  # In luma levels, between an overlay's pixels in two frames.

# Anti-aliasing and compression spread an overlay into its neighbours.
MARGIN_KERNEL = np.ones((3, 3), np.uint8)
FILL_BORDER_SAMPLES = 3
# Neighbours with less than this fraction of the overlay's contrast are kept. They may be most of
# what remains visible of a small target.
MIN_BLEED_FRACTION = 0.1


class StaticOverlay:
    """The pixels of a detected overlay.

    Attributes:
        grid: The samples of its bounding rectangle, with a border.
        area: The number of its samples.
    """

    def __init__(self, grid: SamplingGrid, mask: ImageArray, luma: ImageArray) -> None:
        x, y, w, h = cv2.boundingRect(mask)
        left, top = max(x - FILL_BORDER_SAMPLES, 0), max(y - FILL_BORDER_SAMPLES, 0)
        window = np.s_[top : y + h + FILL_BORDER_SAMPLES, left : x + w + FILL_BORDER_SAMPLES]
        self._core_mask, self._luma = mask[window], luma[window]
        self.grid = grid._replace(
            x=grid.x + left * grid.step_x,
            y=grid.y + top * grid.step_y,
            size=(self._core_mask.shape[1], self._core_mask.shape[0]),
        )
        self.area = cv2.countNonZero(mask)
        self.mask = cv2.dilate(self._core_mask, MARGIN_KERNEL)
        self._fill_mask = self._compute_fill_mask()
        _, labels = cv2.distanceTransformWithLabels(
            self._fill_mask, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
        )
        self._source_indices = np.flatnonzero(self._fill_mask == 0).take(labels.astype(int) - 1)

    def is_visible(self, frame: Frame) -> bool:
        """Whether most of the overlay's pixels are unchanged in `frame`."""
        luma = convert_to_luma(sample_bgra(frame, self.grid))
        changed_mask = compute_changed_mask(luma, self._luma, MAX_VISIBLE_DIFFERENCE)
        return 2 * int(np.count_nonzero(changed_mask & self._core_mask)) < self.area

    def inpaint_region(self, frame: Frame) -> ImageArray:
        """Returns the samples of `grid`, with the overlay replaced by the nearest other samples."""
        pixels = frame.resample(self.grid, (0, 0, 0))
        flat_pixels = pixels.reshape(self.mask.size, *pixels.shape[2:])
        inpainted = cv2.blur(flat_pixels.take(self._source_indices, axis=0), (3, 3))
        return cv2.copyTo(pixels, cv2.bitwise_not(self._fill_mask), inpainted)

    def _compute_fill_mask(self) -> ImageArray:
        """Returns `mask`, without the neighbours of a sharp overlay that differ from it."""
        outer_ring = cv2.subtract(cv2.dilate(self.mask, MARGIN_KERNEL), self.mask)
        core_level, inner_level, outer_level = (
            cv2.mean(self._luma, mask)[0]
            for mask in (self._core_mask, cv2.subtract(self.mask, self._core_mask), outer_ring)
        )
        contrast = core_level - outer_level
        if (inner_level - outer_level) * contrast > MIN_BLEED_FRACTION * contrast**2:
            return self.mask
        is_similar = np.abs(self._luma - np.float32(core_level)) < MAX_VISIBLE_DIFFERENCE
        fill_mask: ImageArray = self._core_mask | self.mask * is_similar
        return fill_mask


class InpaintedFrame(Frame):
    """`source`, with `overlay` removed from the results of `resample`, and so from every crop."""

    def __init__(self, source: Frame, overlay: StaticOverlay) -> None:
        super().__init__(*source.size, source.nbytes, source.channel_order)
        self._source, self._overlay = source, overlay

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        return self._source.read_region(left, top, right, bottom)

    def sample_sparse_grid(self, grid: SamplingGrid) -> ImageArray | None:
        return self._source.sample_sparse_grid(grid)

    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        return self._source.sample_luma(size)

    def resample(self, grid: SamplingGrid, padding: PaddingColour) -> ImageArray:
        pixels = self._source.resample(grid, padding)
        if do_grids_overlap(grid, self._overlay.grid):
            local_grid = _convert_to_local_grid(grid, self._overlay.grid)
            mask = local_grid.sample_pixels(self._overlay.mask, (0, 0, 0))
            pixels = cv2.copyTo(local_grid.sample_pixels(self._inpainted_region), mask >> 6, pixels)
        return pixels

    @cached_property
    def _inpainted_region(self) -> ImageArray:
        return self._overlay.inpaint_region(self._source)


class RegionSnapshot(Frame):
    """A copy of the part of `frame` around `box`. Elsewhere, it replicates that part's border."""

    def __init__(self, frame: Frame, box: Box) -> None:
        step = math.ceil(math.sqrt(box.w * box.h) / MAX_TARGET_SIDE_SAMPLES)
        extents = [min(SNAPSHOT_SIDE_BOX_SIDES * side, 2 * frame.width) for side in box[2:]]
        self._grid = build_pixel_grid(box, step, [extent / step + 2 for extent in extents])
        self._pixels = frame.resample(self._grid, DEFAULT_PADDING_COLOUR)
        super().__init__(*frame.size, self._pixels.nbytes, frame.channel_order)

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        size = right - left, bottom - top
        return self.sample_sparse_grid(SamplingGrid.from_bounds(left, top, right, bottom, size))

    def sample_sparse_grid(self, grid: SamplingGrid) -> ImageArray:
        return _convert_to_local_grid(grid, self._grid).sample_pixels(self._pixels)

    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        return self.resample_gray(SamplingGrid.from_bounds(0, 0, *self.size, size), 0)


def build_pixel_grid(box: Box, step: int, sample_counts: Iterable[float]) -> SamplingGrid:
    """Returns a grid of pixel centres around the centre of `box`."""
    (x, y), (column_count, row_count) = box.centre, map(int, sample_counts)
    left, top = round(x - step * column_count / 2), round(y - step * row_count / 2)
    return SamplingGrid(float(left), float(top), step, step, (column_count, row_count))


def sample_bgra(frame: Frame, grid: SamplingGrid) -> ImageArray:
    """Returns BGRA samples. The gray padding is not an overlay's colour."""
    return frame.resample_bgra(grid, DEFAULT_PADDING_COLOUR)


def compute_changed_mask(
    luma: ImageArray, reference_luma: ImageArray, max_difference: int
) -> ImageArray:
    """Compares luma only, because chroma subsampling mixes a thin line with its background."""
    difference = cv2.absdiff(luma, reference_luma)
    return cv2.threshold(difference, max_difference, 255, cv2.THRESH_BINARY)[1]


def convert_to_luma(pixels: ImageArray) -> ImageArray:
    return cv2.cvtColor(pixels, cv2.COLOR_BGRA2GRAY)


def _convert_to_local_grid(grid: SamplingGrid, region: SamplingGrid) -> SamplingGrid:
    """Returns the points of `grid` in the coordinates of an array of the samples of `region`."""
    return SamplingGrid(
        (grid.x - region.x) / region.step_x,
        (grid.y - region.y) / region.step_y,
        grid.step_x / region.step_x,
        grid.step_y / region.step_y,
        grid.size,
    )


def do_grids_overlap(first: SamplingGrid, second: SamplingGrid) -> bool:
    x, y, step_x, step_y, (column_count, row_count) = _convert_to_local_grid(first, second)
    return -step_x * column_count < x < second.size[0] and -step_y * row_count < y < second.size[1]
