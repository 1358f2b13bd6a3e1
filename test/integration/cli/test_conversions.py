"""`drci to-bag` and `drci to-clip`."""

from zipfile import ZipFile

import cv2
import numpy as np
import pytest
from support.builders.bags import (
    build_clip_entries,
    build_detections_entry,
    build_image_entry,
    write_ros2_bag,
)
from support.builders.files import read_csv_rows, write_images
from support.builders.synthetic_clips import format_rows
from support.harnesses.cli import read_results, run_cli, run_cli_expecting_error

from drci_ros.datasets.layouts import find_clips


@pytest.fixture
def sequence_directory(tmp_path, scene, scene_images):
    directory = write_images(tmp_path / "clips" / "car", scene_images[:12])
    rows = [
        scene.get_target_box(index) if index not in (0, 7) else [np.nan] * 4 for index in range(12)
    ]
    (directory / "groundtruth.txt").write_text(format_rows(rows))
    return directory


@pytest.mark.parametrize("flags", [[], ["--jpeg", 90, "--storage", "SQLITE3"]])
def test_to_bag_output_replays_without_flags(tmp_path, sequence_directory, flags):
    arguments = ["to-bag", sequence_directory, "--out", tmp_path / "bag"]
    run_cli(*arguments, *flags)
    run_cli("replay", tmp_path / "bag", "--out", tmp_path / "out")
    results = read_results(tmp_path / "out")
    assert results["topic"] == ("/image/compressed" if flags else "/image")
    assert (results["frames"], results["scored_frames"], results["precision"]) == (12, 11, 100)
    assert results["off_target"] == pytest.approx(100 / 11)
    run_cli(*arguments)
    assert len(list((tmp_path / "bag").iterdir())) == 2


def test_to_bag_requires_only_flag_for_multiple_sequences(
    tmp_path, sequence_directory, scene_images
):
    other_directory = write_images(sequence_directory.parent / "bus", scene_images[:1])
    (other_directory / "groundtruth.txt").write_text("1,2,3,4")
    arguments = ["to-bag", sequence_directory.parent, "--out", tmp_path / "bag"]
    assert "--only bus" in run_cli_expecting_error(*arguments)
    assert "12 images" in run_cli(*arguments, "--only", "car")


def test_to_clip_converts_replay_to_cvat_and_training_data(tmp_path, scene, scene_images):
    images = [image * (index != 5) for index, image in enumerate(scene_images[:9])]
    bag = write_ros2_bag(tmp_path / "bag", build_clip_entries(images, scene.get_target_box(0)))
    clip_directory, replay_directory = tmp_path / "clip", tmp_path / "replay"
    assert "run `drci replay`" in run_cli_expecting_error("to-clip", bag, "--out", clip_directory)
    run_cli("replay", bag, "--out", replay_directory)
    arguments = ["to-clip", bag, "--detections", replay_directory]
    assert "8 model-labelled boxes" in run_cli(*arguments, "--out", clip_directory)
    assert "model-labelled" in (clip_directory / "MODEL-LABELLED.txt").read_text()

    (clip,) = find_clips(clip_directory)
    (target,) = clip.targets
    rows = [
        row for row in read_csv_rows(replay_directory / "detections.csv") if row["found"] == "1"
    ]
    assert target.frame_indices.tolist() == [int(row["frame"]) for row in rows]
    expected_boxes = [[float(row[name]) for name in "xywh"] for row in rows]
    np.testing.assert_allclose(target.boxes, expected_boxes, atol=0.01)
    for frame, image in zip(clip.frame_source, images, strict=True):
        assert cv2.PSNR(frame.to_bgr(), image) > 28
    with ZipFile(clip_directory / "model-labelled.zip") as archive:
        assert archive.read("gt/labels.txt") == b"target\n"
        assert archive.read("gt/gt.txt") == (clip_directory / "gt" / "gt.txt").read_bytes()

    run_cli(*arguments, "--out", clip_directory)
    with (clip_directory / "gt" / "gt.txt").open("a") as corrected_labels:
        corrected_labels.write("\n")
    assert "gt.txt already exists" in run_cli_expecting_error(*arguments, "--out", clip_directory)
    run_cli(*arguments, "--out", tmp_path / "subclip", "--start", 0.1, "--end", 0.25)
    labels_path = tmp_path / "subclip" / "gt" / "gt.txt"
    run_cli("replay", bag, "--out", tmp_path / "scored", "--truth", labels_path)
    results = read_results(tmp_path / "scored")
    assert (results["scored_frames"], results["f_score"]) == (5, pytest.approx(100, abs=0.1))


def test_to_clip_aligns_labels_after_unreadable_image_and_resolution_change(tmp_path, scene_images):
    images = [scene_images[0], scene_images[1], scene_images[2][::2, ::2]]
    entries = [build_image_entry(image, index) for index, image in enumerate(images)]
    entries[1][2].encoding = "unknown"
    entries += [
        build_detections_entry((10, 20, 30, 40), index, track_id=str(index)) for index in range(3)
    ]
    bag = write_ros2_bag(tmp_path / "bag", entries)
    assert "1 images are unreadable" in run_cli("to-clip", bag, "--out", tmp_path / "clip")
    assert (tmp_path / "clip" / "gt" / "gt.txt").read_text().splitlines() == [
        "1,1,10.00,20.00,30.00,40.00,1,1,1",
        "3,3,20.00,40.00,60.00,80.00,1,1,1",
    ]
