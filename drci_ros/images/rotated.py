"""A view that rotates a frame by a multiple of 90 degrees, without copying it."""

import cv2

from drci_ros.core.arrays import ImageArray
from drci_ros.images.frame import Frame, SamplingGrid

ROTATION_CODES = {
    1: cv2.ROTATE_90_COUNTERCLOCKWISE,
    2: cv2.ROTATE_180,
    3: cv2.ROTATE_90_CLOCKWISE,
}


class RotatedFrame(Frame):
    """`source`, rotated anticlockwise by `quarter_turns` (1 to 3). Only samples are rotated."""

    def __init__(self, source: Frame, quarter_turns: int) -> None:
        self.source, self.quarter_turns = source, quarter_turns
        super().__init__(*self._rotate_size(source.size), source.nbytes, source.channel_order)

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        width, height = self.size
        for _ in range(self.quarter_turns):
            left, top, right, bottom = height - bottom, left, height - top, right
            width, height = height, width
        return self._rotate_pixels(self.source.read_region(left, top, right, bottom))

    def sample_sparse_grid(self, grid: SamplingGrid) -> ImageArray | None:
        pixels = self.source.sample_sparse_grid(self._convert_to_source_grid(grid))
        return None if pixels is None else self._rotate_pixels(pixels)

    def resample_gray(self, grid: SamplingGrid, padding: int) -> ImageArray:
        source_grid = self._convert_to_source_grid(grid)
        return self._rotate_pixels(self.source.resample_gray(source_grid, padding))

    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        return self._rotate_pixels(self.source.sample_luma(self._rotate_size(size)))

    def to_bgr(self, size: tuple[int, int] | None = None) -> ImageArray:
        return self._rotate_pixels(self.source.to_bgr(size and self._rotate_size(size)))

    def downscale(self, factor: float) -> Frame:
        return RotatedFrame(self.source.downscale(factor), self.quarter_turns)

    def compute_checksum(self) -> int:
        return self.source.compute_checksum()

    def _convert_to_source_grid(self, grid: SamplingGrid) -> SamplingGrid:
        width, height = self.size
        for _ in range(self.quarter_turns):
            last_y = grid.y + grid.step_y * (grid.size[1] - 1)
            size = grid.size[1], grid.size[0]
            grid = SamplingGrid(height - 1 - last_y, grid.x, grid.step_y, grid.step_x, size)
            width, height = height, width
        return grid

    def _rotate_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self.quarter_turns % 2 else size

    def _rotate_pixels(self, pixels: ImageArray) -> ImageArray:
        return cv2.rotate(pixels, ROTATION_CODES[self.quarter_turns])
