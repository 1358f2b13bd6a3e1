from contextlib import closing
from functools import cache

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders import bags
from support.builders.video_packets import MESSAGE_FORMS, build_panning_images

from drci_ros.bags import video_decoding
from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import PlaybackRange
from drci_ros.core.errors import BagError, ImageError
from drci_ros.images.packet_decoder import PacketDecoder
from drci_ros.images.packets import PARAMETER_SET_KINDS, extract_parameter_sets, iterate_nal_units

IMAGES = build_panning_images(50)
STREAM_OPTIONS = {
    "h264": {},
    "h265": {"codec": "h265"},
    "h264, B-frames": {"b_frame_count": 3},
    "h265, open GOP": {"codec": "h265", "b_frame_count": 3, "encoder_parameters": "open-gop=1"},
}


@cache
def get_packets(stream="h264"):
    return bags.encode_frame_packets(IMAGES, **STREAM_OPTIONS[stream])


def find_image_index(frame):
    """Returns the index of the image that `frame` shows, and checks that it is not smeared."""
    errors = [np.abs(frame.to_bgr().astype(int) - image).mean() for image in IMAGES]
    assert min(errors) < 9
    return int(np.argmin(errors))


def read_images(path, **range_options):
    with closing(BagReader([path])) as bag:
        return list(RecordedCamera(bag, PlaybackRange(**range_options)))


def get_decoded_indices(images):
    """Checks the pixels against the stamps, and returns the indices of the decoded images."""
    indices = [find_image_index(image.frame) for image in images if image.frame]
    assert [image.stamp for image in images if image.frame] == [*map(bags.get_frame_stamp, indices)]
    return indices


@pytest.mark.parametrize("bag_format", ["mcap", "sqlite", "ros1"])
@pytest.mark.parametrize("form", MESSAGE_FORMS)
def test_decodes_every_message_type_from_every_format(tmp_path, form, bag_format):
    packets = get_packets("h264")[:3] + get_packets("h265")[10:13]
    path = bags.BAG_WRITERS[bag_format](tmp_path / "bag", bags.build_packet_entries(packets, form))
    assert get_decoded_indices(read_images(path)) == [0, 1, 2, 10, 11, 12]


@pytest.fixture(scope="module")
def bag_paths(tmp_path_factory):
    return {
        stream: bags.write_mcap_file(
            tmp_path_factory.mktemp("video") / "bag", bags.build_packet_entries(get_packets(stream))
        )
        for stream in STREAM_OPTIONS
    }


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.sampled_from(list(STREAM_OPTIONS)), st.integers(0, 49), st.integers(1, 8))
def test_any_range_gives_exactly_its_frames(bag_paths, stream, first_index, count):
    images = read_images(bag_paths[stream], start=first_index / 30, end=(first_index + count) / 30)
    expected = list(range(50))[first_index : first_index + count]
    assert [image.frame_index for image in images] == get_decoded_indices(images) == expected


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.sampled_from(list(STREAM_OPTIONS)), st.sets(st.integers(0, 49), max_size=4))
def test_reads_frames_at_any_log_times(bag_paths, stream, indices):
    log_times = {bags.get_frame_stamp(i) + bags.RECEIVE_DELAY_NANOSECONDS: i for i in indices}
    with closing(BagReader([bag_paths[stream]])) as bag:
        frames = dict(RecordedCamera(bag, PlaybackRange()).read_frames_at(log_times))
    assert {i: find_image_index(frame) for i, frame in frames.items()} == {i: i for i in indices}


@pytest.mark.parametrize("stream", STREAM_OPTIONS)
def test_images_without_pixels_have_the_same_order(bag_paths, stream):
    with closing(BagReader([bag_paths[stream]])) as bag:
        camera = RecordedCamera(bag, PlaybackRange(start=0.4))
        images = [image[:3] for image in camera.read_images(needs_pixels=False)]
        assert images == [image[:3] for image in camera]
        assert camera.frame_rate == pytest.approx(30)


def test_start_decodes_at_most_two_earlier_groups(bag_paths, monkeypatch):
    stamps, decode_packet = [], PacketDecoder.decode_packet

    def record_stamp(decoder, packet):
        if packet.data != extract_parameter_sets(packet):
            stamps.append(packet.stamp)
        return decode_packet(decoder, packet)

    monkeypatch.setattr(PacketDecoder, "decode_packet", record_stamp)
    read_images(bag_paths["h264"], start=45 / 30)
    assert stamps == [*map(bags.get_frame_stamp, range(30, 50))]


def test_start_in_a_group_above_the_memory_limit(bag_paths, monkeypatch):
    monkeypatch.setattr(video_decoding, "MAX_DEFERRED_PACKET_COUNT", 3)
    assert get_decoded_indices(read_images(bag_paths["h264"], start=47 / 30)) == [47, 48, 49]


