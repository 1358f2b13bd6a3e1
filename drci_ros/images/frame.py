"""`Frame`: an image in any encoding, which converts only the pixels that are read.

This module has the base class, its sampling grid, and the frames with interleaved channels.
The `bayer`, `yuv` and `compressed` modules have the other subclasses.
"""

import math
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from drci_ros.core.arrays import ImageArray
from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode

MAX_SIDE_PIXELS = 16384
MAX_PIXEL_COUNT = 2**26

# Contrast stretch of 16-bit images.
STRETCH_SAMPLES_PER_SIDE = 64
# In 16-bit levels. Without it, a uniform image would become amplified noise.
MIN_STRETCH_RANGE = 32
# How far the range may extend past the 10th and 90th percentiles, as a multiple of their
# difference. The sun or a fire then saturates, and the rest of the scene keeps its contrast.
MAX_STRETCH_OUTLIER_FACTOR = 3

_BGRA_CONVERSION_CODES = {
    "gray": cv2.COLOR_GRAY2BGRA,
    "bgr": cv2.COLOR_BGR2BGRA,
    "rgb": cv2.COLOR_RGB2BGRA,
    "bgra": cv2.COLOR_BGR2BGRA,
    "rgba": cv2.COLOR_RGB2BGRA,
}
_BGR_CONVERSION_CODES = {
    "gray": cv2.COLOR_GRAY2BGR,
    "rgb": cv2.COLOR_RGB2BGR,
    "bgra": cv2.COLOR_BGRA2BGR,
    "rgba": cv2.COLOR_RGBA2BGR,
}

_CHANNEL_ORDERS_BY_SHAPE = {(): "gray", (1,): "gray", (3,): "bgr", (4,): "bgra"}

# OpenCV interpolates four channels faster than three. Below this step, in pixels, that outweighs
# converting the whole region instead of its samples.
MAX_CONVERT_FIRST_STEP = 3

_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP

PaddingColour = tuple[float, float, float]


