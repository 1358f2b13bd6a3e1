"""Real streams on loopback. They need no ROS, so they also run on the oldest supported PyAV."""

import socket
import time
from contextlib import ExitStack, closing

import av
import numpy as np
import pytest
from support.builders.video_packets import build_panning_images, encode_packets
from support.harnesses.streams import (
    H264_ENCODER,
    H265_RTP_PIPELINE,
    MPEG_TS_PIPELINE,
    RTP_PIPELINE,
    StreamHarness,
    find_free_port,
    find_udp_addresses,
)
from support.harnesses.waiting import wait_until
from support.mocks.gstreamer_camera import compute_image_age
from support.mocks.lossy_sender import LossySender

from drci_ros.core.errors import SettingError
from drci_ros.core.faults import FaultCode
from drci_ros.images.packet_decoder import PacketDecoder
from drci_ros.images.packets import extract_parameter_sets, is_keyframe
from drci_ros.streams.decoder_selection import DecoderSelection
from drci_ros.streams.reader import StreamReader
from drci_ros.streams.source import parse_live_source


@pytest.fixture
def streams(tmp_path):
    with closing(StreamHarness(tmp_path)) as streams:
        yield streams


@pytest.fixture
def start_reader():
    """Each reader gets the attribute `frames`, a list of all of its frames."""

    def start(text, options="", decoder="", **arguments):
        def store_frame():
            if frame := reader.pop_latest_frame():
                reader.frames.append(frame)

        defaults = {"timeout_seconds": 2.0, "max_lag_seconds": 0.1, "get_stamp": time.time_ns}
        source, selection = parse_live_source(text, options), DecoderSelection(decoder)
        reader = StreamReader(source, selection, on_update=store_frame, **defaults | arguments)
        reader.frames = []
        stack.enter_context(closing(reader)).start()
        return reader

    with ExitStack() as stack:
        yield start


def wait_for_reader(reader, condition):
    return wait_until(condition, describe=lambda: reader.fault)


def wait_for_image(reader):
    return wait_for_reader(reader, lambda: reader.frames)[-1].frame.to_bgr()


def create_uniform_images(level, width=320, height=240):
    return [np.full((height, width, 3), level, np.uint8)]


def count_corrupt_frames(reader, packets):
    decoder = PacketDecoder()
    expected = {
        frame.to_bgr().tobytes() for packet in packets for frame, _ in decoder.decode_packet(packet)
    }
    return sum(frame.frame.to_bgr().tobytes() not in expected for frame in list(reader.frames))


@pytest.mark.parametrize(
    ("scheme", "pipeline"), [("udp", MPEG_TS_PIPELINE), ("rtp", RTP_PIPELINE)], ids=["ts", "rtp"]
)
def test_udp_reconnects_to_new_sender_with_larger_resolution(
    streams, start_reader, scheme, pipeline
):
    port = find_free_port(socket.SOCK_DGRAM)
    reader = start_reader(f"{scheme}://127.0.0.1:{port}", timeout_seconds=0.7)
    assert wait_for_reader(reader, lambda: find_udp_addresses(port)) == ["0100007F"]
    sender = streams.send_udp(create_uniform_images(40), port, pipeline)
    image = wait_for_image(reader)
    assert image.shape == (240, 320, 3)
    assert compute_image_age(image, time.time()) < 30
    assert reader.has_packets
    assert not reader.pop_packets()

    sender.kill()
    streams.send_udp(create_uniform_images(220, 640, 360), port, pipeline)
    wait_for_reader(reader, lambda: reader.frames[-1].frame.size == (640, 360))
    assert wait_for_image(reader)[20:].min() > 200


@pytest.mark.parametrize(
    ("pipeline", "options"),
    [
        (f"{H264_ENCODER} ! rtph264pay config-interval=0", ""),
        (f"{H264_ENCODER} bframes=2 b-adapt=false ! rtph264pay", "rtsp_transport=udp"),
        (H265_RTP_PIPELINE, ""),
    ],
    ids=["parameter_sets_in_sdp", "b_frames_over_udp", "h265"],
)
def test_packets_decode_to_the_live_frames_and_stamps(streams, start_reader, pipeline, options):
    images = build_panning_images(8, (320, 240))
    streams.serve_rtsp(images, port := find_free_port(), pipeline=pipeline)
    reader = start_reader(f"rtsp://127.0.0.1:{port}/main", options, max_lag_seconds=0)
    reader.collects_packets = True
    wait_for_reader(reader, lambda: len(reader.frames) > 30)
    reader.close()
    packets = reader.pop_packets()
    keyframes = list(filter(is_keyframe, packets))
    assert all(map(extract_parameter_sets, keyframes))

    live_images = {frame.stamp: frame.frame.to_bgr() for frame in reader.frames}
    decoder, index = PacketDecoder(), packets.index(keyframes[1])
    replayed = [
        item for packet in packets[index : index + 8] for item in decoder.decode_packet(packet)
    ]
    assert replayed
    assert all(np.array_equal(frame.to_bgr(), live_images[stamp]) for frame, stamp in replayed)


