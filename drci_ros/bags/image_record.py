"""One image of a bag, whatever its message type and transport."""

from typing import Any, NamedTuple

from drci_ros.bags.serialisation import deserialise_record
from drci_ros.bags.storage.base import BagRecord
from drci_ros.bags.zstd_transport import is_zstd_image, unpack_zstd_image
from drci_ros.core.errors import BagError, ImageError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.images.compressed import DecodeHint
from drci_ros.images.frame import Frame
from drci_ros.images.packets import VideoPacket
from drci_ros.ros.images import get_image_stamp, parse_image_frame, parse_video_packet


class ImageRecord(NamedTuple):
    """A deserialised image message. A still image is decoded only by `decode_frame`.

    Attributes:
        frame_index: The zero-based index of the image among the camera's, in display order.
        log_time: When the recorder received the message, in nanoseconds.
        stamp: The message's stamp in nanoseconds, or 0 if there is none.
        message: None if the record is corrupt.
        packet: The H.264 or H.265 data of a video message.
        frame: The decoded frame of a video message.
        fault: Why the image is known to be unreadable.
    """

    frame_index: int
    log_time: int
    stamp: int
    message: Any
    packet: VideoPacket | None = None
    frame: Frame | None = None
    fault: Fault | None = None

    @classmethod
    def from_record(cls, frame_index: int, record: BagRecord) -> "ImageRecord":
        try:
            message = deserialise_record(record)
        except BagError:
            fault = Fault(FaultCode.IMAGE_MESSAGE_CORRUPT, "the message is damaged")
            return cls(frame_index, record.log_time, 0, None, fault=fault)
        image = cls(frame_index, record.log_time, get_image_stamp(message), message)
        try:
            return image._replace(packet=parse_video_packet(message))
        except ImageError as error:
            return image._replace(fault=Fault(error.code, str(error)))

    @property
    def lookup_stamp(self) -> int:
        """The time that matches this image to its detections."""
        return self.stamp or self.log_time

    def decode_frame(self, decode_hint: DecodeHint | None = None) -> Frame:
        """Raises ImageError."""
        if self.fault:
            raise ImageError(self.fault.detail, code=self.fault.code)
        return self.frame or parse_image_frame(self.unpack_message(), decode_hint)

    def unpack_message(self) -> Any:
        """Returns `message`, or the Image inside a zstd message. Raises ImageError."""
        return unpack_zstd_image(self.message) if is_zstd_image(self.message) else self.message
