"""The recorder in one process group with a live stream's perception process."""

import signal
import socket
import uuid
from contextlib import closing

import pytest
from support.builders.files import read_csv_rows
from support.builders.flights import read_with_rosbags
from support.builders.ros_messages import parse_bounding_box
from support.builders.video_packets import build_panning_images, encode_packets
from support.harnesses.cli import read_results, run_cli
from support.harnesses.streams import find_free_port
from support.harnesses.waiting import TIMEOUT_SECONDS
from support.mocks.lossy_sender import LossySender

from drci_ros.core.boxes import Box
from drci_ros.ros.images import get_image_stamp


def test_stream_is_recorded_without_dds_and_replayed_with_the_live_stamps(harness, tmp_path):
    packets = encode_packets(build_panning_images(20))
    port, group_arguments = find_free_port(socket.SOCK_DGRAM), ("--", "--group", uuid.uuid4().hex)
    flights_directory = tmp_path / "flights"
    recorder = harness.spawn_node(
        "recorder",
        *group_arguments,
        "--ros-args",
        record_folder=str(flights_directory),
        record_free_megabytes=0,
    )
    perception = harness.spawn_node(
        "perception",
        *group_arguments,
        "--ros-args",
        source=f"udp://127.0.0.1:{port}",
        source_max_lag=0,  # On a busy machine, every frame would be late.
    )

    def count_recorded_frames():
        status = harness.get_status("drci_recorder")
        values = {pair.key: pair.value for pair in status.values} if status else {}
        return int(values.get("recorded_frames", 0))

    with closing(LossySender(packets, "mpegts", port, drop_interval=10**9)):
        harness.wait_until(count_recorded_frames)
        harness.wait_until(lambda: harness.box_publisher.get_subscription_count() == 2)
        for topic in ("image", "image/video", "drci_tracker/bearing"):
            name = f"{harness.namespace}/{topic}"
            harness.wait_until(lambda name=name: not harness.node.count_subscribers(name))
        harness.select_box(Box(40, 30, 30, 30))
        harness.wait_until(lambda: len(harness.received["detection"]) > 5)
        for process in (recorder, perception):
            process.send_signal(signal.SIGINT)
        assert recorder.wait(TIMEOUT_SECONDS) == 0

    (directory,) = flights_directory.iterdir()
    entries = read_with_rosbags(directory)
    assert not any(topic.endswith("compressed") for topic, *_ in entries)
    run_cli("replay", directory, "--out", tmp_path / "out", "--recorded")
    assert read_results(tmp_path / "out")["topic"] == f"{harness.namespace}/image/video"
    rows = {int(row["stamp"]): row for row in read_csv_rows(tmp_path / "out" / "detections.csv")}
    for detection in harness.received["detection"][1:5]:
        row = rows[get_image_stamp(detection)]
        assert float(row["x"]) == pytest.approx(parse_bounding_box(detection)[0], abs=0.01)
