"""The tracker node's selections, results, states and shutdown."""

import os
import signal
import time
from itertools import islice

import numpy as np
import pytest
from builtin_interfaces.msg import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger
from support.builders.ros_messages import build_header, build_image, parse_bounding_box
from support.harnesses.tracking import compute_iou, track_images, track_images_from_click

from drci_ros.datasets.benchmarks import find_benchmark
from drci_ros.nodes.common.image_subscriber import ImageSubscriber
from drci_ros.nodes.common.settings import TrackerNodeSettings


@pytest.mark.parametrize("is_reliable", [True, False])
def test_node_matches_the_library_on_a_real_clip(harness, real_clips_directory, is_reliable):
    (clip,) = find_benchmark(real_clips_directory / "UAV123_10fps-car10").sequences
    images = [frame.to_bgr() for frame in islice(clip.frame_source, 100)]
    harness.start_tracker()
    camera = harness.create_camera(is_reliable=is_reliable)
    harness.start_track(camera, build_image(images[0], 0), clip.ground_truth[0])
    for index in range(1, len(images)):
        harness.process_image(camera, build_image(images[index], index))
    detections = harness.received["detection"]
    harness.wait_until(lambda: len(detections) >= len(images))
    pairs = zip(detections, track_images(images, clip.ground_truth[0]), strict=True)
    for index, (detection, expected) in enumerate(pairs):
        assert parse_bounding_box(detection) == pytest.approx(expected.box, abs=1e-6)
        assert detection.results[0].hypothesis.score == expected.score
        assert (detection.header, detection.id) == (build_header(index), "1")


@pytest.mark.parametrize("use_sim_time", [False, True])
def test_target_is_lost_while_images_stop_but_not_while_playback_is_paused(
    harness, scene, scene_images, use_sim_time
):
    clock_publisher = harness.node.create_publisher(Clock, "/clock", 1)
    harness.start_tracker("-p", f"use_sim_time:={use_sim_time}")
    camera = harness.create_camera()
    harness.start_track(camera, build_image(scene_images[0], 0), scene.get_target_box(0))
    for index in range(1, 10):
        harness.process_image(camera, build_image(scene_images[index], index))
    if use_sim_time:
        harness.spin_for(0.6)
        assert harness.states == ["idle", "tracking"]

    def advance_clock_and_check_loss():
        clock_publisher.publish(Clock(clock=Time(nanosec=250_000_000)))
        return harness.states[-1] == "lost"

    harness.wait_until(advance_clock_and_check_loss)
    state_count = len(harness.states)
    assert harness.process_image(camera, build_image(scene_images[10], 100))[0].id == "1"
    harness.wait_until(lambda: "tracking" in harness.states[state_count:])


def test_state_transitions_through_loss_reselection_and_stop(harness, scene, scene_images):
    # ROS time stands still, so a pause between images does not lose the target.
    harness.start_tracker("-p", "use_sim_time:=true")
    camera = harness.create_camera()
    harness.select_box(scene.get_target_box(0))
    harness.spin_for(0.3)
    assert parse_bounding_box(
        harness.process_image(camera, build_image(scene_images[0], 0))[0]
    ) == pytest.approx(scene.get_target_box(0))
    assert harness.process_image(camera, build_image(scene_images[1] * 0, 1)) == []
    assert harness.process_image(camera, build_image(scene_images[2], 2))[0].id == "1"
    harness.select_box((30, 40, 50, 60))
    harness.wait_until(lambda: len(harness.received["detection"]) == 3)
    assert harness.call_service(Trigger, "stop").success
    assert harness.process_image(camera, build_image(scene_images[3], 3)) == []
    harness.wait_until(lambda: len(harness.states) == 5)
    assert harness.states == ["idle", "tracking", "lost", "tracking", "idle"]
    assert [(detection.id, detection.header) for detection in harness.received["detection"]] == [
        ("1", build_header(0)),
        ("1", build_header(2)),
        ("2", build_header(2)),
    ]


def test_late_box_initialises_on_its_stamped_frame(harness, scene, scene_images):
    harness.start_tracker()
    camera = harness.create_camera()
    for index in range(80):
        harness.process_image(camera, build_image(scene_images[index], index))
    harness.select_box(scene.get_target_box(19), 19)
    harness.wait_until(lambda: harness.received["detection"])
    (detection,) = harness.received["detection"]
    assert detection.header == build_header(79)
    assert compute_iou(parse_bounding_box(detection), scene.get_target_box(79)) > 0.6


