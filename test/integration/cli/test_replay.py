import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from support.builders.bags import (
    BOX_TOPIC,
    POINT_TOPIC,
    RECEIVE_DELAY_NANOSECONDS,
    build_box_entry,
    build_click_entry,
    build_clip_entries,
    build_detections_entry,
    build_image_entry,
    get_frame_stamp,
    sort_entries,
    truncate_bag,
    write_ros2_bag,
    write_split_bag,
)
from support.builders.files import read_csv_rows, write_video
from support.builders.image_clips import write_image_clip
from support.builders.synthetic_clips import format_rows
from support.harnesses.cli import read_results, run_cli, run_cli_expecting_error
from support.harnesses.tracking import compute_iou, track_images, track_images_from_click

from drci_ros.bags.reader import BagReader
from drci_ros.images.video import open_frame_source

FRAME_COUNT = 30


@pytest.fixture
def entries(scene, scene_images):
    """The initial box, followed by FRAME_COUNT images."""
    return build_clip_entries(scene_images[:FRAME_COUNT], scene.get_target_box(0))


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run_replay(tmp_path_factory, output_directory):
    """A function that writes entries to a new bag, replays it and returns the command's output."""

    def run_replay(entries, *flags, run_command=run_cli):
        bag = write_ros2_bag(tmp_path_factory.mktemp("bag") / "bag", sort_entries(entries))
        return run_command("replay", bag, "--out", output_directory, *flags)

    return run_replay


def read_column(output_directory, name):
    return [row[name] for row in read_csv_rows(output_directory / "detections.csv")]


def read_boxes(output_directory):
    rows = read_csv_rows(output_directory / "detections.csv")
    return np.array([[row[name] or "nan" for name in "xywh"] for row in rows], float)


def read_file_contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def get_interval_starts(results):
    return [(interval["kind"], interval["frame"]) for interval in results["moments"]]


def build_ground_truth_entries(scene, indices):
    return [
        build_box_entry(scene.get_target_box(index), index, "/ground_truth") for index in indices
    ]


def test_replay_of_real_clip_is_deterministic_and_matches_track_and_eval(
    tmp_path, real_clips_directory
):
    clip = write_image_clip(real_clips_directory / "UAV123_10fps-wakeboard7", tmp_path / "clip")
    box = (clip / "groundtruth.txt").read_text().splitlines()[0]
    run_cli("track", clip, "--box", box, "--out", tmp_path / "track.csv")
    run_cli("to-bag", clip, "--out", tmp_path / "bag")
    for name in "ab":
        run_cli("replay", tmp_path / "bag", "--out", tmp_path / name)
    track_rows = read_csv_rows(tmp_path / "track.csv")
    replay_rows = read_csv_rows(tmp_path / "a" / "detections.csv")
    for row in track_rows:
        del row["time"]
    assert [{name: row[name] for name in track_rows[0]} for row in replay_rows] == track_rows
    assert read_file_contents(tmp_path / "a") == read_file_contents(tmp_path / "b")
    run_cli("eval", clip, "--out", tmp_path / "eval")
    eval_metrics = read_results(tmp_path / "eval")["trackers"]["drci-fast"]
    assert read_results(tmp_path / "a")["auc"] == pytest.approx(eval_metrics["auc"], abs=0.1)


@pytest.mark.parametrize("codec", [None, "png"])
def test_writes_tracker_topics_to_bag(run_replay, output_directory, scene, scene_images, codec):
    images = [*scene_images[:3], scene_images[3] * 0, scene_images[4]]
    clip_entries = build_clip_entries(images, scene.get_target_box(0), codec)
    run_replay([build_image_entry(images[0], -1, codec), *clip_entries])
    with AnyReader([output_directory / "detections"]) as bag:
        messages = {topic: [] for topic in bag.topics}
        for connection, log_time, data in bag.messages():
            messages[connection.topic].append((log_time, bag.deserialize(data, connection.msgtype)))
    counts = [len(message.detections) for _, message in messages["/drci_tracker/detections"]]
    assert counts == [0, 1, 1, 1, 0, 1]
    states = [message.data for _, message in messages["/drci_tracker/state"]]
    assert states == ["idle", "tracking", "lost", "tracking"]
    log_time, detection = messages["/drci_tracker/detection"][-1]
    centre, header = detection.bbox.center.position, detection.header
    expected_box = track_images(images, scene.get_target_box(0))[-1].box
    assert (centre.x, centre.y) == pytest.approx(expected_box.centre)
    assert log_time == get_frame_stamp(4) + RECEIVE_DELAY_NANOSECONDS
    assert (header.frame_id, detection.id) == ("optical", "1")
    assert header.stamp.sec * 10**9 + header.stamp.nanosec == get_frame_stamp(4)


