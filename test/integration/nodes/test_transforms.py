"""The locator's TF, next to other publishers. test_tf2.py checks its values with tf2."""

from collections import Counter

import rclpy
from hypothesis import given
from hypothesis import strategies as st
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message, serialize_message
from support.harnesses.ros import build_node_command
from support.harnesses.transforms import FakeVehicle, build_tf_message, list_edges
from tf2_msgs.msg import TFMessage

from drci_ros.core.rotations import Quaternion
from drci_ros.ros.transforms import Pose, Transform, parse_transforms, serialise_transforms

LATCHED_QOS = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
FRAME_IDS = st.text("ab_é", max_size=9)
POSE = Pose((1.0, 2.0, 3.0), Quaternion(0.1, 0.2, 0.3, 0.4))
DEFAULT_EDGES = {
    ("map", "enu"),
    ("enu", "base_link"),
    ("base_link", "level_heading"),
    ("level_heading", "gimbal_optical"),
}
FIXED_MOUNT_EDGES = {
    ("map", "enu"),
    ("enu", "base_link"),
    ("base_link", "level_heading"),
    ("base_link", "gimbal_optical"),
}


def wait_for_edges(harness, expected):
    messages = harness.received["tf"]
    messages.clear()
    harness.wait_until(lambda: len(messages) > 20 and list_edges(messages[-20:]) == expected)


@given(st.lists(st.builds(Transform, st.integers(0, 2**60), FRAME_IDS, FRAME_IDS, st.just(POSE))))
def test_serialisation_agrees_with_rclpy(transforms):
    message = deserialize_message(serialise_transforms(transforms), TFMessage)
    assert list_edges([message]) == {(item.parent, item.child) for item in transforms}
    for item in message.transforms:
        assert (item.transform.translation.z, item.transform.rotation.w) == (3.0, 0.1)
    assert parse_transforms(serialize_message(message)) == transforms
    assert parse_transforms(serialise_transforms(transforms)[:-1]) == []


def test_locator_yields_to_earlier_and_later_owners_and_stops_without_a_listener(harness):
    node = harness.node
    FakeVehicle(node)
    static_publisher = node.create_publisher(TFMessage, "/tf_static", LATCHED_QOS)
    static_publisher.publish(build_tf_message(node, "camera_link", "/gimbal_optical"))
    harness.spawn_node("locator", tf_scope="global")
    harness.wait_until(lambda: harness.get_status("drci_locator") and node.count_publishers("/tf"))
    assert node.count_subscribers("/tf") == node.count_subscribers("/tf_static") == 0

    subscription = harness.subscribe_to_topic(TFMessage, "/tf")
    harness.wait_until(lambda: len(harness.received["tf"]) > 20)
    expected = DEFAULT_EDGES - {("level_heading", "gimbal_optical")}
    assert list_edges(harness.received["tf"]) == expected | {("level_heading", "camera_link")}

    publisher = node.create_publisher(TFMessage, "/tf", 10)
    node.create_timer(0.1, lambda: publisher.publish(build_tf_message(node, "map", "base_link")))
    static_publisher.publish(build_tf_message(node, "base_link", "camera_link"))
    children = "enu", "level_heading"
    wait_for_edges(harness, {("map", "base_link"), *(("base_link", child) for child in children)})
    harness.wait_until(lambda: "another node publishes the frame base_link" in harness.log)

    node.destroy_subscription(subscription)
    harness.wait_until(lambda: node.count_subscribers("/tf") == 0)
    harness.wait_until(lambda: harness.get_status("drci_locator").message == "no subscriber")


def test_each_vehicle_has_its_own_tree_by_default(harness):
    other_namespace = f"{harness.namespace}_other"
    other_node = rclpy.create_node("other_vehicle", namespace=other_namespace)
    harness.executor.add_node(other_node)
    try:
        FakeVehicle(harness.node)
        FakeVehicle(other_node, mount_tilt=-35)
        harness.spawn_node("locator")
        command = build_node_command("locator", other_namespace, "-p", "mount:=fixed")
        harness.spawn_other_process(command)
        other_messages = []
        other_node.create_subscription(TFMessage, "tf", other_messages.append, 100)
        harness.subscribe_to_topic(TFMessage, "tf")
        wait_for_edges(harness, DEFAULT_EDGES)
        harness.wait_until(lambda: list_edges(other_messages) == FIXED_MOUNT_EDGES)
        assert harness.node.count_publishers("/tf") == 0
    finally:
        other_node.destroy_node()


def test_one_of_two_locators_of_a_vehicle_publishes_each_frame(harness):
    FakeVehicle(harness.node)
    for name in ("drci_locator", "drci_locator_second"):
        harness.spawn_node("locator", "-r", f"__node:={name}")
    topic_name = f"{harness.namespace}/tf"
    harness.wait_until(lambda: harness.node.count_publishers(topic_name) == 2)
    subscription = harness.subscribe_to_topic(TFMessage, "tf")
    harness.wait_until(lambda: "another node publishes the frame gimbal_optical" in harness.log)
    wait_for_edges(harness, DEFAULT_EDGES)
    counts = Counter(
        (item.child_frame_id, item.header.stamp.sec, item.header.stamp.nanosec)
        for message in harness.received["tf"][-20:]
        for item in message.transforms
    )
    assert set(counts.values()) == {1}
    assert harness.node.count_publishers("/tf") == 0

    harness.node.destroy_subscription(subscription)
    harness.wait_until(lambda: harness.node.count_subscribers(topic_name) == 0)
