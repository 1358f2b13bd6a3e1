"""`drci replay` on bags that drci_recorder wrote."""

import hashlib
import html
import re

import pytest
from support.builders.bags import (
    build_box_entry,
    build_detections_entry,
    build_image_entry,
    get_frame_stamp,
    sort_entries,
    write_ros2_bag,
)
from support.builders.files import read_csv_rows
from support.builders.flights import (
    build_diagnostic_array,
    build_entry,
    build_follow_event_entry,
    build_mode_entry,
    build_parameters_entry,
    build_selection_result_entry,
    build_state_entry,
    build_status,
    read_with_rosbags,
    write_flight,
)
from support.harnesses.cli import read_results, run_cli
from support.harnesses.tracking import compute_iou

from drci_ros.pipeline.selection_result import SelectionRequest, SelectionResult, SelectionSource

FRAME_COUNT = 45
DETECTIONS_TOPIC = "/drone/drci_tracker/detections"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def replay_flight(tmp_path, output_directory):
    """A function that records entries as a flight, replays it and returns the report's HTML."""

    def replay_flight(entries, *flags, **write_options):
        directory = write_flight(tmp_path, entries, **write_options)
        run_cli("replay", directory, "--out", output_directory, *flags)
        return (output_directory / "report.html").read_text()

    return replay_flight


@pytest.fixture(scope="module")
def image_entries(scene_images):
    return [build_image_entry(scene_images[index], index, "jpg") for index in range(FRAME_COUNT)]


@pytest.fixture
def flight_entries(scene, image_entries, repository_root):
    digest = hashlib.sha256((repository_root / "models" / "fast.drci").read_bytes()).hexdigest()
    return [
        build_parameters_entry(
            model={"model": "fast", "model_sha256": digest}, drci_a={"gain": "1"}
        ),
        build_box_entry(scene.get_target_box(0), 0),
        *image_entries,
        *(
            build_detections_entry(scene.get_target_box(index), index, DETECTIONS_TOPIC)
            for index in range(FRAME_COUNT)
        ),
    ]


def test_report_shows_events_parameters_and_model(replay_flight, flight_entries, output_directory):
    event_entry = build_follow_event_entry(1, "stopped: target lost", 1)
    page = replay_flight([*flight_entries, event_entry, build_mode_entry(0, "OFFBOARD")])
    assert re.search(r">1.00</td><td>stopped: target lost</td>", page)
    assert "px4 in OFFBOARD, airborne" in page
    assert "<td>gain</td><td>1</td>" in page
    assert "used the same model" in page
    assert read_results(output_directory)["warnings"] == []
    assert "used another model" in replay_flight(flight_entries, "--model", "paper", "--end", 0.1)
    assert "This replay used" not in replay_flight(flight_entries, "--recorded")


def test_bag_from_another_recorder_has_no_flight_section(
    tmp_path, flight_entries, output_directory
):
    entries = sort_entries([*flight_entries[1:], build_follow_event_entry(1, "stopped")])
    bag = write_ros2_bag(tmp_path / "bag", entries)
    run_cli("replay", bag, "--out", output_directory, "--end", 0.1)
    assert "events" not in read_results(output_directory)
    assert "as recorded" not in (output_directory / "report.html").read_text()


@pytest.mark.parametrize("has_later_box", [False, True])
def test_track_starts_on_recorded_detection_when_init_box_was_deleted(
    replay_flight, flight_entries, image_entries, scene, output_directory, has_later_box
):
    if has_later_box:
        flight_entries.append(
            build_box_entry(scene.get_target_box(FRAME_COUNT - 1), FRAME_COUNT - 1)
        )
    video_bytes = sum(len(message.data) for *_, message in image_entries)
    page = replay_flight(flight_entries, max_bytes=video_bytes, batch_size=4)
    rows = read_csv_rows(output_directory / "detections.csv")
    assert 30 < len(rows) < FRAME_COUNT
    assert {row["state"] for row in rows} == {"tracking"}
    box = [float(rows[-2][name]) for name in "xywh"]
    assert compute_iou(box, scene.get_target_box(FRAME_COUNT - 2)) > 0.5
    results = read_results(output_directory)
    assert results["tracks"] == 1 + has_later_box
    assert results["partial"]
    assert re.match(r"the first 0\.\d s .* because of record_megabytes", results["warnings"][0])
    assert results["warnings"][0] in page
    assert "started on the detection recorded at 0.00 s" in results["warnings"][1]
    assert "used the same model" in page


def test_detection_caused_by_late_box_does_not_start_earlier_track(
    replay_flight, image_entries, scene, output_directory
):
    replay_flight(
        [
            build_parameters_entry(),
            *image_entries[:10],
            build_box_entry(scene.get_target_box(3), 3, arrival_index=5),
            build_detections_entry(scene.get_target_box(5), 5, DETECTIONS_TOPIC),
        ]
    )
    results = read_results(output_directory)
    assert (results["tracks"], results["warnings"]) == (1, [])