class SamplingGrid(NamedTuple):
    """A regular grid of points at which to sample an image.

    Attributes:
        x, y: The first point, in pixels, with the centre of the first pixel at 0.
        step_x, step_y: The spacing of the points, in pixels.
        size: The column count and row count.
    """

    x: float
    y: float
    step_x: float
    step_y: float
    size: tuple[int, int]

    @classmethod
    def from_bounds(
        cls, left: int, top: int, right: int, bottom: int, size: tuple[int, int]
    ) -> "SamplingGrid":
        """Returns the grid that resizes a rectangle of the image to `size`."""
        step_x, step_y = (right - left) / size[0], (bottom - top) / size[1]
        return cls(left + (step_x - 1) / 2, top + (step_y - 1) / 2, step_x, step_y, size)

    def is_sparse(self, min_step: float = 2) -> bool:
        """Whether the geometric mean of the steps is at least `min_step` pixels."""
        return self.step_x * self.step_y >= min_step**2

    def is_inside(self, width: int, height: int) -> bool:
        """Whether every point is inside a `width` x `height` image."""
        x, y, step_x, step_y, (column_count, row_count) = self
        return -0.5 <= x < width - 0.5 - step_x * (
            column_count - 1
        ) and -0.5 <= y < height - 0.5 - step_y * (row_count - 1)

    def downscale_coordinates(self, factor_x: float, factor_y: float) -> "SamplingGrid":
        """Returns the same points in an image that is downscaled by these factors."""
        x, y = (self.x + 0.5) / factor_x - 0.5, (self.y + 0.5) / factor_y - 0.5
        return SamplingGrid(x, y, self.step_x / factor_x, self.step_y / factor_y, self.size)

    def compute_bounds(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Returns the left, top, right and bottom of the pixels that interpolation reads."""
        x, y, step_x, step_y, (column_count, row_count) = self
        left, right = _compute_pixel_range(x, step_x * (column_count - 1), width)
        top, bottom = _compute_pixel_range(y, step_y * (row_count - 1), height)
        return left, top, right, bottom

    def sample_pixels(
        self,
        pixels: ImageArray,
        padding: tuple[float, ...] | None = None,
        origin: tuple[int, int] = (0, 0),
    ) -> ImageArray:
        """Interpolates `pixels` bilinearly at the grid's points.

        Args:
            padding: The colour outside `pixels`. None replicates the border.
            origin: The image position of `pixels[0, 0]`.
        """
        x, y, step_x, step_y, size = self
        x, y = x - origin[0], y - origin[1]
        matrix = np.array((step_x, 0.0, x, 0.0, step_y, y)).reshape(2, 3)
        # A constant border is slower, even if no sample touches it.
        if padding is None or (
            0 <= x < pixels.shape[1] - 1 - step_x * (size[0] - 1)
            and 0 <= y < pixels.shape[0] - 1 - step_y * (size[1] - 1)
        ):
            return cv2.warpAffine(pixels, matrix, size, None, _WARP_FLAGS, cv2.BORDER_REPLICATE)
        return cv2.warpAffine(pixels, matrix, size, None, _WARP_FLAGS, cv2.BORDER_CONSTANT, padding)

    def apply_padding(
        self, pixels: ImageArray, width: int, height: int, padding: PaddingColour
    ) -> ImageArray:
        """Overwrites the sampled `pixels` whose points are outside a `width` x `height` image."""
        if self.is_inside(width, height):
            return pixels
        colour = np.resize(padding, pixels.shape[2:])
        for lines, offset, step, length in (
            (pixels.swapaxes(0, 1), self.x, self.step_x, width),
            (pixels, self.y, self.step_y, height),
        ):
            start, end = (max(math.ceil((edge - 0.5 - offset) / step), 0) for edge in (0, length))
            lines[:start] = lines[end:] = colour
        return pixels


def _compute_pixel_range(offset: float, length: float, image_length: int) -> tuple[int, int]:
    start, end = math.floor(offset) - 1, math.ceil(offset + length) + 2
    if start >= 0 and end <= image_length:
        return start, end
    # At least two pixels, if the image has two: OpenCV 4.5 misreads the strides of one.
    start = max(min(start, image_length - 2), 0)
    return start, min(max(end, start + 2), image_length)


class Frame(ABC):
    """A read-only view of an image buffer, which it does not copy.

    Channels are usually reordered last, after resampling has reduced the pixel count.
    """

    is_compressed = False
    """Whether reading any pixel after `release_decoded_pixels` decodes the whole image."""

    def __init__(self, width: int, height: int, nbytes: int, channel_order: str = "bgr") -> None:
        check_image_size(width, height)
        self.size = self.width, self.height = width, height
        self.nbytes = nbytes
        self.channel_order = channel_order

    @abstractmethod
    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        """Returns the 8-bit pixels of a rectangle inside the frame, in `channel_order`."""

    @abstractmethod
    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        """Returns 8-bit luma on a grid of `size`, at a cost independent of the frame's size."""

    def resample(self, grid: SamplingGrid, padding: PaddingColour) -> ImageArray:
        """Returns 8-bit pixels at the points of `grid`. They and `padding` use `channel_order`."""
        if (pixels := self.sample_sparse_grid(grid)) is not None:
            return grid.apply_padding(pixels, *self.size, padding)
        bounds = grid.compute_bounds(*self.size)
        return grid.sample_pixels(self.read_region(*bounds), padding, bounds[:2])

    def resample_bgra(self, grid: SamplingGrid, padding: PaddingColour) -> ImageArray:
        """Like `resample`, but returns BGRA pixels, and `padding` is BGR."""
        is_rgb = self.channel_order.startswith("rgb")
        return self.convert_to_bgra(self.resample(grid, padding[::-1] if is_rgb else padding))

    def resize_region(self, bounds: tuple[int, int, int, int], size: tuple[int, int]) -> ImageArray:
        """Returns `read_region(*bounds)`, resized to `size`."""
        if (pixels := self.sample_sparse_grid(SamplingGrid.from_bounds(*bounds, size))) is not None:
            return pixels
        return cv2.resize(self.read_region(*bounds), size)

    def sample_sparse_grid(self, grid: SamplingGrid) -> ImageArray | None:
        """Samples first and converts only the samples. Returns None if that is not faster."""
        return None

    def resample_gray(self, grid: SamplingGrid, padding: int) -> ImageArray:
        """Like `resample`, but returns luma. Its gain and offset depend on the encoding."""
        return cv2.cvtColor(self.resample_bgra(grid, (padding,) * 3), cv2.COLOR_BGRA2GRAY)

    def downscale(self, factor: float) -> "Frame":
        """Returns a copy that is about `factor` times smaller per side.

        It takes at most three bytes for each of its expected pixels.
        """
        size = math.ceil(self.width / factor), math.ceil(self.height / factor)
        # Area interpolation costs several times as much, and does not improve tracking.
        return ensure_frame(self.to_bgr(size))

    def compute_checksum(self) -> int:
        """Returns a CRC-32 that covers every pixel."""
        return compute_array_checksum(self.read_region(0, 0, *self.size))

    def set_min_sampling_step(self, step: float) -> None:  # noqa: B027
        """Declares that no grid will have a step below `step` pixels."""

    def release_decoded_pixels(self) -> None:  # noqa: B027
        """Frees any cached memory that `nbytes` does not count."""

    def convert_to_bgra(self, pixels: ImageArray) -> ImageArray:
        """Converts `pixels` from `channel_order` to BGRA. Alpha is always set to 255."""
        if self.channel_order.endswith("a"):
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR)
        return cv2.cvtColor(pixels, _BGRA_CONVERSION_CODES[self.channel_order])

    def to_bgr(self, size: tuple[int, int] | None = None) -> ImageArray:
        """Returns the whole image, resized to `size` if given. It may share the frame's memory."""
        bounds = 0, 0, self.width, self.height
        if size and size != self.size:
            pixels = self.resize_region(bounds, size)
        else:
            pixels = self.read_region(*bounds)
        if self.channel_order == "bgr":
            return pixels
        return cv2.cvtColor(pixels, _BGR_CONVERSION_CODES[self.channel_order])


