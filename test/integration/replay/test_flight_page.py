"""The layout of a flight's report in Chromium."""

import pytest
from support.builders import bags, flights
from support.harnesses.browser import DEVICES, browser, open_page  # noqa: F401
from support.harnesses.cli import run_cli

LONG_TEXT = "<b>" + "W" * 300


@pytest.fixture(scope="module")
def report_path(tmp_path_factory, scene, scene_images):
    directory = tmp_path_factory.mktemp("flight")
    entries = [
        flights.build_parameters_entry(drci_follow={"stand_off": "5.0"}),
        flights.build_state_entry(0, "follow", "following"),
        flights.build_mode_entry(0, LONG_TEXT),
        flights.build_follow_event_entry(0.2, f"Follow {LONG_TEXT}", 1),
    ]
    for index in range(10):
        box, topic = scene.get_target_box(index), "/drone/drci_tracker/detections"
        entries += [
            bags.build_image_entry(scene_images[index], index, "jpg"),
            bags.build_detections_entry(box, index, topic),
            flights.build_height_entry(index / 30, 20),
            flights.build_target_position_entry(index / 30, 10, index),
        ]
    run_cli(
        "replay", flights.write_flight(directory, entries), "--out", directory / "out", "--recorded"
    )
    return directory / "out" / "report.html"


@pytest.mark.parametrize("device", DEVICES)
def test_report_fits_the_screen_and_starts_with_the_flight(open_page, report_path, device):  # noqa: F811
    page = open_page(report_path.as_uri(), device)
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert page.locator(".summary").bounding_box()["y"] < page.viewport_size["height"]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
    assert LONG_TEXT in page.locator(".events").inner_text()
