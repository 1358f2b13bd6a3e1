import hashlib
import os
import shutil
import signal
import time

import cv2
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import PointStamped, QuaternionStamped, TwistStamped, Vector3Stamped
from rclpy import create_node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, JointState, Joy, NavSatFix
from std_msgs.msg import String
from support.builders import bags, flights
from support.builders.flights import count_messages_with_mcap, read_with_rosbags
from support.builders.ros_messages import build_compressed_image, build_image
from support.harnesses.cli import read_results, run_cli
from support.harnesses.video_topics import build_video_message, encode_stamped_packets
from support.harnesses.waiting import TIMEOUT_SECONDS
from vision_msgs.msg import Detection2DArray

RELIABLE_QOS = QoSProfile(depth=10)
BEST_EFFORT_QOS = QoSProfile(depth=10, reliability=ReliabilityPolicy.BEST_EFFORT)
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
SOURCE_URL = "rtsp://pilot:hunter2@127.0.0.1/main"


def start_recorder(harness, *arguments, **parameters):
    defaults = {
        "record_folder": str(harness.output_directory / "flights"),
        "record_free_megabytes": 0,
    }
    recorder = harness.spawn_node("recorder", *arguments, **defaults | parameters)
    harness.wait_until(lambda: harness.get_status("drci_recorder"))
    return recorder


def find_bag_directory(harness):
    (directory,) = (harness.output_directory / "flights").iterdir()
    return directory


def wait_for_bytes(harness, *expected, on_poll=lambda: None):
    """Waits until the bag's files contain each byte string in `expected`."""

    def is_written():
        on_poll()
        harness.spin_for(0.1)
        data = b"".join(
            path.read_bytes() for path in harness.output_directory.glob("flights/*/*.mcap")
        )
        return all(item in data for item in expected)

    harness.wait_until(is_written)


def read_messages_by_topic(harness):
    topics = {}
    for topic, _, message in read_with_rosbags(find_bag_directory(harness)):
        topics.setdefault(topic.removeprefix(f"{harness.namespace}/"), []).append(message)
    return topics


def parse_values_by_node(message):
    return {item.name: {pair.key: pair.value for pair in item.values} for item in message.status}


def test_killed_recorder_leaves_a_readable_bag(
    harness, scene, scene_images, repository_root, tmp_path
):
    model = shutil.copy(repository_root / "models" / "fast.drci", tmp_path)
    digest = hashlib.sha256((tmp_path / "fast.drci").read_bytes()).hexdigest()
    harness.start_tracker("-p", f"model:={model}", "-r", "image:=cam/raw")
    shutil.copy(repository_root / "models" / "paper.drci", model)
    recorder = start_recorder(harness, "-r", "image:=cam/raw")
    assert os.getpriority(os.PRIO_PROCESS, recorder.pid) > os.getpriority(os.PRIO_PROCESS, 0)
    camera = harness.create_camera(topic="cam/raw")
    harness.wait_until(lambda: harness.box_publisher.get_subscription_count() == 2)
    harness.wait_until(lambda: camera.get_subscription_count() >= 2)
    harness.spin_for(0.5)
    harness.start_track(camera, build_image(scene_images[0], 0), scene.get_target_box(0))
    for index in range(1, 20):
        harness.process_image(camera, build_image(scene_images[index], index))
        harness.spin_for(0.03)
    wait_for_bytes(harness, digest.encode(), b"history_seconds", b"record_quality", b"tracking")
    # The metadata is updated after each write, so the next write is almost a second away.
    metadata = find_bag_directory(harness) / "metadata.yaml"
    start_time = time.time()
    harness.wait_until(lambda: metadata.stat().st_mtime > start_time)
    recorder.kill()
    recorder.wait(TIMEOUT_SECONDS)

    topics = read_messages_by_topic(harness)
    assert count_messages_with_mcap(find_bag_directory(harness)) == sum(map(len, topics.values()))
    assert len(topics["drci_tracker/init_box"]) == 1
    assert "tracking" in [state.data for state in topics["drci_tracker/state"]]
    assert cv2.imdecode(topics["cam/raw/compressed"][0].data, 1).shape == scene_images[0].shape
    node_parameters = parse_values_by_node(topics["drci_recorder/parameters"][-1])
    assert node_parameters["model"]["model_sha256"] == digest
    assert node_parameters["drci_tracker"]["history_seconds"] == "2.5"
    run_cli("replay", find_bag_directory(harness), "--out", tmp_path / "replay")
    results = read_results(tmp_path / "replay")
    assert results["partial"]
    assert results["found_frames"] > 0
    assert "used the same model" in (tmp_path / "replay" / "report.html").read_text()


