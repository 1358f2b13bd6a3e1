import struct
import zlib

import cv2
import numpy as np
import pytest
from support.builders.encodings import encode_image

from drci_ros.core.errors import ImageError
from drci_ros.images.compressed import CompressedFrame

RED_IMAGE = np.full((32, 48, 3), (20, 40, 220), np.uint8)


def compress_image(pixels, suffix):
    return cv2.imencode(suffix, pixels)[1].tobytes()


@pytest.mark.parametrize(
    ("stored_pixels", "suffix", "message_format"),
    [
        (RED_IMAGE, ".jpg", "jpeg"),
        (RED_IMAGE, ".png", ""),
        (RED_IMAGE, ".jpg", "rgb8; jpeg compressed bgr8"),
        (RED_IMAGE[..., ::-1], ".jpg", "rgb8; jpeg compressed rgb8"),
        (cv2.cvtColor(RED_IMAGE, cv2.COLOR_BGR2BGRA), ".png", "bgra8; png compressed bgra8"),
        (
            np.reshape(encode_image(RED_IMAGE, "bayer_rggb8").data, (32, 48)),
            ".png",
            "bayer_rggb8; png compressed ",
        ),
    ],
)
def test_channel_order_is_preserved_for_each_format(stored_pixels, suffix, message_format):
    frame = CompressedFrame(compress_image(stored_pixels, suffix), message_format)
    frame.release_decoded_pixels()
    np.testing.assert_allclose(frame.to_bgr().astype(int), RED_IMAGE, atol=3)


def test_16_bit_png_is_stretched_to_full_range():
    ramp = np.tile(np.arange(9000, 9064, dtype=np.uint16), (8, 1))
    image = CompressedFrame(compress_image(ramp, ".png"), "mono16; png compressed ").to_bgr()
    assert (image.min(), image.max()) == (0, 255)


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("kept_fraction", [0, 0.001, 0.5, 0.95])
def test_truncated_data_is_rejected(scene_images, suffix, kept_fraction):
    data = compress_image(scene_images[0], suffix)
    with pytest.raises(ImageError, match=r"empty|corrupt"):
        CompressedFrame(data[: int(kept_fraction * len(data))])


@pytest.mark.parametrize("side_pixels", [10_000, 60_000])
def test_oversized_dimensions_in_header_are_rejected(side_pixels):
    data = compress_image(RED_IMAGE, ".png")
    header = b"IHDR" + struct.pack(">II", side_pixels, side_pixels) + data[24:29]
    with pytest.raises(ImageError, match="limit"):
        CompressedFrame(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_compressed_depth_is_rejected():
    with pytest.raises(ImageError, match="depth"):
        CompressedFrame(compress_image(RED_IMAGE, ".png"), "16UC1; compressedDepth png")