def test_late_box_starts_new_track_on_its_stamped_frame(
    run_replay, output_directory, entries, scene, scene_images
):
    late_box_entry = build_box_entry(scene.get_target_box(2), 2, arrival_index=12)
    run_replay([*entries[1:], late_box_entry, build_box_entry((9, 9, 40, 40), 25)])
    assert read_column(output_directory, "track") == ["0"] * 12 + ["1"] * 13 + ["2"] * 5
    expected = [result.box for result in track_images(scene_images[2:25], scene.get_target_box(2))][
        10:
    ]
    np.testing.assert_allclose(read_boxes(output_directory)[12:25], expected, atol=1e-3)


def test_uses_clicks_and_boxes_unless_one_topic_is_requested(
    run_replay, output_directory, entries, scene, scene_images
):
    point = scene.get_target_box(2).centre
    click_entry = build_click_entry(point, 2, arrival_index=12)
    entries = [*entries[1:], click_entry, build_box_entry((9, 9, 40, 40), 25)]
    run_replay(entries)
    assert read_column(output_directory, "track") == ["0"] * 12 + ["1"] * 13 + ["2"] * 5
    expected = [result.box for result in track_images_from_click(scene_images[2:25], point)][10:]
    np.testing.assert_allclose(read_boxes(output_directory)[12:25], expected, atol=1e-3)
    run_replay(entries, "--point-topic", POINT_TOPIC)
    assert read_column(output_directory, "track") == ["0"] * 12 + ["1"] * 18


def test_point_flag_overrides_recorded_box(
    run_replay, output_directory, entries, scene, scene_images
):
    point = tuple(map(round, scene.get_target_box(0).centre))
    run_replay(entries, "--point", point)
    expected = [result.box for result in track_images_from_click(scene_images[:FRAME_COUNT], point)]
    np.testing.assert_allclose(read_boxes(output_directory), expected, atol=1e-3)
    assert read_results(output_directory)["warnings"] == []


def test_box_at_log_time_zero_causes_no_warning(run_replay, output_directory, entries):
    run_replay(
        [
            (topic, max(index - 1, 0) * 10**7, message)
            for index, (topic, _, message) in enumerate(entries)
        ]
    )
    assert read_results(output_directory)["warnings"] == []


def test_box_flag_applies_to_first_frame_in_range(run_replay, output_directory, entries, scene):
    run_replay(entries, "--start", 0.5, "--end", 0.9, "--box", scene.get_target_box(15))
    assert read_column(output_directory, "frame") == [str(index) for index in range(15, 27)]
    boxes = read_boxes(output_directory)
    np.testing.assert_allclose(boxes[0], scene.get_target_box(15), atol=1e-2)
    assert compute_iou(boxes[-1], scene.get_target_box(26)) > 0.6


def test_reports_losses_and_failure_intervals_without_ground_truth(
    run_replay, output_directory, scene, scene_images, tmp_path
):
    images = [scene_images[index] * (not 10 <= index < 16) for index in range(FRAME_COUNT)]
    delayed_entry = build_image_entry(scene_images[FRAME_COUNT], FRAME_COUNT + 59)
    entries = [*build_clip_entries(images, scene.get_target_box(0)), delayed_entry]
    output = run_replay(entries, "--video", tmp_path / "a.mp4")
    results = read_results(output_directory)
    intervals = results["moments"]
    # Six frames are black, and confirming the reacquisition takes one more.
    assert (results["losses"], results["longest_loss_seconds"]) == (1, 0.233)
    assert intervals[0] == {"kind": "lost", "frame": 10, "at": 0.333, "seconds": 0.233}
    assert intervals[-1] == {"kind": "a gap in the images", "frame": 29, "at": 0.967, "seconds": 2}
    assert "auc" not in results
    assert "at 0.33 s, for 0.23 s: lost" in output
    assert (output_directory / "report.html").read_text().count("<img") == len(intervals)
    assert open_frame_source(tmp_path / "a.mp4").frame_count == FRAME_COUNT + 1


def test_ground_truth_from_topic_and_files_gives_same_metrics(
    run_replay, output_directory, entries, scene, tmp_path
):
    # Ten labels are on another object, and the last two frames have no target.
    boxes = [scene.get_target_box(index) if index < 18 else (0, 0, 9, 9) for index in range(28)]
    rows = [*boxes, (0, 0, 0, 0), (0, 0, 0, 0)]
    (tmp_path / "labels.txt").write_text(format_rows(rows))
    mot_rows = [(index + 1, 7, *box) for index, box in enumerate(boxes)]
    (tmp_path / "gt.txt").write_text(format_rows(mot_rows))
    label_entries = [build_box_entry(row, index, "/labels") for index, row in enumerate(rows)]
    for source in ("labels", tmp_path / "labels.txt", tmp_path / "gt.txt"):
        run_replay([*entries[1:], *label_entries], "--truth", source)
        results = read_results(output_directory)
        assert results["precision"] == pytest.approx(100 * 18 / 28)
        assert results["off_target"] == pytest.approx(100 * 12 / 30)
        assert get_interval_starts(results) == [("found, but off the target", 18)]


