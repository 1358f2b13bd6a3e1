"""Converts a full image message to BGR, as OpenCV's trackers require.

It is part of the baselines' timed work, so it shares no code with `drci_ros.images`.
"""

from typing import Any

import cv2
import numpy as np

from drci_ros.core.arrays import ImageArray
from drci_ros.ros.images import is_compressed

BGR_CONVERSION_CODES = {
    "rgb8": cv2.COLOR_RGB2BGR,
    "mono8": cv2.COLOR_GRAY2BGR,
    "mono16": cv2.COLOR_GRAY2BGR,
    "yuyv": cv2.COLOR_YUV2BGR_YUY2,
    "nv12": cv2.COLOR_YUV2BGR_NV12,
    "bayer_rggb8": cv2.COLOR_BayerBG2BGR,
}


def convert_message_to_bgr(message: Any) -> ImageArray:
    """`message` is an Image or a CompressedImage in one of the benchmark's encodings."""
    data = np.frombuffer(message.data, np.uint8)
    if is_compressed(message):
        return np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR))
    pixels: ImageArray = data.reshape(-1, message.width, message.step // message.width)
    if message.encoding == "bgr8":
        return pixels
    if message.encoding == "mono16":
        pixels = cv2.normalize(
            pixels.view(np.uint16), np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U
        )
    return cv2.cvtColor(pixels, BGR_CONVERSION_CODES[message.encoding])