class Uint8Frame(Frame):
    """Interleaved 8-bit channels."""

    def __init__(self, pixels: ImageArray, channel_order: str) -> None:
        super().__init__(pixels.shape[1], pixels.shape[0], pixels.nbytes, channel_order)
        self._pixels = pixels

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        return self._pixels[top:bottom, left:right]

    def resample_bgra(self, grid: SamplingGrid, padding: PaddingColour) -> ImageArray:
        if self.channel_order not in {"bgr", "rgb"} or grid.is_sparse(MAX_CONVERT_FIRST_STEP):
            return super().resample_bgra(grid, padding)
        bounds = grid.compute_bounds(self.width, self.height)
        region = self.convert_to_bgra(self.read_region(*bounds))
        return grid.sample_pixels(region, (*padding, 255), bounds[:2])

    def resample_gray(self, grid: SamplingGrid, padding: int) -> ImageArray:
        return self._convert_to_gray(self.resample(grid, (padding,) * 3))

    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        return self._convert_to_gray(resize_nearest(self._pixels, size))

    def _convert_to_gray(self, samples: ImageArray) -> ImageArray:
        if self.channel_order == "gray":
            return samples
        is_bgr = self.channel_order.startswith("bgr")
        return cv2.cvtColor(samples, cv2.COLOR_BGR2GRAY if is_bgr else cv2.COLOR_RGB2GRAY)


