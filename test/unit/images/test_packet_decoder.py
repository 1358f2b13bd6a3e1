"""PacketDecoder on real x264 and x265 packets: start, loss, corruption, stamps and limits."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders.video_packets import (
    FIRST_STAMP,
    FRAME_INTERVAL_NANOSECONDS,
    build_panning_images,
    encode_packets,
)

from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.images.packet_decoder import PacketDecoder
from drci_ros.images.packet_headers import ParameterSets
from drci_ros.images.packets import (
    PARAMETER_SET_KINDS,
    NalKind,
    VideoPacket,
    extract_parameter_sets,
    has_picture,
    is_keyframe,
    iterate_nal_units,
)

FRAME_COUNT = 40
CODECS = ("h264", "h265")
each_codec = pytest.mark.parametrize("codec", CODECS)
ENCODER_OPTIONS = {
    "default": {},
    "b_frames": {"b_frame_count": 3},
    "open_gop": {"b_frame_count": 3, "encoder_parameters": "open-gop=1"},
    "intra_refresh": {"encoder_parameters": "intra-refresh=1:ref=1"},
    "long_gop": {"keyframe_interval": 35},
    "gop_17": {"keyframe_interval": 17},
}


@cache
def get_packets(codec, variant="default"):
    return encode_packets(build_panning_images(FRAME_COUNT), codec, **ENCODER_OPTIONS[variant])


@cache
def get_expected_images(codec, variant="default"):
    """Stamp -> image, from a decoder that receives every packet."""
    return decode_packets(get_packets(codec, variant))[0]


def decode_packets(packets):
    """Returns stamp -> image in output order, and the errors."""
    decoder, frames, errors = PacketDecoder(), [], []
    for packet in packets:
        try:
            frames += decoder.decode_packet(packet)
        except ImageError as error:
            errors.append(error)
    return {stamp: frame.to_bgr() for frame, stamp in frames + decoder.flush()}, errors


def decode_intact_frames(packets, variant="default"):
    """Asserts that no frame is smeared. Returns the frames' indexes and the errors."""
    images, errors = decode_packets(packets)
    expected_images = get_expected_images(packets[0].codec, variant)
    assert all(np.array_equal(image, expected_images[stamp]) for stamp, image in images.items())
    return [(stamp - FIRST_STAMP) // FRAME_INTERVAL_NANOSECONDS for stamp in images], errors


def remove_units(packet, kinds):
    units = [unit for unit in iterate_nal_units(packet) if unit.kind not in kinds]
    return packet._replace(data=b"".join(unit.to_annex_b() for unit in units))


@each_codec
def test_each_packet_returns_its_own_frame_without_delay(codec):
    decoder = PacketDecoder()
    for packet, image in zip(get_packets(codec), build_panning_images(FRAME_COUNT), strict=True):
        ((frame, stamp),) = decoder.decode_packet(packet)
        assert stamp == packet.stamp
        assert np.abs(frame.to_bgr().astype(int) - image).mean() < 10
    assert decoder.flush() == []


@each_codec
def test_decoding_starts_silently_at_the_first_keyframe(codec):
    packets = get_packets(codec)
    assert [index for index, packet in enumerate(packets) if is_keyframe(packet)] == [0, 10, 20, 30]
    assert decode_intact_frames(packets[3:]) == (list(range(10, FRAME_COUNT)), [])


@each_codec
@pytest.mark.parametrize(("lost_index", "keyframe_index"), [(4, 10), (10, 20)])
def test_decoding_resumes_at_the_keyframe_after_a_loss(codec, lost_index, keyframe_index):
    packets = get_packets(codec)
    indexes, (error,) = decode_intact_frames(packets[:lost_index] + packets[lost_index + 1 :])
    assert indexes == [*range(lost_index), *range(keyframe_index, FRAME_COUNT)]
    assert error.code == FaultCode.VIDEO_PACKET_CORRUPT


@each_codec
@pytest.mark.parametrize(
    ("variant", "start", "lost_count"),
    [("default", 14, 10), ("b_frames", 16, 10), ("long_gop", 5, 16), ("gop_17", 34, 1)],
)
def test_stamp_gap_reveals_a_loss_that_restores_the_frame_counter(
    codec, variant, start, lost_count
):
    packets = get_packets(codec, variant)
    assert decode_intact_frames(packets[:start] + packets[start + lost_count :], variant)[1]


@given(
    codec=st.sampled_from(CODECS),
    variant=st.sampled_from(["default", "b_frames", "open_gop", "intra_refresh", "long_gop"]),
    lost_indexes=st.sets(st.integers(0, FRAME_COUNT - 1), max_size=6),
)
def test_no_frame_is_smeared_after_random_losses(codec, variant, lost_indexes):
    packets = get_packets(codec, variant)
    received = [packet for index, packet in enumerate(packets) if index not in lost_indexes]
    indexes, _ = decode_intact_frames(received, variant)
    assert indexes == sorted(indexes)


@each_codec
@pytest.mark.parametrize(
    "intervals_milliseconds",
    [[0], [0.01] * 5 + [33] * 35, [33] * 12 + [200] + [0.01] * 5, [33, 66, 33, 100], [1000]],
    ids=["constant", "initial_burst", "stall", "camera_drops_frames", "slow"],
)
def test_irregular_stamps_are_not_a_loss(codec, intervals_milliseconds):
    stamps = np.cumsum(np.resize(intervals_milliseconds, FRAME_COUNT) * 1e6).astype(int).tolist()
    decoder = PacketDecoder()
    for packet, stamp in zip(get_packets(codec), stamps, strict=True):
        assert len(decoder.decode_packet(packet._replace(stamp=stamp))) == 1


@each_codec
def test_stamp_that_goes_back_is_a_gap_unless_at_a_keyframe(codec):
    packets = get_packets(codec)
    assert decode_packets(packets + packets)[1] == []
    (error,) = decode_packets(packets[:35] + packets[5:])[1]
    assert "the stamp changed by -0.967 s" in str(error)


@each_codec
@pytest.mark.parametrize("is_decode_order", [False, True])
def test_b_frames_get_their_stamps_in_display_order(codec, is_decode_order):
    packets = get_packets(codec, "b_frames")
    stamps = sorted(packet.stamp for packet in packets)
    assert stamps != [packet.stamp for packet in packets]
    if is_decode_order:
        packets = [packet._replace(stamp=s) for packet, s in zip(packets, stamps, strict=True)]
    assert decode_intact_frames(packets, "b_frames") == (list(range(FRAME_COUNT)), [])


@pytest.mark.parametrize(
    ("codec", "variant"), [("h264", "intra_refresh"), ("h264", "open_gop"), ("h265", "open_gop")]
)
def test_decoding_starts_without_an_idr_frame(codec, variant):
    indexes, errors = decode_intact_frames(get_packets(codec, variant)[1:], variant)
    assert indexes[0] <= 20
    assert (indexes, errors) == (list(range(indexes[0], FRAME_COUNT)), [])


def test_h264_i_frame_after_an_sps_is_a_keyframe_without_a_recovery_point():
    packets = [remove_units(packet, [NalKind.SEI]) for packet in get_packets("h264", "open_gop")]
    assert sum(map(is_keyframe, packets)) == 4


@each_codec
def test_parameter_sets_from_a_separate_message_are_reused_after_a_gap(codec):
    first_packet = get_packets(codec)[0]
    header = first_packet._replace(data=extract_parameter_sets(first_packet))
    assert not has_picture(iterate_nal_units(header))
    assert not is_keyframe(header)
    packets = [remove_units(packet, PARAMETER_SET_KINDS) for packet in get_packets(codec)]
    indexes, _ = decode_intact_frames([header, *packets[5:15], *packets[16:]])
    assert indexes == [*range(10, 15), *range(20, FRAME_COUNT)]


def test_resolution_and_codec_may_change_at_a_keyframe():
    decoder = PacketDecoder()
    for codec in ("h264", "h265", "h264"):
        for size in ((160, 96), (200, 120)):
            for packet in encode_packets(build_panning_images(3, size), codec):
                ((frame, _),) = decoder.decode_packet(packet)
                assert frame.size == size


@pytest.mark.parametrize(
    ("codec", "encoder_parameters"),
    [("h264", "cqm=jvt"), ("h264", "interlaced=1"), ("h265", "temporal-layers=2:bframes=2")],
)
def test_optional_header_fields_are_parsed(codec, encoder_parameters):
    packets = encode_packets(build_panning_images(8), codec, encoder_parameters=encoder_parameters)
    parameter_sets = ParameterSets(codec)
    for unit in iterate_nal_units(packets[0]):
        if unit.kind in PARAMETER_SET_KINDS:
            parameter_sets.add_unit(unit)
    assert parameter_sets.sequence[1:3] == (160, 96)
    assert len(decode_packets(packets)[0]) == 8


def test_oversized_stream_is_rejected_at_its_sps():
    # A baseline SPS of 2048 x 2048 macroblocks.
    bits = "11011" + "0100" + 2 * f"{2048:023b}" + "11001"
    sps = b"\0\0\1\x67\x42\0\x1e" + int(bits.ljust(64, "0"), 2).to_bytes(8, "big")
    with pytest.raises(ImageError, match="32768x32768") as error_info:
        PacketDecoder().decode_packet(VideoPacket("h264", sps, 0))
    assert error_info.value.code == FaultCode.IMAGE_TOO_LARGE


def test_truncated_h264_packet_is_withheld_until_the_next_keyframe():
    packets = list(get_packets("h264"))
    packets[10] = packets[10]._replace(data=packets[10].data[: len(packets[10].data) // 2])
    indexes, (error,) = decode_intact_frames(packets)
    assert indexes == [*range(10), *range(20, FRAME_COUNT)]
    assert error.code == FaultCode.VIDEO_PACKET_CORRUPT


@each_codec
def test_malformed_sei_does_not_fail_a_frame(codec):
    sei = b"\0\0\1" + (b"\x06" if codec == "h264" else b"\x4e\x01") + b"\x05\xf0short\x80"
    packets = [packet._replace(data=sei + packet.data) for packet in get_packets(codec)]
    assert decode_intact_frames(packets) == (list(range(FRAME_COUNT)), [])


@pytest.mark.parametrize("data", [b"", b"\0\0\0\x05\x65abcd"])
def test_data_without_a_start_code_is_rejected(data):
    with pytest.raises(ImageError, match="no Annex B start code"):
        PacketDecoder().decode_packet(VideoPacket("h264", data, 0))


@given(
    codec=st.sampled_from(CODECS),
    index=st.integers(0, 2),
    offset=st.integers(0, 100),
    noise=st.binary(min_size=1, max_size=8),
)
def test_corrupt_bytes_raise_only_image_error_and_decoding_recovers(codec, index, offset, noise):
    packets = get_packets(codec)
    data = bytearray(packets[index].data)
    data[offset : offset + len(noise)] = noise
    corrupted = packets[index]._replace(data=bytes(data))
    images, _ = decode_packets([*packets[:index], corrupted, *packets[index + 1 : 21]])
    stamp = packets[20].stamp
    assert np.array_equal(images[stamp], get_expected_images(codec)[stamp])


@pytest.mark.parametrize(("stamp_step", "silent_count"), [(10**9, 4), (0, 200)])
@pytest.mark.parametrize("missing", ["a keyframe", "parameter sets"])
def test_long_wait_for_a_keyframe_is_reported(stamp_step, silent_count, missing):
    keyframe, packet, *_ = get_packets("h264")
    decoder = PacketDecoder()
    if missing == "a keyframe":
        decoder.decode_packet(keyframe._replace(data=extract_parameter_sets(keyframe)))
    for index in range(silent_count):
        assert decoder.decode_packet(packet._replace(stamp=index * stamp_step)) == []
    with pytest.raises(ImageError, match=f"without {missing}") as error_info:
        decoder.decode_packet(packet._replace(stamp=silent_count * stamp_step))
    assert error_info.value.code == FaultCode.VIDEO_KEYFRAME_PENDING
    assert len(decoder.decode_packet(keyframe)) == 1
