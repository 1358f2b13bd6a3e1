import av
import pytest
from support.builders import bags, flights
from support.builders.files import read_csv_rows
from support.harnesses.cli import read_results, run_cli, run_cli_expecting_error
from support.harnesses.tracking import compute_iou

FRAME_COUNT = 30
DETECTIONS_TOPIC = "/drone/drci_tracker/detections"


@pytest.fixture(scope="module")
def packets(scene_images):
    return bags.encode_frame_packets(scene_images[:FRAME_COUNT], b_frame_count=2)


def write_bag(directory, entries):
    return bags.write_ros2_bag(directory / "bag", bags.sort_entries(entries), "SQLITE3")


def read_frame_times(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


def test_late_box_ground_truth_recorded_detections_and_clip(tmp_path, scene, packets):
    entries = [
        *bags.build_packet_entries(packets, "CompressedVideo"),
        bags.build_box_entry(scene.get_target_box(3), 3, arrival_index=8),
    ]
    for index in range(FRAME_COUNT):
        box = scene.get_target_box(index)
        entries += [
            bags.build_box_entry(box, index, "/ground_truth"),
            bags.build_detections_entry(box, index),
        ]
    bag, output_directory = write_bag(tmp_path, entries), tmp_path / "out"
    run_cli("replay", bag, "--out", output_directory)
    results = read_results(output_directory)
    assert (results["found_frames"], results["precision"], results["warnings"]) == (22, 100, [])

    run_cli("replay", bag, "--out", output_directory, "--recorded", "--start", 0.5)
    results = read_results(output_directory)
    assert (results["found_frames"], results["precision"]) == (15, 100)

    run_cli("to-clip", bag, "--out", tmp_path / "clip", "--start", 0.5, "--end", 0.8)
    assert (tmp_path / "clip" / "bag-frames.txt").read_text() == "15,9\n"
    assert len(read_frame_times(tmp_path / "clip" / "video.mp4")) == 9


def test_box_applies_to_the_first_decodable_frame_and_skips_are_counted(
    tmp_path, scene, scene_images
):
    entries = bags.build_packet_entries(bags.encode_frame_packets(scene_images[:36]))
    bag, output_directory = write_bag(tmp_path, entries[7:25] + entries[26:]), tmp_path / "out"
    box = ",".join(map(str, scene.get_target_box(10)))
    output = run_cli("replay", bag, "--out", output_directory, "--box", box)
    assert "Skipped 7 video frames" in output
    results = read_results(output_directory)
    assert (results["skipped_frames"], results["found_frames"]) == (7, 21)
    assert "packets were lost" in " ".join(results["warnings"])
    last_row = read_csv_rows(output_directory / "detections.csv")[-1]
    assert compute_iou([float(last_row[name]) for name in "xywh"], scene.get_target_box(35)) > 0.6


def test_bag_without_a_keyframe_is_reported_as_undecodable(tmp_path, packets):
    bag = write_bag(tmp_path, bags.build_packet_entries(packets[1:6]))
    error = run_cli_expecting_error("replay", bag, "--out", tmp_path / "out", "--box", "1,1,20,20")
    assert "no image on /cam/image_raw/video can be decoded" in error


@pytest.mark.parametrize("arrival_index", [0, 22])
def test_flight_whose_box_precedes_the_first_keyframe_starts_on_a_detection(
    tmp_path, scene, scene_images, arrival_index
):
    packets = bags.encode_frame_packets(scene_images[:FRAME_COUNT])
    entries = [
        flights.build_parameters_entry(),
        bags.build_box_entry(scene.get_target_box(0), 0, arrival_index=arrival_index),
        *bags.build_packet_entries(packets[20:], first_index=20),
        *(
            bags.build_detections_entry(scene.get_target_box(index), index, DETECTIONS_TOPIC)
            for index in range(arrival_index, FRAME_COUNT)
        ),
    ]
    run_cli("replay", flights.write_flight(tmp_path, entries), "--out", tmp_path / "out")
    rows = read_csv_rows(tmp_path / "out" / "detections.csv")
    first_row = next(row for row in rows if row["state"] == "tracking")
    expected_box = scene.get_target_box(max(arrival_index, 20))
    assert [float(first_row[name]) for name in "xywh"] == pytest.approx(expected_box, abs=0.1)


def test_report_has_a_thumbnail_from_the_middle_of_a_group(tmp_path, scene, packets):
    entries = [
        *bags.build_packet_entries(packets),
        bags.build_box_entry(scene.get_target_box(0), 0),
    ]
    for index in range(FRAME_COUNT):
        box = scene.get_target_box(index) if index < 15 else (1, 1, 5, 5)
        entries.append(bags.build_box_entry(box, index, "/ground_truth"))
    run_cli("replay", write_bag(tmp_path, entries), "--out", tmp_path / "out")
    assert "data:image/jpeg" in (tmp_path / "out" / "report.html").read_text()


def test_annotated_video_keeps_the_timing_except_for_clock_steps(tmp_path, scene, scene_images):
    indices = [0, 1, 2, 8, 14, 10**7, 10**7 + 1, 10**7 + 2, 10**7 + 3]
    entries = [bags.build_image_entry(scene_images[0], index, "jpg") for index in indices]
    bag = write_bag(tmp_path, [bags.build_box_entry(scene.get_target_box(0), 0), *entries])
    run_cli("replay", bag, "--out", tmp_path / "out", "--video", tmp_path / "annotated.mp4")
    expected = [index / 30 for index in (0, 1, 2, 8, 14, 15, 16, 17, 18)]
    assert read_frame_times(tmp_path / "annotated.mp4") == pytest.approx(expected, abs=1e-3)
