"""Resolves bearings with tf2's own listener, which only a full ROS 2 installation has."""

from collections import defaultdict
from functools import partial

import cv2
import numpy as np
import pytest
import yaml
from geometry_msgs.msg import Twist, TwistStamped, Vector3, Vector3Stamped
from rclpy.duration import Duration
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image
from support.builders import vehicle_motion as motion
from support.harnesses.transforms import CAMERA_FRAME_ID, FakeVehicle, build_tf_message
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D, Detection2DArray

from drci_ros.core.boxes import Box
from drci_ros.simulation.scenarios import RoadScenario
from drci_ros.simulation.settings import SceneSettings
from drci_ros.simulation.world import TARGET_CAR

pytestmark = [
    pytest.mark.colcon,
    pytest.mark.timeout(600),
    pytest.mark.usefixtures("long_timeouts"),
]

MAX_ERROR_DEGREES = 0.5
BEARING_COUNT = 20


@pytest.fixture
def buffer(harness):
    import tf2_ros

    buffer = tf2_ros.Buffer(Duration(seconds=600))
    listener = tf2_ros.TransformListener(buffer, harness.node)
    harness.subscribe_to_topic(TFMessage, "/tf")
    yield buffer
    listener.unregister()


def get_parent_frame_id(buffer, frame_id):
    return yaml.safe_load(buffer.all_frames_as_yaml())[frame_id]["parent"]


def get_vector(field):
    return np.array([field.x, field.y, field.z])


def resolve_bearings(harness, buffer, bearings, frame_id="map"):
    """Waits for new `bearings`, and returns pairs of a message and its direction in `frame_id`.

    It skips those whose attitudes a starved process has dropped as stale.
    """
    from tf2_geometry_msgs import do_transform_vector3

    def get_milliseconds(message):
        return round(Time.from_msg(message.header.stamp).nanoseconds / 1e6)

    def list_covered_bearings():
        if not messages:
            return None
        while messages:
            for transform in messages.pop().transforms:
                children[get_milliseconds(transform)].add(transform.child_frame_id)
        covered = [
            bearing
            for bearing in bearings
            if {"enu", "level_heading"} <= (frame_ids := children[get_milliseconds(bearing)])
            and {"camera_link", bearing.header.frame_id} & frame_ids
        ]
        # The first and the last may be just outside the transforms, whose stamps are rounded.
        return len(covered) >= BEARING_COUNT and covered[1:-1]

    messages, children = harness.received["tf"], defaultdict(set)
    messages.clear()
    bearings.clear()
    resolved = []
    for bearing in harness.wait_until(list_covered_bearings):
        arguments = frame_id, bearing.header.frame_id, Time.from_msg(bearing.header.stamp)
        harness.wait_until(partial(buffer.can_transform, *arguments))
        direction = do_transform_vector3(bearing, buffer.lookup_transform(*arguments))
        resolved.append((bearing, get_vector(direction.vector)))
    return resolved


def assert_accurate(errors):
    print(f"median {np.median(errors):.3f}, maximum {max(errors):.3f} degrees")
    # A stalled process may drop some attitudes. test_frame_sampler.py checks every sample.
    assert np.median(errors) < MAX_ERROR_DEGREES


def compute_errors(harness, buffer, vehicle, frame_id):
    errors = []
    for bearing, direction in resolve_bearings(harness, buffer, vehicle.bearings, frame_id):
        time = Time.from_msg(bearing.header.stamp).nanoseconds / 1e9
        expected = motion.TARGET_POSITION - motion.compute_position(time)
        errors.append(motion.compute_angle_degrees(direction, expected))
    return errors


def test_fixed_camera_on_a_tilted_aircraft(harness, buffer):
    vehicle = FakeVehicle(harness.node, mount_tilt=-35)
    harness.spawn_node("locator", tf_scope="global", mount="fixed", mount_tilt=-35.0)
    assert_accurate(compute_errors(harness, buffer, vehicle, "map"))


