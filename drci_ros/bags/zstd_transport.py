"""Unpacks the CompressedImage messages of zstd_image_transport."""

import struct
import zlib
from typing import Any

import numpy as np
import zstandard

from drci_ros.bags.serialisation import build_message
from drci_ros.bags.storage.base import MAX_RECORD_BYTES
from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.images.frame import check_image_size
from drci_ros.ros.topics import IMAGE_TYPE

# height, width, is_bigendian, step and the length of the encoding, which follows.
PREFIX_STRUCT = struct.Struct("<IIBII")
GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS


def is_zstd_image(message: Any) -> bool:
    return getattr(message, "format", "") == "zstd"


def unpack_zstd_image(message: Any) -> Any:
    """Returns the Image that `message` contains. Raises ImageError."""
    data = memoryview(message.data)
    try:
        height, width, is_bigendian, step, encoding_length = PREFIX_STRUCT.unpack_from(data)
        check_image_size(width, height)
        payload_offset = PREFIX_STRUCT.size + encoding_length
        encoding = str(data[PREFIX_STRUCT.size : payload_offset], "ascii")
        # The chroma planes of a YUV encoding follow the `height` rows of luma.
        max_bytes = min(3 * height * max(step, 1), MAX_RECORD_BYTES)
        pixels = np.frombuffer(_decompress_payload(data[payload_offset:], max_bytes), np.uint8)
    except (struct.error, UnicodeDecodeError, zlib.error, zstandard.ZstdError) as error:
        raise ImageError(
            "the zstd image is truncated or corrupt", code=FaultCode.COMPRESSED_DATA_CORRUPT
        ) from error
    return build_message(
        IMAGE_TYPE, message.header, height, width, encoding, is_bigendian, step, pixels
    )


def _decompress_payload(payload: memoryview, max_bytes: int) -> bytes:
    # Despite the transport's name, most of its versions write gzip.
    if payload[: len(zstandard.FRAME_HEADER)] == zstandard.FRAME_HEADER:
        return zstandard.ZstdDecompressor().stream_reader(payload).read(max_bytes)
    return zlib.decompressobj(GZIP_WINDOW_BITS).decompress(payload, max_bytes)
