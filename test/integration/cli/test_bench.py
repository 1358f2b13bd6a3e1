import re
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from support.builders import bags
from support.builders.files import write_images
from support.harnesses.bench_tables import parse_bench_tables
from support.harnesses.cli import invoke_cli, run_cli, run_cli_expecting_error

from drci_ros.bench import false_finds
from drci_ros.bench.chain import trial
from drci_ros.bench.chain.video import SOURCE_IMAGE_COUNT
from drci_ros.evaluation import long_absence
from drci_ros.evaluation.camera_faults import DISTURBANCES


@pytest.fixture
def write_clip(tmp_path, scene, scene_images):
    def write_clip(frame_count):
        directory = write_images(tmp_path / "clip", scene_images[:frame_count])
        labels = "".join(f"{scene.get_target_box(index)}\n" for index in range(frame_count))
        (directory / "groundtruth.txt").write_text(labels)
        return directory

    return write_clip


def test_bench_scores_clip_and_times_each_resolution(tmp_path, write_clip):
    write_clip(6)
    output = run_cli("bench", tmp_path)
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line}
    assert list(rows) == [
        "tracker",
        "drci",
        "rate",
        "30",
        "resolution",
        "480p",
        "1080p",
        "4K",
        "frames",
        "unmodified",
    ]
    assert rows["drci"][0] == "100.0"
    assert rows["drci"][-1] == "100.0"
    assert 70 < float(rows["drci"][1]) < 96

    result = invoke_cli("bench", tmp_path, "--peers", tmp_path)
    assert result.exit_code == 1
    assert "nanotrack_backbone" in result.output or "no TrackerNano" in result.output


def test_bench_measures_recovery_calibration_and_clicks(tmp_path, write_clip):
    plot_path = tmp_path / "plot.svg"
    flags = "--starts", 1, "--splices", 1, "--clicks", "--plot", plot_path
    output = run_cli("bench", write_clip(45), *flags)
    assert re.search(r"drci +all +100.0 +100.0", output)
    assert float(re.search(r"both +(\S+)", output)[1]) < 0.1
    assert float(re.search(r"click +\S+ +(\S+)", output)[1]) > 80
    tooltips = [title.text for title in ElementTree.parse(plot_path).findall(".//{*}title")]
    assert any(re.fullmatch(r"\d+ frames", tooltip) for tooltip in tooltips)


def test_bench_measures_long_absences_and_camera_faults(monkeypatch, tmp_path, write_clip):
    directory, flags = write_clip(40), ("--starts", 1, "--absences", "--faults")
    output = run_cli_expecting_error("bench", directory, *flags)
    assert "--absences requires clips of two categories" in output

    monkeypatch.setattr(long_absence, "FALSE_FIND_SECONDS", 1)
    monkeypatch.setattr(long_absence, "ABSENCE_SECONDS", 1)
    monkeypatch.setattr(false_finds, "DISTURBANCES", {"polarity": DISTURBANCES["polarity"]})
    other_directory = write_images(tmp_path / "blank", [np.full((90, 160, 3), 30, np.uint8)] * 2)
    (other_directory / "groundtruth.txt").write_text("10,10,20,20\n" * 2)
    output = run_cli("bench", tmp_path, *flags)
    assert re.search(r"other scenes +2 +0 +1 ", output)
    assert re.search(r"polarity +1 +1 +0", output)


def test_bench_measures_simulated_detectors(write_clip):
    output = run_cli("bench", write_clip(40), "--starts", 1, "--detector")
    gains = dict(re.findall(r"(?m)^(none|5% jitter|false boxes only)(?: +\S+){2} +(\S+)", output))
    assert float(gains["5% jitter"]) > -1
    assert float(gains["none"]) == float(gains["false boxes only"]) == 0


