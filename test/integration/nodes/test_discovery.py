"""The readiness report, which `drci demo` awaits before it starts its scene."""

import json

from geometry_msgs.msg import TwistStamped, Vector3Stamped
from std_msgs.msg import String

from drci_ros.bench.demo_run import list_required_links
from drci_ros.nodes.common.discovery import REQUIRED_LINKS_VARIABLE, TopicLink
from drci_ros.nodes.common.endpoints import build_qos_profile
from drci_ros.ros import topics


def test_node_reports_ready_only_after_discovering_all_of_its_links(harness, monkeypatch):
    peer_name = harness.node.get_name()
    links = [
        TopicLink("drci_tracker/bearing", peer_name, "drci_gimbal"),
        TopicLink("drci_gimbal/rates", "drci_gimbal", peer_name),
        TopicLink("image", "unrelated_camera", "unrelated_tracker"),
    ]
    monkeypatch.setenv(REQUIRED_LINKS_VARIABLE, json.dumps(links))
    ready_qos = build_qos_profile(topics.DEMO_READY_NODES.subscriber_qos)
    harness.subscribe_to_topic(String, topics.DEMO_READY_NODES.name, ready_qos)
    reports = harness.received["ready_nodes"]
    harness.spawn_node("gimbal")
    harness.wait_until(lambda: harness.get_status("drci_gimbal"))
    assert not reports

    bearing_publisher = harness.node.create_publisher(Vector3Stamped, "drci_tracker/bearing", 1)
    harness.wait_until(bearing_publisher.get_subscription_count)
    harness.spin_for(0.5)
    assert not reports

    harness.subscribe_to_topic(TwistStamped, "drci_gimbal/rates")
    harness.wait_until(lambda: reports)
    harness.spin_for(0.3)
    assert [report.data for report in reports] == ["drci_gimbal"]


def test_node_does_not_advertise_readiness_by_default(harness):
    harness.spawn_node("gimbal")
    harness.wait_until(lambda: harness.get_status("drci_gimbal"))
    assert not harness.node.count_publishers(topics.DEMO_READY_NODES.name)


def test_demo_requires_every_link_of_the_gimbal_loop():
    assert set(list_required_links(has_gimbal=True)) >= {
        ("image", "drci_simulator", "drci_tracker"),
        ("drci_tracker/bearing", "drci_tracker", "drci_gimbal"),
        ("drci_tracker/detections", "drci_tracker", "drci_gimbal"),
        ("drci_gimbal/rates", "drci_gimbal", "drci_simulator"),
        ("gimbal_attitude", "drci_simulator", "drci_gimbal"),
    }