@pytest.mark.parametrize(
    ("codec", "format_name", "url"),
    [
        ("h264", "rtp", "rtp://127.0.0.1:{}"),
        ("h265", "rtp", "rtp://127.0.0.1:{}?codec=h265"),
        ("h264", "mpegts", "udp://127.0.0.1:{}"),
        ("h265", "mpegts", "udp://127.0.0.1:{}"),
    ],
)
def test_packet_loss_gives_no_corrupt_frame(start_reader, codec, format_name, url):
    packets = encode_packets(build_panning_images(20), codec)
    port = find_free_port(socket.SOCK_DGRAM)
    reader = start_reader(url.format(port), max_lag_seconds=0)
    with closing(LossySender(packets, format_name, port, drop_interval=101)) as sender:
        wait_for_reader(reader, lambda: len(reader.frames) > 50 and sender.dropped_count > 10)
    reader.close()
    assert count_corrupt_frames(reader, packets) == 0


def test_wait_for_keyframe_is_reported_without_reconnecting(streams, start_reader):
    packets = encode_packets(build_panning_images(150), keyframe_interval=250)
    port = find_free_port(socket.SOCK_DGRAM)
    reader = start_reader(f"rtp://127.0.0.1:{port}", timeout_seconds=0.2, max_lag_seconds=0)
    with closing(LossySender(packets, "rtp", port, drop_interval=101)):
        wait_for_reader(reader, lambda: "intact keyframe" in str(reader.fault))


def test_other_codec_has_frames_and_no_packets(streams, start_reader):
    port = find_free_port()
    streams.serve_rtsp(create_uniform_images(200), port, pipeline="jpegenc ! rtpjpegpay")
    reader = start_reader(f"rtsp://127.0.0.1:{port}/main")
    assert wait_for_image(reader)[32:].min() > 190
    assert reader.has_packets is False


def test_stream_that_lacks_keyframes_has_frames_and_no_packets(streams, start_reader, monkeypatch):
    monkeypatch.setattr("drci_ros.streams.decoder.MAX_KEYFRAME_INTERVAL", 5)
    streams.serve_rtsp(create_uniform_images(200), port := find_free_port())
    reader = start_reader(f"rtsp://127.0.0.1:{port}/main")
    wait_for_reader(reader, lambda: len(reader.frames) > 15)
    assert reader.has_packets is False


def test_wrong_password_is_reported_and_never_printed(streams, start_reader, capfd):
    streams.serve_rtsp(create_uniform_images(0), port := find_free_port(), "pilot:other")
    reader = start_reader(f"rtsp://pilot:hunter2@127.0.0.1:{port}/main")
    detail = wait_for_reader(reader, lambda: reader.fault).detail
    assert "401" in detail
    assert "hunter2" not in detail + str(capfd.readouterr())


def test_unusable_decoder_is_a_fault(streams, start_reader):
    streams.serve_rtsp(create_uniform_images(0), port := find_free_port())
    reader = start_reader(f"rtsp://127.0.0.1:{port}/main", decoder="hevc_v4l2m2m")
    assert wait_for_reader(reader, lambda: reader.fault).code is FaultCode.DECODER_START_FAILED
    assert not reader.frames


def test_pipeline_rejects_a_decoder(start_reader):
    with pytest.raises(SettingError, match="own decoder"):
        start_reader("videotestsrc ! videoflip", decoder="h264_v4l2m2m")


def test_unused_option_is_reported_without_its_value(start_reader, recwarn):
    reader = start_reader("videotestsrc ! videoflip", "passphrase=hunter2")
    wait_for_reader(reader, lambda: reader.fault or reader.frames)
    if hasattr(av.error, "UnusedOptionWarning"):  # PyAV 17 ignores unused options.
        assert "source_options has passphrase" in reader.fault.detail
    assert "hunter2" not in str([reader.fault, *map(str, recwarn)])


