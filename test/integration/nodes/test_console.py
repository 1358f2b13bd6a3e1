"""The console in the real nodes, without a browser."""

import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.msg import Log
from rcl_interfaces.srv import GetParameters
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_srvs.srv import SetBool
from support.builders.ros_messages import build_image
from support.harnesses.live_console import ConsoleClient
from support.harnesses.waiting import TIMEOUT_SECONDS
from vision_msgs.msg import Detection2DArray

from drci_ros.console.address import find_printed_links
from drci_ros.nodes.common.messages import build_detection_message


def count_diagnostics_subscriptions(harness):
    endpoints = harness.node.get_subscriptions_info_by_topic("/diagnostics")
    names = [(entry.node_namespace, entry.node_name) for entry in endpoints]
    return names.count((harness.namespace, "drci_tracker"))


def test_console_is_idle_without_a_viewer_and_keeps_its_token_private(harness, scene, scene_images):
    latched_qos = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    harness.subscribe_to_topic(Log, "/rosout", latched_qos)
    harness.subscribe_to_topic(DiagnosticArray, "drci_tracker/selection_result")
    harness.start_tracker()
    [link] = find_printed_links(harness.log)
    assert link.startswith("http://127.0.0.1:8")
    harness.process_image(harness.create_camera(), build_image(scene_images[0], 0))
    assert "aiohttp" not in Path(f"/proc/{harness.process.pid}/maps").read_text()
    assert not count_diagnostics_subscriptions(harness)

    with closing(ConsoleClient(link)) as client:
        viewer = client.open_viewer()
        result = viewer.select_target(viewer.show_image(), box=scene.get_target_box(0))
        assert result["outcome"] == "accepted"
        harness.wait_until(lambda: count_diagnostics_subscriptions(harness))
    harness.wait_until(lambda: not count_diagnostics_subscriptions(harness))
    harness.wait_until(lambda: harness.received["selection_result"] and harness.received["rosout"])
    parameters = harness.call_service(GetParameters, "get_parameters", names=["console_address"])
    assert client.token not in f"{harness.received} {parameters}"
    assert harness.interrupt_process() == 0
    assert harness.log.count(client.token) == 1
    assert "Traceback" not in harness.log


def test_click_takes_a_candidate_from_the_launch_argument_topic(harness, scene, scene_images):
    arguments = [f"namespace:={harness.namespace}", "candidates_topic:=detector/boxes"]
    harness.spawn_process([sys.executable, "-m", "drci_ros", "run", "tracker", *arguments])
    harness.wait_until_ready()
    camera, box = harness.create_camera(), scene.get_target_box(0)
    detector = harness.node.create_publisher(Detection2DArray, "detector/boxes", 10)
    harness.wait_until(detector.get_subscription_count)
    frame_indices = count()
    with closing(ConsoleClient(find_printed_links(harness.log)[0])) as client:
        viewer = client.open_viewer()

        def show_image_with_candidate():
            message = build_image(scene_images[0], next(frame_indices))
            detection = build_detection_message(message.header, box, label="car")
            detector.publish(Detection2DArray(header=message.header, detections=[detection]))
            harness.process_image(camera, message)
            image = viewer.show_image()
            return image if image["boxes"] else None

        image = harness.wait_until(show_image_with_candidate)
        assert [(entry["style"], entry["label"]) for entry in image["boxes"]] == [
            ("candidate", "car")
        ]
        assert viewer.select_target(image, point=box.centre)["outcome"] == "accepted"
    detections = harness.wait_until(lambda: harness.received["detection"])
    assert detections[0].results[0].hypothesis.class_id == "car"


def test_messages_only_ever_disable_following(harness):
    requests = []

    def record_request(request, response):
        requests.append(request.data)
        return response

    harness.node.create_service(SetBool, "drci_follow/enable", record_request)
    harness.start_tracker()
    with closing(ConsoleClient(find_printed_links(harness.log)[0])) as client:
        viewer = client.open_viewer()

        def request_stop():
            for message_type in ("enable", "enable_following", "stop_following"):
                viewer.send_message(message_type, data=True, enable=True)
            harness.spin_for(0.2)
            return requests

        harness.wait_until(request_stop)
    assert not any(requests)


def test_two_trackers_have_their_own_ports_and_tokens(harness):
    harness.spawn_tracker()
    harness.spawn_node("tracker", "-r", "__node:=second_tracker")
    harness.wait_until(lambda: len(find_printed_links(harness.log)) == 2)
    first_link, second_link = find_printed_links(harness.log)
    with closing(ConsoleClient(first_link)) as first, closing(ConsoleClient(second_link)) as second:
        assert first.fetch_path(f"/?token={first.token}")[0] == 200
        assert second.fetch_path(f"/?token={second.token}")[0] == 200
        assert second.fetch_path(f"/?token={first.token}")[0] == 403


def test_disabled_console_prints_no_link(harness, state_directory):
    harness.start_tracker("-p", "console:=false")
    assert not find_printed_links(harness.log)
    assert not list(state_directory.iterdir())


@pytest.mark.parametrize("address", ["127.0.0.1:http", "192.0.2.1:8080"])
def test_unusable_address_stops_the_start(harness, address):
    harness.spawn_tracker("-p", f"console_address:={address}")
    assert harness.process.wait(TIMEOUT_SECONDS) == 1
    assert "console_address" in harness.log
    assert "Traceback" not in harness.log


def test_demo_keeps_the_simulation_running_with_a_console(harness):
    options = ["--console", "--width", "320", "--height", "240", "--rate", "10"]
    harness.spawn_process([sys.executable, "-m", "drci_ros", "demo", *options])
    [link] = harness.wait_until(lambda: find_printed_links(harness.log))
    with closing(ConsoleClient(link)) as client:
        viewer = client.open_viewer()
        assert viewer.show_image(lambda image: image["boxes"])["width"] == 320
        viewer.receive_message("status", lambda status: "gimbal" in status["cards"])
        assert harness.interrupt_process() == 0
    assert "Traceback" not in harness.log