def test_every_topic_is_recorded_for_any_qos_with_passwords_redacted(harness, scene_images):
    node = harness.node
    latched = {"drci_follow/state": String(data="parked"), "camera_info": CameraInfo(width=7)}
    for topic, message in latched.items():
        node.create_publisher(type(message), topic, LATCHED_QOS).publish(message)
    camera = create_node("drci_camera", namespace=harness.namespace)
    camera.declare_parameter("source", SOURCE_URL)
    harness.executor.add_node(camera)
    recorder = start_recorder(harness)
    assert not harness.box_publisher.get_subscription_count(), (
        "it would be mistaken for the tracker"
    )

    name = f"{harness.namespace[1:]}/drci_camera"
    own_status = DiagnosticStatus(
        name=name, message=SOURCE_URL, values=[KeyValue(key="url", value=SOURCE_URL)]
    )
    foreign_status = DiagnosticStatus(name="driver", message="hunter2")
    jpeg = cv2.imencode(".jpg", scene_images[0])[1].tobytes()
    streams = {
        "image/compressed": (build_compressed_image(jpeg, 0), BEST_EFFORT_QOS),
        "drci_tracker/bearing": (Vector3Stamped(), RELIABLE_QOS),
        "drci_tracker/optics": (CameraInfo(), RELIABLE_QOS),
        "gimbal_attitude": (QuaternionStamped(), BEST_EFFORT_QOS),
        "drci_gimbal/rates": (TwistStamped(), RELIABLE_QOS),
        "drci_gimbal/events": (DiagnosticStatus(message="limit"), RELIABLE_QOS),
        "drci_gimbal/limits": (JointState(), LATCHED_QOS),
        "drci_tracker/status": (DiagnosticArray(), RELIABLE_QOS),
        "drci_tracker/selection_result": (DiagnosticArray(), LATCHED_QOS),
        "drci_tracker/candidates": (Detection2DArray(), BEST_EFFORT_QOS),
        "target_fix": (NavSatFix(), RELIABLE_QOS),
        "vehicle_attitude": (QuaternionStamped(), RELIABLE_QOS),
        "vehicle_position": (PointStamped(), BEST_EFFORT_QOS),
        "vehicle_state": (DiagnosticArray(), LATCHED_QOS),
        "vehicle_rc": (Joy(axes=[0.5]), BEST_EFFORT_QOS),
        "drci_follow/cmd_vel": (TwistStamped(), RELIABLE_QOS),
        "drci_follow/events": (DiagnosticStatus(level=b"\1", message="refused"), BEST_EFFORT_QOS),
        "/diagnostics": (DiagnosticArray(status=[own_status, foreign_status]), RELIABLE_QOS),
    }
    publishers = [
        (node.create_publisher(type(message), topic, qos), message)
        for topic, (message, qos) in streams.items()
    ]
    expected = [topic.encode() for topic in (*streams, *latched, name, "use_sim_time", "source")]
    wait_for_bytes(
        harness,
        *expected,
        on_poll=lambda: [publisher.publish(item) for publisher, item in publishers],
    )

    camera.destroy_node()
    camera = create_node("drci_camera", namespace=harness.namespace)
    camera.declare_parameter("source", "second.mp4")
    harness.executor.add_node(camera)
    wait_for_bytes(harness, b"second.mp4")
    camera.destroy_node()
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait(TIMEOUT_SECONDS) == 0

    topics = read_messages_by_topic(harness)
    assert topics["image/compressed"][0].data.tobytes() == jpeg
    assert topics["drci_follow/state"][-1].data == "parked"
    assert topics["camera_info"][-1].width == 7
    assert topics["vehicle_rc"][0].axes.tolist() == [0.5]
    node_parameters = map(parse_values_by_node, topics["drci_recorder/parameters"])
    sources = [
        values["drci_camera"]["source"] for values in node_parameters if "drci_camera" in values
    ]
    assert (sources[0], sources[-1]) == ("rtsp://127.0.0.1", "second.mp4")
    assert not any(
        b"hunter2" in path.read_bytes() for path in find_bag_directory(harness).iterdir()
    )
    assert "unfinished" not in (find_bag_directory(harness) / "metadata.yaml").read_text()


