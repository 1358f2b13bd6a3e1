"""Undoes a thermal camera's change between white-hot and black-hot."""

import cv2

from drci_ros.core.arrays import ImageArray
from drci_ros.images.frame import Frame, PaddingColour, SamplingGrid


class InvertedFrame(Frame):
    """The negative of `source`. Only the samples that are read are inverted."""

    def __init__(self, source: Frame) -> None:
        super().__init__(*source.size, source.nbytes, source.channel_order)
        self._source = source

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        return cv2.bitwise_not(self._source.read_region(left, top, right, bottom))

    def sample_sparse_grid(self, grid: SamplingGrid) -> ImageArray | None:
        pixels = self._source.sample_sparse_grid(grid)
        return None if pixels is None else cv2.bitwise_not(pixels)

    def resample(self, grid: SamplingGrid, padding: PaddingColour) -> ImageArray:
        first, second, third = (255 - level for level in padding)
        return cv2.bitwise_not(self._source.resample(grid, (first, second, third)))

    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        return cv2.bitwise_not(self._source.sample_luma(size))
