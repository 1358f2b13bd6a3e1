"""Decodes H.264 and H.265 packets, and withholds every frame that depends on a lost one."""

from collections import deque

import av

from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.images.decoded import wrap_video_frame
from drci_ros.images.frame import Frame
from drci_ros.images.packet_gaps import GapDetector
from drci_ros.images.packet_headers import ParameterSets
from drci_ros.images.packets import (
    FFMPEG_CODEC_NAMES,
    PARAMETER_SET_KINDS,
    SLICE_KINDS,
    NalKind,
    NalUnit,
    VideoPacket,
    has_keyframe,
    is_recovery_point,
    iterate_nal_units,
)

# A wait for a keyframe is reported when it exceeds either limit. Stamps may be zero.
KEYFRAME_TIMEOUT_SECONDS = 3
KEYFRAME_TIMEOUT_PACKET_COUNT = 200


class PacketDecoder:
    """Starts at the first keyframe, and again at the next keyframe after a gap or an error."""

    def __init__(self) -> None:
        self._parameter_sets = ParameterSets("h264")
        self._segment: _Segment | None = None
        self._has_new_parameter_sets = False
        self._skipped_count = 0
        self._first_skipped_stamp = 0

    @property
    def is_waiting_for_keyframe(self) -> bool:
        return self._segment is None

    def decode_packet(self, packet: VideoPacket) -> list[tuple[Frame, int]]:
        """Returns the frames that `packet` completes, with their stamps, in display order.

        Raises:
            ImageError: The packet is corrupt or too large, follows a gap, or prolongs a long wait
                for a keyframe. The decoder stays usable.
        """
        try:
            return self._decode_units(packet, list(iterate_nal_units(packet)))
        except ImageError:
            self._segment = None
            raise

    def flush(self) -> list[tuple[Frame, int]]:
        """Ends the stream, and returns the frames that B-frame reordering has delayed."""
        segment, self._segment = self._segment, None
        return segment.drain_frames() if segment else []

    def _decode_units(self, packet: VideoPacket, units: list[NalUnit]) -> list[tuple[Frame, int]]:
        if not units:
            raise _create_corruption_error(packet, "it has no Annex B start code")
        frames = []
        if packet.codec != self._parameter_sets.codec:
            frames = self.flush()
            self._parameter_sets = ParameterSets(packet.codec)
        for unit in (unit for unit in units if unit.kind in PARAMETER_SET_KINDS):
            self._parameter_sets.add_unit(unit)
            self._has_new_parameter_sets = True
        first_slice = next((unit for unit in units if unit.kind in SLICE_KINDS), None)
        if first_slice is None:
            return frames
        sequence = self._parameter_sets.sequence
        can_start = self._parameter_sets.is_complete and has_keyframe(packet.codec, units)
        if sequence is None or not (self._segment or can_start):
            self._skip_packet(packet)
            return frames
        if self._segment and (
            gap_reason := self._segment.gap_detector.add_frame(first_slice, sequence, packet.stamp)
        ):
            if not can_start:
                raise _create_gap_error(packet, gap_reason)
            frames = self.flush()
        if self._segment is None:
            self._segment = _Segment(_create_decoder(packet.codec, first_slice))
            self._segment.gap_detector.add_frame(first_slice, sequence, packet.stamp)
            self._has_new_parameter_sets, self._skipped_count = True, 0
        try:
            return frames + self._segment.decode_data(self._join_units(units), packet.stamp)
        except av.FFmpegError as error:
            reason = "it is damaged, or an earlier packet was lost"
            raise _create_corruption_error(packet, reason) from error

    def _join_units(self, units: list[NalUnit]) -> bytes:
        """Omits other SEI than recovery points: a camera's malformed SEI must not fail a frame."""
        selected_units = self._parameter_sets.get_units() if self._has_new_parameter_sets else []
        self._has_new_parameter_sets = False
        selected_units += [
            unit
            for unit in units
            if unit.kind not in (*PARAMETER_SET_KINDS, NalKind.SEI) or is_recovery_point(unit)
        ]
        return b"".join(unit.to_annex_b() for unit in selected_units)

    def _skip_packet(self, packet: VideoPacket) -> None:
        if self._skipped_count == 0:
            self._first_skipped_stamp = packet.stamp
        self._skipped_count += 1
        elapsed_seconds = (packet.stamp - self._first_skipped_stamp) / NANOSECONDS_PER_SECOND
        if (
            elapsed_seconds > KEYFRAME_TIMEOUT_SECONDS
            or self._skipped_count > KEYFRAME_TIMEOUT_PACKET_COUNT
        ):
            missing, advice = (
                ("a keyframe", "set the encoder's keyframe interval to about 1 s")
                if self._parameter_sets.is_complete
                else ("parameter sets (SPS and PPS)", "make the encoder send them with keyframes")
            )
            raise ImageError(
                f"skipped {self._skipped_count} {packet.codec} packets without {missing}; {advice}",
                code=FaultCode.VIDEO_KEYFRAME_PENDING,
            )


