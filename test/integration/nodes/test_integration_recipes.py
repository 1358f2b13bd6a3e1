"""Runs the example and the commands of docs/integration.md."""

import re
import shlex
import sys
from urllib.parse import urlsplit

import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import TwistStamped
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header
from support.harnesses.follow_flight import LATCHED_QOS
from support.harnesses.tracking import compute_iou
from support.harnesses.transforms import list_edges
from support.mocks.autopilot import MockAutopilot
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2D, Detection2DArray

from drci_ros.console.address import find_printed_links
from drci_ros.core.boxes import Box
from drci_ros.nodes.common.messages import build_detection_message
from drci_ros.ros.messages import parse_detection_box

pytestmark = [pytest.mark.timeout(600), pytest.mark.usefixtures("long_timeouts")]


def test_example_turns_towards_the_target_and_stops(harness, repository_root):
    node, script = harness.node, repository_root / "examples/turn_to_target.py"
    harness.spawn_process(
        [sys.executable, script, "--ros-args", "-r", f"__ns:={harness.namespace}"]
    )
    harness.subscribe_to_topic(TwistStamped, "cmd_vel")
    optics_publisher = node.create_publisher(CameraInfo, "drci_tracker/optics", LATCHED_QOS)
    optics_publisher.publish(CameraInfo(width=640, height=480))
    publisher = node.create_publisher(Detection2DArray, "drci_tracker/detections", 5)
    status_publisher = node.create_publisher(DiagnosticArray, "drci_tracker/status", 5)
    commands = harness.received["cmd_vel"]

    def wait_for_rate(
        expected, centre_x=None, age_seconds=0, is_publishing=True, level=DiagnosticStatus.OK
    ):
        def has_expected_rate():
            header = Header(stamp=node.get_clock().now().to_msg())
            header.stamp.sec -= age_seconds
            boxes = [Box.from_centre(centre_x, 240, 20, 20)] if centre_x else []
            detections = [build_detection_message(header, box) for box in boxes]
            if is_publishing:
                publisher.publish(Detection2DArray(header=header, detections=detections))
            status_publisher.publish(DiagnosticArray(status=[DiagnosticStatus(level=level)]))
            # Consecutive commands, because a stall also gives a zero.
            return [item.twist.angular.z for item in commands[-3:]] == [expected] * 3

        commands.clear()
        harness.wait_until(has_expected_rate)

    wait_for_rate(-0.5, centre_x=700)
    for cause in (
        {},
        {"is_publishing": False},
        {"centre_x": 160, "age_seconds": 1},
        {"centre_x": 160, "level": DiagnosticStatus.WARN},
    ):
        wait_for_rate(0.25, centre_x=160)
        wait_for_rate(0, **cause)


def read_two_target_commands(repository_root, replacements):
    section = (repository_root / "docs/integration.md").read_text().partition("## Two targets")[2]
    for old, new in (replacements | {"\\\n": ""}).items():
        section = section.replace(old, new)
    lines = re.findall(r"^-m .*", section, re.MULTILINE)
    return [[sys.executable, *shlex.split(line)] for line in lines]


def test_two_targets_on_one_camera(harness, repository_root, scene_stream):
    bag_directory = harness.output_directory / "bags"
    recording = f"record_folder:={bag_directory} record_free_megabytes:=0"
    boxes = {"": scene_stream.box, "/second": Box(40, 220, 70, 70)}
    detections = {namespace: [] for namespace in boxes}
    publishers = {}
    for namespace, received in detections.items():
        prefix = f"{namespace}/drci_tracker"
        harness.node.create_subscription(Detection2D, f"{prefix}/detection", received.append, 99)
        publishers[namespace] = harness.node.create_publisher(Detection2D, f"{prefix}/init_box", 1)
    edges = set()
    harness.node.create_subscription(
        TFMessage, "/tf", lambda message: edges.update(list_edges([message])), 100
    )
    with MockAutopilot("ardupilot") as autopilot:
        autopilot.aircraft.take_off(20)
        replacements = {
            "drci run": "-m drci_ros run",
            "ros2 run drci_ros drci_locator --ros-args": (
                "-m drci_ros.nodes.locator --ros-args -p mount:=fixed -p mount_tilt:=-60"
            ),
            # On a busy computer, every frame would exceed the default lag.
            "rtsp://CAMERA/main": f"{scene_stream.url} source_max_lag:=0 source_timeout:=60",
            "/dev/ttyAMA0,921600": f"{autopilot.url} mount:=fixed mount_tilt:=-60",
            "record:=true": f"record:=true {recording}",
        }
        for command in read_two_target_commands(repository_root, replacements):
            harness.spawn_other_process(command)
        harness.wait_until(lambda: len(find_printed_links(harness.log)) == 2)
        assert len({urlsplit(link).port for link in find_printed_links(harness.log)}) == 2
        for namespace, publisher in publishers.items():
            harness.wait_until(publisher.get_subscription_count)
            publisher.publish(build_detection_message(Header(), boxes[namespace]))
        harness.wait_until(lambda: all(detections.values()))
        for namespace, received in detections.items():
            assert compute_iou(parse_detection_box(received[0]), boxes[namespace]) > 0.5
        expected_edges = {
            ("map", "enu"),
            ("enu", "base_link"),
            ("base_link", "level_heading"),
            ("base_link", "camera_optical_frame"),
            ("enu", "target"),
            ("enu", "second/target"),
        }
        harness.wait_until(lambda: edges >= expected_edges)
        assert edges == expected_edges
        harness.wait_until(
            lambda: len({path.parent for path in bag_directory.rglob("*.mcap")}) == 2
        )