def test_moving_gimbal_on_a_tilted_aircraft_before_and_after_other_owners_start(harness, buffer):
    node, vehicle = harness.node, FakeVehicle(harness.node)
    harness.spawn_node("locator", tf_scope="global")
    assert_accurate(compute_errors(harness, buffer, vehicle, "map"))

    def publish_odometry():
        time = node.get_clock().now().nanoseconds / 1e9
        position, angles = motion.compute_position(time) + 7, motion.compute_vehicle_angles(time)
        publisher.publish(build_tf_message(node, "odom", "base_link", position, angles))

    publisher = node.create_publisher(TFMessage, "/tf", 10)
    node.create_timer(0.06, publish_odometry)
    # The listener receives the driver's transform long before the locator does.
    message = build_tf_message(node, "camera_link", CAMERA_FRAME_ID, (0, 0.1, 0), (-1.5, 0, -1.5))
    buffer.set_transform_static(message.transforms[0], "driver")
    subscription = next(item for item in node.subscriptions if item.topic_name == "/tf_static")
    static_messages = []
    deliver_static_message, subscription.callback = subscription.callback, static_messages.append
    # The locator's next transform replaces it in the listener.
    harness.wait_until(lambda: get_parent_frame_id(buffer, CAMERA_FRAME_ID) != "camera_link")
    qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    node.create_publisher(TFMessage, "/tf_static", qos).publish(message)
    harness.wait_until(lambda: "gimbal_optical" in harness.log and "base_link" in harness.log)
    harness.wait_until(lambda: buffer.can_transform("odom", "camera_link", Time()))
    # The driver's message, and the locator's repeat of it.
    harness.wait_until(lambda: len(static_messages) == 2)
    deliver_static_message(static_messages[-1])
    for frame_id in ("odom", "enu"):
        assert_accurate(compute_errors(harness, buffer, vehicle, frame_id))


def test_target_in_the_images_of_the_simulator(harness, buffer):
    """Finds the car by its colour, so that the tracker's error does not count."""
    node, scenario = harness.node, RoadScenario(SceneSettings(width=640, height=360, rate=15))
    rates_publisher = node.create_publisher(TwistStamped, "drci_gimbal/rates", 1)
    detections_publisher = node.create_publisher(Detection2DArray, "drci_tracker/detections", 1)
    bearings = []

    def steer_gimbal(image):
        pixels = np.reshape(image.data, (image.height, image.width, 3))
        box = Box(*cv2.boundingRect(cv2.inRange(pixels, TARGET_CAR.colour, TARGET_CAR.colour)))
        detections_publisher.publish(Detection2DArray(header=image.header))
        if not (0 < box.x < image.width - box.w and 0 < box.y < image.height - box.h):
            return
        x, y, z = np.linalg.solve(scenario.camera_model.matrix, (*box.centre, 1)).tolist()
        bearings.append(Vector3Stamped(header=image.header, vector=Vector3(x=x, y=y, z=z)))
        rates_publisher.publish(TwistStamped(twist=Twist(angular=Vector3(y=y, z=-x))))

    node.create_subscription(Image, "image", steer_gimbal, 1)
    harness.subscribe_to_topic(Detection2D, "drci_tracker/init_box")
    # The simulator waits for this subscription, so a message's index is that of its frame.
    harness.subscribe_to_topic(CameraInfo, "camera_info")
    harness.spawn_node("locator", tf_scope="global")
    # The gimbal has to follow the car only once the locator has started to publish.
    harness.wait_until(lambda: node.count_subscribers("/tf_static") == 2)
    harness.spawn_node("simulator", wait_for_info=True, width=640, height=360, rate=15, seconds=600)
    resolved = resolve_bearings(harness, buffer, bearings)
    infos = harness.received["camera_info"]
    harness.wait_until(lambda: resolved[-1][0].header in [info.header for info in infos])
    stamps = [info.header.stamp for info in infos]
    position, errors = scenario.start_position, []
    for bearing, direction in resolved:
        time = stamps.index(bearing.header.stamp) / scenario.frame_rate
        expected = scenario._compute_target_centre(time, position) - position
        errors.append(motion.compute_angle_degrees(direction, expected))
    assert_accurate(errors)
