"""Frames from JPEG, PNG and similar data: a sensor_msgs/CompressedImage or an image file."""

import copy
import io
import warnings
from dataclasses import dataclass
from typing import Any, BinaryIO

import cv2
import numpy as np
from PIL import Image

from drci_ros.core.arrays import ImageArray
from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.images.bayer import BayerFrame
from drci_ros.images.frame import (
    Frame,
    SamplingGrid,
    check_image_size,
    create_interleaved_frame,
    ensure_frame,
)
from drci_ros.images.raw import BAYER_ENCODINGS

END_OF_IMAGE_MARKERS = {"JPEG": b"\xff\xd9", "PNG": b"IEND"}
EXIF_ORIENTATION_TAG = 274
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
# Downscale factor -> imdecode flags.
REDUCED_DECODE_FLAGS = {
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}


@dataclass
class DecodeHint:
    """The downscale factor that a camera's previous JPEG needed; the next is decoded at it first.

    It affects only speed. The sampled pixels depend only on `set_min_sampling_step`.
    """

    scale: int = 1


class CompressedFrame(Frame):
    """Decodes on construction, to detect corruption, and again on demand after a release.

    Args:
        data: The compressed bytes.
        message_format: A CompressedImage's `format`, such as `rgb8; jpeg compressed bgr8`.
        decode_flags: The flags for `cv2.imdecode`.
        decode_hint: Shared by one camera's frames. Enables reduced-size decoding of colour JPEGs.
    """

    is_compressed = True

    def __init__(
        self,
        data: Any,
        message_format: str = "",
        decode_flags: int = cv2.IMREAD_UNCHANGED,
        decode_hint: DecodeHint | None = None,
    ) -> None:
        self._data = data
        self._message_format = message_format.lower()
        self._decode_flags = decode_flags
        if "compresseddepth" in self._message_format:
            raise ImageError(
                f"the format '{message_format}' is a depth map; expected a colour or gray image",
                code=FaultCode.IMAGE_IS_DEPTH_MAP,
            )
        if len(data) == 0:
            raise ImageError("the compressed image is empty", code=FaultCode.COMPRESSED_IMAGE_EMPTY)
        header = _read_header(bytes(data))
        self._decode_hint = decode_hint if decode_hint and _can_decode_reduced(header) else None
        self._scale = 1
        self._frames_by_scale: dict[int, Frame] = {}
        frame = self._decode_frame(self._decode_hint.scale if self._decode_hint else 1)
        size = header.size if self._decode_hint else frame.size
        super().__init__(*size, len(data), frame.channel_order)

    @classmethod
    def from_file(
        cls, contents: bytes, decode_hint: DecodeHint | None = None, *, applies_exif: bool = True
    ) -> "CompressedFrame":
        # Unlike IMREAD_UNCHANGED, these flags apply the EXIF orientation, as image viewers do.
        flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH
        flags |= 0 if applies_exif else cv2.IMREAD_IGNORE_ORIENTATION
        return cls(contents, "", flags, decode_hint)

    def set_min_sampling_step(self, step: float) -> None:
        if self._decode_hint:
            self._decode_hint.scale = self._scale = _select_scale(step)

    def decode_copy(self, max_downscale_factor: float) -> Frame:
        """Returns the decoded image. It changes no state, so any thread may call it."""
        duplicate = copy.copy(self)
        duplicate._frames_by_scale = dict(duplicate._frames_by_scale)
        scale = _select_scale(max_downscale_factor) if self._decode_hint else 1
        return duplicate._decode_frame(scale)

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        return self._decode_frame(1).read_region(left, top, right, bottom)

    def sample_luma(self, size: tuple[int, int]) -> ImageArray:
        return self._decode_frame(self._scale).sample_luma(size)

    def sample_sparse_grid(self, grid: SamplingGrid) -> ImageArray | None:
        frame, scale = self._decode_frame(self._scale), self._scale
        if scale == 1:
            return frame.sample_sparse_grid(grid)
        pixels = frame.read_region(0, 0, *frame.size)
        return grid.downscale_coordinates(scale, scale).sample_pixels(pixels)

    def to_bgr(self, size: tuple[int, int] | None = None) -> ImageArray:
        return self._decode_frame(1).to_bgr(size)

    def release_decoded_pixels(self) -> None:
        self._scale, self._frames_by_scale = 1, {}

    def _decode_frame(self, scale: int) -> Frame:
        """Returns the image downscaled by `scale`, from the cache if possible."""
        if scale not in self._frames_by_scale:
            flags = REDUCED_DECODE_FLAGS.get(scale, self._decode_flags)
            try:
                pixels = cv2.imdecode(np.frombuffer(self._data, np.uint8), flags)
            except cv2.error as error:
                raise _create_corruption_error() from error
            if pixels is None:
                raise _create_corruption_error()
            self._frames_by_scale[scale] = self._wrap_pixels(pixels)
        return self._frames_by_scale[scale]

    def _wrap_pixels(self, pixels: ImageArray) -> Frame:
        source_encoding, _, compression = self._message_format.partition(";")
        frame = ensure_frame(pixels)
        if pixels.ndim == 2 and source_encoding in BAYER_ENCODINGS:
            return BayerFrame(pixels, BAYER_ENCODINGS[source_encoding][0])
        if "compressed rgb" in compression:
            return create_interleaved_frame(pixels, frame.channel_order.replace("bgr", "rgb"))
        return frame


