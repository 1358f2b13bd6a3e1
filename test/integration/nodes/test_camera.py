"""The camera node on live sources, with a real RTSP server and the real tracker."""

import os
import signal
import socket
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from support.builders.calibration import CALIBRATION_YAML
from support.builders.ros_messages import parse_bounding_box
from support.harnesses.streams import (
    RTP_PIPELINE,
    StreamHarness,
    find_free_port,
    find_udp_addresses,
)
from support.harnesses.tracking import compute_iou
from support.harnesses.waiting import TIMEOUT_SECONDS
from support.mocks.gstreamer_camera import compute_image_age

from drci_ros.images.packet_decoder import PacketDecoder
from drci_ros.images.packets import VideoPacket
from drci_ros.ros.messages import convert_stamp_to_nanoseconds

TEST_PATTERN_PIPELINE = "videotestsrc is-live=true ! video/x-raw,width=320,height=240"
SUSPEND_SECONDS = 1.5


@pytest.fixture
def streams(tmp_path):
    with closing(StreamHarness(tmp_path)) as streams:
        yield streams


@pytest.fixture
def calibration_path(tmp_path):
    (path := tmp_path / "lens.yaml").write_text(CALIBRATION_YAML)
    return str(path)


def wait_for_new_messages(harness, topic, count):
    expected_count = len(harness.received[topic]) + count
    harness.wait_until(lambda: len(harness.received[topic]) >= expected_count)


def wait_for_error(harness, cause):
    harness.wait_until(
        lambda: (status := harness.get_status("drci_camera")) and cause in status.message
    )
    assert harness.get_status("drci_camera").level == DiagnosticStatus.ERROR
    assert cause in harness.log


def compute_age_at_stamp(image):
    pixels = np.frombuffer(image.data, np.uint8).reshape(image.height, image.width, 3)
    return compute_image_age(pixels, image.header.stamp.sec + image.header.stamp.nanosec / 1e9)


def test_track_survives_rtsp_server_restart(harness, streams, scene, scene_images):
    port, images = find_free_port(), scene_images[:6]
    server = streams.serve_rtsp(images, port)
    harness.spawn_tracker()
    harness.spawn_node(
        "camera", source=f"rtsp://127.0.0.1:{port}/main", box=str(scene.get_target_box(3))
    )
    wait_for_new_messages(harness, "detection", 15)
    track_id = harness.received["detection"][-1].id

    server.kill()
    wait_for_error(harness, "Connection refused")
    streams.serve_rtsp(images, port)
    wait_for_new_messages(harness, "detection", 15)
    detection = harness.received["detection"][-1]
    assert detection.id == track_id
    assert (
        max(
            compute_iou(parse_bounding_box(detection), scene.get_target_box(index))
            for index in range(6)
        )
        > 0.5
    )
    assert not harness.node.count_publishers(f"{harness.namespace}/camera_info")


def test_camera_recovers_from_late_server_wrong_password_and_resolution_change(
    harness, streams, scene_images
):
    port = find_free_port()
    harness.subscribe_to_topic(Image, "image", 2)
    harness.spawn_node("camera", source=f"rtsp://pilot:hunter%402@127.0.0.1:{port}/main")
    wait_for_error(harness, "Connection refused")
    server = streams.serve_rtsp(scene_images[:1], port, "pilot:other")
    wait_for_error(harness, "failed: 401")
    for width in (640, 320):
        server.kill()
        server.wait()
        server = streams.serve_rtsp([scene_images[0][:, :width]], port, "pilot:hunter@2")
        harness.wait_until(
            lambda width=width: width in [image.width for image in harness.received["image"]]
        )
    assert f"from rtsp://127.0.0.1:{port}" in harness.log
    assert "hunter" not in harness.log + str(harness.received["diagnostics"])


@pytest.mark.parametrize("transport", ["rtsp", "pipeline"])
def test_buffered_frames_are_dropped_after_suspension(harness, streams, scene_images, transport):
    images = [scene_images[0][:240, :320]]
    if transport == "rtsp":
        server = streams.serve_rtsp(images, port := find_free_port())
        source = f"rtsp://127.0.0.1:{port}/main"
    else:
        server = streams.send_udp(images, port := find_free_port(socket.SOCK_DGRAM), RTP_PIPELINE)
        source = (
            f"udpsrc address=127.0.0.1 port={port} caps=application/x-rtp "
            "! rtph264depay ! avdec_h264 max-threads=1"
        )
    harness.subscribe_to_topic(Image, "image")
    # A long timeout, so that a reconnection cannot discard the buffered frames.
    camera = harness.spawn_node("camera", source=source, source_timeout=20)
    wait_for_new_messages(harness, "image", 10)
    for process in (server, camera):
        process.send_signal(signal.SIGSTOP)
        harness.spin_for(SUSPEND_SECONDS)
        process.send_signal(signal.SIGCONT)
        wait_for_new_messages(harness, "image", 10)
    ages = list(map(compute_age_at_stamp, harness.received["image"]))
    assert max(ages) - min(ages) < SUSPEND_SECONDS / 2


