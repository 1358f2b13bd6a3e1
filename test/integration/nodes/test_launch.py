"""The launch files and the installed commands, in a colcon workspace."""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import cv2
import pytest
from geometry_msgs.msg import PointStamped, Vector3Stamped
from rcl_interfaces.srv import GetParameters
from std_srvs.srv import SetBool
from support.builders import bags
from support.builders.files import read_csv_rows, write_images
from support.builders.ros_messages import build_image, parse_bounding_box
from support.harnesses.cli import run_cli
from support.harnesses.live_console import ConsoleClient
from support.harnesses.node_pipeline import find_child_pid
from support.harnesses.parameters import create_parameter_clients
from support.harnesses.streams import find_free_port
from support.harnesses.tracking import compute_iou
from support.harnesses.waiting import TIMEOUT_SECONDS

from drci_ros.console.address import find_printed_links
from drci_ros.inference.model_file import locate_model

pytestmark = pytest.mark.colcon

PARENT_LAUNCH_SCRIPT = """
from launch import LaunchDescription, LaunchService
from launch.actions import GroupAction, IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import PushRosNamespace, SetParameter, SetRemap

arguments = [("params_file", "custom.yaml"), ("url", {url!r}), ("max_gimbal_rate", "")]
group = GroupAction([
    PushRosNamespace({namespace!r}),
    SetParameter("max_gimbal_rate", 21.0),
    SetRemap("drci_gimbal/rates", "rates"),
    SetRemap("drci_tracker/bearing", "bearing"),
    IncludeLaunchDescription(PythonLaunchDescriptionSource({path!r}), launch_arguments=arguments),
])
service = LaunchService()
service.include_launch_description(LaunchDescription([group]))
service.run()
"""


# Has arguments with the names of ours, as MAVROS's launch file has, and one that is not ours.
UNSCOPED_PARENT_SCRIPT = """
import sys
from launch import LaunchDescription, LaunchService
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, OpaqueFunction
from launch_ros.actions import SetParameter

defaults = dict(namespace="mavros", model="x500", source="absent.mp4", fcu_url="", threads="2")
service = LaunchService()
service.include_launch_description(LaunchDescription([
    *(DeclareLaunchArgument(name, default_value=value) for name, value in defaults.items()),
    SetParameter("robot_name", "x500"),
    SetParameter("debug_width", 640),
    IncludeLaunchDescription(sys.argv[1], launch_arguments=[(sys.argv[2], "2")]),
    OpaqueFunction(function=lambda context: print("after:", sorted(context.launch_configurations))),
]))
sys.exit(service.run())
"""


@pytest.fixture
def start_launch(harness, repository_root):
    def start_launch(*arguments, name="tracker"):
        fallback_command = [
            sys.executable,
            repository_root / "test" / "support/harnesses/ros_launch.py",
        ]
        command = ["ros2", "launch"] if importlib.util.find_spec("ros2launch") else fallback_command
        harness.spawn_process([*command, "drci_ros", f"{name}.launch.py", *arguments])

    return start_launch


def test_tracker_launch_tracks_large_images_and_exits_cleanly(
    harness, start_launch, scene, scene_images
):
    start_launch(f"namespace:={harness.namespace}", "image_topic:=/cam/image_raw")
    harness.wait_until_ready()
    camera, size = harness.create_camera(topic="/cam/image_raw", is_reliable=False), (1920, 1080)
    images = [build_image(cv2.resize(scene_images[index], size), index) for index in range(10)]
    harness.start_track(
        camera, images[0], scene.get_target_box(0).scale_to_resolution((640, 480), size)
    )
    (detection,) = [harness.process_image(camera, message) for message in images[1:]][-1]
    assert (
        compute_iou(
            parse_bounding_box(detection),
            scene.get_target_box(9).scale_to_resolution((640, 480), size),
        )
        > 0.6
    )
    harness.interrupt_process()
    # The launcher's own exit status is 0 even when the node crashes.
    assert "process has finished cleanly" in harness.log


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("long_timeouts")
def test_killed_process_is_restarted_with_backoff_until_shutdown(harness, start_launch):
    start_launch(f"namespace:={harness.namespace}")
    for start_count in (1, 2):
        harness.wait_until(lambda count=start_count: harness.log.count("listening to") == count)
        os.kill(find_child_pid(harness.process.pid, "perception"), signal.SIGKILL)
    harness.wait_until(lambda: "restarting it in 2 s" in harness.log)
    assert harness.interrupt_process() == 0
    assert "Traceback" not in harness.log


