"""`drci inspect`, and the other commands' use of exported labels."""

import csv
import json
import shutil

import numpy as np
import pytest
from support.builders.datasets import GROUND_TRUTH_TEXT, build_dataset
from support.builders.synthetic_clips import write_synthetic_dataset
from support.harnesses.cli import run_cli, run_cli_expecting_error

from drci_ros.datasets.label_origin import is_model_labelled
from drci_ros.images.video import open_frame_source


def test_inspect_lists_boxes_formats_and_problems_as_text(tmp_path):
    files = {
        "=<i>.mp4": range(12),
        "=<i>.txt": "# model-labelled\n" + GROUND_TRUTH_TEXT,
        "mot/img1/{}.jpg": range(1, 4),
        "mot/gt/gt.txt": "1,5,1,2,3,4,0,1,1\n2,5,1,2,3,4,1,1,1",
        "unlabelled/b.mp4": range(2),
        "invalid/c.mp4": range(2),
        "invalid/c.txt": "1,2,3",
    }
    root = build_dataset(tmp_path / "data", files)
    assert "c.txt, line 1" in run_cli_expecting_error("inspect", root, "--out", tmp_path / "out")
    header, *rows = csv.reader((tmp_path / "out" / "boxes.csv").read_text().splitlines())
    assert header == ["clip", "target", "frame", "file", "x", "y", "w", "h"]
    assert [row[0] for row in rows[:-1]] == ["'=<i>.mp4"] * 12
    assert rows[-1] == ["mot/img1", "0", "1", "mot/img1/2.jpg", "1.000", "2.000", "3.000", "4.000"]
    page = (tmp_path / "out" / "index.html").read_text()
    for text in (
        "=&lt;i&gt;.mp4",
        "MOT",
        "confidence 0",
        "b.mp4",
        "c.txt, line 1",
        "model-labelled",
    ):
        assert text in page
    assert "<i>" not in page
    assert page.count("data:image/jpeg") == 5


def test_exported_labels_of_later_clip_are_matched_by_frame_or_refused(tmp_path):
    write_synthetic_dataset(tmp_path / "data", 1, frame_count=12)
    bag, clip, export = tmp_path / "bag", tmp_path / "clip", tmp_path / "export"
    run_cli("to-bag", tmp_path / "data", "--out", bag)
    run_cli("replay", bag, "--out", tmp_path / "run")
    run_cli(
        "to-clip",
        bag,
        "--detections",
        tmp_path / "run" / "detections",
        "--start",
        0.15,
        "--out",
        clip,
    )
    assert is_model_labelled(clip / "gt" / "gt.txt")
    shutil.copytree(clip / "gt", export / "gt")
    command = "replay", bag, "--truth", export / "gt" / "gt.txt", "--out", tmp_path / "out"
    assert "copy the bag-frames.txt" in run_cli_expecting_error(*command)
    shutil.copy(clip / "bag-frames.txt", export)
    run_cli(*command)
    assert json.loads((tmp_path / "out" / "results.json").read_text())["auc"] > 80

    rows = np.loadtxt(clip / "gt" / "gt.txt", delimiter=",")
    size = open_frame_source(clip / "video.mp4").size
    for number, _, x, y, w, h, *_ in rows:
        cells = " ".join(map(str, np.array([x + w / 2, y + h / 2, w, h]) / (size * 2)))
        build_dataset(tmp_path, {f"yolo/labels/train/frame_{int(number) - 1:06}.txt": f"0 {cells}"})
    shutil.copy(clip / "bag-frames.txt", tmp_path / "yolo")
    expected_auc = json.loads((tmp_path / "out" / "results.json").read_text())["auc"]
    for path in (tmp_path / "yolo", clip, clip / "model-labelled.zip"):
        run_cli("replay", bag, "--truth", path, "--out", tmp_path / "out")
        auc = json.loads((tmp_path / "out" / "results.json").read_text())["auc"]
        assert auc == pytest.approx(expected_auc, abs=1)

    with (clip / "gt" / "gt.txt").open("a") as file:
        file.write("1,9,1,2,3,4,1,1,1\n")
    assert not is_model_labelled(clip / "gt" / "gt.txt")
