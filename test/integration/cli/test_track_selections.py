import json

import cv2
import numpy as np
import pytest
from support.builders.annotated_videos import write_source_with_unknown_audio
from support.builders.files import read_csv_rows
from support.builders.synthetic_clips import create_synthetic_clip
from support.builders.videos import VARIABLE_RATE_TIMES, encode_video
from support.harnesses.cli import run_cli, run_cli_expecting_error

from drci_ros.datasets.layouts import find_clips
from drci_ros.images.video_file import VideoFile

IMAGES, BOXES = create_synthetic_clip(0, 40)
SELECTIONS_PATH = "selections.yaml"


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "flight.mp4"
    return encode_video(path, IMAGES, VARIABLE_RATE_TIMES, encoder_options={"g": "8"})


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def format_box(frame_index):
    return ",".join(f"{value:.0f}" for value in BOXES[frame_index])


def write_selections(*entries):
    with open(SELECTIONS_PATH, "w") as file:
        file.writelines(["format: 1\nselections:\n", *(f"- {{{entry}}}\n" for entry in entries)])


def track_rows(tmp_path, video_path, *arguments):
    assert "wrote flight.boxes.csv" in run_cli("track", video_path, *arguments)
    return read_csv_rows(tmp_path / "flight.boxes.csv")


def test_selections_give_the_rows_of_separate_box_runs(tmp_path, video_path):
    write_selections(
        "frame: 35, end: true",
        f"frame: 5, box: [{format_box(5)}]",
        "frame: 15, absent: true",
        f"frame: 22, box: [{format_box(22)}]",
    )
    rows = track_rows(tmp_path, video_path, "--selections", SELECTIONS_PATH)
    assert [int(row["frame"]) for row in rows] == list(range(40))
    assert {(row["x"], row["score"], row["found"]) for row in rows[:5] + rows[35:]} == {
        ("", "", "0")
    }
    assert {(row["x"], row["score"], row["found"]) for row in rows[15:22]} == {("", "0.0000", "0")}
    for start, end in ((5, 15), (22, 35)):
        limits = "--start", f"{start}f", "--end", f"{end}f"
        box_rows = track_rows(tmp_path, video_path, "--box", format_box(start), *limits)
        assert box_rows == rows[start:end]
    limits = "--start", "9f", "--end", "30f"
    assert track_rows(tmp_path, video_path, "--selections", SELECTIONS_PATH, *limits) == rows[9:30]


@pytest.mark.parametrize(
    ("start", "end", "expected_frames"),
    [
        ("0.5", "0.667", range(15, 20)),
        ("0:01", "0:00:01.5", range(22, 25)),
        ("4s", "0", range(37, 40)),
        ("38f", "999", range(38, 40)),
    ],
)
def test_range_limits_the_csv_and_the_video(tmp_path, video_path, start, end, expected_frames):
    arguments = "--box", "9,9,20,20", "--start", start, "--end", end, "--video", "out.mp4"
    rows = track_rows(tmp_path, video_path, *arguments)
    assert [int(row["frame"]) for row in rows] == list(expected_frames)
    assert len(list(VideoFile(tmp_path / "out.mp4"))) == len(rows)


