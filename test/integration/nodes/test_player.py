import subprocess
import sys

import pytest
from rclpy.serialization import deserialize_message
from rosbags.rosbag2 import Reader
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo
from support.builders import bags
from support.builders.files import read_csv_rows
from support.builders.image_clips import write_image_clip
from support.builders.ros_messages import parse_bounding_box
from support.builders.zoom_bags import (
    MAGNIFICATIONS,
    build_info_entry,
    build_report_entry,
    write_zoom_bag,
)
from support.harnesses.cli import run_cli
from support.harnesses.tracking import compute_iou, track_images_from_click
from vision_msgs.msg import Detection2DArray

from drci_ros.nodes.common.endpoints import build_qos_profile
from drci_ros.ros.images import get_image_stamp
from drci_ros.ros.topics import LATCHED_QOS


@pytest.fixture
def play_bag(harness):
    def play_bag(bag, *parameters):
        command = [sys.executable, "-m", "drci_ros.nodes.player", "--ros-args"]
        command += ["-r", f"__ns:={harness.namespace}", "-p", f"bag:={bag}"]
        command += [argument for parameter in parameters for argument in ("-p", parameter)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as player:
            try:
                harness.wait_until(lambda: player.poll() is not None)
            finally:
                player.kill()
            harness.spin_for(0.2)
            return player.returncode, player.stderr.read()

    harness.subscribe_to_topic(Clock, "/clock")
    harness.start_tracker("-p", "use_sim_time:=true")
    return play_bag


def test_live_node_matches_drci_replay_and_drci_track(
    harness, play_bag, real_clips_directory, tmp_path
):
    clip = write_image_clip(real_clips_directory / "UAV123_10fps-wakeboard7", tmp_path / "clip")
    bag = tmp_path / "bag"
    box = (clip / "groundtruth.txt").read_text().splitlines()[0]
    run_cli("track", clip, "--box", box, "--out", tmp_path / "track.csv")
    run_cli("to-bag", clip, "--out", bag)
    run_cli("replay", bag, "--out", tmp_path / "replay")
    assert play_bag(bag, "every_frame:=true", "speed:=10")[0] == 0

    # Keyed by stamp, because the first image has two results if its box arrives after it.
    live_messages = {
        (message.header.stamp.sec, message.header.stamp.nanosec): message
        for message in harness.received["detections"]
    }
    with Reader(tmp_path / "replay" / "detections") as reader:
        replay_records = reader.messages(reader.topics["/drci_tracker/detections"].connections)
        assert [deserialize_message(data, Detection2DArray) for *_, data in replay_records] == [
            *live_messages.values()
        ]
    for message, row in zip(
        live_messages.values(), read_csv_rows(tmp_path / "track.csv"), strict=True
    ):
        expected = [pytest.approx([float(row[name]) for name in "xywh"], abs=1e-3)]
        assert [
            list(parse_bounding_box(detection)) for detection in message.detections
        ] == expected[: int(row["found"])]


def test_recorded_click_reaches_the_tracker(harness, play_bag, scene, scene_images, tmp_path):
    click = scene.get_target_box(2).centre
    images = [bags.build_image_entry(image, index) for index, image in enumerate(scene_images[:12])]
    messages = [*images[:6], bags.build_click_entry(click, 2, arrival_index=5), *images[6:]]
    assert play_bag(bags.write_ros2_bag(tmp_path / "bag", messages), "every_frame:=true")[0] == 0
    expected = track_images_from_click(scene_images[2:12], click)[-1].box
    assert parse_bounding_box(harness.received["detection"][-1]) == pytest.approx(expected)


def test_ros1_jpeg_bag_drives_the_clock_and_missing_bag_fails(
    harness, play_bag, scene, scene_images, tmp_path
):
    bag = bags.write_ros1_bag(
        tmp_path / "bag", bags.build_clip_entries(scene_images[:20], scene.get_target_box(0), "jpg")
    )
    assert play_bag(bag, "every_frame:=true")[0] == 0
    assert len({str(message.header) for message in harness.received["detection"]}) == 20
    clock_times = [
        message.clock.sec * 10**9 + message.clock.nanosec for message in harness.received["clock"]
    ]
    assert clock_times == sorted(clock_times)
    assert (
        bags.get_frame_stamp(0)
        <= clock_times[0]
        < clock_times[-1]
        == bags.get_frame_stamp(19) + bags.RECEIVE_DELAY_NANOSECONDS
    )

    status, log = play_bag(tmp_path / "absent")
    assert status == 1
    assert "absent does not exist" in log


def test_video_plays_every_frame_from_the_middle_of_a_group(
    harness, play_bag, scene, scene_images, tmp_path
):
    packets = bags.encode_frame_packets(scene_images[:25], "h265", b_frame_count=2)
    bag = bags.write_ros2_bag(tmp_path / "bag", bags.build_packet_entries(packets, "FFMPEGPacket"))
    box = ",".join(map(str, scene.get_target_box(15)))
    assert play_bag(bag, "every_frame:=true", "start:=0.5", f"box:={box}")[0] == 0
    stamps = {get_image_stamp(message) for message in harness.received["detection"]}
    assert stamps == set(map(bags.get_frame_stamp, range(15, 25)))
    last_box = parse_bounding_box(harness.received["detection"][-1])
    assert compute_iou(last_box, scene.get_target_box(24)) > 0.6


@pytest.mark.parametrize("build_entry", [build_info_entry, build_report_entry])
def test_recorded_zoom_reaches_the_tracker(
    harness, play_bag, tmp_path, scene, scene_images, build_entry
):
    harness.subscribe_to_topic(CameraInfo, "drci_tracker/optics", build_qos_profile(LATCHED_QOS))
    bag = write_zoom_bag(tmp_path / "bag", scene, scene_images, build_entry)
    assert play_bag(bag, "every_frame:=true", "speed:=0.2")[0] == 0
    optics, expected = harness.received["optics"], pytest.approx(500 * MAGNIFICATIONS[-1])
    harness.wait_until(lambda: optics and optics[-1].k[0] == expected)
