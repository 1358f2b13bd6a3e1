from contextlib import closing
from fractions import Fraction
from functools import cache

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders.video_packets import build_panning_images, encode_packets

from drci_ros.core.errors import ImageError, SettingError
from drci_ros.images.packets import extract_parameter_sets, is_keyframe
from drci_ros.streams.decoder import MAX_KEYFRAME_INTERVAL, StreamDecoder
from drci_ros.streams.decoder_selection import DecoderSelection


@cache
def encode_stream(codec="h264", frame_count=40, **options):
    images = build_panning_images(frame_count)
    return encode_packets(images, codec, stamps=range(frame_count), **options)


def decode_stream(packets, lost_index=None, name="", thread_count=1, has_keyframes=True, **options):
    """Returns the stamp and pixels of each usable frame, by its display index."""
    context = av.CodecContext.create(packets[0].codec.replace("h265", "hevc"), "r")
    context = DecoderSelection(name, thread_count).open_decoder(context)
    frames = []
    with closing(StreamDecoder(context, **options)) as decoder:
        for index, video_packet in enumerate(packets):
            packet = av.Packet(video_packet.data)
            packet.pts, packet.time_base = video_packet.stamp, Fraction(1)
            packet.is_keyframe = has_keyframes and is_keyframe(video_packet)
            packet.is_corrupt = index - 1 == lost_index
            if index != lost_index:
                frames += decoder.decode_packet(packet, index)
    return {
        frame.stream_time: (frame.stamp, frame.video_frame.to_ndarray().tobytes())
        for frame in frames
        if frame.is_usable
    }


@pytest.mark.parametrize("codec", ["h264", "h265"])
@given(lost_index=st.integers(0, 25), thread_count=st.integers(1, 3))
def test_frames_after_loss_resume_at_a_keyframe(codec, lost_index, thread_count):
    expected = decode_stream(encode_stream(codec))
    frames = decode_stream(encode_stream(codec), lost_index, thread_count=thread_count)
    assert frames.items() <= expected.items()
    assert min(index for index in frames if index > lost_index) == (lost_index + 11) // 10 * 10


def test_truncated_packet_is_detected_by_the_decoder():
    packets = list(encode_stream())
    packets[10] = packets[10]._replace(data=packets[10].data[: len(packets[10].data) // 2])
    assert list(decode_stream(packets)) == [*range(10), *range(20, 40)]


def test_accepts_corruption_keeps_frames_after_loss():
    frames = decode_stream(encode_stream()[5:], 8, accepts_corruption=True)
    assert list(frames) == [10, 11, 12, *range(14, 40)]


@pytest.mark.parametrize("lost_index", [None, 30])
def test_intra_refresh_gives_only_complete_frames(lost_index):
    packets = encode_stream(frame_count=70, encoder_parameters="intra-refresh=1:ref=1")
    expected, frames = decode_stream(packets), decode_stream(packets[3:], lost_index)
    assert 69 in frames
    assert all(pixels == expected[index][1] for index, (_, pixels) in frames.items())


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_intra_refresh_without_keyframes_starts(codec):
    frame_count = MAX_KEYFRAME_INTERVAL + 10
    packets = encode_stream(codec, frame_count, encoder_parameters="intra-refresh=1:ref=1")
    parameter_sets = extract_parameter_sets(packets[0])
    packets = [packets[3]._replace(data=parameter_sets + packets[3].data), *packets[4:]]
    frames = decode_stream(packets, has_keyframes=False)
    assert list(frames) == list(range(MAX_KEYFRAME_INTERVAL + 3, frame_count))


@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_b_frames_get_increasing_stamps(codec):
    frames = decode_stream(encode_stream(codec, b_frame_count=2))
    assert len(frames) > 30
    assert all(stamp == index for index, (stamp, _) in frames.items())


def test_named_decoder_gives_the_same_frames():
    assert decode_stream(encode_stream(), name="h264") == decode_stream(encode_stream())


@pytest.mark.parametrize("name", ["h264_gpu", "libx264", "aac"])
def test_unknown_decoder_error_lists_the_names(name):
    with pytest.raises(SettingError, match=f"{name}.*unknown.*h264_v4l2m2m"):
        DecoderSelection(name)


@pytest.mark.parametrize(("name", "cause"), [("hevc", "another codec"), ("drm", "device type")])
def test_unusable_decoder_error_lists_the_names(name, cause):
    with pytest.raises(ImageError, match=f"{cause}.*h264_v4l2m2m"):
        decode_stream(encode_stream(), name=name)