def test_source_starts_the_camera_on_the_image_topic(
    harness, start_launch, tmp_path, scene, scene_images
):
    source = write_images(tmp_path / "my frames", scene_images[:60])
    (tmp_path / "custom.yaml").write_text(
        f"/**:\n  ros__parameters: {{box: '{scene.get_target_box(0)}'}}\n"
    )
    harness.subscribe_to_topic(Vector3Stamped, "drci_tracker/bearing")
    start_launch(
        f"namespace:={harness.namespace}",
        f"source:={source}",
        "image_topic:=cam/image_raw",
        "params_file:=custom.yaml",
        "field_of_view:=60",
    )
    harness.wait_until(lambda: harness.received["bearing"])


def test_simulated_gimbal_centres_the_target(harness, start_launch):
    harness.subscribe_to_topic(Vector3Stamped, "drci_tracker/bearing")
    start_launch(
        f"namespace:={harness.namespace}", "simulate:=true", "camera_delay:=0", name="gimbal"
    )
    # The target starts five degrees off centre, and moves away.
    harness.wait_until(
        lambda: (
            len(harness.received["bearing"]) > 60
            and harness.received["bearing"][-1].vector.z > 0.9998
        )
    )


def test_simulated_aircraft_follows_once_enabled(harness, start_launch):
    harness.subscribe_to_topic(PointStamped, "vehicle_position")
    start_launch(
        f"namespace:={harness.namespace}", "simulate:=true", "camera_delay:=0", name="follow"
    )
    harness.wait_until(lambda: len(harness.received["detection"]) > 30)
    assert harness.received["vehicle_position"][-1].point.x == -14
    harness.wait_until(
        lambda: harness.call_service(SetBool, "enable", node="drci_follow", data=True).success
    )
    harness.wait_until(lambda: harness.received["vehicle_position"][-1].point.x > -12)


def test_record_writes_a_bag_that_replays(harness, start_launch, tmp_path):
    (tmp_path / "custom.yaml").write_text(
        "/**:\n  ros__parameters: {record_folder: flights, record_free_megabytes: 0}\n"
    )
    arguments = "simulate:=true", "record:=true", "params_file:=custom.yaml"
    start_launch(f"namespace:={harness.namespace}", *arguments, name="follow")
    harness.wait_until(
        lambda: len(harness.received["detection"]) > 90 and harness.get_status("drci_recorder")
    )
    harness.interrupt_process()
    (bag,) = {path.parent for path in tmp_path.rglob("*.mcap")}
    run_cli("replay", bag, "--out", tmp_path / "replay")
    assert "GUIDED" in (tmp_path / "replay" / "report.html").read_text()


def test_url_in_the_parameter_file_starts_the_mavlink_node(harness, start_launch, tmp_path):
    port = find_free_port(socket.SOCK_DGRAM)
    (tmp_path / "custom.yaml").write_text(
        "other:\n  ros__parameters: {mount: gimbal}\n"
        f"/**:\n  ros__parameters: {{url: 'udpin:127.0.0.1:{port}', mount: fixed}}\n"
    )
    start_launch(f"namespace:={harness.namespace}", "params_file:=custom.yaml", name="follow")
    node_names = ("drci_mavlink", "drci_follow", "drci_tracker")
    harness.wait_until(lambda: all(map(harness.get_status, node_names)))
    assert not harness.get_status("drci_gimbal")