@pytest.mark.parametrize(
    "text",
    [
        '{"format": 1, "selections": [{"frame": 36, "box": [9, 9, 20, 20]}]}',
        "\ufeffFormat: 1.0\r\nSelections:\r\n- Frame: '36'\r\n  Box: 9, 9, 20, 20  # car\r\n",
        "format: 1\nsize: [160, 128]\nselections:\n  - frame: 036\n    box: 9 9 20 20\n",
    ],
)
def test_typed_selections_give_the_same_rows(tmp_path, video_path, text):
    (tmp_path / SELECTIONS_PATH).write_bytes(text.encode())
    rows = track_rows(tmp_path, video_path, "--selections", SELECTIONS_PATH)
    assert rows[36:] == track_rows(tmp_path, video_path, "--box", "9,9,20,20", "--start", "36f")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "expected `key: value` pairs"),
        ("selections: []", "add the line `format: 1`"),
        ("format: 2\nnew_key: 1", "reads only format 1"),
        ("format: 1", "has no box or point"),
        ("format: 1\nsize: [1920, 1080]", "have the size [160, 128]"),
        ("format: 1\nchecksum: crc32-0", "made on another file"),
        ("format: 1\nselection: []", "'selection' is not one of"),
        ("format: 1\nselections: [{frame: 40, end: true}]", "which is 39"),
        ("format: 1\nselections: [{frame: 1.5, end: true}]", "integer from 0, not 1.5"),
        ("format: 1\nselections: [{frame: 1}]", "selection 1: expected `frame` and exactly one"),
        ("format: 1\nselections: [{frame: 1, absent: false}]", "`absent` must be true"),
        ("format: 1\nselections: [{frame: 1, point: [0.4, 0.2]}]", "normalised"),
        ("format: 1\nselections: [{frame: 1, box: [900, 9, 9, 9]}]", "outside the 160x128"),
        ("format: 1\nselections: [{frame: 1, end: true}, {frame: 1, absent: true}]", "already"),
    ],
)
def test_invalid_selections_error_names_file_and_cause(
    tmp_path, video_path, text, expected_message
):
    (tmp_path / SELECTIONS_PATH).write_text(text)
    output = run_cli_expecting_error("track", video_path, "--selections", SELECTIONS_PATH)
    assert SELECTIONS_PATH in output
    assert expected_message in output


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--start", "250"], "frame 250 is written 250f"),
        (["--start", "1,5"], "expected seconds"),
        (["--start", "2", "--end", "1"], "there is no frame"),
        (["--video", "out.txt"], "must be one of .mp4"),
        (["--point", "0.41,0.27"], "normalised"),
        (["--box", "9,9,20,20", "--box=1,1,20,20"], "--box is given 2 times"),
        (["--selections", "absent.yaml"], "cannot read absent.yaml"),
    ],
)
def test_invalid_option_error_names_cause(tmp_path, video_path, arguments, expected_message):
    assert expected_message in run_cli_expecting_error("track", video_path, *arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "arguments",
    [
        ["replay", "bag", "--out", "out", "--point", "9,9", "--point", "5,5"],
        ["run", "tracker", "box:=9,9,20,20", "box:=1,1,20,20"],
    ],
)
def test_other_commands_reject_a_second_target(arguments):
    assert "is given 2 times" in run_cli_expecting_error(*arguments)


def test_page_does_not_discard_the_selections_of_another_video(tmp_path, video_path):
    path = tmp_path / "flight.selections.yaml"
    path.write_text("format: 1\nchecksum: crc32-0")
    assert "made on another file" in run_cli_expecting_error("track", video_path, "--force")
    assert path.read_text() == "format: 1\nchecksum: crc32-0"


def test_labels_have_one_clip_for_each_track_and_no_lost_frames(tmp_path):
    images = [image * (index != 12) for index, image in enumerate(IMAGES)]
    path = encode_video(tmp_path / "flight.mp4", images)
    entries = [f"frame: 3, box: [{format_box(3)}]", "frame: 18, absent: true"]
    write_selections(*entries, "frame: 20, end: true", f"frame: 30, box: [{format_box(30)}]")
    rows = track_rows(tmp_path, path, "--selections", SELECTIONS_PATH, "--labels", "labels")
    assert rows[12]["found"] == "0"
    clips = list(find_clips(tmp_path / "labels"))
    for clip, frames in zip(clips, [range(3, 20), range(30, 40)], strict=True):
        found_indices = [index for index in frames if rows[index]["found"] == "1"]
        target = clip.longest_target
        assert (target.frame_indices + frames.start).tolist() == found_indices
        expected_boxes = [[float(rows[index][name]) for name in "xywh"] for index in found_indices]
        assert target.boxes == pytest.approx(np.array(expected_boxes), abs=0.01)
        assert cv2.PSNR(next(iter(clip.frame_source)).to_bgr(), images[frames.start]) > 28
        assert "model-labelled" in clip.label_path.read_text()
        provenance = json.loads(clip.label_path.with_name("provenance.json").read_text())
        assert (provenance["labels"], provenance["first_frame"]) == ("model-labelled", frames.start)
    write_selections(*entries)
    track_rows(tmp_path, path, "--selections", SELECTIONS_PATH, "--labels", "labels")
    assert [path.name for path in (tmp_path / "labels").iterdir()] == ["track-1"]


def test_labels_keep_the_outputs_of_other_runs_in_their_directory(tmp_path, video_path):
    arguments = "track", video_path, "--box", format_box(0), "--end", "3f"
    run_cli(*arguments, "--out", "results/first.csv", "--video", "results/first.mp4")
    run_cli(*arguments, "--labels", "results")
    names = {path.name for path in (tmp_path / "results").iterdir()}
    assert names == {"first.csv", "first.mp4", "track-1"}


def test_undecodable_audio_is_reported(tmp_path):
    path = write_source_with_unknown_audio(tmp_path / "a.mkv")
    output = run_cli("track", path, "--box", "40,70,60,40", "--end", "2f", "--video", "out.mp4")
    assert f"Warning: the audio of {path} cannot be decoded" in output
