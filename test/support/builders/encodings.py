"""The image encodings under test, and the encoder that produces them."""

from drci_ros.simulation.encodings import GRAY_ENCODINGS, YUV_ENCODINGS, encode_image

__all__ = ["ALL_ENCODINGS", "GRAY_ENCODINGS", "YUV_ENCODINGS", "encode_image"]

BAYER_ENCODINGS = [
    f"bayer_{pattern}{bit_depth}"
    for pattern in ("rggb", "bggr", "gbrg", "grbg")
    for bit_depth in (8, 16)
]
INTERLEAVED_ENCODINGS = [
    *(f"{order}{bit_depth}" for bit_depth in (8, 16) for order in ("bgr", "rgb", "bgra", "rgba")),
    "8UC3",
]
ALL_ENCODINGS = INTERLEAVED_ENCODINGS + BAYER_ENCODINGS + YUV_ENCODINGS + GRAY_ENCODINGS
