"""Converts a sensor_msgs/Image to a Frame.

`raw_frame` wraps the NATIVE_ENCODINGS without ROS and without a copy. `convert_with_cv_bridge`
is the fallback for all other encodings.
"""

import re
from functools import cache
from typing import Any, Protocol

import cv2
import numpy as np

from drci_ros.core.arrays import ImageArray
from drci_ros.core.errors import ImageError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.images.bayer import BAYER_CONVERSION_CODES, BayerFrame
from drci_ros.images.frame import Frame, check_image_size, create_interleaved_frame, ensure_frame
from drci_ros.images.yuv import PackedYuvFrame, SemiPlanarYuvFrame

# Encoding prefix -> channel order, channel count.
_CHANNEL_LAYOUTS = {
    "mono": ("gray", 1),
    "bgr": ("bgr", 3),
    "rgb": ("rgb", 3),
    "bgra": ("bgra", 4),
    "rgba": ("rgba", 4),
}
_OPENCV_TYPE_SUFFIXES = {"uc1": "mono", "uc3": "bgr", "uc4": "bgra"}

# Encoding -> channel order, channel count, bit depth.
_INTERLEAVED_ENCODINGS = {
    f"{prefix}{bit_depth}": (*layout, bit_depth)
    for prefix, layout in _CHANNEL_LAYOUTS.items()
    for bit_depth in (8, 16)
} | {
    f"{bit_depth}{suffix}": (*_CHANNEL_LAYOUTS[prefix], bit_depth)
    for suffix, prefix in _OPENCV_TYPE_SUFFIXES.items()
    for bit_depth in (8, 16)
}
# Encoding -> pattern, bit depth.
BAYER_ENCODINGS = {
    f"bayer_{pattern}{bit_depth}": (pattern, bit_depth)
    for pattern in BAYER_CONVERSION_CODES
    for bit_depth in (8, 16)
}
# Encoding -> offset of the luma byte.
_PACKED_YUV_ENCODINGS = {"yuyv": 0, "yuv422_yuy2": 0, "uyvy": 1, "yuv422": 1}
# Encoding -> OpenCV conversion code.
_SEMI_PLANAR_ENCODINGS = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21}

NATIVE_ENCODINGS = (
    *_INTERLEAVED_ENCODINGS,
    *BAYER_ENCODINGS,
    *_PACKED_YUV_ENCODINGS,
    *_SEMI_PLANAR_ENCODINGS,
)

# Encodings such as 32FC1 have no colour space, so cv_bridge does not convert them to BGR.
_NUMERIC_ENCODING_PATTERN = re.compile(r"\d+[USF]C\d*")


class RawImage(Protocol):
    """The fields of a sensor_msgs/Image, from rclpy or from a bag."""

    height: int
    width: int
    encoding: str
    is_bigendian: int
    step: int
    data: Any


def raw_frame(image: RawImage) -> Frame:
    """Wraps the buffer of `image` without copying it.

    Raises ImageError if the encoding is not in NATIVE_ENCODINGS, or the buffer does not match it.
    """
    check_image_size(image.width, image.height)
    encoding = image.encoding.lower()
    if encoding in _INTERLEAVED_ENCODINGS:
        channel_order, channel_count, bit_depth = _INTERLEAVED_ENCODINGS[encoding]
        samples = _view_buffer(image, image.height, channel_count, bit_depth)
        return create_interleaved_frame(samples, channel_order)
    if encoding in BAYER_ENCODINGS:
        pattern, bit_depth = BAYER_ENCODINGS[encoding]
        return BayerFrame(_view_buffer(image, image.height, 1, bit_depth)[..., 0], pattern)
    if encoding in _PACKED_YUV_ENCODINGS:
        _check_even_dimension(image, "width", image.width)
        samples = _view_buffer(image, image.height, 2, 8)
        return PackedYuvFrame(samples, _PACKED_YUV_ENCODINGS[encoding])
    if encoding in _SEMI_PLANAR_ENCODINGS:
        return _create_semi_planar_frame(image, _SEMI_PLANAR_ENCODINGS[encoding])
    raise ImageError(
        f"unknown encoding '{image.encoding}'; expected one of {', '.join(NATIVE_ENCODINGS)}",
        code=FaultCode.IMAGE_ENCODING_UNKNOWN,
    )


