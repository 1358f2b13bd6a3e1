"""Frames from 8-bit YUV: packed, planar and semi-planar."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.images.frame import Frame, SamplingGrid, compute_array_checksum, resize_nearest

# The weights of red and blue in luma, which define a colour matrix.
BT601_LUMA_WEIGHTS = (0.299, 0.114)


@cache
def build_yuv_to_bgr_matrix(luma_weights: tuple[float, float], is_full_range: bool) -> FloatArray:
    """Returns the 3x4 matrix from 8-bit (Y, U, V, 1) to (B, G, R)."""
    red, blue = luma_weights
    green, blue_gain, red_gain = 1 - red - blue, 2 * (1 - blue), 2 * (1 - red)
    gains = np.array(
        [
            [1, blue_gain, 0],
            [1, -blue * blue_gain / green, -red * red_gain / green],
            [1, 0, red_gain],
        ]
    )
    if not is_full_range:
        gains *= (255 / 219, 255 / 224, 255 / 224)
    return np.column_stack([gains, -gains @ (0 if is_full_range else 16, 128, 128)])


# Limited-range BT.601, as in cv2.cvtColor.
_YUV_TO_BGR = build_yuv_to_bgr_matrix(BT601_LUMA_WEIGHTS, False)
# From a 4-byte macropixel, indexed by `luma_offset`. Its two luma samples are averaged.
_MACROPIXEL_TO_BGR = (
    _YUV_TO_BGR[:, [0, 1, 0, 2, 3]] * (0.5, 1, 0.5, 1, 1),
    _YUV_TO_BGR[:, [1, 0, 2, 0, 3]] * (1, 0.5, 1, 0.5, 1),
)


class PackedYuvFrame(Frame):
    """4:2:2, as bytes of shape (rows, columns, 2). `luma_offset` is 0 for YUYV and 1 for UYVY."""

    def __init__(self, samples: ImageArray, luma_offset: int) -> None:
        super().__init__(samples.shape[1], samples.shape[0], samples.nbytes)
        self._samples = samples
        self._luma_offset = luma_offset
        self._conversion_code = cv2.COLOR_YUV2BGR_UYVY if luma_offset else cv2.COLOR_YUV2BGR_YUY2

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        x, end_x = left & ~1, right + right % 2
        pixels = cv2.cvtColor(self._samples[top:bottom, x:end_x], self._conversion_code)
        return pixels[:, left - x : right - x]

    def sample_sparse_grid(self, grid: SamplingGrid) -> ImageArray | None:
        if not grid.is_sparse():
            return None
        macropixels = self._samples.reshape(self.height, -1, 4)
        samples = grid.downscale_coordinates(2, 1).sample_pixels(macropixels)
        return cv2.transform(samples, _MACROPIXEL_TO_BGR[self._luma_offset])

    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        return cv2.extractChannel(resize_nearest(self._samples, size), self._luma_offset)

    def downscale(self, factor: float) -> Frame:
        luma = self._samples[..., self._luma_offset]
        chroma = self._samples[..., 1 - self._luma_offset]
        return _decimate_planes(
            luma, (chroma[:, ::2], chroma[:, 1::2]), (2, 1), _YUV_TO_BGR, factor
        )

    def compute_checksum(self) -> int:
        return compute_array_checksum(self._samples)


class PlanarYuvFrame(Frame):
    """A luma plane and subsampled chroma.

    Args:
        chroma_planes: Two planes of one channel, or one plane of two channels.
        subsampling: The luma columns and rows per chroma sample.
        to_bgr_matrix: The 3x4 matrix from (luma, first chroma, second chroma, 1) to BGR.
    """

    def __init__(
        self,
        luma: ImageArray,
        chroma_planes: Sequence[ImageArray],
        subsampling: tuple[int, int],
        to_bgr_matrix: FloatArray,
    ) -> None:
        nbytes = sum(len(plane) * plane.strides[0] for plane in (luma, *chroma_planes))
        super().__init__(luma.shape[1], luma.shape[0], nbytes)
        self._luma, self._chroma_planes = luma, chroma_planes
        self._subsampling = subsampling
        self._to_bgr_matrix = to_bgr_matrix

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        factor_x, factor_y = self._subsampling
        rows = slice(top // factor_y, -(-bottom // factor_y))
        columns = slice(left // factor_x, -(-right // factor_x))
        x, y = left % factor_x, top % factor_y
        planes = [self._luma[top:bottom, left:right]]
        for plane in self._chroma_planes:
            upsampled = plane[rows, columns].repeat(factor_x, axis=1).repeat(factor_y, axis=0)
            planes.append(upsampled[y : y + bottom - top, x : x + right - left])
        return cv2.transform(cv2.merge(planes), self._to_bgr_matrix)

    def sample_sparse_grid(self, grid: SamplingGrid) -> ImageArray | None:
        # For a dense grid too, this is faster than converting the region first.
        chroma_grid = grid.downscale_coordinates(*self._subsampling)
        planes = [grid.sample_pixels(self._luma)]
        planes += map(chroma_grid.sample_pixels, self._chroma_planes)
        return cv2.transform(cv2.merge(planes), self._to_bgr_matrix)

    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        return resize_nearest(self._luma, size)

    def resample_gray(self, grid: SamplingGrid, padding: int) -> ImageArray:
        return grid.sample_pixels(self._luma, (padding,) * 3)

    def downscale(self, factor: float) -> Frame:
        planes = self._chroma_planes
        channels = planes if len(planes) == 2 else (planes[0][..., 0], planes[0][..., 1])
        return _decimate_planes(
            self._luma, channels, self._subsampling, self._to_bgr_matrix, factor
        )

    def compute_checksum(self) -> int:
        return compute_array_checksum(self._luma)


class SemiPlanarYuvFrame(PlanarYuvFrame):
    """NV12 or NV21 of even size in limited-range BT.601, for which OpenCV has a fast conversion."""

    def __init__(self, luma: ImageArray, chroma: ImageArray, conversion_code: int) -> None:
        is_nv21 = conversion_code == cv2.COLOR_YUV2BGR_NV21
        matrix = _YUV_TO_BGR[:, [0, 2, 1, 3]] if is_nv21 else _YUV_TO_BGR
        super().__init__(luma, [chroma], (2, 2), matrix)
        self._conversion_code = conversion_code

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        x, y, end_x, end_y = left & ~1, top & ~1, right + right % 2, bottom + bottom % 2
        # Copied, because older OpenCV assumes that both planes have the same row stride.
        luma = self._luma[y:end_y, x:end_x].copy()
        chroma = self._chroma_planes[0][y // 2 : end_y // 2, x // 2 : end_x // 2].copy()
        pixels = cv2.cvtColorTwoPlane(luma, chroma, self._conversion_code)
        return pixels[top - y : bottom - y, left - x : right - x]


def _decimate_planes(
    luma: ImageArray,
    chroma_channels: Sequence[ImageArray],
    subsampling: tuple[int, int],
    to_bgr_matrix: FloatArray,
    factor: float,
) -> PlanarYuvFrame:
    """Returns a 4:2:0 copy of every n-th row and column, where n is the rounded `factor`.

    The cost is that of the rows that are read, so interpolation would at least double it.
    """
    step = max(round(factor), 2)
    row_count, column_count = (max(round(side / step), 1) for side in luma.shape)
    chroma_shape = (row_count + 1) // 2, (column_count + 1) // 2
    chroma_steps = 2 * step // subsampling[1], 2 * step // subsampling[0]
    return PlanarYuvFrame(
        _decimate_plane(luma, (row_count, column_count), (step, step)),
        [_decimate_plane(channel, chroma_shape, chroma_steps) for channel in chroma_channels],
        (2, 2),
        to_bgr_matrix,
    )


def _decimate_plane(
    plane: ImageArray, shape: tuple[int, int], steps: tuple[int, int]
) -> ImageArray:
    """Copies `shape` samples, each from the centre of its cell if the last cell is complete."""
    (height, width), (row_count, column_count), (step_y, step_x) = plane.shape, shape, steps
    top = min(step_y // 2, height - 1 - step_y * (row_count - 1))
    left = min(step_x // 2, width - 1 - step_x * (column_count - 1))
    rows = plane[top::step_y][:row_count]
    if rows.strides[1] == 1:  # A block copy fetches uncached memory faster than a strided one.
        rows = rows.copy()
    return rows[:, left::step_x][:, :column_count].copy()