def test_frames_without_ground_truth_message_are_not_scored(
    run_replay, output_directory, entries, scene
):
    run_replay([*entries, *build_ground_truth_entries(scene, range(0, FRAME_COUNT, 10))])
    results = read_results(output_directory)
    assert (results["scored_frames"], results["unlabelled_frames"]) == (3, 27)
    assert (results["precision"], results["off_target"]) == (100, 0)


@pytest.mark.parametrize("is_array_topic", [True, False])
def test_recorded_flag_evaluates_recorded_detections(
    run_replay, output_directory, entries, scene, is_array_topic
):
    boxes = {2: scene.get_target_box(2), 3: scene.get_target_box(3), 4: None, 6: (0, 0, 9, 9)}
    detection_entries = [
        build_detections_entry(box, index, track_id="1")
        if is_array_topic
        else build_box_entry(box, index, "/drci_tracker/detection")
        for index, box in boxes.items()
        if box or is_array_topic
    ]
    detection_entries.append(build_detections_entry((1, 1, 5, 5), 0, "/yolo/detections"))
    ground_truth_entries = build_ground_truth_entries(scene, range(7))
    run_replay([*entries[:8], *detection_entries, *ground_truth_entries], "--recorded")
    state_without_message = "dropped" if is_array_topic else "lost"
    expected_states = ["idle"] * 2 + ["tracking"] * 2 + ["lost", state_without_message, "tracking"]
    assert read_column(output_directory, "state") == expected_states
    results = read_results(output_directory)
    assert results["long_term_precision"] == pytest.approx(100 * 2 / 3)
    assert results["long_term_recall"] == pytest.approx(100 * 2 / 5)


def test_recorded_detection_expires_when_tracker_stops_publishing(
    run_replay, output_directory, entries, scene
):
    run_replay([*entries, build_detections_entry(scene.get_target_box(0), 0)], "--recorded")
    results = read_results(output_directory)
    assert (results["found_seconds"], results["losses"]) == (0.533, 0)
    assert results["moments"] == [{"kind": "no answer", "frame": 16, "at": 0.533, "seconds": 0.467}]


def test_recorder_clock_step_adds_no_duration(run_replay, output_directory, entries):
    run_replay(
        [
            (topic, log_time - get_frame_stamp(0) * (index < 9), message)
            for index, (topic, log_time, message) in enumerate(entries)
        ]
    )
    results = read_results(output_directory)
    assert (results["found_seconds"], results["target_seconds"]) == (1, 1)
    assert get_interval_starts(results) == [("a gap in the images", 7)]


def test_constant_stamps_are_matched_by_log_time(run_replay, output_directory, entries, scene):
    entries += build_ground_truth_entries(scene, range(FRAME_COUNT))
    for _, _, message in entries:
        message.header = entries[0][2].header
    run_replay(entries)
    assert read_results(output_directory)["precision"] == 100


@pytest.mark.parametrize(("frame_index", "box_count"), [(99, 1), (1, 2)])
def test_invalid_default_ground_truth_only_warns(
    run_replay, output_directory, entries, frame_index, box_count
):
    ground_truth_entry = build_detections_entry((1, 2, 3, 4), frame_index, "/ground_truth")
    ground_truth_entry[2].detections *= box_count
    assert "nothing is scored" in run_replay([*entries[:4], ground_truth_entry])
    assert read_results(output_directory)["found_frames"] == 3


def test_budget_drops_frames_like_slower_computer(
    run_replay, output_directory, entries, scene, scene_images, tracker
):
    run_replay(entries, "--budget", 90)
    # The simulated node becomes idle at 90, 180 and 270 ms, and then takes the newest image.
    states = read_column(output_directory, "state")
    processed_indices = [index for index, state in enumerate(states) if state != "dropped"]
    assert processed_indices == [0, 2, 5, 8, 10, 13, 16, 18, 21, 24, 26, 29]
    assert read_results(output_directory)["dropped_frames"] == FRAME_COUNT - len(processed_indices)
    expected = [tracker.init(scene_images[0], scene.get_target_box(0), 0).box]
    for index in processed_indices[1:]:
        expected.append(tracker.update(scene_images[index], index / 30).box)
    boxes = read_boxes(output_directory)
    np.testing.assert_allclose(boxes[processed_indices], expected, atol=1e-3)
    np.testing.assert_array_equal(boxes[4], boxes[2])