@pytest.mark.parametrize("flags", [(), ("--recorded",)])
def test_stop_ends_the_track_until_the_next_selection(
    replay_flight, image_entries, scene, output_directory, flags
):
    """The second track has the id of the first, as after a restart."""
    boxes = [None if 15 <= index < 30 else scene.get_target_box(index) for index in range(45)]
    states = (0, "tracking"), (0.49, "idle"), (1.01, "tracking")
    replay_flight(
        [
            build_parameters_entry(),
            *image_entries,
            *(build_box_entry(boxes[index], index) for index in (0, 30)),
            *(build_state_entry(seconds, "tracker", state) for seconds, state in states),
            *(
                build_detections_entry(box, index, DETECTIONS_TOPIC)
                for index, box in enumerate(boxes)
            ),
        ],
        *flags,
    )
    rows = read_csv_rows(output_directory / "detections.csv")
    assert [row["state"] for row in rows] == ["tracking" if box else "idle" for box in boxes]
    results = read_results(output_directory)
    for totals in (results, results["flight"]):
        assert (totals["tracks"], totals["losses"]) == (2, 0)
        assert totals["found_seconds"] == pytest.approx(1, abs=0.06)
        assert totals["target_seconds"] == pytest.approx(1, abs=0.06)


def test_stop_that_is_logged_after_the_next_selection_does_not_end_it(
    replay_flight, flight_entries, scene, output_directory
):
    states = (0, "tracking"), (0.51, "idle"), (0.52, "tracking")
    flight_entries += [build_state_entry(seconds, "tracker", state) for seconds, state in states]
    replay_flight([*flight_entries, build_box_entry(scene.get_target_box(15), 15)], "--end", 0.8)
    assert read_csv_rows(output_directory / "detections.csv")[-1]["track"] == "2"


@pytest.mark.parametrize("source", SelectionSource)
def test_selection_is_replayed_from_its_result(
    replay_flight, image_entries, scene, output_directory, source
):
    request = SelectionRequest(scene.get_target_box(2), get_frame_stamp(2), source=source)
    result_entry = build_selection_result_entry(0.11, SelectionResult(request, 1))
    replay_flight([build_parameters_entry(), *image_entries[:6], result_entry])
    rows = read_csv_rows(output_directory / "detections.csv")
    assert [row["track"] for row in rows] == ["0", "0", "0", "1", "1", "1"]


def test_report_describes_the_flight_first_and_links_to_the_video(
    replay_flight, flight_entries, tmp_path
):
    video_path = tmp_path / 'a "b" #1.mp4'
    entries = [*flight_entries, build_follow_event_entry(1, "Follow started")]
    page = replay_flight(entries, "--recorded", "--video", video_path)
    flight_part, _ = page.split('id="replay"')
    assert "The target was tracked for 1.5 s, with no loss." in flight_part
    assert flight_part.count('<img src="data:image/jpeg') == 8
    assert 'href="../a%20%22b%22%20%231.mp4#t=1.00"' in flight_part


def test_flight_without_target_is_reported(replay_flight, image_entries, output_directory):
    event_entry = build_follow_event_entry(1, "refused: no target")
    page = replay_flight([build_parameters_entry(), *image_entries, event_entry])
    assert "refused: no target" in page
    assert read_results(output_directory)["warnings"] == ["no box or click started a track"]


def test_truncated_flight_is_partial_and_repairable(tmp_path, flight_entries, output_directory):
    directory = write_flight(tmp_path, flight_entries[:12], batch_size=2, close=False)
    path = directory / "flight_0.mcap"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    output = run_cli("replay", directory, "--out", output_directory)
    assert output.index("The flight, as recorded:") < output.index("The replay:")
    truncated_results = read_results(output_directory)
    run_cli("replay", directory, "--out", output_directory, "--repair")
    repaired_results = read_results(output_directory)
    assert truncated_results["partial"]
    assert repaired_results["partial"]
    assert 0 < repaired_results["frames"] == truncated_results["frames"] < 10
    assert len(read_with_rosbags(directory)) == truncated_results["frames"] + 2


def test_report_escapes_text_from_bag(replay_flight, image_entries):
    text = '"><IMG SRC=X>{{1/0}}'
    page = replay_flight(
        [
            build_parameters_entry(
                **{text: {text: text}}, model={"model": text, "model_sha256": text}
            ),
            *image_entries[:2],
            build_follow_event_entry(0, text),
            build_mode_entry(0, text),
            build_state_entry(0, "follow", text),
            build_entry(0, "/diagnostics", build_diagnostic_array(build_status(text, text, 1))),
        ]
    )
    assert "<IMG" not in page
    assert html.unescape(page).count(text) >= 9


@pytest.mark.parametrize(
    ("source", "expected_name"),
    [
        ("rtsp://pilot:***@127.0.0.1:554/hunter1?auth=hunter2", "rtsp://127.0.0.1:554"),
        ("rtspsrc location='rtsp://a:hunter1 hunter2@127.0.0.1' ! decodebin", "GStreamer pipeline"),
    ],
)
@pytest.mark.parametrize("has_parameters", [True, False])
def test_report_omits_the_credentials_in_an_old_bag(
    replay_flight, output_directory, source, expected_name, has_parameters
):
    message = f"no images from {source}: the source failed to open; 404 (hunter2); Not Found"
    status = build_status("drone/drci_camera", message, 2, device=source)
    parameters = {"source": source, "source_options": "headers=hunter3"} if has_parameters else {}
    report = replay_flight(
        [
            build_entry(0, "/diagnostics", build_diagnostic_array(status)),
            build_parameters_entry(1, drci_camera=parameters),
        ]
    )
    assert f"no images from {expected_name}: the source failed to open; 404 *** Not Found" in report
    assert not any(b"hunter" in path.read_bytes() for path in output_directory.rglob("*.*"))