def _select_scale(max_factor: float) -> int:
    return max((scale for scale in REDUCED_DECODE_FLAGS if scale <= max_factor), default=1)


def _can_decode_reduced(header: Image.Image) -> bool:
    is_colour_jpeg = (header.format, header.mode) == ("JPEG", "RGB")
    # Orientation metadata may swap the header's width and height.
    return is_colour_jpeg and not {"exif", "xmp"} & header.info.keys()


def read_jpeg_or_png_size(file: BinaryIO) -> tuple[int, int] | None:
    """Returns the size after the EXIF orientation, from the header. Raises ImageError.

    Returns None for other images, whose orientation depends on the version of OpenCV.
    """
    header = _open_header(file)
    if header.format == "PNG":
        return None if "exif" in header.info else header.size
    if header.format not in ("JPEG", "MPO"):
        return None
    exif = Image.Exif()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # `getexif` would also use the XMP orientation, which OpenCV ignores.
            exif.load(header.info.get("exif", b""))
            is_transposed = exif.get(EXIF_ORIENTATION_TAG) in TRANSPOSED_ORIENTATIONS
    except Exception:  # Corrupt metadata raises many types.
        return None
    return (header.height, header.width) if is_transposed else header.size


def _open_header(stream: BinaryIO) -> Image.Image:
    """Validates the header before decoding, to reject decompression bombs. Raises ImageError."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            header = Image.open(stream)
    except Image.DecompressionBombError as error:
        raise ImageError(
            f"the compressed image is too large: {error}", code=FaultCode.COMPRESSED_IMAGE_TOO_LARGE
        ) from error
    except Exception as error:  # Each format's reader raises different types.
        raise ImageError(
            "the compressed image is corrupt, or is not JPEG or PNG",
            code=FaultCode.COMPRESSED_HEADER_INVALID,
        ) from error
    check_image_size(*header.size)
    return header


def _read_header(data: bytes) -> Image.Image:
    """Like `_open_header`, but also rejects a truncated image."""
    stream = io.BytesIO(data)
    header = _open_header(stream)
    # Older OpenCV fills a truncated JPEG with gray, and libpng prints an error on every attempt.
    end_marker = END_OF_IMAGE_MARKERS.get(header.format or "")
    if end_marker and data.rfind(end_marker) < stream.tell():
        raise _create_corruption_error()
    return header


def _create_corruption_error() -> ImageError:
    return ImageError(
        "the compressed image is truncated or corrupt", code=FaultCode.COMPRESSED_DATA_CORRUPT
    )