@dataclass(frozen=True)
class ContrastStretch:
    """A linear map from the 16-bit range [`low`, `high`] to [0, 255], with saturation."""

    low: float
    high: float

    @classmethod
    def from_samples(cls, samples: ImageArray) -> "ContrastStretch":
        """Fits the range to the percentiles of an image, excluding outliers."""
        # Odd steps include every colour of a Bayer mosaic.
        step_y, step_x = (side // STRETCH_SAMPLES_PER_SIDE | 1 for side in samples.shape[:2])
        sorted_samples = np.sort(samples[::step_y, ::step_x].astype(np.uint16), axis=None)
        ranks = np.array([0.001, 0.1, 0.9, 0.999]) * sorted_samples.size
        minimum, lower_decile, upper_decile, maximum = sorted_samples[ranks.astype(int)].tolist()
        extension = MAX_STRETCH_OUTLIER_FACTOR * (upper_decile - lower_decile)
        low, high = max(minimum, lower_decile - extension), min(maximum, upper_decile + extension)
        margin = max(0, MIN_STRETCH_RANGE - (high - low)) / 2
        return cls(low - margin, high + margin)

    def __call__(self, samples: ImageArray) -> ImageArray:
        native = samples.astype(np.uint16, copy=False)
        gain = 255 / (self.high - self.low)
        # Unlike convertScaleAbs, addWeighted saturates at zero.
        return cv2.addWeighted(native, gain, native, 0, -gain * self.low, dtype=cv2.CV_8U)


class Uint16Frame(Frame):
    """Interleaved 16-bit channels of either byte order, contrast-stretched to 8 bits."""

    def __init__(self, samples: ImageArray, channel_order: str) -> None:
        super().__init__(samples.shape[1], samples.shape[0], samples.nbytes, channel_order)
        self._samples = samples

    @cached_property
    def contrast_stretch(self) -> ContrastStretch:
        without_alpha = self._samples[..., :3] if self._samples.ndim == 3 else self._samples
        return ContrastStretch.from_samples(without_alpha)

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        return self.contrast_stretch(self._samples[top:bottom, left:right])

    def sample_sparse_grid(self, grid: SamplingGrid) -> ImageArray | None:
        if grid.is_sparse() and self._samples.dtype.isnative:
            return self.contrast_stretch(grid.sample_pixels(self._samples))
        return None

    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        # OpenCV ignores byte order, which is safe here: nearest-neighbour only copies values.
        samples = resize_nearest(self._samples.view(np.uint16), size).view(self._samples.dtype)
        return Uint8Frame(self.contrast_stretch(samples), self.channel_order).sample_luma(size)


def scale_size(size: tuple[int, int], scale: float) -> tuple[int, int]:
    """Returns (width, height) times `scale`, rounded, with each side at least one pixel."""
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def resize_nearest(pixels: ImageArray, size: tuple[int, int]) -> ImageArray:
    return cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST)


def compute_array_checksum(samples: ImageArray) -> int:
    return zlib.crc32(np.ascontiguousarray(samples).data)


def check_image_size(width: int, height: int) -> None:
    """Raises ImageError if the image is empty, or exceeds MAX_SIDE_PIXELS or MAX_PIXEL_COUNT."""
    if width < 1 or height < 1:
        raise ImageError(f"the image is empty ({width}x{height})", code=FaultCode.IMAGE_EMPTY)
    if max(width, height) > MAX_SIDE_PIXELS or width * height > MAX_PIXEL_COUNT:
        raise ImageError(
            f"the image is {width}x{height}; the limits are {MAX_SIDE_PIXELS} pixels per side "
            f"and {MAX_PIXEL_COUNT // 2**20} megapixels",
            code=FaultCode.IMAGE_TOO_LARGE,
        )


def create_interleaved_frame(samples: ImageArray, channel_order: str) -> Frame:
    """Wraps an 8-bit or 16-bit array of shape (rows, columns[, channels])."""
    if samples.ndim == 3 and channel_order == "gray":
        samples = samples[..., 0]
    # OpenCV 4.5 fails on the strides of a single colour pixel.
    if samples.ndim == 3 and samples.shape[:2] == (1, 1):
        raise ImageError("the image is a single pixel", code=FaultCode.IMAGE_SINGLE_PIXEL)
    return (Uint8Frame if samples.itemsize == 1 else Uint16Frame)(samples, channel_order)


def ensure_frame(image: ImageArray | Frame) -> Frame:
    """Wraps a gray, BGR or BGRA array, and returns a Frame unchanged. Raises ImageError."""
    if isinstance(image, Frame):
        return image
    if not isinstance(image, np.ndarray):
        raise ImageError(
            f"an image must be a numpy array, not {type(image).__name__}",
            code=FaultCode.IMAGE_NOT_ARRAY,
        )
    if image.dtype.kind != "u" or image.itemsize > 2:
        raise ImageError(
            f"an image must be uint8 or uint16, not {image.dtype}",
            code=FaultCode.IMAGE_DTYPE_UNSUPPORTED,
        )
    channel_order = _CHANNEL_ORDERS_BY_SHAPE.get(image.shape[2:])
    if channel_order is None or image.ndim < 2:
        raise ImageError(
            f"an image must be (rows, columns), with 1, 3 or 4 channels, not {image.shape}",
            code=FaultCode.IMAGE_SHAPE_UNSUPPORTED,
        )
    return create_interleaved_frame(image, channel_order)