def test_late_click_matches_the_library_and_invalid_click_is_ignored(harness, scene, scene_images):
    harness.start_tracker()
    camera, click = harness.create_camera(), scene.get_target_box(5).centre
    for index in range(20):
        harness.process_image(camera, build_image(scene_images[index], index))
    harness.select_point(click, 5)
    harness.wait_until(lambda: harness.received["detection"])
    assert harness.received["detection"][0].header == build_header(19)
    harness.select_point((np.nan, 9))
    harness.wait_until(lambda: "ignored a click" in harness.log)
    (detection,) = harness.process_image(camera, build_image(scene_images[20], 20))
    assert parse_bounding_box(detection) == pytest.approx(
        track_images_from_click(scene_images[5:21], click)[-1].box
    )
    assert (detection.id, detection.results[0].hypothesis.class_id) == ("1", "target")

    harness.select_point(scene.get_target_box(20).centre)
    harness.wait_until(lambda: harness.received["detection"][-1].id == "2")
    assert (
        compute_iou(parse_bounding_box(harness.received["detection"][-1]), scene.get_target_box(20))
        > 0.6
    )


def test_stalled_node_skips_to_the_latest_frame(harness, scene_images):
    harness.start_tracker()
    camera = harness.create_camera()
    for index in range(5):
        harness.process_image(camera, build_image(scene_images[index][:48, :64], index))
    os.kill(harness.process.pid, signal.SIGSTOP)
    for index in range(5, 25):
        camera.publish(build_image(scene_images[index][:48, :64], index))
    os.kill(harness.process.pid, signal.SIGCONT)
    results = harness.received["detections"]
    harness.wait_until(lambda: results[-1].header == build_header(24))
    assert len(results) < 20
    harness.wait_until(lambda: harness.diagnostic_values["processed_frames"] == str(len(results)))
    assert harness.diagnostic_values["dropped_frames"] == str(25 - len(results))


def test_image_subscriber_delivers_only_the_latest_queued_image(harness, scene_images):
    camera, delivered = harness.node.create_publisher(Image, "image", 10), []
    ImageSubscriber(harness.node, TrackerNodeSettings(), delivered.append)
    harness.wait_until(camera.get_subscription_count)
    harness.spin_for(0.5)
    for index in range(8):
        camera.publish(build_image(scene_images[index][:48, :64], index))
    # Sleeps without spinning, so that all images arrive before the first callback runs.
    time.sleep(0.5)
    harness.wait_until(lambda: delivered)
    harness.spin_for(0.4)
    assert [message.header for message in delivered] == [build_header(7)]


def test_thread_affinity_and_policy_are_restored_after_start(harness):
    harness.start_tracker("-p", "threads:=2")
    for thread_id in map(int, os.listdir(f"/proc/{harness.process.pid}/task")):
        assert os.sched_getaffinity(thread_id) == os.sched_getaffinity(0)
        assert os.sched_getscheduler(thread_id) == os.sched_getscheduler(0)


def test_debug_image_shows_the_box(harness, scene, scene_images):
    harness.start_tracker("-p", "debug_width:=320")
    harness.subscribe_to_topic(Image, "drci_tracker/debug_image")
    camera = harness.create_camera()
    harness.start_track(camera, build_image(scene_images[0], 0, "rgb8"), scene.get_target_box(0))
    harness.wait_until(lambda: len(harness.received["debug_image"]) == 2)
    debug_image = harness.received["debug_image"][-1]
    x, y, w, _ = scene.get_target_box(0)
    pixels = np.reshape(debug_image.data, (240, 320, 3))
    assert (debug_image.header, debug_image.encoding) == (build_header(0), "bgr8")
    assert pixels[round(y / 2), round(x / 2 + w / 4)].tolist() == [80, 255, 80]


def test_sigint_exits_cleanly_while_streaming(harness, scene, scene_images):
    harness.start_tracker()
    camera = harness.create_camera()
    harness.start_track(camera, build_image(scene_images[0], 0), scene.get_target_box(0))
    for index in range(1, 6):
        camera.publish(build_image(scene_images[index], index))
    assert harness.interrupt_process() == 0
    assert "Traceback" not in harness.log
