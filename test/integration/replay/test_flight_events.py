"""The events, totals and target track of recorded flights without video."""

import json

import pytest
from support.builders import bags, flights
from support.harnesses.cli import read_results, run_cli

from drci_ros.core.boxes import Box
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.pipeline.selection_result import SelectionRequest, SelectionResult, SelectionSource

BOX = Box(10, 10, 20, 20)
RATE_HZ = 30


@pytest.fixture
def report_flight(tmp_path):
    """A function that records entries as a flight, and returns its results.json."""

    def report_flight(entries, *flags, stand_off="5.0"):
        parameters = flights.build_parameters_entry(drci_follow={"stand_off": stand_off})
        directory = flights.write_flight(tmp_path, [parameters, *entries])
        run_cli("replay", directory, "--out", tmp_path / "out", *flags)
        return read_results(tmp_path / "out")

    return report_flight


def build_result_entries(start_seconds, end_seconds, track_id=None):
    """Builds the tracker's result for each image. They are empty without `track_id`."""
    return [
        bags.build_detections_entry(
            track_id and BOX, index, "/drone/drci_tracker/detections", track_id=track_id
        )
        for index in range(start_seconds * RATE_HZ, end_seconds * RATE_HZ)
    ]


def build_tracker_states(*changes):
    return [flights.build_state_entry(seconds, "tracker", state) for seconds, state in changes]


def build_heartbeats(node_name, times):
    return [flights.build_status_entry(seconds, node_name) for seconds in times]


def list_events(results):
    return [(round(event["at"]), event["kind"]) for event in results["events"]]


def get_totals(results):
    flight = results["flight"]
    return round(flight["found_seconds"], 1), flight["tracks"], flight["losses"], flight["stops"]


@pytest.mark.parametrize("state_delay_seconds", [-0.01, 0.3])
def test_stop_is_not_a_loss(report_flight, state_delay_seconds):
    results = report_flight(
        [
            *build_tracker_states((0, "idle"), (0, "tracking"), (21 + state_delay_seconds, "idle")),
            *build_result_entries(0, 21, "1"),
            *build_result_entries(21, 27),
        ]
    )
    assert get_totals(results) == (21, 1, 0, 1)
    assert list_events(results) == [(0, "selected"), (21, "stopped")]


def test_loss_ends_with_a_find_a_selection_or_a_stop(report_flight):
    states = [(0, "tracking"), (1, "lost"), (2, "tracking"), (3, "lost"), (5, "tracking")]
    results = report_flight(
        [
            *build_tracker_states(*states, (7, "lost"), (10, "idle")),
            *build_result_entries(0, 1, "4"),
            *build_result_entries(1, 2),
            *build_result_entries(2, 3, "4"),
            *build_result_entries(3, 5),
            *build_result_entries(5, 6, "5"),
            *build_result_entries(6, 7, "6"),
            *build_result_entries(7, 15),
        ]
    )
    assert list_events(results) == [
        (0, "track_in_progress"),
        (1, "lost"),
        (2, "found"),
        (3, "lost"),
        (5, "selected"),
        (6, "selected"),
        (7, "lost"),
        (10, "stopped"),
    ]
    assert get_totals(results) == (4, 3, 3, 1)
    assert results["flight"]["longest_loss_seconds"] == pytest.approx(3, abs=0.05)


def test_loss_is_not_a_stop_when_the_state_is_logged_late(report_flight):
    results = report_flight(
        [
            *build_tracker_states((0, "idle"), (2.5, "tracking"), (2.6, "lost")),
            *build_result_entries(1, 2, "1"),
            *build_result_entries(2, 3),
            *build_result_entries(9, 10),
        ]
    )
    assert list_events(results) == [(1, "selected"), (2, "lost"), (3, "no_images")]
    assert results["flight"]["longest_loss_seconds"] == pytest.approx(2, abs=0.05)


def test_camera_outage_is_neither_tracking_nor_a_loss(report_flight):
    results = report_flight(
        [
            *build_tracker_states((0, "tracking"), (2.3, "lost"), (5, "tracking"), (6.3, "lost")),
            *build_heartbeats("drci_tracker", range(13)),
            *build_result_entries(0, 2, "1"),
            *build_result_entries(5, 6, "1"),
        ]
    )
    assert get_totals(results) == (3, 1, 0, 0)
    outages = [event for event in results["events"] if event["kind"] == "no_images"]
    assert [(round(item["at"]), round(item["seconds"])) for item in outages] == [(2, 3), (6, 6)]


def test_restarted_tracker_starts_a_new_track_with_the_same_id(report_flight):
    results = report_flight(
        [
            *build_tracker_states((0, "tracking"), (6, "idle"), (7, "tracking")),
            *build_heartbeats("drci_tracker", [0, 1, 2, 7, 8]),
            *build_heartbeats("drci_recorder", range(9)),
            *build_result_entries(0, 2, "1"),
            *build_result_entries(7, 8, "1"),
        ]
    )
    assert get_totals(results) == (3, 2, 0, 0)
    assert list_events(results)[1:] == [(2, "silent"), (6, "restarted"), (7, "selected")]


def test_gap_in_the_recording_is_not_blamed_on_the_nodes(report_flight):
    times = [0, 1, 2, 8, 9]
    results = report_flight(
        [
            flights.build_state_entry(0, "follow", "following"),
            *(
                item
                for name in ("tracker", "recorder")
                for item in build_heartbeats(f"drci_{name}", times)
            ),
            *build_result_entries(0, 2, "1"),
            *build_result_entries(8, 9, "1"),
        ]
    )
    assert list_events(results) == [(0, "track_in_progress"), (2, "recording_gap")]
    assert results["flight"]["following_seconds"] == pytest.approx(3, abs=0.05)