def test_bench_times_each_replay_stage(tmp_path, scene, scene_images):
    entries = bags.build_clip_entries(scene_images[:4], scene.get_target_box(0), "jpg")
    bag_path = bags.write_ros2_bag(tmp_path / "bag", entries)
    _, *rows, memory_row = map(str.split, run_cli("bench", "--bag", bag_path).splitlines())
    assert [row[0] for row in rows] == ["reading", "decoding", "tracking", "replay"]
    assert min(float(row[2]) for row in rows[:3]) == 1
    assert int(memory_row[2]) > 10


@pytest.mark.timeout(300)
def test_bench_without_input_times_built_in_scene_and_reports_skipped_interface(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    monkeypatch.delitem(sys.modules, "drci_ros.bench.node_timing", raising=False)
    flags = ["--resolution", "480p", "--target", "small", "--frames", 5]
    flags += ["--encoding", "jpeg", "--encoding", "nv12", "--encoding", "bgr8"]
    notice, _, text = run_cli("bench", *flags).partition("\n")
    assert notice == "Skipped node, which requires ROS 2's rclpy"
    tables = parse_bench_tables(text)
    assert {name: [row["encoding"] for row in rows] for name, rows in tables.items()} == {
        "library": ["bgr8", "nv12", "jpeg"],
        "track": ["video", "jpeg"],
        "replay": ["bgr8", "nv12", "jpeg"],
        "start-up": ["bgr8", "video", "bgr8"],
    }
    for row in tables["library"]:
        assert 0 < float(row["median ms"]) <= float(row["99% ms"])
        assert row["% found"] == "100"
    assert all(float(row["seconds"]) > 0 and int(row["peak MB"]) > 10 for row in tables["start-up"])


def test_bench_streams_clip_and_reports_skipped_rows(tmp_path, scene, monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    monkeypatch.setattr(trial, "WARM_UP_SECONDS", 0)
    monkeypatch.setattr(trial, "MIN_FRAME_FRACTION", 0.01)
    indices = range(SOURCE_IMAGE_COUNT)
    directory = write_images(tmp_path / "street", list(map(scene.render_image, indices)))
    labels = "".join(f"{scene.get_target_box(index)}\n" for index in indices)
    (directory / "groundtruth.txt").write_text(labels)
    flags = "--row=decode", "--row=script", "--row=idle", "--resolution=480p"
    output = run_cli("bench", directory, *flags, "--rounds=1", "--seconds=3")
    script_notice, idle_notice, text = output.split("\n", 2)
    assert script_notice == "Skipped the row script, which requires TrackerNano's models in --peers"
    assert idle_notice == "Skipped the row idle, which requires ROS 2's rclpy"
    assert text.startswith("chain: street, 480p, small target, H.264 at ")
    (row,) = parse_bench_tables(text)["chain"]
    assert row["row"] == "decode"
    assert float(row["% of a core"]) > 0
    assert int(row["% frames"]) > 0


def test_bench_rejects_clip_that_is_too_short_for_the_chain(write_clip):
    output = run_cli_expecting_error("bench", write_clip(6), "--row", "decode")
    assert "visible in 57 consecutive frames" in output


@pytest.mark.parametrize(
    ("arguments", "expected_pattern"),
    [
        (["clips", "--frames", 5], "--frames applies only to the built-in scene"),
        (["--bag", "bag", "--encoding", "nv12"], "--encoding applies only to the built-in scene"),
        (["--clicks"], "require CLIPS"),
        (["clips", "--row", "decode", "--clicks"], "require CLIPS, without the chain"),
        (["--interface", "node", "--rounds", 1], "--rounds requires --interface chain"),
        (["--interface", "chain", "--frames", 5], "--frames requires --interface library or"),
        (["--bag", "bag", "--row", "decode"], "--row applies only to the built-in scene"),
        (["--encoding", "h264"], "bayer_rggb8"),
        (["--model", "absent"], "neither a file nor a shipped model"),
        (["--peers", "absent"], "TrackerNano|nanotrack_backbone"),
    ],
)
def test_bench_rejects_invalid_arguments(arguments, expected_pattern):
    assert re.search(expected_pattern, run_cli_expecting_error("bench", *arguments))