@pytest.mark.parametrize("stream", ["h264", "h265"])
def test_frames_are_skipped_from_a_gap_to_the_next_keyframe(tmp_path, stream):
    entries = bags.build_packet_entries(get_packets(stream))
    entries[34] = (*entries[34][:2], b"not a message")
    images = read_images(bags.write_ros2_bag(tmp_path / "bag", entries[6:23] + entries[24:]))
    assert [image.frame_index for image in images] == list(range(43))
    assert get_decoded_indices(images) == [*range(10, 23), *range(30, 34), *range(40, 50)]
    assert all(bool(image.fault) != bool(image.frame) for image in images)


def test_bag_that_starts_in_an_open_group_reports_its_leading_frames(tmp_path):
    entries = bags.build_packet_entries(get_packets("h265, open GOP")[5:])
    images = read_images(bags.write_ros2_bag(tmp_path / "bag", entries))
    assert [image.frame_index for image in images] == list(range(45))
    assert get_decoded_indices(images[5:]) == list(range(10, 50))


def test_parameter_sets_in_one_separate_message_serve_every_start(tmp_path):
    packets = [get_packets()[0]._replace(data=extract_parameter_sets(get_packets()[0]))]
    for packet in get_packets():
        units = [unit for unit in iterate_nal_units(packet) if unit.kind not in PARAMETER_SET_KINDS]
        packets.append(packet._replace(data=b"".join(unit.to_annex_b() for unit in units)))
    path = bags.write_ros2_bag(tmp_path / "bag", bags.build_packet_entries(packets, first_index=-1))
    images = read_images(path, start=48 / 30)
    assert [image.frame_index for image in images] == get_decoded_indices(images) == [48, 49]
    with closing(BagReader([path])) as bag:
        assert RecordedCamera(bag, PlaybackRange()).image_count == 50


def test_b_frames_without_stamps_are_in_display_order(tmp_path):
    packets = [packet._replace(stamp=0) for packet in get_packets("h264, B-frames")]
    images = read_images(bags.write_ros2_bag(tmp_path / "bag", bags.build_packet_entries(packets)))
    assert [find_image_index(image.frame) for image in images] == list(range(50))
    assert {image.stamp for image in images} == {0}


def build_transport_entry(name):
    if name == "zstd":
        return bags.build_zstd_entry(IMAGES[0], 0)
    if name in ("", "compressed"):
        return bags.build_image_entry(IMAGES[0], 0, "png" if name else None)
    suffix, _, codec = name.partition(":")
    form = {"ffmpeg": "FFMPEGPacket", "foxglove": "CompressedVideo"}.get(suffix, "CompressedImage")
    packet = get_packets()[0]._replace(codec=codec or "h264")
    return bags.build_packet_entries([packet], form, f"/cam/image_raw/{suffix}")[0]


@pytest.mark.parametrize(
    ("transports", "requested_topic", "expected_suffix"),
    [
        (["", "zstd"], "", ""),
        (["foxglove", "ffmpeg", "video", "compressed", "zstd"], "", "/zstd"),
        (["foxglove", "ffmpeg", "video", "compressed"], "cam/image_raw", "/compressed"),
        (["ffmpeg:libsvtav1", "foxglove", "theora:theora"], "", "/foxglove"),
        (["", "ffmpeg"], "/cam/image_raw/ffmpeg", "/ffmpeg"),
    ],
)
def test_transports_of_one_topic_are_one_camera(
    tmp_path, transports, requested_topic, expected_suffix
):
    path = bags.write_ros2_bag(tmp_path / "bag", [*map(build_transport_entry, transports)])
    with closing(BagReader([path])) as bag:
        camera = RecordedCamera(bag, PlaybackRange(requested_topic))
        assert camera.topic == f"/cam/image_raw{expected_suffix}"
        assert [find_image_index(image.decode_frame()) for image in camera] == [0]


def test_error_names_an_unsupported_codec(tmp_path):
    path = bags.write_ros2_bag(tmp_path / "bag", [build_transport_entry("foxglove:vp9")])
    with pytest.raises(BagError, match="foxglove: the video codec 'vp9' is not supported"):
        read_images(path)


@pytest.mark.parametrize("options", [{}, {"compress": zstandard.compress}], ids=["gzip", "zstd"])
def test_zstd_transport_is_lossless_and_rejects_truncation(tmp_path, options):
    entries = [bags.build_zstd_entry(IMAGES[0], index, **options) for index in range(4)]
    for (_, _, message), size_bytes in zip(entries[1:], (10, 23, 900), strict=True):
        message.data = message.data[:size_bytes]
    intact_image, *truncated_images = read_images(bags.write_ros2_bag(tmp_path / "bag", entries))
    np.testing.assert_array_equal(intact_image.decode_frame().to_bgr(), IMAGES[0])
    for image in truncated_images:
        with pytest.raises(ImageError):
            image.decode_frame()
