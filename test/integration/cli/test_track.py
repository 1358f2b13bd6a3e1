import pytest
from support.builders.files import read_csv_rows, write_images, write_video
from support.builders.synthetic_clips import create_synthetic_clip
from support.builders.videos import VARIABLE_RATE_TIMES, encode_video
from support.harnesses.cli import invoke_cli, run_cli, run_cli_expecting_error
from support.harnesses.tracking import compute_iou, track_images, track_images_from_click

from drci_ros import Tracker
from drci_ros.images.video import open_frame_source


def invoke_track(source, box, output_path, *extra_arguments):
    return invoke_cli("track", source, "--box", box, "--out", output_path, *extra_arguments)


def parse_row_box(row):
    return [float(row[name]) for name in "xywh"]


def test_image_directory_results_match_library(tmp_path, scene, scene_images):
    box = [round(value) for value in scene.get_target_box(0)]
    output_path = tmp_path / "new" / "boxes.csv"
    assert (
        invoke_track(write_images(tmp_path / "in", scene_images[:12]), box, output_path).exit_code
        == 0
    )
    assert output_path.read_text().startswith("frame,x,y,w,h,score,found,time\n")
    pairs = zip(read_csv_rows(output_path), track_images(scene_images[:12], box), strict=True)
    for index, (row, result) in enumerate(pairs):
        assert parse_row_box(row) == pytest.approx(result.box, abs=1e-3)
        assert float(row["score"]) == pytest.approx(result.score, abs=1e-4)
        assert (row["frame"], row["found"]) == (str(index), "1")


def test_point_results_match_library(tmp_path, scene, scene_images):
    point, output_path = tuple(map(round, scene.get_target_box(0).centre)), tmp_path / "boxes.csv"
    run_cli(
        "track",
        write_images(tmp_path / "in", scene_images[:5]),
        "--point",
        point,
        "--out",
        output_path,
    )
    for row, result in zip(
        read_csv_rows(output_path), track_images_from_click(scene_images[:5], point), strict=True
    ):
        assert parse_row_box(row) == pytest.approx(result.box, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--point", "9,9", "--box", "9,9,9,9"], "either --box or --point"),
        (["--point", "9,9,9"], "two numbers"),
        (["--point", "9,481"], "outside the 640x480"),
    ],
)
def test_exactly_one_valid_selection_is_required(tmp_path, scene_images, options, expected_message):
    source = write_images(tmp_path / "in", scene_images[:2])
    assert expected_message in run_cli_expecting_error(
        "track", source, "--out", tmp_path / "boxes.csv", *options
    )
    assert not (tmp_path / "boxes.csv").exists()


def test_video_input_writes_csv_and_annotated_video(tmp_path, scene, scene_images):
    source = write_video(tmp_path / "my flight: 1.MP4", [*scene_images[:19], scene_images[0] * 0])
    result = invoke_track(
        source,
        scene.get_target_box(0),
        tmp_path / "boxes.csv",
        "--video",
        tmp_path / "annotated.mp4",
    )
    assert "19 of 20 frames" in result.output
    rows = read_csv_rows(tmp_path / "boxes.csv")
    assert compute_iou(parse_row_box(rows[18]), scene.get_target_box(18)) > 0.6
    assert rows[19]["found"] == "0"
    annotated_images = [frame.to_bgr() for frame in open_frame_source(tmp_path / "annotated.mp4")]
    x, y, w, _ = parse_row_box(rows[18])
    blue, green, red = annotated_images[18][round(y), round(x + w / 2)].astype(int)
    assert len(annotated_images) == 20
    assert green > max(blue, red) + 20


def test_variable_frame_rate_reaches_tracker_and_annotated_video(tmp_path):
    images, boxes = create_synthetic_clip(0, 40)
    source = encode_video(tmp_path / "flight.mkv", images, VARIABLE_RATE_TIMES)
    output_path, video_path = tmp_path / "boxes.csv", tmp_path / "annotated.mp4"
    result = invoke_track(source, tuple(boxes[0].tolist()), output_path, "--video", video_path)
    assert "Warning" not in result.output
    times = [time for _, time in open_frame_source(video_path).read_timed_frames()]
    assert times == pytest.approx(VARIABLE_RATE_TIMES, abs=0.002)
    tracker = Tracker()
    (first_frame, _), *timed_frames = open_frame_source(source).read_timed_frames()
    tracker.init(first_frame, boxes[0], 0)
    for row, (frame, time) in zip(read_csv_rows(output_path)[1:], timed_frames, strict=True):
        assert parse_row_box(row) == pytest.approx(tracker.update(frame, time).box, abs=1e-3)


def test_truncated_video_writes_readable_frames_and_warns(tmp_path, scene, scene_images):
    source = write_video(tmp_path / "flight.avi", scene_images[:60])
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 2])
    result = invoke_track(source, scene.get_target_box(0), tmp_path / "boxes.csv")
    assert "declares 2.00 s" in result.output
    assert 0 < len(read_csv_rows(tmp_path / "boxes.csv")) < 60


@pytest.mark.parametrize(
    ("box", "extra_arguments", "expected_message"),
    [
        ("1,2,3", [], "four numbers"),
        ("900,0,20,20", [], "outside the 640x480"),
        ("9,9,20,20", ["--model", "absent"], "neither a file"),
        ("9,9,20,20", ["--threads", "0"], "1 to 64"),
        ("9,9,20,20", ["--model", "~absent"], "neither a file"),
        ("9,9,20,20", ["--video", "annotated.txt"], "must be one of .mp4"),
        ("9,9,20,20", ["--video", "in/0.png"], "is an input"),
        ("9,9,20,20", ["--video", "annotated.mp4"], "2.png"),
    ],
)
def test_failure_names_cause_and_modifies_no_file(
    tmp_path, monkeypatch, scene_images, box, extra_arguments, expected_message
):
    monkeypatch.chdir(tmp_path)
    (write_images(tmp_path / "in", scene_images[:3]) / "2.png").write_text("corrupt")
    (tmp_path / "boxes.csv").write_text("previous output")
    result = invoke_track("in", box, "boxes.csv", "--force", *extra_arguments)
    assert result.exit_code == 1
    assert expected_message in result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["boxes.csv", "in"]
    assert (tmp_path / "boxes.csv").read_text() == "previous output"


def test_source_is_never_overwritten(tmp_path, scene_images):
    source = write_video(tmp_path / "flight.mp4", scene_images[:3])
    original_bytes = source.read_bytes()
    assert (
        invoke_track(source, "9,9,20,20", tmp_path / "boxes.csv", "--video", source).exit_code == 1
    )
    assert invoke_track(source, "9,9,20,20", source).exit_code == 1
    assert source.read_bytes() == original_bytes