@pytest.mark.parametrize("is_live", [True, False])
def test_calibration_is_published_with_each_image(
    harness, calibration_path, scene_images, tmp_path, is_live
):
    for index in range(5):
        cv2.imwrite(str(tmp_path / f"{index}.png"), scene_images[index][:240, :320])
    harness.subscribe_to_topic(Image, "image")
    harness.subscribe_to_topic(CameraInfo, "camera_info")
    source = TEST_PATTERN_PIPELINE if is_live else str(tmp_path)
    harness.spawn_node("camera", source=source, calibration=calibration_path, wait_for_info=True)
    wait_for_new_messages(harness, "image", 3)
    headers = [image.header for image in harness.received["image"]]
    harness.wait_until(
        lambda: all(
            header in [info.header for info in harness.received["camera_info"]]
            for header in headers
        )
    )
    info = harness.received["camera_info"][0]
    assert (info.width, info.height, info.distortion_model) == (320, 240, "plumb_bob")
    assert list(info.k) == [410.5, 0, 160, 0, 411, 120, 0, 0, 1]
    assert (list(info.d), info.r[8], info.p[5]) == ([-0.2, 0.05, 1e-5, 0, 0], 1, 401)


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
def test_blocked_pipeline_exits_with_the_node(harness, signal_number, status):
    port = find_free_port(socket.SOCK_DGRAM)
    camera = harness.spawn_node(
        "camera", source=f"udpsrc address=127.0.0.1 port={port} ! decodebin"
    )
    harness.wait_until(lambda: find_udp_addresses(port))
    os.killpg(camera.pid, signal_number)
    assert camera.wait(TIMEOUT_SECONDS) == status
    harness.wait_until(lambda: not find_udp_addresses(port))
    assert "Traceback" not in harness.log


def test_calibration_for_another_size_is_not_published(harness, calibration_path):
    harness.subscribe_to_topic(Image, "image")
    harness.subscribe_to_topic(CameraInfo, "camera_info")
    source = TEST_PATTERN_PIPELINE.replace("320", "400")
    harness.spawn_node("camera", source=source, calibration=calibration_path, wait_for_info=True)
    wait_for_new_messages(harness, "image", 5)
    assert "the calibration is for 320x240, but the images are 400x240" in harness.log
    assert not harness.received["camera_info"]


def test_packets_match_the_images_and_are_withdrawn_for_another_codec(
    harness, streams, scene_images
):
    images, port = [scene_images[0][:240, :320]], find_free_port()
    server = streams.serve_rtsp(images, port)
    harness.subscribe_to_topic(Image, "image")
    harness.subscribe_to_topic(CompressedImage, "image/video")
    harness.spawn_node("camera", source=f"rtsp://127.0.0.1:{port}/main", decoder_threads=2)
    wait_for_new_messages(harness, "image", 1)
    wait_for_new_messages(harness, "video", 25)
    decoder, decoded_images = PacketDecoder(), {}
    for message in harness.received["video"]:
        stamp = convert_stamp_to_nanoseconds(message.header.stamp)
        for frame, _ in decoder.decode_packet(
            VideoPacket(message.format, bytes(message.data), stamp)
        ):
            decoded_images[stamp] = frame.to_bgr().tobytes()
    matches = [
        decoded_images[stamp] == bytes(image.data)
        for image in harness.received["image"]
        if (stamp := convert_stamp_to_nanoseconds(image.header.stamp)) in decoded_images
    ]
    assert set(matches) == {True}

    server.kill()
    server.wait()
    streams.serve_rtsp(images, port, pipeline="jpegenc ! rtpjpegpay")
    harness.wait_until(
        lambda: not harness.node.count_publishers(f"{harness.namespace}/image/video")
    )
    wait_for_new_messages(harness, "image", 3)


def test_video_plays_with_its_own_frame_times(harness, tmp_path):
    with av.open(path := str(tmp_path / "variable_rate.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 30, width=64, height=48)
        for pts in (0, 1, 2, 32):
            frame = av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8), format="bgr24")
            frame.pts, frame.time_base = pts, Fraction(1, 30)
            container.mux(stream.encode(frame))
    harness.subscribe_to_topic(Image, "image")
    camera = harness.spawn_node("camera", source=path)
    harness.wait_until(lambda: len(harness.received["image"]) == 4)
    stamps = [
        convert_stamp_to_nanoseconds(image.header.stamp) for image in harness.received["image"]
    ]
    assert stamps[-1] - stamps[0] > 10**9
    assert camera.wait(TIMEOUT_SECONDS) == 0


def test_unknown_decoder_stops_the_node(harness):
    camera = harness.spawn_node("camera", source="rtp://127.0.0.1:5600", decoder="h264_gpu")
    assert camera.wait(TIMEOUT_SECONDS) == 1
    assert "h264_v4l2m2m" in harness.log
