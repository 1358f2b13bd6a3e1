"""H.264 and H.265 packets, and what their NAL unit types reveal without a decoder."""

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

# `VideoPacket.codec` -> FFmpeg's codec name, and the reverse.
FFMPEG_CODEC_NAMES = {"h264": "h264", "h265": "hevc"}
PACKET_CODECS = {name: codec for codec, name in FFMPEG_CODEC_NAMES.items()}
START_CODE = b"\0\0\1"
RECOVERY_POINT_PAYLOAD_TYPE = 6


class VideoPacket(NamedTuple):
    """One encoded frame, or only the parameter sets of the frames that follow.

    Attributes:
        codec: `h264` or `h265`.
        data: One access unit in Annex B format.
        stamp: In nanoseconds.
    """

    codec: str
    data: bytes
    stamp: int


class NalKind(Enum):
    VPS = auto()
    SPS = auto()
    PPS = auto()
    SEI = auto()
    SLICE = auto()
    KEYFRAME_SLICE = auto()
    OTHER = auto()


# In the order that a decoder needs them.
PARAMETER_SET_KINDS = (NalKind.VPS, NalKind.SPS, NalKind.PPS)
SLICE_KINDS = (NalKind.SLICE, NalKind.KEYFRAME_SLICE)

# Codec -> nal_unit_type -> kind.
_NAL_KINDS = {
    "h264": {
        1: NalKind.SLICE,
        5: NalKind.KEYFRAME_SLICE,
        6: NalKind.SEI,
        7: NalKind.SPS,
        8: NalKind.PPS,
    },
    "h265": {
        **dict.fromkeys(range(10), NalKind.SLICE),
        **dict.fromkeys(range(16, 22), NalKind.KEYFRAME_SLICE),
        32: NalKind.VPS,
        33: NalKind.SPS,
        34: NalKind.PPS,
        39: NalKind.SEI,
        40: NalKind.SEI,
    },
}


class NalUnit(NamedTuple):
    """`header` and `payload` follow a start code. `payload` has emulation prevention bytes."""

    kind: NalKind
    header: bytes
    payload: bytes

    def to_annex_b(self) -> bytes:
        return b"".join((b"\0", START_CODE, self.header, self.payload))


def iterate_nal_units(packet: VideoPacket) -> Iterator[NalUnit]:
    """Yields nothing for data without a start code."""
    is_h264 = packet.codec == "h264"
    header_size = 1 if is_h264 else 2
    for chunk in packet.data.split(START_CODE)[1:]:
        if len(chunk) >= header_size:
            unit_type = chunk[0] & 0x1F if is_h264 else chunk[0] >> 1 & 0x3F
            kind = _NAL_KINDS[packet.codec].get(unit_type, NalKind.OTHER)
            yield NalUnit(kind, chunk[:header_size], chunk[header_size:].rstrip(b"\0"))


def is_keyframe(packet: VideoPacket) -> bool:
    """Whether decoding can start at `packet`, given the stream's parameter sets."""
    return has_keyframe(packet.codec, list(iterate_nal_units(packet)))


def has_keyframe(codec: str, units: list[NalUnit]) -> bool:
    """Whether `units` are an IDR or IRAP frame, a recovery point, or an I-frame after an SPS."""
    slices = [unit for unit in units if unit.kind in SLICE_KINDS]
    if not slices:
        return False
    if slices[0].kind is NalKind.KEYFRAME_SLICE or any(map(is_recovery_point, units)):
        return True
    has_sps = any(unit.kind is NalKind.SPS for unit in units)
    return codec == "h264" and has_sps and _is_h264_intra_slice(slices[0])


def _is_h264_intra_slice(unit: NalUnit) -> bool:
    # The Exp-Golomb codes of first_mb_in_slice = 0, then slice_type = 7 or 2.
    return bool(unit.payload) and (unit.payload[0] == 0b1_0001000 or unit.payload[0] >> 4 == 0b1011)


def is_recovery_point(unit: NalUnit) -> bool:
    """Whether `unit` is an SEI with a recovery point, as intra refresh and open GOPs have."""
    if unit.kind is not NalKind.SEI:
        return False
    payload, offset = remove_emulation_prevention(unit.payload), 0
    # The last byte holds the stop bit.
    while offset < len(payload) - 1:
        payload_type, offset = _read_sei_number(payload, offset)
        if payload_type == RECOVERY_POINT_PAYLOAD_TYPE:
            return True
        payload_size, offset = _read_sei_number(payload, offset)
        offset += payload_size
    return False


def _read_sei_number(payload: bytes, offset: int) -> tuple[int, int]:
    """Returns the sum of the bytes up to the first one below 255, and the offset after it."""
    end = offset
    while end < len(payload) and payload[end] == 0xFF:
        end += 1
    return sum(payload[offset : end + 1]), end + 1


def remove_emulation_prevention(payload: bytes) -> bytes:
    return payload.replace(b"\0\0\3", b"\0\0")


def extract_parameter_sets(packet: VideoPacket) -> bytes:
    """Returns the VPS, SPS and PPS units of `packet` in Annex B format. Empty if it has none."""
    units = iterate_nal_units(packet)
    return b"".join(unit.to_annex_b() for unit in units if unit.kind in PARAMETER_SET_KINDS)


def has_picture(units: Iterable[NalUnit]) -> bool:
    """False for the units of a packet that has only parameter sets or other metadata."""
    return any(unit.kind in SLICE_KINDS for unit in units)