class _Segment:
    """The decoder's state from a keyframe to the next gap."""

    def __init__(self, context: av.VideoCodecContext) -> None:
        self._context = context
        self.gap_detector = GapDetector()
        self._pending_stamps: deque[int] = deque()
        self._has_display_stamps = False

    def decode_data(self, data: bytes, stamp: int) -> list[tuple[Frame, int]]:
        if self._pending_stamps and stamp < self._pending_stamps[-1]:
            self._has_display_stamps = True
        self._pending_stamps.append(stamp)
        packet = av.Packet(data)
        packet.pts = stamp
        frames = self._wrap_frames(self._context.decode(packet))
        # The decoder outputs no frame for some packets, such as those before a recovery point.
        while len(self._pending_stamps) > self._context.reorder_depth:
            self._pending_stamps.popleft()
        return frames

    def drain_frames(self) -> list[tuple[Frame, int]]:
        try:
            return self._wrap_frames(self._context.decode(None))
        except av.FFmpegError:
            return []

    def _wrap_frames(self, frames: list[av.VideoFrame]) -> list[tuple[Frame, int]]:
        stamped_frames = [(frame, self._take_stamp(frame)) for frame in frames]
        return [
            (wrap_video_frame(frame), stamp)
            for frame, stamp in stamped_frames
            if not frame.is_corrupt
        ]

    def _take_stamp(self, frame: av.VideoFrame) -> int:
        """Returns the stamp of the frame's packet, unless B-frames are stamped in decode order."""
        oldest_stamp = self._pending_stamps.popleft() if self._pending_stamps else None
        if oldest_stamp is None or self._has_display_stamps or not self._context.reorder_depth:
            return frame.pts or 0
        return oldest_stamp


def _create_decoder(codec: str, first_slice: NalUnit) -> av.VideoCodecContext:
    context = av.CodecContext.create(FFMPEG_CODEC_NAMES[codec], "r")
    assert isinstance(context, av.VideoCodecContext)
    # Frame threads delay each frame, and slice threads hide H.264 errors.
    context.thread_count = 1
    # Without this option, FFmpeg conceals errors. With it, H.264 cannot start in an open GOP,
    # whose frames release references that precede the start.
    if codec == "h265" or first_slice.kind is NalKind.KEYFRAME_SLICE:
        context.options = {"err_detect": "explode"}
    return context


def _create_corruption_error(packet: VideoPacket, reason: str) -> ImageError:
    return ImageError(
        f"cannot decode an {packet.codec} packet: {reason}; waiting for the next keyframe",
        code=FaultCode.VIDEO_PACKET_CORRUPT,
    )


def _create_gap_error(packet: VideoPacket, gap_reason: str) -> ImageError:
    return ImageError(
        f"{packet.codec} packets were lost ({gap_reason}); waiting for the next keyframe",
        code=FaultCode.VIDEO_PACKET_CORRUPT,
    )
