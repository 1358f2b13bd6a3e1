"""The tracker node's handling of encodings, transports and invalid images."""

import array
import importlib.util
import math

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String
from support.builders.encodings import ALL_ENCODINGS
from support.builders.ros_messages import (
    build_compressed_image,
    build_header,
    build_image,
    parse_bounding_box,
)
from support.harnesses.tracking import compute_iou


def build_jpeg_image(image, index):
    return build_compressed_image(cv2.imencode(".jpg", image)[1], index)


def test_every_encoding_is_tracked(harness, scene, scene_images):
    harness.start_tracker()
    camera = harness.create_camera()
    for index, encoding in enumerate(ALL_ENCODINGS):
        first_image, second_image = (
            build_image(scene_images[i], i, encoding, padding=58, big_endian=index % 2)
            for i in (2 * index, 2 * index + 1)
        )
        harness.start_track(camera, first_image, scene.get_target_box(2 * index))
        (detection,) = harness.process_image(camera, second_image)
        assert (
            compute_iou(parse_bounding_box(detection), scene.get_target_box(2 * index + 1)) > 0.6
        ), encoding


@pytest.mark.parametrize(("size", "is_reliable"), [((1920, 1080), False), ((3840, 2160), True)])
def test_large_images_are_received(harness, scene, scene_images, size, is_reliable):
    harness.start_tracker()
    camera = harness.create_camera(is_reliable=is_reliable)
    harness.start_track(
        camera,
        build_image(cv2.resize(scene_images[0], size), 0),
        scene.get_target_box(0).scale_to_resolution((640, 480), size),
    )
    for index in range(1, 8):
        (detection,) = harness.process_image(
            camera, build_image(cv2.resize(scene_images[index], size), index)
        )
    assert (
        compute_iou(
            parse_bounding_box(detection),
            scene.get_target_box(7).scale_to_resolution((640, 480), size),
        )
        > 0.6
    )


@pytest.mark.parametrize("topic_name", ["cam/image_raw", "cam/image_raw/compressed"])
def test_compressed_images_are_received_for_base_or_full_topic_name(
    harness, scene, scene_images, topic_name
):
    harness.start_tracker("-r", f"image:={topic_name}")
    camera = harness.create_camera(CompressedImage, "cam/image_raw/compressed")
    harness.start_track(camera, build_jpeg_image(scene_images[0], 0), scene.get_target_box(0))
    png = build_compressed_image(cv2.imencode(".png", scene_images[1])[1], 1, "png")
    assert (
        compute_iou(
            parse_bounding_box(harness.process_image(camera, png)[0]), scene.get_target_box(1)
        )
        > 0.6
    )


def test_raw_topic_is_preferred_with_fallback_to_compressed(harness, scene_images):
    harness.start_tracker()
    raw_camera = harness.create_camera()
    compressed_camera = harness.create_camera(CompressedImage, "image/compressed")
    for index in range(5):
        compressed_camera.publish(build_jpeg_image(scene_images[index], index))
        harness.process_image(raw_camera, build_image(scene_images[index], index))
    harness.wait_until(lambda: compressed_camera.get_subscription_count() == 0)
    assert [result.header for result in harness.received["detections"]] == [
        build_header(i) for i in range(5)
    ]
    harness.wait_until(compressed_camera.get_subscription_count)
    harness.spin_for(0.3)
    assert harness.process_image(compressed_camera, build_jpeg_image(scene_images[5], 5)) == []


def test_track_survives_camera_restart_with_other_reliability(harness, scene, scene_images):
    harness.start_tracker()
    camera = harness.create_camera(is_reliable=True)
    harness.start_track(camera, build_image(scene_images[0], 0), scene.get_target_box(0))
    harness.spin_for(0.5)
    harness.node.destroy_publisher(camera)
    assert (
        harness.process_image(
            harness.create_camera(is_reliable=False), build_image(scene_images[1], 1)
        )[0].id
        == "1"
    )


def test_invalid_input_is_logged_once_and_keeps_the_target(harness, scene, scene_images):
    harness.start_tracker("-p", "image_timeout:=60")
    camera = harness.create_camera()
    harness.start_track(camera, build_image(scene_images[0], 0), scene.get_target_box(0))
    truncated, unknown = build_image(scene_images[1], 1), build_image(scene_images[1], 1)
    truncated.data, unknown.encoding = truncated.data[:1000], "raw12"
    for _ in range(2):
        for message in (truncated, unknown, Image()):
            camera.publish(message)
            harness.spin_for(0.15)
        for box in ((math.nan, 0, 9, 9), (100, 100, 0, 0), (900, 0, 9, 9)):
            harness.select_box(box)
    harness.wait_until(lambda: harness.diagnostic_values["rejected_frames"] == "6")
    assert harness.status.level == DiagnosticStatus.WARN
    for index in (1, 1, 0, -3000, -3000):
        (detection,) = harness.process_image(
            camera, build_image(cv2.resize(scene_images[1], (320, 240)), index)
        )
        assert detection.id == "1"
        assert (
            compute_iou(parse_bounding_box(detection), np.divide(scene.get_target_box(1), 2)) > 0.5
        )
    causes = ["truncated", "encoding 'raw12'", "image is empty", "not finite", "0,0 is empty"]
    causes += ["outside the", "resolution changed", "stamps repeat", "are zero"]
    assert {cause: harness.log.count(cause) for cause in causes} == dict.fromkeys(causes, 1)
    assert "stamps went back" in harness.log


def test_image_timeout_is_explained_while_simulated_time_is_paused(harness):
    harness.start_tracker(
        "-p", "image_timeout:=0.2", "-p", "use_sim_time:=true", "-r", "image:=cam/imag"
    )
    harness.wait_until(
        lambda: f"no image on {harness.namespace}/cam/imag: there is no publisher" in harness.log
    )
    assert harness.status.level == DiagnosticStatus.ERROR
    harness.node.create_publisher(Image, "cam/image", 1)
    harness.wait_until(lambda: f"one that exists: {harness.namespace}/cam/image\n" in harness.log)
    wrong_type_publisher = harness.node.create_publisher(String, "cam/imag", 1)
    harness.wait_until(lambda: "its type is std_msgs/msg/String" in harness.log)
    harness.node.destroy_publisher(wrong_type_publisher)
    harness.node.create_publisher(CompressedImage, "cam/imag/compressed", 1)
    harness.wait_until(lambda: "though test_harness advertises it" in harness.log)


@pytest.mark.cv_bridge
def test_other_encodings_are_converted_by_cv_bridge(harness, scene, scene_images):
    if not importlib.util.find_spec("cv_bridge"):
        pytest.skip("cv_bridge comes only with a full ROS 2 install")

    def build_thermal_image(index):
        message = build_image(scene_images[index], index, "mono8")
        data = (np.array(message.data, np.float32) / 10 - 5).tobytes()
        message.encoding, message.step, message.data = "32FC1", 4 * 640, array.array("B", data)
        return message

    harness.start_tracker()
    camera = harness.create_camera()
    harness.start_track(camera, build_thermal_image(0), scene.get_target_box(0))
    assert (
        compute_iou(
            parse_bounding_box(harness.process_image(camera, build_thermal_image(1))[0]),
            scene.get_target_box(1),
        )
        > 0.6
    )