def test_events_have_reasons_and_no_repetitions(report_flight):
    request = SelectionRequest(BOX, source=SelectionSource.CONSOLE)
    fault = Fault(FaultCode.BOX_TOO_SMALL, "ignored a box: it is too small")
    refusal_entry = flights.build_selection_result_entry(0.1, SelectionResult(request, fault=fault))
    texts = ["refused: too low", "started", "holding: no target", "resumed", "ended: mode is LAND"]
    results = report_flight(
        [
            refusal_entry,
            (refusal_entry[0], refusal_entry[1] + 10**8, refusal_entry[2]),
            flights.build_status_entry(0.5, "drci_tracker", fault.detail, 1),
            flights.build_selection_result_entry(1, SelectionResult(request, 1)),
            *build_result_entries(1, 3, "1"),
            *(
                flights.build_follow_event_entry(2 + index / 10, f"Follow {text}")
                for index, text in enumerate(texts)
            ),
            flights.build_status_entry(2.25, "drci_follow", "holding: no target", 1),
            flights.build_status_entry(2.6, "drci_mavlink", "no heartbeat", 2),
        ]
    )
    assert [(event["kind"], event["reason"]) for event in results["events"]] == [
        ("selection_refused", "it is too small"),
        ("selected", "console"),
        ("follow_refused", "too low"),
        ("follow_started", None),
        ("follow_held", "no target"),
        ("follow_resumed", None),
        ("follow_ended", "mode is LAND"),
        ("fault", None),
    ]


def test_totals_cover_only_the_playback_range(report_flight):
    entries = [
        *build_result_entries(0, 4, "1"),
        *build_result_entries(4, 6),
        *build_result_entries(6, 9, "1"),
    ]
    results = report_flight(entries, "--start", 1, "--end", 3)
    assert get_totals(results) == (2, 1, 0, 0)
    assert results["events"] == []


def test_distance_is_compared_with_the_stand_off_only_while_following(report_flight, tmp_path):
    distances = [2, 2, 9, 9, 7.5, 7, 9, 1]
    results = report_flight(
        [
            flights.build_state_entry(0, "follow", "off"),
            flights.build_state_entry(1.5, "follow", "following"),
            flights.build_state_entry(6.5, "follow", "off"),
            *(flights.build_height_entry(seconds, 20) for seconds in range(8)),
            *(
                flights.build_target_position_entry(seconds, 0.6 * distance, 0.8 * distance)
                for seconds, distance in enumerate(distances)
            ),
        ],
        stand_off="8.0",
    )
    assert results["flight"]["min_distance_metres"] == 7
    assert results["flight"]["stand_off_metres"] == 8
    assert list_events(results) == [(4, "inside_stand_off")]
    page = (tmp_path / "out" / "report.html").read_text()
    assert "Ground track" in page
    assert "Distance to the target, m: stand-off" in page


def test_changed_stand_off_is_an_event_and_applies_from_its_time(report_flight, tmp_path):
    results = report_flight(
        [
            flights.build_state_entry(0, "follow", "following"),
            flights.build_parameters_entry(3.2, drci_follow={"stand_off": "9.0"}),
            *(flights.build_height_entry(seconds, 20) for seconds in range(8)),
            *(
                flights.build_target_position_entry(seconds, distance, 0)
                for seconds, distance in enumerate([8, 7, 8, 8, 8, 10, 10, 10])
            ),
        ]
    )
    assert list_events(results) == [(3, "parameter_changed"), (4, "inside_stand_off")]
    assert (results["flight"]["min_distance_metres"], results["flight"]["stand_off_metres"]) == (
        7,
        5,
    )
    page = (tmp_path / "out" / "report.html").read_text()
    assert "stand_off changed from 5.0 to 9.0" in page


def test_geojson_is_split_at_gaps_tracks_and_the_antimeridian(report_flight, tmp_path):
    fixes = [(0.1, 179.1), (0.5, 179.2), (2.5, 179.3), (3.1, 179.4), (3.5, 179.5), (3.9, -179.5)]
    report_flight(
        [
            *build_result_entries(0, 3, "1"),
            *build_result_entries(3, 4, "2"),
            *(
                flights.build_target_fix_entry(seconds, -16.5, longitude)
                for seconds, longitude in fixes
            ),
            flights.build_target_fix_entry(0.3, float("nan"), 0.0),
        ]
    )
    path = tmp_path / "out" / "target_track.geojson"
    features = json.loads(path.read_text())["features"]
    assert [feature["geometry"] for feature in features] == [
        {"type": "LineString", "coordinates": [[179.1, -16.5], [179.2, -16.5]]},
        {"type": "Point", "coordinates": [179.3, -16.5]},
        {"type": "LineString", "coordinates": [[179.4, -16.5], [179.5, -16.5]]},
        {"type": "Point", "coordinates": [-179.5, -16.5]},
    ]
    assert [feature["properties"]["track"] for feature in features] == [1, 1, 2, 2]
    properties = features[0]["properties"]
    assert properties["times"] == ["2023-11-14T22:13:20.107Z", "2023-11-14T22:13:20.507Z"]
    assert properties["accuracy_metres"] == [4.9, 4.9]
    assert "latitude -16.500000, longitude -179.5" in (tmp_path / "out" / "report.html").read_text()

    report_flight([])
    assert json.loads(path.read_text())["features"] == []
