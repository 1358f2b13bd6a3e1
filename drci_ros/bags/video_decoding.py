"""Decodes the H.264 and H.265 packets among a camera's images, in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from drci_ros.bags.image_record import ImageRecord
from drci_ros.core.errors import ImageError
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.frame import Frame
from drci_ros.images.packets import (
    VideoPacket,
    extract_parameter_sets,
    has_picture,
    is_keyframe,
    iterate_nal_units,
)

if TYPE_CHECKING:
    from drci_ros.images.packet_decoder import PacketDecoder

# Above either limit, deferred packets are decoded instead of kept.
MAX_DEFERRED_BYTES = 32 * 2**20
MAX_DEFERRED_PACKET_COUNT = 2000
# Neither codec delays a frame by more than 16 packets.
MAX_PENDING_FRAME_COUNT = 32
# A larger step back in the stamps is a clock change rather than B-frame reordering.
MAX_REORDER_NANOSECONDS = NANOSECONDS_PER_SECOND
SKIPPED_FRAME_FAULT = Fault(
    FaultCode.VIDEO_KEYFRAME_PENDING, "the video cannot be decoded before the next keyframe"
)
SKIPPED_FRAME_CODES = (FaultCode.VIDEO_KEYFRAME_PENDING, FaultCode.VIDEO_PACKET_CORRUPT)


def is_frame(image: ImageRecord) -> bool:
    """False for a packet of only parameter sets or other metadata. True for a corrupt packet."""
    units = list(iterate_nal_units(image.packet)) if image.packet else []
    return not units or has_picture(units)


def decode_video(
    images: Iterable[ImageRecord], is_requested: Callable[[int], bool], stop_log_time: int
) -> Iterator[ImageRecord]:
    """Yields the requested images in display order, each video frame with `frame` or `fault` set.

    Other packets are decoded only if a requested frame may depend on them.

    Args:
        is_requested: Takes a log time.
        stop_log_time: Nothing is requested from this log time on.
    """
    decoder = _RecordDecoder()
    deferred = _DeferredPackets(decoder)
    for image in images:
        is_needed = is_requested(image.log_time) or any(map(is_requested, decoder.log_times))
        if not is_needed and image.log_time >= stop_log_time:
            return
        if image.packet is None:
            deferred.discard_packets()
            outputs = [*decoder.flush(), image]
        elif is_needed:
            deferred.decode_packets()
            outputs = decoder.decode_record(image, image.packet)
        else:
            deferred.add_packet(image, image.packet)
            continue
        yield from (output for output in outputs if is_requested(output.log_time))
    yield from (output for output in decoder.flush() if is_requested(output.log_time))


class _PendingImage(NamedTuple):
    decoder_stamp: int
    image: ImageRecord


class _RecordDecoder:
    """Returns exactly one ImageRecord for each packet that is a frame.

    The nth frame in display order takes the index and log time of the nth packet, so that both
    keep increasing in a stream with B-frames.
    """

    def __init__(self) -> None:
        # The frame index and log time of each packet whose frame is outstanding.
        self._positions: deque[tuple[int, int]] = deque()
        self._pending: list[_PendingImage] = []
        self._decoder: PacketDecoder | None = None

    @property
    def log_times(self) -> Iterator[int]:
        """The log times of the outstanding frames."""
        return (log_time for _, log_time in self._positions)

    def decode_record(self, image: ImageRecord, packet: VideoPacket) -> list[ImageRecord]:
        if self._decoder is None:
            # FFmpeg's libraries cost memory and start-up time, so only video loads them.
            from drci_ros.images.packet_decoder import PacketDecoder

            self._decoder = PacketDecoder()
        # Frames are matched to packets by stamp, so a camera without stamps needs distinct ones.
        packet = packet._replace(stamp=packet.stamp or image.frame_index + 1)
        if is_frame(image):
            self._positions.append((image.frame_index, image.log_time))
            self._pending.append(_PendingImage(packet.stamp, image))
        try:
            outputs = self._match_frames(self._decoder.decode_packet(packet))
        except ImageError as error:
            outputs = self._skip_frames(self._pending)
            fault = Fault(error.code, str(error))
            return [output._replace(fault=fault) for output in outputs[:1]] + outputs[1:]
        if self._decoder.is_waiting_for_keyframe:
            return outputs + self._skip_frames(self._pending)
        return outputs + self._skip_frames(self._pending[:-MAX_PENDING_FRAME_COUNT])

    def flush(self) -> list[ImageRecord]:
        """Returns the outstanding frames. Decoding then starts again at a keyframe."""
        if self._decoder is None:
            return []
        return self._match_frames(self._decoder.flush()) + self._skip_frames(self._pending)

    def _match_frames(self, frames: list[tuple[Frame, int]]) -> list[ImageRecord]:
        outputs = []
        for frame, stamp in frames:
            # The decoder omits some frames silently, such as those before a recovery point.
            outputs += self._skip_frames(
                item
                for item in self._pending
                if 0 < stamp - item.decoder_stamp < MAX_REORDER_NANOSECONDS
            )
            if match := next((item for item in self._pending if item.decoder_stamp == stamp), None):
                outputs.append(self._take_image(match)._replace(frame=frame))
        return outputs

    def _skip_frames(self, items: Iterable[_PendingImage]) -> list[ImageRecord]:
        return [
            self._take_image(item)._replace(fault=SKIPPED_FRAME_FAULT)
            for item in sorted(items, key=lambda item: item.decoder_stamp)
        ]

    def _take_image(self, item: _PendingImage) -> ImageRecord:
        self._pending = [other for other in self._pending if other is not item]
        frame_index, log_time = self._positions.popleft()
        return item.image._replace(frame_index=frame_index, log_time=log_time)


class _DeferredPackets:
    """Keeps the last two groups of pictures undecoded. An open one depends on its predecessor."""

    def __init__(self, decoder: _RecordDecoder) -> None:
        self._decoder = decoder
        self._items: list[tuple[ImageRecord, VideoPacket]] = []
        self._last_keyframe_index = 0
        self._size_bytes = 0

    def add_packet(self, image: ImageRecord, packet: VideoPacket) -> None:
        if is_keyframe(packet):
            self.discard_packets(self._last_keyframe_index)
            self._last_keyframe_index = len(self._items)
        self._items.append((image, packet))
        self._size_bytes += len(packet.data)
        if self._size_bytes > MAX_DEFERRED_BYTES or len(self._items) > MAX_DEFERRED_PACKET_COUNT:
            self.decode_packets()

    def decode_packets(self) -> None:
        """Decodes every deferred packet, and discards the frames."""
        for image, packet in self._take_items(None):
            self._decoder.decode_record(image, packet)

    def discard_packets(self, count: int | None = None) -> None:
        """Discards the oldest `count` packets, or all, except for their parameter sets."""
        if items := self._take_items(count):
            self._decoder.flush()
        for image, packet in items:
            if parameter_sets := extract_parameter_sets(packet):
                packet = packet._replace(data=parameter_sets)
                self._decoder.decode_record(image._replace(packet=packet), packet)

    def _take_items(self, count: int | None) -> list[tuple[ImageRecord, VideoPacket]]:
        items = self._items[:count]
        del self._items[:count]
        self._last_keyframe_index = 0
        self._size_bytes -= sum(len(packet.data) for _, packet in items)
        return items