@pytest.mark.parametrize(
    ("message_class", "topic"), [(Image, "image"), (CompressedImage, "image/video")]
)
def test_video_topic_is_stored_unchanged(harness, scene_images, message_class, topic):
    packets = encode_stamped_packets(scene_images[:20])
    camera = harness.node.create_publisher(message_class, topic, 100)
    recorder = start_recorder(harness, record_rate=1.0)
    keyframe = build_video_message(message_class, packets[0])
    wait_for_bytes(harness, packets[0].data, on_poll=lambda: camera.publish(keyframe))
    for packet in packets[1:]:
        camera.publish(build_video_message(message_class, packet))
    wait_for_bytes(harness, packets[-1].data)
    recorder.send_signal(signal.SIGINT)
    assert recorder.wait(TIMEOUT_SECONDS) == 0
    stored_data = [bytes(message.data) for message in read_messages_by_topic(harness)[topic]]
    assert stored_data[-20:] == [packet.data for packet in packets]


def test_write_failure_is_reported_and_retried(harness):
    blocking_file = harness.output_directory / "flights"
    blocking_file.write_text("")
    recorder = start_recorder(harness)
    harness.wait_until(lambda: harness.get_status("drci_recorder").level == DiagnosticStatus.ERROR)
    assert "Not a directory" in harness.get_status("drci_recorder").message
    blocking_file.unlink()
    wait_for_bytes(harness, b"record_quality")
    harness.wait_until(lambda: harness.get_status("drci_recorder").level != DiagnosticStatus.ERROR)
    assert recorder.poll() is None


def test_detector_topic_is_stored_under_the_name_that_replay_reads(harness):
    publisher = harness.node.create_publisher(Detection2DArray, "yolo/boxes", 1)
    start_recorder(harness, "-r", "drci_tracker/candidates:=yolo/boxes")
    wait_for_bytes(
        harness, b"drci_tracker/candidates", on_poll=lambda: publisher.publish(Detection2DArray())
    )


def test_deletion_at_the_size_limit_is_logged(harness):
    camera = harness.node.create_publisher(CompressedImage, "image/compressed", 1)
    recorder = start_recorder(harness, record_megabytes=10)
    image = build_compressed_image(bytes(300_000), 0)

    def is_deletion_logged():
        camera.publish(image)
        harness.spin_for(0.05)
        return "deleted the oldest files because of record_megabytes" in harness.log

    harness.wait_until(is_deletion_logged)
    assert recorder.poll() is None


def test_player_does_not_publish_recorded_commands(harness, scene, scene_images, tmp_path):
    messages = [
        flights.build_parameters_entry(),
        flights.build_state_entry(0, "follow", "following"),
    ]
    for index in range(30):
        messages += [
            bags.build_image_entry(scene_images[index], index, "jpg"),
            bags.build_detections_entry(
                scene.get_target_box(index), index, "/drone/drci_tracker/detections"
            ),
            flights.build_twist_entry(index / 30, "drci_follow/cmd_vel", (1, 0, 0)),
            flights.build_twist_entry(index / 30, "drci_gimbal/rates", angular=(0, 0, 1)),
        ]
    messages += [
        bags.build_detections_entry(scene.get_target_box(5), 5, "/drone/drci_tracker/candidates"),
        flights.build_state_entry(0, "tracker", "tracking"),
        flights.build_state_entry(1, "tracker", "idle"),
    ]
    bag = flights.write_flight(tmp_path, messages)
    harness.start_tracker("-p", "use_sim_time:=true")
    player, published = harness.spawn_node("player", bag=str(bag), every_frame=True), set()

    def has_player_exited():
        for topic, _ in harness.node.get_topic_names_and_types():
            publishers = harness.node.get_publishers_info_by_topic(topic)
            if any(info.node_name == "drci_player" for info in publishers):
                published.add(topic.removeprefix(f"{harness.namespace}/"))
        return player.poll() is not None

    harness.wait_until(has_player_exited)
    assert published - {"/rosout", "/parameter_events"} == {
        "/clock",
        "_drci_simulation",
        "camera_field_of_view",
        "camera_info",
        "image/_drci_simulation",
        "image/compressed",
        "drci_tracker/candidates",
        "drci_tracker/init_box",
        "drci_tracker/init_point",
    }
    assert len(harness.received["detection"]) >= 30, "the recorded detection serves as the box"
    harness.wait_until(lambda: harness.states[-1] == "idle")
