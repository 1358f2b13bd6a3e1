import html
import re

import numpy as np
import pytest
from support.builders import bags, flights
from support.harnesses.cli import run_cli

VELOCITY_TOPIC = "drci_follow/cmd_vel"


@pytest.fixture
def render_report(tmp_path):
    def render_report(entries, *flags):
        bag_path = flights.write_flight(tmp_path, [flights.build_parameters_entry(), *entries])
        run_cli("replay", bag_path, "--out", tmp_path / "out", *flags)
        return (tmp_path / "out" / "report.html").read_text()

    return render_report


def find_path_data(page, tooltip):
    (path_data,) = re.findall(rf'<title>{re.escape(tooltip)}</title><path d="([^"]*)"', page)
    return path_data


def find_points(page, tooltip):
    """Returns the vertices of a line, in percent of the plot's width and height."""
    return np.array(re.findall(r"-?[\d.]+", find_path_data(page, tooltip)), float).reshape(-1, 2)


def find_bars(page, tooltip):
    """Returns the left and right edge of each bar, in percent of the plot's width."""
    edges = re.findall(r"M([\d.]+) 0H([\d.]+)", find_path_data(page, tooltip))
    return [(round(float(left), 1), round(float(right), 1)) for left, right in edges]


def test_report_of_one_hour_is_small_and_shows_brief_stop(render_report):
    speeds = np.random.default_rng(0).uniform(1, 2, 18_000)
    entries = [
        flights.build_twist_entry(index / 5, VELOCITY_TOPIC, (speed, 0, 0))
        for index, speed in enumerate(speeds)
    ]
    entries += [
        flights.build_twist_entry(2400.1, VELOCITY_TOPIC),
        flights.build_twist_entry(10, VELOCITY_TOPIC, (np.nan, np.inf, 0)),
        flights.build_state_entry(0, "follow", "following"),
        flights.build_state_entry(2400.1, "follow", "holding"),
        flights.build_state_entry(2400.2, "follow", "following"),
        flights.build_follow_event_entry(2400.1, "holding: stale input", 1),
    ]
    entries += [
        flights.build_status_entry(seconds, "drci_gimbal", "ab"[seconds % 2], 1)
        for seconds in range(2000)
    ]
    page = render_report(entries)
    assert len(page) < 200_000
    assert "holding: stale input</td>" in page
    ((left, right),) = find_bars(page, "Follow: holding")
    assert left == pytest.approx(66.7, abs=0.1)
    assert right - left >= 0.2
    # The y axis of SVG points down, so the largest y is the lowest speed.
    points = find_points(page, "Command, m/s: forward")
    assert points[points[:, 1].argmax(), 0] == pytest.approx(left, abs=0.1)


def test_state_ends_when_its_node_stops_publishing(render_report):
    entries = [flights.build_state_entry(0, "follow", "following")]
    entries += [
        flights.build_status_entry(seconds, "drci_follow", "following") for seconds in range(4)
    ]
    entries += [flights.build_mode_entry(seconds, "OFFBOARD") for seconds in range(10)]
    page = render_report(entries)
    assert find_bars(page, "Follow: following") == [(0, 33.3)]
    assert find_bars(page, "Follow: silent") == [(33.3, 100)]
    assert find_bars(page, "Mode: OFFBOARD") == [(0, 100)]


@pytest.mark.parametrize("has_video", [True, False])
def test_playback_range_keeps_earlier_states(render_report, scene, scene_images, has_video):
    entries = [
        flights.build_state_entry(0, "follow", "following"),
        flights.build_follow_event_entry(0.1, "started"),
        flights.build_follow_event_entry(1.2, "stopped"),
    ]
    if has_video:
        entries.append(bags.build_box_entry(scene.get_target_box(0), 0))
        for index, image in enumerate(scene_images[:45]):
            box, topic = scene.get_target_box(index), "/drone/drci_tracker/detections"
            entries.append(bags.build_image_entry(image, index, "jpg"))
            entries.append(bags.build_detections_entry(box, index, topic))
    else:
        entries.append(flights.build_height_entry(1.4, 0))
    page = render_report(entries, "--start", 1)
    assert find_bars(page, "Follow: following") == [(0, 100)]
    assert "<td>started" not in page
    assert "<td>stopped" in page


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("state", [r"$\unknown$", "<b>&", "悬停"])
def test_state_names_are_drawn_literally(render_report, state):
    page = render_report([flights.build_state_entry(0, "follow", state)])
    assert f">{html.escape(state)}</span>" in page


def test_flight_without_telemetry_has_empty_plot(render_report):
    assert "<svg" in render_report([])
