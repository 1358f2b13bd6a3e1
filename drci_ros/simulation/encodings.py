"""Encodes BGR images in camera formats.

It follows the specifications and shares no code with `drci_ros.images`, so it can test that code.
"""

import array
from types import SimpleNamespace

import cv2
import numpy as np

from drci_ros.core.arrays import ImageArray

GRAY_ENCODINGS = ["mono8", "8UC1", "mono16", "16UC1"]
YUV_ENCODINGS = ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21"]
# From (B, G, R, 1), with each colour in [0, 1], to (Y, U, V).
BT601_MATRIX = [
    [24.966, 128.553, 65.481, 16],
    [112, -74.203, -37.797, 128],
    [-18.214, -93.786, 112, 128],
]
# 16-bit samples occupy a narrow range far from zero, as those of a thermal camera do.
UINT16_SAMPLE_OFFSET = 29000
ROW_PADDING_VALUE = 77


def encode_image(
    image: ImageArray, encoding: str, *, padding: int = 0, big_endian: bool = False
) -> SimpleNamespace:
    """Returns the fields of a sensor_msgs/Image, except its header.

    Args:
        padding: The number of bytes to append to each row.
    """
    samples = _encode_samples(image, encoding)
    if "16" in encoding:
        samples = samples.astype(np.uint16) + UINT16_SAMPLE_OFFSET
        samples = samples.astype(">u2" if big_endian else "<u2")
    rows = np.ascontiguousarray(samples).view(np.uint8).reshape(len(samples), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=ROW_PADDING_VALUE)
    return SimpleNamespace(
        height=image.shape[0],
        width=image.shape[1],
        encoding=encoding,
        is_bigendian=int(big_endian),
        step=rows.shape[1],
        data=array.array("B", rows.tobytes()),
    )


def _encode_samples(image: ImageArray, encoding: str) -> ImageArray:
    if encoding in GRAY_ENCODINGS:
        return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    if encoding in YUV_ENCODINGS:
        return _encode_yuv_samples(image, encoding)
    planes = dict(zip("bgr", cv2.split(image), strict=True))
    planes["a"] = np.zeros_like(planes["b"])
    if encoding.startswith("bayer_"):
        mosaic = np.empty_like(planes["b"])
        for index, channel in enumerate(encoding[6:10]):
            sites = np.s_[index // 2 :: 2, index % 2 :: 2]
            mosaic[sites] = planes[channel][sites]
        return mosaic
    channel_order = "bgr" if encoding == "8UC3" else encoding.rstrip("168")
    return cv2.merge([planes[channel] for channel in channel_order])


def _encode_yuv_samples(image: ImageArray, encoding: str) -> ImageArray:
    yuv = cv2.transform(image, np.divide(BT601_MATRIX, (255, 255, 255, 1)))
    y, u, v = yuv[..., 0], yuv[:, ::2, 1], yuv[:, ::2, 2]
    chroma = np.dstack((v, u) if encoding == "nv21" else (u, v)).reshape(y.shape)
    if encoding.startswith("nv"):
        return np.vstack([y, chroma[::2]])
    return np.dstack((chroma, y) if encoding in ("yuv422", "uyvy") else (y, chroma))