@pytest.mark.parametrize("link_argument", ["mavros:=true", "url:=udpin:127.0.0.1:14871"])
def test_simulate_is_rejected_with_an_aircraft_link(harness, start_launch, link_argument):
    start_launch("simulate:=true", link_argument, name="follow")
    harness.process.wait(TIMEOUT_SECONDS)
    assert "must not reach an aircraft" in harness.log


def test_tracker_launch_starts_without_arguments(harness, start_launch):
    start_launch()
    harness.wait_until(lambda: "model fast on cpu; listening to /image" in harness.log)


def test_arguments_override_the_parameter_file_only_when_given(harness, start_launch, tmp_path):
    model = shutil.copy(locate_model("fast"), tmp_path / "my model.drci")
    (tmp_path / "custom.yaml").write_text(
        "/**:\n  ros__parameters: {model: absent, device: auto, threads: 2}\n"
    )
    start_launch(
        f"namespace:={harness.namespace[1:]}",
        "params_file:=custom.yaml",
        f"model:={model}",
        "use_sim_time:=true",
    )
    harness.wait_until_ready()
    names = ["model", "device", "threads", "use_sim_time"]
    path, device, threads, use_sim_time = harness.call_service(
        GetParameters, "get_parameters", names=names
    ).values
    assert (path.string_value, device.string_value) == (str(model), "auto")
    assert (threads.integer_value, use_sim_time.bool_value) == (2, True)


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("long_timeouts")
def test_parent_launch_file_applies_to_every_node_and_to_its_restart(
    harness, tmp_path, repository_root
):
    url = f"udpin:127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"
    (tmp_path / "custom.yaml").write_text(
        f"{harness.namespace}/drci_mavlink:\n  ros__parameters: {{url: overridden}}\n"
    )
    gimbal_launch = str(repository_root / "launch" / "gimbal.launch.py")
    script = PARENT_LAUNCH_SCRIPT.format(namespace=harness.namespace, path=gimbal_launch, url=url)
    harness.spawn_process([sys.executable, "-c", script])
    (gimbal,) = create_parameter_clients(harness, "gimbal")
    (actual_url,) = harness.call_service(
        GetParameters, "get_parameters", node="drci_mavlink", names=["url"]
    ).values
    assert (actual_url.string_value, gimbal.get_value("max_gimbal_rate")) == (url, 21.0)
    node = harness.node
    harness.wait_until(lambda: node.count_publishers("rates") and node.count_publishers("bearing"))

    assert gimbal.set_values(max_gimbal_rate=15).successful
    rates_topic = f"{harness.namespace}/rates"
    old_ids = {bytes(info.endpoint_gid) for info in node.get_publishers_info_by_topic(rates_topic)}
    os.kill(find_child_pid(harness.process.pid, "flight"), signal.SIGKILL)
    harness.wait_until(lambda: harness.log.count(f"MAVLink on {url}") == 2)
    harness.wait_until(
        lambda: any(
            bytes(info.endpoint_gid) not in old_ids
            for info in node.get_publishers_info_by_topic(rates_topic)
        )
    )
    assert gimbal.get_value("max_gimbal_rate") == 15


def test_arguments_do_not_leak_between_a_parent_and_the_include(harness, repository_root):
    command = [sys.executable, "-c", UNSCOPED_PARENT_SCRIPT]
    command.append(str(repository_root / "launch" / "tracker.launch.py"))
    harness.spawn_process([*command, "threds"])
    assert harness.process.wait(TIMEOUT_SECONDS)
    assert "unknown argument threds; the nearest valid argument is threads" in harness.log
    harness.spawn_process([*command, "threads"])
    names = ["model", "threads", "debug_width"]
    model, threads, width = harness.call_service(
        GetParameters, "get_parameters", node="/drci_tracker", names=names
    ).values
    assert (model.string_value, threads.integer_value, width.integer_value) == ("fast", 2, 640)
    expected_names = ["fcu_url", "global_params", "model", "namespace", "source", "threads"]
    assert f"after: {expected_names}" in harness.log


