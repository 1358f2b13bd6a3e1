"""`drci replay` on a bag with a detector's candidates."""

import pytest
from support.builders import bags
from support.builders.files import read_csv_rows
from support.harnesses.cli import read_results, run_cli, run_cli_expecting_error
from support.harnesses.tracking import compute_iou

FRAME_COUNT = 20
DELAY_NANOSECONDS = 150 * 10**6


@pytest.fixture
def write_bag(tmp_path, scene, scene_images):
    def write_bag(topic, *other_entries):
        entries = [
            bags.build_image_entry(scene_images[index], index) for index in range(FRAME_COUNT)
        ]
        for index in range(0, FRAME_COUNT, 6):
            box = scene.get_target_box(index)
            _, log_time, message = bags.build_detections_entry(box, index, label="car")
            entries.append((topic, log_time + DELAY_NANOSECONDS, message))
        return bags.write_ros2_bag(tmp_path / "bag", bags.sort_entries([*entries, *other_entries]))

    return write_bag


@pytest.mark.parametrize(
    ("topic", "flags"),
    [("/drone/drci_tracker/candidates", ()), ("/yolo", ("--candidates-topic", "yolo"))],
)
def test_late_candidate_starts_a_track(write_bag, scene, tmp_path, topic, flags):
    output_directory = tmp_path / "out"
    run_cli(
        "replay", write_bag(topic), "--out", output_directory, "--auto-start-class", "car", *flags
    )
    rows = read_csv_rows(output_directory / "detections.csv")
    assert (rows[0]["state"], rows[-1]["state"]) == ("idle", "tracking")
    box = [float(rows[-1][name]) for name in "xywh"]
    assert compute_iou(box, scene.get_target_box(FRAME_COUNT - 1)) > 0.5
    assert read_results(output_directory)["candidates_topic"] == topic


def test_automatic_start_without_candidates_lists_the_topics(write_bag, tmp_path):
    arguments = "replay", write_bag("/yolo"), "--out", tmp_path / "out", "--auto-start-class", "bus"
    assert "set candidates_topic to one of:\n  /yolo" in run_cli_expecting_error(*arguments)
    message = run_cli_expecting_error(*arguments, "--candidates-topic", "/yolo")
    assert "candidate of class 'bus'" in message