def test_unreadable_images_are_rejected_and_tracking_continues(
    run_replay, output_directory, entries, tmp_path
):
    entries[5][2].encoding = "<b>32FC9"
    entries[7] = (*entries[7][:2], b"\x00\x01 not an image")
    output = run_replay(entries, "--video", tmp_path / "a.mp4")
    states = read_column(output_directory, "state")
    assert states[3:8] == ["tracking", "rejected", "tracking", "rejected", "tracking"]
    assert "at 0.13 s, ignored an image: cannot read the encoding '<b>32FC9'" in output
    assert "<b>32FC9" not in (output_directory / "report.html").read_text()


def test_truncated_bag_gives_partial_results(tmp_path, output_directory, entries, scene):
    bag = truncate_bag(write_ros2_bag(tmp_path / "bag", entries), 0.5)
    (tmp_path / "labels").write_text(format_rows(map(scene.get_target_box, range(FRAME_COUNT))))
    output = run_cli("replay", bag, "--out", output_directory, "--truth", tmp_path / "labels")
    results = read_results(output_directory)
    assert (results["partial"], results["frames"], results["precision"]) == (True, 14, 100)
    assert "cut short" in output
    assert "Partial replay" in (output_directory / "report.html").read_text()


def test_rejects_label_file_when_middle_of_bag_is_missing(tmp_path, output_directory, entries):
    bag = write_split_bag(tmp_path / "bag", entries)
    (bag / "flight_4.mcap").unlink()
    (tmp_path / "labels").write_text("1,2,3,4\n" * FRAME_COUNT)
    flags = ["--out", output_directory, "--truth", tmp_path / "labels"]
    assert "cannot be matched to the images" in run_cli_expecting_error("replay", bag, *flags)


@pytest.mark.parametrize(
    ("flags", "expected_error"),
    [
        (["--start", 0.1], "no message on /drone/drci_tracker/init_box between start and end"),
        (["--point", "900,9"], "ignored a click: the point 900,9 lies outside"),
        (["--point", "9,9", "--box", "9,9,9,9"], "not both"),
        (["--point-topic", BOX_TOPIC], "no PointStamped on /drone"),
        (["--box", "900,900,9,9"], "lies outside the 640x480 image"),
        (["--start", 0.1, "--box-topic", BOX_TOPIC, "--truth", "/late"], "no message"),
        (["--box-topic", "/nothing"], "no Detection2D on /nothing"),
        (["--truth", "absent.txt"], "absent.txt is neither a file nor a detection topic"),
        (["--truth", "short.txt"], "short.txt has 2 rows, but /cam/image_raw has 5 images"),
        (["--truth", "/late"], "do their stamps match"),
        (["--recorded"], "no tracker detections"),
        (["--recorded", "--budget", 9], "budget cannot be combined with recorded"),
        (["--video", "out/report.html"], "already written"),
    ],
)
def test_error_names_cause_and_preserves_previous_results(
    run_replay, output_directory, entries, flags, expected_error, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.txt").write_text("1,2,3,4\n" * 2)
    entries = [*entries[:6], build_box_entry((1, 2, 3, 4), 99, "/late")]
    run_replay(entries)
    previous_contents = read_file_contents(output_directory)
    assert expected_error in run_replay(entries, *flags, run_command=run_cli_expecting_error)
    assert read_file_contents(output_directory) == previous_contents


def test_does_not_replace_bag_from_another_writer(run_replay, output_directory, entries):
    existing_bag = write_ros2_bag(output_directory / "detections", entries[:3], "SQLITE3")
    assert "already exists" in run_replay(entries, run_command=run_cli_expecting_error)
    output = run_cli_expecting_error("replay", existing_bag, "--out", output_directory)
    assert "is an input" in output
    with closing(BagReader([existing_bag])) as bag:
        assert bag.message_counts.total() == 3


def test_track_command_runs_without_bag_packages(tmp_path, scene, scene_images):
    program = (
        "import sys; sys.modules.update(rosbags=None, mcap=None, jinja2=None, zstandard=None)\n"
        "from drci_ros.cli.main import main; main()"
    )

    def run_without_bag_packages(*arguments):
        command = [sys.executable, "-c", program, *arguments, "--out", tmp_path / arguments[0]]
        return subprocess.run(command, capture_output=True, text=True)

    video = write_video(tmp_path / "a.mp4", scene_images[:2])
    assert (
        run_without_bag_packages("track", video, "--box", str(scene.get_target_box(0))).returncode
        == 0
    )
    assert "pip install jinja2 mcap rosbags" in run_without_bag_packages("replay", video).stderr
