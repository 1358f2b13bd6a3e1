import re
import subprocess
import sys

import pytest
from support.builders.files import write_video
from support.harnesses.ros import get_node_environment

from drci_ros.images.video import open_frame_source


def run_demo_command(directory, *arguments):
    command = [sys.executable, "-m", "drci_ros", "demo", *arguments]
    return subprocess.run(
        command,
        cwd=directory,
        env=get_node_environment(),
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize("flags", [[], ["--no-gimbal"]])
def test_demo_tracks_the_built_in_scene(tmp_path, flags):
    result = run_demo_command(
        tmp_path, *flags, "--seconds", "2", "--width", "640", "--height", "360"
    )
    assert result.returncode == 0, result.stderr
    found_count, mean_iou = re.fullmatch(
        r"Found the target in (\d+) of 60 .*overlap ([\d.]+),.*\n", result.stdout
    ).groups()
    assert int(found_count) > 30
    assert float(mean_iou) > 0.6
    if not flags:
        initial_error, median_error = re.search(
            r"by (\S+) degrees .* median of (\S+),", result.stdout
        ).groups()
        assert float(median_error) < 2 < 4 < float(initial_error)
    assert len(list(open_frame_source(tmp_path / "demo-output" / "demo.mp4"))) == 60


def test_demo_tracks_a_video_file(tmp_path, scene, scene_images):
    name = "pilot's flight: #1 é.mp4"
    write_video(tmp_path / name, scene_images[:30])
    assert "--box" in run_demo_command(tmp_path, name).stderr
    result = run_demo_command(
        tmp_path, name, "--box", str(scene.get_target_box(0)), "--out", "annotated.mp4"
    )
    assert "of 30 frames" in result.stdout, result.stderr
    assert len(list(open_frame_source(tmp_path / "annotated.mp4"))) == 30


def test_demo_fails_without_output_when_a_node_cannot_start(tmp_path):
    result = run_demo_command(
        tmp_path, "--seconds", "1", "--model", "absent", "--out", "annotated.mp4"
    )
    assert result.returncode == 1
    assert "neither a file nor a shipped model" in result.stderr
    assert not list(tmp_path.iterdir())
