import subprocess
import sys

from support.builders.ros_messages import build_image, parse_bounding_box
from support.harnesses.bench_tables import parse_bench_tables
from support.harnesses.cli import run_cli
from support.harnesses.tracking import compute_iou
from vision_msgs.msg import Detection2D

from drci_ros.bench import baseline_node
from drci_ros.bench.chain import trial


def test_bench_times_the_node_on_raw_and_compressed_images():
    command = [sys.executable, "-m", "drci_ros", "bench", "--interface", "node", "--frames", "10"]
    command += ["--resolution", "480p", "--target", "large", "--encoding=yuyv", "--encoding=jpeg"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    tables = parse_bench_tables(result.stdout)
    assert [row["encoding"] for row in tables["node"]] == ["yuyv", "jpeg"]
    for row in tables["node"]:
        assert 0 < float(row["median ms"]) <= float(row["99% ms"])
        assert float(row["CPU ms"]) > 0
        assert int(row["% found"]) > 0
    (startup_row,) = tables["start-up"]
    assert float(startup_row["seconds"]) > 0
    assert int(startup_row["peak MB"]) > 10


def test_bench_times_the_chain_while_it_steers_and_follows(monkeypatch):
    monkeypatch.setattr(trial, "WARM_UP_SECONDS", 0)
    # The start requires a gimbal command and a setpoint. Later, a loaded computer may stop both.
    monkeypatch.setattr(trial, "MIN_FRAME_FRACTION", 0)
    monkeypatch.setattr(trial, "MIN_RESPONSE_FRACTION", 0)
    output = run_cli("bench", "--row=follow", "--resolution=480p", "--rounds=1", "--seconds=3")
    tables = parse_bench_tables(output)
    (row,) = tables["chain"]
    assert float(row["% of a core"]) > 0
    assert 0 < int(row["PSS MB"]) <= int(row["RSS MB"])
    assert all(row[heading].isdigit() for heading in ("% frames", "commands/s", "setpoints/s"))
    process_names = {row["process"] for row in tables["processes"]}
    assert process_names >= {"drci_ros.nodes.perception", "drci_ros.nodes.flight"}


def test_baseline_node_tracks_a_box(harness, tracker, scene, scene_images, monkeypatch):
    # TrackerNano's model files are not shipped.
    monkeypatch.setattr(baseline_node, "OpenCvTracker", lambda *_: tracker)
    node, detections = baseline_node.BaselineNode(), harness.received["detection"]
    harness.executor.add_node(node)
    harness.subscribe_to_topic(Detection2D, "/drci_tracker/detection")
    harness.box_publisher = harness.node.create_publisher(Detection2D, "/drci_tracker/init_box", 1)
    try:
        camera = harness.create_camera(topic="/image")
        harness.select_box(scene.get_target_box(0))
        harness.spin_for(0.3)
        for index in range(10):
            camera.publish(build_image(scene_images[index], index, "rgb8"))
            harness.wait_until(lambda sent_index=index: len(detections) > sent_index)
    finally:
        harness.executor.remove_node(node)
        node.destroy_node()
    assert compute_iou(parse_bounding_box(detections[-1]), scene.get_target_box(9)) > 0.6
