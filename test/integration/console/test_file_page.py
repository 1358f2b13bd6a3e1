import re
import signal
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect
from support.builders.files import read_csv_rows
from support.builders.videos import encode_video
from support.harnesses.browser import (  # noqa: F401
    browser,
    convert_to_page_point,
    drag_box,
    open_page,
)
from support.harnesses.cli import run_cli
from support.harnesses.file_page import run_file_page
from support.harnesses.tracking import compute_iou
from support.harnesses.waiting import TIMEOUT_SECONDS

from drci_ros.core.yaml import parse_yaml
from drci_ros.datasets.layouts import find_clips

FRAME_COUNT = 60
IMAGE_SIZE = (640, 480)


@pytest.fixture(scope="module")
def video_path(tmp_path_factory, scene_images):
    path = tmp_path_factory.mktemp("source") / "flight.mp4"
    options = {"preset": "superfast", "g": "16"}
    return encode_video(path, scene_images[:FRAME_COUNT], encoder_options=options)


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def wait_for_frame(page, frame_index):
    expect(page.locator("#image")).to_have_attribute("data-frame-index", str(frame_index))


def get_timeline_position(page, frame_index):
    width = page.get_by_role("slider").bounding_box()["width"]
    return {"x": (frame_index + 0.5) / FRAME_COUNT * width, "y": 20}


def seek_on_timeline(page, frame_index):
    page.get_by_role("slider").click(position=get_timeline_position(page, frame_index))
    wait_for_frame(page, frame_index)


def confirm_and_wait_for_tracking(page):
    click_button(page, "Track from here")
    expect(page.locator("#draft-actions")).to_be_hidden()
    expect(page.locator("#summary")).to_contain_text("tracked frames")
    expect(page.locator("#play")).to_have_attribute("aria-label", "Play")


def read_saved_selections(directory):
    return parse_yaml((directory / "flight.selections.yaml").read_text())["selections"]


@pytest.mark.parametrize("device", ["desktop", "phone"])
def test_track_from_the_middle_and_correct_once(tmp_path, video_path, scene, open_page, device):  # noqa: F811
    with run_file_page(tmp_path, video_path) as command:
        page = open_page(command.link, device)
        wait_for_frame(page, 0)
        seek_on_timeline(page, 30)
        centre = convert_to_page_point(page, scene.get_target_box(30).centre, IMAGE_SIZE)
        (page.mouse.click if device == "desktop" else page.touchscreen.tap)(*centre)
        confirm_and_wait_for_tracking(page)
        seek_on_timeline(page, 45)
        drag_box(page, scene.get_target_box(45), IMAGE_SIZE)
        confirm_and_wait_for_tracking(page)
        page.get_by_role("button", name="Frame 30, found").click()
        wait_for_frame(page, 30)
        page.get_by_label("Also export training labels").check()
        click_button(page, "Save results")
        with page.expect_popup() as popup:
            page.get_by_role("link", name="flight.annotated.mp4").click()
        video = popup.value.locator("video")
        video.evaluate("video => video.play()")
        expect(video).to_have_js_property("ended", True)
        assert video.evaluate("video => [video.videoWidth, video.duration]") == [640, 2]
        click_button(page, "Finish")
        expect(page.locator(".notice")).to_contain_text("Finished")
        expect(page.locator(".notice")).to_be_in_viewport(ratio=0.9)
        assert command.process.wait(TIMEOUT_SECONDS) == 0
        assert "--selections flight.selections.yaml" in command.read_output()

    rows = read_csv_rows(tmp_path / "flight.boxes.csv")
    assert [row["found"] for row in rows] == ["0"] * 30 + ["1"] * 30
    assert {row["x"] + row["score"] for row in rows[:30]} == {""}
    for index in (30, 44, 45, 59):
        box = [float(rows[index][name]) for name in "xywh"]
        assert compute_iou(box, scene.get_target_box(index)) > 0.4
    assert [entry["frame"] for entry in read_saved_selections(tmp_path)] == [30, 45]
    selections_path, repeated_path = tmp_path / "flight.selections.yaml", tmp_path / "repeated.csv"
    run_cli("track", video_path, "--selections", selections_path, "--out", repeated_path)
    assert repeated_path.read_bytes() == (tmp_path / "flight.boxes.csv").read_bytes()
    (clip,) = find_clips(tmp_path / "flight.labels")
    assert len(clip.longest_target.boxes) == 30


