"""The four message forms of video, and the codec names that their publishers use."""

import subprocess
import sys
from types import SimpleNamespace

import cv2
import pytest
from support.builders.video_packets import (
    MESSAGE_FORMS,
    build_packet_message,
    build_panning_images,
    encode_packets,
)

from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.images.packets import VideoPacket
from drci_ros.images.raw import NATIVE_ENCODINGS
from drci_ros.ros.images import ImageMessageDecoder, get_image_frame_id, parse_video_packet

PACKET = VideoPacket("h264", b"\0\0\1\x09\x10", 1_500_000_001)
CODEC_NAMES = {
    "h264": ["h264", "H264", "H.264", "libx264", "libx264rgb", "h264_nvenc", "h264;nv12;bgr8;bgr8"],
    "h265": ["h265", "hevc", "libx265", "hevc_vaapi", "hevc;nv12;bgr8;bgr8"],
}


@pytest.mark.parametrize("form", MESSAGE_FORMS)
def test_codec_names_are_recognised(form):
    for codec, names in CODEC_NAMES.items():
        for name in names:
            message = build_packet_message(PACKET, form, name)
            assert parse_video_packet(message) == PACKET._replace(codec=codec), name
    assert get_image_frame_id(message) == "camera"


@pytest.mark.parametrize("form", MESSAGE_FORMS)
@pytest.mark.parametrize("name", ["vp9", "libvpx-vp9", "av1", "libsvtav1", "av1;yuv420p;bgr8;bgr8"])
def test_other_codecs_are_named_in_the_error(form, name):
    with pytest.raises(ImageError, match=f"'{name}' is not supported") as error_info:
        parse_video_packet(build_packet_message(PACKET, form, name))
    assert error_info.value.code == FaultCode.VIDEO_CODEC_UNSUPPORTED


def test_still_images_have_no_packet():
    for name in (*NATIVE_ENCODINGS, "32FC1", "", "jpeg", "mjpeg", "rgb8; png compressed bgr8"):
        for form in ("Image", "CompressedImage"):
            assert parse_video_packet(build_packet_message(PACKET, form, name)) is None


@pytest.mark.parametrize("form", MESSAGE_FORMS)
def test_decoder_returns_every_video_frame_with_its_stamp(form):
    packets = encode_packets(build_panning_images(6))
    decoder, frames = ImageMessageDecoder(), []
    for packet in packets:
        frames += decoder.decode_message(build_packet_message(packet, form))
    assert [stamp for _, stamp in frames] == [packet.stamp for packet in packets]


def test_decoder_returns_a_still_image_at_once():
    header = SimpleNamespace(stamp=SimpleNamespace(sec=1, nanosec=2))
    data = cv2.imencode(".png", build_panning_images(1)[0])[1].ravel()
    decoder = ImageMessageDecoder()
    ((frame, stamp),) = decoder.decode_message(
        SimpleNamespace(header=header, format="png", data=data)
    )
    assert (frame.size, stamp) == ((160, 96), 1_000_000_002)


def test_image_messages_are_parsed_without_loading_ffmpeg():
    code = "import sys, drci_ros.ros.images; assert 'av' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
