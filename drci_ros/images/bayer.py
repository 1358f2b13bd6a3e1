"""Frames from 8-bit and 16-bit Bayer mosaics."""

from functools import cache

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.images.frame import Frame, SamplingGrid, Uint16Frame, create_interleaved_frame

# ROS names a pattern by its top-left 2x2 cell, and OpenCV by the cell at (1, 1).
BAYER_CONVERSION_CODES = {
    "rggb": cv2.COLOR_BayerBG2BGR,
    "bggr": cv2.COLOR_BayerRG2BGR,
    "gbrg": cv2.COLOR_BayerGR2BGR,
    "grbg": cv2.COLOR_BayerGB2BGR,
}
MIN_SIDE_PIXELS = 4
# Below this step, demosaicing the whole region is faster than sparse sampling.
MIN_SPARSE_STEP_PIXELS = 4


class BayerFrame(Frame):
    """A Bayer mosaic. `pattern` is a key of BAYER_CONVERSION_CODES."""

    def __init__(self, mosaic: ImageArray, pattern: str) -> None:
        super().__init__(mosaic.shape[1], mosaic.shape[0], mosaic.nbytes)
        if min(self.size) < MIN_SIDE_PIXELS:
            raise ImageError(
                f"a Bayer image needs at least {MIN_SIDE_PIXELS} pixels per side, "
                f"not {self.width}x{self.height}",
                code=FaultCode.BAYER_IMAGE_TOO_SMALL,
            )
        self._samples = mosaic
        self._mosaic_frame = create_interleaved_frame(mosaic, "gray")
        self._pattern = pattern
        self._conversion_code = BAYER_CONVERSION_CODES[pattern]
        self._green_column = pattern.index("g")

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        # Align to a 2x2 cell, with a margin for the neighbours that demosaicing reads.
        x, y = max(left - 2, 0) & ~1, max(top - 2, 0) & ~1
        end_x, end_y = min(right + 2, self.width), min(bottom + 2, self.height)
        mosaic = self._mosaic_frame.read_region(x, y, end_x, end_y)
        pixels = cv2.cvtColor(mosaic, self._conversion_code)
        return pixels[top - y : bottom - y, left - x : right - x]

    def sample_sparse_grid(self, grid: SamplingGrid) -> ImageArray | None:
        if not (grid.is_sparse(MIN_SPARSE_STEP_PIXELS) and self._samples.dtype.isnative):
            return None
        row_count, column_count = self.height // 2, self.width // 2
        cells = self._samples[: 2 * row_count, : 2 * column_count]
        cells = cells.reshape(row_count, 2, column_count, 2)
        cell_grid = grid.downscale_coordinates(2, 2)
        samples = cv2.merge([cell_grid.sample_pixels(cells[:, row]) for row in range(2)])
        if isinstance(self._mosaic_frame, Uint16Frame):
            samples = self._mosaic_frame.contrast_stretch(samples)
        return cv2.transform(samples, _build_cell_to_bgr_matrix(self._pattern))

    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        # Green only: mixing colours would add a fixed pattern that does not move with the scene.
        rows, columns = (
            np.linspace(0, side // 2, count, endpoint=False).astype(int) * 2
            for side, count in ((self.height, size[1]), (self.width, size[0]))
        )
        green_samples = self._samples[rows][:, columns + self._green_column]
        return create_interleaved_frame(green_samples, "gray").sample_luma(size)


@cache
def _build_cell_to_bgr_matrix(pattern: str) -> FloatArray:
    """Returns the 3x4 matrix from a cell's four samples to blue, green and red."""
    return np.array(
        [[(sample == colour) / pattern.count(colour) for sample in pattern] for colour in "bgr"]
    )