def test_password_is_not_logged_when_a_process_fails(harness, start_launch):
    start_launch("source:=rtsp://admin:s3cr3t@127.0.0.1:1/main", "model:=typo")
    harness.process.wait(TIMEOUT_SECONDS)
    assert "process has died" in harness.log
    assert "restarting" not in harness.log
    assert "s3cr3t" not in harness.log


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("params_file:=absent.yaml", "absent.yaml does not exist"),
        ("device:=gpu", "cpu, cuda, auto"),
        ("modle:=paper", "the nearest valid argument is model"),
    ],
)
def test_invalid_argument_is_reported(harness, start_launch, argument, cause):
    start_launch(argument)
    harness.process.wait(TIMEOUT_SECONDS)
    assert cause in harness.log


def test_replay_launch_plays_a_bag_into_the_tracker_and_exits(
    harness, start_launch, tmp_path, scene, scene_images
):
    bag = bags.write_ros2_bag(
        tmp_path / "my flight",
        bags.build_clip_entries(scene_images[:30], scene.get_target_box(0), "jpg"),
    )
    box = f"box:={scene.get_target_box(15)}"
    start_launch(
        f"bag:={bag}",
        f"namespace:={harness.namespace}",
        "start:=0.5",
        box,
        "every_frame:=true",
        "speed:=0.2",
        name="replay",
    )
    harness.wait_until(lambda: harness.received["detection"])
    (use_sim_time,) = harness.call_service(
        GetParameters, "get_parameters", names=["use_sim_time"]
    ).values
    assert use_sim_time.bool_value
    harness.wait_until(
        lambda: (
            harness.received["detection"][-1].header.stamp.nanosec
            == bags.get_frame_stamp(29) % 10**9
        )
    )
    assert (
        compute_iou(parse_bounding_box(harness.received["detection"][-1]), scene.get_target_box(29))
        > 0.6
    )
    harness.process.wait(TIMEOUT_SECONDS)
    assert harness.log.count("process has finished cleanly") == 2


def test_drci_command_is_installed_for_ros2_run(tmp_path, scene, scene_images):
    from ament_index_python import get_package_prefix

    prefix = get_package_prefix("drci_ros")
    source = write_images(tmp_path / "in", scene_images[:3])
    arguments = [
        "track",
        source,
        "--box",
        str(scene.get_target_box(0)),
        "--out",
        tmp_path / "boxes.csv",
    ]
    subprocess.run([f"{prefix}/lib/drci_ros/drci", *arguments], check=True)
    assert len(read_csv_rows(tmp_path / "boxes.csv")) == 3
    assert Path(prefix, "share/drci_ros/models/fast.drci").is_file()


def test_replay_launch_exits_when_the_tracker_cannot_start(
    harness, start_launch, tmp_path, scene, scene_images
):
    bag = bags.write_ros2_bag(
        tmp_path / "bag", bags.build_clip_entries(scene_images[:2], scene.get_target_box(0))
    )
    start_launch(f"bag:={bag}", "model:=typo", name="replay")
    harness.process.wait(TIMEOUT_SECONDS)
    assert "model 'typo'" in harness.log


def test_launch_prints_the_link_of_the_installed_console(harness, start_launch):
    start_launch(f"namespace:={harness.namespace}", "console_address:=127.0.0.1:0")
    [link] = harness.wait_until(lambda: find_printed_links(harness.log))
    with closing(ConsoleClient(link)) as client:
        assert client.fetch_path(f"/{client.token}/static/live.js")[0] == 200
        client.open_viewer().receive_message("status")