def test_output_corrupt_option_keeps_frames_after_packet_loss(start_reader):
    packets, port = encode_packets(build_panning_images(20)), find_free_port(socket.SOCK_DGRAM)
    reader = start_reader(f"rtp://127.0.0.1:{port}", "flags=output_corrupt", max_lag_seconds=0)
    with closing(LossySender(packets, "rtp", port, drop_interval=101)):
        wait_for_reader(reader, lambda: count_corrupt_frames(reader, packets))


def test_appsink_pipeline_gives_exact_pixels_at_odd_size(start_reader):
    reader = start_reader(
        "videotestsrc pattern=red ! video/x-raw, format=(string)RGB, width=213, height=121 "
        "! appsink drop=true"
    )
    image = wait_for_image(reader)
    assert image.shape == (121, 213, 3)
    assert (image == (0, 0, 255)).all()


@pytest.mark.parametrize(
    ("format_name", "width", "height", "bytes_per_pixel"),
    [
        ("I420", 320, 240, 1.5),
        ("NV12", 1280, 720, 1.5),
        ("YUY2", 322, 241, 2),
        ("UYVY", 320, 240, 2),
        ("I420", 212, 121, 2),
        ("I420", 213, 121, 3),
    ],
)
def test_pipeline_keeps_yuv_and_its_colours(
    start_reader, format_name, width, height, bytes_per_pixel
):
    reader = start_reader(
        "videotestsrc pattern=solid-color foreground-color=0xffc86432 "
        f"! video/x-raw,format={format_name},width={width},height={height}",
        max_lag_seconds=0,
    )
    assert np.abs(wait_for_image(reader).astype(int) - (0x32, 0x64, 0xC8)).max() <= 4
    assert reader.frames[0].frame.nbytes <= width * height * bytes_per_pixel


def test_documented_libcamerasrc_pipeline_works_with_a_test_source(start_reader, repository_root):
    page = (repository_root / "docs" / "boards.md").read_text()
    elements = page.partition("source:='libcamerasrc")[2].partition("'")[0]
    reader = start_reader(f"videotestsrc is-live=true {elements}", max_lag_seconds=0)
    assert wait_for_image(reader).shape == (720, 1280, 3)


def test_stalled_stream_times_out(start_reader):
    reader = start_reader(
        "videotestsrc is-live=true ! video/x-raw,framerate=1/1", timeout_seconds=0.3
    )
    assert wait_for_reader(reader, lambda: reader.fault).detail == "timed out waiting for a frame"


def test_close_does_not_wait_for_a_silent_source(start_reader):
    port = find_free_port(socket.SOCK_DGRAM)
    reader = start_reader(f"rtp://127.0.0.1:{port}")
    wait_for_reader(reader, lambda: find_udp_addresses(port))
    reader.close()
    assert find_udp_addresses(port)  # The read has not timed out yet.


def test_unexpected_exception_is_reported_and_the_reader_continues(start_reader):
    stamps = []
    reader = start_reader("videotestsrc ! videoflip", get_stamp=lambda: stamps[0])
    fault = wait_for_reader(reader, lambda: reader.fault)
    assert (fault.code, "IndexError" in fault.detail) == (FaultCode.DECODER_CRASHED, True)
    stamps.append(1)
    wait_for_image(reader)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("/dev/video93", "no such device"),
        ("/dev/null", "Inappropriate ioctl"),
        ("nosuchsrc ! videoflip", 'no element "nosuchsrc"; on Debian'),
        ("filesrc location=/gone/hunter2 ! decodebin", "No such file ***"),
        ("rtspsrc latency=hunter2 ! decodebin", '"latency" in element "rtspsrc" to ***'),
    ],
)
def test_open_failure_fault_names_cause(start_reader, text, expected_message):
    reader = start_reader(text)
    assert expected_message in wait_for_reader(reader, lambda: reader.fault).detail


def test_invalid_option_is_reported_without_its_value(start_reader):
    reader = start_reader(f"rtsp://127.0.0.1:{find_free_port()}/main", "rtsp_transport=hunter2")
    detail = wait_for_reader(reader, lambda: reader.fault).detail
    assert "rtsp_transport" in detail
    assert "hunter2" not in detail