def test_keyboard_edits_survive_reload_and_interrupt(tmp_path, video_path, open_page):  # noqa: F811
    with run_file_page(tmp_path, video_path, "--start", "10f") as command:
        page = open_page(command.link)
        wait_for_frame(page, 10)
        for key in (".", ".", ".", ","):
            page.keyboard.press(key)
        wait_for_frame(page, 12)
        for key in ("s", *["Shift+ArrowRight", "Shift+ArrowUp"] * 5, "Enter", "Enter"):
            page.keyboard.press(key)
        wait_for_frame(page, FRAME_COUNT - 1)
        expect(page.locator("#summary")).to_contain_text("of 48 tracked frames")
        page.keyboard.press("Shift+ArrowLeft")
        wait_for_frame(page, 29)
        for key, label in (("a", "Absent"), ("e", "No target"), ("u", "Absent")):
            page.keyboard.press(key)
            expect(page.locator("#frame-state")).to_have_text(label)
        page.reload()
        expect(page.locator("#selection-list li")).to_have_count(2)
        assert command.interrupt() == 1
        assert "Run the same command to resume" in command.read_output()
        expect(page.locator(".notice")).to_contain_text("Your selections are saved")
    assert read_saved_selections(tmp_path) == [
        {"frame": 12, "box": [300, 218, 40, 44]},
        {"frame": 29, "absent": True},
    ]

    with run_file_page(tmp_path, video_path, "--start", "10f") as command:
        page = open_page(command.link)
        expect(page.locator("#summary")).to_contain_text("of 17 tracked frames")
        click_button(page, "Delete the selection at frame 29")
        expect(page.locator("#summary")).to_contain_text("of 48 tracked frames")
        click_button(page, "Play")
        wait_for_frame(page, FRAME_COUNT - 1)


def test_handles_adjust_the_box_and_requests_and_labels_are_guarded(
    tmp_path,
    video_path,
    open_page,  # noqa: F811
):
    edited_labels_path = tmp_path / "flight.labels" / "track-1" / "groundtruth.txt"
    edited_labels_path.parent.mkdir(parents=True)
    edited_labels_path.write_text("1,2,3,4\n")
    with run_file_page(tmp_path, video_path) as command:
        page = open_page(command.link, "phone")
        wait_for_frame(page, 0)
        drag_box(page, (100, 100, 150, 150), IMAGE_SIZE)
        drag_box(page, (250, 250, 50, 100), IMAGE_SIZE)
        confirm_and_wait_for_tracking(page)
        (selection,) = read_saved_selections(tmp_path)
        assert selection["box"] == pytest.approx([100, 100, 200, 250], abs=3)

        page.get_by_label("Also export training labels").check()
        click_button(page, "Save results")
        expect(page.locator("#problem")).to_contain_text("flight.labels/track-1/groundtruth.txt")
        assert list(edited_labels_path.parent.iterdir()) == [edited_labels_path]
        assert edited_labels_path.read_text() == "1,2,3,4\n"

        script = "async url => (await import(url)).capitalise('flight.mp4 is corrupt')"
        origin, token = re.fullmatch(r"(.*)/\?token=(.*)", command.link).groups()
        assert page.evaluate(script, f"/{token}/static/dom.js") == "flight.mp4 is corrupt"
        with urlopen(f"{origin}/{token}/thumbnail/0") as response:
            assert response.headers["Content-Type"] == "image/jpeg"
        for path, headers, expected_status in [
            ("thumbnail/0", {}, 403),
            (f"{token[::-1]}/thumbnail/0", {}, 403),
            (f"{token}/thumbnail/0", {"Origin": "http://example.invalid"}, 403),
            (f"{token}/output/flight.selections.yaml", {}, 404),
        ]:
            with pytest.raises(HTTPError) as error:
                urlopen(Request(f"{origin}/{path}", headers=headers))
            error.value.close()
            assert error.value.code == expected_status
        command.process.terminate()
        assert command.process.wait(TIMEOUT_SECONDS) == 128 + signal.SIGTERM


def test_timeline_shows_the_keyframe_until_it_is_released(tmp_path, video_path, open_page):  # noqa: F811
    with run_file_page(tmp_path, video_path) as command:
        page = open_page(command.link)
        wait_for_frame(page, 0)
        page.get_by_role("slider").hover(position=get_timeline_position(page, 33))
        page.mouse.down()
        wait_for_frame(page, 32)
        page.mouse.up()
        wait_for_frame(page, 33)
