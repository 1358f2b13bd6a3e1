"""Reads image and video messages, whether rclpy or a bag made them."""

import re
from typing import TYPE_CHECKING, Any

from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.images.compressed import CompressedFrame, DecodeHint
from drci_ros.images.frame import Frame
from drci_ros.images.packets import VideoPacket
from drci_ros.images.raw import NATIVE_ENCODINGS, convert_with_cv_bridge, raw_frame
from drci_ros.ros.messages import convert_stamp_to_nanoseconds

if TYPE_CHECKING:
    from drci_ros.images.packet_decoder import PacketDecoder

# These match codec names and FFmpeg's encoder names, such as `libx264` and `hevc_nvenc`.
CODEC_PATTERNS = {
    "h264": re.compile(r"[hx]\.?264|\bavc1?\b", re.IGNORECASE),
    "h265": re.compile(r"[hx]\.?265|hevc|\bhvc1\b|kvazaar", re.IGNORECASE),
}
UNSUPPORTED_CODEC_PATTERN = re.compile(r"vp[89x]|av1|rav1e|theora|266|vvc|mpeg[124]", re.IGNORECASE)


def is_compressed(image: Any) -> bool:
    """Whether `image` is a CompressedImage or a CompressedVideo."""
    return hasattr(image, "format")


def get_image_stamp(message: Any) -> int:
    """In nanoseconds. A CompressedVideo has no header."""
    stamp = message.header.stamp if hasattr(message, "header") else message.timestamp
    return convert_stamp_to_nanoseconds(stamp)


def get_image_frame_id(message: Any) -> str:
    return str(getattr(message, "header", message).frame_id)


def parse_video_codec(message: Any) -> str | None:
    """Returns `h264` or `h265`, or None for a still image. Raises ImageError for other video."""
    name = message.format if is_compressed(message) else message.encoding
    for codec, pattern in CODEC_PATTERNS.items():
        if pattern.search(name):
            return codec
    is_video_type = hasattr(message, "pts") or hasattr(message, "timestamp")
    if is_video_type or UNSUPPORTED_CODEC_PATTERN.search(name):
        raise ImageError(
            f"the video codec '{name}' is not supported; set the publisher to H.264 or H.265",
            code=FaultCode.VIDEO_CODEC_UNSUPPORTED,
        )
    return None


def parse_video_packet(message: Any) -> VideoPacket | None:
    """Takes an Image, CompressedImage, FFMPEGPacket or CompressedVideo.

    Returns None for a still image. Raises ImageError for a codec other than H.264 and H.265.
    """
    codec = parse_video_codec(message)
    return VideoPacket(codec, bytes(message.data), get_image_stamp(message)) if codec else None


def parse_image_frame(image: Any, decode_hint: DecodeHint | None = None) -> Frame:
    """Takes a still Image or CompressedImage. Raises ImageError."""
    if is_compressed(image):
        return CompressedFrame(image.data, image.format, decode_hint=decode_hint)
    if image.encoding.lower() in NATIVE_ENCODINGS or len(image.data) == 0:
        return raw_frame(image)
    return convert_with_cv_bridge(image)


class ImageMessageDecoder:
    """Converts one camera's messages, of any image or video type, to frames."""

    def __init__(self) -> None:
        self._decode_hint = DecodeHint()
        self._packet_decoder: PacketDecoder | None = None

    def decode_message(self, message: Any) -> list[tuple[Frame, int]]:
        """Returns zero or more frames with their stamps. Video needs every message, in order.

        Raises ImageError, and stays usable.
        """
        packet = parse_video_packet(message)
        if packet is None:
            return [(parse_image_frame(message, self._decode_hint), get_image_stamp(message))]
        if self._packet_decoder is None:
            # FFmpeg's libraries cost memory and start-up time, so only video loads them.
            from drci_ros.images.packet_decoder import PacketDecoder

            self._packet_decoder = PacketDecoder()
        return self._packet_decoder.decode_packet(packet)
