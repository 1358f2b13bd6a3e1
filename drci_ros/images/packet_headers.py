"""Parses the few fields of H.264 and H.265 headers that size limits and gap detection need."""

from typing import NamedTuple

from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.images.frame import check_image_size
from drci_ros.images.packets import (
    PARAMETER_SET_KINDS,
    NalKind,
    NalUnit,
    remove_emulation_prevention,
)

# The values of profile_idc whose SPS has a chroma format and scaling lists.
H264_HIGH_PROFILES = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
MAX_PARAMETER_SET_BYTES = 4096
MAX_PARAMETER_SET_ID = 255
SLICE_HEADER_PREFIX_BYTES = 16


class SequenceParameters(NamedTuple):
    """An SPS. The size is before cropping. The fields with defaults exist only in H.264."""

    identifier: int
    width: int
    height: int
    frame_num_bit_count: int = 0
    has_colour_planes: bool = False
    has_fields: bool = False


class BitReader:
    """Reads a NAL unit's payload. Raises ImageError at its end."""

    def __init__(self, payload: bytes) -> None:
        data = remove_emulation_prevention(payload)
        self._remaining_bits = int.from_bytes(data, "big")
        self._remaining_count = 8 * len(data)

    def read_bits(self, bit_count: int) -> int:
        self._remaining_count -= bit_count
        if self._remaining_count < 0:
            raise _create_header_error()
        value, self._remaining_bits = divmod(self._remaining_bits, 1 << self._remaining_count)
        return value

    def read_unsigned(self, max_value: int = 2**32) -> int:
        """Reads an Exp-Golomb code."""
        zero_count = self._remaining_count - self._remaining_bits.bit_length()
        value = self.read_bits(2 * zero_count + 1) - 1
        if value > max_value:
            raise _create_header_error()
        return value

    def read_signed(self) -> int:
        code = self.read_unsigned()
        return (code + 1) // 2 if code % 2 else -(code // 2)


class ParameterSets:
    """The latest parameter sets of one stream, from which a new decoder can start."""

    def __init__(self, codec: str) -> None:
        self.codec = codec
        self.sequence: SequenceParameters | None = None
        self._units: dict[NalKind, dict[int, NalUnit]] = {kind: {} for kind in PARAMETER_SET_KINDS}

    @property
    def is_complete(self) -> bool:
        return bool(self.sequence and self._units[NalKind.PPS])

    def add_unit(self, unit: NalUnit) -> None:
        """Takes a VPS, SPS or PPS. Raises ImageError if it is corrupt or its size is too large."""
        units_by_id = self._units[unit.kind]
        if unit in units_by_id.values():
            return
        reader = BitReader(unit.payload[:MAX_PARAMETER_SET_BYTES])
        if unit.kind is NalKind.SPS:
            # After an invalid SPS, no frame may be decoded with the previous one.
            self.sequence, previous_units = None, dict(units_by_id)
            units_by_id.clear()
            sequence = _parse_h264_sps(reader) if self.codec == "h264" else _parse_h265_sps(reader)
            check_image_size(sequence.width, sequence.height)
            units_by_id.update(previous_units)
            self.sequence, identifier = sequence, sequence.identifier
            if identifier in units_by_id:
                self._units[NalKind.PPS].clear()
        elif unit.kind is NalKind.VPS:
            identifier = reader.read_bits(4)
        else:
            identifier = reader.read_unsigned(MAX_PARAMETER_SET_ID)
        units_by_id[identifier] = unit

    def get_units(self) -> list[NalUnit]:
        return [unit for units_by_id in self._units.values() for unit in units_by_id.values()]


def parse_frame_num(h264_slice: NalUnit, sequence: SequenceParameters) -> int:
    """Returns the counter that increments after each reference frame. Raises ImageError."""
    reader = BitReader(h264_slice.payload[:SLICE_HEADER_PREFIX_BYTES])
    for _ in ("first_mb_in_slice", "slice_type", "pic_parameter_set_id"):
        reader.read_unsigned()
    if sequence.has_colour_planes:
        reader.read_bits(2)
    return reader.read_bits(sequence.frame_num_bit_count)


def _parse_h264_sps(reader: BitReader) -> SequenceParameters:
    """Follows section 7.3.2.1.1 of H.264."""
    profile = reader.read_bits(24) >> 16
    identifier = reader.read_unsigned(31)
    has_colour_planes = False
    if profile in H264_HIGH_PROFILES:
        is_444 = reader.read_unsigned() == 3
        has_colour_planes = is_444 and bool(reader.read_bits(1))
        for _ in ("bit_depth_luma", "bit_depth_chroma"):
            reader.read_unsigned()
        reader.read_bits(1)  # qpprime_y_zero_transform_bypass_flag
        if reader.read_bits(1):
            _skip_scaling_lists(reader, 12 if is_444 else 8)
    frame_num_bit_count = reader.read_unsigned(12) + 4
    order_count_type = reader.read_unsigned(2)
    if order_count_type == 0:
        reader.read_unsigned()  # log2_max_pic_order_cnt_lsb_minus4
    elif order_count_type == 1:
        reader.read_bits(1)  # delta_pic_order_always_zero_flag
        for _ in ("offset_for_non_ref_pic", "offset_for_top_to_bottom_field"):
            reader.read_signed()
        for _ in range(reader.read_unsigned(255)):
            reader.read_signed()
    reader.read_unsigned()  # max_num_ref_frames
    reader.read_bits(1)  # gaps_in_frame_num_value_allowed_flag
    width, height = (16 * (reader.read_unsigned() + 1) for _ in range(2))
    has_fields = not reader.read_bits(1)
    if has_fields:
        height *= 2
    return SequenceParameters(
        identifier, width, height, frame_num_bit_count, has_colour_planes, has_fields
    )


def _skip_scaling_lists(reader: BitReader, list_count: int) -> None:
    for list_index in range(list_count):
        if reader.read_bits(1):
            scale = 8
            for _ in range(16 if list_index < 6 else 64):
                scale = (scale + reader.read_signed()) % 256
                if scale == 0:
                    break


def _parse_h265_sps(reader: BitReader) -> SequenceParameters:
    """Follows sections 7.3.2.2 and 7.3.3 of H.265."""
    sub_layer_count = reader.read_bits(8) >> 1 & 7
    profile_bit_count, level_bit_count = 88, 8
    reader.read_bits(profile_bit_count + level_bit_count)
    if sub_layer_count:
        presence_flags = [(reader.read_bits(1), reader.read_bits(1)) for _ in range(8)]
        for has_profile, has_level in presence_flags[:sub_layer_count]:
            reader.read_bits(has_profile * profile_bit_count + has_level * level_bit_count)
    identifier = reader.read_unsigned(15)
    if reader.read_unsigned() == 3:  # chroma_format_idc
        reader.read_bits(1)
    return SequenceParameters(identifier, reader.read_unsigned(), reader.read_unsigned())


def _create_header_error() -> ImageError:
    return ImageError(
        "a header in the video packet is truncated or corrupt", code=FaultCode.VIDEO_PACKET_CORRUPT
    )
