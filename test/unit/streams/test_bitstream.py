import pytest
from support.builders.video_packets import build_panning_images, encode_packets

from drci_ros.images.packets import PARAMETER_SET_KINDS, extract_parameter_sets, iterate_nal_units
from drci_ros.streams.bitstream import BitstreamParser


def remove_parameter_sets(packet):
    units = iterate_nal_units(packet)
    return b"".join(unit.to_annex_b() for unit in units if unit.kind not in PARAMETER_SET_KINDS)


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_keyframes_get_the_latest_parameter_sets(codec):
    old_packets, new_packets = (
        encode_packets(build_panning_images(12, size), codec, encoder_parameters="aud=1")
        for size in [(160, 96), (96, 64)]
    )
    parser = BitstreamParser(codec, extract_parameter_sets(old_packets[0]))
    for expected in old_packets + new_packets:
        data = expected.data if expected is new_packets[0] else remove_parameter_sets(expected)
        packet, _ = parser.parse_packet(data, expected.stamp)
        assert list(iterate_nal_units(packet)) == list(iterate_nal_units(expected))


def test_lost_frame_is_detected_and_a_stall_is_not():
    packets, parser = encode_packets(build_panning_images(20)), BitstreamParser("h264", None)
    del packets[13]
    results = [parser.parse_packet(packet.data, 10**index) for index, packet in enumerate(packets)]
    assert [packet.data for packet, _ in results] == [packet.data for packet in packets]
    assert [index for index, (_, has_gap) in enumerate(results) if has_gap] == [13]
