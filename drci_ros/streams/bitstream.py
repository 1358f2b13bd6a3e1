"""Follows the headers of a live H.264 or H.265 stream."""

from contextlib import suppress

from drci_ros.core.errors import ImageError
from drci_ros.images.packet_gaps import GapDetector
from drci_ros.images.packet_headers import ParameterSets
from drci_ros.images.packets import (
    PARAMETER_SET_KINDS,
    SLICE_KINDS,
    NalKind,
    NalUnit,
    VideoPacket,
    has_keyframe,
    iterate_nal_units,
)


class BitstreamParser:
    """Adds the stream's latest parameter sets to each keyframe that lacks them, and detects gaps.

    Args:
        extradata: The parameter sets from the SDP, in Annex B format.
    """

    def __init__(self, codec: str, extradata: bytes | None) -> None:
        self._codec = codec
        self._parameter_sets = ParameterSets(codec)
        self._gap_detector = GapDetector()
        self._store_parameter_sets(VideoPacket(codec, extradata or b"", 0))

    def parse_packet(self, data: bytes, stamp: int) -> tuple[VideoPacket, bool]:
        """Returns the packet, and whether a frame before it was lost."""
        packet = VideoPacket(self._codec, data, stamp)
        units = self._store_parameter_sets(packet)
        if has_keyframe(self._codec, units):
            packet = self._insert_parameter_sets(packet, units)
        return packet, self._detect_gap(units)

    def _detect_gap(self, units: list[NalUnit]) -> bool:
        first_slice = next((unit for unit in units if unit.kind in SLICE_KINDS), None)
        sequence = self._parameter_sets.sequence
        if first_slice is None or sequence is None:
            return False
        try:
            # With a constant stamp, a network stall does not count as a loss.
            return self._gap_detector.add_frame(first_slice, sequence, 0) is not None
        except ImageError:
            return True

    def _insert_parameter_sets(self, packet: VideoPacket, units: list[NalUnit]) -> VideoPacket:
        parameter_sets = self._parameter_sets.get_units()
        if all(unit in units for unit in parameter_sets):
            return packet
        units = [unit for unit in units if unit.kind not in PARAMETER_SET_KINDS]
        # An access unit delimiter must stay first.
        index = int(units[0].kind is NalKind.OTHER)
        units[index:index] = parameter_sets
        return packet._replace(data=b"".join(unit.to_annex_b() for unit in units))

    def _store_parameter_sets(self, packet: VideoPacket) -> list[NalUnit]:
        """Returns all of the packet's NAL units."""
        units = list(iterate_nal_units(packet))
        for unit in units:
            if unit.kind in PARAMETER_SET_KINDS:
                with suppress(ImageError):  # The decoder reports it.
                    self._parameter_sets.add_unit(unit)
        return units
