"""The tracker node's bearing and optics topics."""

import itertools
import math

import numpy as np
import pytest
from geometry_msgs.msg import TwistStamped, Vector3Stamped
from sensor_msgs.msg import CameraInfo
from support.builders.ros_messages import build_header, build_image

from drci_ros.nodes.common.endpoints import build_qos_profile
from drci_ros.ros.topics import LATCHED_QOS


def build_camera_info(index, focal_length):
    k = [focal_length, 0, 319.5, 0, focal_length, 239.5, 0, 0, 1]
    return CameraInfo(header=build_header(index), width=640, height=480, k=list(map(float, k)))


def compute_implied_focal_length(harness, detections):
    """Returns the focal lengths that the last bearing implies for the last detection."""
    bearings = harness.received["bearing"]
    harness.wait_until(lambda: bearings and bearings[-1].header == detections[0].header)
    centre, ray = detections[0].bbox.center.position, bearings[-1].vector
    assert math.hypot(ray.x, ray.y, ray.z) == pytest.approx(1)
    return np.array([(centre.x - 320) / ray.x, (centre.y - 240) / ray.y]) * ray.z


def test_bearings_use_the_camera_info_of_each_frame(harness, scene, scene_images):
    harness.subscribe_to_topic(Vector3Stamped, "drci_tracker/bearing")
    harness.subscribe_to_topic(CameraInfo, "drci_tracker/optics", build_qos_profile(LATCHED_QOS))
    harness.start_tracker("-r", "image:=/cam/image_raw", "-p", "field_of_view:=90")
    info_publisher = harness.node.create_publisher(CameraInfo, "/cam/camera_info", 10)
    camera = harness.create_camera(topic="/cam/image_raw")
    harness.start_track(camera, build_image(scene_images[0], 0), scene.get_target_box(0))
    assert compute_implied_focal_length(
        harness, harness.process_image(camera, build_image(scene_images[1], 1))
    ) == pytest.approx(320)
    harness.wait_until(info_publisher.get_subscription_count)
    for index, focal_length in ((2, 500), (3, 2000)):
        info_publisher.publish(build_camera_info(index, focal_length))
    harness.spin_for(0.3)
    for index, focal_length in ((2, 500), (3, 2000)):
        assert compute_implied_focal_length(
            harness, harness.process_image(camera, build_image(scene_images[index], index))
        ) == pytest.approx(focal_length)
    harness.wait_until(lambda: harness.received["optics"][-1].k[0] == 2000)
    assert list(harness.received["optics"][-1].k) == list(build_camera_info(3, 2000).k)


def test_missing_calibration_suppresses_bearings_and_rates_and_is_logged(
    harness, scene, scene_images
):
    harness.subscribe_to_topic(Vector3Stamped, "drci_tracker/bearing")
    harness.subscribe_to_topic(TwistStamped, "drci_gimbal/rates")
    harness.start_tracker()
    harness.spawn_node("gimbal")
    info_publisher = harness.node.create_publisher(CameraInfo, "camera_info", 10)
    camera = harness.create_camera()
    harness.wait_until(lambda: harness.get_status("drci_gimbal"))
    harness.start_track(camera, build_image(scene_images[0], 0), scene.get_target_box(0))
    for index in range(1, 4):
        harness.process_image(camera, build_image(scene_images[index], index))
    harness.wait_until(
        lambda: "no camera_info has been received, and field_of_view is not set" in harness.log
    )
    info_publisher.publish(build_camera_info(1, 0))
    harness.spin_for(0.3)
    indices = itertools.count(4)

    def process_image_and_check_log():
        # The gimbal node misses the detections until it and the tracker have discovered each other.
        harness.process_image(camera, build_image(scene_images[3], next(indices)))
        return "camera_info is uncalibrated" in harness.log and "not steering" in harness.log

    harness.wait_until(process_image_and_check_log)
    assert not harness.received["bearing"]
    assert not harness.received["rates"]