def _create_semi_planar_frame(image: RawImage, conversion_code: int) -> Frame:
    height = image.height
    # Some drivers include the chroma rows in `height`.
    if height % 3 == 0 and len(image.data) == height * image.step:
        height = height // 3 * 2
    _check_even_dimension(image, "width", image.width)
    _check_even_dimension(image, "height", height)
    planes = _view_buffer(image, height // 2 * 3, 1, 8)[..., 0]
    chroma = planes[height:].reshape(height // 2, image.width // 2, 2)
    return SemiPlanarYuvFrame(planes[:height], chroma, conversion_code)


def _check_even_dimension(image: RawImage, name: str, value: int) -> None:
    if value % 2:
        raise ImageError(
            f"a {image.encoding} image needs an even {name}, not {value}",
            code=FaultCode.IMAGE_DIMENSION_ODD,
        )


def _view_buffer(image: RawImage, row_count: int, channel_count: int, bit_depth: int) -> ImageArray:
    """Returns `image.data` as an array of shape (row_count, width, channel_count)."""
    dtype = np.dtype(f"{'>' if image.is_bigendian else '<'}u{bit_depth // 8}")
    pixel_bytes = channel_count * dtype.itemsize
    row_bytes = image.width * pixel_bytes
    name = f"the {image.width}x{image.height} {image.encoding} image"
    if image.step < row_bytes:
        raise ImageError(
            f"{name} has a step of {image.step}, but its rows need {row_bytes} bytes",
            code=FaultCode.IMAGE_STEP_TOO_SMALL,
        )
    required_bytes = image.step * (row_count - 1) + row_bytes
    if len(image.data) < required_bytes:
        raise ImageError(
            f"{name} is truncated: it has {len(image.data)} of {required_bytes} bytes",
            code=FaultCode.IMAGE_TRUNCATED,
        )
    view: ImageArray = np.ndarray(
        (row_count, image.width, channel_count),
        dtype,
        buffer=image.data,
        strides=(image.step, pixel_bytes, dtype.itemsize),
    )
    # OpenCV requires strides that are multiples of the sample size.
    return view if view.flags.aligned else view.copy()


def convert_with_cv_bridge(message: RawImage) -> Frame:
    """Converts an image whose encoding is not in NATIVE_ENCODINGS. Raises ImageError."""
    check_image_size(message.width, message.height)
    is_numeric = _NUMERIC_ENCODING_PATTERN.fullmatch(message.encoding)
    bridge = _load_cv_bridge()
    if isinstance(bridge, Fault):
        raise _create_encoding_error(message, bridge)
    try:
        pixels = bridge.imgmsg_to_cv2(message, "passthrough" if is_numeric else "bgr8")
    except Exception as error:  # Boost, NumPy and cv_bridge errors have no common base class.
        fault = Fault(FaultCode.CV_BRIDGE_CONVERSION_FAILED, f"cv_bridge failed ({error})")
        raise _create_encoding_error(message, fault) from error
    return ensure_frame(normalise_to_uint16(pixels) if is_numeric else pixels)


def normalise_to_uint16(samples: ImageArray) -> ImageArray:
    """Min-max normalises any numeric type, such as temperatures. Non-finite values become 0."""
    is_finite = np.isfinite(samples)
    minimum = samples[is_finite].min() if is_finite.any() else 0
    filled = np.where(is_finite, samples, minimum).astype(np.float64)
    return cv2.normalize(filled, np.empty(0), 0, 65535, cv2.NORM_MINMAX, cv2.CV_16U)


@cache
def _load_cv_bridge() -> Any:
    """Returns a CvBridge, or a Fault if it is unavailable. The slow import is deferred to here."""
    try:
        from cv_bridge import CvBridge

        return CvBridge()
    except ModuleNotFoundError:
        detail = "cv_bridge is not installed"
    except (ImportError, AttributeError, SystemError) as error:
        detail = f"cv_bridge failed to load; it may be built for another NumPy version ({error})"
    return Fault(FaultCode.CV_BRIDGE_UNAVAILABLE, detail)


def _create_encoding_error(message: RawImage, fault: Fault) -> ImageError:
    return ImageError(
        f"cannot read the encoding '{message.encoding}': {fault}. "
        f"Encodings supported without cv_bridge: {', '.join(NATIVE_ENCODINGS)}",
        code=fault.code,
    )
