"""An rclpy client that follows docs/node.md and docs/detectors.md. It uses none of our code."""

import signal

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PointStamped
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from std_srvs.srv import Trigger
from support.builders.ros_messages import build_header, build_image, parse_bounding_box
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

RETAINED_QOS = QoSProfile(depth=50, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def build_detection(box, request_id="", class_id="", score=1.0):
    message = Detection2D(id=request_id, results=[ObjectHypothesisWithPose()])
    x, y, w, h = map(float, box)
    message.bbox.center.position.x, message.bbox.center.position.y = x + w / 2, y + h / 2
    message.bbox.size_x, message.bbox.size_y = w, h
    message.results[0].hypothesis.class_id, message.results[0].hypothesis.score = class_id, score
    return message


def read_values(harness, topic, *keys):
    messages = harness.received[topic]
    rows = [{pair.key: pair.value for pair in message.status[0].values} for message in messages]
    return [tuple(row[key] for key in keys) for row in rows]


def wait_for_status(harness, *expected):
    keys = "state", "reason", "track_id"
    harness.received["status"].clear()
    harness.wait_until(lambda: expected in read_values(harness, "status", *keys))


def wait_for_results(harness, count):
    harness.wait_until(lambda: len(harness.received["selection_result"]) >= count)
    return read_values(harness, "selection_result", "request_id", "accepted", "reason", "track_id")


@pytest.fixture
def client(harness):
    harness.subscribe_to_topic(DiagnosticArray, "drci_tracker/status", 10)
    harness.subscribe_to_topic(DiagnosticArray, "drci_tracker/selection_result", RETAINED_QOS)
    return harness


def test_client_receives_each_result_and_the_status(client, scene, scene_images):
    client.start_tracker("-p", "image_timeout:=600.0")
    wait_for_status(client, "idle", "no_images", "")
    assert client.received["status"][-1].header.stamp.sec > 0
    camera = client.create_camera()
    client.process_image(camera, build_image(scene_images[0], 0))
    wait_for_status(client, "idle", "no_target", "")

    client.box_publisher.publish(build_detection((900, 9, 9, 9), "outside"))
    client.box_publisher.publish(build_detection(scene.get_target_box(0), "car"))
    assert wait_for_results(client, 2) == [
        ("outside", "false", "outside_image", ""),
        ("car", "true", "started", "1"),
    ]
    assert "outside the 640x480" in client.received["selection_result"][0].status[0].message
    wait_for_status(client, "tracking", "target_found", "1")
    for index in range(1, 12):
        client.process_image(camera, build_image(scene_images[index], index))
    wait_for_status(client, "lost", "no_images", "1")

    client.select_point((9, 9), 20)
    client.call_service(Trigger, "stop")
    assert wait_for_results(client, 3)[2:] == [("", "false", "stopped", "")]
    wait_for_status(client, "idle", "no_images", "")


def test_selection_that_precedes_discovery_is_handled_once(client, scene, scene_images):
    # A restarted tracker must not act on this.
    point_publisher = client.node.create_publisher(
        PointStamped, "drci_tracker/init_point", RETAINED_QOS
    )
    point_publisher.publish(PointStamped())
    client.spin_for(5)
    client.start_tracker()
    client.process_image(client.create_camera(), build_image(scene_images[0], 0))

    # The first message is sent before the tracker can have discovered its new publisher.
    client.process.send_signal(signal.SIGSTOP)
    publisher = client.node.create_publisher(Detection2D, "drci_tracker/init_box", RETAINED_QOS)
    publisher.publish(build_detection(scene.get_target_box(0), "early"))
    client.process.send_signal(signal.SIGCONT)
    assert wait_for_results(client, 1) == [("early", "true", "started", "1")]
    for count in (2, 3):
        publisher.publish(build_detection(scene.get_target_box(0), "later"))
        wait_for_results(client, count)
    client.spin_for(0.8)
    assert [row[3] for row in wait_for_results(client, 3)] == ["1", "2", "3"]


def test_best_effort_detector_starts_a_track_until_the_operator_stops(client, scene, scene_images):
    detector = client.node.create_publisher(Detection2DArray, "boxes", qos_profile_sensor_data)
    client.start_tracker("-p", "auto_start_class:=2", "-r", "drci_tracker/candidates:=boxes")
    camera, box = client.create_camera(), scene.get_target_box(0)
    client.process_image(camera, build_image(scene_images[0], 0))
    detections = [build_detection((9, 9, 40, 40), "", "0"), build_detection(box, "", "2", 0.5)]
    message = Detection2DArray(header=build_header(0), detections=detections)

    def publish_candidates():
        detector.publish(message)
        return client.received["detection"]

    detection = client.wait_until(publish_candidates)[0]
    assert parse_bounding_box(detection) == pytest.approx(box)
    assert (detection.id, detection.results[0].hypothesis.class_id) == ("1", "2")
    client.wait_until(lambda: client.diagnostic_values.get("candidate_classes") == "0,2")

    client.call_service(Trigger, "stop")
    for index in range(1, 4):
        publish_candidates()
        assert client.process_image(camera, build_image(scene_images[index], index)) == []
    assert wait_for_results(client, 1) == [("", "true", "started", "1")]
